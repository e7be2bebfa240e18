//! What readers of the audit log see.

use serde_json::{Value, json};

use crate::harness::*;

#[test]
fn the_log_has_the_result_of_every_call_that_has_returned() {
    as_user(|world| {
        world.write("a.txt", "text\n");
        let session = world.open(SHELL);
        for (tool, arguments) in [("read_file", json!({"path": "a.txt"})), ("bash", json!({"command": "true"}))] {
            for _ in 0..10 {
                let id = session.call(tool, arguments.clone()).call_id;
                let last = world.palier(&["log", "--json", "-n", "1"]).stdout;
                let last: Value = serde_json::from_slice(&last).unwrap();
                assert_eq!([&last["call_id"], &last["kind"], &last["outcome"]], [&id, "result", "ok"]);
            }
        }
    });
}

#[test]
fn any_sqlite_client_finds_all_of_a_session_that_has_closed() {
    as_user(|world| {
        let database = rusqlite::Connection::open(world.dirs.state.join("audit.db")).unwrap();
        for _ in 0..5 {
            let session = world.open("safety = 'safe'");
            session.close();
            let sql = "SELECT outcome FROM events WHERE session = ? ORDER BY id DESC";
            assert_eq!(database.query_row(sql, [&session.info.id], |row| row.get::<_, String>(0)).unwrap(), "closed");
        }
    });
}

#[test]
fn rows_with_no_session_line_up_with_the_rest() {
    as_user(|world| {
        world.open(SHELL).run("touch a");
        world.replays("undo");
        let log = String::from_utf8(world.palier(&["log"]).stdout).unwrap();
        let results = Vec::from_iter(log.lines().filter_map(|line| line.find(" result ")));
        assert!(matches!(results[..], [command, undo] if command == undo), "{log}");
        assert_has(&log, "result     ok          undo \"");
    });
}
