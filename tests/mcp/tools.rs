//! Tools, results and refusals.

use palier_api::v1;
use serde_json::{Value, json};

use super::host::*;
use crate::harness::*;

#[test]
fn a_client_of_any_revision_gets_the_profiles_tools_and_prompt() {
    as_user(|world| {
        world.write("notes.txt", "héllo\n");
        for version in ["2024-11-05", "2025-03-26", HANDSHAKE, "2025-11-25", STATELESS] {
            let mut host = Host::start(&mut Host::command(world, "pr-reviewer"), version, json!({}));
            assert_eq!(host.greeting["result"]["instructions"], "Review the changes and write a structured report.");
            assert_eq!(host.tools(), ["read_file", "grep", "list_dir"]);
            assert_eq!(host.call("read_file", json!({ "path": "notes.txt" }))["output"]["content"], "héllo\n");
            assert!(host.leave().status.success());
        }
    });
}

#[test]
fn schemas_descriptions_and_hints_are_the_daemons() {
    as_user(|world| {
        let mut session = world.open("deployer");
        let request = v1::ListToolsRequest { session_id: session.info.id.clone() };
        let defined = world.block_on(session.client.agent.list_tools(request)).unwrap().into_inner().tools;
        assert!(defined.iter().any(|tool| tool.read_only) && defined.iter().any(|tool| tool.destructive));
        let expected = defined.iter().map(|tool| {
            json!({
                "name": tool.name,
                "description": tool.description,
                "inputSchema": serde_json::from_str::<Value>(&tool.input_schema).unwrap(),
                "annotations": { "readOnlyHint": tool.read_only, "destructiveHint": tool.destructive },
            })
        });
        let listed = Host::plain(world, "deployer").request("tools/list", json!({}));
        assert_eq!(listed["result"]["tools"], Value::from_iter(expected));
    });
}

#[test]
fn a_refusal_or_a_mistake_is_a_tool_error_that_says_why() {
    as_user(|world| {
        let mut host = Host::plain(world, "security-auditor");
        assert_status(&host.call("write_file", json!({ "path": "new.txt", "content": "x" })), "denied", "safety");
        assert!(!world.exists("new.txt"));
        assert_status(&host.call("read_file", json!({})), "error", "path");
        assert_status(&host.call("no_such_tool", json!({})), "error", "no_such_tool");

        host.write("this is not JSON");
        assert!(host.request("tools/call", json!({ "arguments": 7 }))["error"].is_object());
        assert_status(&host.call("list_dir", json!({})), "ok", "");
    });
}

#[test]
fn a_commands_result_has_its_output_and_the_gaps() {
    on_both_tiers(|world| {
        world.profile("shell", SHELL);
        let gaps = Value::from_iter(world.open("shell").info.gaps.iter().map(|gap| gap.name.as_str()));
        assert!(world.setup.namespaces || gaps != json!([]));
        let result = Host::plain(world, "shell").call("bash", json!({ "command": "echo out; echo err >&2; exit 3" }));
        assert_status(&result, "ok", "");
        let output = &result["output"];
        assert_eq!(json!([output["stdout"], output["stderr"], output["exit_code"]]), json!(["out\n", "err\n", 3]));
        assert_eq!(result["gaps"], gaps);
    });
}

#[test]
fn calls_overlap_and_a_long_one_reports_progress() {
    as_user(|world| {
        world.profile("shell", SHELL);
        let mut host = Host::plain(world, "shell");
        let waits = host.start_call("bash", json!({ "command": "until [ -s go ]; do sleep 0.1; done; cat go" }));
        let progress = host.receive(|message| message["params"]["message"] == "Running");
        assert_eq!(progress["params"]["progressToken"], waits);
        assert_status(&host.call("write_file", json!({ "path": "go", "content": "now" })), "ok", "");
        assert_eq!(host.finish(&waits)["output"]["stdout"], "now");
    });
}

#[test]
fn a_session_that_cannot_open_is_explained_to_the_client_and_the_operator() {
    as_user(|world| {
        world.profile("broken", "saftey = \"safe\"\n");
        let (home, missing) = (world.home.to_str().unwrap(), "/nonexistent/project");
        let cases = [
            ("broken", ".", "broken.toml:1"),
            ("deploier", ".", "Did you mean \"deployer\""),
            ("deployer", home, "whole home"),
            ("deployer", missing, "cannot use /nonexistent/project"),
        ];
        for ((agent, dir, cause), version) in cases.into_iter().flat_map(|case| [(case, HANDSHAKE), (case, STATELESS)])
        {
            let mut host = Host::start(Host::command(world, agent).args(["-C", dir]), version, json!({}));
            assert_has(host.greeting["result"]["instructions"].as_str().unwrap(), cause);
            assert_has(host.request("tools/list", json!({}))["error"]["message"].as_str().unwrap(), cause);
            assert_status(&host.call("list_dir", json!({})), "error", cause);
            let ended = host.leave();
            assert_eq!(ended.status.code(), Some(1));
            assert_eq!(String::from_utf8(ended.stderr).unwrap().matches(cause).count(), 1);
        }
    });
}

#[test]
fn warnings_stay_off_standard_output() {
    as_user(|world| {
        world.profile("clever", "safety = \"smart\"\n");
        let ended = Host::command(world, "clever").output().unwrap();
        assert!(ended.status.success() && ended.stdout.is_empty(), "{ended:?}");
        assert_has(&String::from_utf8(ended.stderr).unwrap(), "counts as \"neutral\"");
    });
}

#[test]
fn the_configuration_in_the_docs_starts_a_server() {
    as_user(|world| {
        let block = include_str!("../../docs/mcp.md").split("```json\n").nth(1).unwrap().split("```").next().unwrap();
        let server = &serde_json::from_str::<Value>(block).unwrap()["mcpServers"]["palier"];
        let mut command = world.command(world.root.join(server["command"].as_str().unwrap()));
        let here = |arg: &Value| arg.as_str().unwrap().replace("/home/user/shop", world.workspace.to_str().unwrap());
        command.args(server["args"].as_array().unwrap().iter().map(here)).current_dir(&world.outside);
        world.write("notes.txt", "in the shop\n");
        let call = json!({ "name": "read_file", "arguments": { "path": "notes.txt" } });
        let read = Host::start(&mut command, HANDSHAKE, json!({})).request("tools/call", call);
        assert!(read["result"]["content"][0]["text"].as_str().unwrap().starts_with("in the shop\n"), "{read}");
    });
}

#[test]
fn the_allow_options_reach_the_session() {
    as_user(|world| {
        let (file, mut command) = (world.outside.join("made"), Host::command(world, "everyday"));
        let write = json!({ "path": file, "content": "hello" });
        assert_status(&Host::plain(world, "everyday").call("write_file", write.clone()), "denied", "");
        let mut host = Host::start(command.arg("--allow-write").arg(&world.outside), "2025-11-25", json!({}));
        assert_status(&host.call("write_file", write), "ok", "");
        assert_eq!(world.read(file), "hello");
    });
}
