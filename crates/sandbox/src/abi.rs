//! Which of Landlock's protections this kernel has.

use std::fmt;

use landlock::ABI;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// A version of Landlock's ABI that this kernel has and that Palier can work with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Abi(u32);

impl Abi {
    /// ABI 1 forbids every rename between directories, which breaks ordinary builds.
    pub const OLDEST: Self = Self(2);

    /// Asks the kernel.
    pub fn detect() -> Result<Self> {
        const QUERY_VERSION: u32 = 1;
        // SAFETY: with the version flag, a null attribute and a size of 0, the kernel reads no memory and makes no
        // descriptor. The landlock crate keeps its own copy of this query private.
        let version =
            unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, std::ptr::null::<u8>(), 0, QUERY_VERSION) };
        match u32::try_from(version) {
            Ok(version) if version >= Self::OLDEST.0 => Ok(Self(version)),
            _ => Err(Error::other(
                "use Landlock",
                "this kernel lacks ABI 2 or later. Palier needs Linux 5.19 or later, with `landlock` in the `lsm=` \
                 boot parameter, and a container's seccomp profile must let Landlock's system calls through",
            )),
        }
    }

    /// This ABI, but no newer than `version`: how an older kernel would be treated.
    pub fn capped(self, version: u32) -> Self {
        Self(self.0.min(version).max(Self::OLDEST.0))
    }

    /// The version's number.
    pub fn number(self) -> u32 {
        self.0
    }

    /// Whether Landlock stops truncation.
    pub fn guards_truncation(self) -> bool {
        self.0 >= 3
    }

    /// Whether Landlock stops signals and abstract sockets at the sandbox's edge.
    pub fn has_scopes(self) -> bool {
        self.0 >= 6
    }

    /// Whether Landlock stops connections to sockets in the file system.
    pub fn guards_socket_paths(self) -> bool {
        self.0 >= 9
    }

    /// Later versions add nothing that Palier uses.
    pub(crate) fn known(self) -> ABI {
        ABI::from(self.0.min(9) as i32)
    }
}

impl fmt::Display for Abi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
