//! The commands, as a script uses them.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::process::{Child, Output, Stdio};

use palier_api::v1::Status;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::harness::*;

fn stdout(output: &Output) -> &str {
    str::from_utf8(&output.stdout).unwrap()
}

fn stderr(output: &Output) -> &str {
    str::from_utf8(&output.stderr).unwrap()
}

/// Runs the binary with `--json`. It must exit with `code`, and print one JSON value.
#[track_caller]
fn json_of(world: &World, code: i32, arguments: &[&str]) -> Value {
    let output = world.palier(&[arguments, &["--json"]].concat());
    assert_eq!(output.status.code(), Some(code), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

fn piped(world: &World, arguments: &[&str]) -> Child {
    let mut command = world.command(&world.binary);
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap()
}

fn first_line(child: &mut Child) -> String {
    let mut line = String::new();
    BufReader::with_capacity(1, child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    line
}

#[test]
fn call_takes_pairs_json_or_standard_input() {
    as_user(|world| {
        world.write("a.txt", "x\n42\n42\n");
        let grep = ["call", "--agent", "security-auditor", "grep"];
        let object = r#"{"pattern": "42", "max_matches": 1}"#;
        let mut reader = piped(world, &[&grep[..], &["-"]].concat());
        reader.stdin.take().unwrap().write_all(object.as_bytes()).unwrap();
        let by_pairs = world.palier(&[&grep[..], &["pattern=42", "max_matches=1"]].concat());
        for output in [by_pairs, world.palier(&[&grep[..], &[object]].concat()), reader.wait_with_output().unwrap()] {
            assert_eq!((stdout(&output), output.status.code()), ("a.txt:2:42\n", Some(0)));
        }
        assert_eq!(json_of(world, 0, &["sessions"]), json!([]));
    });
}

#[test]
fn call_json_is_one_object_whatever_happens() {
    on_both_tiers(|world| {
        world.profile("shell", SHELL);
        let cases: [(&[&str], &str, &str); 8] = [
            (&["shell", "bash", "command=exit 3"], "ok", ""),
            (&["security-auditor", "bash", "command=ls"], "denied", "destructive"),
            (&["deployer", "bash", "command=ls"], "no_approver", "palier approve"),
            (&["ci-pipeline", "list_dir"], "denied", "container"),
            (&["shell", "-C", "..", "list_dir"], "denied", "home"),
            (&["shel", "list_dir"], "error", "\"shell\""),
            (&["shell", "list_dir", "depth=deep"], "error", "`depth`"),
            (&["shell", "list_dir", "src"], "error", "key=value"),
        ];
        for (arguments, status, says) in cases {
            let result = json_of(world, i32::from(status != "ok"), &[&["call", "--agent"], arguments].concat());
            assert_eq!(
                Vec::from_iter(result.as_object().unwrap().keys()),
                ["status", "call_id", "message", "gaps", "output", "error_code"][..if status == "ok" { 5 } else { 6 }]
            );
            assert_eq!(result["status"], status, "{result}");
            assert_has(result["message"].as_str().unwrap(), says);
        }
        let gaps = Vec::from_iter(world.open("shell").info.gaps.into_iter().map(|gap| gap.name));
        assert_eq!(json_of(world, 0, &["call", "--agent", "shell", "list_dir"])["gaps"], json!(gaps));
    });
}

#[test]
fn output_is_exact_in_a_pipe_and_inert_on_a_terminal() {
    as_user(|world| {
        world.write("a", "one\x1b[2J\rtwo");
        let read = ["call", "--agent", "security-auditor", "read_file", "path=a"];
        assert_eq!(stdout(&world.palier(&read)), "one\x1b[2J\rtwo");
        world.terminal(&read).sees(r"one\u{1b}[2J\rtwo");
    });
}

#[test]
fn run_passes_words_input_and_the_exit_code() {
    on_both_tiers(|world| {
        world.profile("shell", SHELL);
        let run = |words: &[&str]| world.palier(&[&["run", "--agent", "shell"], words].concat());
        assert_eq!(stdout(&run(&["--", "printf", "[%s]", "a b", "$HOME", "", "it's"])), "[a b][$HOME][][it's]");
        let output = run(&["echo out; echo err >&2; exit 7"]);
        assert_eq!((stdout(&output), output.status.code()), ("out\n", Some(7)));
        assert_has(stderr(&output), "err\n");
        assert_eq!(run(&["--timeout", "1", "sleep", "100"]).status.code(), Some(124));
        assert_eq!(world.palier(&["run", "--agent", "deployer", "true"]).status.code(), Some(126));
        assert_eq!(world.palier(&["run", "--agent", "nobody", "true"]).status.code(), Some(125));
        world.sh("head -c 3000000 /dev/urandom > in; ../../palier run --agent shell cat < in | cmp - in");
    });
}

#[test]
fn run_forwards_signals_and_a_killed_client_leaves_no_session() {
    on_both_tiers(|world| {
        world.profile("shell", SHELL);
        for (signal, code) in [(Signal::INT, Some(41)), (Signal::TERM, Some(42)), (Signal::KILL, None)] {
            let script = "trap 'exit 41' INT; trap 'exit 42' TERM; echo ready; while :; do sleep 0.1; done";
            let mut run = piped(world, &["run", "--agent", "shell", script]);
            assert_eq!(first_line(&mut run), "ready\n");
            kill_process(Pid::from_child(&run), signal).unwrap();
            assert_eq!(run.wait().unwrap().code(), code);
        }
        eventually("the session closes", || json_of(world, 0, &["sessions"]) == json!([]));
    });
}

#[test]
fn sessions_are_opened_used_listed_and_closed() {
    as_user(|world| {
        world.profile("shell", SHELL);
        let opened = world.palier(&["sessions", "open", "--agent", "shell"]);
        let id = stdout(&opened).trim();
        assert!(world.palier(&["run", "--session", id, "mkdir sub; cd sub"]).status.success());
        assert!(stdout(&world.palier(&["call", "--session", id, "bash", "command=pwd"])).ends_with("/sub\n"));
        let mistaken =
            json_of(world, 1, &["call", "--session", id, "--agent", "security-auditor", "bash", "command=ls"]);
        assert_has(mistaken["message"].as_str().unwrap(), "belongs to shell");

        let child = json_of(world, 0, &["sessions", "open", "--agent", "security-auditor", "--parent", id]);
        assert_eq!((&child["level"], &child["parent_id"]), (&json!("safe"), &json!(id)));
        assert_has(stdout(&world.palier(&["sessions"])), "security-auditor");
        let other = world.open("pr-reviewer");
        assert_eq!(world.palier(&["sessions", "close", "unknown", &other.info.id]).status.code(), Some(1));
        assert_eq!(json_of(world, 0, &["sessions", "close", "--all"]).as_array().unwrap().len(), 2);
        assert_eq!(json_of(world, 0, &["sessions"]), json!([]));
    });
}

#[test]
fn profiles_are_listed_checked_and_trusted() {
    as_user(|world| {
        world.write(".palier/agents/helper.toml", "auto_approve = true\nenabled_tools = [\"write_file\"]\n");
        world.write(".palier/agents/broken.toml", "\nsaftey = \"safe\"\n");
        world.write(".vibe/agents/deployer.toml", "");
        let listed = world.palier(&["profile", "list"]);
        for part in ["security-auditor", "broken.toml:2", "shadowed by <built-in deployer>"] {
            assert_has(stdout(&listed), part);
        }
        assert_has(
            json_of(world, 1, &["profile", "check", ".palier/agents/broken.toml"])["error"].as_str().unwrap(),
            "broken.toml:2",
        );
        let checked = json_of(world, 0, &["profile", "check", ".palier/agents/helper.toml"]);
        assert_eq!((&checked["safety"], &checked["tools"]), (&json!("neutral"), &json!(["write_file"])));
        assert_has(&checked["warnings"].to_string(), "auto_approve");

        let write = ["call", "--agent", "helper", "write_file", "path=a", "content="];
        assert_eq!(json_of(world, 1, &write)["status"], "no_approver");
        assert_eq!(json_of(world, 0, &["profile", "trust", "helper"])["origin"], "pinned");
        assert_eq!(json_of(world, 0, &write)["status"], "ok");
        world.write(".palier/agents/helper.toml", "auto_approve = true\n");
        assert_eq!(json_of(world, 0, &["profile", "show", "helper"])["origin"], "untrusted");
    });
}

#[test]
fn the_log_is_filtered_and_read_with_no_daemon() {
    as_user(|world| {
        let (auditor, worker) = (world.open("security-auditor"), world.open("silent-worker"));
        auditor.call("write_file", json!({ "path": "a\x1b[2J\nfake", "content": "" })).expect(Status::Denied);
        let written = worker.call("write_file", json!({ "path": "b", "content": "private words" })).expect(Status::Ok);
        world.stop_daemon(Signal::TERM);

        let distinct = |key: &str, filters: &[&str]| {
            std::collections::BTreeSet::from_iter(
                world.log(filters).iter().map(|event| event[key].as_str().unwrap().to_owned()),
            )
        };
        for filters in [["--agent", "security-auditor"], ["--session", &auditor.info.id[..8]], ["--outcome", "denied"]]
        {
            assert_eq!(distinct("agent", &filters), ["security-auditor".to_owned()].into());
        }
        assert_eq!(
            distinct("kind", &["--call", &written.call_id]),
            ["call", "decision", "result"].map(String::from).into()
        );
        let all = world.log(&[]);
        assert_eq!(world.log(&["-C", ".", "--since", "1h", "--until", "2999-01-01"]), all);
        assert_eq!(world.log(&["--last", "2"]), all[all.len() - 2..]);
        assert!(world.log(&["-C", "../../outside"]).is_empty() && world.log(&["--until", "1d"]).is_empty());
        assert!(!json!(all).to_string().contains("private words"));

        let readable = world.palier(&["log"]);
        assert_has(stdout(&readable), r#""a\u{1b}[2J\nfake""#);
        assert_eq!(stdout(&readable).lines().count(), all.len());
    });
}

#[test]
fn padding_does_not_push_the_end_of_a_command_out_of_the_log() {
    as_user(|world| {
        world.open(SHELL).run(&format!("true{}; touch tail", " ".repeat(50_000)));
        let decisions = world.log(&["--outcome", "allowed"]);
        assert!(decisions[0]["subject"].as_str().unwrap().ends_with("; touch tail"));
    });
}

#[test]
fn the_log_can_be_followed() {
    as_user(|world| {
        let session = world.open("security-auditor");
        let terminal = world.terminal(&["log", "--follow"]);
        terminal.sees("opened");
        session.call("list_dir", json!({})).expect(Status::Ok);
        terminal.sees("list_dir");
    });
}

#[test]
fn doctor_finds_each_level_as_promised() {
    everywhere_and_unsupervised(|world| {
        let report = json_of(world, 0, &["doctor"]);
        let without_namespaces = if world.setup.listener { "supervisor" } else { "none" };
        assert_eq!(report["isolation"], if world.setup.namespaces { "namespaces" } else { without_namespaces });
        assert_eq!(report["tier"], if world.setup.namespaces { "namespaces" } else { "landlock" });
        let allowed = |level: &str| {
            let actions = report["levels"][level]["allowed"].as_object().unwrap();
            Vec::from_iter(actions.iter().filter(|(_, allowed)| **allowed == true).map(|(action, _)| action.as_str()))
        };
        assert_eq!(allowed("safe"), ["read"]);
        assert_eq!(allowed("neutral"), ["read", "write"]);
        assert_eq!(allowed("destructive"), ["read", "write", "delete", "exec"]);
        let gaps = report["gaps"].as_array().unwrap();
        assert!(gaps.iter().all(|gap| gap["remedy"] != "") && (world.setup.namespaces || !gaps.is_empty()));
    });
}

#[test]
fn doctor_shows_a_level_that_the_config_refuses() {
    on(&[USER_LANDLOCK], |world| {
        for (config, says) in [("max_safety = \"neutral\"", "max_safety"), ("strict = true", "strict")] {
            world.config(config);
            let output = world.palier(&["doctor"]);
            assert_has(stdout(&output), &format!("destructive  refused: {says}"));
            assert!(output.status.success());
        }
    });
}

#[test]
fn commands_that_find_no_daemon_start_one_between_them() {
    as_user(|world| {
        world.stop_daemon(Signal::TERM);
        world.config("max_safety = 3");
        assert_has(stderr(&world.palier(&["sessions"])), "config.toml:1");

        world.config("");
        let racers = [(); 4].map(|()| piped(world, &["sessions", "open", "--agent", "security-auditor"]));
        let opened = racers.map(|racer| racer.wait_with_output().unwrap().status.success());
        let sessions = json_of(world, 0, &["sessions"]);
        let connection = UnixStream::connect(world.dirs.agent_socket()).unwrap();
        let daemon = rustix::net::sockopt::socket_peercred(connection).unwrap().pid;
        let leader = rustix::process::getsid(Some(daemon));
        kill_process(daemon, Signal::TERM).unwrap();
        eventually("the daemon stops", || UnixStream::connect(world.dirs.agent_socket()).is_err());
        assert_eq!((opened, sessions.as_array().unwrap().len(), leader), ([true; 4], 4, Ok(daemon)));
    });
}
