//! What a supervisor must know of an open file, and no crate in use tells.

use std::mem::offset_of;
use std::os::fd::{AsRawFd, BorrowedFd};

use libc::{stat, statx};
use nix::errno::Errno;
use nix::sys::stat::fstat;

/// Whether some process may have `file` open for writing, or mapped so. `file` itself must be open for reading only.
///
/// It takes a lease for an instant, which the kernel grants only if nobody has. So SIGIO must be blocked.
pub fn may_have_writer(file: BorrowedFd<'_>) -> bool {
    // SAFETY: this command takes an integer, and touches no memory.
    let set_lease = |kind: libc::c_int| unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, kind) };
    set_lease(libc::F_RDLCK) != 0 || set_lease(libc::F_UNLCK) != 0
}

/// What is shown of a file in memory in place of its own. It is also shown with one name.
pub struct Disguise {
    /// Its type, as in `st_mode`.
    pub kind: u32,
    pub inode: u64,
    /// When it was last modified and changed, in seconds since 1970.
    pub time: i64,
}

/// The bytes of the `struct stat` of a file.
pub fn stat_bytes(file: BorrowedFd<'_>, disguise: Option<Disguise>) -> nix::Result<Vec<u8>> {
    let mut bytes = vec![0; size_of::<stat>()];
    // SAFETY: the kernel writes one `struct stat`, for which there is room, and needs no alignment.
    Errno::result(unsafe { libc::syscall(libc::SYS_fstat, file.as_raw_fd(), bytes.as_mut_ptr()) })?;
    if let Some(Disguise { kind, inode, time }) = disguise {
        put(&mut bytes, offset_of!(stat, st_mode), &(fstat(file)?.st_mode & !libc::S_IFMT | kind).to_ne_bytes());
        put(&mut bytes, offset_of!(stat, st_nlink), &libc::nlink_t::to_ne_bytes(1));
        put(&mut bytes, offset_of!(stat, st_ino), &inode.to_ne_bytes());
        for field in [offset_of!(stat, st_mtime), offset_of!(stat, st_ctime)] {
            put(&mut bytes, field, &whole_seconds(time));
        }
    }
    Ok(bytes)
}

/// The same for `struct statx`.
pub fn statx_bytes(file: BorrowedFd<'_>, disguise: Option<Disguise>) -> nix::Result<Vec<u8>> {
    let mut bytes = vec![0; size_of::<statx>()];
    let (flags, mask) = (libc::AT_EMPTY_PATH, libc::STATX_BASIC_STATS);
    // SAFETY: the kernel reads a terminated string, and writes one `struct statx`, as above.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_statx, file.as_raw_fd(), c"".as_ptr(), flags, mask, bytes.as_mut_ptr())
    })?;
    if let Some(Disguise { kind, inode, time }) = disguise {
        let mode = (fstat(file)?.st_mode & !libc::S_IFMT | kind) as u16;
        put(&mut bytes, offset_of!(statx, stx_mode), &mode.to_ne_bytes());
        put(&mut bytes, offset_of!(statx, stx_nlink), &1_u32.to_ne_bytes());
        put(&mut bytes, offset_of!(statx, stx_ino), &inode.to_ne_bytes());
        for field in [offset_of!(statx, stx_mtime), offset_of!(statx, stx_ctime)] {
            put(&mut bytes, field, &whole_seconds(time));
        }
    }
    Ok(bytes)
}

/// A time as both structures have it: seconds, then eight bytes with the nanoseconds.
fn whole_seconds(time: i64) -> Vec<u8> {
    [time.to_ne_bytes(), [0; 8]].concat()
}

fn put(bytes: &mut [u8], offset: usize, field: &[u8]) {
    bytes[offset..][..field.len()].copy_from_slice(field);
}
