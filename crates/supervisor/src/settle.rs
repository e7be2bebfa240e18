//! Settling drafts: putting live what the daemon allows, and nothing else.

use std::io::Write;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, renameat};
use nix::sys::stat::{Mode, fchmod};
use nix::unistd::{UnlinkatFlags, symlinkat, unlinkat};
use palier_sandbox::notify::files::may_have_writer;
use palier_types::Content;
use palier_workspace::sys::{self, Kind};
use palier_workspace::{Proposal, Verdict};

use super::drafts::{Draft, live_at, parent_of};
use super::protocol::{Question, Refusal};
use super::{Supervisor, errno_of};

impl Supervisor {
    /// Settles the drafts that have been closed.
    pub(super) fn settle_closed(&mut self, is_over: bool) {
        let is_closed =
            |path: &&PathBuf| is_over || self.drafts.get(path).is_some_and(|it| !may_have_writer(it.file.as_fd()));
        for path in self.drafts.unsettled.iter().filter(is_closed).cloned().collect::<Vec<_>>() {
            let _ = self.locked(|this| this.settle(&path));
            self.drafts.note_settled(&path);
        }
    }

    /// Puts live what may go live of a draft. On any error it stays held.
    pub(super) fn settle(&mut self, path: &Path) -> nix::Result<()> {
        let outcome = self.decide(path);
        self.drafts.note_settled(path);
        outcome
    }

    fn decide(&mut self, path: &Path) -> nix::Result<()> {
        let content = self.drafts.get(path).ok_or(Errno::ENOENT).and_then(Draft::content);
        let (Ok(content), Ok(live), true) = (content, live_at(path), self.drafts.has_room_for_more(0, 0)) else {
            self.drafts.remove(path);
            self.put_back(path)?;
            return Err(self.daemon.refuse(path, Refusal::TooMuch));
        };
        match self.promote(path, live, &content)? {
            Some(allowed) if allowed == content => drop(self.drafts.remove(path)),
            Some(_) => {}
            None => self.put_back(path)?,
        }
        Ok(())
    }

    /// Writes what may go live of `content` in place of `live`, and gives that.
    pub(super) fn promote(
        &mut self,
        path: &Path,
        live: Option<Content>,
        content: &Content,
    ) -> nix::Result<Option<Content>> {
        let kind = if content.bytes().is_some() { Kind::File } else { Kind::Symlink };
        let verdict = match self.role(path, kind) {
            Some(role) if live.as_ref() != Some(content) => {
                self.daemon.vet(Proposal { path: path.to_owned(), role, live: live.clone(), content: content.clone() })
            }
            _ => Ok(Verdict::allowing(content.clone())),
        };
        let Verdict { live: allowed, targets, files } = verdict.unwrap_or_default();
        let is_exposed = |file: &PathBuf| {
            sys::stat(file).is_none_or(|stat| stat.linked)
                || sys::open_file(AT_FDCWD, file, OFlag::O_RDONLY).map_or(true, |file| may_have_writer(file.as_fd()))
        };
        // The person may have saved the file meanwhile.
        let is_safe = live_at(path).as_ref() == Ok(&live) && !files.iter().any(is_exposed);
        let Some(allowed) = allowed.filter(|_| is_safe) else { return Ok(None) };
        if live.is_none() {
            self.check_new_name(path)?;
        }
        if live.as_ref() != Some(&allowed) {
            if !targets.is_empty() {
                // Every supervisor, this one too, then asks what is protected before its next change.
                self.lock.set_modified(SystemTime::now()).map_err(errno_of)?;
            }
            self.retire(path)?;
            self.write_live(path, &allowed)?;
        }
        self.drafts.deleted.remove(path);
        Ok(Some(allowed))
    }

    /// Brings back a file that the command has deleted. It is vetted too, since the files that it names were not
    /// protected while it was gone.
    fn put_back(&mut self, path: &Path) -> nix::Result<()> {
        let deleted = self.drafts.deleted.remove(path).filter(|_| sys::is_absent(path));
        deleted.map_or(Ok(()), |content| self.promote(path, None, &content).map(drop))
    }

    /// Notes what the person has in a protected file that is about to go, so that it may come back.
    pub(super) fn retire(&mut self, path: &Path) -> nix::Result<()> {
        if let Some(role) = sys::kind(path).and_then(|kind| self.role(path, kind))
            && let Ok(Some(content)) = live_at(path)
        {
            self.drafts.deleted.insert(path.to_owned(), content.clone());
            let proposal = Proposal { path: path.to_owned(), role, live: None, content };
            self.daemon.ask(|reply| Question::Retire(proposal, reply))?;
        }
        Ok(())
    }

    /// Puts a new file at `path` by a rename. The lock keeps commands from opening it under its temporary name.
    pub(super) fn write_live(&mut self, path: &Path, content: &Content) -> nix::Result<()> {
        const FIRST_NAME: &str = ".palier-draft.tmp";
        let (dir, name) = parent_of(path)?;
        self.claim(path, sys::stat_at(&dir, name).ok())?;
        self.claim(&path.with_file_name(FIRST_NAME), None)?;
        let remove = || unlinkat(&dir, FIRST_NAME, UnlinkatFlags::NoRemoveDir);
        let _ = remove();
        let made = match content {
            Content::Link(target) => symlinkat(target, &dir, FIRST_NAME),
            Content::File { bytes, mode } => sys::create_file(&dir, FIRST_NAME).and_then(|mut file| {
                fchmod(&file, Mode::from_bits_truncate(*mode) - Mode::S_ISUID)?;
                file.write_all(bytes).map_err(errno_of)
            }),
        };
        made.and_then(|()| renameat(&dir, FIRST_NAME, &dir, name)).inspect_err(|_| _ = remove())
    }
}
