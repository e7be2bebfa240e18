//! A workspace on FUSE. A write to the directory behind it stands for one that another machine makes on NFS.

use std::path::{Path, PathBuf};

use palier_api::v1::Status;
use serde_json::json;

use super::{Root, tools, with_own_mounts};
use crate::harness::*;

/// A bindfs mount. Its server ends when it is unmounted.
struct Fuse<'a>(&'a Root, PathBuf);

impl<'a> Fuse<'a> {
    /// The kernel keeps attributes for a minute, as it does for NFS.
    fn mount(root: &'a Root, behind: &Path, at: &Path) -> Self {
        let top = tools().join("bindfs");
        root.sh(&format!(
            "LD_LIBRARY_PATH=$(dirname $(find {top:?} -name 'libfuse*.so.?')) {top:?}/usr/bin/bindfs \
             -o allow_other,attr_timeout=60 {behind:?} {at:?}"
        ));
        Self(root, at.to_owned())
    }
}

impl Drop for Fuse<'_> {
    fn drop(&mut self) {
        self.0.try_sh(&format!("umount -l {:?}", self.1));
    }
}

/// Runs `test` with FUSE at the workspace, and then beneath it. It is given that place's relative path.
fn on_fuse(test: impl Fn(&World, &str) + Sync) {
    for place in ["", "shared/"] {
        with_own_mounts(&[USER, USER_LANDLOCK], "", |world, root| {
            let at = world.workspace.join(place);
            std::fs::create_dir_all(&at).unwrap();
            assert_eq!(palier_sandbox::remote_file_system(&at).unwrap(), None);
            let _mounted = Fuse::mount(root, &world.outside, &at);
            assert_eq!(palier_sandbox::remote_file_system(&at).unwrap(), Some("FUSE"));
            test(world, place);
        });
    }
}

#[test]
#[ignore = "needs root and bindfs"]
fn as_root_a_secret_that_appears_with_no_event_is_hidden() {
    on_fuse(|world, place| {
        world.write(world.outside.join("deep/notes.txt"), "plain\n");
        let session = world.open(SHELL);
        let read = |name: &str| session.call("read_file", json!({ "path": format!("{place}{name}") }));
        assert_eq!(session.run(&format!("cat {place}deep/notes.txt")), "plain\n");
        assert_eq!(read("deep/notes.txt").text("content"), "plain\n");

        for script in ["echo A=hunter2 > .env", "echo B=hunter2 > new; mv new .env", "ln -s deep/notes.txt .env.local"]
        {
            world.sh(&format!("cd {:?}; {script}", world.outside));
            assert_has(&world.read(format!("{place}.env")), "hunter2");
            assert_eq!(session.run(&format!("cat {place}.env")).contains("hunter2"), session.has_gap("secrets"));
            read(".env").expect(Status::Denied);
        }
        // A link with a secret's name makes a secret of its target.
        read("deep/notes.txt").expect(Status::Denied);
    });
}

#[test]
#[ignore = "needs root and bindfs"]
fn as_root_undo_brings_back_what_was_written_with_no_event() {
    on_fuse(|world, place| {
        let behind = |name| world.outside.join(name);
        world.write(behind("old.txt"), "first\n");
        // Only a file that has been at rest for a moment is known by its stamp.
        std::thread::sleep(std::time::Duration::from_millis(50));
        let session = world.open(SHELL);
        session.run("ls -lR");

        world.write(behind("old.txt"), "the person's second version\n");
        world.write(behind("dir/new.txt"), "the person's new file\n");
        let removal = session.bash(&format!("rm {place}old.txt {place}dir/new.txt"));
        assert_eq!(removal.changes(), [format!("deleted {place}dir/new.txt"), format!("deleted {place}old.txt")]);
        world.replays("undo");
        assert_eq!(world.read(behind("old.txt")), "the person's second version\n");
        assert_eq!(world.read(behind("dir/new.txt")), "the person's new file\n");

        session.run("ls -lR");
        let longer = "the person's third version, which is longer than the kernel remembers\n";
        world.write(behind("old.txt"), longer);
        session.call("write_file", json!({ "path": format!("{place}old.txt"), "content": "x" })).expect(Status::Ok);
        world.replays("undo");
        assert_eq!(world.read(behind("old.txt")), longer);

        session.run(&format!("echo agent > {place}old.txt; ls -lR"));
        world.write(behind("old.txt"), "later\n");
        assert_ne!(world.changes("undo")["status"], "ok");
        assert_eq!(world.read(behind("old.txt")), "later\n");
    });
}

#[test]
#[ignore = "needs root and bindfs"]
fn as_root_a_store_on_fuse_is_refused_and_left_as_it_is() {
    with_own_mounts(&[USER], "", |world, root| {
        world.open(SHELL).run("touch a");
        world.stop_daemon(rustix::process::Signal::TERM);
        let (state, behind) = (&world.dirs.state, world.outside.join("state"));
        world.sh(&format!("mv {state:?} {behind:?}; mkdir {state:?}"));
        let sums = || world.sh(&format!("cksum {behind:?}/*.db*"));
        let (before, mounted) = (sums(), Fuse::mount(root, &behind, state));
        for command in [&["serve", "--idle-exit", "1"][..], &["log"]] {
            let output = world.palier(command);
            assert_eq!(output.status.code(), Some(1), "{output:?}");
            let said = String::from_utf8_lossy(&output.stderr);
            ["it is on FUSE", "XDG_STATE_HOME"].iter().for_each(|part| assert_has(&said, part));
        }
        assert_eq!(sums(), before);

        drop(mounted);
        world.sh(&format!("rmdir {state:?}; mv {behind:?} {state:?}"));
        world.start_daemon();
        world.replays("undo");
    });
}
