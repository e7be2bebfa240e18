//! Resolving a path while noting each symbolic link on the way.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

/// A resolved path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trace {
    /// What the path names, with no link in it.
    pub canonical: PathBuf,
    /// The links that were followed: where each is, and its text.
    pub links: Vec<(PathBuf, PathBuf)>,
}

impl Trace {
    /// Resolves the absolute `path`, which must exist.
    pub fn of(path: &Path) -> io::Result<Self> {
        /// The kernel's own limit.
        const MAX_LINKS: usize = 40;
        let parts = |path: &Path| path.components().rev().map(|part| part.as_os_str().to_owned()).collect::<Vec<_>>();
        let mut trace = Self { canonical: PathBuf::from("/"), links: Vec::new() };
        let mut pending: Vec<OsString> = parts(path);
        while let Some(part) = pending.pop() {
            match Path::new(&part).components().next() {
                Some(Component::ParentDir) => drop(trace.canonical.pop()),
                Some(Component::CurDir) | None => {}
                Some(_) => {
                    let next = trace.canonical.join(&part);
                    if !fs::symlink_metadata(&next)?.is_symlink() {
                        trace.canonical = next;
                    } else if trace.links.len() == MAX_LINKS {
                        return Err(nix::errno::Errno::ELOOP.into());
                    } else {
                        let target = fs::read_link(&next)?;
                        pending.extend(parts(&target));
                        trace.links.push((next, target));
                    }
                }
            }
        }
        Ok(trace)
    }

    /// A link that an agent could have made, since it lies in one of `writable`, and that leads out of all of them.
    pub fn planted_link(&self, writable: &[PathBuf]) -> Option<&Path> {
        let inside = |path: &Path| writable.iter().any(|dir| path.starts_with(dir));
        self.links.iter().map(|(link, _)| link.as_path()).find(|link| inside(link) && !inside(&self.canonical))
    }
}

#[cfg(test)]
mod tests {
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
        assert_eq!(out.canonical, root.join("private"));
        assert_eq!(out.planted_link(&writable), Some(root.join("work/in").as_path()));
        assert_eq!(Trace::of(&root.join("work/in")).unwrap().planted_link(&writable), None);
    }
}
