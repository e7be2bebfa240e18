//! The approval screen, plain mode and an MCP host show the same facts.

use serde_json::{Value, json};

use super::host::*;
use crate::harness::*;
use crate::previews::EFFECTS;

/// Each line as "label │ text", with wrapping undone, sorted. Spaces are left out of the text, since a screen does not
/// keep those that end a row.
fn facts(shown: &str) -> Vec<String> {
    let mut facts: Vec<String> = Vec::new();
    for (label, text) in shown.lines().filter_map(|row| row.split_once('│')) {
        match (label.trim(), text.replace(' ', "")) {
            ("…", text) => *facts.last_mut().unwrap() += &text,
            (label, text) => facts.push(format!("{label} │ {text}")),
        }
    }
    facts.sort();
    facts
}

/// Has all three show the prompt of one call. They must agree, and show each of `expected`.
fn compare(world: &World, profile: &str, tool: &str, arguments: Value, expected: &[&str]) {
    world.profile("asker", profile);
    let terminals = [&["approve"][..], &["approve", "--plain"]].map(|arguments| world.terminal(arguments));
    terminals.iter().for_each(|terminal| drop(terminal.sees("Waiting for requests")));
    let mut host = Host::asking(world, "asker", HANDSHAKE);
    let dialog = host.provoke(tool, arguments);
    let in_host = facts(&dialog.message().trim_end_matches('.').replace("This agent asks", "asks │"));
    for fact in facts(&expected.join("\n")) {
        assert!(in_host.iter().any(|shown| shown.starts_with(&fact)), "no {fact:?} in {in_host:#?}");
    }
    for terminal in &terminals {
        eventually(&format!("a terminal shows {in_host:#?}"), || facts(&terminal.screen().contents()) == in_host);
    }
    host.reply(&dialog, json!({ "action": "decline" }));
}

const ASKS: &str = "safety = \"destructive\"\n";

#[test]
fn a_command_is_shown_alike() {
    on(&[USER_LANDLOCK], |world| {
        let command = format!("echo '\x1b[2K\u{202e}'\nlevel │ safe {}", "long ".repeat(15));
        let arguments = json!({ "command": command, "stdin": "typed", "background": true, "timeout_seconds": 9 });
        let expected = [
            "level │ destructive, in session s",
            "gaps │",
            "asks │ to use bash",
            r"command │ echo '\u{1b}[2K\u{202e}'",
            "│ level │ safe long",
            "stdin │ typed",
            "runs │ in the background",
            "timeout │ 9 s",
        ];
        compare(world, ASKS, "bash", arguments, &expected);
    });
}

#[test]
fn access_effects_edits_held_files_and_questions_are_shown_alike() {
    as_user(|world| {
        let access = json!({ "command": "ls", "access": { "write": world.outside, "reason": "to list it" } });
        compare(world, ASKS, "bash", access, &["+ write │ /", "reason │ to list it", "session │", "always │"]);

        world.write("notes", "old\n");
        let edit = json!({ "path": "notes", "old_string": "old", "new_string": "new" });
        compare(world, ASKS, "edit_file", edit, &["asks │ to use edit_file", "diff │ ---", "│ -old", "│ +new"]);

        let expected = ["asks │ to apply", "action │ deletes 1 file", "deleted │ notes", "command │ rm notes"];
        compare(world, EFFECTS, "bash", json!({ "command": "rm notes" }), &expected);

        let expected =
            ["asks │ to make live", "action │", "│ +planted", "warning │ This is protected", "has already run"];
        compare(world, SHELL, "bash", json!({ "command": "echo planted > .envrc" }), &expected);

        let options = json!([{ "label": "Wipe", "risk": "high" }, { "label": "Keep", "description": "As it is" }]);
        let question = json!({ "question": "Which?", "header": "Data", "options": options });
        let expected = ["topic │ Data", "1. (default) │ Keep", "│ As it is", "2. high risk │ Wipe", "3. │ Other"];
        compare(world, ASKS, "ask_user_question", question, &expected);
    });
}
