//! Protected files, as the file tools meet them. A write to one changes nothing: it is handed back, to be held for a
//! person's yes. Until then, the tools see the held version.

use std::{os::fd::AsFd, sync::PoisonError};

use palier_types::{Content, Held};
use palier_workspace::{Protected, Role};

use super::{Call, Halt, record::Intent};
use palier_workspace::{
    Done, Failure,
    guard::{NotableEntries, Protection},
    resolve::Place,
    sys::{self, Kind, Opened},
};

/// A protected file that a tool is about to write.
pub struct Draft {
    live: Option<Content>,
    /// What the agent sees there.
    shown: Option<Content>,
}

impl Draft {
    pub fn bytes(&self) -> Option<&[u8]> {
        self.shown.as_ref().and_then(Content::bytes).map(|bytes| &bytes[..])
    }

    /// Ends the call, which would have given `done`.
    pub fn hold(&self, call: &Call, place: &mut Place, bytes: Vec<u8>, done: Done) -> Halt {
        // Commands see a held file only in a directory that is there.
        let made = place.missing_dirs();
        let parents = call
            .record(place, Intent::Parents)
            .and_then(|_| place.make_parents().map_err(|errno| call.failed("write", &place.path, errno)));
        call.record_modes(&made, None);
        let mode = match &self.shown {
            Some(Content::File { mode, .. }) => *mode,
            // No file tool can change a mode, and git passes over a hook that cannot be executed.
            _ if bytes.starts_with(b"#!") => 0o755,
            _ => 0o644,
        };
        let content = Content::File { bytes: bytes.into(), mode };
        let held = Held { path: place.path.clone(), live: self.live.clone(), content };
        parents.err().unwrap_or(Failure::Held(Box::new((held, done)))).into()
    }
}

impl Call<'_> {
    /// What is held at a place, unless the live file has changed since.
    pub(super) fn held_at(&self, place: &Place) -> Option<Content> {
        let all = self.workspace.held.lock().unwrap_or_else(PoisonError::into_inner);
        let held = all.iter().find(|held| held.path == place.path)?;
        (live_at(place).ok()? == held.live).then(|| held.content.clone())
    }

    /// The draft for a write at a place, if that is a protected file to which a person could say yes. Git's config and
    /// its other files are not: only git changes those.
    pub(super) fn draft(
        &self,
        place: &Place,
        notable: &NotableEntries,
        protection: &Protection,
    ) -> Result<Option<Draft>, Failure> {
        let role =
            Protected::new(protection.spec()).ok().and_then(|all| all.role(&place.path, Kind::File, &sys::may_be_file));
        let is_file = place.stat.is_none_or(|stat| stat.kind == Kind::File);
        if role != Some(Role::Other) || !is_file || self.workspace.is_secret_name(&place.path) {
            return Ok(None);
        }
        let failed = |error| self.failed("write", &place.path, error);
        if place.stat.is_some() {
            self.refuse_secret(notable, &place.path, &Opened::at(place.dir.as_fd(), &place.name).map_err(failed)?)?;
        }
        let live = live_at(place).map_err(failed)?;
        Ok(Some(Draft { shown: self.held_at(place).or_else(|| live.clone()), live }))
    }
}

fn live_at(place: &Place) -> std::io::Result<Option<Content>> {
    place.stat.map_or(Ok(None), |_| sys::content_at(place.dir.as_fd(), &place.name))
}
