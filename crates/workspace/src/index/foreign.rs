//! The directories that an overlay in a user namespace cannot copy, and so a preview cannot change.

use std::path::PathBuf;

use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::unistd::{AccessFlags, faccessat};

use super::Index;
use crate::sys::{self, Kind, Owner};

impl Index {
    /// The directories that commands can change and that have another user or group than `own`, by the last refresh.
    pub fn foreign_dirs(&self, own: Owner) -> Vec<PathBuf> {
        let mut dirs = self.survey.subscriber.dirs_not_owned_by(own);
        // The survey does not enter git's objects.
        let objects = dirs.iter().map(|dir| dir.join("objects")).filter(|dir| !self.survey.dirs.contains_key(dir));
        for (dir, entries) in Vec::from_iter(objects.filter_map(|dir| sys::entries_of(&dir).ok().map(|it| (dir, it)))) {
            dirs.extend(entries.iter().filter(|(_, kind)| *kind == Kind::Dir).map(|(name, _)| dir.join(name)));
            dirs.push(dir);
        }
        let can_change = |dir: &PathBuf| {
            sys::stat(dir).is_some_and(|stat| stat.owner.0 == own.0)
                || faccessat(AT_FDCWD, dir, AccessFlags::W_OK, AtFlags::empty()).is_ok()
        };
        dirs.retain(|dir| self.writable.iter().any(|top| dir.starts_with(top)) && can_change(dir));
        dirs
    }
}
