//! A full disk always leaves a way out through Palier.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::*;

/// A daemon and a workspace on file systems of 32 MiB, in a mount namespace of their own.
struct SmallDisks<'a> {
    world: &'a World,
    /// It keeps the namespace until its input closes.
    holder: Child,
    daemon: Option<Child>,
    workspace: PathBuf,
}

impl<'a> SmallDisks<'a> {
    /// The state directory is on the disk `one`, and the workspace on `disk`.
    fn new(world: &'a World, disk: &str) -> Self {
        let script =
            "for disk in one two; do mkdir -p $disk; mount -t tmpfs -o size=32m small $disk; mkdir $disk/work; done
                      echo ready; exec cat";
        let mut unshare = world.command("unshare");
        unshare.args(["-Ucm", "--keep-caps", "bash", "-ec", script]).current_dir(&world.outside);
        let mut holder = unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        assert_eq!(BufReader::new(holder.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "ready");
        let mut disks = Self { world, holder, daemon: None, workspace: world.outside.join(disk).join("work") };
        disks.restart(Signal::TERM);
        disks
    }

    fn command(&self, script: &str) -> Command {
        let mut command = self.world.command("nsenter");
        command.args(["-U", "-m", "--preserve-credentials", "-t", &self.holder.id().to_string(), "bash", "-ec"]);
        command.arg(format!("cd {:?}; {script}", self.workspace));
        command.env("PATH", format!("{}:{}", self.world.root.display(), self.world.env["PATH"]));
        command
            .env("XDG_STATE_HOME", self.world.outside.join("one"))
            .env("XDG_RUNTIME_DIR", self.world.home.join("run"));
        command
    }

    /// Its log goes to the small disk too, as that of a daemon which is started on demand does.
    fn restart(&mut self, signal: Signal) {
        self.stop(signal);
        self.daemon = Some(self.command("exec palier serve 2>> $XDG_STATE_HOME/log").spawn().unwrap());
        eventually("the daemon listens", || {
            assert!(
                self.daemon.as_mut().unwrap().try_wait().unwrap().is_none(),
                "{}",
                self.sh("tail $XDG_STATE_HOME/log")
            );
            std::os::unix::net::UnixStream::connect(self.world.home.join("run/palier/agent@palier.sock")).is_ok()
        });
    }

    fn stop(&mut self, signal: Signal) {
        if let Some(mut daemon) = self.daemon.take() {
            let _ = kill_process(Pid::from_child(&daemon), signal);
            daemon.wait().unwrap();
        }
    }

    /// Runs the person's script, which must succeed. Gives its output and its errors.
    #[track_caller]
    fn sh(&self, script: &str) -> String {
        let output = self.command(&format!("exec 2>&1; {script}")).output().unwrap();
        let said = String::from_utf8_lossy(&output.stdout).into_owned();
        assert!(output.status.success(), "{script}\n{said}");
        said
    }

    /// Runs an agent's command in a new session.
    #[track_caller]
    fn run(&self, command: &str) -> String {
        self.sh(&format!("palier run --agent shell -- '{command}'"))
    }

    #[track_caller]
    fn fill(&self, redirection: &str) {
        assert_has(&self.run(&format!("! cat /dev/urandom {redirection}")), "No space left on device");
    }

    fn free_mib(&self) -> u64 {
        (self.sh("df -B1 --output=avail . | tail -1").trim().parse::<u64>().unwrap()) >> 20
    }
}

impl Drop for SmallDisks<'_> {
    fn drop(&mut self) {
        self.stop(Signal::TERM);
        drop(self.holder.stdin.take());
        let _ = self.holder.wait();
    }
}

/// On each tier, with the workspace on each of `disks`.
fn on_small_disks(disks: &[&str], test: impl Fn(&mut SmallDisks) + Sync) {
    as_user(|world| {
        world.profile("shell", SHELL);
        for (tier, disk) in
            ["namespaces", "landlock"].iter().flat_map(|tier| disks.iter().map(move |disk| (tier, disk)))
        {
            println!("on the {tier} tier, with the workspace on disk {disk}");
            world.config(&format!("tier = {tier:?}"));
            let mut disks = SmallDisks::new(world, disk);
            disks.sh("seq 50000 > kept; seq 60000 > log");
            test(&mut disks);
        }
    });
}

#[test]
fn after_a_command_has_filled_the_disk_ls_and_rm_work_and_are_logged() {
    on_small_disks(&["one", "two"], |disks| {
        disks.fill("> big");
        disks.restart(Signal::KILL);
        assert_has(&disks.run("ls"), "big\nkept\nlog\n");
        disks.run("rm big");
        assert_has(&disks.sh("palier log --outcome ok"), "bash \"rm big\"");
        disks.run("echo again > new");
        assert_eq!(disks.sh("palier undo &> /dev/null; ls"), "kept\nlog\n");
    });
}

#[test]
fn undo_takes_back_a_command_that_filled_the_disk() {
    on_small_disks(&["one", "two"], |disks| {
        disks.sh("head -c 2M /dev/urandom | tee kept > log");
        let before = disks.sh("cksum *");
        for command in ["rm kept; ! cat /dev/urandom > big", "! cat /dev/urandom >> log"] {
            assert_has(&disks.run(command), "No space left on device");
            disks.sh("palier undo");
            assert_eq!(disks.sh("cksum *"), before, "{command}");
        }
    });
}

#[test]
fn forget_works_on_a_full_disk_and_so_does_rm_after_it() {
    on_small_disks(&["one"], |disks| {
        disks.sh("head -c 3M /dev/urandom > old");
        disks.run("rm old");
        disks.fill("> big");
        disks.sh("palier undo --forget");
        assert!(disks.free_mib() >= 2);
        disks.run("rm big");
        assert!(disks.free_mib() >= 20);
    });
}

#[test]
fn a_full_state_directory_can_be_cleared_by_a_command_or_by_gc() {
    on_small_disks(&["two"], |disks| {
        for way_out in ["palier run --agent shell -- 'rm ~/cache'", "palier gc --older-than 0s"] {
            disks.fill("> ~/cache");
            assert_has(&disks.run("ls"), "kept\nlog\n");
            disks.sh(way_out);
            disks.run("rm kept");
            disks.sh("palier undo; test -s kept");
        }
    });
}

#[test]
fn the_reserve_outlasts_commands_that_fill_the_disk_again_and_again() {
    on_small_disks(&["one"], |disks| {
        for _ in 0..3 {
            disks.fill("> ~/a");
            disks.fill("> ~/b");
            disks.run("rm ~/a ~/b");
        }
        // Its log of claims has to grow while the disk is full.
        disks.run("touch $(seq -f %060g 300); ! cat /dev/urandom > big; rm 0* big");
        assert_eq!(disks.sh("ls"), "kept\nlog\n");
    });
}

#[test]
fn a_first_checkpoint_that_would_fill_the_disk_takes_none_of_it() {
    on_small_disks(&["one"], |disks| {
        disks.sh("mkdir data; for n in $(seq 14); do head -c 1M /dev/urandom > data/$n; done");
        let free = disks.free_mib();
        let said = disks.run("ls; ! rm -r data");
        ["data\nkept\nlog\n", "data (14 MiB)", "of space left"].iter().for_each(|part| assert_has(&said, part));
        assert!(disks.free_mib() + 1 >= free);
        assert_eq!(disks.sh("ls data | wc -l"), "14\n");
    });
}
