//! From the path that an agent typed to a directory handle and a name in it.
//!
//! The kernel is given one name at a time and never follows a symlink or a `..`. So the resolved path is known
//! exactly, and a link swapped in afterwards leads nowhere. Outside the roots nothing is looked up at all, so an
//! agent cannot even learn what exists there.

use std::{
    ffi::OsString,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::{Component, Path, PathBuf},
};

use nix::{
    errno::Errno,
    fcntl::{AT_FDCWD, readlinkat},
    sys::stat::{Mode, mkdirat},
};

use crate::{
    Failure, Link, Workspace,
    limits::MAX_PATH_BYTES,
    name,
    sys::{self, Kind, MAX_LINKS, Stat},
};

/// A `..` starts again from the top, so a path made for the purpose could take millions of steps.
const MAX_STEPS: usize = 20_000;

/// What a symlink at the end of a path stands for.
#[derive(Clone, Copy, PartialEq)]
pub enum Last {
    Target,
    Link,
}

pub enum Handle<'w> {
    Root(BorrowedFd<'w>),
    Below(OwnedFd),
}

impl AsFd for Handle<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Root(fd) => *fd,
            Self::Below(fd) => fd.as_fd(),
        }
    }
}

/// A resolved path, which lies in a root.
pub struct Place<'w> {
    /// The deepest directory on the way that exists.
    pub dir: Handle<'w>,
    /// The directories that are missing between `dir` and `name`.
    pub missing: Vec<OsString>,
    pub name: OsString,
    /// What is there, if anything.
    pub stat: Option<Stat>,
    /// Absolute, and free of symlinks but for the last name under [`Last::Link`].
    pub path: PathBuf,
    /// The symlinks that were followed.
    pub links: Vec<PathBuf>,
}

impl Place<'_> {
    /// The directories that are missing, topmost first.
    pub fn missing_dirs(&self) -> Vec<PathBuf> {
        let mut dirs: Vec<_> = self.path.ancestors().skip(1).take(self.missing.len()).map(Path::to_owned).collect();
        dirs.reverse();
        dirs
    }

    /// Makes the missing directories, so that `dir` is the parent of `name`.
    pub fn make_parents(&mut self) -> nix::Result<()> {
        for name in self.missing.drain(..) {
            match mkdirat(&self.dir, name.as_os_str(), Mode::from_bits_truncate(0o777)) {
                Ok(()) | Err(Errno::EEXIST) => self.dir = Handle::Below(sys::open_dir(&self.dir, &name)?),
                Err(errno) => return Err(errno),
            }
        }
        Ok(())
    }
}

enum Stop {
    Outside,
    Os(Errno),
}

impl From<Errno> for Stop {
    fn from(errno: Errno) -> Self {
        Self::Os(errno)
    }
}

struct Walk<'w> {
    workspace: &'w Workspace,
    /// The names still to take, the next one last.
    pending: Vec<OsString>,
    path: PathBuf,
    /// A handle on `path`, or nothing while that lies above the roots.
    dir: Option<Handle<'w>>,
    links: Vec<PathBuf>,
}

impl Workspace {
    pub fn resolve(&self, typed: &str, last: Last) -> Result<Place<'_>, Failure> {
        let dir = self.roots[0].handle.as_ref().map(|fd| Handle::Root(fd.as_fd()));
        let mut walk = Walk { workspace: self, pending: vec![], path: self.path().to_owned(), dir, links: vec![] };
        walk.queue(&name::unescape(typed));
        walk.finish(last).map_err(|stop| match stop {
            Stop::Os(errno) => Failure::os(&format!("reach {typed}"), errno),
            Stop::Outside => Failure::Denied(format!(
                "{typed} leads outside the workspace, {}. Other places need a `read` or `write` grant in the \
                 [palier] table of the agent's profile.{}",
                name::escape(self.path()),
                self.other_places(typed)
            )),
        })
    }

    /// The path as it was asked for: absolute, with `..` taken by the letter, and no symlink followed but the one
    /// by which the client reached a root. Rules are written for such paths as much as for resolved ones.
    pub fn requested(&self, typed: &str) -> PathBuf {
        let mut path = self.path().to_owned();
        for component in name::unescape(typed).components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir => drop(path.pop()),
                _ => path.push(component),
            }
            if path == self.roots[0].spelling {
                self.path().clone_into(&mut path);
            }
        }
        path
    }
}

impl<'w> Walk<'w> {
    fn queue(&mut self, path: &Path) {
        self.pending.extend(path.iter().rev().filter(|name| *name != ".").map(OsString::from));
    }

    fn finish(mut self, last: Last) -> Result<Place<'w>, Stop> {
        for _ in 0..MAX_STEPS {
            let Some(name) = self.pending.pop() else {
                let dir = self.dir.take().ok_or(Stop::Outside)?;
                let stat = sys::stat_at(&dir, ".")?;
                return self.arrive(dir, ".".into(), Some(stat));
            };
            if name == ".." {
                let parent = self.path.parent().unwrap_or(&self.path).to_owned();
                self.queue(&parent);
                continue;
            }
            self.path.push(&name);
            match self.dir.take().filter(|_| name != "/" && !self.workspace.is_excluded(&self.path)) {
                None if self.enter_root()? == Some(Kind::File) => {
                    let (name, stat) = (self.path.clone().into(), sys::stat(&self.path));
                    return self.arrive(Handle::Root(AT_FDCWD), name, stat);
                }
                None => {}
                Some(dir) => match sys::stat_at(&dir, &name) {
                    Ok(stat) if stat.kind == Kind::Symlink && (last == Last::Target || !self.pending.is_empty()) => {
                        self.follow(dir, &name)?;
                    }
                    Ok(stat) if self.pending.is_empty() => return self.arrive(dir, name, Some(stat)),
                    Ok(_) => self.dir = Some(Handle::Below(sys::open_dir(&dir, &name)?)),
                    Err(Errno::ENOENT) => return self.arrive(dir, name, None),
                    Err(errno) => return Err(errno.into()),
                },
            }
        }
        Err(Errno::ELOOP.into())
    }

    /// Above the roots, a path may only be on its way to one. Says what kind of root it has reached, if any.
    fn enter_root(&mut self) -> Result<Option<Kind>, Stop> {
        let Workspace { roots: own, shell, .. } = self.workspace;
        let roots = own.iter().chain(&shell.roots);
        let links = shell.files.iter().flat_map(|files| &files.links);
        let Some(root) = roots.clone().find(|root| root.path == self.path || root.spelling == self.path) else {
            if let Some(Link(_, text)) = links.clone().find(|Link(link, _)| *link == self.path) {
                self.path.pop();
                // From the top, since there is no handle to go on from.
                self.queue(&self.path.join(text));
                return Ok(None);
            }
            let mut places = roots.flat_map(|root| [&root.path, &root.spelling]).chain(links.map(|link| &link.0));
            return if places.any(|place| place.starts_with(&self.path)) { Ok(None) } else { Err(Stop::Outside) };
        };
        self.path.clone_from(&root.path);
        self.dir = root.handle.as_ref().map(|fd| Handle::Root(fd.as_fd()));
        match self.dir {
            Some(_) => Ok(Some(Kind::Dir)),
            None if self.pending.is_empty() => Ok(Some(Kind::File)),
            None => Err(Errno::ENOTDIR.into()),
        }
    }

    fn follow(&mut self, dir: Handle<'w>, name: &OsString) -> Result<(), Stop> {
        if self.links.len() == MAX_LINKS {
            return Err(Errno::ELOOP.into());
        }
        let target = readlinkat(&dir, name.as_os_str())?;
        self.links.push(self.path.clone());
        self.path.pop();
        self.dir = Some(dir);
        self.queue(target.as_ref());
        Ok(())
    }

    /// Ends the walk at `name`. Any names still pending lie beneath something that does not exist.
    fn arrive(mut self, dir: Handle<'w>, mut name: OsString, stat: Option<Stat>) -> Result<Place<'w>, Stop> {
        let mut missing = Vec::new();
        while let Some(next) = self.pending.pop() {
            if next == ".." {
                // Whatever this was meant to name, say that it is out of bounds if it reads that way.
                let rest = self.pending.iter().rev().fold(self.path.join(".."), |path, name| path.join(name));
                let meant = self.workspace.requested(&name::escape(&rest));
                let inside = self.workspace.is_own(&meant) || self.workspace.is_scratch(&meant);
                return Err(if inside { Errno::ENOENT.into() } else { Stop::Outside });
            }
            self.path.push(&next);
            missing.push(std::mem::replace(&mut name, next));
        }
        // Better found now than when half of the directories have been made.
        let too_long = |name: &OsString| name.len() > 255 && stat.is_none();
        if self.path.as_os_str().len() >= MAX_PATH_BYTES || missing.iter().chain([&name]).any(too_long) {
            return Err(Errno::ENAMETOOLONG.into());
        }
        Ok(Place { dir, missing, name, stat, path: self.path, links: self.links })
    }
}
