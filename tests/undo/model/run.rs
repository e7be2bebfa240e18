//! Carrying out steps in one world, and holding each undo to the invariants.

use std::collections::{BTreeMap, HashSet};
use std::os::fd::AsFd;
use std::process::Stdio;

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use palier_types::Hash;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::invariants::{Change, Fault, State, Undo};
use super::snapshot::{Identity, Snapshot, identity};
use super::steps::{DATES, START, Step, Victims};
use crate::harness::*;
use crate::undo::EVERY_TOOL;

pub struct Run<'a> {
    world: &'a World,
    session: Option<Session<'a>>,
    pub state: State,
    /// What has not been undone, by the number of its step.
    pub changes: BTreeMap<usize, Change>,
    secrets: HashSet<Identity>,
    made_when_full: HashSet<Vec<u8>>,
    /// How each undo went.
    pub outcomes: Vec<&'static str>,
}

impl<'a> Run<'a> {
    pub fn new(world: &'a World) -> Self {
        world.config("undo_exclude = [\"~/project/data\"]");
        world.sh(&format!("{DATES}; {START}"));
        let state = State { workspace: Snapshot::default(), backups: Snapshot::default() };
        let (session, changes, secrets, made_when_full, outcomes) = Default::default();
        let mut run = Self { world, session, state, changes, secrets, made_when_full, outcomes };
        run.look();
        run
    }

    pub fn take(&mut self, number: usize, step: &Step) -> Result<(), Fault> {
        let mut before_file_tools = Vec::new();
        let id = match step {
            Step::Person(script) => {
                self.world.command("bash").args(["-c", &format!("{DATES}; {script}")]).output().unwrap();
                None
            }
            Step::Agent(calls) => self.call(calls, &mut before_file_tools),
            Step::Interrupted(script) => self.interrupt(script),
            Step::Kill(victims) => {
                self.kill(*victims, &self.world.processes());
                None
            }
            Step::Undo { of, force, kill } => return self.undo(number, *of, *force, *kill),
        };
        let before = self.look();
        if id.is_some() && !self.has_room() {
            let made = self.state.workspace.0.values().filter(|it| it.is_file() && !it.content.is_empty());
            self.made_when_full
                .extend(made.filter(|it| !before.workspace.has_content(it)).map(|it| it.content.clone()));
        }
        self.note(number, id, before, before_file_tools);
        Ok(())
    }

    /// Takes new snapshots, and gives the last ones.
    fn look(&mut self) -> State {
        let workspace = Snapshot::of(&self.world.workspace);
        let named = workspace.0.keys().filter(|path| path.contains(".env"));
        let secrets = named.filter_map(|path| self.world.workspace.join(path).metadata().ok());
        self.secrets.extend(secrets.map(|found| identity(&found)));
        std::mem::replace(&mut self.state, State { workspace, backups: Snapshot::of(&self.world.home.join("backups")) })
    }

    fn note(&mut self, number: usize, id: Option<String>, before: State, before_file_tools: Vec<Snapshot>) {
        if let Some(id) = id.filter(|_| !before.workspace.differences(&self.state.workspace).is_empty()) {
            self.changes.insert(number, Change { id, before, before_file_tools, after: self.state.clone() });
        }
    }

    /// On a full disk, a session may fail to open.
    fn session(&mut self) -> Option<&Session<'a>> {
        self.session = self.session.take().or_else(|| self.world.try_open(self.world.request(EVERY_TOOL)).ok());
        self.session.as_ref()
    }

    fn call(&mut self, calls: &[(&str, Value)], before_file_tools: &mut Vec<Snapshot>) -> Option<String> {
        let workspace = &self.world.workspace;
        self.session.take_if(|_| calls.len() > 1);
        let (session, mut id) = (self.session()?, String::new());
        for (tool, mut arguments) in calls.iter().cloned() {
            if let Some(Value::String(script)) = arguments.get_mut("command") {
                *script = format!("{DATES}; {script}");
            } else if calls.len() > 1 {
                before_file_tools.push(Snapshot::of(workspace));
            }
            id = session.try_call(tool, arguments).map(|reply| reply.call_id).unwrap_or_default();
        }
        Some(self.session.take_if(|_| calls.len() > 1).map_or(id, |session| session.info.id))
    }

    fn interrupt(&mut self, script: &str) -> Option<String> {
        let (world, known) = (self.world, self.sets());
        let call = world.start(self.session()?, "bash", json!({ "command": format!("{DATES}; {script}; sleep 600") }));
        eventually("the command has done its work", || world.count("sleep") > 0 || !call.is_waiting());
        self.kill(Victims::All, &world.processes());
        let is_new = |set: &Value| set["tool"] == "bash" && known.iter().all(|it| it["id"] != set["id"]);
        Some(self.sets().into_iter().find(is_new).map_or("none".to_owned(), |set| text(&set["id"])))
    }

    fn kill(&mut self, victims: Victims, workers: &[(Pid, String)]) {
        if victims != Victims::Workers {
            kill_process(self.world.daemon_pid(), Signal::KILL).unwrap();
        }
        if victims != Victims::Daemon {
            workers.iter().for_each(|(pid, _)| _ = kill_process(*pid, Signal::KILL));
        }
        eventually("the workers have ended", || !workers.iter().any(|(pid, _)| is_running(*pid)));
        if victims != Victims::Workers {
            self.session = None;
            self.world.stop_daemon(Signal::KILL);
            self.world.start_daemon();
        }
    }

    fn undo(&mut self, number: usize, of: usize, force: bool, kill: Option<(Victims, usize)>) -> Result<(), Fault> {
        let Some(change) = self.changes.remove(&of) else { return Ok(()) };
        let was_sound = self.fsck().is_ok();
        let mut is_done = false;
        if let Some((victims, events)) = kill {
            self.kill_undo(&change, force, victims, events);
            let start = self.look();
            self.judge(&change, &start, force, |undo| undo.check_harmless())?;
            is_done = self.sets().iter().any(|set| set["tool"] == "undo" && set["subject"] == change.id.as_str());
            self.outcomes.extend(is_done.then_some("killed"));
        }

        // After a kill, this finishes the work.
        let said = self.world.changes(&format!("undo {}{}", change.id, if force { " --force" } else { "" }));
        let start = self.look();
        let with_answer = |(what, place): Fault| (what, format!("{place}\n  it said: {said}"));
        let (has_room, unclaimed) = (self.has_room(), self.unclaimed());
        self.judge(&change, &start, force, |undo| match (said["done"] == true, said["incomplete"] == true) {
            (true, true) if !force => Err(("an undo that was not forced did only a part", String::new())),
            (true, true) => undo.check_harmless(),
            (true, false) => undo.check_harmless().and(undo.check_restored(&unclaimed)),
            (false, _) if is_done && said["done"].is_null() && has_room => {
                undo.check_unchanged().and(undo.check_restored(&unclaimed))
            }
            (false, _) if has_room && unclaimed.is_empty() => undo.check_unchanged().and(undo.check_had_reason()),
            (false, _) => undo.check_unchanged(),
        })
        .map_err(with_answer)?;
        if was_sound && (said["done"] == true || is_done && has_room) {
            self.fsck().map_err(|said| with_answer(("an undo broke the repository", said)))?;
        }

        self.outcomes.push(match (said["done"] == true, force) {
            (true, false) => "done",
            (true, true) => "forced",
            (false, _) => "refused",
        });
        if said["done"] == true {
            self.note(number, Some(text(&said["changes"]["id"])), start, Vec::new());
        } else if said["done"] == false && !is_done {
            self.changes.insert(of, change);
        }
        Ok(())
    }

    fn kill_undo(&mut self, change: &Change, force: bool, victims: Victims, mut events: usize) {
        let inotify = Inotify::init(InitFlags::IN_CLOEXEC).unwrap();
        let dirs = self.state.workspace.0.iter().filter(|(_, node)| node.is_dir()).map(|(path, _)| path.as_str());
        let changes = AddWatchFlags::IN_ALL_EVENTS
            - (AddWatchFlags::IN_ACCESS | AddWatchFlags::IN_OPEN | AddWatchFlags::IN_CLOSE_NOWRITE);
        for dir in dirs.chain([""]) {
            inotify.add_watch(&self.world.workspace.join(dir), changes).unwrap();
        }
        // This starts the workers that the undo will use.
        self.world.palier(&["undo", "--dry-run", &change.id]);
        let workers = self.world.processes();
        let mut command = self.world.command(&self.world.binary);
        command.args(["undo", &change.id]).args(force.then_some("--force"));
        let mut undo = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        while events > 0 && undo.try_wait().unwrap().is_none() {
            if poll(&mut [PollFd::new(inotify.as_fd(), PollFlags::POLLIN)], 10u8).unwrap() > 0 {
                events = events.saturating_sub(inotify.read_events().unwrap().len());
            }
        }
        self.kill(victims, &workers);
        undo.wait().unwrap();
    }

    fn judge(
        &self,
        change: &Change,
        start: &State,
        force: bool,
        check: impl FnOnce(&Undo) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let is_stored = |content: &[u8]| {
            let path = self.world.dirs.state.join("undo.db");
            let store = rusqlite::Connection::open_with_flags(path, rusqlite::OpenFlags::SQLITE_OPEN_READ_ONLY);
            store.unwrap().prepare("SELECT 1 FROM blobs WHERE hash = ?").unwrap().exists([Hash::of(content).0]).unwrap()
        };
        check(&Undo {
            change,
            start,
            end: &self.state,
            force,
            secrets: &self.secrets,
            made_when_full: &self.made_when_full,
            is_supervised: self.world.setup.listener,
            is_stored: &is_stored,
        })
    }

    fn has_room(&self) -> bool {
        !self.world.exists("../filler")
    }

    fn sets(&self) -> Vec<Value> {
        self.world.changes("diff --list").as_array().cloned().unwrap_or_default()
    }

    /// The paths that have changed with no event, as through a new hard link in a directory that is not stored.
    fn unclaimed(&self) -> HashSet<String> {
        let sets = self.sets().into_iter().filter(|set| set["tool"] == "rescan");
        let changes = sets.map(|set| self.world.changes(&format!("diff {}", text(&set["id"])))["changes"].take());
        changes.flat_map(|all| all.as_array().cloned().unwrap_or_default()).map(|it| text(&it["path"])).collect()
    }

    fn fsck(&self) -> Result<(), String> {
        let output = self.world.command("git").args(["fsck", "--no-dangling"]).output().unwrap();
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        if output.status.success() { Ok(()) } else { Err(said) }
    }
}

impl Drop for Run<'_> {
    /// An ordinary user could not remove the scratch directory otherwise.
    fn drop(&mut self) {
        _ = self.world.command("chmod").args(["-R", "u+rwx", ".", "../backups"]).output();
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}
