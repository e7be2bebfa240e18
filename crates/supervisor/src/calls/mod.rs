//! The system calls that a supervisor intercepts. The same tables make the filter and decode what comes through it.

mod decode;
mod filter;
mod memory;

use nix::libc::{c_int, key_t};
use palier_sandbox::ipc::IpcKind;

pub use self::decode::decode;
pub use self::filter::{Emulating, Guarded, Interception, intercepted};
pub(crate) use self::filter::{INTERCEPTED_FILES, SENDING_FILES};
pub use self::memory::{Buffer, Interpreter, MessageHeader, SocketAddress, TimeFormat};

/// Where something lies in the caller's memory.
pub type Address = u64;

/// A path in the caller's memory, and how the call would look it up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PathArg {
    /// The descriptor from which a relative path starts, or `AT_FDCWD`.
    pub dir: c_int,
    /// Nothing for a call that takes a descriptor alone.
    pub path: Option<Address>,
    /// Whether a symbolic link at the end stands for its target.
    pub follows: bool,
    /// Whether an empty path stands for `dir`.
    pub may_be_empty: bool,
    /// Whether it is opened with `O_CREAT`.
    pub creates: bool,
}

impl PathArg {
    /// How the path in a socket's address is looked up.
    pub const FOLLOWING: Self =
        Self { dir: nix::libc::AT_FDCWD, path: None, follows: true, may_be_empty: false, creates: false };
}

/// A call, with the variants that differ only in spelling taken together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syscall {
    /// It changes a file or a directory.
    Change(PathArg, Change),
    /// It only looks.
    Read(PathArg, Read),
    /// It changes what nothing obeys, and what undo does not keep.
    Incidental(PathArg, Incidental),
    Socket(SocketCall),
    Ipc(IpcKind, IpcCall),
    /// It sends a signal, perhaps with a `siginfo_t`.
    Signal {
        target: Target,
        signal: c_int,
        info: Option<Address>,
    },
    /// It chooses the process, or the negated group, to which a descriptor sends SIGIO.
    SetOwner(c_int),
    /// `umask`, which later calls depend on.
    Umask,
    /// `chroot`, likewise.
    Chroot,
    /// It would get around the supervisor. It is not carried out, and gives this error, or 0 for success.
    Skipped(c_int),
}

/// What a call changes at its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Open { flags: c_int, mode: u32 },
    MakeDir { mode: u32 },
    MakeNode { mode: u32 },
    Symlink { target: Address },
    Link { from: PathArg },
    Rename { from: PathArg, flags: u32 },
    Remove { flags: c_int },
    Truncate { length: i64 },
    Chmod { mode: u32 },
    SetAttribute { name: Address, value: Address, size: u64, flags: c_int },
}

/// What a call asks about its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Read {
    Open {
        flags: c_int,
    },
    /// An open with `O_PATH`.
    Handle {
        closes_on_exec: bool,
    },
    Stat {
        into: Address,
    },
    Statx {
        into: Address,
    },
    Access {
        mode: c_int,
    },
    Link {
        into: Address,
        size: u64,
    },
    Entries {
        into: Address,
        size: u64,
    },
    /// An extended attribute.
    Attribute,
    /// The names of the extended attributes.
    Attributes,
    Execute,
    /// Anything else that only the caller can do, such as changing its directory.
    Other,
}

/// A change to what is known of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Incidental {
    Owner {
        user: u32,
        group: u32,
    },
    /// Without `times`, both become the present.
    Times {
        times: Option<Address>,
        format: TimeFormat,
    },
    RemoveAttribute {
        name: Address,
    },
}

/// A call that makes a socket, or decides whom it talks to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SocketCall {
    Make { family: c_int, kind: c_int, protocol: c_int },
    Bind { socket: c_int, address: Buffer },
    Connect { socket: c_int, address: Buffer },
    Listen { socket: c_int },
    Send { socket: c_int, message: Message },
}

/// How a call gives what it sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message {
    /// `to` is empty if the socket is connected.
    Bytes { bytes: Buffer, to: Buffer },
    /// A list of buffers, and their count.
    Parts(Buffer),
    /// A `struct msghdr`.
    Header(Address),
    /// At least one `struct mmsghdr`.
    Headers(Address),
}

/// A call of System V IPC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IpcCall {
    Get { key: key_t, size: usize, flags: c_int },
    Use { id: c_int },
    Control { id: c_int, request: c_int },
}

/// Whom a signal is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Process(c_int),
    /// The process of this pidfd.
    Descriptor(c_int),
    Thread {
        process: Option<c_int>,
        thread: c_int,
    },
    Group(c_int),
    OwnGroup,
    All,
}
