//! Moving back what is not stored. It is known by its mark, which a rename keeps.
//!
//! Everything is first lifted to a temporary name, and put in its place once the other changes have been made. So it
//! does not matter whether one thing lies in another, or in another's place.

use std::{
    collections::{HashMap, HashSet},
    io,
    path::{Path, PathBuf},
};

use nix::errno::Errno;
use palier_types::{Delta, Mark, State, Why};

use super::{
    opener::PathOpener,
    replay::{Writer, draft_name},
    state_reader::At,
};
use crate::{
    guard::file_name,
    modes,
    sys::{self, Kind, Stat},
};

/// Something that is not stored, and is to be renamed.
pub struct Move {
    pub from: PathBuf,
    pub to: PathBuf,
    /// The directory in which it waits. Nothing changes that, so it is there all along.
    pub waits_in: PathBuf,
    pub why: Why,
    pub mark: Mark,
    /// Whether it is another file than the one that was moved there.
    pub is_disputed: bool,
}

impl Move {
    pub fn departure(&self) -> Delta {
        Delta::new(&self.from, State::LeftOut { why: self.why, mark: self.mark }, State::Absent)
    }

    pub fn arrival(&self) -> Delta {
        Delta { path: self.to.clone(), ..self.departure().reversed() }
    }
}

/// What a list of changes would move.
#[derive(Default)]
pub struct Found {
    /// Sorted by where they go.
    pub moves: Vec<Move>,
    /// The two ends of each move whose source is no longer there.
    pub missing: Vec<(PathBuf, PathBuf)>,
}

/// Finds what `deltas` want back, among what they would remove.
pub fn find(opener: &mut PathOpener, deltas: &[&Delta]) -> Found {
    let mut wanted = HashMap::new();
    for delta in deltas {
        if let State::LeftOut { why, mark: mark @ [1..=u64::MAX, ..] } = delta.new
            && why != Why::NoRoom
            && !marks_at(opener, &delta.path).is_some_and(|(_, marks)| marks.contains(&mark))
        {
            wanted.insert(mark, (&*delta.path, why));
        }
    }
    let mut found = Vec::new();
    let going = || deltas.iter().filter(|delta| delta.old != State::Absent && !is_mode_only(delta));
    let mut unstored_dirs = Vec::new();
    for delta in going() {
        let Some((stat, marks)) = (!wanted.is_empty()).then(|| marks_at(opener, &delta.path)).flatten() else {
            continue;
        };
        let place = marks.iter().find_map(|mark| wanted.remove(mark));
        found.extend(place.map(|place| (delta.path.clone(), place, marks[0], false)));
        unstored_dirs.extend((stat.kind == Kind::Dir && delta.old.left_out().is_some()).then_some(&delta.path));
    }
    // No record lists what such a directory holds.
    for dir in unstored_dirs {
        for (path, _) in (!wanted.is_empty()).then(|| sys::walk(dir).ok()).flatten().into_iter().flatten().skip(1) {
            let Some((_, marks)) = marks_at(opener, &path) else { continue };
            found.extend(marks.iter().find_map(|mark| wanted.remove(mark)).map(|place| (path, place, marks[0], false)));
        }
    }
    // Undoing a later call makes things anew, so what is at the new name may no longer have the mark.
    let changed: HashSet<_> = deltas.iter().map(|delta| &*delta.path).collect();
    let taken: HashSet<_> = found.iter().map(|(from, ..)| from.clone()).collect();
    for delta in going().filter(|delta| !taken.contains(&delta.path)) {
        if let Some(mark) = delta.old.mark().filter(|mark| wanted.contains_key(mark))
            && let Some((stat, marks)) = marks_at(opener, &delta.path)
        {
            let has_only_recorded = |all: Vec<(PathBuf, Kind)>| all.iter().all(|(path, _)| changed.contains(&**path));
            let is_disputed = stat.kind != Kind::Dir || !sys::walk(&delta.path).is_ok_and(has_only_recorded);
            found.extend(wanted.remove(&mark).map(|place| (delta.path.clone(), place, marks[0], is_disputed)));
        }
    }

    // What was taken out of a directory that had been renamed belongs under that directory's old name.
    let places: HashMap<PathBuf, &Path> = found.iter().map(|(from, (to, _), ..)| (from.clone(), *to)).collect();
    let targets: HashSet<&Path> = places.values().copied().collect();
    let into_move = |(from, (to, why), mark, is_disputed): (PathBuf, (&Path, Why), Mark, bool)| {
        let mut renamed = to.ancestors().skip(1).filter(|dir| !targets.contains(dir));
        let to = &renamed.find_map(|dir| Some(rebase(to, dir, places.get(dir)?))).unwrap_or(to.to_owned());
        let is_still = |dir: &&Path| from.starts_with(dir) && dir.ancestors().all(|it| !is_replaced(deltas, it));
        let waits_in = to.ancestors().skip(1).find(is_still).unwrap_or(to).to_owned();
        Move { from, to: to.to_owned(), waits_in, why, mark, is_disputed }
    };
    let mut moves: Vec<_> = found.into_iter().map(into_move).collect();
    moves.sort_by(|a, b| a.to.cmp(&b.to));
    let ends = |delta: &&Delta| Some((delta.path.clone(), wanted.get(&delta.old.mark()?)?.0.to_owned()));
    Found { moves, missing: going().filter_map(ends).collect() }
}

/// Whether `deltas`, which are sorted, do more to a directory than set its mode.
fn is_replaced(deltas: &[&Delta], dir: &Path) -> bool {
    deltas.binary_search_by(|it| (*it.path).cmp(dir)).is_ok_and(|at| !is_mode_only(deltas[at]))
}

fn is_mode_only(delta: &Delta) -> bool {
    matches!((&delta.old, &delta.new), (State::Dir { .. }, State::Dir { .. }))
}

/// What `path` comes to be when the directory `from` is renamed to `to`.
pub fn rebase(path: &Path, from: &Path, to: &Path) -> PathBuf {
    to.iter().chain(path.iter().skip(from.iter().count())).collect()
}

/// The marks by which what is at a path may have been recorded. Older records lack a directory's time of birth.
pub fn marks_at(opener: &mut PathOpener, path: &Path) -> Option<(Stat, [Mark; 2])> {
    let (dir, stat) = opener.find(path).ok()??;
    Some((stat, [At::new(&dir, path).mark(&stat), stat.mark()]))
}

impl Writer<'_> {
    /// Gives the thing its temporary name.
    pub(super) fn lift(&mut self, of: &Move) -> io::Result<()> {
        if marks_at(&mut self.opener, &of.from).is_none_or(|(_, marks)| marks[0] != of.mark) {
            return Err(super::replay::overtaken());
        }
        self.rename(&of.from, &self.waiting_place(&of.waits_in, &of.to, of.why))
    }

    /// Takes the thing from there to its place. What is still in the way is kept under another name.
    pub(super) fn put(&mut self, of: &Move) -> io::Result<()> {
        let waiting = self.waiting_place(&of.waits_in, &of.to, of.why);
        let put = self.opener.parent(&of.to).and_then(|dir| {
            let at = At::new(&dir, &of.to);
            at.stat().map_or(Ok(()), |stat| self.clear(at, &self.opener.state_reader.see(at, &stat).state))
        });
        put.and_then(|()| self.rename(&waiting, &of.to))
            .or_else(|error| self.rescue(&waiting, [&of.from], &of.arrival()).and(Err(error)))
    }

    /// After a crash, finishes or takes back the move that `arrival` stands for, if it was left waiting.
    pub(super) fn settle_move(&mut self, arrival: &Delta, intended: &[Delta]) -> io::Result<()> {
        let Some(why) = arrival.new.left_out() else { return Ok(()) };
        let mut places = arrival.path.ancestors().skip(1).map(|dir| self.waiting_place(dir, &arrival.path, why));
        let Some(waiting) = places.find(|place| sys::kind(place).is_some()) else { return Ok(()) };
        let from = intended.iter().find(|delta| delta.old == arrival.new).map(|delta| &delta.path);
        self.rescue(&waiting, [&arrival.path].into_iter().chain(from), arrival)
    }

    /// Renames what is waiting to the first of `places` that is free, or else to a name that a person will notice.
    fn rescue<'p>(
        &mut self,
        waiting: &Path,
        places: impl IntoIterator<Item = &'p PathBuf>,
        arrival: &Delta,
    ) -> io::Result<()> {
        if places.into_iter().any(|place| self.rename(waiting, place).is_ok()) {
            return Ok(());
        }
        let (dir, path) = (self.opener.parent(waiting)?, waiting.with_file_name(file_name(&arrival.path)));
        self.move_aside(At { name: file_name(waiting), ..At::new(&dir, &path) }, &arrival.new)
    }

    fn waiting_place(&self, dir: &Path, to: &Path, why: Why) -> PathBuf {
        // A name that starts with `.env.` keeps it a secret meanwhile.
        let mut name = std::ffi::OsString::from(if why == Why::Secret { ".env" } else { "" });
        name.push(draft_name(&format!("{} {}", self.order.id, to.display()), to));
        dir.join(name)
    }

    fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let (source, target) = (self.opener.parent(from)?, self.opener.parent(to)?);
        let rename = || sys::rename_new(&source, file_name(from), &target, file_name(to));
        match rename() {
            // A directory's `..` changes with its parent, so the directory itself must be writable.
            Err(Errno::EACCES) => modes::while_open(&source, file_name(from), || Ok(rename()?)),
            renamed => Ok(renamed?),
        }
    }
}
