//! One model of the tree, shared by several subscribers.

use std::{
    collections::BTreeMap,
    fs, io,
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::fs::symlink,
    },
    path::{Path, PathBuf},
    sync::Mutex,
};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use palier_types::{Batch, Entry, Hash, NoStore, State, UndoStore};
use palier_workspace::{
    Index, Workspace, WorkspaceSpec,
    tree::Tree,
    undo::{Authors, BacklogPart, Checkpoint, Depth},
};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

use crate::fixture::*;

const NAMES: &[&str] = &["a", "a", "a", "b", "b", "store", ".env", ".vscode", "node_modules", ".git", "HEAD"];

/// A store that keeps only each path's latest state.
#[derive(Default)]
struct States(Mutex<BTreeMap<PathBuf, State>>);

impl UndoStore for States {
    fn save(&self, batch: Batch) -> io::Result<()> {
        self.0.lock().unwrap().extend(batch.entries.into_iter().map(|entry| (entry.path, entry.state)));
        Ok(())
    }

    fn load(&self, hash: Hash) -> io::Result<Vec<u8>> {
        NoStore.load(hash)
    }

    fn checkpoint(&self, _: &Path) -> io::Result<Vec<Entry>> {
        Ok(Vec::new())
    }

    /// So that what is stored does not depend on how a directory came by its name.
    fn is_disguised(&self, _: &Path) -> io::Result<bool> {
        Ok(true)
    }
}

/// Everything that is derived from a tree.
struct Derived {
    workspace: Workspace,
    index: Index,
    checkpoint: Checkpoint,
    states: States,
}

impl Derived {
    fn new(tree: &Tree, spec: &WorkspaceSpec) -> Self {
        let workspace = Workspace::open_in(tree, spec, None).unwrap();
        let (index, states) = (Index::in_tree(tree, &workspace), States::default());
        Self { checkpoint: Checkpoint::resume(&workspace, &states).unwrap(), workspace, index, states }
    }

    fn stored(&mut self) -> BTreeMap<PathBuf, State> {
        self.stored_after(Authors::Anyone, BacklogPart::Nothing)
    }

    fn stored_after(&mut self, authors: Authors, part: BacklogPart) -> BTreeMap<PathBuf, State> {
        self.checkpoint.update(&self.workspace, &self.states, Depth::Events, authors, &part).unwrap();
        let mut states = self.states.0.lock().unwrap().clone();
        states.retain(|_, state| *state != State::Absent);
        states
    }
}

fn is_quiet(signals: &[OwnedFd; 2]) -> bool {
    signals.iter().all(|fd| poll(&mut [PollFd::new(fd.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(0))
}

fn path(most: usize) -> impl Strategy<Value = String> {
    vec(select(NAMES), 1..=most).prop_map(|names| names.join("/"))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 120, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    /// The subscribers look at different times, so each meets a model that the others have moved on.
    #[test]
    fn all_that_is_derived_from_a_shared_model_equals_a_fresh_scan(
        budget in select(&[usize::MAX, usize::MAX, 6, 0][..]),
        steps in vec((0..9, path(3), path(2), 0..2_usize, 0..8), 1..50),
    ) {
        let f = Fixture::new();
        let tree = Tree::with_watch_budget(budget);
        let specs = [f.spec.clone(), WorkspaceSpec { secrets: vec!["store".into()], ..f.spec.clone() }];
        let mut all = specs.each_ref().map(|spec| Derived::new(&tree, spec));
        let mut last_masks = [None, None];
        for (action, path, other, who, look) in steps {
            let (path, other) = (f.at(path), f.at(other));
            _ = fs::create_dir_all(path.parent().unwrap());
            // Many steps make no sense in the tree at hand, and fail.
            _ = match action {
                0 | 1 => fs::write(path, "text"),
                2 => fs::write(path, KEY),
                3 => fs::create_dir(path),
                4..=6 => fs::rename(other, path),
                7 => symlink(other, path),
                _ => fs::remove_file(&other).or_else(|_| fs::remove_dir_all(&other)),
            };
            let (kept, mut fresh) = (&mut all[who], Derived::new(&Tree::default(), &specs[who]));
            match look {
                0 | 1 => {
                    let masks = fresh.index.refresh().1;
                    if let Some((last, Some(signals))) = &last_masks[who] {
                        prop_assert!(last == masks || !is_quiet(signals));
                    }
                    prop_assert_eq!(kept.index.refresh().1, masks);
                    prop_assert!(budget == 6 || kept.index.is_watching() == (budget > 0));
                    last_masks[who] = Some((masks.clone(), kept.index.signals()));
                }
                2 | 3 => {
                    let (kept, fresh) = (kept.stored(), fresh.stored());
                    prop_assert_eq!(Vec::from_iter(kept.keys()), Vec::from_iter(fresh.keys()));
                    // Whether a file is left out as a secret also depends on the names that it has had.
                    for (kept, fresh) in kept.values().zip(fresh.values()) {
                        prop_assert!(kept == fresh || kept.left_out().or(fresh.left_out()).is_some());
                    }
                }
                4 => prop_assert_eq!(kept.workspace.notable_entries(), fresh.workspace.notable_entries()),
                // Only the listing of a directory that has been left alone for a tick of the clock is reused.
                5 if action < 3 => std::thread::sleep(std::time::Duration::from_millis(25)),
                _ => {}
            }
        }
    }
}

#[test]
fn a_subscriber_is_signalled_of_the_events_that_another_has_read_if_they_concern_it() {
    let f = Fixture::repository();
    let tree = Tree::default();
    let mut derived = Derived::new(&tree, &f.spec);
    derived.index.refresh();
    derived.stored();
    let (index, checkpoint) = (derived.index.signals().unwrap(), derived.checkpoint.signals().unwrap());
    assert!(is_quiet(&index) && is_quiet(&checkpoint));

    f.put(".git/objects/info/packs", "x");
    assert!(!is_quiet(&index));
    tree.read_events();
    assert!(is_quiet(&index) && !is_quiet(&checkpoint));

    f.put(".env", "x");
    derived.stored();
    assert!(!is_quiet(&index) && is_quiet(&checkpoint));
    assert_eq!(f.relative(&derived.index.refresh().1.hidden), [".env"]);
    assert!(is_quiet(&index));
    drop(derived);
    tree.read_events();
    assert!(!is_quiet(&index) && !is_quiet(&checkpoint));
}

#[test]
fn a_grant_that_takes_too_many_watches_leaves_the_others_theirs() {
    let f = Fixture::new();
    f.put("src/a", "x");
    (0..20).for_each(|number| f.put(format!("../large/{number}/a"), "x"));
    let tree = Tree::with_watch_budget(10);
    let mut plain = Derived::new(&tree, &f.spec);
    let mut granted = Derived::new(&tree, &WorkspaceSpec { read: vec![f.base.join("large")], ..f.spec.clone() });
    plain.index.refresh();
    granted.index.refresh();

    ["src/.env", "new/.env", "../large/19/.env"].iter().for_each(|path| f.put(path, "x"));
    assert_eq!(f.relative(&granted.index.refresh().1.hidden), ["^/large/19/.env", "new/.env", "src/.env"]);
    assert_eq!(f.relative(&plain.index.refresh().1.hidden), ["new/.env", "src/.env"]);
    assert!(plain.index.is_watching() && !granted.index.is_watching());
}

/// So many directories are read ahead together, and the watches can run out among them.
#[test]
fn each_of_many_directories_is_watched_or_else_none() {
    for budget in [usize::MAX, 100] {
        let f = Fixture::new();
        (0..600).for_each(|number| f.put(format!("{number}/.env"), "x"));
        let tree = Tree::with_watch_budget(budget);
        let mut derived = Derived::new(&tree, &f.spec);
        assert_eq!(derived.index.refresh().1.hidden.len(), 600);
        let queue = tree.queue().unwrap();
        let described = fs::read_to_string(format!("/proc/self/fdinfo/{}", queue.as_fd().as_raw_fd())).unwrap();
        assert_eq!(described.matches("inotify wd:").count(), if budget == 100 { 0 } else { 601 });

        (0..600).for_each(|number| f.put(format!("{number}/id_rsa"), "x"));
        assert_eq!(derived.index.refresh().1.hidden.len(), 1200);
    }
}

#[test]
fn a_backlog_is_read_by_portions_on_demand_and_where_it_changes() {
    let f = Fixture::new();
    (0..3500).for_each(|number| f.put(format!("many/{number}"), ""));
    ["z/asked/a", "z/changed", "z/last", "z/.env"].iter().for_each(|path| f.put(path, "old"));
    let mut kept = Derived::new(&Tree::default(), &f.spec);
    let mut read_in_z = |authors, part| {
        let stored = kept.stored_after(authors, part).into_iter().filter(|(_, state)| !state.is_dir());
        let paths = Vec::from_iter(stored.map(|(path, _)| path).filter(|path| path.starts_with(f.at("z"))));
        (f.relative(&paths).join(" "), kept.checkpoint.has_backlog())
    };
    assert_eq!(read_in_z(Authors::NoCommand, BacklogPart::Portion), ("z/.env".into(), true));
    ["z/changed", "z/new"].iter().for_each(|path| f.put(path, "other"));
    assert_eq!(read_in_z(Authors::Anyone, BacklogPart::Portion), ("z/.env z/changed z/new".into(), true));
    let (read, has_backlog) = read_in_z(Authors::Anyone, BacklogPart::Beneath(f.at("z/asked")));
    assert!(read.contains("z/asked/a") && !read.contains("z/last") && has_backlog, "{read}");
    assert!(!read_in_z(Authors::Anyone, BacklogPart::all()).1);
    assert_eq!(kept.stored(), Derived::new(&Tree::default(), &f.spec).stored());

    let mut unwatched = Derived::new(&Tree::with_watch_budget(0), &f.spec);
    assert_eq!(unwatched.stored_after(Authors::NoCommand, BacklogPart::Portion), kept.stored());
}
