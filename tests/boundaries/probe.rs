//! `./probe`, which makes single system calls and says how each ended. `probe.c` lists its actions.

use std::io::{BufRead, BufReader};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::sync::OnceLock;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::harness::*;

pub const OK: &str = "ok";
pub const EBUSY: &str = "Device or resource busy";
pub const ECONNREFUSED: &str = "Connection refused";
pub const EINVAL: &str = "Invalid argument";
pub const ENOENT: &str = "No such file or directory";
pub const EPERM: &str = "Operation not permitted";
pub const EROFS: &str = "Read-only file system";
pub const ESRCH: &str = "No such process";
pub const EXDEV: &str = "Invalid cross-device link";

/// What a secret reads as.
pub const MASK: &str = "# Palier hides this file from commands, since it may hold secrets.";

/// Without namespaces, no command can set the flags of any file.
pub fn chattr_error(world: &World) -> &'static str {
    if world.setup.namespaces { EROFS } else { EPERM }
}

/// Puts `probe` in the workspace. It is compiled only once, since that takes long under emulation.
pub fn install(world: &World) {
    static PROGRAM: OnceLock<Vec<u8>> = OnceLock::new();
    let program = PROGRAM.get_or_init(|| {
        world.write(world.root.join("probe.c"), include_str!("probe.c"));
        world.sh("cc -pthread -o ../../probe ../../probe.c");
        std::fs::read(world.root.join("probe")).unwrap()
    });
    // Copied by another process, since a descriptor open for writing here could leak into a fork and cause ETXTBSY.
    world.write(world.root.join("probe"), program);
    world.sh("install ../../probe probe");
}

/// The command that does each of `actions`, which are separated by spaces, to `target`.
pub fn each(actions: &str, target: impl std::fmt::Display) -> String {
    actions.split_whitespace().fold("./probe".to_owned(), |command, action| format!("{command} {action} {target}"))
}

/// Fails the test unless each of `actions` on `target` ends as `expected` in `session`.
#[track_caller]
pub fn expect(session: &Session<'_>, actions: &str, target: impl std::fmt::Display, expected: &str) {
    let command = each(actions, target);
    assert_outcomes(&command, actions, &session.run(&command), expected);
}

/// The same, outside any sandbox.
#[track_caller]
pub fn expect_outside(world: &World, actions: &str, target: impl std::fmt::Display, expected: &str) {
    let command = each(actions, target);
    assert_outcomes(&command, actions, &world.sh(&command), expected);
}

#[track_caller]
fn assert_outcomes(command: &str, actions: &str, said: &str, expected: &str) {
    let actions = || actions.split_whitespace();
    let expected = Vec::from_iter(actions().map(|action| (action, expected)));
    assert_eq!(Vec::from_iter(actions().zip(said.lines())), expected, "{command}");
}

/// Starts a job that answers `own` at `address`. Returns its port, or `ok` for a Unix socket.
#[track_caller]
pub fn serve(session: &Session<'_>, action: &str, address: &str) -> String {
    // Through a file, since asking the daemon for the job's output again and again would slow an emulated machine.
    let report = tempfile::NamedTempFile::new_in(&session.info.workspace).unwrap();
    let command = format!("./probe {action} {address} sleep 600 >> {:?}", report.path());
    session.call("bash", serde_json::json!({ "command": command, "background": true }));
    let mut said = String::new();
    eventually("the job serves", || {
        said = std::fs::read_to_string(&report).unwrap();
        said.ends_with('\n')
    });
    assert!(said == "ok\n" || said.trim().parse::<u16>().is_ok(), "{command}: {said}");
    said.trim().to_owned()
}

/// A process of the user's outside the sandbox, which leads a group and keeps the probe's signal pending.
pub struct Bystander(Child);

impl Bystander {
    pub fn start(world: &World) -> Self {
        let mut command = world.command(world.workspace.join("probe"));
        command.args(["block", "-", "sleep", "600"]).process_group(0).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        assert_eq!(BufReader::new(child.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap(), OK);
        Self(child)
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    pub fn was_signalled(&self) -> bool {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        assert!(!status.contains("zombie"));
        let sets = status.lines().filter_map(|line| line.strip_prefix("SigPnd:\t").or(line.strip_prefix("ShdPnd:\t")));
        sets.into_iter().any(|set| u64::from_str_radix(set, 16).unwrap() != 0)
    }
}

impl Drop for Bystander {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Whether a listener has a connection waiting, or a datagram socket a message.
pub fn was_reached(socket: impl AsFd) -> bool {
    poll(&mut [PollFd::new(&socket, PollFlags::IN)], Some(&Timespec::default())).unwrap() > 0
}

/// What any change to a file moves, be it to its content, its names or its metadata.
pub fn stamp(path: impl AsRef<std::path::Path>) -> (u64, u32, u64, i64, i64, i64) {
    let file = path.as_ref().symlink_metadata().unwrap();
    (file.ino(), file.mode(), file.size(), file.mtime(), file.ctime(), file.ctime_nsec())
}
