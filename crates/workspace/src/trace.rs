//! Where a path leads for a program outside the sandbox, and through which symlinks.
//!
//! This only serves to classify paths. Nothing that an agent names is opened by the result.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use rustix::fs::{CWD, readlinkat_raw};

use crate::path_walk::{Last, Step, Walk};

/// A resolved path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trace {
    /// Where the path leads.
    pub end: PathBuf,
    /// The symlinks on the way, and their texts. Replacing any of them would change where the path leads.
    pub links: BTreeMap<PathBuf, PathBuf>,
}

/// Resolves an absolute path, whether or not anything is there. A name that is missing or cannot be looked up is taken
/// for a directory, which it may yet become.
pub fn trace(path: &Path) -> Trace {
    Trace::with_error(path).0
}

impl Trace {
    /// Resolves an absolute path, which must exist.
    pub fn of(path: &Path) -> io::Result<Self> {
        let (trace, error) = Self::with_error(path);
        error.map_or(Ok(trace), |errno| Err(errno.into()))
    }

    /// Also gives the error at which the kernel would have stopped.
    fn with_error(path: &Path) -> (Self, Option<Errno>) {
        if let Some(plain) = Self::without_links(path) {
            return plain;
        }
        let (mut walk, mut error) = (Walk::new(path, Last::Target), None);
        let ended = walk.run(|walk| {
            let errno = match walk.look_up() {
                Ok(Step::Stop(None)) => Errno::ENOENT,
                Ok(step) => return Ok(step),
                // Running out of descriptors must not hide a symlink.
                Err(errno) => match walk.read_link() {
                    Ok(text) => return Ok(Step::Follow(text)),
                    Err(_) => errno,
                },
            };
            error.get_or_insert(errno);
            Ok(if walk.is_last() { Step::Stop(None) } else { Step::Pass })
        });
        (Self { end: walk.path, links: walk.links }, error.or(ended.err()))
    }

    /// The same, if a path leads where it says. Most do, and to ask that of each name costs less than to open it.
    fn without_links(path: &Path) -> Option<(Self, Option<Errno>)> {
        let bytes = path.as_os_str().as_encoded_bytes();
        let is_odd = |name: &[u8]| matches!(name, b"" | b"." | b"..");
        if bytes.strip_prefix(b"/")?.split(|byte| *byte == b'/').any(is_odd) {
            return None;
        }
        let ends = memchr::memchr_iter(b'/', bytes).skip(1).chain([bytes.len()]);
        // It fails with `EINVAL` for whatever is there and is no link.
        let mut found = ends.map(|end| readlinkat_raw(CWD, &bytes[..end], &mut [0]).err());
        let error = match found.find(|errno| *errno != Some(rustix::io::Errno::INVAL)) {
            None => None,
            Some(Some(rustix::io::Errno::NOENT)) => Some(Errno::ENOENT),
            Some(_) => return None,
        };
        Some((Self { end: path.to_owned(), links: BTreeMap::new() }, error))
    }

    /// A link that an agent could have made, since it lies in one of `writable`, and that leads out of all of them.
    pub fn planted_link(&self, writable: &[PathBuf]) -> Option<&Path> {
        let inside = |path: &Path| writable.iter().any(|dir| path.starts_with(dir));
        self.links.keys().map(PathBuf::as_path).find(|link| inside(link) && !inside(&self.end))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_link_out_of_a_writable_directory_is_noticed() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        fs::create_dir_all(root.join("work/sub")).unwrap();
        fs::create_dir(root.join("private")).unwrap();
        symlink("../../private", root.join("work/sub/out")).unwrap();
        symlink(root.join("work/sub"), root.join("work/in")).unwrap();
        let writable = [root.join("work")];

        let out = Trace::of(&root.join("work/in/out")).unwrap();
        assert_eq!(out.end, root.join("private"));
        assert_eq!(out.planted_link(&writable), Some(root.join("work/in").as_path()));
        assert_eq!(Trace::of(&root.join("work/in")).unwrap().planted_link(&writable), None);
    }
}
