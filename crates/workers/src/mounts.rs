//! The mount table.
//!
//! `procfs_core` rejects the whole table if one path in it is not UTF-8, and leaves a space in a path escaped.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

/// One line of `/proc/PID/mountinfo`.
#[derive(Debug, PartialEq, Eq)]
pub struct Mount {
    /// The number of its file system, as `MAJOR:MINOR`.
    pub device: OsString,
    /// The directory of its file system that it shows.
    pub root: PathBuf,
    /// Where it shows it.
    pub point: PathBuf,
}

/// What this process sees mounted.
pub fn of_this_process() -> Vec<Mount> {
    parse(&std::fs::read("/proc/self/mountinfo").unwrap_or_default())
}

/// Reads the text of a `mountinfo`.
pub fn parse(table: &[u8]) -> Vec<Mount> {
    let mount = |line: &[u8]| {
        let mut paths = line.split(|byte| *byte == b' ').skip(2).map(unescape);
        Some(Mount { device: paths.next()?.into(), root: paths.next()?, point: paths.next()? })
    };
    table.split(|byte| *byte == b'\n').filter_map(mount).collect()
}

/// The kernel spells a space, a line break and a backslash as a backslash and three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut pieces = field.split(|byte| *byte == b'\\');
    let mut bytes = pieces.next().unwrap_or_default().to_vec();
    for piece in pieces {
        let (digits, rest) = piece.split_at(piece.len().min(3));
        bytes.extend(str::from_utf8(digits).ok().and_then(|digits| u8::from_str_radix(digits, 8).ok()));
        bytes.extend_from_slice(rest);
    }
    OsString::from_vec(bytes).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_may_hold_any_bytes() {
        let mounts = parse(b"9 1 8:1 /\xff /a\\040b\\012\\134\xfe rw - ext4 x rw\n10 1 8:1 / /c rw - ext4 x rw\n");
        let path = |bytes: &[u8]| PathBuf::from(OsString::from_vec(bytes.into()));
        let odd = Mount { device: "8:1".into(), root: path(b"/\xff"), point: path(b"/a b\n\\\xfe") };
        assert_eq!(mounts, [odd, Mount { device: "8:1".into(), root: "/".into(), point: "/c".into() }]);
    }
}
