//! A command's own System V shared memory, semaphores and message queues, which PostgreSQL and `fakeroot` need.
//!
//! The supervisor makes each object, under a random key that clashes with no program's. The other calls name an object by
//! an id in a register, which no thread can change, so the kernel is left those whose id is the command's. For such a call
//! to go astray, the kernel would have to run through all of its ids while the call is under way, and then give that very
//! one to a program outside.

use nix::errno::Errno;
use nix::libc::{GETPID, IPC_CREAT, IPC_EXCL, IPC_PRIVATE, IPC_RMID, IPC_STAT, SETALL, key_t};
use nix::unistd::getpid;
use palier_sandbox::ipc::{IpcKind, segment_creator};
use palier_sandbox::notify::Reply;

use crate::calls::IpcCall;

/// How many objects a command can have. All of the machine's programs share 4,096 segments.
const MAX_OBJECTS: usize = 128;
/// Every object's mode. No other user can use it, and the supervisor can always look at it.
const MODE: i32 = 0o700;
/// What the kernel takes for a semaphore.
const SEMAPHORE_BYTES: u64 = 64;

pub struct Ipc {
    objects: Vec<Object>,
    /// How much memory they may take in all.
    max_bytes: u64,
}

struct Object {
    kind: IpcKind,
    /// What the command knows it by.
    key: key_t,
    /// What the kernel knows it by.
    real_key: key_t,
    id: i32,
    bytes: u64,
}

impl Object {
    /// The id alone does not tell: once the object has gone, that can come to be another's.
    fn exists(&self) -> bool {
        // A segment that is removed loses its key at once, and lasts for as long as it is attached.
        if self.kind == IpcKind::Memory { segment_creator(self.id) == Ok(getpid()) } else { self.has_key() }
    }

    fn has_key(&self) -> bool {
        self.kind.get(self.real_key, 0, 0) == Ok(self.id)
    }
}

/// The kernel would keep it until the machine restarts.
impl Drop for Object {
    fn drop(&mut self) {
        let _ = self.exists().then(|| self.kind.remove(self.id));
    }
}

impl Ipc {
    pub fn new(max_bytes: u64) -> Self {
        Self { objects: Vec::new(), max_bytes }
    }

    /// The command has ended.
    pub fn clear(&mut self) {
        self.objects.clear();
    }

    pub fn serve(&mut self, kind: IpcKind, call: IpcCall) -> nix::Result<Reply> {
        let id = match call {
            IpcCall::Get { key, size, flags } => {
                return self.get(kind, key, size, flags).map(|id| Reply::Value(id.into()));
            }
            IpcCall::Use { id } | IpcCall::Control { id, request: IPC_STAT | IPC_RMID } => id,
            IpcCall::Control { id, request: GETPID..=SETALL } if kind == IpcKind::Semaphores => id,
            // The other requests open an object to other users, or take the id for an index among all of the machine's.
            IpcCall::Control { .. } => return Err(Errno::EPERM),
        };
        if self.objects.iter().any(|it| (it.kind, it.id) == (kind, id) && it.exists()) {
            return Ok(Reply::Continue);
        }
        match kind {
            // Told that another command's segment is gone, PostgreSQL would start a second server on the same files.
            IpcKind::Memory => segment_creator(id).and(Err(Errno::EPERM)),
            IpcKind::Semaphores | IpcKind::Queue => Err(Errno::EINVAL),
        }
    }

    fn get(&mut self, kind: IpcKind, key: key_t, size: usize, flags: i32) -> nix::Result<i32> {
        self.objects.retain(Object::exists);
        match self.objects.iter().find(|it| key != IPC_PRIVATE && (it.kind, it.key) == (kind, key) && it.has_key()) {
            Some(_) if flags & IPC_CREAT != 0 && flags & IPC_EXCL != 0 => Err(Errno::EEXIST),
            Some(object) => kind.get(object.real_key, size, 0),
            None if key != IPC_PRIVATE && flags & IPC_CREAT == 0 => Err(Errno::ENOENT),
            None => self.make(kind, key, size),
        }
    }

    fn make(&mut self, kind: IpcKind, key: key_t, size: usize) -> nix::Result<i32> {
        let bytes = (size as u64).saturating_mul(if kind == IpcKind::Semaphores { SEMAPHORE_BYTES } else { 1 });
        let room = self.max_bytes - self.objects.iter().map(|object| object.bytes).sum::<u64>();
        if self.objects.len() >= MAX_OBJECTS || bytes > room {
            return Err(Errno::ENOSPC);
        }
        // An odd key is never `IPC_PRIVATE`.
        let real_key = getrandom::u32().or(Err(Errno::EIO))? as key_t | 1;
        let id = kind.get(real_key, size, IPC_CREAT | IPC_EXCL | MODE)?;
        self.objects.push(Object { kind, key, real_key, id, bytes });
        Ok(id)
    }
}
