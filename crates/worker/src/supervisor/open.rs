//! Opening a file for a command that may write to it.

use std::os::fd::OwnedFd;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, FcntlArg, OFlag, fcntl, openat};
use nix::libc;
use nix::sys::stat::Mode;
use palier_changes::Content;
use palier_sandbox::notify::Reply;
use palier_workspace::sys::Kind;

use super::Supervisor;
use super::caller::Caller;
use super::changes::Access;
use super::drafts::Draft;
use super::protocol::Refusal;
use super::resolve::{Found, Place};

impl Supervisor {
    /// Gives `EINPROGRESS` if the open would block, and must be tried again.
    pub(super) fn open(&mut self, caller: &Caller, place: &Place, flags: OFlag, mode: u32) -> nix::Result<Reply> {
        let (own_flags, creates) = (flags | OFlag::O_NOCTTY | OFlag::O_CLOEXEC, flags.contains(OFlag::O_CREAT));
        let mode = Mode::from_bits_truncate(mode);
        let file = match (self.seen(place), &place.found) {
            (_, Some(dir)) if flags.contains(OFlag::O_TMPFILE) => {
                self.umasks.adopt(caller)?;
                openat(&dir.handle, ".", own_flags, mode)?
            }
            (Some(_), _) if creates && flags.contains(OFlag::O_EXCL) => return Err(Errno::EEXIST),
            (Some(Kind::Symlink), _) => return Err(Errno::ELOOP),
            (Some(Kind::Dir), _) => return Err(Errno::EISDIR),
            (Some(_), _) if self.is_protected(place) => self.open_draft(place, flags)?,
            (Some(_), _) => self.open_existing(caller, place, flags)?,
            (None, _) if !creates => return Err(Errno::ENOENT),
            (None, _) => {
                self.umasks.adopt(caller)?;
                match self.role(&place.path, Kind::File) {
                    Some(_) => self.open_new_draft(place, flags, mode - self.umasks.current())?,
                    None => match self
                        .create(place, Kind::File, |dir, name| openat(dir, name, own_flags | OFlag::O_EXCL, mode))
                    {
                        // Someone outside has just made it.
                        Err(Errno::EEXIST) if !flags.contains(OFlag::O_EXCL) => return Err(Errno::EINPROGRESS),
                        created => created?,
                    },
                }
            }
        };
        let is_executable = place.stat().map_or(mode.bits(), |stat| stat.mode) & 0o111 != 0;
        let number = self.drafts.get(&place.path).and_then(|_| caller.heard_number());
        Ok(Reply::File { file, number, closes_on_exec: flags.contains(OFlag::O_CLOEXEC), is_sole: is_executable })
    }

    fn open_existing(&mut self, caller: &Caller, place: &Place, flags: OFlag) -> nix::Result<OwnedFd> {
        if place.kind() == Some(Kind::File) && self.has_lost_its_name(place) {
            return Err(self.daemon.refuse(&place.path, Refusal::HardLink));
        }
        let found = self.modify(place)?;
        if found.raw.st_mode & libc::S_IFMT == libc::S_IFCHR && found.raw.st_rdev == libc::makedev(5, 0) {
            let flags = (flags - OFlag::O_CREAT) | OFlag::O_NOCTTY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
            return openat(AT_FDCWD, &caller.terminal()?, flags, Mode::empty());
        }
        self.open_without_waiting(found, flags)
    }

    /// The supervisor must not wait for the other end of a pipe, or for the holder of a lease, which may need it first.
    pub(super) fn open_without_waiting(&self, found: &Found, flags: OFlag) -> nix::Result<OwnedFd> {
        let is_pipe = found.raw.st_mode & libc::S_IFMT == libc::S_IFIFO;
        match self.resolver.reopen(&found.handle, flags | OFlag::O_NONBLOCK) {
            opened if flags.contains(OFlag::O_NONBLOCK) => opened,
            Err(Errno::ENXIO) if is_pipe => Err(Errno::EINPROGRESS),
            Err(Errno::EWOULDBLOCK) => Err(Errno::EINPROGRESS),
            opened => opened.and_then(|file| fcntl(&file, FcntlArg::F_SETFL(flags)).map(|_| file)),
        }
    }

    fn open_draft(&mut self, place: &Place, flags: OFlag) -> nix::Result<OwnedFd> {
        if let Some(draft) = self.drafts.get(&place.path) {
            let file = draft.file.try_clone().map_err(super::errno_of)?;
            self.check_draftable(place, Access::Owner)?;
            self.drafts.touch(&place.path);
            return self.resolver.reopen(file, flags & (OFlag::O_ACCMODE | OFlag::O_APPEND | OFlag::O_TRUNC));
        }
        self.check_draftable(place, Access::File)?;
        let content = match place.stat() {
            Some(stat) if flags.contains(OFlag::O_TRUNC) => {
                Content::File { bytes: Default::default(), mode: stat.mode }
            }
            _ => self.content(place)?,
        };
        self.start_draft(place, &content, flags)
    }

    fn open_new_draft(&mut self, place: &Place, flags: OFlag, mode: Mode) -> nix::Result<OwnedFd> {
        self.check_draftable(place, Access::Dir)?;
        self.check_new_name(&place.path)?;
        self.start_draft(place, &Content::File { bytes: Default::default(), mode: mode.bits() }, flags)
    }

    fn start_draft(&mut self, place: &Place, content: &Content, flags: OFlag) -> nix::Result<OwnedFd> {
        let (draft, file) = Draft::new(content, flags)?;
        self.drafts.insert(&place.path, draft);
        Ok(file)
    }
}
