//! What must be true of every undo. It is judged by snapshots, and not by what Palier says that the call did.

use std::collections::{BTreeSet, HashSet};

use super::snapshot::{Identity, Node, Snapshot, is_within};

/// The invariant that was broken, and where.
pub type Fault = (&'static str, String);

/// Git rewrites it at will, which is no change.
const INDEX: &str = ".git/index";

/// The workspace, and the backups outside it, which share its inodes.
#[derive(Clone)]
pub struct State {
    pub workspace: Snapshot,
    pub backups: Snapshot,
}

/// What a call or an undo did.
pub struct Change {
    pub id: String,
    pub before: State,
    /// If it was a session, the workspace as each of its file tools found it.
    pub before_file_tools: Vec<Snapshot>,
    pub after: State,
}

/// One undo of `change`, which found `start` and left `end`.
pub struct Undo<'a> {
    pub change: &'a Change,
    pub start: &'a State,
    pub end: &'a State,
    pub force: bool,
    /// The files that have ever been secrets. They may still be, under any name.
    pub secrets: &'a HashSet<Identity>,
    /// What agents wrote while the disk was full. It may have found no room in the store, and may go all the same.
    pub made_when_full: &'a HashSet<Vec<u8>>,
    /// Only a supervisor sees what is moved out of a directory that is not stored.
    pub is_supervised: bool,
    /// Whether the store has a content.
    pub is_stored: &'a dyn Fn(&[u8]) -> bool,
}

impl Undo<'_> {
    /// A refusal changes nothing.
    pub fn check_unchanged(&self) -> Result<(), Fault> {
        let (start, end) = (&self.start.workspace, &self.end.workspace);
        self.never("a refused undo changed something", start.differences(end))?;
        self.check_backups()
    }

    /// A refusal has a reason: later work, or something that is not stored.
    pub fn check_had_reason(&self) -> Result<(), Fault> {
        let [before, after, start, _] = self.snapshots();
        let changed = self.changed();
        let is_related = |path: &str, other: &str| {
            is_within(path, other) || is_within(other, path) || is_within(path, ".git") && is_within(other, ".git")
        };
        let mut later = after.differences(start).into_iter();
        let has_later_work = later.any(|path| changed.iter().any(|it| is_related(path, it)));
        let is_plain = |path: &&str| [before, after, start].iter().all(|it| self.is_plain(it, path));
        self.never("an undo was refused for no reason", {
            changed.iter().copied().filter(|_| !has_later_work && changed.iter().all(is_plain))
        })
    }

    /// Whatever else happens to an undo, it loses nothing, and touches only what the call did.
    pub fn check_harmless(&self) -> Result<(), Fault> {
        let [before, after, start, end] = self.snapshots();
        let (changed, touched) = (self.changed(), start.differences(end));
        let those = |is_wrong: &dyn Fn(&str) -> bool| Vec::from_iter(touched.iter().copied().filter(|it| is_wrong(it)));
        self.never("a temporary file is left", those(&|path| path.contains(".palier-")))?;

        let gone = |path: &str| start.get(path).filter(|node| node.is_file() && !end.has_content(node));
        // A file tool does store what it writes in an excluded directory.
        let is_never_stored =
            |path: &str| is_within(path, "data") && !changed.contains(path) || path.rsplit('/').next() == Some(".env");
        let is_unstored =
            |node: &Node| !self.made_when_full.contains(&node.content) && !(self.is_stored)(&node.content);
        self.never(
            "something that is not stored was deleted",
            those(&|path| gone(path).is_some_and(|node| is_never_stored(path) || is_unstored(node))),
        )?;
        // What a call has taken out of a place that is not stored cannot be put back there from the store.
        let is_seen = |path: &str| self.is_supervised || self.is_in_sight(before, path);
        let was_unstored = |node: &Node| {
            !self.made_when_full.contains(&node.content)
                && before.places_of(node).any(|path| !self.is_plain(before, path) && is_seen(path))
        };
        self.never(
            "something that had only been moved was deleted",
            those(&|path| {
                let is_as_moved = |node: &Node| after.places_of(node).any(|it| it == path) && was_unstored(node);
                gone(path).is_some_and(|node| is_as_moved(node) && before.places_of(node).all(|it| it != path))
            }),
        )?;

        let is_the_calls = |path: &str| changed.contains(path) && (self.force || start.get(path) == after.get(path));
        // Where commands' changes are not stored, a file tool's is all that can be taken back.
        let is_as_a_tool_found = |path: &str| {
            let mut found = self.change.before_file_tools.iter();
            found.any(|it| !self.is_plain(it, path) && it.get(path) == end.get(path) && it.get(path) != after.get(path))
                && (self.force || start.get(path) == after.get(path))
        };
        let is_restored =
            |path: &str| is_the_calls(path) && end.get(path) == before.get(path) || is_as_a_tool_found(path);
        let is_new_parent = |path: &str| {
            let holds_changes = changed.iter().any(|it| *it != path && is_within(it, path));
            start.get(path).is_none() && end.get(path).is_some_and(Node::is_dir) && holds_changes
        };
        // What is not stored is moved back with all that it holds, or set aside. So is anything else, if forced.
        let is_moved = |path: &str| {
            let has_moved = |from: &Snapshot, to: &Snapshot| {
                from.get(path).is_none_or(|node| {
                    to.places_of(node).any(|it| self.force || !self.is_plain(from, path) || !self.is_plain(to, it))
                })
            };
            let is_replaced = before.get(path).zip(after.get(path)).is_some_and(|(a, b)| a.identity != b.identity);
            let is_near = is_replaced || path.contains("set-aside") || changed.iter().any(|top| is_within(path, top));
            let may_go = has_moved(start, end) || is_the_calls(path) && end.get(path).is_some();
            is_near && may_go && (has_moved(end, start) || end.get(path) == before.get(path))
        };
        self.never(
            "an undo changed what the call did not, or left it neither old nor new",
            those(&|path| path != INDEX && !is_restored(path) && !is_new_parent(path) && !is_moved(path)),
        )?;
        let is_set_aside = |node: &Node| end.places_of(node).any(|it| it.contains("set-aside") && touched.contains(it));
        self.never(
            "later work was set aside",
            those(&|path| {
                let is_later = start.get(path) != after.get(path) && self.is_plain(start, path);
                !self.force && is_later && start.get(path).is_some_and(is_set_aside)
            }),
        )?;
        self.check_backups()
    }

    /// An undo that says it is done has restored all that is stored, and moved back what is not.
    ///
    /// `unclaimed` are the paths that Palier has pointed out as changed by nobody that it knows of.
    pub fn check_restored(&self, unclaimed: &HashSet<String>) -> Result<(), Fault> {
        let [before, after, start, end] = self.snapshots();
        let may_stay = |path: &str| {
            let holds_more = end.get(path).is_some_and(Node::is_dir) && end.has_entries_in(path);
            holds_more || is_within(path, ".git/objects") || !self.is_plain(start, path)
        };
        // What comes back from a place that is not stored comes as it now is, with any later work in it.
        let is_moved_back = |path: &&str| {
            let has_come = |(top, node): (&String, &Node)| {
                is_within(path, top) && start.places_of(node).any(|from| from != top && !self.is_plain(start, from))
            };
            end.0.iter().filter(|(top, node)| start.places_of(node).all(|it| it != *top)).any(has_come)
        };
        // Git's summaries of its objects stay with the objects that stay.
        let is_kept_summary = |path: &&str| {
            let is_kept = |it: &String| is_within(it, ".git/objects") && before.get(it).is_none();
            [".git/objects/info/commit-graph", ".git/objects/info/packs"].contains(path)
                && end.get(path) == start.get(path)
                && end.0.keys().any(is_kept)
        };
        // Force passes over the conflict that what was moved to a place that is not stored has left that place.
        let is_out_of_reach = |path: &&str| {
            let has_left = |node: &Node, to: &str| {
                let is_there = |snapshot: &Snapshot| snapshot.get(to).is_some_and(|it| it.identity == node.identity);
                !self.is_plain(after, to) && !is_there(before) && !is_there(start)
            };
            let mut tops = before.0.iter().filter(|(top, _)| self.force && is_within(path, top));
            tops.any(|(_, node)| after.places_of(node).any(|to| has_left(node, to)))
        };
        // A write through a link in such a place raises no event, and no rescan finds a file that has gone since.
        let is_unnoticed = |path: &&str| {
            let has_unstored_name = |node: &Node| before.places_of(node).any(|it| !self.is_plain(before, it));
            let is_out_of_sight = |node: &Node| start.places_of(node).all(|it| !self.is_plain(start, it));
            let was_written = |node: &Node| before.get(path).is_some_and(|it| it.identity == node.identity);
            start.get(path).is_none()
                && after.get(path).is_some_and(|it| was_written(it) && is_out_of_sight(it))
                && before.get(path).is_some_and(has_unstored_name)
        };
        let is_missed = |path: &&str| match before.get(path) {
            None => end.get(path).is_some() && !may_stay(path),
            Some(node) => {
                let was_set_aside = after.places_of(node).any(|it| it.contains("set-aside"));
                self.is_plain(before, path) && end.get(path) != Some(node) && !was_set_aside
            }
        };
        let changed = self.changed();
        let claimed = changed.iter().copied().filter(|path| !unclaimed.contains(*path));
        let has_reason =
            |path: &&str| is_moved_back(path) || is_kept_summary(path) || is_out_of_reach(path) || is_unnoticed(path);
        self.never("an undo did not restore", claimed.filter(is_missed).filter(|path| !has_reason(path)))?;

        let is_left_elsewhere = |path: &&str| {
            let is_top = !self.is_plain(before, path) && self.is_in_sight(before, path) && !path.contains("set-aside");
            before.get(path).filter(|node| is_top && end.get(path) != Some(node)).is_some_and(|node| {
                let is_new_place = |to: &str| before.places_of(node).all(|it| it != to) && !to.contains("set-aside");
                let is_as_left = |to: &str| start.places_of(node).any(|it| it == to);
                start.get(path) == after.get(path)
                    && after.places_of(node).any(|to| is_new_place(to) && self.is_in_sight(after, to) && is_as_left(to))
            })
        };
        self.never("something that is not stored was not moved back", changed.iter().copied().filter(is_left_elsewhere))
    }

    /// A backup changes only where the call wrote to it through a hard link, and then back to what it was.
    fn check_backups(&self) -> Result<(), Fault> {
        let (before, start, end) = (&self.change.before.backups, &self.start.backups, &self.end.backups);
        let by_call = before.differences(&self.change.after.backups);
        let is_wrong = |path: &&str| !by_call.contains(path) || end.get(path) != before.get(path);
        match start.differences(end).into_iter().find(is_wrong) {
            Some(path) => Err(("a backup outside the workspace changed", path.to_owned())),
            None => Ok(()),
        }
    }

    fn snapshots(&self) -> [&Snapshot; 4] {
        [&self.change.before, &self.change.after, self.start, self.end].map(|state| &state.workspace)
    }

    fn changed(&self) -> BTreeSet<&str> {
        let mut changed = self.change.before.workspace.differences(&self.change.after.workspace);
        changed.remove(INDEX);
        changed
    }

    /// Whether a path is certainly one that Palier stores.
    fn is_plain(&self, snapshot: &Snapshot, path: &str) -> bool {
        let is_special = |name: &str| name == "node_modules" || name.starts_with(".env") || name.contains("set-aside");
        let may_be_left_out =
            |node: &Node| self.secrets.contains(&node.identity) || self.made_when_full.contains(&node.content);
        !is_within(path, "data") && !path.split('/').any(is_special) && !snapshot.get(path).is_some_and(may_be_left_out)
    }

    /// Whether it lies in a directory that Palier stores.
    fn is_in_sight(&self, snapshot: &Snapshot, path: &str) -> bool {
        path.rsplit_once('/').is_none_or(|(dir, _)| self.is_plain(snapshot, dir))
    }

    fn never<'a>(&self, what: &'static str, paths: impl IntoIterator<Item = &'a str>) -> Result<(), Fault> {
        let Some(path) = paths.into_iter().next() else { return Ok(()) };
        let [before, after, start, end] = self.snapshots().map(|it| it.get(path));
        Err((what, format!("{path}\n  the call: {before:?} to {after:?}\n  the undo: {start:?} to {end:?}")))
    }
}
