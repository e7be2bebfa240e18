//! Directories that can be rebuilt, and so are not stored.
//!
//! An agent must not be able to take a directory out of undo's reach by making it look like one. So when a recorded
//! change gives a stored directory such a name or such a marker, the store remembers that directory for good.

use std::ffi::OsStr;
use std::path::Path;

use crate::{Delta, State};

/// Each file that marks its directory, with the bytes that it must start with.
pub const MARKERS: [(&str, &[u8]); 2] =
    [("CACHEDIR.TAG", b"Signature: 8a477f597d28d172789f06886806bc55"), ("pyvenv.cfg", b"")];

/// Whether a directory of this name is one.
pub fn is_named(name: &OsStr) -> bool {
    name == "node_modules" || name == "__pycache__"
}

/// Whether a file of this name can make one of its directory.
pub fn is_marker(name: &OsStr) -> bool {
    MARKERS.iter().any(|(marker, _)| name == *marker)
}

/// The directory that a change makes look like one.
pub fn disguised_by(delta: &Delta) -> Option<&Path> {
    let name = delta.path.file_name()?;
    match delta.new {
        State::Dir { .. } => is_named(name).then_some(&*delta.path),
        State::File { .. } if is_marker(name) => delta.path.parent(),
        _ => None,
    }
}
