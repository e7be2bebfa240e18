//! An undo changes no file through a hard link.

use palier_api::v1::Status;
use serde_json::json;

use super::EVERY_TOOL;
use crate::harness::*;

#[test]
fn a_file_that_was_replaced_by_a_link_is_a_file_of_its_own_again() {
    on_both_tiers(|world| {
        world.sh("echo b > b.txt; echo c > c.txt; chmod 600 c.txt");
        let (before, session) = (world.picture(), world.open(SHELL));
        for more in ["true", "echo more >> b.txt", "chmod 700 b.txt"] {
            session.run(&format!("ln -f c.txt b.txt; {more}"));
            world.replays("undo");
            world.assert_is(&before);
            assert_eq!(world.sh("stat -c %h b.txt c.txt"), "1\n1\n");
        }
    });
}

#[test]
fn a_later_backup_of_links_stays_as_it_is() {
    as_user(|world| {
        world.sh("for name in edited written mode; do echo old > $name; done; ln written twin");
        let (before, session) = (world.picture(), world.open(EVERY_TOOL));
        session.run("echo new > written; chmod 700 mode");
        session
            .call("edit_file", json!({ "path": "edited", "old_string": "old", "new_string": "new" }))
            .expect(Status::Ok);
        let backup = || world.sh("cd ../../outside/backup; stat -c '%n %a' *; cat *");
        world.sh("cp -al . ../../outside/backup");
        let saved = backup();
        world.replays(&format!("undo {}", session.info.id));
        world.assert_is(&before);
        assert_eq!(backup(), saved);
    });
}

#[test]
fn links_that_were_there_before_stay_links() {
    as_user(|world| {
        world.sh("mkdir d; echo old > a; ln a d/b");
        let (before, session) = (world.picture(), world.open(EVERY_TOOL));
        session.run("echo one > a");
        session.call("write_file", json!({ "path": "d/b", "content": "two" })).expect(Status::Ok);
        world.replays("undo");
        world.replays("undo");
        world.assert_is(&before);
        assert_eq!(world.sh("stat -c %h a d/b"), "2\n2\n");
    });
}
