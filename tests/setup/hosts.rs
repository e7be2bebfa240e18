//! The configurations for Claude Code and Codex.

use std::process::Command;

use serde_json::{Value, json};

use super::{scripted, setup};
use crate::harness::*;
use crate::mcp::Host;

/// The arguments that a shell gives `claude` for the printed command.
fn claude_arguments(world: &World, arguments: &[&str]) -> Vec<String> {
    let (script, notes) = setup(world, &[&["claude"], arguments].concat());
    assert_has(&notes, "Not confined");
    let printed = world.sh(&format!("claude() {{ printf '%s\\0' \"$@\"; }}; set -- 'a prompt'\n{script}"));
    printed.split_terminator('\0').map(str::to_owned).collect()
}

#[test]
fn claudes_command_turns_its_tools_off_and_starts_a_working_server() {
    as_user(|world| {
        world.config("approval_timeout = \"2h\"");
        world.write("it's \"$odd\"/my agent.toml", "safety = \"safe\"\nenabled_tools = [\"grep\"]\n");
        let words = claude_arguments(world, &["--agent", "it's \"$odd\"/my agent.toml", "-C", "."]);
        assert_eq!(words[..5], ["--tools", "", "--allowedTools", "mcp__palier", "--mcp-config"]);
        assert_eq!(words[6..], ["--strict-mcp-config", "a prompt"]);

        let server = &serde_json::from_str::<Value>(&words[5]).unwrap()["mcpServers"]["palier"];
        assert!(server["timeout"].as_u64().unwrap() > 2 * 3600 * 1000);
        assert_eq!(server["env"], json!({ "XDG_RUNTIME_DIR": world.env["XDG_RUNTIME_DIR"] }));
        let mut command = Command::new(server["command"].as_str().unwrap());
        command.args(server["args"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap()));
        command.env_clear().envs(&world.env).current_dir(&world.outside);
        assert_eq!(Host::start(&mut command, "2025-11-25", json!({})).tools(), ["grep"]);
    });
}

#[test]
#[ignore = "make e2e"]
fn claude_code_looks_at_a_screenshot_patches_two_files_and_drives_a_repl() {
    let (python, claude) = (scripted::python(), scripted::tool("claude"));
    as_user(|world| {
        let (script, _) = setup(world, &["claude", "--agent", "everyday", "--no-elicitation"]);
        let run = |scripts| {
            let mut command = world.command(&python);
            command.env("PATH", format!("{}:{}", claude.display(), world.env["PATH"]));
            command.envs([("ANTHROPIC_BASE_URL", "http://127.0.0.1:8080"), ("ANTHROPIC_API_KEY", "scripted")]);
            command.env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
            scripted::run(command, &scripts, &["sh", "-c", &script, "sh", "-p", scripted::TASK])
        };
        scripted::use_each_kind_of_tool(
            world,
            |tool, arguments| json!([format!("mcp__palier__{tool}"), arguments]),
            run,
        );
    });
}

#[test]
fn codexs_profile_has_no_shell_and_cannot_write() {
    as_user(|world| {
        let (text, notes) = setup(world, &["codex", "--agent", "db-migrator", "--no-elicitation"]);
        let lines = [
            "codex --profile palier-db-migrator",
            "shell_tool = false",
            "sandbox_mode = \"read-only\"",
            "args = [\"mcp\", \"--agent\", \"db-migrator\", \"--results\", \"text\", \"--no-elicitation\"]",
            "tool_timeout_sec = 4200",
        ];
        lines.iter().for_each(|line| assert_has(&text, line));
        assert_has(&notes, "apply_patch");
    });
}

#[test]
fn what_cannot_be_set_up_is_refused_with_the_cause() {
    as_user(|world| {
        world.profile("broken", "saftey = \"safe\"\n");
        let cases: [(&[&str], &str); 5] = [
            (&["claude", "--agent", "deploier"], "Did you mean \"deployer\""),
            (&["codex", "--agent", "broken"], "broken.toml:1"),
            (&["codex", "--agent", "deployer", "--write"], "for Vibe alone"),
            (&["vibe", "--agent", "deployer", "--write", "-C", ".."], "whole home"),
            (&["vibe", "--agent", "", "--write"], "cannot be an agent's name"),
        ];
        for (arguments, cause) in cases {
            let output = world.palier(&[&["setup"], arguments].concat());
            assert!(output.status.code() == Some(1) && output.stdout.is_empty(), "{output:?}");
            assert_has(&String::from_utf8(output.stderr).unwrap(), cause);
        }
        assert!(!world.home.join(".vibe").exists());
    });
}
