//! The daemon's side of socket activation, with the test as the service manager.

use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::path::{Path, PathBuf};
use std::process::{Child, ExitStatus};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use super::{assert_failed, succeeded};
use crate::harness::*;

struct Manager<'a> {
    world: &'a World,
    sockets: [UnixListener; 2],
    notices: UnixDatagram,
    daemon: Option<Child>,
}

impl<'a> Manager<'a> {
    /// Listens in `dir`, in place of whoever did, and on the operator's socket first.
    fn listen(world: &'a World, dir: &Path) -> Self {
        let bind = |name| {
            let _ = fs::remove_file(dir.join(name));
            UnixListener::bind(dir.join(name)).unwrap()
        };
        let notices = UnixDatagram::bind(world.root.join("notify")).unwrap();
        notices.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        Self { world, sockets: ["operator@palier.sock", "agent@palier.sock"].map(bind), notices, daemon: None }
    }

    fn journal(&self) -> PathBuf {
        self.world.root.join("journal")
    }

    /// Starts a daemon with the sockets as descriptors 3 and 4, and a stray 7.
    fn activate(&mut self) -> Pid {
        let journal = File::options().create(true).append(true).open(self.journal()).unwrap();
        let stream = journal.metadata().map(|meta| format!("{}:{}", meta.dev(), meta.ino())).unwrap();
        let [first, second] = self.sockets.each_ref().map(|socket| OwnedFd::from(socket.try_clone().unwrap()));
        let mut command = self.world.command("bash");
        command.args(["-c", r#"LISTEN_PID=$$ exec "$0" serve 3<&0 4<&1 7<&0 </dev/null >&2"#]).arg(&self.world.binary);
        command.envs([("LISTEN_FDS", "2"), ("WATCHDOG_USEC", "200000"), ("JOURNAL_STREAM", &stream)]);
        command.env("NOTIFY_SOCKET", self.world.root.join("notify")).stdin(first).stdout(second).stderr(journal);
        Pid::from_child(self.daemon.insert(command.spawn().unwrap()))
    }

    /// Waits for a notice that has `part`, and returns it.
    #[track_caller]
    fn hears(&self, part: &str) -> String {
        let (mut buffer, mut notice) = ([0; 4096], String::new());
        eventually(part, || {
            let length = self.notices.recv(&mut buffer).unwrap();
            notice = String::from_utf8_lossy(&buffer[..length]).into_owned();
            notice.contains(part)
        });
        notice
    }

    fn wait(&mut self) -> ExitStatus {
        self.daemon.take().unwrap().wait().unwrap()
    }
}

impl Drop for Manager<'_> {
    fn drop(&mut self) {
        if let Some(daemon) = &mut self.daemon {
            let _ = (daemon.kill(), daemon.wait());
        }
    }
}

fn inodes(world: &World) -> [u64; 2] {
    [world.dirs.agent_socket(), world.dirs.operator_socket()].map(|socket| socket.metadata().unwrap().ino())
}

#[test]
fn a_running_daemon_makes_way_and_nobody_removes_the_managers_sockets() {
    as_user(|world| {
        let mut manager = Manager::listen(world, &world.dirs.runtime);
        let (before, daemon) = (inodes(world), manager.activate());
        manager.hears("READY=1");
        assert_has(&world.daemon_log(), "removed or replaced");
        assert_eq!(world.open(SHELL).run("echo served"), "served\n");
        assert_has(&succeeded(world.palier(&["sessions"])), "destructive");

        kill_process(daemon, Signal::TERM).unwrap();
        manager.hears("STOPPING=1");
        assert!(manager.wait().success());
        assert_failed(world.palier(&["serve"]), "already serving");

        // A client waits for the next daemon, and starts none.
        std::thread::scope(|scope| {
            let client = scope.spawn(|| world.palier(&["sessions"]));
            manager.activate();
            succeeded(client.join().unwrap());
        });
        assert!(!world.dirs.state.join("daemon.log").exists());
        assert_eq!(inodes(world), before);
    });
}

#[test]
fn the_manager_hears_of_reloads_and_of_a_turning_event_loop() {
    as_user(|world| {
        world.stop_daemon(Signal::TERM);
        let mut manager = Manager::listen(world, &world.dirs.runtime);
        let daemon = manager.activate();
        manager.hears("READY=1");
        manager.hears("WATCHDOG=1");
        manager.hears("WATCHDOG=1");

        world.config("\"a\\nMAINPID=1\\n<0>b\" = 1");
        kill_process(daemon, Signal::HUP).unwrap();
        assert_has(&manager.hears("RELOADING=1"), "MONOTONIC_USEC=");
        let ready = manager.hears("READY=1");
        assert_has(&ready, "STATUS=Serving with the last good config");
        assert_eq!(ready.lines().count(), 2, "{ready}");

        let journal = world.read(manager.journal());
        assert_eq!(Vec::from_iter(journal.lines().map(|line| &line[..7])), ["<6>serv", "<3>kept"], "{journal}");
    });
}

#[test]
fn no_inherited_descriptor_reaches_a_worker_or_a_command() {
    on_both_tiers(|world| {
        world.stop_daemon(Signal::TERM);
        let mut manager = Manager::listen(world, &world.dirs.runtime);
        let daemon = manager.activate().as_raw_nonzero();
        manager.hears("READY=1");
        let session = world.open(SHELL);
        let names = manager.sockets.each_ref().map(|socket| format!("[{}]", rustix::fs::fstat(socket).unwrap().st_ino));
        let held = |listing: &str| names.iter().filter(|name| listing.contains(*name)).count();

        assert_eq!(held(&world.sh(&format!("ls -l /proc/{daemon}/fd"))), 2);
        let in_command = session.run("ls -l /proc/$$/fd; env");
        assert!(held(&in_command) == 0 && !in_command.contains("LISTEN_"), "{in_command}");
        // Workers are closed to inspection. What the daemon lets any program inherit shows in its own flags.
        let inheritable = format!(
            "cd /proc/{daemon}/fdinfo; for fd in *; do \
             flags=$(sed -n 's/^flags:\\s*//p' $fd); (( ${{flags:-02000000}} & 02000000 )) || echo $fd; done"
        );
        assert_eq!(world.sh(&inheritable), "0\n1\n2\n");
    });
}

#[test]
fn a_client_that_activates_a_daemon_with_a_bad_config_is_told_so() {
    as_user(|world| {
        world.stop_daemon(Signal::TERM);
        world.config("max_safety = 3");
        let mut manager = Manager::listen(world, &world.dirs.runtime);
        let mut client = world.client();
        let error = std::thread::scope(|scope| {
            let asked = scope.spawn(|| world.block_on(client.agent.open_session(world.request("security-auditor"))));
            // As systemd does, for as long as a client waits.
            while !asked.is_finished() {
                manager.activate();
                assert_eq!(manager.wait().code(), Some(78));
            }
            asked.join().unwrap().unwrap_err()
        });
        assert_eq!(error.code(), tonic::Code::Unavailable);
        assert_has(error.message(), "config.toml:1");
    });
}

#[test]
fn sockets_outside_the_runtime_directory_are_refused() {
    as_user(|world| {
        world.stop_daemon(Signal::TERM);
        let mut manager = Manager::listen(world, &world.outside);
        manager.activate();
        assert_eq!(manager.wait().code(), Some(1));
        assert_has(&world.read(manager.journal()), "agent@palier.sock: it is not among the sockets");
    });
}
