//! The program of a supervisor's filter.
//!
//! It is installed for every command, and the kernel then tries it on every call's number. Seccompiler's chain of
//! comparisons makes that a tenth of the cost of a short command, so this one bisects. It does not check the
//! architecture: the filter beneath it lets no other's calls through.

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, c_long};
use seccompiler::{BpfProgram, sock_filter};

use crate::{Arg, Table};

/// Where the call's number and the low half of its first argument lie in `struct seccomp_data`.
const NUMBER: u32 = 0;
const ARGUMENTS: u32 = 16;

/// An instruction's place, counted from the end of the program.
type Label = usize;
const NOTIFY: Label = 0;
/// The program for an empty table has no jump, and runs into this.
const ALLOW: Label = 1;

/// A program that sends the calls in `table` to the supervisor.
pub fn compile(table: Table) -> BpfProgram {
    let mut program = Backwards(Vec::new());
    program.add(BPF_RET | BPF_K, libc::SECCOMP_RET_USER_NOTIF);
    program.add(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW);
    program.search(&Vec::from_iter(table.0));
    program.add(BPF_LD | BPF_W | BPF_ABS, NUMBER);
    program.0.into_iter().rev().collect()
}

/// Jumps only go forward, so a program is written from its end. Each method gives the start of what it has added.
struct Backwards(Vec<sock_filter>);

impl Backwards {
    fn add(&mut self, code: u32, k: u32) -> Label {
        self.0.push(sock_filter { code: code as u16, jt: 0, jf: 0, k });
        self.0.len() - 1
    }

    fn jump(&mut self, test: u32, k: u32, then: Label, otherwise: Label) -> Label {
        let [then, otherwise] = [then, otherwise].map(|target| self.within_reach(target));
        let here = self.add(BPF_JMP | test | BPF_K, k);
        (self.0[here].jt, self.0[here].jf) = ((here - then - 1) as u8, (here - otherwise - 1) as u8);
        here
    }

    /// A conditional jump can skip at most 255 instructions. Farther than that, it goes by way of a plain one.
    fn within_reach(&mut self, target: Label) -> Label {
        let skipped = self.0.len() - target - 1;
        if skipped < u8::MAX.into() { target } else { self.add(BPF_JMP | BPF_JA, skipped as u32) }
    }

    fn search(&mut self, rows: &[(c_long, Vec<Vec<Arg>>)]) -> Label {
        if rows.len() > 3 {
            let (low, high) = rows.split_at(rows.len() / 2);
            let (then, otherwise) = (self.search(high), self.search(low));
            return self.jump(BPF_JGE, high[0].0 as u32, then, otherwise);
        }
        rows.iter().fold(ALLOW, |next, (number, rules)| {
            let then = rules.iter().fold(ALLOW, |next, rule| self.all(rule, next));
            self.jump(BPF_JEQ, *number as u32, then, next)
        })
    }

    fn all(&mut self, conditions: &[Arg], otherwise: Label) -> Label {
        conditions.iter().fold(NOTIFY, |then, arg| {
            let (Arg::Is(index, value) | Arg::IsNot(index, value) | Arg::Masked(index, _, value)) = *arg;
            let (equal, unequal) = if matches!(arg, Arg::IsNot(..)) { (otherwise, then) } else { (then, otherwise) };
            self.jump(BPF_JEQ, value as u32, equal, unequal);
            if let Arg::Masked(_, mask, _) = arg {
                self.add(BPF_ALU | BPF_AND | BPF_K, *mask as u32);
            }
            self.add(BPF_LD | BPF_W | BPF_ABS, ARGUMENTS + 8 * u32::from(index))
        })
    }
}

#[cfg(test)]
mod tests {
    use libc::*;

    use super::{Arg, BpfProgram, Table, compile};

    fn notifies(program: &BpfProgram, number: u32, arguments: [c_int; 6]) -> bool {
        let (mut at, mut value) = (0, 0);
        loop {
            let step = &program[at];
            let skip = |holds| usize::from(if holds { step.jt } else { step.jf });
            at += 1;
            match u32::from(step.code) {
                code if code == BPF_RET | BPF_K => return step.k == SECCOMP_RET_USER_NOTIF,
                code if code == BPF_ALU | BPF_AND => value &= step.k,
                code if code == BPF_JMP | BPF_JEQ => at += skip(value == step.k),
                code if code == BPF_JMP | BPF_JGE => at += skip(value >= step.k),
                code if code == BPF_JMP | BPF_JA => at += step.k as usize,
                _ if step.k == 0 => value = number,
                _ => value = arguments[step.k as usize / 8 - 2] as u32,
            }
        }
    }

    #[test]
    fn the_program_intercepts_exactly_what_a_table_of_any_size_lists() {
        let values = [0, 1, 4, 8, 1007, 1008, AT_FDCWD, AT_EMPTY_PATH, O_CREAT];
        let rules: [&[Arg]; 5] = [
            &[],
            &[Arg::Is(0, AT_FDCWD), Arg::IsNot(3, 0)],
            &[],
            &[Arg::Masked(1, -16, 1008)],
            &[Arg::Masked(2, O_CREAT | 1, O_CREAT)],
        ];
        for size in [0, 1, 3, 4, 7, 8, 40, 300] {
            let mut table = Table::default();
            // Some numbers get two rules, and some none.
            (0..size).for_each(|row| table.when(row * row % 59, rules[row as usize % rules.len()]));
            let (listed, program) = (table.0.clone(), compile(table));
            for (number, choice) in (0..64).flat_map(|number| (0..values.len().pow(3)).map(move |it| (number, it))) {
                let arguments = [0, 1, 2, 2, 0, 0].map(|digit| values[choice / values.len().pow(digit) % values.len()]);
                let holds = |arg: &Arg| match *arg {
                    Arg::Is(index, value) => arguments[usize::from(index)] == value,
                    Arg::IsNot(index, value) => arguments[usize::from(index)] != value,
                    Arg::Masked(index, mask, value) => arguments[usize::from(index)] & mask == value,
                };
                let expected = listed.get(&number.into()).into_iter().flatten().any(|rule| rule.iter().all(holds));
                assert_eq!(notifies(&program, number, arguments), expected, "{number} {arguments:?}");
            }
        }
    }
}
