//! How the server starts, outlives its daemon, and ends.

use std::os::unix::net::UnixStream;

use palier_api::v1;
use palier_policy::Dirs;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::host::*;
use crate::harness::*;

fn sessions(world: &World) -> Vec<v1::Session> {
    world.block_on(world.client().operator.list_sessions(v1::ListSessionsRequest {})).unwrap().into_inner().sessions
}

/// Stops the daemon that a server has started in a world, which the world does not know of.
struct Started<'a>(&'a Dirs);

impl Drop for Started<'_> {
    fn drop(&mut self) {
        if let Ok(socket) = UnixStream::connect(self.0.agent_socket()) {
            let daemon: Pid = rustix::net::sockopt::socket_peercred(&socket).unwrap().pid;
            kill_process(daemon, Signal::TERM).unwrap();
            eventually("the daemon has stopped", || !is_running(daemon));
        }
    }
}

#[test]
fn home_and_path_are_enough_even_with_no_daemon() {
    as_user(|world| {
        world.stop_daemon(Signal::TERM);
        world.profile("shell", SHELL);
        let mut env = world.env.clone();
        env.retain(|name, _| name == "HOME" || name == "PATH");
        let mut dirs = Dirs::from_vars(|name| env.get(name).map(Into::into)).unwrap();
        // Where this user has a login session, those two would lead to their real daemon.
        if !dirs.runtime.starts_with(&world.root) {
            env.insert("XDG_RUNTIME_DIR".to_owned(), world.env["XDG_RUNTIME_DIR"].clone());
            dirs = world.dirs.clone();
        }
        let _daemon = Started(&dirs);
        let mut host = Host::start(Host::command(world, "shell").env_clear().envs(env), HANDSHAKE, json!({}));
        assert_eq!(host.call("bash", json!({ "command": "echo ran" }))["output"]["stdout"], "ran\n");
        // This would wait for ever if the daemon held one of the server's pipes.
        assert!(host.leave().status.success());
    });
}

#[test]
fn the_session_is_reopened_after_a_restart_and_the_model_is_told() {
    as_user(|world| {
        world.profile("shell", SHELL);
        let mut host = Host::asking(world, "shell", HANDSHAKE);
        let append = json!({ "command": "echo ran >> runs" });
        assert_eq!(host.call("bash", append.clone())["message"], "");
        for signal in [Signal::TERM, Signal::KILL] {
            world.stop_daemon(signal);
            world.start_daemon();
            assert_status(&host.call("bash", append.clone()), "ok", "this is a new one");
        }
        assert_eq!(host.call("bash", append)["message"], "");
        assert_eq!(world.read("runs"), "ran\n".repeat(4));

        let dialog = host.provoke("delete_path", json!({ "path": "runs" }));
        assert_status(&host.accept(&dialog, json!({ "decision": "yes" })), "ok", "");
    });
}

#[test]
fn a_call_that_the_daemon_dies_under_is_not_sent_again() {
    as_user(|world| {
        world.profile("shell", SHELL);
        let mut host = Host::plain(world, "shell");
        let call = host.start_call("bash", json!({ "command": "echo ran >> runs; sleep 600" }));
        eventually("the command runs", || world.count("sleep") == 1);
        let _daemon = Started(&world.dirs);
        world.stop_daemon(Signal::KILL);
        assert_status(&host.finish(&call), "error", "may have run");
        assert_eq!(host.call("read_file", json!({ "path": "runs" }))["output"]["content"], "ran\n");
    });
}

#[test]
fn a_reopened_session_has_the_profile_as_it_is_now() {
    as_user(|world| {
        world.profile("agent", SHELL);
        let mut host = Host::plain(world, "agent");
        let touch = json!({ "command": "touch made" });
        world.profile("agent", "safety = 7");
        assert!(world.palier(&["sessions", "close", &sessions(world)[0].id]).status.success());
        assert_status(&host.call("bash", touch.clone()), "error", "agent.toml:1");

        world.profile("agent", "safety = \"safe\"");
        assert_status(&host.call("bash", touch), "denied", "");
        host.expect("notifications/tools/list_changed");
        assert!(!host.tools().contains(&"bash".to_owned()) && !world.exists("made"));
    });
}

#[test]
fn a_cancel_ends_the_command() {
    as_user(|world| {
        world.profile("shell", SHELL);
        let mut host = Host::plain(world, "shell");
        let call = host.start_call("bash", json!({ "command": STUBBORN }));
        eventually("the command runs", || world.count("sleep") == 2);
        host.cancel(&call);
        eventually("it has ended", || world.count("sleep") == 0);
        assert_status(&host.call("list_dir", json!({})), "ok", "");
        assert!(!host.inbox.iter().any(|message| message["id"] == call));
    });
}

#[test]
fn the_session_and_its_jobs_end_with_the_client() {
    as_user(|world| {
        world.profile("shell", SHELL);
        for killed in [false, true] {
            let mut host = Host::plain(world, "shell");
            assert_status(&host.call("bash", json!({ "command": "sleep 600", "background": true })), "ok", "");
            host.start_call("bash", json!({ "command": "sleep 600" }));
            eventually("both run", || world.count("sleep") == 2);
            if killed {
                host.process.kill().unwrap();
            }
            assert_eq!(host.leave().status.success(), !killed);
            eventually("nothing is left", || sessions(world).is_empty() && world.count("sleep") == 0);
        }
    });
}
