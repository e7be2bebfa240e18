//! Where a path leads for a program outside the sandbox, and through which symlinks.
//!
//! This only serves to classify paths. Nothing that an agent names is opened by the result.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use nix::errno::Errno;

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
        let (mut walk, mut error) = (Walk::new(path, Last::Target), None);
        // Beneath a missing directory there is nothing to look up, unless a `..` leads out of it again.
        if walk.skip_to_last_dir() == Err(Errno::ENOENT) && path.iter().all(|name| name != "..") {
            return (Self { end: path.iter().collect(), links: BTreeMap::new() }, Some(Errno::ENOENT));
        }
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
