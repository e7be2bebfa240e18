//! Seccomp: which system calls a process may make. It covers what Landlock cannot see.
//!
//! Workers run Palier's own code, so they get an allow-list. Commands run anything, so they get a deny-list.

mod commands;
pub(crate) mod role;
mod table;
mod workers;

use libc::*;
use seccompiler::{BpfProgram, SeccompAction, sock_filter};

pub use self::commands::command_denials;
use self::role::{Metadata, Role};
pub use self::table::{Arg, RENAMEAT, Table};
use self::workers::worker_allowances;
use crate::{Abi, Error, Result};

/// A compiled filter. What it refuses fails with `EPERM`, or `ENOSYS` where programs have a fallback.
#[derive(Debug)]
pub struct Filter {
    pub(crate) abi: Abi,
    pub(crate) role: Role,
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

    /// Puts the calling process under the filter for good.
    pub fn enforce(&self) -> Result<()> {
        seccompiler::apply_filter(&self.program).map_err(|cause| Error::other("apply seccomp", cause))
    }
}

/// Calls that keep their arguments in memory, where seccomp cannot look. `ENOSYS` makes callers use the older ones.
fn uninspectable(abi: Abi, role: Role) -> Vec<c_long> {
    let mut calls = vec![SYS_clone3, SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register];
    if !abi.guards_truncation() || !matches!(role, Role::Command(..) | Role::Planner) {
        calls.push(SYS_openat2);
    }
    calls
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
