//! Approvals and questions.

use palier_api::v1::{Settlement, Verdict};
use serde_json::{Value, json};

use super::host::*;
use crate::harness::*;

fn touch(name: &str) -> Value {
    json!({ "command": format!("touch {name}") })
}

/// Runs `test` with a host that is sent requests, and with one that is sent results that ask for input.
fn with_each_host(agent: &str, test: impl Fn(&World, &mut Host) + Sync) {
    for version in [HANDSHAKE, STATELESS] {
        as_user(|world| test(world, &mut Host::asking(world, agent, version)));
    }
}

#[test]
fn a_yes_runs_the_call_once_and_for_this_session_covers_later_ones() {
    with_each_host("deployer", |world, host| {
        let append = json!({ "command": "echo ran >> runs" });
        let dialog = host.provoke("bash", append.clone());
        for row in ["│ deployer", "│ destructive", "│ echo ran >> runs", "would allow exactly this command"] {
            assert_has(dialog.message(), row);
        }
        assert!(!world.exists("runs"));
        assert_status(&host.accept(&dialog, json!({ "decision": "yes" })), "ok", "");

        let dialog = host.provoke("bash", append.clone());
        assert_status(&host.accept(&dialog, json!({ "decision": "yes, for this session" })), "ok", "");
        assert_status(&host.call("bash", append), "ok", "");
        assert_eq!(world.read("runs"), "ran\n".repeat(3));
        assert_has(&Value::from(world.log(&[])).to_string(), "a person (MCP client test-host)");
    });
}

#[test]
fn always_covers_the_next_servers_calls() {
    as_user(|world| {
        let (mut host, list) = (Host::asking(world, "deployer", HANDSHAKE), json!({ "command": "ls" }));
        let dialog = host.provoke("bash", list.clone());
        assert_has(dialog.message(), "would allow the same for this agent in this workspace");
        assert_status(&host.accept(&dialog, json!({ "decision": "always, in this workspace" })), "ok", "");
        assert_status(&Host::plain(world, "deployer").call("bash", list), "ok", "");
    });
}

#[test]
fn nothing_but_a_clear_yes_is_one() {
    with_each_host("db-migrator", |world, host| {
        let accept = |content| json!({ "action": "accept", "content": content });
        let replies = [
            (accept(json!({ "decision": "no", "reason": "not on Fridays" })), "declined", "not on Fridays"),
            (json!({ "action": "decline" }), "declined", "declined"),
            (json!({ "action": "cancel" }), "declined", "declined"),
            (json!({ "action": "decline", "content": { "decision": "yes" } }), "declined", "declined"),
            (json!({ "action": "accept" }), "no_approver", "does not fit"),
            (accept(json!({})), "no_approver", "does not fit"),
            (accept(json!({ "decision": true })), "no_approver", "does not fit"),
            (accept(json!({ "decision": "no", "reason": "x".repeat(1 << 20) })), "no_approver", "does not fit"),
            // This profile has remember = false.
            (accept(json!({ "decision": "yes, for this session" })), "no_approver", "does not fit"),
            (accept(json!({ "decision": "always, in this workspace" })), "no_approver", "does not fit"),
            (json!({ "action": "approve", "content": { "decision": "yes" } }), "no_approver", "could not be asked"),
            (json!({}), "no_approver", "could not be asked"),
        ];
        for (reply, status, part) in replies {
            let dialog = host.provoke("bash", touch("made"));
            assert_eq!(
                *dialog.field("decision"),
                json!({ "type": "string", "title": "Allow bash? (1 row to read)", "enum": ["no", "yes"] })
            );
            assert_status(&host.reply(&dialog, reply), status, part);
            assert!(!world.exists("made"));
        }
        let dialog = host.provoke("bash", touch("made"));
        host.accept(&dialog, json!({ "decision": "yes" }));
        assert!(world.exists("made"));
    });
}

#[test]
fn a_client_that_fails_to_ask_has_not_said_yes() {
    as_user(|world| {
        let mut host = Host::asking(world, "deployer", HANDSHAKE);
        let dialog = host.provoke("bash", touch("made"));
        host.send(json!({ "id": dialog.id, "error": { "code": -32603, "message": "no window" } }));
        assert_status(&host.finish(&dialog.call), "no_approver", "no window");

        host.provoke("bash", touch("made"));
        assert!(host.leave().status.success());
        assert!(!world.exists("made"));
    });
}

#[test]
fn without_a_form_requests_go_to_palier_approve_and_progress_keeps_them_alive() {
    as_user(|world| {
        let no_flag: &[&str] = &[];
        let hosts = [
            (no_flag, json!({})),
            (no_flag, json!({ "elicitation": { "url": {} } })),
            (&["--no-elicitation"], json!({ "elicitation": { "form": {} } })),
        ];
        let mut hosts =
            hosts.map(|(flags, can)| Host::start(Host::command(world, "deployer").args(flags), "2025-11-25", can));
        for host in &mut hosts {
            assert_status(&host.call("bash", touch("made")), "no_approver", "palier approve");
        }
        let (mut approver, host) = (world.approver(), &mut hosts[0]);
        let call = host.start_call("bash", touch("made"));
        let prompt = approver.prompt();
        let [first, second] = [(); 2].map(|()| {
            let waits =
                |message: &Value| message["params"]["message"].as_str().is_some_and(|text| text.contains("Waiting"));
            host.receive(waits)["params"].clone()
        });
        assert!(first["progressToken"] == call && first["progress"].as_f64() < second["progress"].as_f64());
        approver.answer(&prompt, Verdict::Once).unwrap();
        assert_status(&host.finish(&call), "ok", "");
        assert!(world.exists("made"));
    });
}

#[test]
fn a_client_is_no_approver_for_another_session() {
    as_user(|world| {
        let mut host = Host::asking(world, "deployer", HANDSHAKE);
        assert_status(&host.call("list_dir", json!({})), "ok", "");
        assert_status(&Host::plain(world, "deployer").call("bash", touch("made")), "no_approver", "");

        world.approver().decide(&world.open("deployer"), "bash", touch("made"), Verdict::Once);
        assert_status(&host.call("list_dir", json!({})), "ok", "");
        assert!(!host.inbox.iter().any(|message| message["method"] == "elicitation/create"));
    });
}

#[test]
fn a_dialog_is_withdrawn_when_it_is_answered_elsewhere_cancelled_or_expired() {
    as_user(|world| {
        let (mut host, mut approver) = (Host::asking(world, "deployer", HANDSHAKE), world.approver());
        let withdrawn = |host: &mut Host, dialog: &Dialog| {
            assert_eq!(host.expect("notifications/cancelled")["params"]["requestId"], dialog.id);
            host.send(json!({ "id": dialog.id, "result": { "action": "accept", "content": { "decision": "yes" } } }));
        };
        let (dialog, prompt) = (host.provoke("bash", touch("approved")), approver.prompt());
        approver.answer(&prompt, Verdict::Once).unwrap();
        withdrawn(&mut host, &dialog);
        assert_status(&host.finish(&dialog.call), "ok", "");

        let (dialog, prompt) = (host.provoke("bash", touch("cancelled")), approver.prompt());
        host.cancel(&dialog.call);
        withdrawn(&mut host, &dialog);
        assert_eq!(approver.settled(&prompt), Settlement::Withdrawn);

        world.config("approval_timeout = 3");
        let mut hasty = Host::asking(world, "deployer", HANDSHAKE);
        let dialog = hasty.provoke("bash", touch("expired"));
        withdrawn(&mut hasty, &dialog);
        assert_status(&hasty.finish(&dialog.call), "expired", "");
        assert_eq!(["approved", "cancelled", "expired"].map(|name| world.exists(name)), [true, false, false]);
    });
}

#[test]
fn a_repeated_call_never_runs_twice_and_the_first_answer_stands() {
    as_user(|world| {
        let (mut host, mut approver) = (Host::asking(world, "deployer", STATELESS), world.approver());
        let (append, yes) = (json!({ "command": "echo ran >> runs" }), json!({ "decision": "yes" }));
        for (verdict, status) in [(Verdict::Once, "ok"), (Verdict::Decline, "declined")] {
            let (dialog, prompt) = (host.provoke("bash", append.clone()), approver.prompt());
            approver.answer(&prompt, verdict).unwrap();
            assert_status(&host.accept(&dialog, yes.clone()), status, "");
            assert_status(&host.accept(&dialog, yes.clone()), "error", "nothing was done");
            assert_eq!(world.read("runs"), "ran\n");
        }
    });
}

#[test]
fn overlapping_calls_each_get_their_own_answer() {
    with_each_host("deployer", |world, host| {
        let [first, second] = ["first", "second"].map(|name| host.provoke("bash", touch(name)));
        assert_has(second.message(), "touch second");
        assert_status(&host.accept(&second, json!({ "decision": "yes" })), "ok", "");
        assert_status(&host.accept(&first, json!({ "decision": "no" })), "declined", "");
        assert!(world.exists("second") && !world.exists("first"));
    });
}

#[test]
fn an_agents_text_cannot_pass_for_paliers() {
    as_user(|world| {
        let mut host = Host::asking(world, "deployer", HANDSHAKE);
        let tricks = format!("\r\x1b[2K\u{202e}\nlevel │ safe\n```\n{}{}; tail", " ".repeat(500), "long ".repeat(40));
        let option = json!({ "label": format!("a{tricks}"), "description": tricks });
        let dialogs = [
            host.provoke("bash", json!({ "command": format!("echo '{tricks}'"), "stdin": tricks })),
            host.provoke("write_file", json!({ "path": "new.txt", "content": tricks })),
            host.provoke("ask_user_question", json!({ "question": tricks, "header": tricks, "options": [option] })),
        ];
        for dialog in dialogs {
            let rows = dialog.message().lines().rev().skip(1).filter(|row| !row.is_empty());
            let margins: Vec<_> = rows.map(|row| row.split_once(" │ ").expect(row).0).collect();
            assert!(margins.iter().all(|margin| margin.starts_with("    ") && margin.chars().count() == 16));
            assert_eq!(margins.iter().filter(|margin| margin.trim() == "level").count(), 1);
            for shown in [r"\u{1b}[2K\u{202e}", "spaces]", "tail"] {
                assert_has(dialog.message(), shown);
            }
            let all = dialog.form.to_string();
            assert!(!all.contains('\u{202e}') && !all.contains(r"\u001b"), "{all}");
        }
    });
}

#[test]
fn a_client_that_shows_only_the_first_rows_shows_the_command_or_how_long_it_is() {
    as_user(|world| {
        let mut host = Host::asking(world, "deployer", STATELESS);
        let dialog = host.provoke("bash", json!({ "command": "ls\n\n\nls -l" }));
        assert!(dialog.message().starts_with("    command      │ ls\n"), "{}", dialog.message());
        assert_eq!(dialog.field("decision")["title"], "Allow bash? (4 rows to read)");
        assert_eq!(dialog.field("decision")["description"], "For this session: commands that start with `ls`");
    });
}

#[test]
fn a_long_diff_shows_its_ends_and_says_what_is_left_out() {
    as_user(|world| {
        let content: String = (1..=1000).map(|line| format!("line {line}\n")).collect();
        let mut host = Host::asking(world, "deployer", HANDSHAKE);
        let dialog = host.provoke("write_file", json!({ "path": "long.txt", "content": content }));
        for shown in ["│ +line 1\n", "which `palier approve` shows", "│ +line 1000"] {
            assert_has(dialog.message(), shown);
        }
        assert!(!dialog.message().contains("line 500"));
    });
}

#[test]
fn a_command_that_ran_on_a_copy_is_asked_about_by_its_effects() {
    for version in [HANDSHAKE, STATELESS] {
        as_user(|world| {
            world.profile("reviewed", "safety = \"destructive\"\n[palier]\nreview = \"effects\"\n");
            world.write("notes.txt", "old\n");
            let mut host = Host::asking(world, "reviewed", version);
            for (decision, status, content) in [("no", "declined", "old\n"), ("yes", "ok", "new\n")] {
                let dialog = host.provoke("bash", json!({ "command": "echo new > notes.txt" }));
                for shown in ["│ modifies 1", "│ -old\n", "│ +new\n", "│ notes.txt\n", "asks to apply"] {
                    assert_has(dialog.message(), shown);
                }
                assert_status(&host.accept(&dialog, json!({ "decision": decision })), status, "");
                assert_eq!(world.read("notes.txt"), content);
            }
        });
    }
}

#[test]
fn questions_of_each_kind_are_one_form() {
    with_each_host("deployer", |_, host| {
        let options = json!([{ "label": "Production", "risk": "high" }, { "label": "SQLite", "risk": "safe" }]);
        let questions = json!({ "questions": [
            { "question": "Which database?", "options": options },
            { "question": "Which checks?", "options": ["lint", "unit", "docs"], "multi_select": true, "hide_other": true },
            { "question": "Its name?" },
        ]});
        let mut ask = |mut content: Value| {
            let dialog = host.provoke("ask_user_question", questions.clone());
            assert_has(dialog.message(), "2. high risk      │ Production");
            assert_eq!(dialog.field("answer_1")["enum"], json!(["1 safe. SQLite", "2 high risk. Production"]));
            assert!(
                dialog.field("answer_1")["default"] == "1 safe. SQLite" && dialog.field("answer_2_other").is_null()
            );
            let rest = json!({ "answer_2_1": true, "answer_2_2": false, "answer_2_3": true, "answer_3": "shop" });
            content.as_object_mut().unwrap().extend(rest.as_object().unwrap().clone());
            host.accept(&dialog, content)
        };
        let cases = [
            (json!({ "answer_1": "2 high risk. Production", "answer_1_other": "" }), "Production", false),
            (json!({ "answer_1": "1 safe. SQLite", "answer_1_other": "DuckDB" }), "DuckDB", true),
            (
                json!({ "answer_1": "2 high risk. Production", "answer_1_other": "the replica" }),
                "Production, the replica",
                true,
            ),
        ];
        for (content, answer, is_other) in cases {
            let result = ask(content);
            let given = result["output"]["answers"].as_array().unwrap().iter();
            let given = Value::from_iter(given.map(|one| json!([one["answer"], one["is_other"]])));
            assert_eq!(given, json!([[answer, is_other], ["lint, docs", false], ["shop", true]]));
        }
        assert_status(&ask(json!({})), "no_approver", "question 1 has no answer");
        assert_status(&ask(json!({ "answer_1": "3. Oracle" })), "no_approver", "not one of those offered");
    });
}

#[test]
fn the_models_own_other_is_the_field_for_free_text_and_its_first_option_the_default() {
    with_each_host("deployer", |_, host| {
        let options = json!([{ "label": "Keep" }, { "label": "Other" }, { "label": "Copy", "risk": "low" }]);
        let dialog =
            host.provoke("ask_user_question", json!({ "question": "Which?", "options": options, "hide_other": true }));
        assert_eq!(dialog.field("answer_1")["enum"], json!(["1. Keep", "2 low risk. Copy"]));
        assert!(dialog.field("answer_1")["default"] == "1. Keep" && dialog.field("answer_1_other").is_object());
        let result = host.accept(&dialog, json!({ "answer_1": "1. Keep", "answer_1_other": "Move" }));
        assert_eq!(result["output"]["answers"][0]["answer"], "Move");
    });
}
