//! Which calls are intercepted.

use nix::libc::*;
use palier_sandbox::notify::RERUN;
use palier_sandbox::{Arg, Table};

use super::decode::{CHANGES, Decode, INCIDENTAL, IPC, LOOKUPS, READS, SENDS, SIGNALS, SOCKETS, WRITING, decode};
use super::{Change, Read, Syscall};

/// How much a supervisor intercepts. Each intercepted call takes some microseconds longer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Interception {
    /// Every change but a new directory, which nothing obeys.
    Files,
    /// Every change, and what git and copiers do next with a new file: `lstat`, and setting its times by path.
    #[default]
    Changes,
    /// Every read too.
    Everything,
}

/// The descriptors whose `fstat` is intercepted. Programs seldom get this far, so a supervisor can put its drafts and
/// `/tmp` here at no cost to other files.
pub const INTERCEPTED_FILES: std::ops::Range<c_int> = 1008..1024;
/// The same for the calls that send, and for UDP sockets.
pub const SENDING_FILES: std::ops::Range<c_int> = 896..960;

/// What is intercepted besides, where a supervisor does the work of namespaces.
#[derive(Clone, Copy, Debug)]
pub struct Emulating {
    /// Whether paths are watched for those that lead elsewhere, as `/tmp` does.
    pub lookups: bool,
    pub guarded: Guarded,
    /// Whether Landlock is too old to stop signals.
    pub signals: bool,
    /// Whether the supervisor sends the command's UDP.
    pub udp: bool,
}

/// The opens for reading that could reach a secret, and that the supervisor must therefore make by itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Guarded {
    #[default]
    Nothing,
    Files,
    FilesAndDirectories,
}

impl Guarded {
    /// The flags of which any one makes an open harmless.
    pub fn harmless_flags(self) -> Option<c_int> {
        match self {
            Self::Nothing => None,
            Self::Files => Some(O_PATH | O_DIRECTORY),
            Self::FilesAndDirectories => Some(O_PATH),
        }
    }
}

/// The calls that go to the supervisor.
pub fn intercepted(interception: Interception, emulating: Option<Emulating>) -> Table {
    let mut intercepted = for_changes(interception);
    if let Some(emulating) = emulating {
        add_emulated(&mut intercepted, emulating);
    }
    intercepted
}

fn for_changes(interception: Interception) -> Table {
    let listens = SECCOMP_FILTER_FLAG_NEW_LISTENER as c_int;
    let mut intercepted = Table::default();
    intercepted.always(&numbers(CHANGES));
    intercepted.when(SYS_seccomp, &[Arg::Masked(1, listens, listens)]);
    intercepted.when(SYS_prctl, &[Arg::Is(0, PR_SET_DUMPABLE), Arg::Is(1, 0)]);
    for stat in [SYS_fstat, SYS_newfstatat, SYS_statx] {
        intercepted.when(stat, &[is_among(INTERCEPTED_FILES)]);
    }
    if interception != Interception::Files {
        intercepted.when(SYS_newfstatat, &[Arg::Is(0, AT_FDCWD), Arg::Is(3, AT_SYMLINK_NOFOLLOW)]);
        #[cfg(target_arch = "x86_64")]
        intercepted.always(&[SYS_lstat]);
    }
    match interception {
        Interception::Files | Interception::Changes => {
            // O_PATH makes the kernel ignore the other flags.
            WRITING.into_iter().for_each(|flag| add_opens(&mut intercepted, O_PATH | flag, flag));
            intercepted.when(SYS_utimensat, &[Arg::IsNot(1, 0)]);
        }
        Interception::Everything => {
            add_opens(&mut intercepted, O_PATH, 0);
            intercepted.always(&numbers(READS));
            intercepted.always(&numbers(INCIDENTAL));
            // With AT_EMPTY_PATH these are `fstat`.
            intercepted.when(SYS_newfstatat, &[Arg::Masked(3, AT_EMPTY_PATH, 0)]);
            intercepted.when(SYS_statx, &[Arg::Masked(2, AT_EMPTY_PATH, 0)]);
        }
    }
    if interception == Interception::Files {
        intercepted.0.retain(|number, _| !makes_dir(*number));
    }
    intercepted
}

fn add_emulated(intercepted: &mut Table, Emulating { lookups, guarded, signals, udp }: Emulating) {
    intercepted.always(&numbers(SOCKETS));
    intercepted.always(&numbers(IPC));
    intercepted.always(&numbers(INCIDENTAL));
    for call in numbers(SENDS).into_iter().filter(|_| udp) {
        intercepted.when(call, &[is_among(SENDING_FILES)]);
    }
    if signals {
        intercepted.always(&numbers(SIGNALS));
        intercepted.when(SYS_fcntl, &[Arg::Is(1, F_SETOWN), Arg::IsNot(2, 0)]);
    }
    if let Some(harmless) = guarded.harmless_flags() {
        add_opens(intercepted, harmless, 0);
    }
    if lookups || guarded == Guarded::FilesAndDirectories {
        intercepted.always(&Vec::from_iter(numbers(CHANGES).into_iter().filter(|number| makes_dir(*number))));
    }
    if !lookups {
        return;
    }
    // A path that starts from a descriptor is nearly always a name in a directory that has been looked up already.
    for start in [Arg::Is(0, AT_FDCWD), is_among(INTERCEPTED_FILES)] {
        for call in [SYS_newfstatat, SYS_statx, SYS_faccessat, SYS_faccessat2, SYS_readlinkat] {
            intercepted.when(call, &[start]);
        }
        intercepted.when(SYS_openat, &[start, Arg::Masked(2, O_PATH, 0)]);
    }
    let is_first_try = Arg::IsNot(5, RERUN);
    // But this is also how a program that distrusts links walks a whole path, one name at a time.
    intercepted.when(SYS_openat, &[Arg::Masked(2, O_PATH, O_PATH), is_first_try]);
    #[cfg(target_arch = "x86_64")]
    {
        intercepted.always(&[SYS_stat, SYS_lstat, SYS_access, SYS_readlink]);
        intercepted.when(SYS_open, &[Arg::Masked(1, O_PATH, 0)]);
        intercepted.when(SYS_open, &[Arg::Masked(1, O_PATH, O_PATH), is_first_try]);
    }
    // While a call is made again, the supervisor waits for it to end. So no other rule may intercept it.
    for (number, decode) in READS.iter().chain(LOOKUPS) {
        if matches!(decode([0; 6]), Syscall::Read(_, Read::Attribute | Read::Attributes | Read::Execute | Read::Other))
        {
            intercepted.0.insert(*number, vec![vec![is_first_try]]);
        }
    }
}

/// Intercepts the opens whose flags, of those in `mask`, are `flags`.
fn add_opens(intercepted: &mut Table, mask: c_int, flags: c_int) {
    intercepted.when(SYS_openat, &[Arg::Masked(2, mask, flags)]);
    #[cfg(target_arch = "x86_64")]
    intercepted.when(SYS_open, &[Arg::Masked(1, mask, flags)]);
}

/// Whether the first argument lies in a range whose size is a power of two, and divides its start.
fn is_among(files: std::ops::Range<c_int>) -> Arg {
    Arg::Masked(0, files.start - files.end, files.start)
}

fn numbers(rows: &[(c_long, Decode)]) -> Vec<c_long> {
    rows.iter().map(|(number, _)| *number).collect()
}

fn makes_dir(number: c_long) -> bool {
    matches!(decode(number, [0; 6]), Syscall::Change(_, Change::MakeDir { .. }))
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEVELS: [Interception; 3] = [Interception::Files, Interception::Changes, Interception::Everything];

    fn intercepts(Table(table): &Table, number: c_long, arguments: [c_int; 6]) -> bool {
        let holds = |arg: &Arg| match *arg {
            Arg::Is(index, value) => arguments[usize::from(index)] == value,
            Arg::IsNot(index, value) => arguments[usize::from(index)] != value,
            Arg::Masked(index, mask, value) => arguments[usize::from(index)] & mask == value,
        };
        table.get(&number).into_iter().flatten().any(|rule| rule.iter().all(holds))
    }

    #[test]
    fn changes_are_intercepted_whatever_their_arguments() {
        for interception in LEVELS {
            let Table(table) = intercepted(interception, None);
            for number in numbers(CHANGES) {
                let is_always = table.get(&number).is_some_and(|rules| rules.iter().any(Vec::is_empty));
                assert_eq!(is_always, !makes_dir(number) || interception != Interception::Files, "call {number}");
            }
        }
    }

    #[test]
    fn the_mark_of_a_rerun_lets_through_lookups_and_nothing_that_is_guarded() {
        for interception in LEVELS {
            let table = intercepted(
                interception,
                Some(Emulating { lookups: true, guarded: Guarded::Files, signals: true, udp: true }),
            );
            let marked = |number, flags| intercepts(&table, number, [AT_FDCWD, 0, flags, 0, 0, RERUN]);
            assert!(
                [CHANGES, INCIDENTAL, SOCKETS, IPC, SIGNALS].into_iter().flat_map(numbers).all(|call| marked(call, 0))
            );
            assert!([O_RDONLY, O_RDWR, O_TMPFILE | O_RDWR].into_iter().all(|flags| marked(SYS_openat, flags)));
            assert!(!marked(SYS_openat, O_PATH) && !marked(SYS_getxattr, 0));
            assert!(numbers(LOOKUPS).into_iter().all(|call| !marked(call, 0) && intercepts(&table, call, [0; 6])));
        }
    }

    #[test]
    fn reads_are_left_alone_unless_there_is_a_secret_or_lookups_are_watched() {
        for (lookups, guarded, expected) in [
            (false, Guarded::Nothing, [false, false, false, false]),
            (true, Guarded::Nothing, [true, false, false, true]),
            (false, Guarded::Files, [true, true, false, false]),
            (false, Guarded::FilesAndDirectories, [true, true, true, false]),
        ] {
            let table =
                intercepted(Interception::Files, Some(Emulating { lookups, guarded, signals: false, udp: true }));
            let calls =
                [(SYS_openat, AT_FDCWD, 0), (SYS_openat, 3, 0), (SYS_openat, 3, O_DIRECTORY), (SYS_statx, AT_FDCWD, 0)];
            assert_eq!(calls.map(|(call, dir, flags)| intercepts(&table, call, [dir, 0, flags, 0, 0, 0])), expected);
        }
    }
}
