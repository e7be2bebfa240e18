//! The store's bounds.

use std::os::unix::fs::MetadataExt;

use palier_api::v1::Status;
use serde_json::json;

use crate::harness::*;

fn size(world: &World) -> u64 {
    world.dirs.state.join("undo.db").metadata().unwrap().len()
}

#[test]
fn a_full_store_refuses_changes_but_not_an_undo() {
    as_user(|world| {
        world.config("undo_max_size = \"1MiB\"");
        world.write("keep", "old\n");
        let session = world.open(SHELL);
        let filled = session.bash("rm keep; head -c 2M /dev/urandom > noise");
        assert_has(&filled.message, "store is now full");
        let random = world.sh("head -c 2M /dev/urandom | base64");
        let written = session.call("write_file", json!({ "path": "more", "content": random }));
        assert_has(&written.expect(Status::Error).message, "undo_max_size");
        assert_has(&session.fails("touch more", "No space left on device").message, "undo_max_size");
        assert!(!world.exists("more"));
        world.replays("undo");
        assert_eq!(world.sh("cat *"), "old\n");

        assert_eq!(world.changes("undo --forget")["status"], "ok");
        assert!(size(world) < 1 << 20);
        assert_eq!(session.bash("touch more").changes(), ["created more"]);
    });
}

#[test]
fn the_store_is_private_and_keeps_a_content_once_compressed() {
    as_user(|world| {
        world.sh("head -c 1M /dev/urandom > 0; for n in 1 2 3 4 5 6 7; do cp 0 $n; done; yes | head -c 20M > text");
        world.open(SHELL).run("rm *");
        world.stop_daemon(rustix::process::Signal::TERM);
        assert!((1 << 20..2 << 20).contains(&size(world)), "{}", size(world));
        assert_eq!(world.dirs.state.join("undo.db").metadata().unwrap().mode() & 0o777, 0o600);
        world.start_daemon();
        world.replays("undo");
        assert_eq!(world.sh("cmp 0 7; stat -c %s text"), "20971520\n");
    });
}

#[test]
fn previews_take_no_room_from_anything_else() {
    as_user(|world| {
        world.config("undo_max_size = \"1MiB\"");
        let session = world.open(SHELL);
        let fill = |size: &str, preview| {
            session
                .call("bash", json!({ "command": format!("head -c {size} /dev/urandom > noise"), "preview": preview }))
        };
        let kept = fill("700K", true).expect(Status::Ok);
        assert_eq!(fill("600K", false).message, "");
        assert_has(&fill("700K", true).expect(Status::Error).message, "store is full");
        assert_eq!(world.changes(&format!("apply {}", kept.call_id))["status"], "error");
        world.replays("undo");
    });
}
