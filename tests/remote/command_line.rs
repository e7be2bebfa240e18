//! The `palier` command on a laptop, which has none of the daemon's directories.

use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::Fleet;
use crate::harness::{as_user, assert_has, eventually};
use crate::mcp::Host;

impl Fleet<'_> {
    pub(super) fn laptop(&self, name: &str, arguments: &[&str]) -> Command {
        let (server, mut command) = (self.server(name), self.world.command(&self.world.binary));
        command.env("HOME", &self.world.outside).env("XDG_RUNTIME_DIR", &self.world.outside).env("PRIVATE", "mine");
        command.env("PALIER_SERVER", server.address).env("PALIER_CA", server.ca);
        command.env("PALIER_CERTIFICATE", server.certificate).env("PALIER_KEY", server.key).args(arguments);
        command
    }

    /// Runs a command that must succeed and send no environment.
    #[track_caller]
    fn palier(&self, name: &str, arguments: &[&str]) -> String {
        let output = self.laptop(name, arguments).output().unwrap();
        assert!(
            output.status.success() && !String::from_utf8_lossy(&output.stderr).contains("environment"),
            "{output:?}"
        );
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    fn refusal(&self, mut command: Command) -> String {
        let output = command.output().unwrap();
        assert!(!output.status.success(), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    }
}

#[test]
fn an_agent_works_and_an_operator_reviews_and_undoes() {
    as_user(|world| {
        let fleet = Fleet::start(world, "");
        let (_agent, _operator, project) = (fleet.agent("ci"), fleet.operator("on-call"), fleet.work.join("project"));
        let dir = project.to_str().unwrap();
        let opened = fleet.palier("ci", &["sessions", "open", "-a", "shell", "-C", dir, "--label", "job=7"]);
        world.write("local.txt", "sent\n");
        fleet.palier("ci", &["upload", "--session", opened.trim(), "local.txt", "remote.txt"]);
        assert_eq!(
            fleet.palier("ci", &["run", "--session", opened.trim(), "--", "cat remote.txt; rm remote.txt"]),
            "sent\n"
        );
        assert_has(&fleet.refusal(fleet.laptop("ci", &["undo", "-C", dir])), "ci has an agent's certificate");

        assert_has(&fleet.palier("on-call", &["sessions"]), "job=7");
        assert_has(&fleet.palier("on-call", &["diff", "-C", dir]), "-sent");
        fleet.palier("on-call", &["undo", "-C", dir]);
        assert_eq!(world.read(project.join("remote.txt")), "sent\n");
        let log = fleet.palier("on-call", &["log", "--json", "-C", dir]);
        assert_eq!(
            Vec::from_iter(log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap())),
            world.log(&["-C", dir])
        );
        assert_has(&fleet.palier("on-call", &["log", "--outcome", "opened"]), "shell for \"ci\"");
        assert_has(&log, "\"by\":\"the operator on-call\"");
        assert_eq!(world.outside.read_dir().unwrap().count(), 0, "no daemon was started there");

        let mut partial = fleet.laptop("ci", &["sessions"]);
        partial.env("PALIER_KEY", "");
        assert_has(&fleet.refusal(partial), "needs --key or PALIER_KEY too");
        assert_has(
            &fleet.refusal(fleet.laptop("ci", &["sessions", "--ca", "missing.pem"])),
            "cannot use missing.pem: No such",
        );
        assert_has(&fleet.refusal(fleet.laptop("ci", &["wrap", "--", "true"])), "only on this machine");
    });
}

#[test]
fn interrupting_a_call_ends_its_command() {
    as_user(|world| {
        let fleet = Fleet::start(world, "");
        fleet.agent("ci");
        let mut call = fleet.laptop("ci", &["call", "-a", "shell", "--empty-workspace", "bash", "command=sleep 600"]);
        let mut call = call.stderr(Stdio::null()).spawn().unwrap();
        let sleeps = || world.processes().iter().any(|(_, name)| name == "sleep");
        eventually("it runs", sleeps);
        kill_process(Pid::from_child(&call), Signal::INT).unwrap();
        assert_eq!(call.wait().unwrap().code(), Some(1));
        assert!(!sleeps());
    });
}

#[test]
fn mcp_with_an_agents_certificate_leaves_approvals_to_an_operator() {
    as_user(|world| {
        let fleet = Fleet::start(world, "");
        fleet.agent("ci");
        world.profile("writer", "safety = \"neutral\"");
        let mut command = fleet.laptop("ci", &["mcp", "--agent", "writer", "--empty-workspace"]);
        let mut host = Host::start(&mut command, "2025-06-18", json!({ "elicitation": {} }));
        let mut operator = fleet.operator("on-call");
        let mut approver = world.approver_with(operator.clone(), "");
        let id = host.start_call("write_file", json!({ "path": "note", "content": "hello" }));
        let verdict = palier_api::v1::Verdict::Once.into();
        let yes =
            palier_api::v1::AnswerPromptRequest { prompt_id: approver.prompt().id, verdict, ..Default::default() };
        world.block_on(operator.operator.answer_prompt(yes)).unwrap();
        assert_eq!(host.finish(&id)["status"], "ok");
        assert_has(&host.call("read_file", json!({ "path": "note" })).to_string(), "hello");
    });
}
