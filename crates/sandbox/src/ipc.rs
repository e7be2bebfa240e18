//! System V IPC objects, for which the crates in use have no safe calls.

use nix::errno::Errno;
use nix::unistd::Pid;

/// A kind of object. Each has keys and ids of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IpcKind {
    /// A shared memory segment.
    Memory,
    /// A set of semaphores.
    Semaphores,
    /// A message queue.
    Queue,
}

impl IpcKind {
    /// The id of the object that has `key`. `size` counts bytes or semaphores.
    pub fn get(self, key: libc::key_t, size: usize, flags: i32) -> nix::Result<i32> {
        // SAFETY: the arguments are integers, and the calls touch no memory.
        Errno::result(unsafe {
            match self {
                Self::Memory => libc::shmget(key, size, flags),
                Self::Semaphores => libc::semget(key, size as i32, flags),
                Self::Queue => libc::msgget(key, flags),
            }
        })
    }

    /// Removes an object. A segment lasts until no process has it attached.
    pub fn remove(self, id: i32) -> nix::Result<()> {
        // SAFETY: `IPC_RMID` neither reads nor writes the last argument.
        let removed = unsafe {
            match self {
                Self::Memory => libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut()),
                Self::Semaphores => libc::semctl(id, 0, libc::IPC_RMID),
                Self::Queue => libc::msgctl(id, libc::IPC_RMID, std::ptr::null_mut()),
            }
        };
        Errno::result(removed).map(drop)
    }
}

/// The process that made a segment.
pub fn segment_creator(id: i32) -> nix::Result<Pid> {
    // SAFETY: a `shmid_ds` holds only integers, for which zero is a value.
    let mut status: libc::shmid_ds = unsafe { std::mem::zeroed() };
    // SAFETY: the kernel writes one `shmid_ds`, which outlives the call.
    Errno::result(unsafe { libc::shmctl(id, libc::IPC_STAT, &raw mut status) })?;
    Ok(Pid::from_raw(status.shm_cpid))
}
