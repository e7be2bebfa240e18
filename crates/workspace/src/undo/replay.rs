//! Carrying out a list of changes, so that each path is at every moment wholly old or wholly new.
//!
//! A new file is written beside its place and then exchanged with the old one. Only then, out of any editor's way, is
//! the old one compared with what was stored. If someone has just saved it, the two are exchanged back.

use std::{
    collections::BTreeSet,
    ffi::{OsStr, OsString},
    fs,
    io::{
        self,
        ErrorKind::{DirectoryNotEmpty, StorageFull},
        Write,
    },
    os::{
        fd::{AsFd, AsRawFd},
        unix::ffi::OsStrExt,
    },
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
    fcntl::{OFlag, RenameFlags, renameat, renameat2},
    sys::stat::{Mode, fchmod, mkdirat},
    unistd::{UnlinkatFlags, symlinkat, unlinkat},
};
use palier_types::{Delta, Deltas, Hash, MAX_STORED_BYTES, State, UndoStore, Why, compose, words};
use serde::{Deserialize, Serialize};

use super::{
    Order, Purpose, Saver, StateReader,
    contents::Contents,
    moves::Move,
    opener::PathOpener,
    plan::{Action, Step, plan},
    state_reader::At,
};
use crate::{
    Workspace,
    guard::file_name,
    modes, path_bytes,
    rewrite::Existing,
    sys::{self, Kind},
};

/// Up to this many files are synced one by one. For more, syncing the file system once is quicker.
const SYNCED_SINGLY: usize = 64;

/// How a replay went.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Replayed {
    /// Whether it was carried out. If not, nothing was changed.
    pub done: bool,
    /// What it changed, or would.
    pub deltas: Deltas,
    /// Where something other than expected was found.
    #[serde(with = "path_bytes::list")]
    pub conflicts: Vec<PathBuf>,
    /// The harm that it would have done, in whole sentences.
    pub objections: Vec<Remark>,
    /// What can never be done.
    pub skipped: Vec<Remark>,
    /// What went wrong.
    pub failed: Vec<Remark>,
    /// What was in the way and could not be stored, under its new name.
    #[serde(with = "path_bytes::list")]
    pub moved_aside: Vec<PathBuf>,
}

impl Replayed {
    /// Why it was not carried out, if that was for more than conflicts.
    pub fn objection(&self) -> Option<String> {
        let sentences = Vec::from_iter(self.objections.iter().take(words::NAMED).map(|remark| &*remark.why));
        (!sentences.is_empty()).then(|| sentences.join(" "))
    }
}

/// Why a path was left as it is.
#[derive(Debug, Serialize, Deserialize)]
pub struct Remark {
    #[serde(with = "path_bytes")]
    pub path: PathBuf,
    pub why: String,
}

/// Carries out `order`. What it replaces is stored first, and a conflict that is not forced stops it before it starts.
pub fn replay(workspace: &Workspace, store: &dyn UndoStore, mut order: Order) -> io::Result<Replayed> {
    let notable = workspace.notable_entries();
    let saver = (!order.dry_run).then(|| Saver::new(store));
    let mut opener = PathOpener::new(StateReader::new(workspace, &notable, store), saver);
    let plan = plan(&mut opener, &mut order)?;
    let remarks = |all: Vec<_>| all.into_iter().map(|(path, why)| Remark { path, why }).collect();
    let mut outcome = Replayed {
        done: !order.dry_run && plan.objections.is_empty() && (order.force || plan.conflicts.is_empty()),
        conflicts: plan.conflicts,
        objections: remarks(plan.objections),
        skipped: remarks(plan.skipped),
        failed: remarks(plan.blocked),
        ..Replayed::default()
    };
    let mut moves = plan.moves;
    if !outcome.done {
        let later = plan.after_moves.into_iter().map(|step| step.delta).chain(moves.iter().map(Move::arrival));
        outcome.deltas = net_effect(moves.iter().map(Move::departure).collect(), plan.steps, later.collect());
        return Ok(outcome);
    }
    opener.flush()?;

    // A directory is made before what it holds, and removed after. So is a git object, for what refers to it.
    let removes = |step: &&Step| step.delta.new == State::Absent || step.delta.old.is_dir() && !step.delta.new.is_dir();
    let (mut removals, mut others): (Vec<_>, Vec<_>) = plan.steps.iter().partition(removes);
    let is_needed_by_none = |step: &&Step| {
        !step.delta.old.is_dir() && !step.delta.new.is_dir() && !step.delta.path.iter().any(|name| name == "objects")
    };
    [&mut removals, &mut others].into_iter().for_each(|steps| steps.sort_by_cached_key(is_needed_by_none));
    let wanted = others.iter().map(|step| &step.delta.new);
    let contents =
        Contents::new(wanted.filter_map(|new| if let State::File { hash, .. } = new { Some(hash) } else { None }));
    let syncs_each = others.len() <= SYNCED_SINGLY;
    let mut writer = Writer { opener, order: &order, contents, syncs_each, moved_aside: Vec::new() };
    let mut is_done = |delta: &Delta, result: io::Result<()>| {
        let remark = |why: String| Remark { path: delta.path.clone(), why };
        match &result {
            Ok(()) => {}
            Err(error) if error.kind() == DirectoryNotEmpty => {
                outcome.skipped.push(remark("it holds other files, so it stays".to_owned()));
            }
            Err(error) => outcome.failed.push(remark(error.to_string())),
        }
        result.is_ok()
    };
    // What lies inside another is lifted before it, and put after it.
    moves.sort_by(|a, b| b.from.cmp(&a.from));
    moves.retain(|each| is_done(&each.departure(), writer.lift(each)));
    let taken = writer.take_all(others, removals).into_iter();
    let left = taken.filter_map(|(step, taken)| (!is_done(&step.delta, taken)).then(|| step.delta.path.clone()));
    let left = BTreeSet::from_iter(left);
    moves.sort_by(|a, b| a.to.cmp(&b.to));
    let mut later = Vec::new();
    for each in &moves {
        let has_arrived = is_done(&each.arrival(), writer.put(each));
        later.push(if has_arrived { each.arrival() } else { each.departure().reversed() });
    }
    later.extend(plan.after_moves.iter().filter(|it| is_done(&it.delta, writer.take(it))).map(|it| it.delta.clone()));
    let earlier = Vec::from_iter(moves.iter().map(Move::departure));
    outcome.moved_aside = std::mem::take(&mut writer.moved_aside);
    let is_taken = |step: &Step| !left.contains(&step.delta.path);
    let taken = plan.steps.iter().filter(|step| is_taken(step)).map(|step| &step.delta);
    writer.sync(taken.chain(&earlier).chain(&later))?;
    let mut steps = plan.steps;
    steps.retain(is_taken);
    Ok(Replayed { deltas: net_effect(earlier, steps, later), ..outcome })
}

/// What very many `steps` come to, with the few changes that are `earlier` and `later`. Each step has a path of its own,
/// so only those that share it with one of the few are composed.
fn net_effect(earlier: Vec<Delta>, mut steps: Vec<Step>, later: Vec<Delta>) -> Deltas {
    let shared = BTreeSet::from_iter(earlier.iter().chain(&later).map(|delta| delta.path.clone()));
    let between = steps.extract_if(.., |step| shared.contains(&step.delta.path)).map(|step| step.delta);
    let composed = compose(earlier.into_iter().chain(between).chain(later));
    // They give up their memory as they are packed, or this would be the peak of a large undo.
    steps.reverse();
    let alone = std::iter::from_fn(|| {
        steps.shrink_to(steps.len().next_multiple_of(4096));
        steps.pop().map(|step| step.delta)
    });
    alone.filter(|delta| !delta.old.is_like(&delta.new)).chain(composed).collect()
}

/// The name beside `path` under which the replay `id` prepares it.
pub(super) fn draft_name(id: &str, path: &Path) -> OsString {
    let hash = blake3::Hasher::new().update(id.as_bytes()).update(file_name(path).as_bytes()).finalize();
    format!(".palier-{}.tmp", &hash.to_hex()[..16]).into()
}

pub(super) struct Writer<'a> {
    pub opener: PathOpener<'a>,
    pub order: &'a Order,
    pub contents: Contents<'a>,
    pub syncs_each: bool,
    pub moved_aside: Vec<PathBuf>,
}

impl Writer<'_> {
    /// Makes what was done survive a power cut, before the store says that it was done. It ends the writer,
    /// which has borrowed from the plan.
    fn sync<'d>(self, done: impl Iterator<Item = &'d Delta>) -> io::Result<()> {
        let open = |dir: &Path| sys::open_file(nix::fcntl::AT_FDCWD, dir, OFlag::O_DIRECTORY);
        let dirs = done.filter_map(|delta| delta.path.parent()).collect::<BTreeSet<_>>();
        if !self.syncs_each || dirs.len() > SYNCED_SINGLY {
            return Ok(nix::unistd::syncfs(open(self.opener.state_reader.workspace.path())?)?);
        }
        // Some have been removed, and that of a granted file is out of reach.
        dirs.iter().filter_map(|dir| open(dir).ok()).try_for_each(|dir| dir.sync_all())
    }

    /// Takes the `removals` last and in reverse, unless the disk is full and they must make room for the `others`.
    ///
    /// Git's files keep their order, and after one has failed the rest are left. Otherwise an object could go while a
    /// reference still needs it.
    fn take_all<'s>(&mut self, others: Vec<&'s Step>, removals: Vec<&'s Step>) -> Vec<(&'s Step, io::Result<()>)> {
        let mut has_git_failed = false;
        let mut take = |step: &'s Step, is_last_try: bool| {
            if has_git_failed && step.delta.is_in_git() {
                return (step, Err(io::Error::other("another change to git's files failed, so it was left")));
            }
            let taken = match self.take(step) {
                Err(error) if is_last_try && error.kind() == StorageFull => {
                    self.take_in_place(step).unwrap_or(Err(error))
                }
                taken => taken,
            };
            let is_final =
                |error: &io::Error| error.kind() != DirectoryNotEmpty && (is_last_try || error.kind() != StorageFull);
            has_git_failed |= step.delta.is_in_git() && taken.as_ref().is_err_and(is_final);
            (step, taken)
        };
        let has_room = |(_, taken): &(_, io::Result<()>)| !taken.as_ref().is_err_and(|it| it.kind() == StorageFull);
        let mut all = Vec::from_iter(others.iter().map(|step| take(step, false)).take_while(has_room));
        let postponed = &others[all.len()..];
        let is_git_postponed = postponed.iter().any(|step| step.delta.is_in_git());
        let (late, early): (Vec<_>, Vec<_>) =
            removals.into_iter().rev().partition(|step| is_git_postponed && step.delta.is_in_git());
        all.extend(early.iter().chain(postponed).chain(&late).map(|step| take(step, true)));
        all
    }

    /// Rewrites a file when there is no room for a second copy, perhaps because this very file has grown.
    fn take_in_place(&mut self, Step { delta, stat, .. }: &Step) -> Option<io::Result<()>> {
        let (State::File { hash: old, .. }, State::File { hash: new, mode, .. }) = (&delta.old, &delta.new) else {
            return None;
        };
        let may_rewrite = self.order.purpose == Purpose::Undo && stat.as_ref().is_some_and(|stat| !stat.linked);
        may_rewrite.then(|| {
            let dir = self.opener.parent(&delta.path)?;
            self.rewrite(At::new(&dir, &delta.path), *old, *new, *mode)
        })
    }

    fn take(&mut self, step: &Step) -> io::Result<()> {
        let Delta { path, old, new, .. } = &step.delta;
        let dir = self.opener.parent(path)?;
        let at = At::new(&dir, path);
        match (&step.action, old, new) {
            (Action::Replace, State::Dir { .. }, State::Dir { mode }) => self.opener.modes.set_at_last(path, *mode),
            (Action::Rewrite, State::File { hash, .. }, State::File { hash: wanted, mode, .. }) => {
                self.rewrite(at, *hash, *wanted, *mode)
            }
            (Action::MoveAside, ..) => self.clear(at, old).and_then(|()| self.make(at, new)),
            (Action::Discard, ..) => discard(at).and_then(|()| self.make(at, new)),
            (Action::Replace, State::Absent, _) => self.make(at, new),
            (Action::Replace, State::Dir { .. }, State::Absent) if self.order.purpose != Purpose::Protect => {
                Ok(unlinkat(&dir, at.name, UnlinkatFlags::RemoveDir)?)
            }
            (Action::Replace, State::Dir { .. }, State::Absent) => self.clear(at, old),
            (Action::Replace, State::Dir { .. }, _) => self.replace_dir(at, old, new),
            (Action::Replace | Action::Rewrite, ..) => self.exchange(at, step),
        }
    }

    pub(super) fn rewrite(&self, at: At, old: Hash, new: Hash, mode: u32) -> io::Result<()> {
        if old != new {
            let file = modes::while_open(at.dir, at.name, || Ok(sys::open_file(at.dir, at.name, OFlag::O_RDWR)?))?;
            let existing = Existing::lock(file, MAX_STORED_BYTES)?;
            match Hash::of(&existing.bytes) {
                found if found == old => existing.rewrite(&self.opener.state_reader.store.load(new)?)?,
                // Another of its names has been dealt with.
                found if found == new => {}
                _ => return Err(overtaken()),
            }
        }
        modes::set(at.dir, at.name, mode)
    }

    /// Puts `state` where nothing is.
    fn make(&mut self, at: At, state: &State) -> io::Result<()> {
        if *state == State::Absent {
            return Ok(());
        }
        let draft = self.draft(at, state)?;
        if let Err(errno) = sys::rename_new(at.dir, &draft, at.dir, at.name) {
            _ = remove(at.dir, &draft);
            return Err(if errno == Errno::EEXIST { overtaken() } else { errno.into() });
        }
        self.finish(at, state)
    }

    /// Puts a file or a link in a directory's place, with no moment at which neither is there.
    fn replace_dir(&mut self, at: At, old: &State, new: &State) -> io::Result<()> {
        let draft = self.draft(at, new)?;
        match renameat2(at.dir, at.name, at.dir, &*draft, RenameFlags::RENAME_EXCHANGE) {
            Ok(()) => self.clear(At { name: &draft, ..at }, old),
            // Network file systems cannot exchange.
            Err(Errno::EINVAL) => {
                remove(at.dir, &draft).and_then(|()| self.clear(at, old)).and_then(|()| self.make(at, new))
            }
            Err(errno) => remove(at.dir, &draft).and(Err(errno.into())),
        }
    }

    /// Replaces or removes something other than a directory.
    fn exchange(&mut self, at: At, step: &Step) -> io::Result<()> {
        if at.stat().map(|stat| stat.mark()) != step.stat.as_ref().map(|stat| stat.mark()) {
            return Err(overtaken());
        }
        let Delta { old, new, .. } = &step.delta;
        let draft = self.draft(at, new)?;
        let is_as_stored = |name| {
            let at = At { name, ..at };
            at.stat()
                .is_some_and(|stat| stat.kind != Kind::Dir && self.opener.state_reader.see(at, &stat).state == *old)
        };
        if *new == State::Absent {
            sys::rename_new(at.dir, at.name, at.dir, &draft)?;
            if is_as_stored(&draft) {
                return remove(at.dir, &draft);
            }
            if sys::rename_new(at.dir, &draft, at.dir, at.name).is_err() {
                self.move_aside(At { name: &draft, ..at }, old)?;
            }
            return Err(overtaken());
        }
        let swap = || renameat2(at.dir, at.name, at.dir, &*draft, RenameFlags::RENAME_EXCHANGE);
        match swap() {
            Ok(()) if is_as_stored(&draft) => remove(at.dir, &draft)?,
            Ok(()) => {
                swap()?;
                // It may have been saved once more in that instant.
                let ours = At { name: &draft, ..at };
                match ours.stat().is_some_and(|stat| {
                    stat.kind == Kind::Dir || self.opener.state_reader.see(ours, &stat).state == *new
                }) {
                    true => remove(at.dir, &draft)?,
                    false => self.move_aside(ours, new)?,
                }
                return Err(overtaken());
            }
            // Network file systems cannot exchange.
            Err(Errno::EINVAL) if is_as_stored(at.name) => {
                new.is_dir().then(|| remove(at.dir, at.name)).transpose()?;
                renameat(at.dir, &*draft, at.dir, at.name)?;
            }
            Err(errno) => return remove(at.dir, &draft).and(Err(errno.into())),
        }
        self.finish(at, new)
    }

    /// Makes `state` beside its place, and gives its name.
    fn draft(&mut self, at: At, state: &State) -> io::Result<OsString> {
        let name = draft_name(&self.order.id, at.path);
        let made = match state {
            State::File { hash, mode, .. } => {
                self.contents.get(self.opener.state_reader.store, *hash).and_then(|content| {
                    let mut file = sys::create_file(at.dir, &name)?;
                    fchmod(&file, Mode::from_bits_truncate(*mode) - Mode::S_ISUID)?;
                    file.write_all(&content)?;
                    if self.syncs_each { file.sync_data() } else { Ok(()) }
                })
            }
            State::Dir { mode } => mkdirat(at.dir, &*name, Mode::from_bits_truncate(*mode))
                .map_err(io::Error::from)
                .and_then(|()| modes::set(at.dir, &name, *mode)),
            State::Link(target) => symlinkat(target, at.dir, &*name).map_err(io::Error::from),
            State::Absent | State::LeftOut { .. } => Ok(()),
        };
        made.inspect_err(|_| _ = remove(at.dir, &name)).map(|()| name.clone())
    }

    fn finish(&mut self, at: At, state: &State) -> io::Result<()> {
        if let State::Dir { mode } = state { self.opener.modes.set_at_last(at.path, *mode) } else { Ok(()) }
    }

    /// Frees a name without losing anything.
    pub(super) fn clear(&mut self, at: At, state: &State) -> io::Result<()> {
        unlinkat(at.dir, at.name, UnlinkatFlags::RemoveDir).or_else(|_| self.move_aside(at, state))
    }

    pub(super) fn move_aside(&mut self, at: At, state: &State) -> io::Result<()> {
        // A name that starts with `.env.` keeps it a secret, whichever name or pattern made it one before.
        let mut name = OsString::from(if state.left_out() == Some(Why::Secret) { ".env." } else { "" });
        name.push(file_name(at.path));
        self.moved_aside.push(at.path.with_file_name(sys::set_aside(at.dir, at.name, &name)?));
        Ok(())
    }
}

pub(super) fn overtaken() -> io::Error {
    io::Error::other("another program changed it at that very moment, so it was left")
}

/// Removes a file, a link or an empty directory.
pub(super) fn remove(dir: impl AsFd, name: &OsStr) -> io::Result<()> {
    match unlinkat(&dir, name, UnlinkatFlags::NoRemoveDir) {
        Err(Errno::EISDIR) => Ok(unlinkat(&dir, name, UnlinkatFlags::RemoveDir)?),
        removed => Ok(removed?),
    }
}

fn discard(at: At) -> io::Result<()> {
    match remove(at.dir, at.name) {
        // By the directory's handle, so that no link above it is followed. This follows none beneath.
        Err(error) if error.kind() == DirectoryNotEmpty => {
            fs::remove_dir_all(Path::new(&format!("/proc/self/fd/{}", at.dir.as_raw_fd())).join(at.name))
        }
        removed => removed,
    }
}
