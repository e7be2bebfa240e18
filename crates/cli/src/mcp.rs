//! `palier mcp`.

#[derive(Debug, clap::Args)]
pub struct Args {}

pub async fn main(_: Args) -> anyhow::Result<std::process::ExitCode> {
    anyhow::bail!("this build has no `palier mcp`")
}
