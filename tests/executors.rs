//! The same tool calls give the same results on the host, on each tier, and in a container.

use palier_api::v1::Status;
use serde_json::{Value, json};

use crate::fixtures::declare_container;
use crate::harness::*;

const ALL_ALLOWED: &str =
    "auto_approve = true\n[tools.bash]\npermission = 'always'\n[tools.delete_path]\npermission = 'always'
[tools.move_path]\npermission = 'always'";

pub fn on_each_executor(test: impl Fn(&World, &Session<'_>) + Sync) {
    let open_and_test = |world: &World, level: &str| {
        world.write("notes.txt", "teh end\n");
        test(world, &world.open(&format!("safety = {level:?}\n{ALL_ALLOWED}")));
    };
    on_both_tiers(|world| open_and_test(world, "destructive"));
    as_user(|world| {
        declare_container(world);
        open_and_test(world, "yolo");
        assert_eq!(world.sh("ls -A; cat notes.txt"), "notes.txt\nteh end\n");
    });
}

#[test]
fn file_tools_and_commands_see_each_others_work() {
    on_each_executor(|_, session| file_tools(session));
}

#[test]
fn a_failed_file_tool_says_why_and_changes_nothing() {
    on_each_executor(|_, session| {
        let edit = |old| json!({ "path": "notes.txt", "old_string": old, "new_string": "x" });
        for (tool, arguments, code, why) in [
            ("read_file", json!({ "path": "missing" }), "not_found", "does not exist"),
            ("read_file", json!({ "path": "" }), "invalid_argument", "must not be empty"),
            ("read_file", json!({ "path": "." }), "is_directory", "is a directory"),
            ("read_file", json!({ "path": "x".repeat(5000) }), "too_large", "the limit is"),
            ("grep", json!({ "pattern": "(" }), "invalid_argument", "pattern"),
            ("glob", json!({ "pattern": "[" }), "invalid_argument", "pattern"),
            ("list_dir", json!({ "path": "notes.txt" }), "not_directory", "not a directory"),
            ("write_file", json!({ "path": "notes.txt/x", "content": "" }), "not_directory", "not a directory"),
            ("edit_file", edit("absent"), "no_match", "old_string"),
            ("edit_file", edit("e"), "ambiguous_match", "2 times"),
            ("delete_path", json!({ "path": "missing" }), "not_found", "does not exist"),
            ("move_path", json!({ "from": "missing", "to": "notes.txt" }), "not_found", "does not exist"),
            ("move_path", json!({ "from": "notes.txt", "to": "notes.txt" }), "already_exists", "already exists"),
            ("job_output", json!({ "job_id": "j1" }), "not_found", "no job"),
            ("no_such_tool", json!({}), "unknown_tool", "no tool named"),
        ] {
            assert_has(&session.call(tool, arguments).expect(Status::Error).stopped_by(code).message, why);
        }
        assert_eq!(session.run("ls -A; cat notes.txt"), "notes.txt\nteh end\n");
    });
}

#[test]
fn commands_have_streams_a_directory_and_a_timeout() {
    on_each_executor(|_, session| commands(session));
}

#[test]
fn jobs_and_calls_run_side_by_side() {
    on_each_executor(|_, session| jobs(session));
}

#[test]
fn a_person_gets_a_terminal() {
    on_each_executor(terminal);
}

#[test]
fn parallel_calls_cannot_start_more_jobs_than_the_limit() {
    on_each_executor(|_, session| {
        let start = || session.call("bash", json!({ "command": "sleep 600", "background": true }));
        let replies = std::thread::scope(|scope| {
            let calls = Vec::from_iter((0..60).map(|_| scope.spawn(start)));
            Vec::from_iter(calls.into_iter().map(|call| call.join().unwrap()))
        });
        let (started, refused): (Vec<_>, Vec<_>) = replies.iter().partition(|reply| reply.status == Status::Ok);
        assert_eq!(started.len(), 32);
        refused.iter().for_each(|reply| assert_has(&reply.message, "32 jobs"));
        session.call("job_stop", json!({ "job_id": started[0].text("job_id") })).expect(Status::Ok);
        start().expect(Status::Ok);
    });
}

/// The workspace must hold `notes.txt`, with "teh end".
pub fn file_tools(session: &Session<'_>) {
    let call = |tool, arguments: Value| session.call(tool, arguments).expect(Status::Ok);
    call("edit_file", json!({ "path": "notes.txt", "old_string": "teh", "new_string": "the" }));
    let written = call("write_file", json!({ "path": "a/b/é", "content": "needle\n" }));
    assert_eq!(written.output, json!({ "bytes_written": 7, "created": true }));
    call("write_file", json!({ "path": "~/mine", "content": "home\n" }));
    assert_eq!(session.run("cat notes.txt a/b/é ~/mine"), "the end\nneedle\nhome\n");

    assert_eq!(session.bash("echo more >> a/b/é").changes(), ["modified a/b/é"]);
    call("move_path", json!({ "from": "a", "to": "c" }));
    assert_eq!(call("read_file", json!({ "path": "c/b/é", "offset": 1 })).text("content"), "more\n");
    assert_eq!(call("grep", json!({ "pattern": "needle", "path": "c" })).output["matches"][0]["path"], "c/b/é");
    let listed = call("list_dir", json!({ "path": "c/b" }));
    assert_eq!(listed.output["entries"], json!([{ "name": "é", "kind": "file", "size": 12 }]));
    call("delete_path", json!({ "path": "c", "recursive": true }));
    session.run("test ! -e a -a ! -e c");
}

pub fn commands(session: &Session<'_>) {
    let top = session.run("pwd");
    let failed = session.bash("echo out; echo \"$# err\" >&2; mkdir sub; cd sub; exit 3");
    assert_eq!((failed.stdout(), failed.stderr(), failed.code()), ("out\n", "0 err\n", 3));
    assert_eq!(session.run("pwd; test -c /dev/stdin; cd .."), format!("{}/sub\n", top.trim()));
    let input = "é".repeat(900_000);
    assert_eq!(session.call("bash", json!({ "command": "wc -c", "stdin": input })).stdout().trim(), "1800000");
    assert_eq!(session.run(&format!("x='{}'; echo ${{#x}}", "y".repeat(300_000))), "300000\n");
    let flood = session.bash("yes | head -c 20000000; echo end");
    assert!(
        flood.output["truncated"] == true && flood.stdout().ends_with("y\nend\n") && flood.stdout().len() < 200_000
    );
    let slow = session.call("bash", json!({ "command": STUBBORN, "timeout_seconds": 1 }));
    assert_eq!(slow.output["timed_out"], true);
}

pub fn jobs(session: &Session<'_>) {
    let job = session.call("bash", json!({ "command": "mkfifo pipe; cat pipe; sleep 600", "background": true }));
    let job = json!({ "job_id": job.text("job_id") });
    session.run("until [ -p pipe ]; do sleep 0.01; done; echo heard > pipe");
    eventually("the job prints", || session.call("job_output", job.clone()).stdout() == "heard\n");
    assert_eq!(session.call("job_stop", job).code(), 143);

    // None can end before all have begun.
    std::thread::scope(|scope| {
        for number in 0..8 {
            let command =
                format!("touch at{number}; until [ $(ls at? | wc -l) = 8 ]; do sleep 0.05; done; echo {number}");
            scope.spawn(move || assert_eq!(session.run(&command), format!("{number}\n")));
        }
    });
}

pub fn terminal(world: &World, session: &Session<'_>) {
    // The last program prints the word itself: bash loses a Ctrl-C that comes while it forks.
    let command = "stty size; read word; until [ \"$(stty size)\" = '20 70' ]; do sleep 0.05; done; \
                   echo got-$word > ~/said; cat ~/said -";
    let mut terminal = world.terminal(&["run", "--session", &session.info.id, "--", command]);
    terminal.sees("24 80");
    terminal.resize(20, 70);
    terminal.types("it\r");
    terminal.sees("got-it");
    terminal.types("\x03");
    assert_eq!(terminal.exit_code(), Some(130));
}
