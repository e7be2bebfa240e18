//! What a write goes to, and whether it may.

use std::io;

use nix::fcntl::OFlag;
use palier_workspace::rewrite::{Existing, create, lock};

use super::{Call, error, held::Draft, record::Intent};
use palier_types::v1::ErrorCode;
use palier_workspace::{
    Failure, diff,
    guard::{NotableEntries, Protection},
    limits::MAX_FILE_BYTES,
    resolve::{Last, Place},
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

    /// Records the change and makes it, and says what of it could not be taken back.
    pub fn put(&self, call: &Call, place: &mut Place, verb: &str, bytes: &[u8]) -> Result<Option<String>, Failure> {
        let lasting = call.record(place, Intent::Write { old: self.bytes(), new: Some(bytes) })?;
        let made = [place.missing_dirs(), vec![place.path.clone()]].concat();
        let written = match self {
            Self::Existing(existing) => existing.rewrite(bytes),
            Self::New => create(place, bytes, bytes.len()).map(|()| call.record_modes(&made, Some(bytes))),
            Self::Protected(_) => unreachable!("a write to a protected file is held"),
        };
        written.map_err(|error| call.failed(verb, &place.path, error))?;
        call.record_own_secret(place, bytes);
        Ok(lasting)
    }
}

/// Resolves the path of a file that is to be written whole.
pub fn reach_file<'a>(call: &Call<'a>, typed: &str) -> Result<Place<'a>, Failure> {
    let place = call.reach_writable(typed, Last::Target)?;
    if typed.ends_with('/') || typed.ends_with("/.") {
        let message = format!("Cannot write {typed}: that spells a directory. Name a file in it.");
        return error(ErrorCode::IsDirectory, message);
    }
    Ok(place)
}

/// Refuses a write that no yes could allow, and reads the file if there is one to change, of at most `most` bytes.
pub fn claim(call: &Call, place: &Place, verb: &str, most: usize) -> Result<Target, Failure> {
    let notable = call.notable_entries(&[place]);
    let protection = Protection::new(&call.workspace.guard, &notable);
    if let Err(refusal) = call.refuse_protected(&protection, &place.path, Kind::File, None) {
        return call.draft(place, &notable, &protection)?.map(Target::Protected).ok_or(refusal);
    }
    let Some(opened) = open_to_write(call, place, verb, &notable, &protection)? else { return Ok(Target::New) };
    let bytes = opened.bytes(most).map_err(|error| call.failed(verb, &place.path, error))?;
    Ok(Target::Existing(Existing { file: opened.file, bytes }))
}

/// The same for a content that is too large to read, and so to hold for a person.
pub fn claim_unread(call: &Call, place: &Place, verb: &str) -> Result<Option<Opened>, Failure> {
    let notable = call.notable_entries(&[place]);
    let protection = Protection::new(&call.workspace.guard, &notable);
    call.refuse_protected(&protection, &place.path, Kind::File, None)?;
    open_to_write(call, place, verb, &notable, &protection)
}

fn open_to_write(
    call: &Call,
    place: &Place,
    verb: &str,
    notable: &NotableEntries,
    protection: &Protection,
) -> Result<Option<Opened>, Failure> {
    if place.stat.is_none() {
        return Ok(None);
    }
    let failed = |error| call.failed(verb, &place.path, error);
    let file = call.open(place, verb, OFlag::O_RDWR)?;
    lock(&file).map_err(failed)?;
    let opened = Opened::new(file).map_err(failed)?;
    if sys::stat_at(&place.dir, &place.name).map(|stat| stat.inode) != Ok(opened.stat.inode) {
        return Err(failed(io::Error::new(
            io::ErrorKind::ResourceBusy,
            "another program has just replaced it; try again",
        )));
    }
    call.refuse_secret(notable, &place.path, &opened)?;
    call.refuse_protected(protection, &place.path, Kind::File, Some(opened.stat.inode))?;
    Ok(Some(opened))
}

/// Refuses a new content that is over the limit.
pub fn check_size(bytes: Vec<u8>, shown: &str) -> Result<Vec<u8>, Failure> {
    if bytes.len() <= MAX_FILE_BYTES { Ok(bytes) } else { Err(too_large(shown)) }
}

pub fn too_large(shown: &str) -> Failure {
    Failure::Error(
        ErrorCode::TooLarge,
        format!("{shown} would be larger than {MAX_FILE_BYTES} bytes, so it was not changed."),
    )
}
