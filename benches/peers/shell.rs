//! Commands.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use palier_supervisor::calls::{Interception, intercepted};

use crate::Result;
use crate::floor::with_empty_supervisor;
use crate::race::{Dialogue, Runner, program, race, show, succeed, timed};
use crate::rig::{Rig, SHELL, WHOLE_CHECKPOINT};

pub fn spawn(rig: &Rig) -> Result {
    for (files, work) in [(100, "`bash` running `true`, 100 files"), (50_000, "the same, 50,000 files")] {
        let workspace = rig.workspace(files)?;
        let session = rig.open(SHELL, &workspace)?;
        let bare = rig.open_bare(SHELL, &workspace, rig.env.clone())?;
        rig.run(&session, WHOLE_CHECKPOINT)?;
        let runners = vec![
            timed("Palier", || rig.run(&session, "true")),
            timed("Palier, Landlock only", || rig.run(&bare, "true")),
            program("`bash -c true`", rig.bash("true", &workspace)),
            with_empty_supervisor(intercepted(Interception::Files, None), rig.bash("true", &workspace)),
            program("bubblewrap", rig.bubblewrap(&workspace, &["/bin/bash", "-c", "true"])),
            python_peer(rig, "nono-py", &workspace)?,
            python_peer(rig, "sandlock", &workspace)?,
        ];
        race(work, 10, 50, runners)?;
    }
    // An agent thinks between two calls, and the next shell is started meanwhile.
    fn paced<'a>((name, mut once): Runner<'a>) -> Runner<'a> {
        (name, Box::new(move || (std::thread::sleep(Duration::from_millis(20)), once()).1))
    }
    let workspace = rig.workspace(100)?;
    let (session, bare) = (rig.open(SHELL, &workspace)?, rig.open_bare(SHELL, &workspace, rig.env.clone())?);
    let runners = [
        timed("Palier", || rig.run(&session, "true")),
        timed("Palier, Landlock only", || rig.run(&bare, "true")),
        program("`bash -c true`", rig.bash("true", &workspace)),
        python_peer(rig, "nono-py", &workspace)?,
    ];
    race("the same, 20 ms apart", 10, 20, runners.map(paced).into())
}

/// It times itself, so that the way to it is not counted.
pub fn python_peer<'a>(rig: &Rig, name: &'a str, workspace: &Path) -> Result<Runner<'a>> {
    let mut python = rig.command(rig.tools.join("peers/python/bin/python"), workspace);
    let mut peer =
        Dialogue::start(python.args([concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peers/peers.py"), name]))?;
    let once = move || Ok(Duration::from_nanos(peer.ask("")?.trim().parse().map_err(|_| format!("{name} failed"))?));
    Ok((name, Box::new(once)))
}

/// The whole call stands in for its checkpoints, which are a part of it.
pub fn checkpoint(rig: &Rig) -> Result {
    let workspace = rig.workspace(50_000)?;
    let start = Instant::now();
    let session = rig.open(SHELL, &workspace)?;
    rig.run(&session, WHOLE_CHECKPOINT)?;
    let (first, size) = (start.elapsed(), rig.dirs.state.join("undo.db").metadata()?.len() >> 20);
    let on_disk = succeed(&mut rig.bash("du -sm . | cut -f1", &workspace))?;
    println!("| the first checkpoint, {} MiB stored as {size} | Palier | {} | | |", on_disk.trim(), show(first));

    let status = || program("`git status`", rig.bash("git --no-optional-locks status", &workspace));
    let unchanged = vec![timed("Palier", || rig.run(&session, "true")), status()];
    race("`true` with its checkpoints, 50,000 files", 10, 10, unchanged)?;
    let changed = vec![timed("Palier", || rig.run(&session, "echo $RANDOM > changed.txt")), status()];
    race("the same, changing one file", 10, 10, changed)?;
    for (work, script, interception) in [
        ("`git status`", "git status", Interception::Files),
        ("`git add`", "git add -nu", Interception::Files),
        ("`git stash`, whose reads are heard", "git stash create", Interception::Everything),
    ] {
        let runners = vec![
            timed("Palier", || rig.run(&session, script)),
            program("unconfined", rig.bash(script, &workspace)),
            with_empty_supervisor(intercepted(interception, None), rig.bash(script, &workspace)),
        ];
        race(work, 5, 3, runners)?;
    }
    Ok(())
}

/// Builds a small crate from nothing, in the directory `$T`.
pub const CARGO_BUILD: &str = "rm -rf $T; cargo build -q --offline --target-dir $T -p palier-channel";

/// A copy of this repository, and an environment that has cargo.
pub fn cargo_workspace(rig: &Rig) -> Result<(PathBuf, HashMap<String, String>)> {
    let workspace = rig.dir("build")?;
    let mut copy = Command::new("cp");
    copy.args(["-r", "Cargo.toml", "Cargo.lock", "benches", "crates", "proto", "tests"]).arg(&workspace);
    succeed(copy.current_dir(env!("CARGO_MANIFEST_DIR")))?;
    let mut env = rig.env.clone();
    env.extend(std::env::vars().filter(|(name, _)| ["PATH", "CARGO_HOME", "RUSTUP_HOME"].contains(&name.as_str())));
    Ok((workspace, env))
}

/// The work is this repository's own: a small crate from nothing, and the tests of another.
pub fn build(rig: &Rig) -> Result {
    let (workspace, env) = cargo_workspace(rig)?;
    let session = rig.open_with(SHELL, &workspace, env.clone())?;
    let works = [
        ("`cargo build`", 15, CARGO_BUILD),
        ("`cargo test`", 25, "cargo test -q --offline --target-dir $T -p palier-policy"),
    ];
    for (work, turns, script) in works {
        let (confined, target) = (format!("T=target-a; {script}"), rig.dir("target-b")?);
        let plain = || {
            let mut plain = rig.bash(script, &workspace);
            plain.envs(&env).env("T", &target);
            plain
        };
        let floor = with_empty_supervisor(intercepted(Interception::Changes, None), plain());
        let runners = vec![timed("Palier", || rig.run(&session, &confined)), program("unconfined", plain()), floor];
        race(work, turns, 1, runners)?;
    }
    Ok(())
}

/// What a web project starts with. With their dependencies, these are a little over 20,000 files.
const PACKAGES: &str = "eslint@8.57.1 jest@29.7.0 webpack@5.94.0 typescript@5.6.3 date-fns@2.30.0 rxjs@7.8.1 lodash@4.17.21 \
                        core-js@3.38.1";

/// From a lock file and a warm cache, since waiting for the network would hide the cost of confinement.
pub fn install(rig: &Rig) -> Result {
    const INSTALL: &str = "npm install --prefer-offline --no-audit --no-fund --no-update-notifier --silent";
    let is_for_npm = |name: &str| ["PATH", "NODE_EXTRA_CA_CERTS"].contains(&name) || name.starts_with("npm_config_");
    let mut env = rig.env.clone();
    env.extend(std::env::vars().filter(|(name, _)| is_for_npm(name)));
    let outside = |script: &str, dir: &Path| succeed(rig.bash(script, dir).envs(&env));
    let (plain, confined, bare) = (rig.dir("plain")?, rig.dir("confined")?, rig.dir("bare")?);
    let first =
        format!("set -e; echo {{}} > package.json; {INSTALL} {PACKAGES}; cp *.json ../confined; cp *.json ../bare");
    let files = outside(&format!("{first}; find node_modules -type f | wc -l"), &plain)?;

    let profile = format!("{SHELL}\n[palier]\nhosts = [\"*\"]");
    let (confined, bare) =
        (rig.open_with(&profile, &confined, env.clone())?, rig.open_bare(&profile, &bare, env.clone())?);
    let afresh = |run: &dyn Fn(&str) -> Result| {
        run("rm -rf node_modules")?;
        rustix::fs::sync();
        let start = Instant::now();
        run(INSTALL).map(|()| start.elapsed())
    };
    let mut install = rig.bash(INSTALL, &plain);
    install.envs(&env);
    let (floor, mut heard) = with_empty_supervisor(intercepted(Interception::Files, None), install);
    let runners: Vec<Runner> = vec![
        ("Palier", Box::new(|| afresh(&|script| rig.run(&confined, script)))),
        ("Palier, Landlock only", Box::new(|| afresh(&|script| rig.run(&bare, script)))),
        ("unconfined", Box::new(|| afresh(&|script| outside(script, &plain).map(drop)))),
        (floor, Box::new(|| outside("rm -rf node_modules; sync", &plain).and_then(|_| heard()))),
    ];
    race(&format!("`npm install`, {} files", files.trim()), 5, 1, runners)
}
