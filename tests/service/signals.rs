//! Stopping, reloading and restarting.

use std::process::Stdio;

use palier_api::v1::Status;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::assert_failed;
use crate::harness::*;

#[test]
fn sigterm_lets_a_write_finish_and_its_client_hear_of_it() {
    as_user(|world| {
        let session = world.open("silent-worker");
        let workers: Vec<_> = world.processes().into_iter().map(|(pid, _)| pid).collect();
        let signal = |signal| workers.iter().for_each(|&pid| kill_process(pid, signal).unwrap());
        let content = "a line\n".repeat(10_000);
        signal(Signal::STOP);
        let reply = std::thread::scope(|scope| {
            let write = scope.spawn(|| session.call("write_file", json!({"path": "big", "content": content})));
            let is_allowed = || super::said(&world.palier(&["log", "--json", "--outcome", "allowed"])).contains("big");
            eventually("the write has begun", is_allowed);
            kill_process(world.daemon_pid(), Signal::TERM).unwrap();
            eventually("the daemon is stopping", || !world.dirs.agent_socket().exists());
            assert!(!world.exists("big") && is_running(world.daemon_pid()));
            signal(Signal::CONT);
            write.join().unwrap()
        });
        let call = reply.expect(Status::Ok).call_id;
        world.stop_daemon(Signal::TERM);
        assert!(world.read("big") == content);
        assert_has(&super::said(&world.palier(&["log", "--json", "--call", &call])), r#""outcome":"ok""#);
    });
}

#[test]
fn sigterm_ends_jobs_and_answers_running_commands() {
    on_both_tiers(|world| {
        let session = world.open(SHELL);
        session.call("bash", json!({"command": STUBBORN, "background": true})).expect(Status::Ok);
        let reply = std::thread::scope(|scope| {
            let running = scope.spawn(|| session.call("bash", json!({"command": STUBBORN})));
            eventually("both run", || world.count("sleep") == 4);
            world.stop_daemon(Signal::TERM);
            running.join().unwrap()
        });
        assert_eq!(reply.code(), 137);
        assert_eq!(world.count("sleep"), 0);
        assert_has(&super::said(&world.palier(&["log"])), "the daemon stopped");
    });
}

#[test]
fn sighup_reloads_the_config_and_keeps_the_old_one_if_the_new_is_bad() {
    as_user(|world| {
        let session = world.open(SHELL);
        let hang_up = |config, logged| {
            world.config(config);
            kill_process(world.daemon_pid(), Signal::HUP).unwrap();
            eventually(logged, || world.daemon_log().contains(logged));
        };
        // No session opens between the two, so only the signal can have loaded the first.
        hang_up("max_safety = \"safe\"", "reloaded the config");
        hang_up("max_safety = 3", "kept the last good config");
        assert_has(&world.daemon_log(), "config.toml:1");
        assert_eq!(world.open(SHELL).info.level(), palier_api::v1::Level::Safe);
        assert_eq!(session.run("echo still"), "still\n");
    });
}

#[test]
fn a_connected_client_is_told_that_its_session_was_lost_in_a_restart() {
    as_user(|world| {
        for signal in [Signal::TERM, Signal::KILL] {
            let session = world.open("security-auditor");
            world.stop_daemon(signal);
            world.start_daemon();
            let error = session.try_call("list_dir", json!({})).unwrap_err();
            assert_eq!(error.code(), tonic::Code::NotFound);
            assert_has(error.message(), "the daemon restarted");
            assert_failed(world.palier(&["call", "--session", &session.info.id, "list_dir"]), "restarted");
        }
    });
}

#[test]
fn of_daemons_that_start_at_once_over_a_stale_socket_one_serves() {
    as_user(|world| {
        world.stop_daemon(Signal::KILL);
        let start = |()| world.command(&world.binary).arg("serve").stderr(Stdio::piped()).spawn().unwrap();
        let mut daemons = Vec::from([(); 5].map(start));
        let mut losers = Vec::new();
        eventually("all but one give up", || {
            losers.extend(daemons.extract_if(.., |daemon| daemon.try_wait().unwrap().is_some()));
            daemons.len() <= 1
        });
        let served = world.try_open(world.request("security-auditor")).map(drop);
        kill_process(Pid::from_child(&daemons[0]), Signal::TERM).unwrap();
        assert!(daemons[0].wait().unwrap().success());
        served.unwrap();
        losers.into_iter().for_each(|loser| assert_failed(loser.wait_with_output().unwrap(), "already serving"));
    });
}
