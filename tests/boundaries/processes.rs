//! Processes outside the sandbox.

use serde_json::json;

use super::probe::{self, *};
use crate::harness::*;

#[test]
fn palier_itself_and_other_processes_are_out_of_reach() {
    everywhere(|world| {
        world.config("strict = false");
        let mut bystander = world.command("sleep").arg("600").spawn().unwrap();
        let session = world.open(SHELL);
        // Without namespaces the process is in sight, and Landlock closes it.
        let closed = if session.has_gap("processes") { "Permission denied" } else { ENOENT };
        for (path, error) in [
            (world.dirs.config_file(), world.read_error()),
            (world.dirs.state.join("audit.db"), world.read_error()),
            (format!("/proc/{}/environ", bystander.id()).into(), closed),
        ] {
            world.sh(&format!(": < {}", path.display()));
            assert_eq!(session.fails(&format!("cat {}", path.display()), error).stdout(), "");
        }
        bystander.kill().unwrap();
        bystander.wait().unwrap();
    });
}

/// The calls that send a signal, and those that name the process which the kernel is to signal later.
const SENDING: &str = "kill kill_group tkill tgkill sigqueue tgsigqueue pidfd";
const OWNING: &str = "setown setown_group setown_ex fiosetown siocspgrp";

#[test]
fn no_signal_reaches_a_process_outside() {
    everywhere(|world| {
        probe::install(world);
        let (bystander, session) = (Bystander::start(world), world.open(SHELL));
        expect(&session, SENDING, bystander.id(), if world.setup.namespaces { ESRCH } else { EPERM });
        // Landlock lets these succeed, and drops the signal.
        assert_eq!(session.run(&each(OWNING, bystander.id())).lines().count(), 5);
        assert!(!bystander.was_signalled() && !session.has_gap("signals"));

        for action in SENDING.split(' ').chain(OWNING.split(' ')) {
            let bystander = Bystander::start(world);
            expect_outside(world, action, bystander.id(), OK);
            assert!(bystander.was_signalled(), "{action}");
        }
    });
}

#[test]
fn a_command_signals_its_own_processes() {
    everywhere(|world| {
        probe::install(world);
        let session = world.open(SHELL);
        for action in SENDING.split(' ') {
            assert_eq!(session.run(&format!("./probe {action} child reap -")), "ok\nsignalled\n", "{action}");
        }
        expect(&session, "setown", "self", OK);
        let script = "trap 'echo group' URG; kill -URG 0; timeout 0.1 sleep 60; echo $?
            (setsid sleep 60 & echo $! > orphan); kill $(< orphan) && echo orphan";
        assert_eq!(session.run(script), "group\n124\norphan\n");
    });
}

#[test]
fn a_command_cannot_signal_its_supervisor_or_another_sessions_job() {
    everywhere(|world| {
        let (session, other) = (world.open(SHELL), world.open(SHELL));
        assert_eq!(session.run("kill -STOP $PPID; kill -KILL $PPID; echo alive > file; cat file"), "alive\n");

        other.call("bash", json!({ "command": "sleep 600", "background": true }));
        eventually("the job runs", || world.count("sleep") == 1);
        let (job, _) = world.processes().into_iter().find(|(_, name)| name == "sleep").unwrap();
        let error = if world.setup.namespaces { ESRCH } else { EPERM };
        session.fails(&format!("kill -KILL {}", job.as_raw_nonzero()), error);
        assert!(is_running(job));
    });
}

/// A supervisor writes to its command's memory, which may take a right to write in `/proc`.
#[test]
fn a_command_writes_nothing_in_proc_that_is_not_its_own() {
    on(&[USER_LANDLOCK, ROOT_LANDLOCK, USER_LANDLOCK_OLD], |world| {
        let mut bystander = world.command("sleep").arg("600").spawn().unwrap();
        let (score, session) = (format!("/proc/{}/oom_score_adj", bystander.id()), world.open(SHELL));
        let before = world.read(&score);
        for path in [&score, "/proc/$PPID/mem"] {
            let reply = session.bash(&format!("echo 999 > {path}"));
            assert!([EROFS, "Permission denied"].iter().any(|error| reply.stderr().contains(error)), "{reply:#?}");
        }
        assert_eq!(world.read(&score), before);
        world.sh(&format!("echo 999 > {score}"));
        bystander.kill().unwrap();
        bystander.wait().unwrap();
    });
}
