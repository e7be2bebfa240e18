//! `palier setup`. The configuration goes to standard output, and what to know about it to standard error.

use std::env;
use std::io::stdout;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use palier_policy::{Config, Dirs};
use palier_setup::Request;

use crate::{daemon, out};

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  palier setup vibe --agent db-migrator --write
  palier setup claude --agent deployer > ~/claude-deployer.sh
  palier setup codex --agent deployer > ~/.codex/palier-deployer.config.toml")]
pub struct Args {
    /// The coding agent to set up
    host: Host,
    /// The agent: a profile's name, or the path of its file
    #[arg(short, long, value_name = "A")]
    agent: String,
    /// Always work in this directory [default: wherever the host is started]
    #[arg(short = 'C', long = "workspace", value_name = "DIR")]
    dir: Option<PathBuf>,
    /// Install it, and keep the agent's original file as Palier's profile (Vibe only)
    #[arg(long)]
    write: bool,
    /// Leave approvals and questions to `palier approve`, for a host that runs with nobody watching
    #[arg(long)]
    no_elicitation: bool,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Host {
    /// Mistral Vibe
    Vibe,
    /// Claude Code
    Claude,
    /// Codex
    Codex,
}

pub fn main(args: Args) -> Result<ExitCode> {
    let dirs = Dirs::from_env()?;
    let request = Request {
        agent: args.agent,
        workspace: daemon::workspace(args.dir.as_deref())?,
        fixed_workspace: args.dir.is_some(),
        elicitation: !args.no_elicitation,
        program: program()?,
        config: Config::load(&dirs)?,
        env: daemon::environment(),
        dirs,
    };
    let plan = match args.host {
        Host::Vibe => palier_setup::vibe(&request),
        Host::Claude => palier_setup::claude(&request),
        Host::Codex => palier_setup::codex(&request),
    }?;
    let changes: Vec<_> = plan.files.iter().filter(|file| !file.is_current()).collect();
    if args.write {
        ensure!(!plan.files.is_empty(), "--write is for Vibe alone. Without it this prints what to save, and where");
        plan.write()?;
    } else {
        out::content(stdout(), &plan.text)?;
    }
    let verb = if args.write { "wrote" } else { "--write would write" };
    changes.iter().for_each(|file| out::note(format_args!("{verb} {}: {}", file.path.display(), file.role)));
    if let (Some(file), true) = (plan.files.last(), changes.is_empty()) {
        out::note(format_args!("{} is up to date", file.path.display()));
    }
    plan.notes.iter().for_each(out::note);
    Ok(ExitCode::SUCCESS)
}

/// This program's path. A link to it on `PATH` is preferred, since that is what an upgrade keeps.
fn program() -> Result<PathBuf> {
    let real = daemon::program()?;
    let path = env::var_os("PATH").unwrap_or_default();
    let mut links = env::split_paths(&path).filter(|dir| dir.is_absolute()).map(|dir| dir.join("palier"));
    Ok(links.find(|link| link.canonicalize().is_ok_and(|target| target == real)).unwrap_or(real))
}
