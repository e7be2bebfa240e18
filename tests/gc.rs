//! `palier gc`, and the expiry of commands' homes.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{Mode, OFlags, mkdirat, open, openat};
use rustix::process::Signal;
use serde_json::Value;

use crate::harness::*;

#[track_caller]
fn gc(world: &World, options: &[&str]) -> Value {
    let output = world.palier(&[&["gc", "--json"], options].concat());
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

/// Leaves a megabyte in the commands' home, and gives the lasting directory.
fn use_home(world: &World) -> PathBuf {
    let session = world.open(SHELL);
    session.run("head -c 1M /dev/urandom > ~/cache");
    session.close();
    gc(world, &["-n"])["workspaces"][0]["home"].as_str().unwrap().into()
}

fn make_old(dir: &Path, days: u64) {
    let then = SystemTime::now() - Duration::from_secs(days * 24 * 3600);
    [dir, &dir.join("links")].iter().for_each(|path| File::open(path).unwrap().set_modified(then).unwrap());
}

fn names(world: &World, dir: &Path) -> String {
    world.sh(&format!("ls {dir:?}"))
}

#[test]
fn it_shows_sizes_and_removes_only_homes_that_are_old_and_not_in_use() {
    on_both_tiers(|world| {
        world.sh("head -c 2M /dev/urandom > data");
        let dir = use_home(world);
        let row = &gc(world, &[])["workspaces"][0];
        assert_eq!(row["workspace"], world.workspace.to_str().unwrap());
        assert_eq!([&row["undo_bytes"], &row["home_bytes"]].map(|bytes| bytes.as_u64().unwrap() >> 20), [2, 1]);
        assert_eq!([&row["in_use"], &row["home_removed"]], [false, false]);

        let session = world.open(SHELL);
        make_old(&dir, 40);
        let row = &gc(world, &["--older-than", "0s"])["workspaces"][0];
        assert_eq!([&row["in_use"], &row["home_removed"]], [true, false]);
        session.run("test -s ~/cache");
        session.close();
        assert_eq!(gc(world, &[])["workspaces"][0]["home_removed"], false);

        make_old(&dir, 8);
        let said = String::from_utf8(world.palier(&["gc", "-n", "--older-than", "7d"]).stdout).unwrap();
        ["2.0 MiB", ", to be removed", "would free: 1."].iter().for_each(|part| assert_has(&said, part));
        assert_has(&names(world, &dir), "private");
        assert!(gc(world, &["--older-than", "7d"])["freed_bytes"].as_u64().unwrap() >= 1 << 20);
        // These say that an agent has been in the workspace, which stays true.
        assert_eq!(names(world, &dir), "links\nworkspace\n");
        assert_eq!(world.open(SHELL).run("test ! -e ~/cache && echo new > ~/cache && cat ~/cache"), "new\n");
    });
}

#[test]
fn read_only_shut_and_very_deep_directories_go_and_no_link_is_followed() {
    as_user(|world| {
        let kept = world.write(world.outside.join("dir/kept"), "kept");
        world.sh(&format!("chmod 555 {:?}", kept.parent().unwrap()));
        let session = world.open(SHELL);
        session.run(&format!(
            "cd; mkdir -p mod/a/b shut/c; touch mod/a/b/f shut/c/f; ln -s {:?} mod/link; chmod -R a-w mod; chmod 0 shut",
            kept.parent().unwrap()
        ));
        session.close();
        let dir = PathBuf::from(gc(world, &["-n"])["workspaces"][0]["home"].as_str().unwrap());
        let mut deepest = open(dir.join("private"), OFlags::RDONLY, Mode::empty()).unwrap();
        for _ in 0..20_000 {
            mkdirat(&deepest, "d", Mode::RWXU).unwrap();
            let inner = openat(&deepest, "d", OFlags::RDONLY, Mode::empty()).unwrap();
            rustix::fs::fchmod(std::mem::replace(&mut deepest, inner), Mode::RUSR | Mode::XUSR).unwrap();
        }
        drop(deepest);
        assert_eq!(gc(world, &["--older-than", "0s"])["workspaces"][0]["home_removed"], true);
        assert_eq!(names(world, &dir), "links\nworkspace\n");
        assert_eq!(world.sh(&format!("cat {kept:?}; stat -c %a {:?}", kept.parent().unwrap())), "kept555\n");
        world.sh(&format!("chmod 755 {:?}", kept.parent().unwrap()));
    });
}

#[test]
fn a_deleted_workspace_loses_its_home_and_keeps_its_changes() {
    as_user(|world| {
        let gone = world.write(world.outside.join("gone/file"), "text").parent().unwrap().to_owned();
        let request =
            palier_api::v1::OpenSessionRequest { workspace: gone.display().to_string(), ..world.request(SHELL) };
        let session = world.try_open(request).unwrap();
        session.run("rm file");
        session.close();
        std::fs::remove_dir(&gone).unwrap();
        let row = &gc(world, &[])["workspaces"][0];
        assert!(row["home_removed"] == true && row["undo_bytes"] != 0, "{row}");
    });
}

#[test]
fn a_dry_run_leaves_expired_changes_and_a_real_one_gives_their_space_back() {
    as_user(|world| {
        world.sh("head -c 2M /dev/urandom > data");
        world.open(SHELL).run("rm data");
        let database = world.dirs.state.join("undo.db");
        rusqlite::Connection::open(&database).unwrap().execute("UPDATE sets SET time = 1", []).unwrap();
        for (options, sets) in [(&["-n"][..], 1), (&[], 0)] {
            assert_eq!(gc(world, options)["freed_bytes"].as_u64().unwrap() >> 20, 2);
            assert_eq!(world.changes("diff --list").as_array().unwrap().len(), sets);
        }
        assert!(database.metadata().unwrap().len() < 1 << 20);
    });
}

#[test]
fn the_daemon_empties_a_home_that_has_gone_unused_for_long() {
    as_user(|world| {
        let dir = use_home(world);
        world.stop_daemon(Signal::TERM);
        make_old(&dir, 3);
        world.config("home_retention_days = 2");
        world.start_daemon();
        eventually("it is empty", || names(world, &dir) == "links\nworkspace\n");
    });
}
