//! `palier setup`: what it prints and writes, and Vibe and Claude Code at work with that.

mod files;
mod hosts;
mod scripted;
mod vibe;

use crate::harness::*;

/// Runs `palier setup`, which must succeed. Gives its output and its notes.
#[track_caller]
fn setup(world: &World, arguments: &[&str]) -> (String, String) {
    let output = world.palier(&[&["setup"], arguments].concat());
    let [text, notes] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{notes}");
    (text, notes)
}

#[track_caller]
fn install(world: &World, agent: &str) -> String {
    setup(world, &["vibe", "--agent", agent, "--write"]).1
}
