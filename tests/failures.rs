//! When the disk or the audit log fails, nothing is lost and nothing runs unrecorded.

use palier_api::v1::Status;
use serde_json::json;

use crate::harness::*;

#[test]
fn a_call_that_cannot_be_recorded_does_not_run() {
    as_user(|world| {
        let session = world.open(SHELL);
        session.run("echo old > a.txt");
        std::fs::remove_file(world.dirs.state.join("audit.db")).unwrap();
        for (tool, arguments) in
            [("bash", json!({"command": "rm a.txt"})), ("write_file", json!({"path": "a.txt", "content": ""}))]
        {
            assert_has(&session.call(tool, arguments).expect(Status::Error).message, "could not be recorded");
        }
        assert_eq!(session.call("read_file", json!({"path": "a.txt"})).text("content"), "old\n");
    });
}

#[test]
fn a_neutral_write_on_a_full_disk_keeps_the_old_bytes_and_leaves_no_stub() {
    as_user(|world| {
        // A second daemon, in a mount namespace in which the workspace is a tiny file system.
        let script = r#"
            mount -t tmpfs -o size=64k tiny "$PWD" && cd "$PWD" && echo old > a.txt
            export XDG_RUNTIME_DIR=$HOME/inner
            "$0" serve 2> /dev/null & daemon=$!
            trap 'kill $daemon; wait' EXIT
            until [ -S "$XDG_RUNTIME_DIR/palier/agent@palier.sock" ]; do kill -0 $daemon; sleep 0.01; done
            for name in a.txt new.txt; do
                "$0" call --agent silent-worker write_file path=$name content="$(printf %100000s)" 2>&1 || echo "exit $?"
            done
            echo "files: $(ls), bytes: $(cat a.txt)"
            "$0" call --agent silent-worker write_file path=a.txt content=small && echo "fits: $(cat a.txt)"
        "#;
        let output =
            world.command("unshare").args(["-Urm", "bash", "-ec", script]).arg(&world.binary).output().unwrap();
        let said = String::from_utf8_lossy(&output.stdout);
        assert_eq!([said.matches("exit 1\n").count(), said.matches("space").count()], [2, 2], "{output:?}");
        assert_has(&said, "fits: small\n");
        assert_has(&said, "files: a.txt, bytes: old\n");
    });
}
