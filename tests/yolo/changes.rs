//! What comes out of a container.

use super::*;

#[test]
fn changes_wait_for_the_operator_and_can_be_taken_in_steps() {
    as_user(|world| {
        declare_container(world);
        world.sh("mkdir dir; echo one > a; echo old > dir/b; echo mine > c");
        let (before, session) = (world.picture(), world.open(YOLO));
        let id = &session.info.id;
        let first = session.bash("echo two > a; rm -r dir; ln -s a link");
        assert_eq!(first.changes(), ["modified a", "deleted dir", "deleted dir/b", "created link"]);
        assert_has(&first.message, &format!("palier apply {id}"));
        assert_eq!(session.bash("cat a").changes(), [""; 0]);
        assert_has(&printed(world, &["diff", id], 0), "-one\n+two\n");
        world.assert_is(&before);

        let applied = world.replays(&format!("apply {id}"));
        assert_eq!(world.sh("ls; cat link"), "a\nc\nlink\ntwo\n");
        world.replays(&format!("undo {applied}"));
        world.assert_is(&before);
        world.replays(&format!("apply {id}"));

        // What was applied is no conflict, and a later change on the host is one.
        session.run("echo three > a; rm link; echo theirs > c");
        world.write("c", "mine, edited\n");
        session.close();
        assert_eq!(world.changes(&format!("apply {id}"))["conflicts"], serde_json::json!(["c"]));
        world.replays(&format!("apply {id} -- a link"));
        assert_eq!(world.sh("ls; cat a c"), "a\nc\nthree\nmine, edited\n");
    });
}

#[test]
fn what_is_dangerous_or_could_not_be_had_back_stays_inside() {
    as_user(|world| {
        declare_container(world);
        world.sh("git init -q; echo KEY=real > .env; echo {} > .mcp.json; truncate -s 101M large; echo end >> large");
        let (config, session) = (world.read(".git/config"), world.open(YOLO));
        assert_eq!(session.run("tail -c 4 large"), "end\n");
        let made = session.bash(
            "echo x > tool; chmod 6755 tool; mkfifo pipe; ln -s /etc/passwd out; ln -s .. up; mv large moved
             echo KEY=fake > .env; echo bad > .mcp.json; echo bad >> .git/config; echo bad > .envrc",
        );
        assert_has(&made.message, "stay in the container");
        session.close();
        world.changes(&format!("apply {}", session.info.id));
        assert_eq!(world.sh("ls; stat -c %a tool; cat .env .mcp.json"), "large\ntool\n755\nKEY=real\n{}\n");
        assert!(world.read(".git/config") == config && !world.exists(".envrc"));
    });
}

#[test]
#[ignore = "make e2e"]
fn changes_are_followed_after_the_workers_or_the_workspace_are_gone() {
    as_user(|world| {
        let engine = RealEngine::busybox(world);
        world.write("a", "old");
        let session = world.open(YOLO);
        let is_inside = format!("[ -e {} -a -x /.palier/palier ]", engine.marker());
        let others = "ps -o pid,comm | awk -v monitor=$PPID '$2 == \"palier-worker\" && $1 != monitor { print $1 }'";
        assert_eq!(session.bash(&format!("{is_inside} && kill -9 $({others}) && touch b")).changes(), ["created b"]);
        assert_has(&session.bash(&format!("{is_inside} && rm -r \"$PWD\"")).changes().join(","), "deleted a,deleted b");
        session.run("echo new > c");

        engine.run(&["kill", &engine.containers()[0]]);
        for tool in ["list_dir", "bash"] {
            let arguments =
                if tool == "bash" { serde_json::json!({ "command": "true" }) } else { serde_json::json!({}) };
            assert_has(&session.call(tool, arguments).expect(v1::Status::Error).message, "The container is gone");
        }
        world.replays(&format!("apply {}", session.info.id));
        assert_eq!(world.sh("ls"), "c\n");
    });
}

#[test]
fn what_another_profile_hides_is_not_copied_in() {
    as_user(|world| {
        declare_container(world);
        world.sh("echo rows > prod.db; echo text > a");
        assert_eq!(world.open(YOLO).run("ls"), "a\nprod.db\n");
        world.open("auto_approve = true\n[palier]\nsecrets = ['*.db']");
        assert_eq!(world.open(YOLO).run("ls"), "a\n");
    });
}

#[test]
fn an_open_container_does_not_get_ahead_of_a_newer_preview() {
    as_user(|world| {
        declare_container(world);
        let session = world.open(YOLO);
        session.run("touch older");
        let preview = serde_json::json!({ "command": "touch newer", "preview": true });
        world.open(SHELL).call("bash", preview).expect(v1::Status::Ok);
        world.replays("apply");
        assert_eq!(world.sh("ls"), "newer\n");
    });
}

#[test]
fn what_stayed_inside_is_said_even_if_nothing_came_out() {
    as_user(|world| {
        declare_container(world);
        let session = world.open(YOLO);
        session.run("ln -s /etc/passwd out");
        session.close();
        assert_has(&printed(world, &["diff", &session.info.id], 0), "a link that leads outside");
    });
}

#[test]
fn a_held_change_does_not_count_as_made() {
    as_user(|world| {
        declare_container(world);
        world.sh("mkdir ../dotfiles; ln -s ../dotfiles .vibe");
        let session = world.open(YOLO);
        let apply = format!("apply {}", session.info.id);
        session.run("mkdir a; ln -sfn a .vibe");
        world.changes(&apply);
        session.run("ln -s .vibe/x b");
        world.changes(&apply);
        assert_eq!(world.sh("ls; readlink .vibe"), "a\n../dotfiles\n");
    });
}
