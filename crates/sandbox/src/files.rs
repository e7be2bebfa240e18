//! Landlock: which files a process may touch.

use std::fmt;
use std::os::fd::OwnedFd;
use std::path::Path;

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetError, RulesetStatus, Scope, make_bitflags,
};
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, fstat, openat2};
use serde::{Deserialize, Serialize};

use crate::{Error, Result, Role, Step};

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
    fn known(self) -> ABI {
        ABI::from(self.0.min(9) as i32)
    }
}

impl fmt::Display for Abi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What a process may do with a file, or beneath a directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    /// See names.
    List,
    /// Read. This is the `safe` level.
    Read,
    /// Also create and modify files and make directories. This is the `neutral` level.
    Edit,
    /// Also delete and rename. This is the `destructive` level's file tools.
    Manage,
    /// Read and execute.
    Run,
    /// Everything but making devices. This is the `destructive` level's commands.
    Full,
    /// Read, write and control what exists, as for `/dev/null`.
    Device,
    /// Connect to sockets that other processes listen on.
    Connect,
}

impl Access {
    fn rights(self) -> BitFlags<AccessFs> {
        match self {
            Self::List => AccessFs::ReadDir.into(),
            Self::Read => make_bitflags!(AccessFs::{ReadFile | ReadDir}),
            Self::Edit => Self::Read.rights() | make_bitflags!(AccessFs::{WriteFile | Truncate | MakeReg | MakeDir}),
            // Moving a link, a pipe or a socket counts as making one. Seccomp keeps workers from making new ones.
            Self::Manage => {
                Self::Edit.rights()
                    | make_bitflags!(AccessFs::{RemoveFile | RemoveDir | Refer | MakeSym | MakeFifo | MakeSock})
            }
            Self::Run => Self::Read.rights() | AccessFs::Execute,
            Self::Full => Self::Manage.rights() | make_bitflags!(AccessFs::{Execute | IoctlDev}),
            Self::Device => Self::Read.rights() | make_bitflags!(AccessFs::{WriteFile | Truncate | IoctlDev}),
            Self::Connect => AccessFs::ResolveUnix.into(),
        }
    }
}

/// An allow-list of files. A rule holds its file open, so it means the same in every mount namespace.
#[derive(Debug, Default)]
pub struct Rules(Vec<Rule>);

#[derive(Debug)]
struct Rule {
    file: OwnedFd,
    is_dir: bool,
    access: Access,
}

impl Rules {
    /// Allows `access` to the canonical `path`.
    pub fn allow(&mut self, path: &Path, access: Access) -> Result<()> {
        self.allow_open(open_exact(path)?, access)
    }

    /// Allows `access` to a file that is already open.
    pub fn allow_open(&mut self, file: OwnedFd, access: Access) -> Result<()> {
        let is_dir = FileType::from_raw_mode(fstat(&file).step("inspect a rule's file")?.st_mode).is_dir();
        self.0.push(Rule { file, is_dir, access });
        Ok(())
    }

    pub(crate) fn compile(&self, abi: Abi, role: Role) -> Result<Ruleset> {
        self.create(abi, role).map(Ruleset).map_err(|cause| Error::other("make the Landlock ruleset", cause))
    }

    fn create(&self, abi: Abi, role: Role) -> std::result::Result<RulesetCreated, RulesetError> {
        let handled = AccessFs::from_all(abi.known());
        // The crate's default would silently drop whatever the kernel lacks.
        let mut ruleset =
            landlock::Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(handled)?;
        if abi.has_scopes() {
            ruleset = ruleset.scope(Scope::Signal)?;
            // In a network namespace of the session's own, one command may use the abstract socket of another.
            if !role.has_private_network() {
                ruleset = ruleset.scope(Scope::AbstractUnixSocket)?;
            }
        }
        let mut ruleset = ruleset.create()?;
        for rule in &self.0 {
            let possible = if rule.is_dir { handled } else { AccessFs::from_file(abi.known()) };
            let rights = rule.access.rights() & possible;
            if !rights.is_empty() {
                ruleset = ruleset.add_rule(PathBeneath::new(&rule.file, rights))?;
            }
        }
        Ok(ruleset)
    }
}

/// Rules that the kernel has accepted.
#[derive(Debug)]
pub(crate) struct Ruleset(RulesetCreated);

impl Ruleset {
    pub(crate) fn enforce(&self) -> Result<()> {
        match self.0.try_clone().step("copy the Landlock ruleset")?.restrict_self().map(|status| status.ruleset) {
            Ok(RulesetStatus::FullyEnforced) => Ok(()),
            Ok(status) => Err(Error::other("apply Landlock", format!("the ruleset is {status:?}"))),
            Err(cause) => Err(Error::other("apply Landlock", cause)),
        }
    }
}

/// Opens a handle on `path`, and fails if any part of it is a symbolic link.
///
/// Paths are checked in their canonical form. A link in one means that something was swapped since the check.
pub fn open_exact(path: &Path) -> Result<OwnedFd> {
    openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS).step_on("open", path)
}
