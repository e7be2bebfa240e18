//! An undo that is killed leaves no directory opened up, and nothing under a temporary name.

use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use rustix::process::{Signal, kill_process};

use crate::harness::*;

#[test]
fn a_killed_undo_leaves_read_only_directories_read_only() {
    as_user(|world| {
        world.sh("mkdir -p node_modules/p d{100..499} gone{100..199}; for d in d* gone*; do echo old > $d/f; done
                  chmod 555 d* gone*");
        world.open(SHELL).run(
            "chmod 755 d* gone*; for d in d*; do echo new > $d/f; done; chmod 555 d*; rm -r gone*; mv node_modules moved",
        );
        let processes = world.processes();
        let mut undo = world.command(&world.binary).arg("undo").stderr(Stdio::null()).spawn().unwrap();
        let is_open = || world.workspace.join("d110").metadata().unwrap().mode() & 0o200 != 0;
        while !is_open() {
            assert!(undo.try_wait().unwrap().is_none(), "the undo ended before it could be killed");
        }
        kill_process(world.daemon_pid(), Signal::KILL).unwrap();
        processes.iter().for_each(|(pid, _)| _ = kill_process(*pid, Signal::KILL));
        undo.wait().unwrap();
        world.stop_daemon(Signal::KILL);
        eventually("the workers have died", || !processes.iter().any(|(pid, _)| is_running(*pid)));
        assert!(is_open());

        world.start_daemon();
        assert_eq!(world.sh("find . -name 'd[0-9]*' ! -perm 555 -o -name 'gone*' ! -perm 555 -o -name '.palier*'"), "");
        assert_eq!(world.sh("ls node_modules"), "p\n");
    });
}
