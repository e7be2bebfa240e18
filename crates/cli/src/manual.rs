//! `palier manual`: the manual pages and the shell completions, from the definitions that also give `--help`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Where to write, in the layout of /usr/share
    share: PathBuf,
}

const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/palier"),
    (Shell::Zsh, "zsh/site-functions/_palier"),
    (Shell::Fish, "fish/vendor_completions.d/palier.fish"),
];

pub fn main(Args { share }: Args) -> Result<ExitCode> {
    write(&share).with_context(|| format!("cannot write in {}", share.display()))?;
    Ok(ExitCode::SUCCESS)
}

fn write(share: &Path) -> std::io::Result<()> {
    let pages = share.join("man/man1");
    fs::create_dir_all(&pages)?;
    clap_mangen::generate_to(public_commands(), pages)?;
    for (shell, file) in COMPLETIONS {
        let (path, mut script) = (share.join(file), Vec::new());
        clap_complete::generate(shell, &mut public_commands(), "palier", &mut script);
        fs::create_dir_all(path.parent().unwrap_or(share))?;
        fs::write(path, script)?;
    }
    Ok(())
}

/// The commands without the hidden ones, which completions would otherwise offer.
fn public_commands() -> clap::Command {
    let all = crate::Cli::command();
    let public = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let about = all.get_about().cloned().unwrap_or_default();
    clap::Command::new("palier")
        .version(env!("CARGO_PKG_VERSION"))
        .about(about)
        .args(all.get_arguments().cloned())
        .subcommand_required(true)
        .subcommands(public)
}
