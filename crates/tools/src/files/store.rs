//! What a write goes to, and whether it may.

use std::io;

use nix::fcntl::OFlag;
pub use palier_workspace::rewrite::create;
use palier_workspace::rewrite::{Existing, lock};

use super::{Call, held::Draft};
use palier_workspace::{
    Failure, diff,
    guard::Protection,
    limits::MAX_FILE_BYTES,
    resolve::Place,
    sys::{self, Kind, Opened},
    text::undecoded,
};

/// What a write goes to.
pub enum Target {
    New,
    Existing(Existing),
    Protected(Draft),
}

impl Target {
    /// What it holds so far.
    pub fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::New => None,
            Self::Existing(existing) => Some(&existing.bytes),
            Self::Protected(draft) => draft.bytes(),
        }
    }

    pub fn is_protected(&self) -> bool {
        matches!(self, Self::Protected(_))
    }

    /// The diff that a person approves: that of the text, or for a protected file that of the `new` bytes.
    pub fn diff_to_approve(&self, shown: &str, new: &[u8], of_text: impl FnOnce() -> String) -> String {
        match self {
            Self::Protected(draft) => {
                diff::unified(shown, draft.bytes().map(undecoded).as_deref(), Some(&undecoded(new)), usize::MAX)
            }
            _ => of_text(),
        }
    }
}

/// Refuses a write that no yes could allow, and opens the file if there is one to change.
pub fn claim(call: &Call, place: &Place, verb: &str) -> Result<Target, Failure> {
    let notable = call.notable_entries(&[place]);
    let protection = Protection::new(&call.workspace.guard, &notable);
    if let Err(refusal) = call.refuse_protected(&protection, &place.path, Kind::File, None) {
        return call.draft(place, &notable, &protection)?.map(Target::Protected).ok_or(refusal);
    }
    if place.stat.is_none() {
        return Ok(Target::New);
    }
    let failed = |error| call.failed(verb, &place.path, error);
    let file = call.open(place, verb, OFlag::O_RDWR)?;
    lock(&file).map_err(failed)?;
    let opened = Opened::new(file).map_err(failed)?;
    if sys::stat_at(&place.dir, &place.name).map(|stat| stat.inode) != Ok(opened.stat.inode) {
        return Err(failed(io::Error::other("another program has just replaced it; try again")));
    }
    call.refuse_secret(&notable, &place.path, &opened)?;
    call.refuse_protected(&protection, &place.path, Kind::File, Some(opened.stat.inode))?;
    let bytes = opened.bytes(MAX_FILE_BYTES).map_err(failed)?;
    Ok(Target::Existing(Existing { file: opened.file, bytes }))
}

/// Refuses a new content that is over the limit.
pub fn check_size(bytes: Vec<u8>, shown: &str) -> Result<Vec<u8>, Failure> {
    if bytes.len() <= MAX_FILE_BYTES { Ok(bytes) } else { Err(too_large(shown)) }
}

pub fn too_large(shown: &str) -> Failure {
    Failure::Error(format!("{shown} would be larger than {MAX_FILE_BYTES} bytes, so it was not changed."))
}
