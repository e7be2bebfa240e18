//! The tier without namespaces, where a secret in the workspace has the supervisor hear of every read.

use std::collections::HashMap;
use std::path::Path;

use palier_sandbox::Table;
use palier_supervisor::calls::{Emulating, Guarded, Interception, intercepted};

use crate::Result;
use crate::floor::with_empty_supervisor;
use crate::race::{program, race, succeed, timed};
use crate::rig::{Rig, SHELL};
use crate::shell::{CARGO_BUILD, cargo_workspace, python_peer};

const NAME: &str = "Palier, Landlock only, with a secret";

/// A session that is seen to hide the secret, so that no figure comes from a host where it would not.
fn open_with_secret(rig: &Rig, workspace: &Path, env: HashMap<String, String>) -> Result<String> {
    std::fs::write(workspace.join(".env"), "KEY=value\n")?;
    let session = rig.open_bare(SHELL, workspace, env)?;
    rig.run(&session, "grep -q 'Palier hides' .env || { echo 'the secret is not hidden' >&2; exit 1; }")?;
    Ok(session)
}

/// The calls that its supervisor hears of a build, on a kernel whose Landlock stops signals.
fn heard() -> Table {
    let emulating = Emulating { lookups: true, guarded: Guarded::Files, signals: false, udp: true };
    intercepted(Interception::Changes, Some(emulating))
}

pub fn spawn(rig: &Rig) -> Result {
    let workspace = rig.workspace(100)?;
    let session = open_with_secret(rig, &workspace, rig.env.clone())?;
    let runners = vec![
        timed(NAME, || rig.run(&session, "true")),
        program("`bash -c true`", rig.bash("true", &workspace)),
        python_peer(rig, "nono-py", &workspace)?,
        python_peer(rig, "sandlock", &workspace)?,
    ];
    race("`bash` running `true`", 20, 50, runners)
}

pub fn build(rig: &Rig) -> Result {
    let (workspace, env) = cargo_workspace(rig)?;
    let session = open_with_secret(rig, &workspace, env.clone())?;
    let (confined, target) = (format!("T=target-a; {CARGO_BUILD}"), rig.dir("target-b")?);
    let plain = || {
        let mut plain = rig.bash(CARGO_BUILD, &workspace);
        plain.envs(&env).env("T", &target);
        plain
    };
    let runners = vec![
        timed(NAME, || rig.run(&session, &confined)),
        program("unconfined", plain()),
        with_empty_supervisor(heard(), plain()),
    ];
    race("`cargo build`", 15, 1, runners)
}

/// Little but opening and reading, which is the worst case.
pub fn read(rig: &Rig) -> Result {
    const READ: &str = "find . -name '*.[ch]' -exec cat {} + > /dev/null";
    let (with, without) = (rig.workspace(1000)?, rig.dir("no-secrets")?);
    succeed(&mut rig.bash(&format!("cp -a {with:?}/. .; rm .env.*"), &without))?;
    let watched = open_with_secret(rig, &with, rig.env.clone())?;
    let unwatched = rig.open_bare(SHELL, &without, rig.env.clone())?;
    let runners = vec![
        timed(NAME, || rig.run(&watched, READ)),
        timed("the same, with no secret", || rig.run(&unwatched, READ)),
        program("unconfined", rig.bash(READ, &with)),
        with_empty_supervisor(heard(), rig.bash(READ, &with)),
    ];
    race("`cat` of 1,000 files", 10, 10, runners)
}
