//! Undo while `config.toml` has a mistake and no daemon runs.

use std::os::unix::net::UnixStream;

use rustix::process::{Signal, kill_process};

use crate::harness::*;

/// Stops the daemon that a command has started.
struct OnDemand<'a>(&'a World);

impl Drop for OnDemand<'_> {
    fn drop(&mut self) {
        if let Ok(socket) = UnixStream::connect(self.0.dirs.agent_socket()) {
            let daemon = rustix::net::sockopt::socket_peercred(&socket).unwrap().pid;
            kill_process(daemon, Signal::TERM).unwrap();
            eventually("the daemon has stopped", || !is_running(daemon));
        }
    }
}

#[test]
fn diff_and_undo_work_and_no_session_opens_until_the_file_is_mended() {
    as_user(|world| {
        world.write("a", "mine\n");
        world.config("undo_retention_days = 400");
        world.open(SHELL).run("echo agent > a");
        world.stop_daemon(Signal::TERM);
        world.config("undo_retention_days = 400\nmax_safety = safe");
        assert_eq!(world.palier(&["serve"]).status.code(), Some(1));

        let _daemon = OnDemand(world);
        assert_has(world.changes("diff")["diff"].as_str().unwrap(), "+agent");
        world.replays("undo");
        assert_eq!(world.read("a"), "mine\n");
        assert_eq!(palier_policy::Config::last_good(&world.dirs).unwrap().undo_retention_days, 400);
        let refused = world.try_open(world.request("security-auditor")).unwrap_err();
        assert_eq!(refused.code(), tonic::Code::FailedPrecondition);
        assert_has(refused.message(), "config.toml:2");

        world.config("max_safety = 'safe'");
        assert_eq!(world.open(SHELL).info.level(), palier_api::v1::Level::Safe);
    });
}
