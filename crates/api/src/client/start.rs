//! Starts a daemon on demand.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use palier_policy::Dirs;
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep};

use super::{Client, Error};

const IDLE_EXIT_SECONDS: &str = "600";
const MAX_LOG_BYTES: u64 = 4 << 20;
const POLL: Duration = Duration::from_millis(4);

/// How long a daemon that is alive may take to listen.
const LISTEN_TIMEOUT: Duration = Duration::from_secs(20);

/// How long to go on waiting after each daemon that exits. One may have lost the lock to another that is about to
/// listen, or to one that is about to exit, in which case the next attempt wins.
const GRACE_MS: [u64; 4] = [100, 300, 600, 1200];

pub(super) async fn start(dirs: &Dirs, palier: &Path) -> Result<Client, Error> {
    let log = dirs.state.join("daemon.log");
    for grace in GRACE_MS.map(Duration::from_millis) {
        let output = open_log(&dirs.state, &log).map_err(|cause| Error::Log { log: log.clone(), cause })?;
        let mut daemon =
            spawn(dirs, palier, output).map_err(|cause| Error::Spawn { program: palier.to_owned(), cause })?;
        let mut deadline = Instant::now() + LISTEN_TIMEOUT;
        let mut alive = true;
        while Instant::now() < deadline {
            sleep(POLL).await;
            match Client::connect(dirs).await {
                Err(Error::NotRunning) => {}
                connected => return connected,
            }
            if alive && !matches!(daemon.try_wait(), Ok(None)) {
                (alive, deadline) = (false, Instant::now() + grace);
            }
        }
        if alive {
            break;
        }
    }
    let text = fs::read(&log).unwrap_or_default();
    let text = String::from_utf8_lossy(&text);
    let last_line = text.trim_end().lines().last().unwrap_or("it said nothing");
    Err(Error::Start { last_line: last_line.trim_start_matches("palier: ").to_owned(), log })
}

fn open_log(state: &Path, log: &Path) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(state)?;
    let file = File::options().append(true).create(true).mode(0o600).open(log)?;
    if file.metadata()?.len() > MAX_LOG_BYTES {
        file.set_len(0)?;
    }
    Ok(file)
}

/// The daemon outlives this process, so it inherits neither its pipes nor its working directory. It gets no process
/// group of its own, because it calls `setsid`, which fails for the leader of a group.
fn spawn(dirs: &Dirs, palier: &Path, log: File) -> io::Result<Child> {
    let mut command = Command::new(palier);
    command.args(["serve", "--idle-exit", IDLE_EXIT_SECONDS]).current_dir("/");
    command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
    // If this process is a service, its manager must not take the daemon's notifications for this process's.
    command.env_remove("NOTIFY_SOCKET").env_remove("WATCHDOG_USEC");

    // The daemon must use `dirs`, which may differ from what this process's environment says.
    command.env("HOME", &dirs.home);
    let bases =
        [("XDG_CONFIG_HOME", &dirs.config), ("XDG_STATE_HOME", &dirs.state), ("XDG_RUNTIME_DIR", &dirs.runtime)];
    for (name, dir) in bases {
        match dir.parent().filter(|_| dir.ends_with("palier")) {
            Some(base) => command.env(name, base),
            None => command.env_remove(name),
        };
    }
    command.spawn()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[tokio::test]
    async fn a_daemon_that_dies_is_reported_in_its_own_words() {
        let home = tempfile::tempdir().unwrap();
        let dirs = Dirs::from_vars(|_| Some(home.path().into())).unwrap();
        let program = home.path().join("daemon");
        fs::write(&program, "#!/bin/sh\necho starting; echo \"cannot $1 in $PWD\" >&2; exit 1\n").unwrap();
        fs::set_permissions(&program, fs::Permissions::from_mode(0o700)).unwrap();

        let error = Client::connect_or_start(&dirs, &program).await.unwrap_err();
        assert!(matches!(&error, Error::Start { last_line, .. } if last_line == "cannot serve in /"), "{error}");
        assert_eq!(dirs.state.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    }
}
