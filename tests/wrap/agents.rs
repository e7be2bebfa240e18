//! Real agents, unmodified, against the scripted model of `model.py`.

use crate::fixtures::Scripts;

fn complete_the_task(program: &str, arguments: &[&str]) {
    let scripts = Scripts::copy("wrap");
    scripts.link_tool(program);
    scripts.run("/usr/bin/python3", "task.py", |command| _ = command.arg(scripts.path("")).args(arguments));
}

#[test]
#[ignore = "make e2e"]
fn claude_code_works_on_a_terminal_and_sends_its_key_over_tls() {
    complete_the_task("claude", &["claude", "--terminal", "--tls"]);
}

#[test]
#[ignore = "make e2e"]
fn vibe_works() {
    complete_the_task("vibe", &["vibe"]);
}

#[test]
#[ignore = "make agents"]
fn others_codex_gemini_opencode_and_aider_work() {
    complete_the_task("claude", &["claude-login", "--terminal"]);
    for agent in ["codex", "gemini", "opencode", "aider"] {
        complete_the_task(agent, &[agent, "--tls"]);
    }
}
