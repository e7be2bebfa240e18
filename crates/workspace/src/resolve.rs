//! From the path that an agent gave a file tool to a directory handle and a name in it.
//!
//! Outside the roots nothing is looked up at all, so an agent cannot even learn what exists there.

use std::{
    ffi::OsString,
    os::fd::AsFd,
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
    fcntl::AT_FDCWD,
    sys::stat::{Mode, mkdirat},
};
use palier_types::v1::ErrorCode;

pub use crate::path_walk::Last;
use crate::{
    Failure, Link, Workspace,
    limits::MAX_PATH_BYTES,
    name,
    path_walk::{Handle, Step, Walk},
    sys::{self, Kind, Stat},
};

/// A `..` starts again from the top, so a path made for the purpose could take millions of steps.
const MAX_STEPS: usize = 20_000;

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
                Ok(()) | Err(Errno::EEXIST) => self.dir = Handle::Owned(sys::open_dir(&self.dir, &name)?),
                Err(errno) => return Err(errno),
            }
        }
        Ok(())
    }
}

enum Unreachable {
    Outside,
    Os(Errno),
}

impl From<Errno> for Unreachable {
    fn from(errno: Errno) -> Self {
        Self::Os(errno)
    }
}

impl Workspace {
    pub fn resolve(&self, typed: &str, last: Last) -> Result<Place<'_>, Failure> {
        let dir = self.roots[0].handle.as_ref().map(|fd| Handle::Borrowed(fd.as_fd()));
        let mut walk = Walk::starting_in(self.path().to_owned(), dir, &plain(&name::unescape(typed)), last);
        let (mut steps, mut stat) = (0..MAX_STEPS, None);
        let ended = walk.run(|walk| steps.next().map_or(Err(Errno::ELOOP.into()), |_| self.step(walk, &mut stat)));
        ended.and_then(|_| self.place(walk, stat)).map_err(|why| match why {
            Unreachable::Os(errno) => Failure::os(&format!("reach {typed}"), errno),
            Unreachable::Outside => Failure::Denied(
                ErrorCode::OutsideWorkspace,
                format!(
                    "{typed} leads outside the workspace, {}. Other places need a `read` or `write` grant in the \
                 [palier] table of the agent's profile.{}",
                    name::escape(self.path()),
                    self.other_places(typed)
                ),
            ),
        })
    }

    /// The path as it was asked for: absolute, with each `..` removing the name before it, and no symlink followed but
    /// the one by which the client reached the workspace. Rules match such paths as well as resolved ones.
    pub fn requested(&self, typed: &str) -> PathBuf {
        let own = &self.roots[0];
        let mut walk = Walk::starting_in(own.path.clone(), None, &name::unescape(typed).join("."), Last::Link);
        _ = walk.run::<Errno>(|walk| match &own.handle {
            _ if walk.is_last() => Ok(Step::Stop(None)),
            Some(dir) if walk.path == own.spelling => Ok(Step::Jump(own.path.clone(), Handle::Borrowed(dir.as_fd()))),
            _ => Ok(Step::Pass),
        });
        walk.path
    }

    /// The walk has a directory open only while it is inside a root. `found` is set to what is at its end.
    fn step(&self, walk: &Walk<'_>, found: &mut Option<Stat>) -> Result<Step<'_>, Unreachable> {
        // The kernel would take `..` out of a root.
        if walk.name == ".." {
            return Ok(Step::Restart(walk.path.clone()));
        }
        if walk.dir.is_none() || walk.name == "/" || walk.name != "." && self.is_excluded(&walk.path) {
            return self.step_outside(walk, found);
        }
        // Each tool opens the last name in its own way, so that is not pinned here.
        if walk.is_last() {
            let stat = walk.stat()?;
            if walk.follows_link() && stat.is_some_and(|stat| stat.kind == Kind::Symlink) {
                return Ok(Step::Follow(plain(&walk.read_link()?)));
            }
            *found = stat;
            return Ok(Step::Stop(None));
        }
        Ok(match walk.look_up()? {
            Step::Follow(text) => Step::Follow(plain(&text)),
            step => step,
        })
    }

    /// Outside the roots, a path may only be on its way to one.
    fn step_outside(&self, walk: &Walk<'_>, found: &mut Option<Stat>) -> Result<Step<'_>, Unreachable> {
        let roots = self.roots.iter().chain(&self.shell.roots);
        if let Some(root) = roots.clone().find(|root| root.path == walk.path || root.spelling == walk.path) {
            return match &root.handle {
                Some(dir) => Ok(Step::Jump(root.path.clone(), Handle::Borrowed(dir.as_fd()))),
                // The root is a single file.
                None if !walk.is_last() => Err(Errno::ENOTDIR.into()),
                None if walk.path != root.path => Ok(Step::Restart(root.path.clone())),
                None => {
                    *found = walk.stat()?;
                    Ok(Step::Stop(None))
                }
            };
        }
        let links = self.shell.files.iter().flat_map(|files| &files.links);
        if let Some(Link(link, text)) = links.clone().find(|Link(link, _)| *link == walk.path) {
            return Ok(Step::Restart(plain(&link.parent().unwrap_or(link).join(text))));
        }
        let mut places = roots.flat_map(|root| [&root.path, &root.spelling]).chain(links.map(|link| &link.0));
        let aliases = || self.shell.files.iter().flat_map(|files| files.aliases.iter().map(move |it| (it, &files.tmp)));
        let leads_to = |place: &PathBuf| place.starts_with(&walk.path);
        let holds_place = places.any(leads_to);
        if !walk.is_last() && (holds_place || aliases().any(|(alias, _)| leads_to(alias))) {
            return Ok(Step::Pass);
        }
        let is_shown = |name: &Path| {
            name.iter().count() <= usize::from(!holds_place) && aliases().all(|(_, tmp)| *tmp != walk.path)
        };
        let in_tmp = |(alias, tmp): (&PathBuf, &PathBuf)| {
            walk.path.strip_prefix(alias).ok().filter(|name| is_shown(name)).map(|name| plain(&tmp.join(name)))
        };
        aliases().find_map(in_tmp).map(Step::Restart).ok_or(Unreachable::Outside)
    }

    /// Where a walk has ended. Any names that are left lie beneath something that does not exist.
    fn place<'w>(&self, walk: Walk<'w>, stat: Option<Stat>) -> Result<Place<'w>, Unreachable> {
        let mut name = walk.entry().1.to_owned();
        let Walk { dir, mut path, pending, links, .. } = walk;
        path.extend(pending.iter().rev());
        if pending.iter().any(|name| name == "..") {
            // The path names nothing. If it reads as leading outside, that is the more useful answer.
            let meant = self.requested(&name::escape(&path));
            let is_inside = self.is_own(&meant) || self.is_scratch(&meant);
            return Err(if is_inside { Errno::ENOENT.into() } else { Unreachable::Outside });
        }
        let missing = Vec::from_iter(pending.into_iter().rev().map(|next| std::mem::replace(&mut name, next)));
        // Better found now than when half of the directories have been made.
        let too_long = |name: &OsString| name.len() > 255 && stat.is_none();
        if path.as_os_str().len() >= MAX_PATH_BYTES || missing.iter().chain([&name]).any(too_long) {
            return Err(Errno::ENAMETOOLONG.into());
        }
        let dir = dir.unwrap_or(Handle::Borrowed(AT_FDCWD));
        Ok(Place { dir, missing, name, stat, path, links: links.into_keys().collect() })
    }
}

/// `path` without its `.` names and its final slash, which mean nothing to the file tools.
fn plain(path: &Path) -> PathBuf {
    path.iter().filter(|name| *name != ".").collect()
}
