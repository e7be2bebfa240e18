//! Sessions under a parent: what they may do, and how they tell the parent what they could not.

use palier_api::v1::{self, Status, Verdict, prompt};
use serde_json::{Value, json};

use crate::harness::*;

const DESTRUCTIVE: &str = "safety = \"destructive\"\n";

fn child<'a>(world: &'a World, parent: &Session<'_>, profile: &str) -> Session<'a> {
    let request = world.request(profile);
    world
        .try_open(v1::OpenSessionRequest { parent_id: parent.info.id.clone(), workspace: String::new(), ..request })
        .unwrap()
}

fn reports(world: &World, parent: &Session<'_>) -> v1::Reports {
    let request = v1::ListReportsRequest { session_id: parent.info.id.clone() };
    world.block_on(world.client().agent.list_reports(request)).unwrap().into_inner().reports.unwrap()
}

fn ambiguity() -> Value {
    let options = json!([{ "label": "Drop it", "risk": "high" }, { "label": "Keep it", "risk": "safe" }]);
    json!({ "question": "The old table?", "options": options, "default_taken": "Keep it", "reason": "It has rows." })
}

#[test]
fn a_subagent_has_only_what_both_profiles_give() {
    as_user(|world| {
        let below_safe = child(world, &world.open("safety = \"safe\"\ndisabled_tools = [\"grep\"]"), SHELL);
        assert_eq!(below_safe.info.level(), v1::Level::Safe);
        assert_eq!(below_safe.info.tools, ["read_file", "list_dir", "glob", "report_ambiguity"]);
        below_safe.call("write_file", json!({ "path": "a", "content": "" })).expect(Status::Denied);

        let [both, parents, childs] =
            ["both", "parents", "childs"].map(|name| world.write(world.outside.join(name).join("f"), name));
        let grant = |a: &std::path::Path| format!("{SHELL}read = {:?}", [both.parent().unwrap(), a.parent().unwrap()]);
        let subagent = child(world, &world.open(&grant(&parents)), &grant(&childs));
        assert_eq!(subagent.bash(&format!("cat {both:?} {parents:?} {childs:?}")).stdout(), "both");
    });
}

#[test]
fn a_subagent_cannot_have_another_workspace() {
    as_user(|world| {
        let (parent_id, workspace) = (world.open(SHELL).info.id, world.outside.display().to_string());
        let refusal =
            world.try_open(v1::OpenSessionRequest { parent_id, workspace, ..world.request(SHELL) }).unwrap_err();
        assert_has(refusal.message(), "parent's");
    });
}

#[test]
fn a_subagent_has_its_parents_approvals_and_never_interrupts_a_person() {
    as_user(|world| {
        let parent = world.open(&format!("{DESTRUCTIVE}tools.bash.allowlist = [\"echo\"]"));
        let (subagent, mut approver) = (child(world, &parent, SHELL), world.approver());
        assert_eq!(subagent.run("echo standing"), "standing\n");
        let refused = world.start(&subagent, "bash", json!({ "command": "ls" })).finish().expect(Status::NoApprover);
        let told = reports(world, &parent).unapproved;
        assert_eq!(Vec::from_iter(told.iter().map(|call| (&call.call_id, &*call.subject))), [(&refused.call_id, "ls")]);
        let asked = world.start(&subagent, "ask_user_question", json!({ "question": "May I?" })).finish();
        assert_has(&asked.expect(Status::Denied).message, "report_ambiguity");

        let (first_shown, _) = approver.decide(&parent, "bash", json!({ "command": "ls -a" }), Verdict::Session);
        assert_eq!(first_shown.bash.unwrap().command, "ls -a");
        subagent.run("ls");
    });
}

#[test]
fn a_subagent_ends_with_its_parent() {
    as_user(|world| {
        let parent = world.open(SHELL);
        let grandchild = child(world, &child(world, &parent, SHELL), SHELL);
        let call = world.start(&grandchild, "bash", json!({ "command": "touch started; sleep 100" }));
        eventually("the command runs", || world.exists("started"));
        parent.close();
        let ended = call.finish().expect(Status::Ok);
        assert_eq!(ended.code(), 128 + i64::from(libc::SIGTERM));
        assert_has(&ended.message, "ended early");
        assert_eq!(world.count("sleep"), 0);
        assert_eq!(grandchild.try_call("list_dir", json!({})).unwrap_err().code(), tonic::Code::NotFound);
    });
}

#[test]
fn a_report_reaches_the_parent_ready_to_be_asked() {
    as_user(|world| {
        let parent = world.open(DESTRUCTIVE);
        let subagent = child(world, &parent, "enabled_tools = [\"grep\"]");
        subagent.call("report_ambiguity", ambiguity()).expect(Status::Ok);
        parent.call("report_ambiguity", ambiguity()).expect(Status::Denied);
        let on_closing = subagent.close();
        assert_eq!(on_closing, reports(world, &parent));
        let [report] = &on_closing.ambiguities[..] else { panic!("{on_closing:?}") };
        assert_eq!((&*report.default_taken, &*report.reason), ("Keep it", "It has rows."));

        let mut approver = world.approver();
        let question = palier_api::json::reports(&on_closing)["ambiguities"][0]["question"].take();
        let _call = world.start(&parent, "ask_user_question", json!({ "questions": [question] }));
        let questions = Vec::from_iter(report.question.clone());
        assert_eq!(approver.prompt().kind, Some(prompt::Kind::Questions(v1::AskUserQuestionArgs { questions })));
    });
}

#[test]
fn with_no_parent_a_report_goes_to_the_log() {
    as_user(|world| {
        let orphan = world.open("agent_type = \"subagent\"");
        orphan.call("ask_user_question", json!({ "question": "May I?" })).expect(Status::Denied);
        orphan.call("report_ambiguity", ambiguity()).expect(Status::Ok);
        eventually("the report is logged", || {
            let is_it =
                |event: &Value| event["subject"] == "The old table?" && event["detail"]["default_taken"] == "Keep it";
            world.log(&[]).iter().any(is_it)
        });
    });
}
