//! Opening a file for a command.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, FcntlArg, OFlag, fcntl, openat};
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sched::{CloneFlags, setns};
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::Mode;
use nix::sys::statfs::{PROC_SUPER_MAGIC, fstatfs};
use nix::sys::wait::waitpid;
use palier_sandbox::notify::Reply;
use palier_sandbox::process::{self, Fork, SingleThreaded};
use palier_types::Content;
use palier_workspace::sys::{self, Kind};
use rustix::pipe::SpliceFlags;

use super::caller::Caller;
use super::calls::INTERCEPTED_FILES;
use super::changes::Access;
use super::drafts::Draft;
use super::protocol::Refusal;
use super::resolve::{Found, Place};
use super::{Supervisor, errno_of, wait_for};
use palier_channel::Channel;

/// The files by which a new user namespace is set up, as browsers do for their own sandbox.
const ID_MAPS: [&str; 3] = ["uid_map", "gid_map", "setgroups"];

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
        let number = self.drafts.get(&place.path).and_then(|_| caller.free_number(INTERCEPTED_FILES));
        Ok(Reply::File { file, number, closes_on_exec: flags.contains(OFlag::O_CLOEXEC), is_sole: is_executable })
    }

    fn open_existing(&mut self, caller: &Caller, place: &Place, flags: OFlag) -> nix::Result<OwnedFd> {
        if place.kind() == Some(Kind::File) && self.has_lost_its_name(place) {
            return Err(self.daemon.refuse(&place.path, Refusal::HardLink));
        }
        let found = self.modify(place)?;
        // The supervisor may write there, and its command may not.
        if self.resolver.emulated.is_some() && fstatfs(&found.handle)?.filesystem_type() == PROC_SUPER_MAGIC {
            return Err(Errno::EROFS);
        }
        if place.path.starts_with("/proc") && ID_MAPS.iter().any(|name| place.path.ends_with(name)) {
            return open_in_namespace_of(caller, found, flags);
        }
        self.open_found(caller, place, found, flags)
    }

    /// Opens what is at a place, for reading or writing, as the kernel would have for the caller.
    pub(super) fn open_found(
        &mut self,
        caller: &Caller,
        place: &Place,
        found: &Found,
        flags: OFlag,
    ) -> nix::Result<OwnedFd> {
        match found.raw.st_mode & libc::S_IFMT {
            libc::S_IFCHR if found.raw.st_rdev == libc::makedev(5, 0) => {
                let terminal = sys::open_file(AT_FDCWD, caller.terminal()?, OFlag::O_PATH)?;
                self.open_found(caller, place, &Found::new(terminal.into())?, flags)
            }
            libc::S_IFCHR => {
                self.terminals.iter().try_for_each(|terminals| terminals.check(found))?;
                let file = self.open_without_waiting(found, flags)?;
                self.terminals.iter_mut().try_for_each(|terminals| terminals.note_opened(&place.path, &file))?;
                Ok(file)
            }
            // Only a pipe that has a name makes its reader wait.
            libc::S_IFIFO if place.path.is_absolute() && !flags.intersects(OFlag::O_ACCMODE | OFlag::O_NONBLOCK) => {
                let pipe = self
                    .readers
                    .remove(&caller.thread())
                    .map_or_else(|| self.open_without_waiting(found, flags), Ok)?;
                if has_had_writer(&pipe)? {
                    return Ok(pipe);
                }
                self.readers.insert(caller.thread(), pipe);
                Err(Errno::EINPROGRESS)
            }
            _ => self.open_without_waiting(found, flags),
        }
    }

    /// The supervisor must not wait for the other end of a pipe, or for the holder of a lease, which may need it first.
    fn open_without_waiting(&self, found: &Found, flags: OFlag) -> nix::Result<OwnedFd> {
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
            let file = draft.file.try_clone().map_err(errno_of)?;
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

/// Whether anyone has opened the other end of a pipe since this end was opened.
fn has_had_writer(pipe: &OwnedFd) -> nix::Result<bool> {
    // An empty pipe would block a reader only if it has a writer. `tee` tells so, and takes nothing out.
    let (_reader, writer) = nix::unistd::pipe2(OFlag::O_CLOEXEC)?;
    let is_in_use = rustix::pipe::tee(pipe, writer, 1, SpliceFlags::NONBLOCK) != Ok(0);
    Ok(is_in_use || poll(&mut [PollFd::new(pipe.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO)? > 0)
}

/// The kernel judges a write to one of [`ID_MAPS`] by the user namespace of whoever opened it. So a child joins the
/// caller's for that.
fn open_in_namespace_of(caller: &Caller, found: &Found, flags: OFlag) -> nix::Result<OwnedFd> {
    /// How long to wait for the child. On an old kernel, the command can suspend it with a signal.
    const PATIENCE: Duration = Duration::from_secs(5);
    let namespace = File::open(format!("/proc/{}/ns/user", caller.thread())).map_err(errno_of)?;
    let (ours, theirs) = Channel::pair().or(Err(Errno::EMFILE))?;
    let Fork::Parent(child) = SingleThreaded::check().and_then(|alone| alone.fork()).or(Err(Errno::EAGAIN))? else {
        // This fails, harmlessly, if the caller is in the supervisor's own namespace.
        let _ = setns(namespace, CloneFlags::CLONE_NEWUSER);
        if let Ok(file) = openat(AT_FDCWD, &found.link(), flags & OFlag::O_ACCMODE, Mode::empty()) {
            let _ = theirs.send_with((), &[file.as_fd()]);
        }
        process::exit(0)
    };
    drop(theirs);
    let _ = wait_for([ours.as_fd()].into_iter(), Some(Instant::now() + PATIENCE));
    let _ = kill(child, Signal::SIGKILL).and_then(|()| waitpid(child, None));
    ours.receive_with::<()>().ok().flatten().and_then(|((), mut files)| files.pop()).ok_or(Errno::EACCES)
}
