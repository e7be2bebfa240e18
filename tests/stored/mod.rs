//! Today's binary and a store that an earlier one wrote. `make-sample` made the directory `v1`.

use std::fs;
use std::time::Duration;

use palier_store::Retention;
use palier_store::undo::{Files, Undo};
use palier_types::Hash;
use rustix::process::Signal;
use serde_json::Value;

use crate::harness::*;

/// The directory in which the sample was made. Its paths are absolute, and begin with this.
const MADE_IN: &str = "/tmp/palier-test-sample";

/// A file of the sample. It is compiled in, since an ordinary user may not be able to reach the checkout.
macro_rules! sample {
    ($name:literal) => {
        include_bytes!(concat!("v1/", $name))
    };
}

#[test]
fn every_audit_record_reads_back_and_the_log_goes_on() {
    as_user(|world| {
        install(world);
        let (recorded, log) =
            (values(world, sample!("log.jsonl")), || values(world, &world.palier(&["log", "--json"]).stdout));
        assert!(recorded.len() > 40);
        assert_keeps(&log().into(), &recorded.clone().into());

        world.open(SHELL).run("echo later");
        let now = log();
        let (old, new) = now.split_at(recorded.len());
        assert_keeps(&old.into(), &recorded.into());
        assert!(new.iter().any(|event| event["subject"] == "echo later"), "{new:?}");
    });
}

#[test]
fn every_change_set_lists_and_diffs_and_every_content_loads() {
    as_user(|world| {
        install(world);
        let (sets, diffs) = (values(world, sample!("sets.json")).remove(0), values(world, sample!("diffs.jsonl")));
        assert_keeps(&world.changes("diff --list"), &sets);
        assert_eq!(Some(diffs.len()), sets.as_array().map(Vec::len));
        for diff in diffs {
            assert_keeps(&world.changes(&format!("diff {}", diff["id"].as_str().unwrap())), &diff);
        }

        let store = Undo::open(
            &Files::create(&world.dirs.state).unwrap(),
            "test",
            Retention { max_age: Duration::MAX, max_bytes: u64::MAX },
        )
        .unwrap();
        let hashes: Vec<_> = str::from_utf8(sample!("contents.txt")).unwrap().lines().collect();
        assert!(hashes.len() > 5);
        for hex in hashes {
            let hash = Hash(std::array::from_fn(|at| u8::from_str_radix(&hex[2 * at..][..2], 16).unwrap()));
            assert_eq!(Hash::of(&store.load(hash).unwrap()), hash);
        }
    });
}

#[test]
fn its_pending_preview_applies_and_all_its_changes_are_taken_back() {
    as_user(|world| {
        unpack(world, sample!("before.tar.gz"));
        let before = world.picture();
        install(world);
        assert_ne!(world.picture(), before);

        world.replays("apply");
        assert_eq!(world.read("pending.txt"), "compost\n");
        // That apply, the sample's own, and its four calls that are still in effect.
        for _ in 0..6 {
            world.replays("undo");
        }
        world.assert_is(&before);
        assert_has(world.changes("undo")["message"].as_str().unwrap(), "no recorded change is in effect");
    });
}

/// Restarts the world's daemon on the sample, with the workspace as the sample left it.
fn install(world: &World) {
    world.stop_daemon(Signal::TERM);
    fs::remove_dir_all(&world.dirs.state).unwrap();
    for (name, database) in [("audit.db", &sample!("audit.db")[..]), ("undo.db", sample!("undo.db"))] {
        world.write(world.dirs.state.join(name), moved(world, database));
    }
    unpack(world, sample!("after.tar.gz"));
    // The sample only gets older.
    world.config("audit_retention_days = 36500\nundo_retention_days = 36500");
    world.start_daemon();
}

fn unpack(world: &World, archive: &[u8]) {
    let archive = world.write(world.outside.join("workspace.tar.gz"), archive);
    world.sh(&format!("rm -rf ./*; tar -xpzf {archive:?}"));
}

/// A file of the sample, as if it had been made in this world. A path of the same length leaves a database sound.
fn moved(world: &World, file: &[u8]) -> Vec<u8> {
    let root = world.root.as_os_str().as_encoded_bytes();
    assert_eq!(root.len(), MADE_IN.len());
    regex::bytes::Regex::new(MADE_IN).unwrap().replace_all(file, regex::bytes::NoExpand(root)).into_owned()
}

fn values(world: &World, json: &[u8]) -> Vec<Value> {
    serde_json::Deserializer::from_slice(&moved(world, json)).into_iter().map(Result::unwrap).collect()
}

/// Fails the test unless `now` says all that `then` did. Its objects may have gained keys.
#[track_caller]
fn assert_keeps(now: &Value, then: &Value) {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            for (key, then) in then {
                assert_keeps(now.get(key).unwrap_or_else(|| panic!("{key} is gone from {now:?}")), then);
            }
        }
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            now.iter().zip(then).for_each(|(now, then)| assert_keeps(now, then));
        }
        _ => assert_eq!(now, then),
    }
}
