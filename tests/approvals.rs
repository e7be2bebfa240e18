//! Approvals: who is asked, what they are shown, and what a yes covers.

use std::time::Duration;

use palier_api::v1::operator_service_client::OperatorServiceClient;
use palier_api::v1::{self, Settlement, Status, Verdict};
use serde_json::{Value, json};
use tonic::Code;

use crate::harness::*;

const NEUTRAL: &str = "safety = \"neutral\"\n";
const DESTRUCTIVE: &str = "safety = \"destructive\"\n";

fn note() -> Value {
    json!({ "path": "note.txt", "content": "hello\n" })
}

fn command(line: &str) -> Value {
    json!({ "command": line })
}

#[test]
fn with_nobody_to_ask_a_call_returns_at_once_and_says_what_to_start() {
    as_user(|world| {
        let reply = world.start(&world.open(NEUTRAL), "write_file", note()).finish().expect(Status::NoApprover);
        assert_has(&reply.message, "palier approve");
        assert!(!world.exists("note.txt"));
    });
}

#[test]
fn running_out_of_time_is_not_a_yes() {
    as_user(|world| {
        world.config("approval_timeout = 1");
        let mut approver = world.approver();
        let call = world.start(&world.open(NEUTRAL), "write_file", note());
        let prompt = approver.prompt();
        assert_eq!(approver.answer(&prompt, Verdict::Unspecified), Err(Code::InvalidArgument));
        call.finish().expect(Status::Expired);
        assert_eq!(approver.settled(&prompt), Settlement::Expired);
        assert_eq!(approver.answer(&prompt, Verdict::Once), Err(Code::NotFound));
        assert!(!world.exists("note.txt"));
    });
}

#[test]
fn the_wait_for_a_person_is_not_part_of_a_commands_timeout() {
    as_user(|world| {
        let mut approver = world.approver();
        let call =
            world.start(&world.open(DESTRUCTIVE), "bash", json!({ "command": "echo ran", "timeout_seconds": 2 }));
        let prompt = approver.prompt();
        std::thread::sleep(Duration::from_millis(2200));
        approver.answer(&prompt, Verdict::Once).unwrap();
        assert_eq!(call.finish().stdout(), "ran\n");
    });
}

#[test]
fn a_prompt_shows_who_asks_and_exactly_what_will_happen() {
    on_both_tiers(|world| {
        world.write("a.txt", "one\ntwo\n");
        world.sh("mkdir build; echo 1234 > build/x; echo 1234 > build/y");
        let (session, mut approver) = (world.open("project-cleaner"), world.approver());
        let call = world.start(&session, "bash", command("echo hi"));
        let prompt = approver.prompt();
        let asker = prompt.session.as_ref().unwrap();
        assert_eq!((asker.agent.as_str(), asker.level()), ("project-cleaner", v1::Level::Destructive));
        assert_eq!((&asker.workspace, &asker.gaps), (&session.info.workspace, &session.info.gaps));
        approver.answer(&prompt, Verdict::Once).unwrap();
        assert_eq!(call.finish().call_id, prompt.call_id);

        let session = world.open(DESTRUCTIVE);
        let edit = json!({ "path": "a.txt", "old_string": "two", "new_string": "2" });
        assert_has(&approver.decide(&session, "edit_file", edit, Verdict::Once).0.diff, "-two\n+2\n");
        assert_eq!(world.read("a.txt"), "one\n2\n");
        let (shown, _) =
            approver.decide(&session, "delete_path", json!({ "path": "build", "recursive": true }), Verdict::Decline);
        assert_has(&shown.summary, "2 files");
        assert_has(&shown.summary, "10 ");
        assert!(world.exists("build/x"));
    });
}

#[test]
fn a_no_carries_its_reason_to_the_model_and_its_author_to_the_log() {
    as_user(|world| {
        let mut approver = world.approver();
        let call = world.start(&world.open(NEUTRAL), "write_file", note());
        let prompt = approver.prompt();
        let no = v1::AnswerPromptRequest {
            verdict: Verdict::Decline.into(),
            reason: "use docs/".into(),
            ..Default::default()
        };
        approver.send(&prompt, no).unwrap();
        assert_has(&call.finish().expect(Status::Declined).message, "use docs/");
        assert!(!world.exists("note.txt"));
        eventually("the decision is logged", || {
            world.log(&["--outcome", "declined"]).iter().any(|event| event["by"] == "a person (tester)")
        });
    });
}

#[test]
fn a_file_that_changes_while_its_edit_waits_is_not_overwritten() {
    as_user(|world| {
        let (session, mut approver) = (world.open(DESTRUCTIVE), world.approver());
        let calls = [
            ("edit_file", json!({ "path": "d/a", "old_string": "old", "new_string": "new" }), "d/a"),
            ("write_file", json!({ "path": "d/a", "content": "new" }), "d/a"),
            ("write_file", json!({ "path": "d/fresh", "content": "new" }), "d/fresh"),
            ("delete_path", json!({ "path": "d", "recursive": true }), "d/added"),
        ];
        for (tool, arguments, changed) in calls {
            world.write("d/a", "old");
            let call = world.start(&session, tool, arguments);
            let prompt = approver.prompt();
            world.write(changed, "old, and the user's work");
            approver.answer(&prompt, Verdict::Once).unwrap();
            assert_has(&call.finish().expect(Status::Error).message, "changed");
            assert_eq!(world.read(changed), "old, and the user's work");
        }
    });
}

#[test]
fn an_allowed_command_allows_nothing_attached_to_it() {
    as_user(|world| {
        let listed = world.open(&format!("{DESTRUCTIVE}tools.bash.allowlist = [\"ls\"]"));
        let granted = world.open(DESTRUCTIVE);
        world.approver_for(&granted.info.id).decide(&granted, "bash", command("ls"), Verdict::Session);
        let mut approver = world.approver();
        for session in [listed, granted] {
            session.run("ls -a");
            let attached = [
                "; touch x",
                " && touch x",
                " | tee x",
                "\ntouch x",
                " $(touch x)",
                " `touch x`",
                " <(touch x)",
                " > x",
                " '",
            ];
            for tail in attached {
                approver.decide(&session, "bash", command(&format!("ls{tail}")), Verdict::Decline);
            }
        }
        assert!(!world.exists("x"));
    });
}

#[test]
fn a_denied_command_is_never_put_to_a_person() {
    as_user(|world| {
        let _approver = world.approver();
        let session = world.open(&format!("{DESTRUCTIVE}tools.bash.denylist = [\"touch\"]"));
        world.start(&session, "bash", command("echo $(/bin/touch x)")).finish().expect(Status::Denied);
        assert!(!world.exists("x"));
    });
}

#[test]
fn a_grant_covers_what_was_asked_in_its_session_until_it_is_revoked() {
    as_user(|world| {
        world.sh("git init -q");
        let (session, other, mut approver) = (world.open(DESTRUCTIVE), world.open(DESTRUCTIVE), world.approver());
        approver.decide(&session, "bash", command("git status"), Verdict::Once);
        let (shown, _) = approver.decide(&session, "bash", command("git status"), Verdict::Session);
        session.run("git status --short");
        approver.decide(&session, "bash", command("git clean -f"), Verdict::Decline);
        approver.decide(&other, "bash", command("git status"), Verdict::Decline);

        let grants: Value = serde_json::from_slice(&world.palier(&["grants", "--json"]).stdout).unwrap();
        assert_eq!(grants.as_array().unwrap().len(), 1);
        assert_eq!(
            (&grants[0]["session_id"], &grants[0]["scope"]),
            (&json!(session.info.id), &json!(shown.session_scopes[0]))
        );
        let revoke = || world.palier(&["grants", "revoke", grants[0]["id"].as_str().unwrap()]).status.success();
        assert_eq!([revoke(), revoke()], [true, false]);
        approver.decide(&session, "bash", command("git status"), Verdict::Decline);
    });
}

#[test]
fn a_grant_settles_the_requests_that_it_covers() {
    as_user(|world| {
        let (session, mut approver) = (world.open(DESTRUCTIVE), world.approver());
        let waiting = world.start(&session, "write_file", json!({ "path": "other.txt", "content": "" }));
        approver.prompt();
        approver.decide(&session, "write_file", note(), Verdict::Session);
        waiting.finish().expect(Status::Ok);
        approver.decide(&session, "delete_path", json!({ "path": "note.txt" }), Verdict::Decline);
    });
}

#[test]
fn remember_false_takes_away_for_this_session() {
    as_user(|world| {
        let mut approver = world.approver();
        let call = world.start(&world.open(&format!("{NEUTRAL}palier.remember = false")), "write_file", note());
        let prompt = approver.prompt();
        assert_eq!(approver.answer(&prompt, Verdict::Session), Err(Code::InvalidArgument));
        approver.answer(&prompt, Verdict::Once).unwrap();
        call.finish().expect(Status::Ok);
    });
}

#[test]
fn a_prompt_warns_where_effects_cannot_be_taken_back() {
    as_user(|world| {
        let mut approver = world.approver();
        let mut warnings =
            |profile| approver.decide(&world.open(profile), "bash", command("true"), Verdict::Decline).0.warnings;
        assert_eq!(warnings(DESTRUCTIVE), [""; 0]);
        assert_has(&warnings("safety = \"destructive\"\npalier.hosts = [\"db.invalid\"]").concat(), "irreversible");
    });
}

#[test]
fn a_command_can_ask_for_one_more_directory_and_gets_only_that() {
    on_both_tiers(|world| {
        let [wanted, beside] = ["wanted/a", "beside/a"].map(|name| world.write(world.outside.join(name), "old"));
        let (session, mut approver) = (world.open(SHELL), world.approver());
        let line = format!("echo new > {}; echo new > {}", wanted.display(), beside.display());
        let arguments = json!({ "command": line, "access": { "write": wanted.parent(), "reason": "the output" } });
        approver.decide(&session, "bash", arguments.clone(), Verdict::Decline);
        assert_eq!(world.read(&wanted), "old");

        let (shown, _) = approver.decide(&session, "bash", arguments, Verdict::Once);
        assert_eq!(shown.bash.unwrap().access.unwrap().reason, "the output");
        assert_eq!([world.read(&wanted), world.read(&beside)], ["new\n", "old"]);
        // With namespaces, the empty directory on which the grant was mounted is still there.
        let error = if world.setup.namespaces { world.write_error() } else { world.read_error() };
        session.fails(&format!("echo again > {}", wanted.display()), error);
        session.fails(&format!("cat {}", wanted.display()), world.read_error());
        assert_eq!(world.read(&wanted), "new\n");

        let own = json!({ "command": "true", "access": { "read": world.dirs.state, "reason": "the log" } });
        world.start(&session, "bash", own).finish().expect(Status::Denied);
    });
}

#[test]
fn the_first_of_several_answers_wins() {
    as_user(|world| {
        let (mut first, mut second) = (world.approver(), world.approver());
        let call = world.start(&world.open(NEUTRAL), "write_file", note());
        let prompt = first.prompt();
        assert_eq!(second.prompt(), prompt);
        first.answer(&prompt, Verdict::Decline).unwrap();
        assert_eq!(second.answer(&prompt, Verdict::Once), Err(Code::NotFound));
        assert_eq!(second.settled(&prompt), Settlement::Answered);
        call.finish().expect(Status::Declined);
    });
}

#[test]
fn an_approver_for_one_session_does_not_count_for_another() {
    as_user(|world| {
        let (watched, other) = (world.open(NEUTRAL), world.open(NEUTRAL));
        let mut approver = world.approver_for(&watched.info.id);
        world.start(&other, "write_file", note()).finish().expect(Status::NoApprover);
        approver.decide(&watched, "write_file", note(), Verdict::Once);
    });
}

#[test]
fn a_request_outlives_its_approver_and_keeps_its_session_alive() {
    as_user(|world| {
        let mut approver = world.approver();
        let request = v1::OpenSessionRequest { idle_timeout_seconds: Some(2), ..world.request(NEUTRAL) };
        let call = world.start(&world.try_open(request).unwrap(), "write_file", note());
        let prompt = approver.prompt();
        drop(approver);
        std::thread::sleep(Duration::from_millis(3500));

        let next = world.approver();
        assert_eq!(next.found, std::slice::from_ref(&prompt));
        next.answer(&prompt, Verdict::Once).unwrap();
        call.finish().expect(Status::Ok);
    });
}

#[test]
fn a_request_is_withdrawn_with_its_call_or_its_session() {
    as_user(|world| {
        let (session, mut approver) = (world.open(NEUTRAL), world.approver());
        let call = world.start(&session, "write_file", note());
        let prompt = approver.prompt();
        call.cancel();
        assert_eq!(approver.settled(&prompt), Settlement::Withdrawn);
        assert_eq!(approver.answer(&prompt, Verdict::Once), Err(Code::NotFound));

        let call = world.start(&session, "write_file", note());
        let prompt = approver.prompt();
        session.close();
        assert_eq!(approver.settled(&prompt), Settlement::Withdrawn);
        call.finish().expect(Status::Error);
        assert!(!world.exists("note.txt"));
    });
}

#[test]
fn nothing_on_the_agent_socket_can_approve() {
    as_user(|world| {
        let mut approver = world.approver();
        let call = world.start(&world.open(NEUTRAL), "write_file", note());
        let prompt = approver.prompt();
        let yes = v1::AnswerPromptRequest {
            prompt_id: prompt.id.clone(),
            verdict: Verdict::Once.into(),
            ..Default::default()
        };
        let refusal = world.block_on(async {
            let target = format!("unix:{}", world.dirs.agent_socket().display());
            OperatorServiceClient::connect(target).await.unwrap().answer_prompt(yes).await.unwrap_err()
        });
        assert_eq!(refusal.code(), Code::Unimplemented);
        approver.answer(&prompt, Verdict::Decline).unwrap();
        call.finish().expect(Status::Declined);
    });
}

#[test]
fn asking_for_access_does_not_tell_whether_a_path_exists() {
    on_both_tiers(|world| {
        world.write(world.outside.join("there/file"), "text");
        let session = world.open(SHELL);
        let request = |kind: &str, path: &str| json!({ "command": "touch ran", "access": { kind: world.outside.join(path), "reason": "to look" } });
        let answer = |kind, path| {
            let reply = session.call("bash", request(kind, path));
            (reply.status, reply.message)
        };
        for kind in ["read", "write"] {
            assert_eq!(answer(kind, "there").0, Status::NoApprover);
            for path in ["missing", "there/missing", "there/file/below", "missing/../there"] {
                assert_eq!(answer(kind, path), answer(kind, "there"), "{path}");
            }
        }

        // Nor does a link of the agent's own, which would lead to a refusal only if the kernel could follow it.
        let through_link = |text: String| {
            session.run(&format!("ln -sfn {text:?} link"));
            session.call("bash", json!({ "command": "true", "access": { "read": "link", "reason": "to look" } })).status
        };
        for dir in ["there", "missing"] {
            assert_eq!(through_link(format!("{}/{dir}/../../run", world.outside.display())), Status::Denied);
        }
        for process in [world.daemon_pid().as_raw_pid(), i32::MAX] {
            assert_eq!(through_link(format!("/proc/{process}/exe")), Status::Denied);
        }

        let mut approver = world.approver();
        std::thread::scope(|scope| {
            let call = scope.spawn(|| session.call("bash", request("read", "missing")));
            let prompt = approver.prompt();
            assert_has(&format!("{prompt:?}"), "cannot be granted now");
            assert!(approver.answer(&prompt, Verdict::Session).is_err());
            approver.answer(&prompt, Verdict::Once).unwrap();
            assert_has(&call.join().unwrap().expect(Status::Error).message, "Name a path that exists");
        });
        assert!(!world.exists("ran"));
    });
}
