//! A virtual machine is killed in the middle of its work, and booted again from the same disk.
//!
//! The one test is both sides. On the host it boots the machine once for each round, and kills it when told to. In the
//! machine it checks what the last round left, and then starts this round's work.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use palier_api::v1::Status;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::{output, script, tools};
use crate::harness::*;
use crate::undo::EVERY_TOOL;

/// What is done to each file in the directory `d`.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Work {
    Overwrite,
    Create,
    DeletePath,
    /// By one command, as is the next.
    Remove,
    Rewrite,
    /// Of a command that rewrote this many files. Undo syncs a few files one by one, and many all together.
    Undo(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Moment {
    During,
    After,
}

const CASES: [(Work, Moment); 11] = [
    (Work::Remove, Moment::During),
    (Work::Remove, Moment::After),
    (Work::Undo(80), Moment::During),
    (Work::Undo(8), Moment::After),
    (Work::Overwrite, Moment::During),
    (Work::Rewrite, Moment::During),
    (Work::Undo(8), Moment::During),
    (Work::Create, Moment::During),
    (Work::Rewrite, Moment::After),
    (Work::DeletePath, Moment::During),
    (Work::Overwrite, Moment::After),
];

/// The lines with which the machine asks to be killed, and names a change that must outlast that.
const CUT: &str = "== cut";
const ACKNOWLEDGED: &str = "== acknowledged ";

#[derive(Debug)]
struct Round {
    number: u64,
    work: Work,
    moment: Moment,
    files: usize,
    /// During the work, the cut comes once this many files have been touched.
    touched: usize,
    /// Whether a person saves and syncs another file first. That commits the file system's journal, so renames and
    /// deletions reach the disk while contents that nobody has synced do not.
    saves: bool,
}

impl Round {
    fn new(seed: u64, number: u64) -> Self {
        let mut random = Random::new(seed << 32 | number);
        let (work, moment) = CASES[(seed + number) as usize % CASES.len()];
        let files = if let Work::Undo(files) = work { files } else { 8 };
        // The first pass has the harder case. After a file tool or an undo, the save would do their syncing for them.
        let is_command = matches!(work, Work::Remove | Work::Rewrite);
        let saves = if number < CASES.len() as u64 { is_command || moment == Moment::During } else { random.one_in(2) };
        Self { number, work, moment, files, touched: 1 + random.below(files / 2), saves }
    }

    /// What the person had in a file. No two files, rounds or sectors are alike.
    fn old(&self, file: usize) -> Option<String> {
        (self.work != Work::Create).then(|| self.text("old", file, 1 + file % 2 * 2))
    }

    /// What the agent leaves there.
    fn changed(&self, file: usize) -> Option<String> {
        (!matches!(self.work, Work::Remove | Work::DeletePath)).then(|| self.text("new", file, 2))
    }

    fn text(&self, version: &str, file: usize, size: usize) -> String {
        let lines = size * if matches!(self.work, Work::Overwrite | Work::Create) { 5000 } else { 100 };
        (0..lines).map(|line| format!("{version} {} {file} {line}\n", self.number)).collect()
    }

    fn prepare(&self, world: &World) {
        world.sh("rm -rf d mine; mkdir d");
        for file in 0..self.files {
            self.old(file).map(|text| world.write(format!("d/{file}"), text));
        }
        world.write(world.root.join("earlier"), world.changes("diff --list").to_string());
        rustix::fs::sync();
    }

    /// Does the work, and asks for the cut.
    fn run(&self, world: &World) {
        let session = world.open(EVERY_TOOL);
        let rewrite =
            format!("cd d; for file in *; do printf \"new {} $file %s\\n\" {{0..199}} > $file; done", self.number);
        let command = matches!(self.work, Work::Undo(_)).then(|| session.bash(&rewrite).call_id);
        if let Some(id) = &command {
            rustix::fs::sync();
            println!("{ACKNOWLEDGED}{id}");
        }
        let save = self.saves.then(|| world.workspace.join("mine"));
        let cut = move || {
            if let Some(path) = save {
                fs::write(&path, "saved\n").and_then(|()| File::open(path)?.sync_all()).unwrap();
            }
            println!("{CUT}");
        };
        let events = Inotify::init(InitFlags::IN_CLOEXEC).unwrap();
        let changes = AddWatchFlags::IN_MODIFY | AddWatchFlags::IN_DELETE | AddWatchFlags::IN_MOVED_TO;
        events.add_watch(&world.workspace.join("d"), changes).unwrap();
        let work = || match (self.work, &command) {
            (_, Some(id)) => println!("{ACKNOWLEDGED}{}", world.replays(&format!("undo {id}"))),
            (Work::Remove | Work::Rewrite, _) => {
                let script = if self.work == Work::Remove { "rm d/*" } else { &rewrite };
                let end = if self.moment == Moment::During { "sleep 600" } else { "" };
                let id = session.bash(&format!("{script}; {end}")).call_id;
                // A command's end is synced just after its result is sent, before the store's next answer.
                world.changes("diff --list");
                println!("{ACKNOWLEDGED}{id}");
            }
            _ => (0..self.files).for_each(|file| {
                let path = format!("d/{file}");
                let reply = match self.changed(file) {
                    Some(content) => session.call("write_file", json!({ "path": path, "content": content })),
                    None => session.call("delete_path", json!({ "path": path })),
                };
                println!("{ACKNOWLEDGED}{}", reply.expect(Status::Ok).call_id);
            }),
        };
        if self.moment == Moment::After {
            work();
            cut();
        } else {
            let wanted = self.touched;
            std::thread::spawn(move || {
                let mut touched = HashSet::new();
                while touched.len() < wanted {
                    let names = events.read_events().unwrap().into_iter().filter_map(|event| event.name);
                    touched.extend(names.filter_map(|name| name.to_str()?.parse::<usize>().ok()));
                }
                cut();
            });
            work();
        }
        // The daemon must not get to stop in good order.
        loop {
            std::thread::park();
        }
    }

    /// Checks what the cut has left, once a daemon has started, and takes all of it back.
    fn check(&self, world: &World, acknowledged: &[&str]) {
        let now = |file| fs::read(world.workspace.join(format!("d/{file}"))).ok().map(String::from_utf8);
        let is = |file, wanted: Option<String>| now(file) == wanted.map(Ok);
        let are_old = || (0..self.files).all(|file| is(file, self.old(file)));
        let has_save = || !self.saves || world.read("mine") == "saved\n";
        let state = || world.sh("ls -lA d | head -20");

        let earlier = world.read(world.root.join("earlier"));
        let mut sets: Vec<Value> = world.changes("diff --list").as_array().unwrap().clone();
        sets.retain(|set| !earlier.contains(set["id"].as_str().unwrap()));
        let changed = (0..self.files).filter(|file| !is(*file, self.old(*file))).count();
        let tools: Vec<_> = sets.iter().map(|set| set["tool"].as_str().unwrap()).collect();
        println!("{self:?}: {changed} files are not old, and these are recorded: {tools:?}");
        for name in ["audit.db", "undo.db"] {
            let database = rusqlite::Connection::open(world.dirs.state.join(name)).unwrap();
            let verdict = database.pragma_query_value(None, "integrity_check", |row| row.get::<_, String>(0));
            assert_eq!(verdict.unwrap(), "ok", "{name}");
        }
        for id in acknowledged {
            assert!(sets.iter().any(|set| set["id"] == *id), "{id} is forgotten");
        }

        // A command's own writes are as safe as the command makes them.
        let is_whole = self.work != Work::Rewrite;
        for file in (0..self.files).filter(|_| is_whole) {
            assert!(is(file, self.old(file)) || is(file, self.changed(file)), "d/{file} is torn:\n{}", state());
        }
        assert_eq!(world.sh("find . -name '.palier*' -o -name '*set-aside*'"), "");
        match self.work {
            Work::Overwrite | Work::Create => {
                assert!((0..acknowledged.len()).all(|file| is(file, self.changed(file))), "a write is gone");
            }
            Work::Undo(_) => assert!(acknowledged.len() < 2 || are_old(), "the undo is gone:\n{}", state()),
            _ => {}
        }

        for set in sets {
            let (id, tool) = (set["id"].as_str().unwrap(), set["tool"].as_str().unwrap());
            // What nobody is known to have changed can hold the person's save.
            let paths = if tool == "rescan" { " -- d" } else { "" };
            let is_cut_off = self.work == Work::Remove && self.moment == Moment::During;
            let force = if !is_whole || is_cut_off { " --force" } else { "" };
            let said = world.changes(&format!("undo {id}{force}{paths}"));
            assert_eq!(said["status"], "ok", "{said:#}");
            if tool == "undo" {
                let is_back = (0..self.files).all(|file| is(file, self.changed(file)));
                assert!(is_back, "what the undo replaced is lost:\n{}", state());
            }
        }
        assert!(are_old(), "what the agent replaced is lost:\n{}", state());
        assert!(has_save(), "the person's save is lost");
    }
}

fn in_the_machine(seed: u64, round: u64, rounds: u64) {
    let root = Path::new("/home/user");
    _ = fs::hard_link("/usr/bin/palier", root.join("palier"));
    let world = World::new(root, USER);
    if let Some(last) = round.checked_sub(1) {
        let acknowledged = std::env::var("ACKNOWLEDGED").unwrap();
        Round::new(seed, last).check(&world, &acknowledged.split_terminator(',').collect::<Vec<_>>());
    }
    if round < rounds {
        let round = Round::new(seed, round);
        round.prepare(&world);
        round.run(&world);
    }
}

#[test]
#[ignore = "make power-cuts"]
fn nothing_is_lost_or_torn() {
    let (seed, rounds) =
        (number("PALIER_TEST_SEED").unwrap_or(0), number("PALIER_TEST_CUTS").unwrap_or(CASES.len() as u64));
    if let Some(round) = number("POWER_CUT_ROUND") {
        return in_the_machine(seed, round, rounds);
    }
    let scratch = tempfile::tempdir().unwrap();
    output(script("pack", &scratch).arg(env!("CARGO_BIN_EXE_palier")).arg(std::env::current_exe().unwrap()));
    let mut acknowledged = Vec::new();
    for round in 0..=rounds {
        let ids = std::mem::take(&mut acknowledged).join(",");
        let variables =
            format!("PALIER_TEST_SEED={seed} PALIER_TEST_CUTS={rounds} POWER_CUT_ROUND={round} ACKNOWLEDGED={ids}");
        let mut boot = script("boot", &scratch);
        boot.arg(tools().join("6.1")).args(["off", &variables]);
        let mut machine = boot.stdout(Stdio::piped()).spawn().unwrap();
        let mut has_passed = false;
        for line in BufReader::new(machine.stdout.take().unwrap()).split(b'\n') {
            let line = String::from_utf8_lossy(&line.unwrap()).trim_end().to_owned();
            acknowledged.extend(line.strip_prefix(ACKNOWLEDGED).map(str::to_owned));
            if line == CUT {
                let pid = fs::read_to_string(scratch.path().join("pid")).unwrap();
                kill_process(Pid::from_raw(pid.trim().parse().unwrap()).unwrap(), Signal::KILL).unwrap();
            }
            has_passed |= line == CUT || line.starts_with("test result: ok. 1 passed");
            // The firmware's first line would reset the terminal.
            println!("{}", line.replace('\x1b', ""));
        }
        machine.wait().unwrap();
        assert!(has_passed, "PALIER_TEST_SEED={seed} failed at boot {round}");
    }
}
