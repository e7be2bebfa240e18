//! A scratch world for each test: a home, a workspace, a daemon, and a client.

mod approver;
mod changes;
mod client;
mod processes;
mod random;
mod suite;
mod terminal;
mod world;

use std::io::Write;
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use changes::listed;
pub use client::{Reply, Session};
pub use random::{Random, number};
use rustix::process::{Gid, Pid, Uid, geteuid};
pub use suite::{output, tests_named, tools};
pub use terminal::Terminal;
pub use world::World;

/// A profile whose commands run without a prompt. Append more keys of `[palier]` to it.
pub const SHELL: &str =
    "safety = \"destructive\"\nauto_approve = true\n[tools.bash]\npermission = \"always\"\n[palier]\n";

/// Two `sleep` processes that ignore SIGTERM, of which one has double-forked and left its session.
pub const STUBBORN: &str = "trap '' TERM; (setsid sleep 600 &); sleep 600";

/// Who runs a test, and on what kind of host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Setup {
    pub root: bool,
    /// If false, the kernel refuses the daemon user namespaces and `pidfd_getfd`, as a container runtime does.
    pub namespaces: bool,
    /// If false, the kernel refuses the daemon a seccomp listener, as where another process already holds one.
    pub listener: bool,
    /// The newest Landlock ABI that the daemon may use.
    pub abi: Option<u32>,
}

impl Setup {
    /// Why this host cannot run a test so.
    fn obstacle(self) -> Option<&'static str> {
        if self.root && !is_root() {
            Some("needs root")
        } else if self.namespaces && !has_namespaces() {
            Some("this host refuses user namespaces")
        } else {
            None
        }
    }
}

pub const USER: Setup = Setup { root: false, namespaces: true, listener: true, abi: None };
pub const ROOT: Setup = Setup { root: true, ..USER };
pub const USER_LANDLOCK: Setup = Setup { namespaces: false, ..USER };
pub const ROOT_LANDLOCK: Setup = Setup { namespaces: false, ..ROOT };
/// Debian 12's kernel.
pub const USER_OLD: Setup = Setup { abi: Some(2), ..USER };
/// Debian 12's kernel and its Docker, which also refuses `process_vm_readv` and `process_vm_writev`.
pub const USER_LANDLOCK_OLD: Setup = Setup { abi: Some(2), ..USER_LANDLOCK };
pub const USER_UNSUPERVISED: Setup = Setup { listener: false, ..USER };
pub const USER_LANDLOCK_UNSUPERVISED: Setup = Setup { listener: false, ..USER_LANDLOCK };
const EVERYWHERE: [Setup; 6] = [USER, ROOT, USER_LANDLOCK, ROOT_LANDLOCK, USER_OLD, USER_LANDLOCK_OLD];

/// Runs `test` on each tier, with seccomp listeners refused, so that commands have no supervisor.
pub fn unsupervised(test: impl Fn(&World) + Sync) {
    on(&[USER_UNSUPERVISED, USER_LANDLOCK_UNSUPERVISED], test);
}

/// Runs `test` wherever mounts alone guard protected files.
pub fn with_mounts_alone(test: impl Fn(&World) + Sync) {
    on(&[USER, ROOT, USER_OLD].map(|setup| Setup { listener: false, ..setup }), test);
}

/// Runs `test` as an ordinary user.
pub fn as_user(test: impl Fn(&World) + Sync) {
    on(&[USER], test);
}

/// Runs `test` as an ordinary user, on each tier.
pub fn on_both_tiers(test: impl Fn(&World) + Sync) {
    on(&[USER, USER_LANDLOCK], test);
}

/// Runs `test` wherever there are namespaces.
pub fn with_namespaces(test: impl Fn(&World) + Sync) {
    on(&[USER, ROOT, USER_OLD], test);
}

/// Runs `test` as an ordinary user and as root, on each tier, and with the oldest ABI.
pub fn everywhere(test: impl Fn(&World) + Sync) {
    on(&EVERYWHERE, test);
}

/// The same, and on the Landlock tier with no supervisor.
pub fn everywhere_and_unsupervised(test: impl Fn(&World) + Sync) {
    on(&[&EVERYWHERE[..], &[USER_LANDLOCK_UNSUPERVISED]].concat(), test);
}

/// Runs `test` once for each setup, in a new world.
///
/// On Linux each thread has its own ids. So when the suite runs as root, a test's thread becomes an ordinary user, and
/// so do the files, the threads, the processes and the connections that it makes.
///
/// A setup that this host cannot give is reported as ignored, and a test that has no other fails.
pub fn on(setups: &[Setup], test: impl Fn(&World) + Sync) {
    let obstacles = Vec::from_iter(setups.iter().map(|setup| setup.obstacle()));
    assert!(obstacles.contains(&None), "this test cannot run here: {obstacles:?}");
    for (&setup, obstacle) in setups.iter().zip(obstacles) {
        let is_repeat = std::env::var_os("PALIER_TEST_OLD_KERNEL").is_some()
            && setup.abi.is_some()
            && setups.contains(&Setup { abi: None, ..setup });
        if let Some(reason) = obstacle.or(is_repeat.then_some("this kernel is old, and need not imitate one")) {
            report_ignored(&format!("{setup:?}"), reason);
            continue;
        }
        let (scratch, user) = (World::scratch(), (is_root() && !setup.root).then(ordinary_user));
        let run = || {
            if let Some((uid, gid)) = user {
                rustix::fs::chown(scratch.path(), Some(uid), Some(gid)).unwrap();
                become_user(uid, gid);
            }
            test(&World::new(scratch.path(), setup));
        };
        let passed = std::thread::scope(|scope| scope.spawn(run).join().is_ok());
        assert!(passed, "failed with {setup:?}");
    }
}

/// libtest can ignore only a whole test. This says the same of one case, past libtest's capture of a test's output.
pub fn report_ignored(case: &str, reason: &str) {
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    std::io::stderr().write_all(format!("test {test} with {case} ... ignored, {reason}\n").as_bytes()).unwrap();
}

/// Whether the calling thread is root. In CI the suite must be, so that no setup is left out unnoticed.
pub fn is_root() -> bool {
    let root = geteuid().is_root();
    assert!(
        root || std::env::var_os("CI").is_none(),
        "in CI, run the tests as root: they cover root and an ordinary user"
    );
    root
}

/// Whether this host allows user namespaces. In CI it must, so that no setup is left out unnoticed.
pub fn has_namespaces() -> bool {
    static ALLOWED: LazyLock<bool> =
        LazyLock::new(|| Command::new("unshare").args(["-Urm", "true"]).output().unwrap().status.success());
    assert!(*ALLOWED || std::env::var_os("CI").is_none(), "in CI, allow user namespaces: the tests cover both tiers");
    *ALLOWED
}

/// Gives the calling thread a user's ids, permanently.
pub fn become_user(uid: Uid, gid: Gid) {
    rustix::thread::set_thread_groups(&[]).unwrap();
    rustix::thread::set_thread_res_gid(gid, gid, gid).unwrap();
    rustix::thread::set_thread_res_uid(uid, uid, uid).unwrap();
}

/// A user with an account, since ssh needs one. `nobody` is the last resort, because in a user
/// namespace root's files appear to belong to it.
pub fn ordinary_user() -> (Uid, Gid) {
    let accounts = std::fs::read_to_string("/etc/passwd").unwrap();
    let ids = accounts.lines().filter_map(|line| {
        let mut ids = line.split(':').skip(2).map(str::parse::<u32>);
        Some((ids.next()?.ok()?, ids.next()?.ok()?))
    });
    let (uid, gid) = ids.filter(|(uid, _)| *uid >= 1000).min().unwrap_or((65534, 65534));
    (Uid::from_raw(uid), Gid::from_raw(gid))
}

/// Waits until `condition` holds, and fails the test if it does not within half a minute.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(30), "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Fails the test unless `text` contains `part`.
#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}

/// Runs a command that must succeed and print no warning.
#[track_caller]
pub fn quietly(session: &Session<'_>, command: &str) -> String {
    let reply = session.bash(command);
    assert_eq!((reply.code(), reply.stderr()), (0, ""), "{command}\n{reply:#?}");
    reply.stdout().to_owned()
}

/// Whether a process exists and has not ended.
pub fn is_running(pid: Pid) -> bool {
    processes::read(pid).is_some()
}
