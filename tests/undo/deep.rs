//! Trees of many levels.

use palier_api::v1::Status;
use serde_json::json;

use super::EVERY_TOOL;
use crate::harness::*;

#[test]
fn a_deep_tree_is_removed_and_comes_back() {
    on_both_tiers(|world| {
        let session = world.open(EVERY_TOOL);
        let file = "d/".repeat(300) + "f";
        world.sh(&format!("mkdir -p $(dirname {file}); echo deep > {file}"));
        session.run("rm -r d");
        world.replays("undo");
        assert_eq!(world.read(&file), "deep\n");
        session.call("delete_path", json!({ "path": "d", "recursive": true })).expect(Status::Ok);
        assert!(!world.exists("d"));
    });
}

#[test]
fn a_tree_too_deep_to_search_is_named_as_such_and_can_be_deleted() {
    with_namespaces(|world| {
        world.sh("for n in $(seq 300); do mkdir a-rather-long-name; cd a-rather-long-name; done; touch f");
        let session = world.open(EVERY_TOOL);
        let reply = session.bash("rm -r a-rather-long-name");
        assert_eq!(reply.code(), 1);
        let said = format!("{reply:?}");
        assert_has(&said, "nested too deep");
        assert!(!said.contains("secret"), "{said}");
        session.call("delete_path", json!({ "path": "a-rather-long-name", "recursive": true })).expect(Status::Ok);
        assert_eq!(world.sh("ls -A"), "");
    });
}
