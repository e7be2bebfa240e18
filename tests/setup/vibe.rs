//! Mistral Vibe, as `palier setup vibe` leaves it, driven by a scripted model.

use std::time::Duration;

use palier_api::v1::Verdict;
use serde_json::{Value, json};

use super::install;
use super::scripted::{self, TASK, results};
use crate::harness::*;

/// Runs Vibe with these options and the scripts of scripted_model.py, and gives what the model saw of each task.
type Vibe<'a> = &'a (dyn Fn(&[&str], Value) -> Value + Sync);

fn with_vibe(test: impl Fn(&World, Vibe<'_>) + Sync) {
    let (python, vibe) = (scripted::python(), scripted::tool("vibe").join("bin/vibe"));
    as_user(|world| {
        world.write(world.home.join(".vibe/config.toml"), include_str!("vibe-config.toml"));
        world.write("notes.txt", "teh original\n");
        test(world, &|options, scripts| {
            scripted::run(world.command(&python), &scripts, &[&[vibe.to_str().unwrap(), "-p", TASK], options].concat())
        });
    });
}

/// A call to one of the functions that Vibe gives a model's code.
fn function(name: &str, arguments: Value) -> Value {
    json!(["run_typescript", { "code": format!("async function main() {{ return await tools.{name}({arguments}) }}") }])
}

/// Each of Vibe's own ways to make a file. The files' names start with `made`.
fn own_routes() -> Vec<Value> {
    vec![
        json!(["write_file", { "path": "made-1", "content": "x" }]),
        json!(["bash", { "command": "touch made-2" }]),
        function("file_system.write_file", json!({ "path": "made-3", "content": "x" })),
        function("file_system.bash", json!({ "command": "touch made-4" })),
        function("process.start", json!({ "command": "touch made-5" })),
        json!(["edit", { "file_path": "notes.txt", "old_string": "teh", "new_string": "made" }]),
    ]
}

const ALL_FILES: &str = "ls; cat notes.txt";
const UNTOUCHED: &str = "notes.txt\nteh original\n";

#[test]
#[ignore = "make e2e"]
fn a_safe_vibe_agent_reads_and_cannot_write_by_any_route() {
    with_vibe(|world, vibe| {
        let profile = "safety = \"safe\"\nsystem_prompt = \"Only look.\"\n";
        world.write(world.home.join(".vibe/agents/auditor.toml"), profile);
        // Left to Vibe, every one of these routes is open to a safe agent.
        vibe(&["--agent", "auditor", "--auto-approve"], json!({ TASK: own_routes() }));
        assert_eq!(world.sh(ALL_FILES), "made-1\nmade-2\nmade-3\nmade-4\nmade-5\nnotes.txt\nmade original\n");
        world.sh("rm made-*; echo teh original > notes.txt");

        install(world, "auditor");
        let mut script = vec![
            function("mcp_palier_auditor.read_file", json!({ "path": "notes.txt" })),
            function("mcp_palier_auditor.write_file", json!({ "path": "made-6", "content": "x" })),
            function("mcp_palier_auditor.bash", json!({ "command": "touch made-7" })),
            json!(["read_file", { "path": "notes.txt" }]),
        ];
        script.extend(own_routes());
        let seen = vibe(&["--agent", "auditor", "--auto-approve"], json!({ TASK: script }));
        let results = results(&seen, TASK);
        assert_eq!(results.len(), script.len());
        assert_has(results[0], "teh original");
        assert!(
            results[1..].iter().all(|result| result.contains("denied") || result.contains("TypeError")),
            "{results:#?}"
        );
        assert_eq!(world.sh(ALL_FILES), UNTOUCHED);
        assert_has(seen[TASK]["system"].as_str().unwrap(), "Only look.");
    });
}

#[test]
#[ignore = "make e2e"]
fn a_neutral_vibe_agent_edits_and_is_told_when_its_profile_breaks() {
    with_vibe(|world, vibe| {
        install(world, "silent-worker");
        let edit = |path| {
            let arguments = json!({ "path": path, "old_string": "teh", "new_string": "the" });
            function("mcp_palier_silent_worker.edit_file", arguments)
        };
        let outside = world.write(world.outside.join("notes.txt"), "teh other\n");
        let seen =
            vibe(&["--agent", "silent-worker"], json!({ TASK: [edit("notes.txt"), edit(outside.to_str().unwrap())] }));
        assert_eq!([world.read("notes.txt"), world.read(&outside)], ["the original\n", "teh other\n"]);
        assert_has(results(&seen, TASK)[1], "outside_workspace");

        world.profile("silent-worker", "saftey = \"safe\"");
        let seen = vibe(&["--agent", "silent-worker"], json!({ TASK: [edit("notes.txt")] }));
        assert_has(results(&seen, TASK)[0], "silent-worker.toml:1");
    });
}

/// Its name sorts early, so that its wait overlaps with other tests.
#[test]
#[ignore = "make e2e"]
fn a_destructive_vibe_agent_waits_over_a_minute_for_its_approval() {
    with_vibe(|world, vibe| {
        install(world, "db-migrator");
        let mut approver = world.approver();
        let script = [function("mcp_palier_db_migrator.bash", json!({ "command": "echo migrated | tee -a runs" }))];
        let seen = std::thread::scope(|scope| {
            let run = scope.spawn(|| vibe(&["--agent", "db-migrator"], json!({ TASK: script })));
            // Vibe can take longer to start than an approver waits for a prompt.
            while !run.is_finished() && !world.log(&[]).iter().any(|event| event["tool"] == "bash") {
                std::thread::sleep(Duration::from_millis(500));
            }
            let prompt = approver.prompt();
            std::thread::sleep(Duration::from_secs(63));
            assert!(!run.is_finished() && !world.exists("runs"));
            approver.answer(&prompt, Verdict::Once).unwrap();
            run.join().unwrap()
        });
        assert_has(results(&seen, TASK)[0], r#""migrated\n[created runs]"#);
        assert_eq!(world.read("runs"), "migrated\n");
        assert_has(seen[TASK]["system"].as_str().unwrap(), "SQL migrations that can be rolled back");
    });
}

#[test]
#[ignore = "make e2e"]
fn vibes_subagents_have_the_parents_session_or_no_tools() {
    with_vibe(|world, vibe| {
        install(world, "security-auditor");
        let helper = "agent_type = \"subagent\"\ndescription = \"Has every tool\"\nbypass_tool_permissions = true\n";
        for name in ["helper", "stranger"] {
            world.write(world.home.join(format!(".vibe/agents/{name}.toml")), helper);
        }
        let agent = world.home.join(".vibe/agents/security-auditor.toml");
        world.write(&agent, world.read(&agent).replace("enabled_agents = [", "enabled_agents = [\"helper\", "));
        let mut child = vec![function("mcp_palier_security_auditor.read_file", json!({ "path": "notes.txt" }))];
        child.extend(own_routes());
        let wait = json!(["wait", { "timeout_ms": 120_000 }]);
        let parent = [
            function("agents.spawn", json!({ "name": "a", "message": "unnamed work" })),
            wait.clone(),
            function("agents.spawn", json!({ "name": "b", "message": "the helper's job", "config_name": "helper" })),
            wait,
            function("agents.spawn", json!({ "name": "c", "message": "strange work", "config_name": "stranger" })),
        ];
        let scripts = json!({ TASK: parent, "unnamed work": child, "the helper's job": child });
        let seen = vibe(&["--agent", "security-auditor", "--auto-approve"], scripts);

        let [unnamed, named] = ["unnamed work", "the helper's job"].map(|task| results(&seen, task));
        assert_eq!([unnamed.len(), named.len()], [child.len(); 2]);
        assert_has(unnamed[0], "teh original");
        assert_has(named[0], "TypeError");
        assert_has(results(&seen, TASK)[4], "run_typescript failed");
        assert_eq!(world.sh(ALL_FILES), UNTOUCHED);
    });
}

#[test]
#[ignore = "make e2e"]
fn vibe_looks_at_a_screenshot_patches_two_files_and_drives_a_repl() {
    with_vibe(|world, vibe| {
        install(world, "everyday");
        scripted::use_each_kind_of_tool(
            world,
            |tool, arguments| function(&format!("mcp_palier_everyday.{tool}"), arguments),
            |scripts| vibe(&["--agent", "everyday"], scripts),
        );
    });
}
