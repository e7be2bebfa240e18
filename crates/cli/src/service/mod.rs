//! `palier service`: the daemon as a systemd user service.

pub mod apparmor;
mod units;

use std::ffi::OsStr;
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use palier_api::client::Client;
use palier_api::v1;
use palier_policy::{Config, Dirs};
use palier_text::escape;

use self::units::{NAMES, SERVICE, SOCKET, Units};
use crate::{daemon, out};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// Go ahead even though open sessions will end
    #[arg(long, global = true)]
    force: bool,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Have systemd listen on your sockets, and run this program as the daemon
    Install,
    /// Stop the service and remove its units, but keep your config and store
    Uninstall,
}

pub async fn main(args: Args) -> Result<ExitCode> {
    let dirs = Dirs::from_env()?;
    let (manager, units) = (Manager::connect(&dirs)?, Units::open(&dirs)?);
    match args.action {
        Action::Install => {
            Config::load(&dirs)?;
            if !args.force {
                ensure_no_sessions(&dirs).await?;
            }
            install(&manager, &units, &dirs)?;
        }
        Action::Uninstall => {
            // A daemon that the service did not start is not stopped, so its sessions are safe.
            if !args.force && manager.run(["is-active", SERVICE]).is_ok() {
                ensure_no_sessions(&dirs).await?;
            }
            uninstall(&manager, &units)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn install(manager: &Manager, units: &Units, dirs: &Dirs) -> Result<()> {
    let program = daemon::program()?;
    manager.disable_units()?;
    let paths = units.install(&program, dirs)?;
    // By path, since the manager may not look where this shell's XDG_CONFIG_HOME points.
    manager.run([OsStr::new("enable"), paths[0].as_ref(), paths[1].as_ref()])?;
    let _ = manager.run(["reset-failed", SERVICE, SOCKET]);
    // A daemon that a client started sees its sockets replaced, and exits.
    manager.run(["start", SOCKET, SERVICE])?;

    out::line(format_args!("The service is running, from {}.", escape::line(&paths[0].to_string_lossy())))?;
    out::line("Its log: journalctl --user -u palier")?;
    out::line("To keep it while you are logged out: loginctl enable-linger")?;
    Ok(apparmor::remedy().map_or(Ok(()), |command| apparmor::advise(&command))?)
}

fn uninstall(manager: &Manager, units: &Units) -> Result<()> {
    let installed = units.exist() || ["is-enabled", "is-active"].iter().any(|ask| manager.run([ask, SOCKET]).is_ok());
    if !installed {
        return Ok(out::line("The service is not installed.")?);
    }
    manager.disable_units()?;
    units.remove()?;
    manager.run(["daemon-reload"])?;
    Ok(out::line("The service is removed. A command that needs the daemon will start one.")?)
}

/// Fails if the daemon has open sessions, which would end with it.
async fn ensure_no_sessions(dirs: &Dirs) -> Result<()> {
    let count = async {
        let listed = Client::connect(dirs).await.ok()?.operator.list_sessions(v1::ListSessionsRequest {}).await;
        Some(listed.ok()?.into_inner().sessions.len())
    };
    match tokio::time::timeout(Duration::from_secs(20), count).await {
        Ok(None | Some(0)) => Ok(()),
        Ok(Some(count)) => bail!(
            "this stops the running daemon, and would end its open sessions ({count}). \
             Close them (`palier sessions` lists them), or add --force"
        ),
        Err(_) => bail!("the running daemon does not say whether it has sessions. To stop it anyway, add --force"),
    }
}

/// The user's instance of systemd.
struct Manager<'a> {
    runtime: &'a std::path::Path,
}

impl<'a> Manager<'a> {
    /// The manager whose runtime directory is the one in which clients look for the sockets.
    fn connect(dirs: &'a Dirs) -> Result<Self> {
        let runtime = dirs.runtime.parent().context("there is no runtime directory")?;
        ensure!(
            runtime != "/run/palier",
            "a system service already serves you, at {}. An administrator manages it, as palier@{}.socket",
            dirs.runtime.display(),
            dirs.runtime.file_name().unwrap_or_default().display(),
        );
        let manager = Self { runtime };
        manager.run(["show", "--property=Version"]).context(
            "you have no systemd user manager here. Log in directly, not through su or sudo, or run \
             `loginctl enable-linger`. Without a service, a command that needs the daemon starts one",
        )?;
        Ok(manager)
    }

    /// Stops and disables whichever of the units it knows.
    fn disable_units(&self) -> Result<()> {
        // The socket goes first, so that no client starts the service again.
        for name in NAMES.into_iter().rev() {
            let state = self.run(["show", "--value", "--property=LoadState", name])?;
            ensure!(state != "masked", "{name} is masked: run `systemctl --user unmask {name}` first");
            if state != "not-found" {
                self.run(["disable", "--now", name])?;
            }
        }
        Ok(())
    }

    fn run<const N: usize>(&self, arguments: [impl AsRef<OsStr>; N]) -> Result<String> {
        let mut command = Command::new("systemctl");
        command.arg("--user").args(&arguments).stdin(Stdio::null());
        command.env("XDG_RUNTIME_DIR", self.runtime).env_remove("DBUS_SESSION_BUS_ADDRESS");
        let output = command.output().context("cannot run systemctl")?;
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned());
        ensure!(output.status.success(), "systemctl --user {} failed: {stderr}", arguments[0].as_ref().display());
        Ok(stdout)
    }
}
