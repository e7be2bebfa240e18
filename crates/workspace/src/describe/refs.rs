//! What has happened to `HEAD`, the branches, the tags and the stash.

use std::collections::{BTreeMap, BTreeSet};

use gix_hash::ObjectId;
use palier_types::{State, escape, words};

use super::{GitDir, objects::quote};
use crate::{limits::MAX_FILE_BYTES, sys};

const STASH: &str = "refs/stash";

/// What a reference holds.
#[derive(Clone, PartialEq)]
enum Target {
    Nothing,
    Object(ObjectId),
    Reference(String),
}

impl Target {
    fn parse(content: &[u8]) -> Option<Self> {
        match content.trim_ascii() {
            [] => Some(Self::Nothing),
            [b'r', b'e', b'f', b':', b' ', name @ ..] => Some(Self::Reference(str::from_utf8(name).ok()?.to_owned())),
            id => ObjectId::from_hex(id).ok().map(Self::Object),
        }
    }
}

impl std::fmt::Display for Target {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Nothing => out.write_str("nothing"),
            Self::Object(id) => id.to_hex_with_len(7).fmt(out),
            Self::Reference(name) => out.write_str(&spoken(name)),
        }
    }
}

impl<'a> GitDir<'a> {
    pub(super) fn head(&mut self) -> Vec<String> {
        let Some([old, new]) = self.targets("HEAD").filter(|[old, new]| old != new) else { return Vec::new() };
        vec![match (&old, &new) {
            (Target::Nothing, _) => format!("creates a git checkout of {new}"),
            (_, Target::Nothing) => "deletes git's HEAD".to_owned(),
            (_, Target::Reference(_)) => format!("switches to {new}"),
            (Target::Reference(_), _) => format!("detaches HEAD at {new}{}", self.reason("HEAD")),
            (Target::Object(_), _) => self.moved("HEAD", &old, &new),
        }]
    }

    pub(super) fn references(&mut self) -> Vec<String> {
        // A reference's own file overrides its line among the packed ones.
        let [mut before, mut after] = match self.contents("packed-refs") {
            Some(contents) => contents.map(|content| packed(&content)),
            None => {
                let now = packed(&sys::read_small(&self.path.join("packed-refs"), MAX_FILE_BYTES).unwrap_or_default());
                [now.clone(), now]
            }
        };
        for (name, _) in self.files("refs/") {
            let Some([old, new]) = self.targets(name) else { continue };
            // The packed ones may have been rewritten since, whereas the reflog is stored as it was.
            let old = if old == Target::Nothing { self.last_logged(name).unwrap_or(old) } else { old };
            before.extend((old != Target::Nothing).then(|| (name.to_owned(), old)));
            if new != Target::Nothing || !self.changes.contains_key("packed-refs") {
                after.insert(name.to_owned(), new);
            }
        }
        let has_stash_log = self.changes.contains_key("logs/refs/stash");
        let names: BTreeSet<_> = before.keys().chain(after.keys()).collect();
        let mut said = Vec::new();
        for name in names.into_iter().filter(|name| *name != STASH || !has_stash_log) {
            match [&before, &after].map(|all| all.get(name).unwrap_or(&Target::Nothing)) {
                [old, new] if old == new => {}
                [_, Target::Nothing] => said.push(format!("deletes {}", spoken(name))),
                [Target::Nothing, new] => {
                    said.push(format!("creates {}", spoken(name)));
                    said.extend(self.commits(name, new).map(|(commits, _)| commits));
                }
                [old, new] => said.push(self.moved(name, old, new)),
            }
        }
        said
    }

    /// The stash is a list, which git keeps in the reflog.
    pub(super) fn stash(&mut self) -> Vec<String> {
        let Some(logs) = self.contents("logs/refs/stash") else { return Vec::new() };
        let [old, new] = logs.map(|log| entries(&log));
        let only_in = |ours: &[(ObjectId, String)], theirs: &[(ObjectId, String)]| {
            let theirs: BTreeSet<_> = theirs.iter().map(|(id, _)| id).collect();
            words::some_of(ours.iter().filter(|(id, _)| !theirs.contains(id)).map(|(_, message)| quote(message)))
        };
        let dropped = only_in(&old, &new).map(|list| format!("drops {list} from the stash"));
        dropped.into_iter().chain(only_in(&new, &old).map(|list| format!("stashes {list}"))).collect()
    }

    /// A reflog that only grows, or goes with its reference, is not worth a word. Otherwise a way back is lost.
    pub(super) fn reflogs(&mut self) -> Vec<String> {
        let mut rewritten = Vec::new();
        for (log, delta) in self.files("logs/") {
            let name = &log["logs/".len()..];
            let goes_too = self
                .changes
                .get(name)
                .map_or(self.changes.contains_key("packed-refs"), |reference| reference.new == State::Absent);
            let is_routine = name == STASH || delta.new == State::Absent && goes_too;
            if !is_routine && self.contents(log).is_some_and(|[old, new]| !new.starts_with(&old)) {
                rewritten.push(spoken(name));
            }
        }
        Vec::from_iter(words::some_of(rewritten).map(|list| format!("removes entries from the reflog of {list}")))
    }

    fn targets(&mut self, name: &'a str) -> Option<[Target; 2]> {
        let [old, new] = self.contents(name)?.map(|content| Target::parse(&content));
        let targets = old.zip(new).map(Into::into);
        self.unread.extend(targets.is_none().then_some(name));
        targets
    }

    fn moved(&self, name: &str, old: &Target, new: &Target) -> String {
        match self.commits(name, new) {
            Some((commits, base)) if base == *old => commits,
            Some((commits, base)) => format!("moves {} from {old} to {base} and {commits}", spoken(name)),
            None => format!("moves {} from {old} to {new}{}", spoken(name), self.reason(name)),
        }
    }

    /// Tells of the new commits on a branch, if there are any, and gives what they follow.
    fn commits(&self, name: &str, tip: &Target) -> Option<(String, Target)> {
        let (Target::Object(tip), Some(branch)) =
            (tip, name.strip_prefix("refs/heads/").or(name.matches("HEAD").next()))
        else {
            return None;
        };
        let (subjects, base) = self.objects.leading_to(*tip);
        let commits = format!("commits {} on {}", words::some_of(subjects)?, escape::line(branch));
        Some((commits, base.map_or(Target::Nothing, Target::Object)))
    }

    /// The entries of a reference's reflog before and after, if that has changed.
    fn logged(&self, name: &str) -> Option<[Vec<(ObjectId, String)>; 2]> {
        let log = self.changes.get(&*format!("logs/{name}"))?;
        let load = |state: &State| state.blob().and_then(|hash| self.store.load(hash).ok()).unwrap_or_default();
        Some([&log.old, &log.new].map(|state| entries(&load(state))))
    }

    fn last_logged(&self, name: &str) -> Option<Target> {
        self.logged(name).and_then(|[old, _]| Some(Target::Object(old.last()?.0)))
    }

    /// What git gave as the reason for a move, in brackets. An undo gives none: it shortens the reflog.
    fn reason(&self, name: &str) -> String {
        let added = self.logged(name).and_then(|[old, new]| new.into_iter().skip(old.len()).next_back());
        added.map(|(_, message)| format!(" ({})", quote(&message))).unwrap_or_default()
    }
}

/// A reference as people speak of it.
fn spoken(name: &str) -> String {
    let kinds = [("refs/heads/", "branch "), ("refs/tags/", "tag "), ("refs/remotes/", "remote branch ")];
    let short = kinds.iter().find_map(|(prefix, kind)| Some(format!("{kind}{}", name.strip_prefix(prefix)?)));
    escape::line(short.as_deref().unwrap_or(name))
}

fn packed(content: &[u8]) -> BTreeMap<String, Target> {
    let reference = |line: &str| {
        let (id, name) = line.split_once(' ')?;
        Some((name.to_owned(), Target::Object(ObjectId::from_hex(id.as_bytes()).ok()?)))
    };
    String::from_utf8_lossy(content).lines().filter_map(reference).collect()
}

/// Where each entry of a reflog leads, and its message.
fn entries(log: &[u8]) -> Vec<(ObjectId, String)> {
    let entry = |line: &str| {
        let id = ObjectId::from_hex(line.split(' ').nth(1)?.as_bytes()).ok()?;
        Some((id, line.split_once('\t').unwrap_or_default().1.to_owned()))
    };
    String::from_utf8_lossy(log).lines().filter_map(entry).collect()
}
