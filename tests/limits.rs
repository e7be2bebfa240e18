//! Each stated limit, at its edge and far past it. A call that took more than half a minute would fail its test.

use palier_api::v1::{self, Status};
use serde_json::{Value, json};
use tonic::Code;

use crate::harness::*;
use crate::undo::EVERY_TOOL;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
/// The most memory that the daemon may ever have held, in MiB. It is a few copies of the largest request.
const MEMORY: u64 = 600;

fn text(bytes: usize) -> String {
    "x".repeat(bytes)
}

/// Runs `test`, and checks the daemon's peak.
fn bounded(test: impl Fn(&World) + Sync) {
    as_user(|world| {
        test(world);
        assert!(world.daemon_memory("VmHWM") < MEMORY, "{} MiB", world.daemon_memory("VmHWM"));
    });
}

#[test]
fn an_argument_is_taken_at_its_limit_and_refused_by_name_past_it() {
    type Arguments = fn(usize) -> Value;
    let limits: [(&str, &str, usize, Arguments); 11] = [
        ("write_file", "content", 32 * MIB, |size| json!({ "path": "big", "content": text(size) })),
        ("list_dir", "path", 4096, |size| json!({ "path": "./".repeat(size / 2) + &"/".repeat(size % 2) })),
        ("grep", "glob", 4096, |size| json!({ "pattern": "a", "glob": text(size) })),
        ("grep", "pattern", 64 * KIB, |size| json!({ "pattern": text(size), "fixed": true, "path": "small" })),
        ("grep", "context", 100, |size| json!({ "pattern": "a", "context": size, "path": "small" })),
        ("grep", "max_matches", 100_000, |size| json!({ "pattern": "a", "max_matches": size, "path": "small" })),
        ("list_dir", "depth", 100, |size| json!({ "depth": size })),
        ("bash", "command", MIB, |size| json!({ "command": format!(": {}", text(size - 2)) })),
        ("bash", "stdin", 2 * MIB, |size| json!({ "command": "wc -c", "stdin": text(size) })),
        ("bash", "timeout_seconds", 7 * 24 * 3600, |size| json!({ "command": ":", "timeout_seconds": size })),
        (
            "bash",
            "access",
            16 * KIB,
            |size| json!({ "command": ":", "access": { "reason": text(size - 4), "read": "/usr" } }),
        ),
    ];
    bounded(|world| {
        world.write("small", "a\n");
        let session = world.open(EVERY_TOOL);
        for (tool, name, limit, arguments) in limits {
            let at_the_limit = world.start(&session, tool, arguments(limit)).finish();
            assert!(
                matches!(at_the_limit.status, Status::Ok | Status::NoApprover),
                "{name}: {:.300}",
                at_the_limit.message
            );
            for size in [limit + 1, (limit * 1000).min(8 * MIB).max(limit * 3 / 2)] {
                let refused = world.start(&session, tool, arguments(size)).finish().expect(Status::Error);
                assert!(refused.message.contains(name) && refused.message.len() < KIB, "{:.300}", refused.message);
            }
        }
        let write = v1::WriteFileArgs { path: "big".to_owned(), content: text(200 * MIB), encoding: None };
        let too_large =
            world.block_on(session.client.clone().invoke(&session.info.id, v1::tool_call::Tool::WriteFile(write)));
        assert_eq!(too_large.unwrap_err().code(), Code::OutOfRange);
    });
}

#[test]
fn questions_are_taken_at_their_limits_and_refused_past_them() {
    bounded(|world| {
        let session = world.open("safety = 'safe'");
        let ask = |count: usize, size| {
            let questions = vec![json!({ "question": text(size) }); count];
            world.start(&session, "ask_user_question", json!({ "questions": questions })).finish().status
        };
        assert_eq!(ask(16, 16 * KIB), Status::NoApprover);
        assert_eq!([ask(17, 1), ask(20_000, 1), ask(1, 16 * KIB + 1), ask(1, 8 * MIB)], [Status::Error; 4]);
    });
}

#[test]
fn a_session_opens_at_each_limit_and_is_refused_past_it() {
    bounded(|world| {
        let opens =
            |request| world.try_open(request).map(|session| drop(session.close())).map_err(|status| status.code());
        let profile = |size: usize| world.request(&format!("safety = 'safe'\n#{}", text(size - 17)));
        let list = |entries, size| world.request(&format!("[palier]\nsecrets = {:?}", vec![text(size); entries]));
        let environment = |size: usize| v1::OpenSessionRequest {
            environment: [("BIG".to_owned(), text(size - 3))].into(),
            ..world.request("security-auditor")
        };
        for request in [profile(256 * KIB), list(1024, 1), list(1, 1024), environment(MIB)] {
            assert_eq!(opens(request), Ok(()));
        }
        let lists = [list(1025, 1), list(40_000, 1), list(1, 1025), list(1, 200 * KIB)];
        for request in [profile(256 * KIB + 1), profile(60 * MIB), environment(MIB + 1), environment(60 * MIB)]
            .into_iter()
            .chain(lists)
        {
            assert_eq!(opens(request), Err(Code::InvalidArgument));
        }

        let child_of = |parent: &Session| {
            world.try_open(v1::OpenSessionRequest {
                parent_id: parent.info.id.clone(),
                ..world.request("security-auditor")
            })
        };
        let deepest = (0..16).fold(world.open("security-auditor"), |parent, _| child_of(&parent).unwrap());
        assert_eq!(child_of(&deepest).unwrap_err().code(), Code::ResourceExhausted);
    });
}

#[test]
fn sessions_calls_and_jobs_are_counted() {
    bounded(|world| {
        let (session, mut approver) = (world.open(SHELL), world.approver());
        let job = || session.call("bash", json!({ "command": "sleep 600", "background": true }));
        (0..32).for_each(|_| drop(job().expect(Status::Ok)));
        (0..100).for_each(|_| assert_has(&job().expect(Status::Error).message, "32 jobs"));

        let question = json!({ "question": "Which?" });
        let _waiting: Vec<_> = (0..256)
            .map(|_| (world.start(&session, "ask_user_question", question.clone()), approver.prompt()))
            .collect();
        (0..1000).for_each(|_| {
            assert_eq!(session.try_call("list_dir", json!({})).unwrap_err().code(), Code::ResourceExhausted)
        });
        session.close();

        let mut client = world.client();
        let mut open = || {
            world.block_on(client.agent.open_session(world.request("security-auditor"))).map_err(|status| status.code())
        };
        (0..512).for_each(|_| drop(open().unwrap()));
        (0..1000).for_each(|_| assert_eq!(open().unwrap_err(), Code::ResourceExhausted));
    });
}

#[test]
fn what_is_read_is_cut_at_its_limit_however_large_it_is() {
    bounded(|world| {
        world.sh("mkdir full over; (cd full; seq 10000 | xargs touch); (cd over; seq 30000 | xargs touch)
                  head -c 256K /dev/zero | tr '\\0' x > page; { head -c 300M /dev/zero | tr '\\0' x; echo y; } > line
                  { head -c 63M line; echo y; } > long; mkdir -p $(printf 'd/%.0s' {1..150}) $(printf 'e/%.0s' {1..1600})");
        let session = world.open(
            "safety = 'destructive'\nenabled_tools = ['*_*', 'grep']\n[tools.delete_path]\npermission = 'always'",
        );
        let call = |tool, arguments| world.start(&session, tool, arguments).finish();
        let is_cut = |tool, path| call(tool, json!({ "path": path })).expect(Status::Ok).output["truncated"] == true;
        assert_eq!([is_cut("list_dir", "full"), is_cut("list_dir", "over")], [false, true]);
        assert_eq!([is_cut("read_file", "page"), is_cut("read_file", "line")], [false, true]);
        let found = call("grep", json!({ "pattern": "y", "glob": "l*" }));
        assert_eq!((found.output["matches"][0]["path"].as_str(), found.output["matches"].get(1)), (Some("long"), None));
        assert!(
            found.output["matches"][0]["text"].as_str().unwrap().len() < 510
                && found.message.contains("too long a line")
        );
        assert_has(
            &call("edit_file", json!({ "path": "line", "old_string": "y", "new_string": "z" })).message,
            "larger than",
        );
        call("delete_path", json!({ "path": "d", "recursive": true })).expect(Status::Ok);
        assert_has(
            &call("delete_path", json!({ "path": "e", "recursive": true })).expect(Status::Error).message,
            "1500 levels",
        );
    });
}

#[test]
fn a_command_line_past_the_matchers_limits_is_asked_about() {
    bounded(|world| {
        let session = world.open("safety = 'destructive'\n[tools.bash]\nallowlist = ['true']");
        let status = |command: String| world.start(&session, "bash", json!({ "command": command })).finish().status;
        assert_eq!([status(format!("true {}", text(128 * KIB - 5))), status("true;".repeat(1024))], [Status::Ok; 2]);
        let past =
            [format!("true {}", text(128 * KIB)), "true;".repeat(1025), "true;".repeat(200_000), "$(".repeat(60_000)];
        assert_eq!(past.map(status), [Status::NoApprover; 4]);
    });
}

#[test]
fn a_file_is_stored_up_to_its_limit() {
    bounded(|world| {
        world.sh("truncate -s 100M edge; truncate -s 1T far");
        let reply = world.open(SHELL).bash("rm edge far");
        assert_eq!(reply.message, "This cannot be undone for far (over 100 MiB).");
        world.replays("undo");
        assert_eq!(world.sh("stat -c '%n %s' *"), format!("edge {}\n", 100 * MIB));
    });
}
