//! Landlock: which files a process may touch.

use std::os::fd::OwnedFd;
use std::path::Path;

use landlock::{
    Access as _, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetError, RulesetStatus, Scope, make_bitflags,
};
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, fstat, openat2};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs};
use serde::{Deserialize, Serialize};

use crate::{Abi, Error, Filter, Result, Role, Step};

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
pub struct Rules {
    files: Vec<Rule>,
    /// Whether the abstract sockets of processes outside are in reach, where Landlock could keep them out.
    pub allows_abstract_sockets: bool,
}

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
        self.files.push(Rule { file, is_dir, access });
        Ok(())
    }

    /// Hands the rules to the kernel, for a process that will also be under `filter`. Nothing is enforced yet.
    pub fn compile(&self, filter: &Filter) -> Result<Ruleset> {
        self.create(filter.abi, filter.role)
            .map(Ruleset)
            .map_err(|cause| Error::other("make the Landlock ruleset", cause))
    }

    fn create(&self, abi: Abi, role: Role) -> std::result::Result<RulesetCreated, RulesetError> {
        let handled = AccessFs::from_all(abi.known());
        // The crate's default would silently drop whatever the kernel lacks.
        let mut ruleset =
            landlock::Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(handled)?;
        if abi.has_scopes() {
            ruleset = ruleset.scope(Scope::Signal)?;
            // In a network namespace of the session's own, one command may use the abstract socket of another.
            if !role.has_private_network() && !self.allows_abstract_sockets {
                ruleset = ruleset.scope(Scope::AbstractUnixSocket)?;
            }
        }
        let mut ruleset = ruleset.create()?;
        for rule in &self.files {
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
pub struct Ruleset(RulesetCreated);

impl Ruleset {
    /// Takes away the calling thread's privileges, and holds it to these rules for good.
    ///
    /// Each call makes a new Landlock domain, from which the processes of the enclosing one cannot be traced.
    pub fn enforce(&self) -> Result<()> {
        // Landlock requires this. It also stops exec from giving root its capabilities back.
        set_no_new_privs(true).step("forbid new privileges")?;
        // Root, and the owner of a user namespace, could otherwise override file permissions and undo mounts.
        let none = CapabilitySet::empty();
        set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })
            .step("drop capabilities")?;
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
