//! The supervisor's state, and its loop over intercepted calls.

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use nix::errno::Errno;
use nix::poll::PollFlags;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::Pid;
use palier_channel::Channel;
use palier_launcher::{Error, Result};
use palier_sandbox::Step;
use palier_sandbox::notify::{Listener, Notification, NotifyFilter, Reply};
use palier_workspace::sys::{self, Inode, Kind};
use palier_workspace::{Patterns, Protected, ProtectedSpec, Role};

use crate::caller::{Caller, Umasks};
use crate::calls::{Interception, PathArg, Read, Syscall, decode, intercepted};
use crate::claims::Claims;
use crate::drafts::Drafts;
use crate::emulation::{self, Emulation, Ipc, Masks, Sockets, Terminals};
use crate::new_secrets::NewSecrets;
use crate::protocol::{CommandContext, Daemon, Question};
use crate::resolve::Resolver;
use crate::{errno_of, wait_for};

/// How many drafts each listing that is under way has been given, by its directory, its process and its descriptor.
type Listings = HashMap<(PathBuf, Pid, i32), usize>;

/// How often a call that would have blocked is tried again.
const RETRY: Duration = Duration::from_millis(2);
/// How long a job goes by what it was last told is protected.
const FRESH: Duration = Duration::from_secs(1);

/// What a supervisor is made from.
pub struct Setup {
    pub interception: Interception,
    pub protected: ProtectedSpec,
    /// For a wrapped program, the profile's `secrets`.
    pub secrets: Option<Vec<String>>,
    /// The session's support directory.
    pub support: PathBuf,
    pub is_preview: bool,
    /// Where commands can write.
    pub writable: Vec<PathBuf>,
    /// The commands' temporary directories, if they have no mounts of their own and so see the host's paths.
    pub scratch: Vec<PathBuf>,
    pub emulation: Option<Emulation>,
    /// What the monitor can write and its commands cannot.
    pub withheld: Option<PathBuf>,
    /// The workspace's lock. Whoever judges a path and then changes it holds this, so that no rename comes between.
    /// Its time of modification is when a command last made more files protected.
    pub lock: File,
    pub daemon: Channel,
}

/// Supervises one command after another.
pub struct Supervisor {
    pub filter: NotifyFilter,
    pub interception: Interception,
    pub protected: Protected,
    pub is_preview: bool,
    pub writable: Vec<PathBuf>,
    /// Where commands see the host's paths: their temporary directories, and the inodes of what is `writable`.
    scratch: Vec<PathBuf>,
    writable_inodes: Vec<Inode>,
    pub lock: File,
    pub daemon: Daemon,
    pub resolver: Resolver,
    pub umasks: Umasks,
    /// These are present where it does the work of namespaces.
    pub terminals: Option<Terminals>,
    pub sockets: Option<Sockets>,
    ipc: Option<Ipc>,
    // The rest is about the current command.
    listener: Option<Listener>,
    /// Until the shell has its command, it runs only Palier's own script.
    has_command: bool,
    is_job: bool,
    /// When it was last told what is protected.
    refreshed: SystemTime,
    pub claims: Claims,
    pub drafts: Drafts,
    pub listings: Listings,
    /// The calls that would have blocked, such as opening a pipe that has no reader yet.
    blocked: Vec<Notification>,
    retried: Instant,
    /// The pipes that such calls have open for reading, so that a writer can come.
    pub readers: HashMap<Pid, OwnedFd>,
}

impl Supervisor {
    /// Call it once the process has its root.
    pub fn new(
        Setup {
            interception,
            protected,
            secrets,
            support,
            is_preview,
            writable,
            scratch,
            emulation,
            withheld,
            lock,
            daemon,
        }: Setup,
    ) -> Result<Self> {
        // Checking a file for writers takes a lease on it, and the kernel sends SIGIO if someone then opens it.
        SigSet::from(Signal::SIGIO).thread_block().step("block SIGIO")?;
        let inodes = writable.iter().filter(|_| !scratch.is_empty()).filter_map(|top| sys::stat(top));
        let filter = NotifyFilter::new(intercepted(interception, emulation.as_ref().map(|it| it.intercepts)));
        let (root, masks, terminals, sockets, ipc) = match emulation {
            Some(Emulation { root, masks, terminals, sockets, ipc, .. }) => {
                (Some(root), Some(masks), Some(terminals), Some(sockets), Some(ipc))
            }
            None => Default::default(),
        };
        let protected = Protected::new(protected).map_err(Error::other)?;
        let patterns = secrets.map(|lines| Patterns::new(&lines)).transpose().map_err(Error::other)?;
        let new_secrets = patterns.map(|patterns| NewSecrets::new(protected.clone(), patterns));
        let masks = if new_secrets.is_some() {
            Some(masks.unwrap_or_else(|| Masks::none(support)).guarding_files())
        } else {
            masks
        };
        Ok(Self {
            writable_inodes: inodes.map(|stat| stat.inode).collect(),
            protected,
            daemon: Daemon::new(daemon),
            resolver: Resolver::new(withheld, root, masks, new_secrets).step("open the root")?,
            umasks: Umasks::new(),
            listener: None,
            has_command: false,
            is_job: false,
            refreshed: SystemTime::UNIX_EPOCH,
            claims: Claims::default(),
            drafts: Drafts::default(),
            listings: Listings::default(),
            blocked: Vec::new(),
            retried: Instant::now(),
            readers: HashMap::new(),
            filter,
            scratch,
            terminals,
            sockets,
            ipc,
            interception,
            is_preview,
            writable,
            lock,
        })
    }

    /// Starts to serve a shell, which has no command yet.
    pub fn attach(&mut self, listener: Listener) {
        self.listener = Some(listener);
    }

    /// The shell is about to get its command.
    pub fn begin(&mut self, context: CommandContext) -> Result<()> {
        self.claims = Claims::new(&context);
        let CommandContext { held, since, is_job, is_wrapped, .. } = context;
        (self.is_job, self.refreshed) = (is_job || is_wrapped, SystemTime::UNIX_EPOCH + Duration::from_nanos(since));
        is_wrapped.then(|| self.renew_masks()).transpose().step("hide the secrets")?;
        self.drafts = Drafts::resume(held).step("show the held files")?;
        self.has_command = true;
        Ok(())
    }

    /// The command and all that it started have ended.
    pub fn finish(&mut self) {
        self.listener = None;
        self.settle_closed(true);
        self.claims.end_all();
        self.drafts.report(&mut self.daemon);
        (self.claims, self.drafts, self.listings, self.blocked, self.readers) = Default::default();
        self.sockets.iter_mut().for_each(Sockets::clear);
        self.ipc.iter_mut().for_each(Ipc::clear);
        self.daemon.forget_refusals();
        self.umasks.reset();
        self.has_command = false;
        self.resolver.has_chroot = false;
    }

    /// Serves calls until one of `sources` is readable or `deadline` has come, and gives the events of each.
    pub fn serve(&mut self, sources: &[BorrowedFd<'_>], deadline: Option<Instant>) -> Result<Vec<PollFlags>> {
        loop {
            let retry = (!self.blocked.is_empty()).then_some(self.retried + RETRY);
            let sockets = self.sockets.as_ref().and_then(Sockets::next_look);
            let wake =
                [deadline, retry, self.claims.next_look(), self.claims.end_of_step(), self.drafts.next_look(), sockets];
            let wake = wake.into_iter().flatten().min();
            let all = sources.iter().copied().chain(self.listener.as_ref().map(AsFd::as_fd));
            let mut events = wait_for(all, wake)?;
            let on_listener = events.drain(sources.len()..).next().unwrap_or(PollFlags::empty());
            // Before the next call, so that it finds a file that was just closed where it belongs.
            self.settle_closed(false);
            self.claims.end_closed();
            self.drafts.report_if_due(&mut self.daemon);
            self.claims.end_step_if_due(&self.daemon);
            self.sockets.iter_mut().for_each(Sockets::look_if_due);
            if retry.is_some_and(|retry| Instant::now() >= retry) {
                std::mem::take(&mut self.blocked).iter().for_each(|call| self.answer(call));
                self.retried = Instant::now();
            }
            if on_listener.contains(PollFlags::POLLIN) {
                self.listener.as_ref().and_then(Listener::receive).iter().for_each(|call| self.answer(call));
            } else if !on_listener.is_empty() {
                (self.listener, self.blocked) = (None, Vec::new());
            }
            if events.iter().any(|it| !it.is_empty()) || deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return Ok(events);
            }
        }
    }

    fn answer(&mut self, call: &Notification) {
        let Some(listener) = self.listener.take() else { return };
        let caller = Caller::new(&listener, call);
        let reply = match decode(call.number, call.arguments) {
            // Bash tries some thirty files as it starts, and no agent has chosen any of them.
            Syscall::Read(..) if !self.has_command => Ok(Reply::Continue),
            Syscall::Read(path, read) => self.look_up(&caller, path, read),
            Syscall::Incidental(path, change) if self.resolver.emulated.is_some() => {
                self.set_metadata(&caller, path, change)
            }
            // Mounts confine it. For a draft it succeeds with no effect, as this read does.
            Syscall::Incidental(path, _) => self.look_up(&caller, path, Read::Attributes),
            Syscall::Socket(call) => self.socket_call(&caller, call),
            Syscall::Ipc(kind, call) => self.ipc.as_mut().map_or(Err(Errno::ENOSYS), |ipc| ipc.serve(kind, call)),
            Syscall::Signal { target, signal, info } => emulation::send_signal(&caller, target, signal, info),
            Syscall::SetOwner(owner) => emulation::set_owner(&caller, owner),
            Syscall::Change(path, change) => self.locked(|this| this.change_copying_up(&caller, path, change)),
            Syscall::Umask => {
                self.umasks.forget();
                Ok(Reply::Continue)
            }
            Syscall::Chroot => {
                self.resolver.has_chroot = true;
                Ok(Reply::Continue)
            }
            Syscall::Skipped(0) => Ok(Reply::Value(0)),
            Syscall::Skipped(errno) => Err(Errno::from_raw(errno)),
        };
        let reply = match self.judge_new_secret().and(reply) {
            Err(Errno::EINPROGRESS) if caller.is_interrupted() => Some(Reply::Error(Errno::EINTR)),
            Err(Errno::EINPROGRESS) => None,
            reply => Some(reply.unwrap_or_else(Reply::Error)),
        };
        match reply {
            Some(reply) => {
                self.readers.remove(&call.thread);
                listener.reply(call, reply);
            }
            None => self.blocked.push(*call),
        }
        self.listener = Some(listener);
    }

    /// Answers a call that only looks.
    fn look_up(&mut self, caller: &Caller, path: PathArg, read: Read) -> nix::Result<Reply> {
        let is_guarded = self.resolver.masks.as_ref().is_some_and(|masks| masks.guards(read));
        if self.drafts.is_empty() && self.resolver.emulated.is_none() && !is_guarded {
            return Ok(Reply::Continue);
        }
        let text = match path.path.map(|address| caller.string(address)).transpose() {
            Ok(text) => text.unwrap_or_default(),
            Err(errno) => return if is_guarded { Err(errno) } else { Ok(Reply::Continue) },
        };
        match (self.view(caller, path, &text, read), read) {
            (Some(reply), _) => reply,
            // Never the kernel, which would read the path again.
            (None, Read::Open { flags }) if is_guarded => self.open_emulated(caller, path, &text, flags),
            // Whatever its arguments are by now, the kernel holds any other read to the command's own rules.
            (None, _) => self.redirect(caller, path, &text, read).unwrap_or(Ok(Reply::Continue)),
        }
    }

    /// Asks what is protected, if that may have changed. A shell that waits for its command has nobody to ask.
    fn refresh(&mut self) -> nix::Result<()> {
        let extended = self.lock.metadata().and_then(|lock| lock.modified()).map_err(errno_of)?;
        let is_old = self.is_job && self.refreshed.elapsed().is_ok_and(|age| age > FRESH);
        if self.has_command && (is_old || extended >= self.refreshed) {
            if let Some(ProtectedSpec { targets, hooks_paths, git_dirs, linked, .. }) =
                self.daemon.ask(Question::Protected)?
            {
                let spec = &mut self.protected.spec;
                (spec.targets, spec.hooks_paths, spec.git_dirs, spec.linked) = (targets, hooks_paths, git_dirs, linked);
            }
            self.refreshed = SystemTime::now().max(extended + Duration::from_nanos(1));
        }
        Ok(())
    }

    pub fn locked<T>(&mut self, work: impl FnOnce(&mut Self) -> nix::Result<T>) -> nix::Result<T> {
        self.lock.lock().map_err(errno_of)?;
        let outcome = self.refresh().and_then(|()| work(self));
        let _ = self.lock.unlock();
        outcome
    }

    /// Whether `path` lies in a writable directory that has been moved. Landlock still allows changes there, but they
    /// would be neither claimed nor held, since those go by the path.
    pub fn has_moved(&self, path: &Path) -> bool {
        let is_writable = |stat: sys::Stat| stat.kind == Kind::Dir && self.writable_inodes.contains(&stat.inode);
        !self.scratch.is_empty() && !self.is_writable(path) && path.ancestors().filter_map(sys::stat).any(is_writable)
    }

    /// Whether `path` would have been on a read-only mount, where the supervisor stands in for those.
    pub fn is_read_only(&self, path: &Path) -> bool {
        self.resolver.emulated.is_some() && !self.is_writable(path)
    }

    pub fn is_scratch(&self, path: &Path) -> bool {
        self.scratch.iter().any(|top| top == path)
    }

    pub fn is_beneath_scratch(&self, path: &Path) -> bool {
        self.scratch.iter().any(|top| path.starts_with(top) && path != top)
    }

    fn is_writable(&self, path: &Path) -> bool {
        self.writable.iter().chain(&self.scratch).any(|top| path.starts_with(top))
    }

    /// What a `kind` of thing at `path` is or would be, if that is protected.
    pub fn role(&self, path: &Path, kind: Kind) -> Option<Role> {
        self.protected.role(path, kind, &|other| other == path || sys::may_be_file(other))
    }
}
