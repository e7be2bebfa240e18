//! How the tools consult a profile's rules.

use std::path::Path;

use palier_policy::{Action, Decision, FileJudge};
use palier_workspace::Ruling;

/// A profile's rules for paths.
pub trait PathRules: Sync {
    /// Rules on an absolute path. `grep` calls this for every file, from several threads.
    fn judge(&self, action: Action, path: &Path) -> Ruling;
}

impl PathRules for FileJudge {
    fn judge(&self, action: Action, path: &Path) -> Ruling {
        match self.decide(action, path) {
            Decision::Allow { .. } => Ruling::Allow,
            Decision::Ask => Ruling::Ask,
            Decision::Deny { message } => Ruling::Deny(message),
        }
    }
}

/// Rules that are the same for every action.
impl<F: Fn(&Path) -> Ruling + Sync> PathRules for F {
    fn judge(&self, _: Action, path: &Path) -> Ruling {
        self(path)
    }
}
