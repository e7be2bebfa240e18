//! How paths and states are spelled in the store. This is a stored format: it can grow, but not change.
//!
//! A state is `-`, `f MODE [GIST]`, `d MODE`, `l TARGET` or `x WHY INODE SIZE MTIME`, with modes in octal. A file's
//! hash has a column of its own, by which collection finds it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use palier_types::{Hash, State, Why};
use rusqlite::Row;

use super::{Error, Result};

const REASONS: [(Why, &str); 7] = [
    (Why::Secret, "secret"),
    (Why::TooLarge, "large"),
    (Why::Rebuildable, "rebuildable"),
    (Why::Excluded, "excluded"),
    (Why::Unreadable, "unreadable"),
    (Why::Special, "special"),
    (Why::NoRoom, "full"),
];

pub fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

pub fn path(row: &Row, column: usize) -> Result<PathBuf> {
    Ok(OsStr::from_bytes(&row.get::<_, Vec<u8>>(column)?).into())
}

/// The two columns of a state.
pub fn columns(state: &State) -> (Vec<u8>, Option<[u8; 32]>) {
    let text = match state {
        State::Absent => "-".to_owned(),
        State::File { mode, gist: None, .. } => format!("f {mode:o}"),
        State::File { mode, gist: Some(gist), .. } => format!("f {mode:o} {}", blake3::Hash::from(gist.0)),
        State::Dir { mode } => format!("d {mode:o}"),
        State::Link(target) => return ([b"l ", bytes(target)].concat(), None),
        State::LeftOut { why, mark: [inode, size, time] } => {
            let why = REASONS.iter().find(|(known, _)| known == why).map_or("", |(_, name)| name);
            format!("x {why} {inode} {size} {time}")
        }
    };
    (text.into_bytes(), state.blob().map(|hash| hash.0))
}

/// The state in a column and the next.
pub fn state(row: &Row, column: usize) -> Result<State> {
    parse(&row.get::<_, Vec<u8>>(column)?, row.get(column + 1)?).ok_or(Error::Damaged)
}

fn parse(text: &[u8], blob: Option<[u8; 32]>) -> Option<State> {
    if let Some(target) = text.strip_prefix(b"l ") {
        return Some(State::Link(OsStr::from_bytes(target).into()));
    }
    let octal = |mode| u32::from_str_radix(mode, 8).ok();
    let file = |mode, gist| Some(State::File { hash: Hash(blob?), mode: octal(mode)?, gist });
    match str::from_utf8(text).ok()?.split(' ').collect::<Vec<_>>()[..] {
        ["-"] => Some(State::Absent),
        ["f", mode] => file(mode, None),
        ["f", mode, gist] => file(mode, Some(Box::new(Hash(blake3::Hash::from_hex(gist).ok()?.into())))),
        ["d", mode] => Some(State::Dir { mode: octal(mode)? }),
        ["x", why, inode, size, time] => Some(State::LeftOut {
            why: REASONS.iter().find(|(_, name)| *name == why)?.0,
            mark: [inode.parse().ok()?, size.parse().ok()?, time.parse().ok()?],
        }),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_state_reads_back() {
        let mut states = vec![
            State::Absent,
            State::file(b"x", 0o2755),
            State::File { hash: Hash::of(b"x"), mode: 0, gist: Some(Hash::of(b"y").into()) },
            State::Dir { mode: 0o1777 },
            State::Link(OsStr::from_bytes(b" a b\xff\n").into()),
        ];
        states.extend(REASONS.map(|(why, _)| State::LeftOut { why, mark: [u64::MAX, 0, 7] }));
        for state in states {
            let (text, blob) = columns(&state);
            assert_eq!(parse(&text, blob), Some(state));
        }
    }
}
