//! The `palier` program: the daemon, its workers, and the commands that talk to it.

mod approve;
mod call;
mod changes;
mod daemon;
mod doctor;
mod gc;
mod grants;
mod interact;
mod jobs;
mod log;
mod manual;
mod mcp;
mod out;
mod ports;
mod profile;
mod remote;
mod run;
mod serve;
mod service;
mod sessions;
mod setup;
mod terminal;
mod transfer;
mod why;
mod wrap;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// Runs AI agents' tool calls, held by the Linux kernel to each agent's safety level
#[derive(Debug, Parser)]
#[command(name = "palier", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    remote: remote::Args,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Run a whole agent, or any other program, in the sandbox
    Wrap(wrap::Args),
    /// Call one tool as an agent
    Call(call::Args),
    /// Run a command in an agent's sandbox
    Run(run::Args),
    /// Answer agents' requests and questions
    Approve(approve::Args),
    /// Show what a call or a session changed, or what waits to be applied
    Diff(changes::Diff),
    /// Take back what a call or a session changed
    Undo(changes::Undo),
    /// Bring the changes of a preview or a container into the workspace
    Apply(changes::Apply),
    /// Serve an agent's tools to an MCP client, over standard input and output
    Mcp(mcp::Args),
    /// Print the configuration that routes an agent's tools through Palier
    Setup(setup::Args),
    /// List, show, check and trust profiles
    Profile(profile::Args),
    /// List, open and close sessions
    Sessions(sessions::Args),
    /// List a session's background jobs, or follow one's output
    Jobs(jobs::Args),
    /// List the ports on which commands listen, and publish one on this machine's loopback
    Ports(ports::Args),
    /// Send a file into a session
    Upload(transfer::Upload),
    /// Get a file out of a session
    Download(transfer::Download),
    /// Say what is at a path in a session
    Stat(transfer::Stat),
    /// List and revoke what was approved "for this session" or "always, in this workspace"
    Grants(grants::Args),
    /// Read the audit log
    Log(log::Args),
    /// Show what Palier keeps on disk, and remove what has gone unused
    Gc(gc::Args),
    /// Say whether an agent may do something, by which rule, and what would change that
    Why(why::Args),
    /// Try each action at each level, and report what this host enforces
    Doctor(doctor::Args),
    /// Run the daemon in the foreground
    Serve(serve::Args),
    /// Install and uninstall the daemon as a systemd user service
    Service(service::Args),
    /// Write the manual pages and the shell completions
    #[command(hide = true)]
    Manual(manual::Args),
}

/// What a shell reports for a program that SIGPIPE ended.
const BROKEN_PIPE: u8 = 141;

pub fn main() -> ExitCode {
    // Before anything that could start a thread: the kernel confines only the thread that asks.
    match std::env::args_os().nth(1) {
        Some(first) if first == palier_workers::ARGUMENT => return palier_workers::main(),
        Some(first) if first == palier_workers::container::ARGUMENT => return palier_workers::container::main(),
        _ => {}
    }
    let Cli { command, remote } = Cli::parse();
    remote::choose(remote);
    let outcome = match command {
        Command::Wrap(_) if let Err(error) = remote::refuse("wrap") => Err(error),
        Command::Why(_) if let Err(error) = remote::refuse("why") => Err(error),
        Command::Doctor(_) if let Err(error) = remote::refuse("doctor") => Err(error),
        Command::Setup(_) if let Err(error) = remote::refuse("setup") => Err(error),
        Command::Wrap(args) => block_on(wrap::main(args)),
        Command::Call(args) => block_on(call::main(args)),
        Command::Run(args) => block_on(run::main(args)),
        Command::Approve(args) => block_on(approve::main(args)),
        Command::Diff(args) => block_on(changes::diff(args)),
        Command::Undo(args) => block_on(changes::undo(args)),
        Command::Apply(args) => block_on(changes::apply(args)),
        Command::Mcp(args) => block_on(mcp::main(args)),
        Command::Setup(args) => setup::main(args),
        Command::Profile(args) => profile::main(args),
        Command::Sessions(args) => block_on(sessions::main(args)),
        Command::Jobs(args) => block_on(jobs::main(args)),
        Command::Ports(args) => block_on(ports::main(args)),
        Command::Upload(args) => block_on(transfer::upload(args)),
        Command::Download(args) => block_on(transfer::download(args)),
        Command::Stat(args) => block_on(transfer::stat(args)),
        Command::Grants(args) => block_on(grants::main(args)),
        Command::Log(args) => block_on(log::main(args)),
        Command::Gc(args) => block_on(gc::main(args)),
        Command::Why(args) => block_on(why::main(args)),
        Command::Doctor(args) => block_on(doctor::main(args)),
        Command::Serve(args) => serve::main(args),
        Command::Service(args) => block_on(service::main(args)),
        Command::Manual(args) => manual::main(args),
    };
    outcome.unwrap_or_else(|error| {
        if out::is_broken_pipe(&error) {
            return BROKEN_PIPE.into();
        }
        out::note(format_args!("{error:#}"));
        ExitCode::FAILURE
    })
}

fn block_on(command: impl Future<Output = Result<ExitCode>>) -> Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(command);
    // A write to a pipe that nobody reads may never end, and dropping the runtime would wait for it.
    runtime.shutdown_background();
    outcome
}
