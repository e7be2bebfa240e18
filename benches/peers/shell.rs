//! Commands.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::Result;
use crate::race::{Dialogue, Runner, program, race, show, succeed, timed};
use crate::rig::{Rig, SHELL};

pub fn spawn(rig: &Rig) -> Result {
    for (files, work) in [(100, "`bash` running `true`, 100 files"), (50_000, "the same, 50,000 files")] {
        let workspace = rig.workspace(files)?;
        let session = rig.open(SHELL, &workspace)?;
        std::fs::write(rig.dirs.config_file(), "tier = \"landlock\"")?;
        let bare = rig.open(SHELL, &workspace)?;
        std::fs::remove_file(rig.dirs.config_file())?;
        let runners = vec![
            timed("Palier", || rig.run(&session, "true")),
            timed("Palier, Landlock only", || rig.run(&bare, "true")),
            program("`bash -c true`", rig.bash("true", &workspace)),
            program("bubblewrap", rig.bubblewrap(&workspace, &["/bin/bash", "-c", "true"])),
            python_peer(rig, "nono-py", &workspace)?,
            python_peer(rig, "sandlock", &workspace)?,
        ];
        race(work, 10, 50, runners)?;
    }
    Ok(())
}

/// It times itself, so that the way to it is not counted.
fn python_peer<'a>(rig: &Rig, name: &'a str, workspace: &Path) -> Result<Runner<'a>> {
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
    rig.run(&session, "true")?;
    let (first, size) = (start.elapsed(), rig.dirs.state.join("undo.db").metadata()?.len() >> 20);
    let on_disk = succeed(&mut rig.bash("du -sm . | cut -f1", &workspace))?;
    println!("| the first checkpoint, {} MiB stored as {size} | Palier | {} | | |", on_disk.trim(), show(first));

    let status = || program("`git status`", rig.bash("git --no-optional-locks status", &workspace));
    let unchanged = vec![timed("Palier", || rig.run(&session, "true")), status()];
    race("`true` with its checkpoints, 50,000 files", 10, 10, unchanged)?;
    let changed = vec![timed("Palier", || rig.run(&session, "echo $RANDOM > changed.txt")), status()];
    race("the same, changing one file", 10, 10, changed)
}

/// The work is this repository's own: a small crate from nothing, and the tests of another.
pub fn build(rig: &Rig) -> Result {
    let workspace = rig.dir("build")?;
    let mut copy = Command::new("cp");
    copy.args(["-r", "Cargo.toml", "Cargo.lock", "benches", "crates", "proto", "tests"]).arg(&workspace);
    succeed(copy.current_dir(env!("CARGO_MANIFEST_DIR")))?;
    let mut env = rig.env.clone();
    env.extend(std::env::vars().filter(|(name, _)| ["PATH", "CARGO_HOME", "RUSTUP_HOME"].contains(&name.as_str())));
    let session = rig.open_with(SHELL, &workspace, env.clone())?;
    let works = [
        ("`cargo build`", 21, "rm -rf $T; cargo build -q --offline --target-dir $T -p palier-changes"),
        ("`cargo test`", 41, "cargo test -q --offline --target-dir $T -p palier-policy"),
    ];
    for (work, turns, script) in works {
        let (confined, mut plain) = (format!("T=target-a; {script}"), rig.bash(script, &workspace));
        plain.envs(&env).env("T", rig.dir("target-b")?);
        race(work, turns, 1, vec![timed("Palier", || rig.run(&session, &confined)), program("unconfined", plain)])?;
    }
    Ok(())
}
