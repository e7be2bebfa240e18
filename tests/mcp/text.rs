//! `--results text`, and images in both forms.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::host::*;
use crate::fixtures::{declare_container, media::png};
use crate::harness::*;

fn start(world: &World, profile: &str, form: &str) -> Host {
    world.profile("agent", profile);
    Host::start(Host::command(world, "agent").args(["--results", form]), HANDSHAKE, json!({}))
}

fn result(host: &mut Host, tool: &str, arguments: Value) -> Value {
    host.request("tools/call", json!({ "name": tool, "arguments": arguments }))["result"].take()
}

#[track_caller]
fn text(host: &mut Host, tool: &str, arguments: Value) -> String {
    let result = result(host, tool, arguments);
    let text = result["content"][0]["text"].as_str().unwrap();
    assert!(result.get("structuredContent").is_none() && text.len() < 40_000, "{result:.500}");
    text.to_owned()
}

fn bash(host: &mut Host, command: &str) -> String {
    text(host, "bash", json!({ "command": command }))
}

#[test]
fn a_result_is_the_output_and_then_only_what_is_unusual() {
    as_user(|world| {
        world.write("src/a.txt", "one\ntwo\n");
        let host = &mut start(world, SHELL, "text");
        // The first result names any gaps.
        bash(host, "true");
        assert_eq!(bash(host, "ls; echo x"), "src\nx\n");
        assert_eq!(bash(host, "true"), "[no output]");
        assert_eq!(bash(host, "printf out; echo bad >&2; exit 2"), "out\n[stderr]\nbad\n[exit code 2]");
        assert_eq!(bash(host, r"printf '\033[31m10%%\r100%%\033[0m\r\n'"), "100%\n");
        assert_eq!(bash(host, "touch b"), "[created b]");
        assert_eq!(bash(host, "cd src"), format!("[the working directory is now {}/src]", world.workspace.display()));
        assert_eq!(bash(host, "ls"), "a.txt\n");
        assert_eq!(text(host, "read_file", json!({ "path": "src/a.txt" })), "one\ntwo\n");
        assert_eq!(text(host, "grep", json!({ "pattern": "two" })), "src/a.txt:2:two\n");
        assert_eq!(text(host, "ls", json!({})), "b\nsrc/\n");
        assert_eq!(text(host, "glob", json!({ "pattern": "*.txt" })), "src/a.txt\n");

        let missing = result(host, "read_file", json!({ "path": "absent" }));
        assert_eq!(missing["content"][0]["text"], "not_found: Cannot read absent: it does not exist.");
        assert_eq!(missing["isError"], true);
        let started = text(host, "bash", json!({ "command": "exit 0", "background": true }));
        let job = started.rsplit("[job ").next().unwrap().split(' ').next().unwrap();
        assert_eq!(text(host, "job_output", json!({ "job_id": job, "wait_seconds": 30 })), "[exit code 0]");
    });
}

fn long_results(host: &mut Host) {
    let long = bash(host, "seq 300000; seq 9000 >&2; echo the real error >&2; exit 9");
    assert!(long.starts_with("1\n2\n") && long.contains("300000\n[stderr]\n1\n") && long.contains("the real error\n"));
    assert!(long.ends_with("\n[exit code 9]"), "{long}");
    let saved = long.split("The whole stdout is in ").nth(1).unwrap().split(", ").next().unwrap();
    assert_eq!(bash(host, &format!("seq 300000 | cmp - {saved} && echo same")), "same\n");

    let page = text(host, "read_file", json!({ "path": saved }));
    assert!(page.ends_with("2000\n[These are lines 1 to 2000. For more, call again with offset = 2000.]"), "{page}");
    let page = text(host, "read_file", json!({ "path": saved, "offset": 100_000, "limit": 100_000 }));
    assert!(page.ends_with("104571\n[These are lines 100001 to 104571. For more, call again with offset = 104571.]"));
    assert_has(
        &text(host, "grep", json!({ "pattern": "1", "path": saved, "max_matches": 5000 })),
        "more lines are left out",
    );
    assert!(bash(host, "head -c 100000 /dev/urandom; exit 1").ends_with("[exit code 1]"));
}

#[test]
fn a_long_result_keeps_its_ending_and_says_where_the_whole_is() {
    on_both_tiers(|world| long_results(&mut start(world, SHELL, "text")));
    as_user(|world| {
        declare_container(world);
        long_results(&mut start(world, "safety = 'yolo'", "text"));
    });
}

#[test]
fn an_image_is_a_block_of_its_own_and_never_text() {
    as_user(|world| {
        world.write("shot.png", png(40, 30));
        let data = BASE64_STANDARD.encode(png(40, 30));
        for form in ["json", "text"] {
            let mut result =
                result(&mut start(world, "safety = 'safe'", form), "read_file", json!({ "path": "shot.png" }));
            assert_eq!(result["content"][1].take(), json!({ "type": "image", "data": data, "mimeType": "image/png" }));
            assert!(result.to_string().contains("40x30") && !result.to_string().contains(&data), "{result}");
        }
    });
}
