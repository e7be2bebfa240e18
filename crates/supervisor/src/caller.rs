//! The thread whose call is being served: its memory, and what else the kernel would have taken from it.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File, OpenOptions};
use std::io::{IoSlice, IoSliceMut};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::libc;
use nix::sys::stat::{Mode, umask};
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;
use palier_sandbox::notify::{Listener, Notification, Reply};
use palier_workspace::sys;
use procfs_core::FromRead;
use procfs_core::process::Stat;

use super::errno_of;
use crate::calls::Address;

/// No page is smaller, so a read that stays within this much either works whole or not at all.
const PAGE: u64 = 4096;

pub struct Caller<'a> {
    listener: &'a Listener,
    call: &'a Notification,
}

impl<'a> Caller<'a> {
    pub fn new(listener: &'a Listener, call: &'a Notification) -> Self {
        Self { listener, call }
    }

    pub fn thread(&self) -> Pid {
        self.call.thread
    }

    /// The id of its process.
    pub fn process(&self) -> nix::Result<Pid> {
        self.field("status", "Tgid:")?.parse().map(Pid::from_raw).or(Err(Errno::EIO))
    }

    pub fn arguments(&self) -> [u64; 6] {
        self.call.arguments
    }

    /// See [`Listener::rerun`].
    pub fn rerun(&self, rewrite: impl FnOnce(Address, &mut [u64; 6]) -> nix::Result<()>) -> nix::Result<Reply> {
        self.listener.rerun(self.call, rewrite).map(|()| Reply::Sent)
    }

    /// Fails if the thread has died, since another may have got its id. Ask after reading by that id, before acting.
    pub fn check(&self) -> nix::Result<()> {
        if self.listener.is_waiting(self.call) { Ok(()) } else { Err(Errno::ESRCH) }
    }

    pub fn read(&self, address: Address, length: usize) -> nix::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.read_into(address, &mut bytes).map(|()| bytes)
    }

    fn read_into(&self, address: Address, bytes: &mut [u8]) -> nix::Result<()> {
        let remote = [RemoteIoVec { base: address as usize, len: bytes.len() }];
        let copied = process_vm_readv(self.thread(), &mut [IoSliceMut::new(bytes)], &remote);
        self.finish_copy(copied, bytes.len(), File::options().read(true), |memory| memory.read_exact_at(bytes, address))
    }

    pub fn write(&self, address: Address, bytes: &[u8]) -> nix::Result<()> {
        self.check().and_then(|()| self.write_traced(address, bytes))
    }

    /// Writes to a thread that is being traced, and whose id therefore cannot have passed to another.
    pub fn write_traced(&self, address: Address, bytes: &[u8]) -> nix::Result<()> {
        let remote = [RemoteIoVec { base: address as usize, len: bytes.len() }];
        let copied = process_vm_writev(self.thread(), &[IoSlice::new(bytes)], &remote);
        self.finish_copy(copied, bytes.len(), File::options().write(true), |memory| memory.write_all_at(bytes, address))
    }

    /// Some container runtimes refuse the two calls, and allow the slower file.
    fn finish_copy(
        &self,
        copied: nix::Result<usize>,
        length: usize,
        options: &OpenOptions,
        by_file: impl FnOnce(File) -> std::io::Result<()>,
    ) -> nix::Result<()> {
        match copied {
            Ok(copied) if copied == length => Ok(()),
            Err(Errno::EPERM | Errno::ENOSYS) => {
                let memory = options.open(format!("/proc/{}/mem", self.thread()));
                by_file(memory.map_err(errno_of)?).map_err(|_| Errno::EFAULT)
            }
            _ => Err(Errno::EFAULT),
        }
    }

    /// A string of at most the length of a path.
    pub fn string(&self, mut address: Address) -> nix::Result<OsString> {
        let (mut bytes, mut buffer) = (Vec::new(), [0; 256]);
        while bytes.len() < libc::PATH_MAX as usize {
            let piece = &mut buffer[..(PAGE - address % PAGE).min(256) as usize];
            self.read_into(address, piece)?;
            if let Some(end) = memchr::memchr(0, piece) {
                bytes.extend_from_slice(&piece[..end]);
                let fits = bytes.len() < libc::PATH_MAX as usize;
                return if fits { Ok(OsString::from_vec(bytes)) } else { Err(Errno::ENAMETOOLONG) };
            }
            address = address.wrapping_add(piece.len() as u64);
            bytes.extend_from_slice(piece);
        }
        Err(Errno::ENAMETOOLONG)
    }

    /// The value of `field` in one of the thread's files in `/proc`.
    ///
    /// `procfs_core` rejects the `status` of a thread whose name is not UTF-8, and parses some sixty fields to give one.
    pub fn field(&self, file: &str, field: &str) -> nix::Result<String> {
        let text = fs::read(format!("/proc/{}/{file}", self.thread())).map_err(errno_of)?;
        let value = text.split(|byte| *byte == b'\n').find_map(|line| line.strip_prefix(field.as_bytes()));
        Ok(String::from_utf8_lossy(value.ok_or(Errno::EIO)?.trim_ascii()).into_owned())
    }

    /// A number for a new descriptor, among those whose calls are intercepted.
    pub fn free_number(&self, among: Range<i32>) -> Option<i32> {
        let is_free = |number: &i32| sys::is_absent(format!("/proc/{}/fd/{number}", self.thread()).as_ref());
        // The kernel gives out the lowest free number. With a lower one free, another thread is not given this one first.
        among.clone().skip(1).rev().find(is_free).filter(|_| is_free(&among.start))
    }

    /// Puts `file` in place of its descriptor `number`.
    pub fn replace_file(&self, number: i32, file: BorrowedFd<'_>, closes_on_exec: bool) -> nix::Result<()> {
        self.listener.replace_file(self.call, number, file, closes_on_exec)
    }

    /// Whether a signal that asks it to stop waiting is held up by this call.
    pub fn is_interrupted(&self) -> bool {
        let signals = |field| self.field("status", field).map_or(0, |set| u64::from_str_radix(&set, 16).unwrap_or(0));
        let pending = (signals("SigPnd:") | signals("ShdPnd:")) & !signals("SigBlk:");
        [libc::SIGHUP, libc::SIGINT, libc::SIGALRM, libc::SIGTERM].iter().any(|signal| pending >> (signal - 1) & 1 == 1)
    }

    /// What `/dev/tty` is to it.
    pub fn terminal(&self) -> nix::Result<PathBuf> {
        const PSEUDO_TERMINALS: i32 = 136;
        match Stat::from_file(format!("/proc/{}/stat", self.thread())).map(|stat| stat.tty_nr()) {
            Ok((PSEUDO_TERMINALS, number)) => Ok(format!("/dev/pts/{number}").into()),
            _ => Err(Errno::ENXIO),
        }
    }
}

/// The threads' umasks. Reading one costs as much as making a file, so each is remembered for a moment.
pub struct Umasks {
    /// What each new shell inherits.
    original: Mode,
    current: Mode,
    known: HashMap<Pid, Mode>,
    /// When `known` began to be filled, or will.
    since: Instant,
}

/// Too short for a thread's id to come round again, and long enough for a call of `umask` to have been carried out.
const MOMENT: Duration = Duration::from_millis(50);

impl Umasks {
    pub fn new() -> Self {
        let original = umask(Mode::empty());
        umask(original);
        Self { original, current: original, known: HashMap::new(), since: Instant::now() }
    }

    /// Gives this process the umask of `caller`.
    pub fn adopt(&mut self, caller: &Caller) -> nix::Result<()> {
        let now = Instant::now();
        if now > self.since + MOMENT {
            (self.known, self.since) = (HashMap::new(), now);
        }
        let mask = match self.known.get(&caller.thread()) {
            Some(mask) => *mask,
            None => {
                Mode::from_bits_truncate(u32::from_str_radix(&caller.field("status", "Umask:")?, 8).unwrap_or(0o77))
            }
        };
        self.known.extend((now >= self.since).then_some((caller.thread(), mask)));
        self.set(mask);
        Ok(())
    }

    pub fn current(&self) -> Mode {
        self.current
    }

    /// Some thread is about to change its own.
    pub fn forget(&mut self) {
        (self.known, self.since) = (HashMap::new(), Instant::now() + MOMENT);
    }

    pub fn reset(&mut self) {
        self.known.clear();
        self.set(self.original);
    }

    fn set(&mut self, mask: Mode) {
        if std::mem::replace(&mut self.current, mask) != mask {
            umask(mask);
        }
    }
}
