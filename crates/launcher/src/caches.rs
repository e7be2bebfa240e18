//! The overlays on the user's package caches.
//!
//! Two overlays must not have the same upper directory, so a workspace has a few *slots* for what commands add, and each
//! session writes to one that it has locked. It reads the others as lower layers, above the user's own cache.
//!
//! A lower layer may change only while an overlay remembers nothing of it. Other sessions and the user's own tools do
//! change them, so the overlays are [refreshed](palier_sandbox::mount::Mount::refresh) after every command.

use std::fs::{self, File};
use std::path::PathBuf;

use palier_sandbox::Isolation;

use crate::{Cache, Plan, Spec};

/// The slots' names, in the workspace's lasting directory.
const SLOTS: [&str; 4] = ["layers", "layers-2", "layers-3", "layers-4"];

/// A user's cache, with the session's changes laid over it.
pub struct Overlay {
    /// What is only read, topmost first.
    pub lower: Vec<PathBuf>,
    /// Where the changes go.
    pub upper: PathBuf,
    /// The file system's scratch directory.
    pub work: PathBuf,
    /// Where commands find it.
    pub at: PathBuf,
}

/// Where one session's commands add to the caches.
pub struct Slot {
    own: PathBuf,
    others: Vec<PathBuf>,
    /// Monitors inherit it, so it is held until the last of the session's commands has ended.
    _lock: Option<File>,
}

impl Slot {
    /// Takes the first slot that is free. If none is, what commands add ends with the session.
    pub fn take(spec: &Spec, plan: &Plan) -> Self {
        let places = &spec.places;
        let is_shared = spec.isolation == Isolation::Namespaces && places.lasting != places.session;
        let slots = SLOTS.iter().filter(|_| is_shared && !plan.caches.is_empty()).map(|name| places.lasting.join(name));
        let mut others = Vec::from_iter(slots);
        let lock = |(at, dir): (usize, &PathBuf)| {
            let file = fs::create_dir_all(dir).and_then(|()| File::open(dir)).ok()?;
            file.try_lock().is_ok().then_some((at, file))
        };
        match others.iter().enumerate().find_map(lock) {
            Some((at, lock)) => Self { own: others.remove(at), others, _lock: Some(lock) },
            None => Self { own: places.session.join(SLOTS[0]), others, _lock: None },
        }
    }

    /// The overlays for the plan's caches. The other slots' layers are made, since sessions that open later will use them.
    pub fn overlays(&self, spec: &Spec, plan: &Plan) -> Vec<Overlay> {
        let overlay = |Cache { user, at, layer }: &Cache| {
            let layer = layer.as_ref()?;
            let others = self.others.iter().map(|slot| slot.join(layer));
            let lower = others.filter(|dir| fs::create_dir_all(dir).is_ok()).chain([user.clone()]).collect();
            let (upper, work) = (self.own.join(layer), spec.places.session.join("work").join(layer));
            Some(Overlay { lower, upper, work, at: at.clone() })
        };
        plan.caches.iter().filter_map(overlay).collect()
    }
}
