//! `bash` with `cwd`, `env`, `tty` and a limit on its output, and jobs that are typed into and followed.

use v1::follow_job_response::Kind;

use super::*;

#[test]
fn cwd_and_env_are_for_one_command() {
    on_each_executor(|_, session| {
        let top = session.run("mkdir -p sub/dir /tmp/there; touch /tmp/there/mark; pwd");
        let hostile = "a'b\"$(touch x)`touch x`\n\\ é";
        let arguments = json!({ "command": "pwd; sh -c 'printf %s \"$V$N\"'; cd dir", "cwd": "sub", "env": { "V": hostile, "N": 7 } });
        assert_eq!(session.call("bash", arguments).stdout(), format!("{}/sub\n{hostile}7", top.trim()));
        assert_eq!(session.run("pwd; echo \"[$V]\"; ls sub; cd sub"), format!("{top}[]\ndir\n"));
        assert_eq!(session.call("bash", json!({ "command": "ls", "cwd": "/tmp/there" })).stdout(), "mark\n");

        session.call("bash", json!({ "command": "touch ran", "cwd": "missing" })).stopped_by("not_found");
        session.call("bash", json!({ "command": "touch ran", "env": { "A;B": "" } })).stopped_by("invalid_argument");
        session
            .call("bash", json!({ "command": "touch ran", "env": { "A": "x".repeat(70_000) } }))
            .stopped_by("too_large");
        assert_eq!(session.run("ls"), "dir\n");
    });
}

#[test]
fn env_is_shown_and_is_neither_kept_nor_covered_by_an_allow_rule() {
    as_user(|world| {
        let profile =
            "safety = 'destructive'\n[tools.bash]\nallowlist = ['printenv', 'cat']\n[palier]\nkeep_variables = true";
        let session = world.open(profile);
        let with_env = json!({ "command": "printenv PAGER", "env": { "PAGER": "evil" } });
        for arguments in [
            &with_env,
            &json!({ "command": "cat", "tty": true, "stdin": "!sh\n" }),
            &json!({ "command": "cat x", "cwd": "sub" }),
        ] {
            session.call("bash", arguments.clone()).stopped_by("no_approver");
        }
        session.call("bash", json!({ "command": "cat", "cwd": "." })).expect(Status::Ok);
        let with_cd = world.open("safety = 'destructive'\n[tools.bash]\nallowlist = ['cd', 'pwd']");
        world.write("it's/x", "");
        assert!(with_cd.call("bash", json!({ "command": "pwd", "cwd": "it's" })).stdout().ends_with("/it's\n"));
        let (shown, ran) = world.approver().decide(&session, "bash", with_env, Verdict::Once);
        assert_has(&shown.warnings.join("\n"), "export PAGER=evil");
        assert_eq!((ran.stdout(), &*session.run("printenv PAGER")), ("evil\n", "cat\n"));
        let log = json!(world.log(&[])).to_string();
        assert!(log.contains("\"PAGER\"") && !log.contains("evil"), "{log}");
    });
}

#[test]
fn a_command_gets_a_terminal_and_a_job_can_be_typed_into() {
    on_each_executor(|_, session| terminals(session));
}

pub fn terminals(session: &Session<'_>) {
    let on_terminal = json!({ "command": "test -t 0 -a -t 1 && stty size && wc -c", "tty": true, "stdin": "abc" });
    let printed = session.call("bash", on_terminal);
    assert!(printed.stdout().contains("50 200\r\n") && printed.stdout().ends_with("3\r\n"), "{printed:#?}");

    let start =
        |command: &str, tty| session.call("bash", json!({ "command": command, "background": true, "tty": tty }));
    let job = start("while read -p '> ' sum; do echo = $((sum)); done; exit 7", true);
    let mut seen = String::new();
    let mut types = |text: &str, expected: &str| {
        let mut reply = session.call("job_input", json!({ "job_id": job.text("job_id"), "text": text }));
        eventually(expected, || {
            seen += &format!("{}[{}]", reply.stdout(), reply.output["exit_code"]).replace("[null]", "");
            reply = session.call("job_output", json!({ "job_id": job.text("job_id") }));
            seen.contains(expected)
        });
    };
    types("6 * ", "6 * ");
    types("7\n", "= 42");
    types("\x04", "[7]");
    session.call("job_input", json!({ "job_id": job.text("job_id"), "text": "late\n" })).stopped_by("conflict");

    // Without a terminal, a job's input is empty.
    let piped = start("cat; echo ended; sleep 600", false);
    let refused = session.call("job_input", json!({ "job_id": piped.text("job_id"), "text": "x" }));
    assert_has(&refused.stopped_by("unsupported").message, "`tty`");
}

#[test]
fn what_is_typed_is_judged_and_asked_about() {
    as_user(|world| {
        world.write("kept", "");
        let session = world.open("safety = 'destructive'\n[tools.bash]\ndenylist = ['rm']");
        let mut approver = world.approver();
        let start = json!({ "command": "bash --norc", "background": true, "tty": true });
        let job = approver.decide(&session, "bash", start, Verdict::Once).1;
        let text = |text: &str| json!({ "job_id": job.text("job_id"), "text": text });
        let (shown, _) = approver.decide(&session, "job_input", text("touch declined\n"), Verdict::Decline);
        assert_has(&shown.summary, "touch declined");
        approver.decide(&session, "job_input", text("touch approved\n"), Verdict::Session);
        session.call("job_input", text("rm kept\r")).stopped_by("denied_by_rule");
        session.call("job_input", text("touch unasked; r")).expect(Status::Ok);
        session.call("job_input", text("m kept\n")).stopped_by("denied_by_rule");
        session.call("job_input", text("\x04\\\n")).expect(Status::Ok);
        session.call("job_input", text("m kept\n")).stopped_by("denied_by_rule");
        session.call("job_input", text("eadonly x\n")).expect(Status::Ok);
        assert!(world.log(&[]).iter().any(|event| event["subject"] == "touch approved\n"));
        eventually("the last line has run", || world.exists("unasked"));
        assert!(world.exists("kept") && world.exists("approved") && !world.exists("declined"));
    });
}

#[test]
fn a_call_sets_how_much_output_it_keeps() {
    on_each_executor(|_, session| {
        let limited =
            |command: &str, bytes: u32| session.call("bash", json!({ "command": command, "max_output_bytes": bytes }));
        let whole = limited("seq 100000", 600_000);
        assert!(whole.stdout().len() == 588_895 && whole.output["truncated"] == false);
        let cut = limited("seq 100000; echo why >&2; exit 3", 1000);
        assert!(cut.stdout().starts_with("1\n") && cut.stdout().ends_with("100000\n") && cut.stdout().len() < 1050);
        assert_eq!((cut.stderr(), cut.code(), &cut.output["dropped_bytes"]), ("why\n", 3, &json!(588_895 - 996)));
        limited("true", 1).stopped_by("invalid_argument");
    });
}

#[test]
fn another_client_finds_a_sessions_jobs_and_follows_them_from_any_point() {
    on_each_executor(|world, session| {
        let command = "echo one; sleep 0.1; echo two >&2; until [ -e go ]; do sleep 0.02; done; echo three; exit 4";
        let started = session.call("bash", json!({ "command": command, "background": true }));
        let (session_id, job_id, mut client) = (session.info.id.clone(), started.text("job_id"), world.client().agent);
        let listed = world.block_on(client.list_jobs(v1::ListJobsRequest { session_id: session_id.clone() }));
        let [job] = &listed.unwrap().into_inner().jobs[..] else { panic!("one job was started") };
        assert_eq!((&*job.id, &*job.command, &job.call_id, job.running), (job_id, command, &started.call_id, true));

        let request = v1::FollowJobRequest { session_id: session_id.clone(), job_id: job_id.into(), offset: 2 };
        let mut steps = world.block_on(client.follow_job(request)).unwrap().into_inner();
        let mut next = || world.block_on(steps.message()).unwrap().map(|step| (step.offset, step.kind.unwrap()));
        assert_eq!([next(), next()], [Some((2, Kind::Stdout("e\n".into()))), Some((4, Kind::Stderr("two\n".into())))]);
        session.run("touch go");
        assert_eq!(next(), Some((8, Kind::Stdout("three\n".into()))));
        assert_eq!(
            [next(), next()],
            [Some((14, Kind::Ended(v1::Job { running: false, exit_code: Some(4), ..job.clone() }))), None]
        );

        let again = world.palier(&["jobs", "--session", &session_id, "--follow", job_id]);
        assert_eq!(
            (again.status.code(), &*again.stdout, &*again.stderr),
            (Some(4), &b"one\nthree\n"[..], &b"two\n"[..])
        );
        assert_eq!(session.call("job_output", json!({ "job_id": job_id })).stdout(), "one\nthree\n");

        let flood = session.call("bash", json!({ "command": "yes | head -c 3000000", "background": true }));
        session.call("job_output", json!({ "job_id": flood.text("job_id"), "wait_seconds": 60 }));
        let last = world.palier(&["jobs", "--session", &session_id, "--follow", flood.text("job_id")]);
        assert_eq!(last.stdout.len(), 1 << 20);
        assert_has(&String::from_utf8_lossy(&last.stderr), "1951424 bytes of output are no longer kept");
    });
}
