//! Prompts as a person meets them: on the approver's screen, in plain mode, and on the terminal of `call` and `run`.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::Stdio;
use std::time::Duration;

use palier_api::v1::{Status, Verdict};
use serde_json::{Value, json};
use vt100::Color;

use crate::harness::*;

const DESTRUCTIVE: &str = "safety = \"destructive\"\n";

/// Each mode of the approver, with the keys that say yes in it.
const MODES: [(&[&str], &str); 2] = [(&["approve"], "y"), (&["approve", "--plain"], "y\r")];

fn approver(world: &World, arguments: &[&str]) -> Terminal {
    let terminal = world.terminal(arguments);
    terminal.sees("Waiting for requests");
    terminal
}

fn file(path: &str) -> Value {
    json!({ "path": path, "content": "hello\n" })
}

/// Gives a key that should do nothing the time to do harm.
fn pause() {
    std::thread::sleep(Duration::from_millis(300));
}

#[test]
fn a_request_is_shown_whole_with_a_coloured_diff() {
    as_user(|world| {
        for (arguments, yes) in MODES {
            world.write("a.txt", "old\n");
            let terminal = approver(world, arguments);
            let edit = json!({ "path": "a.txt", "old_string": "old", "new_string": "new" });
            let call = world.start(&world.open("careful-developer"), "edit_file", edit);
            let screen = terminal.sees("Allow?");
            for part in ["careful-developer", "neutral", world.workspace.to_str().unwrap(), "every edit_file call"] {
                assert_has(&screen, part);
            }
            assert_eq!([terminal.colour_of("-old"), terminal.colour_of("+new")], [Color::Idx(1), Color::Idx(2)]);
            terminal.types(yes);
            call.finish().expect(Status::Ok);
            assert_eq!(world.read("a.txt"), "new\n");
        }
    });
}

#[test]
fn always_can_be_answered_in_each_mode() {
    as_user(|world| {
        for ((arguments, yes), command) in MODES.into_iter().zip(["ls", "pwd"]) {
            let terminal = approver(world, arguments);
            let call = world.start(&world.open("deployer"), "bash", json!({ "command": command }));
            assert_has(&terminal.sees("a = always"), "in this workspace, until revoked");
            terminal.types(&yes.replace('y', "a"));
            call.finish().expect(Status::Ok);
            drop(terminal);
            world.open("deployer").run(command);
        }
    });
}

#[test]
fn a_prompt_names_the_gaps() {
    on(&[USER_LANDLOCK], |world| {
        let (terminal, session) = (approver(world, &["approve"]), world.open(DESTRUCTIVE));
        let _call = world.start(&session, "bash", json!({ "command": "true" }));
        assert_has(&terminal.sees("Allow?"), &session.info.gaps[0].name);
    });
}

#[test]
fn the_screen_takes_each_answer_and_restores_the_terminal() {
    as_user(|world| {
        let (mut terminal, session) = (approver(world, &["approve"]), world.open(DESTRUCTIVE));
        let skipped = world.start(&session, "bash", json!({ "command": "echo first" }));
        terminal.sees("echo first");
        let call = world.start(&session, "write_file", file("second"));
        terminal.sees("2 waiting");
        terminal.types("\t");
        terminal.sees("+hello");
        terminal.types("s");
        call.finish().expect(Status::Ok);
        session.call("write_file", file("third")).expect(Status::Ok);

        terminal.sees("echo first");
        terminal.types("nquery first\r");
        assert_has(&skipped.finish().expect(Status::Declined).message, "query first");
        terminal.sees("0 waiting");
        terminal.types("q");
        assert_eq!(terminal.exit_code(), Some(0));
        assert!(!terminal.is_raw());
    });
}

#[test]
fn keys_typed_before_a_prompt_was_shown_do_not_answer_it() {
    as_user(|world| {
        for (arguments, yes) in MODES {
            let (terminal, session) = (approver(world, arguments), world.open(DESTRUCTIVE));
            terminal.types(yes);
            let first = world.start(&session, "write_file", file("first"));
            terminal.sees("first");
            let second = world.start(&session, "write_file", file("second"));
            pause();
            assert!(first.is_waiting());

            terminal.types(&yes.repeat(2));
            first.finish().expect(Status::Ok);
            terminal.sees("second");
            pause();
            assert!(second.is_waiting() && !world.exists("second"));
            session.close();
        }
    });
}

#[test]
fn a_prompt_that_is_settled_elsewhere_is_taken_down() {
    as_user(|world| {
        for (arguments, _) in MODES {
            let (terminal, mut other) = (approver(world, arguments), world.approver());
            let call = world.start(&world.open(DESTRUCTIVE), "write_file", file("a"));
            terminal.sees("Allow?");
            let prompt = other.prompt();
            other.answer(&prompt, Verdict::Decline).unwrap();
            terminal.sees("Another approver answered");
            call.finish().expect(Status::Declined);
        }
    });
}

#[test]
fn an_agents_text_can_neither_hide_nor_fake_a_line() {
    as_user(|world| {
        let padding = " ".repeat(59);
        let line = format!(
            "rm -r src # \r\x1b[2K\x1b]0;x\x07ls \u{202e}\nlevel     safe{padding}level{}tail",
            "\n".repeat(200)
        );
        for (arguments, _) in MODES {
            let (terminal, session) = (approver(world, arguments), world.open(DESTRUCTIVE));
            let _call = world.start(&session, "bash", json!({ "command": line }));
            let screen = terminal.sees("Allow?");
            for part in [r"rm -r src # \r\u{1b}[2K", r"\u{202e}", "[199 blank lines]", "tail"] {
                assert_has(&screen, part);
            }
            assert_eq!(screen.lines().filter(|row| row.starts_with("level")).count(), 1, "{screen}");
            assert!(!terminal.raw().contains(['\x07', '\u{202e}']));
            session.close();
        }
    });
}

#[test]
fn the_screen_takes_no_yes_before_the_end_of_a_long_request_is_seen() {
    as_user(|world| {
        let terminal = approver(world, &["approve"]);
        let line = format!("{}touch tail", "true\n".repeat(100));
        let call = world.start(&world.open(DESTRUCTIVE), "bash", json!({ "command": line }));
        assert!(!terminal.sees("below").contains("touch tail"));
        terminal.types("y");
        terminal.sees("Read to the end");
        terminal.types("\x1b[F");
        assert_has(&terminal.sees("touch tail"), "destructive");

        terminal.types("\x1b[200~yes\x1b[201~");
        pause();
        assert!(call.is_waiting());
        terminal.types("y");
        call.finish().expect(Status::Ok);
    });
}

#[test]
fn plain_mode_repeats_who_asks_after_a_long_request_and_can_show_all_of_a_diff() {
    as_user(|world| {
        let terminal = approver(world, &["approve", "--plain"]);
        let content = String::from_iter((0..1000).map(|number| format!("line {number}\n")));
        let _call = world.start(&world.open(DESTRUCTIVE), "write_file", json!({ "path": "a", "content": content }));
        let screen = terminal.sees("Allow?");
        for part in ["+line 999", "destructive", "v shows them all"] {
            assert_has(&screen, part);
        }
        assert!(!terminal.raw().contains("+line 500"));
        terminal.types("v\r");
        eventually("the middle is shown", || terminal.raw().contains("+line 500"));
    });
}

#[test]
fn a_pipe_answers_in_order_and_its_end_is_no_answer() {
    as_user(|world| {
        let mut command = world.command(&world.binary);
        let mut plain =
            command.args(["approve", "--plain"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (mut input, mut output) = (plain.stdin.take().unwrap(), BufReader::new(plain.stdout.take().unwrap()));
        output.read_line(&mut String::new()).unwrap();
        input.write_all(b"y\n\nmaybe\nn not that one\n").unwrap();
        let session = world.open(DESTRUCTIVE);
        world.start(&session, "write_file", file("one")).finish().expect(Status::Ok);
        assert_has(&world.start(&session, "write_file", file("two")).finish().message, "not that one");

        let mut other = world.approver();
        let call = world.start(&session, "write_file", file("three"));
        let prompt = other.prompt();
        drop(input);
        let mut shown = String::new();
        output.read_to_string(&mut shown).unwrap();
        assert!(plain.wait().unwrap().success() && !shown.contains('\x1b'));
        other.answer(&prompt, Verdict::Decline).unwrap();
        call.finish().expect(Status::Declined);
    });
}

#[test]
fn call_asks_on_its_own_terminal() {
    as_user(|world| {
        let call = ["call", "--agent", "careful-developer", "write_file", "path=a", "content=hello"];
        for (keys, code, says) in
            [("n wrong file\r", 1, "reason: wrong file"), ("\x04", 1, "no_approver"), ("y\r", 0, "created")]
        {
            let mut terminal = world.terminal(&call);
            terminal.sees("Allow?");
            terminal.types(keys);
            terminal.sees(says);
            assert_eq!((terminal.exit_code(), world.exists("a")), (Some(code), code == 0));
        }
    });
}

#[test]
fn run_asks_then_hands_the_terminal_to_the_command() {
    on_both_tiers(|world| {
        let script = "stty size; read line; stty size; echo got $line; sleep 100";
        let mut terminal = world.terminal(&["run", "--agent", "deployer", script]);
        terminal.sees("Allow?");
        terminal.types("y\r");
        terminal.sees("24 80");
        terminal.resize(30, 100);
        pause();
        terminal.types("hello\r");
        assert_has(&terminal.sees("got hello"), "30 100");
        terminal.types("\x03");
        assert_eq!(terminal.exit_code(), Some(130));
        assert!(!terminal.is_raw());
    });
}

#[test]
fn ctrl_c_at_a_prompt_withdraws_it() {
    as_user(|world| {
        let mut terminal = world.terminal(&["run", "--agent", "deployer", "touch", "ran"]);
        terminal.sees("Allow?");
        terminal.types("\x03");
        assert_eq!(terminal.exit_code(), Some(130));
        assert!(world.approver().found.is_empty() && !world.exists("ran"));
    });
}
