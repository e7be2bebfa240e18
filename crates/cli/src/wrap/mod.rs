//! `palier wrap`: a whole agent in the sandbox, on this terminal.

mod login;
mod preset;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use palier_api::v1::{self, tool_result::Output};
use palier_policy::{Dirs, Env, real};

use self::preset::Preset;
use crate::call;
use crate::changes::print_paths;
use crate::daemon::{self, SessionArgs, SessionHandle};
use crate::interact::{End, conclude, interact};

/// How many changed paths are listed at the end.
const MAX_PATHS: usize = 8;
/// By these a program knows what its terminal can do.
const TERMINAL_VARIABLES: [&str; 5] =
    ["TERM_PROGRAM", "TERM_PROGRAM_VERSION", "VTE_VERSION", "COLORFGBG", "FORCE_COLOR"];

#[derive(Debug, clap::Args)]
#[command(after_help = "The exit code is the program's, 125 if Palier failed, or 126 if refused.")]
pub struct Args {
    /// The profile that it runs under: a name, or the path of its file
    #[arg(short, long, value_name = "A", default_value = "everyday")]
    agent: String,
    /// The preset to use [default: the one of the program's name, if there is one]
    #[arg(long, value_name = "NAME")]
    preset: Option<String>,
    #[command(flatten)]
    place: SessionArgs,
    /// Give it a copy of this file in your home, or let it read this directory there. Can be repeated
    #[arg(long, value_name = "PATH")]
    state: Vec<PathBuf>,
    /// Let it use the token in this variable at these hosts, without seeing it. Can be repeated
    #[arg(long, value_name = "VARIABLE=HOST[,HOST]")]
    credential: Vec<String>,
    /// Pass on this variable as it is, by name or glob. Can be repeated
    #[arg(long, value_name = "NAME")]
    env: Vec<String>,
    /// Let your browser reach this port of the program's, as for a login. Can be repeated
    #[arg(long, value_name = "PORT")]
    publish: Vec<u16>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<String>,
}

pub async fn main(args: Args) -> Result<ExitCode> {
    conclude(run(args).await, show)
}

async fn run(args: Args) -> Result<End> {
    let (dirs, mut env) = (Dirs::from_env()?, daemon::environment());
    let program = locate(&args.command[0], &mut env)?;
    let name = args.preset.clone().unwrap_or_else(|| name_of(&program));
    let mut preset = match (Preset::find(&dirs, &name)?, &args.preset) {
        (None, Some(_)) => bail!("no preset is named {name:?}. These are built in: {}", Preset::built_in()),
        (found, _) => found.unwrap_or_default(),
    };
    preset.state.extend(daemon::absolute(&args.state)?);
    preset.callback_ports.extend(&args.publish);
    preset.credentials.retain(|_, credential| !args.env.contains(&credential.env));
    args.credential.iter().try_for_each(|text| preset.set_credential(text, &env))?;
    preset.env.extend(args.env.iter().cloned().chain(TERMINAL_VARIABLES.map(String::from)));

    let wrap = Some(preset.resolve(name.clone(), &dirs, &mut env).await?);
    let mut request = v1::OpenSessionRequest {
        wrap,
        environment: env.clone().into_iter().collect(),
        ..args.place.request(&args.agent)?
    };
    request.allow_hosts.extend_from_slice(&preset.hosts);
    let logins = login::read(&preset.logins, &dirs, &env);
    let handle = SessionHandle::open(daemon::connect().await?, request).await?;
    handle.print_caveats();

    let words = [daemon::utf8(&program)?].into_iter().chain(preset.arguments).chain(args.command[1..].iter().cloned());
    let line = shlex::try_join(Vec::from_iter(words).iter().map(String::as_str)).context("cannot quote the command")?;
    let bash = v1::BashArgs { command: format!("exec {line}"), ..Default::default() };
    let on_host = |host| drop(tokio::spawn(notify(name.clone(), host, real(&dirs.state))));
    let end = interact(&handle, bash, &on_host).await;
    let home = PathBuf::from(&handle.session.wrap_home);
    handle.close().await;
    if matches!(end, Ok(End::Result(_))) {
        login::offer_renewed(&logins, &home).await;
    }
    end
}

/// Finds the program as a shell would. Its directory goes on `PATH`, by which its install becomes readable.
fn locate(program: &str, env: &mut Env) -> Result<PathBuf> {
    let path = env.entry("PATH".to_owned()).or_default();
    if !program.contains('/') {
        let found = std::env::split_paths(path).map(|dir| dir.join(program)).find(|file| file.is_file());
        return Ok(std::path::absolute(found.with_context(|| format!("there is no program {program:?} on PATH"))?)?);
    }
    let file = std::path::absolute(program)?;
    file.metadata().with_context(|| format!("cannot run {program:?}"))?;
    *path += &format!(":{}", daemon::utf8(file.parent().unwrap_or(&file))?);
    Ok(file)
}

fn name_of(program: &Path) -> String {
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    name.chars().take(64).map(|c| if c.is_ascii_alphanumeric() || ".-".contains(c) { c } else { '_' }).collect()
}

/// Tells the person that a prompt waits. With no desktop, a line in the program's screen is better than silence.
async fn notify(program: String, host: String, state: PathBuf) {
    let (title, body) =
        (format!("{program} asks to connect to {host}"), "Answer with `palier approve`, in another terminal.");
    let words = ["notify-send", "--app-name=Palier", "--", &title, body].map(String::from);
    if palier_daemon::output_of(&words, &daemon::environment(), &state).await.is_err() {
        let _ = write!(io::stderr(), "\r\npalier: {title}. {body}\r\n");
    }
}

/// Says what changed, what was refused and what is held.
fn show(result: &v1::ToolResult) -> io::Result<()> {
    if let Some(Output::Bash(ran)) = &result.output {
        let (in_git, mut paths): (Vec<_>, Vec<_>) =
            ran.changes.iter().cloned().partition(|it| it.path.starts_with(".git/"));
        let more = paths.split_off(paths.len().min(MAX_PATHS)).len() as u64
            + if in_git.is_empty() { ran.more_changes } else { 0 };
        print_paths(&paths, more, |line| writeln!(io::stderr(), "{line}"))?;
    }
    call::print_message(result);
    Ok(())
}
