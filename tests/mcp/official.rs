//! The official MCP client for Python: its current version in both kinds of session, and the one before.

use std::io::Write;
use std::path::Path;
use std::process::Stdio;

use serde_json::Value;

use crate::harness::*;

/// Where it is installed, how it connects, and the revision that it then speaks.
const CLIENTS: [(&str, &str, &str); 3] =
    [("mcp", "auto", "2026-07-28"), ("mcp", "legacy", "2025-11-25"), ("vibe", "v1", "2025-11-25")];

/// Runs each client, after `prepare`.
fn with_each_client(elicitation: &str, prepare: impl Fn(&World) + Sync, check: impl Fn(&Value) + Sync) {
    let tools = std::env::var_os("PALIER_TEST_TOOLS").expect("run this test through `make e2e`");
    for (place, mode, version) in CLIENTS {
        let python = Path::new(&tools).join(place).canonicalize().unwrap().join("bin/python");
        as_user(|world| {
            prepare(world);
            let mut client = world.command(&python);
            client.args(["-c", include_str!("official_client.py")]).arg(&world.binary).args([mode, elicitation]);
            let output = client.output().unwrap();
            assert!(output.status.success(), "{mode}: {}", String::from_utf8_lossy(&output.stderr));

            let seen: Value = serde_json::from_slice(&output.stdout).unwrap();
            assert_eq!(seen["version"], version);
            assert_has(seen["instructions"].as_str().unwrap(), "SQL migrations");
            assert_has(&seen["tools"].to_string(), "\"ask_user_question\"");
            assert_eq!(seen["bash"]["structuredContent"]["output"]["stdout"], "migrated\n", "{seen:#}");
            assert_eq!(seen["ask_user_question"]["structuredContent"]["output"]["answers"][0]["answer"], "B");
            assert_eq!(seen["delete_path"]["isError"], true);
            assert_eq!(world.read("runs"), "migrated\n");
            check(&seen);
        });
    }
}

#[test]
#[ignore = "make e2e"]
fn the_official_client_answers_by_elicitation() {
    with_each_client(
        "yes",
        |_| (),
        |seen| {
            assert_has(seen["dialogs"][0].as_str().unwrap(), "│ echo migrated | tee -a runs");
            assert_has(seen["dialogs"][1].as_str().unwrap(), "│ Which one?");
        },
    );
}

#[test]
#[ignore = "make e2e"]
fn the_official_client_without_elicitation_waits_for_palier_approve() {
    let approve = |world: &World| {
        let mut command = world.command(&world.binary);
        command.args(["approve", "--plain"]).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let mut approver = command.spawn().unwrap();
        approver.stdin.take().unwrap().write_all(b"y\ny\n2\n").unwrap();
        // The first yes goes to this call, which shows that the approver is attached.
        let probe = ["call", "--agent", "deployer", "bash", "command=true"];
        eventually("the approver is attached", || world.palier(&probe).status.success());
        // It ends with its input, or with the world's daemon.
        std::thread::spawn(move || approver.wait());
    };
    with_each_client("no", approve, |seen| {
        assert_eq!(seen["dialogs"], Value::Array(Vec::new()));
        assert_has(&seen["progress"].to_string(), "Waiting for the user's answer");
    });
}
