//! What is said to Podman and to Docker. Both get the same words, each of which is in both manuals.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use palier_policy::{Container, ContainerNetwork, Engine};
use tokio::process::Command;

use super::bundle::Bundle;

/// Where an engine and its helpers are looked for. The daemon's own `PATH` may hold a directory that an agent writes.
const PATH: &str = "/run/wrappers/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:\
                    /snap/bin:/run/current-system/sw/bin";

/// The engine's program.
pub fn find(engine: &Engine) -> io::Result<PathBuf> {
    let names = match engine {
        Engine::Program(name) => vec![name.as_str()],
        _ => vec!["podman", "docker"],
    };
    let mut places = names.iter().flat_map(|name| std::env::split_paths(PATH).map(move |dir| dir.join(name)));
    places.find(|program| program.is_file()).ok_or_else(|| {
        io::Error::other(format!(
            "{} is not installed. Install it, or set `engine` to its absolute path",
            names.join(" or ")
        ))
    })
}

/// The engine, with the daemon's environment.
pub fn command(engine: &Path) -> Command {
    let mut path = OsString::from(format!("{PATH}:"));
    path.push(engine.parent().unwrap_or(engine));
    let mut command = Command::new(engine);
    // Podman would mount that socket. Ctrl-C at the daemon's terminal must not end a container before it is read.
    command.env("PATH", path).env_remove("NOTIFY_SOCKET").process_group(0).current_dir("/");
    command
}

/// The arguments that start a container init in a new container.
pub fn run_arguments(declared: &Container, name: &str, label: &str, bundle: &Bundle) -> Vec<OsString> {
    let mut options = vec![
        "--rm".to_owned(),
        "--interactive".to_owned(),
        // The streams carry frames: no bytes in them may detach, and none belong in a log.
        "--detach-keys=".to_owned(),
        "--log-driver=none".to_owned(),
        "--sig-proxy=false".to_owned(),
        "--stop-timeout=0".to_owned(),
        "--no-healthcheck".to_owned(),
        "--user=0:0".to_owned(),
        "--workdir=/".to_owned(),
        format!("--name={name}"),
        format!("--label={label}"),
    ];
    options.extend(match &declared.network {
        ContainerNetwork::Off => Some("--network=none".to_owned()),
        ContainerNetwork::Default => None,
        ContainerNetwork::Named(name) => Some(format!("--network={name}")),
    });
    // Both engines pass on the user's proxy, whose address may hold a password. With no network it is of no use.
    let proxies = ["http_proxy", "https_proxy", "ftp_proxy", "all_proxy"].into_iter();
    let proxies = proxies.filter(|_| declared.network == ContainerNetwork::Off);
    options
        .extend(proxies.flat_map(|name| [name.to_owned(), name.to_uppercase()]).map(|name| format!("--env={name}=")));
    let limits = &declared.limits;
    options.extend(limits.max_memory.map(|bytes| format!("--memory={bytes}")));
    // A command's own limit comes first, with a message. This stops a fork bomb, and leaves room for the workers.
    options.extend(limits.max_processes.map(|count| format!("--pids-limit={}", count.saturating_add(64))));
    options.extend(limits.max_tmp.map(|bytes| format!("--tmpfs=/tmp:rw,exec,mode=1777,size={bytes}")));

    let (program, arguments) = bundle.command_line();
    let options =
        options.into_iter().map(OsString::from).chain([bundle.volume(), format!("--entrypoint={program}").into()]);
    // The operator's come first, so that where both say something, these count.
    let theirs = ["run"].into_iter().chain(declared.engine_args.iter().map(String::as_str)).map(OsString::from);
    theirs.chain(options).chain([declared.image.clone()].into_iter().chain(arguments).map(OsString::from)).collect()
}

/// The ids of the containers that have `label`, running or not.
pub async fn list(engine: &Path, label: &str) -> io::Result<Vec<String>> {
    let listed = ask(command(engine).args(["ps", "--all", "--quiet", &format!("--filter=label={label}")])).await?;
    Ok(listed.split_whitespace().map(str::to_owned).collect())
}

/// Kills and removes containers, with their anonymous volumes.
pub async fn remove(engine: &Path, containers: &[String]) -> io::Result<()> {
    ask(command(engine).args(["rm", "--force", "--volumes"]).args(containers)).await.map(drop)
}

async fn ask(command: &mut Command) -> io::Result<String> {
    const PATIENCE: Duration = Duration::from_secs(30);
    let output = tokio::time::timeout(PATIENCE, command.stdin(Stdio::null()).kill_on_drop(true).output()).await??;
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        false => Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned())),
    }
}
