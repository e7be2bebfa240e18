//! A change to one path, and lists of them.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{State, Why, path_bytes};

/// A change to one path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delta {
    /// Absolute, with no symlink above its last name.
    #[serde(with = "path_bytes")]
    pub path: PathBuf,
    pub old: State,
    pub new: State,
    /// Whether someone else changed the path meanwhile, so that replaying this would pass over their change.
    pub disputed: bool,
}

impl Delta {
    /// A change that nobody disputes.
    pub fn new(path: impl Into<PathBuf>, old: State, new: State) -> Self {
        Self { path: path.into(), old, new, disputed: false }
    }

    /// What a preview installs at `path`. The files are not stored, so the mark holds only how many it writes and
    /// removes. That of a real directory has zeros there.
    pub fn install(path: &Path, existed: bool, written: u64, removed: u64) -> Self {
        let state = |mark| State::LeftOut { why: Why::Rebuildable, mark };
        Self::new(path, if existed { state([0; 3]) } else { State::Absent }, state([0, written, removed]))
    }

    /// How many files it writes and removes, if it is an [install](Self::install).
    pub fn installed(&self) -> Option<(u64, u64)> {
        let State::LeftOut { why: Why::Rebuildable, mark: [0, written, removed] } = self.new else { return None };
        Some((written, removed)).filter(|counts| *counts != (0, 0))
    }

    /// The change that takes this one back.
    pub fn reversed(self) -> Self {
        Self { old: self.new, new: self.old, ..self }
    }

    /// Whether the path is one of git's own.
    pub fn is_in_git(&self) -> bool {
        self.path.iter().any(|name| name == ".git")
    }
}

/// The net effect of changes that are given oldest first, sorted by path.
pub fn compose(deltas: impl IntoIterator<Item = Delta>) -> Vec<Delta> {
    let mut all = Vec::from_iter(deltas);
    // Stable, so the changes to one path stay in order.
    all.sort_by(|a, b| a.path.cmp(&b.path));
    compose_grouped(all).collect()
}

/// The same, one at a time and in the order given, when the changes to each path come together.
pub fn compose_grouped(deltas: impl IntoIterator<Item = Delta>) -> impl Iterator<Item = Delta> {
    let mut deltas = deltas.into_iter().peekable();
    let next = move || {
        let mut so_far = deltas.next()?;
        while let Some(delta) = deltas.next_if(|delta| delta.path == so_far.path) {
            // Calls that overlap each record the same change.
            so_far.disputed |= delta.disputed || !so_far.new.is_like(&delta.old) && !so_far.new.is_like(&delta.new);
            so_far.new = delta.new;
        }
        Some(so_far)
    };
    std::iter::from_fn(next).filter(|delta| !delta.old.is_like(&delta.new))
}

/// The changes at and beneath `paths`, with those that make the directories above them.
pub fn select(mut deltas: Vec<Delta>, paths: &[impl AsRef<Path>]) -> Vec<Delta> {
    let is_chosen = |delta: &Delta| paths.iter().any(|path| delta.path.starts_with(path));
    let chosen = deltas.iter().filter(|delta| is_chosen(delta) && delta.new != State::Absent);
    let parents: std::collections::BTreeSet<_> =
        chosen.flat_map(|delta| delta.path.ancestors().skip(1)).map(Path::to_owned).collect();
    deltas.retain(|delta| is_chosen(delta) || !delta.old.is_dir() && parents.contains(&delta.path));
    deltas
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn state(version: u8) -> State {
        if version == 0 { State::Absent } else { State::file(&[version], 0o644) }
    }

    #[test]
    fn a_change_between_two_others_is_a_dispute() {
        let step = |old, new| Delta::new("/w/a", state(old), state(new));
        assert_eq!(compose([step(1, 2), step(2, 3)]), [step(1, 3)]);
        assert_eq!(compose([step(1, 2), step(1, 2)]), [step(1, 2)]);
        assert!(compose([step(1, 2), step(4, 3)])[0].disputed);
    }

    #[test]
    fn a_selection_brings_the_directories_that_it_needs() {
        let made = |path: &str, new| Delta::new(path, State::Absent, new);
        let all = vec![made("/w/d", State::Dir { mode: 0o755 }), made("/w/d/a", state(1)), made("/w/d/ab", state(2))];
        assert_eq!(select(all.clone(), &["/w/d/a"]), all[..2]);
        let back: Vec<_> = all.into_iter().map(Delta::reversed).collect();
        assert_eq!(select(back.clone(), &["/w/d/a"]), back[1..2]);
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn composed_changes_lead_from_the_first_tree_to_the_last(
            steps in prop::collection::vec((0..4usize, 0..3u8), 0..20),
        ) {
            let first = [0, 1, 2, 0];
            let mut last = first;
            let delta = |at: usize, old, new| Delta::new(format!("/w/{at}"), state(old), state(new));
            let history: Vec<_> =
                steps.into_iter().map(|(at, new)| delta(at, std::mem::replace(&mut last[at], new), new)).collect();
            let net: Vec<_> =
                (0..4).filter(|&at| first[at] != last[at]).map(|at| delta(at, first[at], last[at])).collect();
            prop_assert_eq!(compose(history), net);
        }
    }
}
