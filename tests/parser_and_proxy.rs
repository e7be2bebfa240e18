//! What reads an agent's command lines and its HTTP runs outside the daemon, confined, and can die without harm.

use std::fs;

use palier_api::v1::Status;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::harness::*;

const PARSER: &str = "palier-parser";
const DENIES_RM: &str = "safety = 'destructive'\n[tools.bash]\npermission = 'always'\ndenylist = ['rm']\n";

fn named(world: &World, name: &str) -> Vec<Pid> {
    world.processes().into_iter().filter(|(_, found)| found == name).map(|(pid, _)| pid).collect()
}

#[track_caller]
fn the_only(world: &World, name: &str) -> Pid {
    let found = named(world, name);
    assert_eq!(found.len(), 1, "{:?}", world.processes());
    found[0]
}

#[track_caller]
fn assert_confined(pid: Pid) {
    let status = fs::read_to_string(format!("/proc/{}/status", pid.as_raw_nonzero())).unwrap();
    for line in ["Seccomp:\t2\n", "NoNewPrivs:\t1\n", "CapEff:\t0000000000000000\n"] {
        assert_has(&status, line);
    }
}

fn kill(pid: Pid) {
    kill_process(pid, Signal::KILL).unwrap();
    eventually("the worker has ended", || !is_running(pid));
}

#[test]
fn only_a_session_with_lists_has_a_parser_and_it_is_its_own_and_confined() {
    on(&[USER, ROOT, USER_LANDLOCK_OLD], |world| {
        world.open(SHELL).run("true");
        assert_eq!(named(world, PARSER), []);

        let sessions = [world.open(DENIES_RM), world.open(DENIES_RM)];
        eventually("both parsers have started before any call", || named(world, PARSER).len() == 2);
        let parsers = named(world, PARSER);
        for session in &sessions {
            assert_eq!(session.run("echo rm"), "rm\n");
        }
        assert_eq!(named(world, PARSER), parsers);
        parsers.into_iter().for_each(assert_confined);

        sessions.iter().for_each(|session| drop(session.close()));
        eventually("the parsers have ended", || named(world, PARSER).is_empty());
    });
}

#[test]
fn a_parser_that_died_while_idle_is_replaced_unnoticed() {
    as_user(|world| {
        let session = world.open(DENIES_RM);
        session.run("touch kept");
        kill(the_only(world, PARSER));
        let reply = session.call("bash", json!({"command": "env 'r'm kept"}));
        assert_has(&reply.expect(Status::Denied).message, "denylist \"rm\"");
        assert_eq!(session.run("echo kept*"), "kept\n");
    });
}

#[test]
fn a_command_whose_parser_dies_or_hangs_does_not_run_and_holds_up_no_other_session() {
    as_user(|world| {
        let (session, other) = (world.open(DENIES_RM), world.open(SHELL));
        for is_killed in [true, false] {
            session.run("true");
            let parser = the_only(world, PARSER);
            kill_process(parser, Signal::STOP).unwrap();
            let call = world.start(&session, "bash", json!({"command": "touch made"}));
            other.run("sleep 0.5");
            assert!(call.is_waiting());
            if is_killed {
                kill(parser);
            }
            assert_has(&call.finish().expect(Status::Denied).message, "parser failed");
            assert!(!world.exists("made"));
            eventually("the parser has ended", || !is_running(parser));
        }
        session.run("touch made");
        assert!(world.exists("made"));
    });
}
