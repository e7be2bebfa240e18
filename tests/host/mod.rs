//! What the host does around an open session: directories move, file systems are remote, and system files change.

mod caches;
mod etc;
mod groups;
mod moved;
mod remote;

use std::path::PathBuf;
use std::process::Command;
use std::sync::mpsc::{Sender, channel};

use crate::harness::*;

/// Runs root's scripts for a test whose own thread is an ordinary user.
struct Root(Sender<(String, Sender<std::process::Output>)>);

impl Root {
    /// The script must succeed.
    #[track_caller]
    fn sh(&self, script: &str) {
        let output = self.try_sh(script);
        assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
    }

    fn try_sh(&self, script: &str) -> std::process::Output {
        let (reply, output) = channel();
        self.0.send((script.to_owned(), reply)).unwrap();
        output.recv().unwrap()
    }
}

/// Runs `test` for each setup in a new mount namespace, after root has run `prepare` there. No mount reaches the machine.
fn with_own_mounts(setups: &[Setup], prepare: &str, test: impl Fn(&World, &Root) + Sync) {
    let run = |setup: Setup| {
        nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNS).unwrap();
        let (root, scripts) = channel::<(String, Sender<_>)>();
        std::thread::spawn(move || {
            for (script, reply) in scripts {
                reply.send(Command::new("bash").args(["-euc", &script]).output().unwrap()).unwrap();
            }
        });
        let root = Root(root);
        root.sh(&format!("mount --make-rprivate /\n{prepare}"));
        on(&[setup], |world| test(world, &root));
    };
    for &setup in setups {
        std::thread::scope(|scope| scope.spawn(|| run(setup)).join().unwrap());
    }
}

fn tools() -> PathBuf {
    std::env::var_os("PALIER_TEST_TOOLS").expect("run this test with `make e2e`").into()
}
