//! Previews in a project that a group shares.

use palier_api::v1::Status;
use serde_json::json;

use super::with_own_mounts;
use crate::harness::*;

#[test]
#[ignore = "needs root"]
fn as_root_a_preview_changes_the_files_of_another_group_and_another_user() {
    with_own_mounts(&[USER, USER_OLD], "", |world, root| {
        let setup =
            "git init -q; mkdir -p src/deep roots; cd src; echo a | tee edited moved gone mode linked same deep/theirs
                     ln -s same link; cd ..; git add .; git commit -qm one";
        let script =
            "cd src; echo b | tee -a edited deep/theirs; mv moved deep/; mv link link2; rm gone; chmod 755 mode
                      ln linked twin; : >> same; mkdir deep/new; echo n > deep/new/n; git add .; git commit -qm two";
        world.sh(setup);
        // No namespace of the user's can have these ids, whether or not the user is in that group.
        root.sh(&format!(
            "cd {:?}; chgrp -hR 4242 .; find . -type d -exec chmod g+s {{}} +; chown 0 roots
             chown 4343 src/deep src/deep/theirs; chmod o+w src/deep src/deep/theirs",
            world.workspace
        ));
        let (session, before) = (world.open(SHELL), world.picture());
        let preview = |command: &str| {
            session.call("bash", json!({ "command": format!("set -e; {command}"), "preview": true })).expect(Status::Ok)
        };
        preview("touch roots/new").failed_with("Permission denied");
        let reply = preview(script);
        assert_eq!((reply.code(), reply.stderr()), (0, ""), "{reply:#?}");
        let changes = Vec::from_iter(reply.changes().into_iter().filter(|change| !change.contains(".git")));
        let changed = Vec::from_iter(changes.iter().filter_map(|change| change.split_once(" src/")).map(|it| it.1));
        let expected = "deep/moved deep/new deep/new/n deep/theirs edited gone link link2 mode moved twin";
        assert_eq!((changed.join(" ").replace("new/ ", "new "), changed.len()), (expected.to_owned(), changes.len()));
        world.assert_is(&before);

        world.replays(&format!("apply {}", reply.text("preview_id")));
        assert_eq!(world.sh("git fsck; git status --short; git log --format=%s"), "two\none\n");
        assert_eq!(world.sh("cat src/deep/theirs; stat -c %g src/edited src/deep/moved"), "a\nb\n4242\n4242\n");
    });
}
