//! A list of system calls with conditions on their arguments, from which every seccomp filter is compiled.

use std::collections::BTreeMap;

use libc::{c_int, c_long};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

/// `renameat`.
#[cfg(target_arch = "x86_64")]
pub const RENAMEAT: c_long = libc::SYS_renameat;
/// `renameat`. The C library calls it on this architecture too, but the libc crate has no name for it.
#[cfg(target_arch = "aarch64")]
pub const RENAMEAT: c_long = 38;

/// A condition on the argument at an index. Only the low 32 bits count, as they do for the kernel in every use here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Arg {
    Is(u8, c_int),
    IsNot(u8, c_int),
    /// The argument's bits that are set in the first value equal the second value.
    Masked(u8, c_int, c_int),
}

/// System calls, each with its rules. A call matches if all the conditions of any one rule hold. So a rule with no
/// conditions always matches, and adding a rule never makes fewer calls match.
#[derive(Debug, Default)]
pub struct Table(pub BTreeMap<c_long, Vec<Vec<Arg>>>);

impl Table {
    /// Matches `calls`, whatever their arguments.
    pub fn always(&mut self, calls: &[c_long]) {
        calls.iter().for_each(|&call| self.when(call, &[]));
    }

    /// Matches `call` when all of `conditions` hold.
    pub fn when(&mut self, call: c_long, conditions: &[Arg]) {
        self.0.entry(call).or_default().push(conditions.to_vec());
    }

    /// The compiled program kills a process that uses another architecture's numbers, such as i386's.
    pub fn compile(self, listed: SeccompAction, unlisted: SeccompAction) -> Result<BpfProgram, BackendError> {
        let condition = |arg| {
            let (index, op, value) = match arg {
                Arg::Is(index, value) => (index, SeccompCmpOp::Eq, value),
                Arg::IsNot(index, value) => (index, SeccompCmpOp::Ne, value),
                Arg::Masked(index, mask, value) => (index, SeccompCmpOp::MaskedEq(u64::from(mask as u32)), value),
            };
            SeccompCondition::new(index, SeccompCmpArgLen::Dword, op, u64::from(value as u32))
        };
        let rule = |all: Vec<Arg>| SeccompRule::new(all.into_iter().map(condition).collect::<Result<_, _>>()?);
        let mut calls = BTreeMap::new();
        for (call, mut rules) in self.0 {
            // Seccompiler spells "always" as a call with no rules.
            if rules.iter().any(Vec::is_empty) {
                rules.clear();
            }
            calls.insert(call, rules.into_iter().map(rule).collect::<Result<_, _>>()?);
        }
        SeccompFilter::new(calls, unlisted, listed, std::env::consts::ARCH.try_into()?)?.try_into()
    }
}
