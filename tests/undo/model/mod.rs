//! An agent and a person do random things to files and to git, with undos, kills and a small disk among them.
//!
//! `PALIER_TEST_SEEDS` says how many seeds to run, and `PALIER_TEST_SEED` which is the first. A failure prints its
//! seed, and the fewest of its steps that still fail. A seed repeats the steps, but not the exact moment of a kill.

mod invariants;
mod run;
mod snapshot;
mod steps;

use std::collections::BTreeMap;
use std::sync::Mutex;

use invariants::Fault;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use run::Run;
use steps::{Chooser, Step};

use crate::harness::*;

const STEPS: usize = 40;

/// Steps with their numbers, by which an undo names what it undoes.
type Steps = Vec<(usize, Step)>;

#[derive(Clone, Copy, PartialEq)]
enum Disk {
    Large,
    Small,
}

#[test]
fn every_undo_restores_or_refuses() {
    run_seeds(Disk::Large, 3);
}

#[test]
#[ignore = "needs root"]
fn as_root_on_a_small_disk_every_undo_restores_or_refuses() {
    run_seeds(Disk::Small, 3);
}

fn run_seeds(disk: Disk, count: u64) {
    let (first, count) = (number("PALIER_TEST_SEED").unwrap_or(0), number("PALIER_TEST_SEEDS").unwrap_or(count));
    let (mut outcomes, mut failed) = (BTreeMap::<_, usize>::new(), Vec::new());
    for seed in first..first + count {
        let setup = [USER, USER_LANDLOCK, USER_UNSUPERVISED][seed as usize % 3];
        let (steps, fault, seen) = in_world(setup, disk, |run| {
            let (mut random, mut steps) = (Random::new(seed), Steps::new());
            let fault = (0..STEPS).find_map(|number| {
                let (workspace, undoable) = (&run.state.workspace, run.changes.keys().copied().collect());
                let has_small_disk = disk == Disk::Small;
                let step = Chooser { random: &mut random, number, workspace, undoable, has_small_disk }.step();
                steps.push((number, step.clone()));
                take(run, number, &step)
            });
            (steps, fault, std::mem::take(&mut run.outcomes))
        });
        seen.into_iter().for_each(|outcome| *outcomes.entry(outcome).or_default() += 1);
        if let Some(fault) = fault {
            let (steps, (what, place)) = shrink(setup, disk, steps, fault);
            let steps: String = steps.iter().map(|(number, step)| format!("{number:4} {step}\n")).collect();
            println!("PALIER_TEST_SEED={seed}, with {setup:?}:\n{steps}{what}: {place}\n");
            failed.push(seed);
        }
    }
    println!("undos in {count} seeds: {outcomes:?}");
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    assert!(outcomes.contains_key("done"), "nothing was undone");
}

/// A panic, as when the daemon does not start again, is a fault like any other.
fn take(run: &mut Run, number: usize, step: &Step) -> Option<Fault> {
    let taken = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| run.take(number, step)));
    taken.unwrap_or(Err(("the test panicked", "see above".to_owned()))).err()
}

/// Drops steps, as long as the rest break the same invariant.
fn shrink(setup: Setup, disk: Disk, mut steps: Steps, mut fault: Fault) -> (Steps, Fault) {
    let mut adopt = |steps: &mut Steps, fewer: Steps| {
        let found = in_world(setup, disk, |run| fewer.iter().find_map(|(number, step)| take(run, *number, step)));
        found.filter(|same| same.0 == fault.0).map(|same| (*steps, fault) = (fewer, same)).is_some()
    };
    // Often the undo and what it undoes are enough.
    let undone = |(_, step): &(usize, Step)| match step {
        Step::Undo { of, .. } => steps.iter().find(|(number, _)| number == of).cloned(),
        _ => None,
    };
    let mut chain: Steps = std::iter::successors(steps.last().cloned(), undone).collect();
    chain.reverse();
    adopt(&mut steps, chain);
    for size in [16, 8, 4, 1] {
        let mut start = 0;
        while start + size < steps.len() {
            let fewer = [&steps[..start], &steps[start + size..]].concat();
            start += if adopt(&mut steps, fewer) { 0 } else { size };
        }
    }
    (steps, fault)
}

fn in_world<T: Send>(setup: Setup, disk: Disk, work: impl Fn(&mut Run) -> T + Sync) -> T {
    let result = Mutex::new(None);
    let test = |world: &World| *result.lock().unwrap() = Some(work(&mut Run::new(world)));
    match disk {
        Disk::Large => on(&[setup], test),
        Disk::Small => with_a_small_home(setup, test),
    }
    result.into_inner().unwrap().unwrap()
}

/// Runs `test` where the workspace and Palier's stores share a small tmpfs, in a mount namespace of its own.
fn with_a_small_home(setup: Setup, test: impl Fn(&World) + Sync) {
    let (scratch, (uid, gid)) = (World::scratch(), ordinary_user());
    let home = scratch.path().join("home");
    std::fs::create_dir(&home).unwrap();
    let run = || {
        unshare(CloneFlags::CLONE_NEWNS).unwrap();
        mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None::<&str>).unwrap();
        mount(Some("small"), &home, Some("tmpfs"), MsFlags::empty(), Some("size=64m,mode=755")).unwrap();
        for dir in [scratch.path(), &home] {
            rustix::fs::chown(dir, Some(uid), Some(gid)).unwrap();
        }
        become_user(uid, gid);
        test(&World::new(scratch.path(), setup));
    };
    std::thread::scope(|scope| scope.spawn(run).join().unwrap());
}
