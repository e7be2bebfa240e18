//! Seccomp: which system calls a process may make. It covers what Landlock cannot see.
//!
//! Workers run Palier's own code, so they get an allow-list. Commands run anything, so they get a deny-list.

mod commands;
mod workers;

use std::collections::BTreeMap;

use libc::*;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
    sock_filter,
};
use serde::{Deserialize, Serialize};

use self::commands::command_denials;
use self::workers::worker_allowances;
use crate::{Abi, Error, Result};

#[cfg(target_arch = "x86_64")]
pub(crate) const RENAMEAT: c_long = SYS_renameat;
/// The C library calls it here too, but the libc crate has no name for it.
#[cfg(target_arch = "aarch64")]
pub(crate) const RENAMEAT: c_long = 38;

/// What kind of process is confined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// A worker that reads files.
    Reader,
    /// A worker that also creates and modifies them.
    Editor,
    /// A worker that also deletes and renames them.
    Manager,
    /// The index worker, which also changes modes, to get at the files that it must set aside. It takes no path from
    /// an agent. No file worker may have this role: Landlock does not confine `chmod`.
    Indexer,
    /// The recorder, which also makes symbolic links, to put them back. It takes no path from an agent either.
    Recorder,
    /// The parser of commands, which opens nothing.
    Parser,
    /// The proxy, which carries bytes between the sockets that it is given.
    Proxy,
    /// The undo store, which also locks its database.
    Store,
    /// A command.
    Command(Isolation, Network),
}

/// What surrounds a command besides Landlock and seccomp.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Isolation {
    /// User, mount, pid and IPC namespaces, and a network namespace unless the network is open.
    Namespaces,
    /// Nothing.
    LandlockOnly,
}

/// Whether a command shares the host's network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Network {
    /// It does not.
    Closed,
    /// It does.
    Open,
}

/// Whether a command can change the mode, owner, times and attributes of files. Landlock sees none of those.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metadata {
    /// Wherever mounts and file permissions let it.
    Changeable,
    /// Nowhere.
    Frozen,
}

impl Role {
    /// Whether the process has a network namespace with nothing in it but a loopback.
    pub fn has_private_network(self) -> bool {
        self == Self::Command(Isolation::Namespaces, Network::Closed)
    }

    /// Whether the process may make Unix sockets: only where the host's own are out of its reach.
    pub fn has_unix_sockets(self, abi: Abi) -> bool {
        match self {
            Self::Command(Isolation::Namespaces, Network::Closed) => true,
            // Abstract sockets belong to the network namespace, which here is the host's.
            Self::Command(Isolation::Namespaces, Network::Open) => abi.has_scopes(),
            Self::Command(Isolation::LandlockOnly, _) => abi.guards_socket_paths(),
            _ => false,
        }
    }
}

/// A compiled filter. What it refuses fails with `EPERM`, or `ENOSYS` where programs have a fallback.
#[derive(Debug)]
pub struct Filter {
    abi: Abi,
    role: Role,
    program: BpfProgram,
}

impl Filter {
    /// The filter for `role`. It refuses more on an older `abi`, where Landlock refuses less.
    pub fn new(abi: Abi, role: Role) -> Result<Self> {
        Self::with_metadata(abi, role, Metadata::Changeable)
    }

    /// The same, with a say in whether a command can change metadata. A worker's allow-list settles that by itself.
    pub fn with_metadata(abi: Abi, role: Role, metadata: Metadata) -> Result<Self> {
        let refuse = SeccompAction::Errno(EPERM as u32);
        let (table, listed, unlisted) = match role {
            Role::Command(isolation, network) => {
                (command_denials(abi, isolation, network, metadata), refuse, SeccompAction::Allow)
            }
            _ => (worker_allowances(role), SeccompAction::Allow, refuse),
        };
        let mut program = report_missing(&uninspectable(abi, role));
        program.extend(table.compile(listed, unlisted).map_err(|cause| Error::other("compile seccomp rules", cause))?);
        Ok(Self { abi, role, program })
    }

    pub(crate) fn abi(&self) -> Abi {
        self.abi
    }

    pub(crate) fn role(&self) -> Role {
        self.role
    }

    pub(crate) fn enforce(&self) -> Result<()> {
        seccompiler::apply_filter(&self.program).map_err(|cause| Error::other("apply seccomp", cause))
    }
}

/// Calls that keep their arguments in memory, where seccomp cannot look. `ENOSYS` makes callers use the older ones.
fn uninspectable(abi: Abi, role: Role) -> Vec<c_long> {
    let mut calls = vec![SYS_clone3, SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register];
    if !abi.guards_truncation() || !matches!(role, Role::Command(..)) {
        calls.push(SYS_openat2);
    }
    calls
}

/// A test of the argument at an index. Only the low 32 bits count, as they do for the kernel in every use here.
#[derive(Clone, Copy)]
pub(crate) enum Arg {
    Is(u8, c_int),
    IsNot(u8, c_int),
    /// The bits of the first value equal the second.
    Masked(u8, c_int, c_int),
}

/// System calls, each with the sets of tests under which it matches. No sets means always.
#[derive(Default)]
pub(crate) struct Table(pub BTreeMap<c_long, Vec<Vec<Arg>>>);

impl Table {
    pub fn always(&mut self, calls: &[c_long]) {
        self.0.extend(calls.iter().map(|&call| (call, Vec::new())));
    }

    pub fn when(&mut self, call: c_long, all_of: &[Arg]) {
        self.0.entry(call).or_default().push(all_of.to_vec());
    }

    /// The compiled program kills a process that uses another architecture's numbers, such as i386's.
    pub fn compile(
        self,
        listed: SeccompAction,
        unlisted: SeccompAction,
    ) -> std::result::Result<BpfProgram, seccompiler::BackendError> {
        let condition = |arg| {
            let (index, op, value) = match arg {
                Arg::Is(index, value) => (index, SeccompCmpOp::Eq, value),
                Arg::IsNot(index, value) => (index, SeccompCmpOp::Ne, value),
                Arg::Masked(index, mask, value) => (index, SeccompCmpOp::MaskedEq(u64::from(mask as u32)), value),
            };
            SeccompCondition::new(index, SeccompCmpArgLen::Dword, op, u64::from(value as u32))
        };
        let mut rules = BTreeMap::new();
        for (call, sets) in self.0 {
            let rule = |set: Vec<Arg>| {
                SeccompRule::new(set.into_iter().map(condition).collect::<std::result::Result<_, _>>()?)
            };
            rules.insert(call, sets.into_iter().map(rule).collect::<std::result::Result<_, _>>()?);
        }
        SeccompFilter::new(rules, unlisted, listed, std::env::consts::ARCH.try_into()?)?.try_into()
    }
}

/// Instructions that answer `ENOSYS` for `calls` and for the x32 ABI, whose numbers would slip past a deny-list.
/// They are written out since seccompiler has one action for a filter, and no test for a range of numbers.
fn report_missing(calls: &[c_long]) -> BpfProgram {
    const X32_BIT: u32 = 0x4000_0000;
    let instruction = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    let tests = calls.iter().map(|&call| (BPF_JEQ, call as u32)).chain([(BPF_JGE, X32_BIT)]);
    let mut program = vec![instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0)];
    for (test, number) in tests {
        program.push(instruction(BPF_JMP | test | BPF_K, number, 1));
        program.push(instruction(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS as u32, 0));
    }
    program
}
