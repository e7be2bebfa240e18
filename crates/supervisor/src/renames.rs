//! The changes that can make an ordinary file protected: a rename, and a new file that completes a git directory.
//!
//! The command may still have such a file open. So its inode never comes to be protected: its content is treated as
//! newly written.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, RenameFlags, renameat2};
use nix::unistd::{UnlinkatFlags, unlinkat};
use palier_sandbox::notify::files::may_have_writer;
use palier_types::Content;
use palier_workspace::sys::{self, Kind, walk};
use palier_workspace::{Proposal, names};

use super::Supervisor;
use super::calls::Interception;
use super::changes::Access;
use super::drafts::{Draft, live_at, parent_of};
use super::protocol::Refusal;
use super::resolve::Place;

impl Supervisor {
    pub(super) fn rename(&mut self, from: &Place, to: &Place, flags: u32) -> nix::Result<()> {
        let flags = RenameFlags::from_bits(flags).filter(|it| !it.contains(RenameFlags::RENAME_WHITEOUT));
        let flags = flags.ok_or(Errno::EINVAL)?;
        let is_dots = |place: &Place| place.entry().is_ok_and(|(_, name)| Path::new(name).file_name().is_none());
        if is_dots(from) || is_dots(to) {
            return Err(if flags == RenameFlags::RENAME_NOREPLACE && !is_dots(from) {
                Errno::EEXIST
            } else {
                Errno::EBUSY
            });
        }
        let kind = self.seen(from).ok_or(Errno::ENOENT)?;
        let is_protected = self.is_protected(from) || self.is_protected(to) || self.role(&to.path, kind).is_some();
        let is_covered = self.protected.covers(&from.path) || self.protected.covers(&to.path);
        match self.seen(to) {
            Some(_) if flags.contains(RenameFlags::RENAME_NOREPLACE) => return Err(Errno::EEXIST),
            _ if kind != Kind::Dir
                && (from.has_slash() || to.has_slash() && !flags.contains(RenameFlags::RENAME_EXCHANGE)) =>
            {
                return Err(Errno::ENOTDIR);
            }
            Some(_) if from.path == to.path => return Ok(()),
            // This is how a file system that cannot exchange says so, and programs then do without.
            Some(other) if flags.contains(RenameFlags::RENAME_EXCHANGE) => {
                let moves_tree = is_covered && (kind == Kind::Dir || other == Kind::Dir);
                let has_head = [from, to].iter().any(|place| place.path.file_name().is_some_and(names::is_head));
                if is_protected || moves_tree || has_head || self.role(&from.path, other).is_some() {
                    return Err(Errno::EINVAL);
                }
            }
            Some(Kind::Dir) if kind != Kind::Dir => return Err(Errno::EISDIR),
            Some(other) if kind == Kind::Dir && other != Kind::Dir => return Err(Errno::ENOTDIR),
            None if flags.contains(RenameFlags::RENAME_EXCHANGE) => return Err(Errno::ENOENT),
            _ if matches!(to.kind(), Some(Kind::File | Kind::Symlink)) => {}
            _ => self.check_new_name(&to.path)?,
        }
        match kind {
            Kind::Dir if is_covered => self.rename_tree(from, to, flags),
            _ if self.role(&to.path, kind).is_some() || self.drafts.get(&from.path).is_some() => {
                self.copy_over(from, to)
            }
            _ => {
                self.retire(&from.path)?;
                self.retire(&to.path)?;
                self.rename_entry(from, to, flags).inspect(|()| drop(self.drafts.remove(&to.path)))
            }
        }
    }

    fn rename_entry(&mut self, from: &Place, to: &Place, flags: RenameFlags) -> nix::Result<()> {
        self.claim(&from.path, from.stat())?;
        self.claim(&to.path, to.stat())?;
        let ((from_dir, from_name), (to_dir, to_name)) = (from.entry()?, to.entry()?);
        renameat2(from_dir, from_name, to_dir, to_name, flags)?;
        if !flags.contains(RenameFlags::RENAME_EXCHANGE) {
            self.claims.note_renamed(&self.daemon, &self.protected, from, to);
        }
        Ok(())
    }

    /// Renames by copying. The old name is removed last: if it is `config.lock`, it keeps the person's git from changing
    /// the config until the new one is saved.
    fn copy_over(&mut self, from: &Place, to: &Place) -> nix::Result<()> {
        self.check_draftable(to, Access::Dir)?;
        self.check_draftable(from, Access::Dir)?;
        let draft = match self.drafts.get(&from.path).is_some().then(|| self.drafts.remove(&from.path)).flatten() {
            Some(draft) => draft,
            None => Draft::new(&self.content(from)?, OFlag::O_RDONLY)?.0,
        };
        let is_closed = !may_have_writer(draft.file.as_fd());
        self.drafts.insert(&to.path, draft);
        if is_closed || from.found.is_some() {
            self.settle(&to.path)?;
        }
        from.found.as_ref().map_or(Ok(()), |_| self.unlink(from))
    }

    fn rename_tree(&mut self, from: &Place, to: &Place, flags: RenameFlags) -> nix::Result<()> {
        if self.drafts.beneath(&to.path).next().is_some() {
            return Err(Errno::ENOTEMPTY);
        }
        if to.path.starts_with(&from.path) {
            return Err(Errno::EINVAL);
        }
        let moved = |path: &Path, from: &Place, to: &Place| to.path.join(path.strip_prefix(&from.path).unwrap_or(path));
        let will_be_file = |path: &Path| match path.starts_with(&to.path) {
            true => sys::may_be_file(&moved(path, to, from)),
            false => sys::may_be_file(path),
        };
        let entries = walk(&from.path).map_err(|_| self.daemon.refuse(&from.path, Refusal::Unsearchable))?;
        let protected = entries
            .iter()
            .filter(|(path, kind)| self.protected.role(&moved(path, from, to), *kind, &will_be_file).is_some());
        let protected: Vec<_> = protected.map(|(path, _)| path).collect();
        // Such a file is read below, and would come back as one that is no secret.
        if protected.iter().any(|path| self.resolver.masks.iter().any(|masks| masks.hides(path, sys::stat(path)))) {
            return Err(Errno::EBUSY);
        }
        let bytes =
            protected.iter().filter_map(|path| sys::stat(path)).map(|stat| stat.size).fold(0, u64::saturating_add);
        if !self.drafts.has_room_for_more(protected.len(), bytes) {
            return Err(self.daemon.refuse(&to.path, Refusal::TooMuch));
        }
        let mut lifted = Vec::new();
        for path in protected {
            lifted.extend(live_at(path)?.map(|content| (path, content)));
        }
        let is_unstored = |(path, _): &&(&PathBuf, Content)| self.claims.is_old_and_unlisted(&self.protected, path);
        let unstored: Vec<_> = lifted.iter().filter(is_unstored).collect();
        let unlisted = self.claims.note_moved(&from.path, &to.path);
        let claimed = entries.iter().try_for_each(|(path, _)| {
            let is_listed = self.claims.unlisted_above(&self.protected, path).is_none();
            self.retire(path)?;
            self.claim(path, is_listed.then(|| sys::stat(path)).flatten())?;
            self.claim(&moved(path, from, to), None)
        });

        let lift = |path| parent_of(path).and_then(|(dir, name)| unlinkat(dir, name, UnlinkatFlags::NoRemoveDir));
        let renamed = claimed
            .and_then(|()| lifted.iter().try_for_each(|(path, _)| lift(path)))
            .and_then(|()| self.rename_entry(from, to, flags));
        if renamed.is_err() {
            self.claims.restore(unlisted);
            for (path, content) in lifted.iter().filter(|(path, _)| sys::is_absent(path)) {
                self.write_live(path, content)?;
            }
            return renamed;
        }
        unstored.into_iter().for_each(|(path, content)| self.claims.note_lifted(&self.daemon, path, content));
        // A checkout's files are vetted against the repository that its pointer leads to.
        lifted.sort_by_key(|(path, _)| !path.file_name().is_some_and(names::is_dot_git));
        for (path, content) in lifted {
            self.drafts.insert(&moved(path, from, to), Draft::new(&content, OFlag::O_RDONLY)?.0);
            let _ = self.settle(&moved(path, from, to));
        }
        for path in self.drafts.beneath(&from.path).map(|(path, _)| path.clone()).collect::<Vec<_>>() {
            if let Some(draft) = self.drafts.remove(&path) {
                self.drafts.insert(&moved(&path, from, to), draft);
            }
        }
        Ok(())
    }

    /// Refuses a new name that would make git do harm.
    pub(super) fn check_new_name(&mut self, path: &Path) -> nix::Result<()> {
        let (Some(dir), Some(name), true) = (path.parent(), path.file_name(), self.protected.covers(path)) else {
            return Ok(());
        };
        if name == "index.lock" && self.interception != Interception::Everything {
            let checkout = dir.ancestors().find(|it| it.ends_with(".git")).and_then(Path::parent);
            let is_unseen = |held: &&PathBuf| {
                checkout.is_some_and(|top| held.starts_with(top)) && !held.iter().any(names::is_dot_git)
            };
            if let Some(held) = self.drafts.held().find(is_unseen).cloned() {
                return Err(self.daemon.refuse(&held, Refusal::Unseen));
            }
        }
        if !names::is_head(name) {
            return Ok(());
        }
        let ignores_case =
            || ["CONFIG", "HOOKS", "COMMONDIR"].iter().any(|control| !sys::is_absent(&dir.join(control)));
        let is_new = |other: &Path| other == path || other.as_os_str().eq_ignore_ascii_case(path) && ignores_case();
        let will_be_file = |other: &Path| is_new(other) || sys::may_be_file(other);
        // This looks at the disk, and not at the list of git's directories, which may be stale.
        let head = dir.join("HEAD");
        let was_guarded =
            dir.file_name().is_some_and(names::is_dot_git) || sys::kind(&head).is_some() && sys::may_be_file(&head);
        if was_guarded || !will_be_file(&head) {
            return Ok(());
        }
        let controls = names::GIT_CONTROLS.iter().chain(&["modules", "worktrees"]).map(|name| walk(&dir.join(name)));
        let controls =
            controls.collect::<nix::Result<Vec<_>>>().map_err(|_| self.daemon.refuse(dir, Refusal::Unsearchable))?;
        let mut vetted: Vec<(PathBuf, Content)> = Vec::new();
        for (path, kind) in controls.into_iter().flatten() {
            let Some(role) = self.protected.role(&path, kind, &will_be_file) else { continue };
            let content = live_at(&path)?.ok_or(Errno::ENOENT)?;
            let verdict =
                self.daemon.vet(Proposal { path: path.clone(), role, live: None, content: content.clone() })?;
            if verdict.live.as_ref() != Some(&content) || !verdict.targets.is_empty() {
                return Err(self.daemon.refuse(&path, Refusal::Repository));
            }
            vetted.push((path, content));
        }
        vetted.iter().try_for_each(|(path, content)| self.write_live(path, content))
    }
}
