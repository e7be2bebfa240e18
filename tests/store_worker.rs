//! The undo store runs in a confined process, and trouble with a database holds up only the calls that need it.

use palier_api::v1::Status;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::harness::*;

fn open_files(process: Pid) -> String {
    let files = std::fs::read_dir(format!("/proc/{}/fd", process.as_raw_pid())).unwrap().flatten();
    format!("{:?}", Vec::from_iter(files.filter_map(|file| file.path().read_link().ok())))
}

#[test]
fn only_a_confined_worker_has_the_undo_store_open() {
    on(&[USER, ROOT, USER_OLD], |world| {
        world.open(SHELL).run("echo text > a.txt");
        let worker = world.process("palier-store");
        assert_has(&open_files(worker), "undo.db");
        assert!(!open_files(world.daemon_pid()).contains("undo.db"));
        assert!(!open_files(worker).contains("audit.db"));
        let status = world.read(format!("/proc/{}/status", worker.as_raw_pid()));
        ["NoNewPrivs:\t1", "Seccomp:\t2", "CapEff:\t0000000000000000"].iter().for_each(|it| assert_has(&status, it));
    });
}

#[test]
fn a_store_worker_that_is_killed_is_replaced_and_nothing_is_lost() {
    as_user(|world| {
        world.write("a.txt", "first\n");
        let session = world.open(SHELL);
        session.run("echo second > a.txt");
        let worker = world.process("palier-store");
        kill_process(worker, Signal::KILL).unwrap();
        eventually("it has died", || !is_running(worker));

        session.run("echo third > a.txt");
        for before in ["second\n", "first\n"] {
            assert!(world.palier(&["undo"]).status.success());
            assert_eq!(world.read("a.txt"), before);
        }
    });
}

#[test]
fn the_store_worker_ends_while_no_workspace_is_in_use_and_comes_back() {
    as_user(|world| {
        world.write("a.txt", "first\n");
        let reader = world.open("safety = \"safe\"");
        let worker = world.process("palier-store");
        std::thread::sleep(std::time::Duration::from_secs(25));
        eventually("it has ended", || !is_running(worker));

        reader.call("read_file", json!({"path": "a.txt"})).expect(Status::Ok);
        world.open(SHELL).run("rm a.txt");
        assert!(world.palier(&["undo"]).status.success());
        assert_eq!(world.read("a.txt"), "first\n");
    });
}

#[test]
fn a_new_worker_does_not_carry_on_in_another_database() {
    as_user(|world| {
        let session = world.open(SHELL);
        session.run("echo first > a.txt");
        let (database, worker) = (world.dirs.state.join("undo.db"), world.process("palier-store"));
        std::fs::rename(&database, database.with_extension("old")).unwrap();
        kill_process(worker, Signal::KILL).unwrap();
        eventually("it has died", || !is_running(worker));
        assert_has(&session.call("bash", json!({"command": "rm a.txt"})).expect(Status::Error).message, "restart");
        assert!(world.exists("a.txt"));

        world.stop_daemon(Signal::TERM);
        world.start_daemon();
        world.open(SHELL).run("rm a.txt");
        assert!(world.palier(&["undo"]).status.success() && world.exists("a.txt"));
    });
}

#[test]
fn commands_that_change_nothing_leave_no_set() {
    as_user(|world| {
        let session = world.open(SHELL);
        for command in ["true", "true", "echo text > a.txt", "true", "true"] {
            session.run(command);
        }
        let store = rusqlite::Connection::open(world.dirs.state.join("undo.db")).unwrap();
        let sql = "SELECT group_concat(subject) FROM sets";
        let subjects = || store.query_row(sql, [], |row| row.get::<_, String>(0)).unwrap();
        eventually("only the change is left", || subjects() == "echo text > a.txt");
    });
}

#[test]
fn a_command_needs_the_undo_store_only_from_its_first_change() {
    on_both_tiers(|world| {
        world.write("a.txt", "text\n");
        let session = world.open(SHELL);
        session.run("true");
        let other = rusqlite::Connection::open(world.dirs.state.join("undo.db")).unwrap();
        other.execute_batch("BEGIN IMMEDIATE").unwrap();
        assert_eq!(session.run("cat a.txt"), "text\n");
        other.execute_batch("ROLLBACK").unwrap();

        let call = world.start(&session, "bash", json!({ "command": "sleep 600 || rm a.txt" }));
        let sleeper = world.process("sleep");
        std::fs::remove_file(world.dirs.state.join("undo.db")).unwrap();
        kill_process(sleeper, Signal::KILL).unwrap();
        let refused = call.finish().failed_with("Input/output error");
        assert_has(&refused.message, "could not be undone: the undo store at");
        assert_eq!(world.read("a.txt"), "text\n");
    });
}

/// A daemon that waited for the lock on its own thread would answer the reads only after it had failed the command.
#[test]
fn a_locked_database_holds_up_no_read() {
    for name in ["undo.db", "audit.db"] {
        as_user(|world| {
            world.write("a.txt", "text\n");
            let (shell, readers) = (world.open(SHELL), [world.open("safety = 'safe'"), world.open("silent-worker")]);
            shell.run("true");
            let read = |session: &Session| session.call("read_file", json!({"path": "a.txt"})).expect(Status::Ok);
            readers.iter().for_each(|session| drop(read(session)));

            let other = rusqlite::Connection::open(world.dirs.state.join(name)).unwrap();
            other.execute_batch("BEGIN IMMEDIATE").unwrap();
            std::thread::scope(|scope| {
                let command = scope.spawn(|| shell.run("echo ran | tee b.txt"));
                std::thread::sleep(std::time::Duration::from_millis(100));
                readers.iter().chain([&shell]).for_each(|session| assert_eq!(read(session).text("content"), "text\n"));
                assert!(!command.is_finished(), "{name}");
                other.execute_batch("ROLLBACK").unwrap();
                assert_eq!(command.join().unwrap(), "ran\n");
            });
        });
    }
}
