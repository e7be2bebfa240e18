//! `palier setup`.

#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn main(_: Args) -> anyhow::Result<std::process::ExitCode> {
    anyhow::bail!("this build has no `palier setup`")
}
