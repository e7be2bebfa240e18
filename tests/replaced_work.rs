//! `write_file` says when it has replaced what someone else saved.

use palier_api::v1::Status;
use serde_json::json;

use crate::harness::*;

fn read(session: &Session, path: &str) {
    session.call("read_file", json!({ "path": path, "limit": 1 })).expect(Status::Ok);
}

fn write(session: &Session, path: &str, content: &str) -> Reply {
    session.call("write_file", json!({ "path": path, "content": content })).expect(Status::Ok)
}

fn edit(session: &Session, old: &str, new: &str) {
    session.call("edit_file", json!({ "path": "a", "old_string": old, "new_string": new })).expect(Status::Ok);
}

#[test]
fn the_result_names_the_undo_that_brings_it_back() {
    on_both_tiers(|world| {
        let (session, other) = (world.open(SHELL), world.open(SHELL));
        let replaces = |saved: &str| {
            let reply = write(&session, "a", "agent\n");
            assert_has(&reply.message, "Someone else changed a after");
            world.replays(reply.message.split("`palier ").nth(1).unwrap().split('`').next().unwrap());
            assert!(world.read("a") == saved);
        };
        for padding in [String::new(), "padding\n".repeat(20_000)] {
            world.write("a", format!("first\n{padding}"));
            read(&session, "a");
            world.write("a", format!("person\n{padding}"));
            replaces(&format!("person\n{padding}"));
        }

        world.write("a", "one\ntwo\n");
        read(&session, "./a");
        edit(&other, "one", "1");
        replaces("1\ntwo\n");

        // The session's own later changes do not show it what the person saved.
        read(&session, "a");
        world.sh("echo person >> a");
        edit(&session, "two", "2");
        session.run("echo three >> a");
        replaces("1\n2\nperson\nthree\n");

        write(&session, "a", "mine\n");
        world.sh("echo saved > new; mv new a");
        replaces("saved\n");
    });
}

#[test]
fn a_session_s_own_changes_and_what_it_has_read_need_no_warning() {
    on_both_tiers(|world| {
        let session = world.open(&format!("{SHELL}[tools.move_path]\npermission = 'always'"));
        let is_quiet = |content| assert_eq!(write(&session, "a", content).message, "");
        world.write("a", "never read\n");
        is_quiet("one\n");
        edit(&session, "one", "two");
        session.run("sed -i s/two/three/ a");
        is_quiet("four\n");
        session.run("rm a; echo other > b");
        session.call("move_path", json!({ "from": "b", "to": "a" })).expect(Status::Ok);
        is_quiet("five\n");
        world.write("a", "person\n");
        read(&session, "a");
        world.write("a", "person\n");
        is_quiet("six\n");
        world.write("a", "same\n");
        is_quiet("same\n");
        assert_eq!(write(&session, "a", "same\r\n").message, "This changed its line endings from LF to CRLF.");
    });
}
