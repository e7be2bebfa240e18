//! Real coding agents, driven by the scripted model of scripted_model.py.

use std::path::{Path, PathBuf};
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::fixtures::media::png;
use crate::harness::*;

pub const TASK: &str = "the main task";

/// The directory of an installed program, by a path that an ordinary user can follow.
pub fn tool(name: &str) -> PathBuf {
    let tools = std::env::var_os("PALIER_TEST_TOOLS").expect("run this test through `make e2e`");
    Path::new(&tools).join(name).canonicalize().unwrap()
}

/// The model needs Python 3.12, which comes with Vibe.
pub fn python() -> PathBuf {
    tool("vibe").join("bin/python")
}

/// Has `python` run an agent's command line against `scripts`, and gives what the model saw of each task.
pub fn run(mut python: Command, scripts: &Value, agent: &[&str]) -> Value {
    let output =
        python.args(["-c", include_str!("scripted_model.py"), &scripts.to_string()]).args(agent).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[track_caller]
pub fn results<'a>(seen: &'a Value, task: &str) -> Vec<&'a str> {
    let results = seen[task]["results"].as_array().unwrap_or_else(|| panic!("{task} was not begun"));
    results.iter().map(|result| result.as_str().unwrap()).collect()
}

/// Has an agent look at a screenshot, patch two files and drive a REPL. `call` spells a call as its model must.
pub fn use_each_kind_of_tool(world: &World, call: impl Fn(&str, Value) -> Value, run: impl FnOnce(Value) -> Value) {
    world.write("shot.png", png(64, 48));
    world.write("a.py", "SIDE = 5\n");
    world.write("b.py", "HEIGHT = 5\r\n");
    let patch = "--- a/a.py\n+++ b/a.py\n@@ -1 +1 @@\n-SIDE = 5\n+SIDE = 61\n--- a/b.py\n+++ b/b.py\n@@ -1 +1 @@\n-HEIGHT = 5\n+HEIGHT = 71\n";
    let script = [
        call("read_file", json!({ "path": "shot.png" })),
        call("apply_patch", json!({ "patch": patch })),
        call("bash", json!({ "command": "/usr/bin/python3 -qB", "tty": true, "background": true })),
        call("job_input", json!({ "job_id": "JOB_ID", "text": "import a, b; area = a.SIDE * b.HEIGHT\n" })),
        call("job_input", json!({ "job_id": "JOB_ID", "text": "print('area', area); exit(3)\n" })),
        call("job_output", json!({ "job_id": "JOB_ID", "wait_seconds": 60 })),
    ];
    let seen = run(json!({ TASK: script }));
    assert_eq!(seen[TASK]["images"], json!([BASE64_STANDARD.encode(png(64, 48))]));
    assert_eq!([world.read("a.py"), world.read("b.py")], ["SIDE = 61\n", "HEIGHT = 71\r\n"]);
    let results = results(&seen, TASK);
    assert_has(&results[3..].concat(), "area 4331");
    assert_has(results[5], "[exit code 3]");
}
