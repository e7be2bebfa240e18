//! `ask_user_question`, from a model's arguments to what a person types and back.

use palier_api::v1::{self, Status, Verdict};
use serde_json::{Value, json};

use crate::harness::*;

const SAFE: &str = "safety = \"safe\"\n";
const ASK: &str = "ask_user_question";

/// The riskiest option comes first, as a careless model might put it.
fn database() -> Value {
    json!({ "question": "Which database?", "header": "Storage", "options": [
        { "label": "Production", "risk": "high" },
        { "label": "Preview", "risk": "low" },
        { "label": "SQLite", "description": "One file", "risk": "safe" },
    ]})
}

/// Asks one question, enters `lines` at a plain approver, and returns the result.
fn answered(world: &World, question: &Value, lines: &str) -> Reply {
    let terminal = world.terminal(&["approve", "--plain"]);
    terminal.sees("Waiting");
    let call = world.start(&world.open(SAFE), ASK, question.clone());
    terminal.sees("Your answer");
    terminal.types(lines);
    call.finish()
}

fn answer(world: &World, question: &Value, lines: &str) -> (String, bool) {
    let answer = &answered(world, question, lines).expect(Status::Ok).output["answers"][0];
    (answer["answer"].as_str().unwrap().to_owned(), answer["is_other"] == true)
}

#[test]
fn options_are_shown_safest_first_with_the_default_marked() {
    as_user(|world| {
        for arguments in [&["approve"][..], &["approve", "--plain"]] {
            let terminal = world.terminal(arguments);
            terminal.sees("Waiting");
            let questions = json!({ "questions": [database(), { "question": "Its name?" }] });
            let call = world.start(&world.open(SAFE), ASK, questions);
            let screen = terminal.sees("Your answer");
            let rows = [
                "Which database?",
                "Storage",
                "1. safe (default) │ SQLite",
                "One file",
                "2. low risk",
                "3. high risk",
                "Other",
            ];
            assert!(rows.map(|row| screen.find(row).expect(row)).is_sorted(), "{screen}");

            terminal.types("\r");
            terminal.sees("Its name?");
            terminal.types("quay\r");
            let answers = json!([
                { "question": "Which database?", "answer": "SQLite", "is_other": false, "labels": ["SQLite"] },
                { "question": "Its name?", "answer": "quay", "is_other": true, "labels": [] },
            ]);
            assert_eq!(call.finish().output["answers"], answers);
        }
        eventually("both answers are logged", || {
            world.log(&[]).iter().filter(|event| event["kind"] == "answer").count() == 4
        });
    });
}

#[test]
fn an_answer_is_a_number_a_label_or_other() {
    as_user(|world| {
        assert_eq!(answer(world, &database(), "3\r"), ("Production".into(), false));
        assert_eq!(answer(world, &database(), "pReViEw\r"), ("Preview".into(), false));
        assert_eq!(answer(world, &database(), "other\r\rMariaDB\r"), ("MariaDB".into(), true));
        assert_has(&answered(world, &database(), "/decline ask later\r").expect(Status::Declined).message, "ask later");
    });
}

#[test]
fn an_answer_that_fits_no_option_or_several_is_asked_again() {
    as_user(|world| {
        assert_eq!(answer(world, &database(), "9\rOracle\rpr\r1,3\rall\r2\r"), ("Preview".into(), false));
        let closed = json!({ "question": "Go on?", "options": ["yes", "no"], "hideOther": true });
        assert_eq!(answer(world, &closed, "3\rother\rNO\r"), ("no".into(), false));
    });
}

#[test]
fn multi_select_takes_several_or_all() {
    as_user(|world| {
        let options = json!([{ "label": "tests", "description": "" }, { "label": "lint" }, { "label": "docs" }]);
        let checks = json!({ "questions": [{ "question": "Which checks?", "options": options, "multiSelect": true }] });
        assert_eq!(answer(world, &checks, "3, Tests\r"), ("tests, docs".into(), false));
        assert_eq!(answer(world, &checks, "all\r"), ("tests, lint, docs".into(), false));
        assert_eq!(answer(world, &checks, "2 4\rfuzzing\r"), ("lint, fuzzing".into(), true));
    });
}

#[test]
fn a_choice_that_does_not_fit_leaves_the_question_open() {
    as_user(|world| {
        let mut approver = world.approver();
        let call = world.start(&world.open(SAFE), ASK, database());
        let prompt = approver.prompt();
        let choose = |options: &[u32]| {
            let choices = vec![v1::Choice { options: options.to_vec(), other: None }];
            approver
                .send(&prompt, v1::AnswerPromptRequest { verdict: Verdict::Once.into(), choices, ..Default::default() })
        };
        for unfit in [&[][..], &[3], &[0, 1]] {
            assert_eq!(choose(unfit), Err(tonic::Code::InvalidArgument));
        }
        choose(&[1]).unwrap();
        assert_eq!(call.finish().output["answers"][0]["answer"], "Preview");
    });
}

#[test]
fn with_nobody_to_ask_the_default_is_named_but_is_no_answer() {
    as_user(|world| {
        let reply = world.open(SAFE).call(ASK, database()).expect(Status::NoApprover);
        assert_has(&reply.message, "SQLite");
        assert_eq!(reply.output, Value::Null);

        world.config("approval_timeout = 1");
        let _approver = world.approver();
        assert_eq!(world.open(SAFE).call(ASK, database()).expect(Status::Expired).output, Value::Null);
    });
}

#[test]
fn an_agent_without_the_tool_is_told_to_be_cautious() {
    as_user(|world| {
        let _approver = world.approver();
        let reply = world.start(&world.open("silent-worker"), ASK, database()).finish().expect(Status::Denied);
        assert_has(&reply.message, "most cautious option");
        assert_has(&reply.message, "record");
    });
}

#[test]
fn past_a_cap_the_model_is_told_what_to_do() {
    as_user(|world| {
        let options = |count: u32| json!({ "question": "Which?", "options": Vec::from_iter((0..count).map(|n| format!("o{n}"))) });
        world.open(SAFE).call(ASK, options(5)).expect(Status::NoApprover);
        assert_has(&world.open(SAFE).call(ASK, options(6)).expect(Status::Error).message, "split the question");

        let session = world.open(&format!("{SAFE}[palier]\nmax_options = 2\nmax_questions = 1"));
        session.call(ASK, options(3)).expect(Status::Error);
        let mut approver = world.approver();
        let call = world.start(&session, ASK, options(2));
        let prompt = approver.prompt();
        approver.answer(&prompt, Verdict::Decline).unwrap();
        call.finish().expect(Status::Declined);
        assert_has(
            &world.start(&session, ASK, options(2)).finish().expect(Status::Error).message,
            "most cautious option",
        );
    });
}

#[test]
fn the_models_own_other_is_the_one_for_free_text() {
    as_user(|world| {
        let options = ["a", "Autre (précisez)", "b", "c", "d", "e"];
        let question = json!({ "question": "Laquelle ?", "options": options, "hide_other": true });
        for arguments in [&["approve"][..], &["approve", "--plain"]] {
            let terminal = world.terminal(arguments);
            terminal.sees("Waiting");
            let call = world.start(&world.open(SAFE), ASK, question.clone());
            let screen = terminal.sees("Your answer");
            assert!(screen.matches("Other").count() == 1 && !screen.contains("Autre"), "{screen}");
            terminal.types("6\rla mienne\r");
            let answer = &call.finish().output["answers"][0];
            assert_eq!((&answer["answer"], &answer["is_other"]), (&json!("la mienne"), &json!(true)));
        }
        let alone = json!({ "question": "Its name?", "options": ["Other"] });
        assert_eq!(answer(world, &alone, "quay\r"), ("quay".into(), true));
    });
}

#[test]
fn the_first_option_is_the_default_unless_it_is_marked_riskier_than_another() {
    as_user(|world| {
        for (risks, default) in [
            ([None, Some("low"), Some("safe")], "o0"),
            ([Some("low"), None, Some("low")], "o0"),
            ([Some("low"), None, Some("safe")], "o2"),
            ([Some("high"), None, Some("high")], "o1"),
        ] {
            let options = [0, 1, 2].map(|at| json!({ "label": format!("o{at}"), "risk": risks[at] }));
            let question = json!({ "question": "Which?", "options": options });
            assert_eq!(answer(world, &question, "\r"), (default.into(), false), "{risks:?}");
        }
    });
}
