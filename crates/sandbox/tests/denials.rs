//! Every rule of the commands' seccomp deny-list, with its errno, in every setting.
//!
//! `EPERM` alone proves little, since the kernel gives it for many of these calls to anyone without a capability. So a
//! second filter lies beneath the one under test, and answers [`PASSED`] to whatever that lets through. No call here
//! reaches the kernel's own code, and each also has an argument that the kernel would reject.

mod child;

use std::collections::BTreeSet;
use std::io::Write;

use libc::*;
use nix::errno::Errno;
use nix::unistd::{Uid, geteuid, setresuid};
use palier_sandbox::{Abi, Arg, Filter, Isolation, Metadata, Network, Role, Rules, Table, command_denials, confine};
use seccompiler::SeccompAction;

/// The errno of a call that the filter under test allows.
const PASSED: c_int = EDOM;
/// Not a descriptor, an address, a command or a set of flags.
const BAD: c_int = -1;

#[derive(Clone, Copy, Debug)]
struct Setting {
    abi: Abi,
    isolation: Isolation,
    network: Network,
    metadata: Metadata,
}

/// A call, its first arguments, and the errno that it should get. The other arguments are [`BAD`].
type Case = (c_long, Vec<c_int>, c_int);

fn cases(Setting { abi, isolation, network, metadata }: Setting) -> Vec<Case> {
    let refused_if = |condition| if condition { EPERM } else { PASSED };
    let (bare, closed) = (isolation == Isolation::LandlockOnly, network == Network::Closed);
    let supervised = isolation == Isolation::Supervised;
    let without_namespaces = refused_if(bare || supervised);
    let frozen = refused_if(metadata == Metadata::Frozen);
    let before_abi_3 = refused_if(abi.number() < 3);
    let internet = refused_if(bare && closed);
    let unix_datagrams = refused_if(if bare || supervised { abi.number() < 9 } else { !closed && abi.number() < 6 });
    let unix = if supervised { PASSED } else { unix_datagrams };

    let mut cases = Vec::new();
    let mut add = |errno, calls: &[c_long], arguments: &[c_int]| {
        cases.extend(calls.iter().map(|&call| (call, arguments.to_vec(), errno)));
    };
    add(EPERM, &[SYS_mount, SYS_umount2, SYS_pivot_root, SYS_mount_setattr, SYS_move_mount, SYS_open_tree, 467], &[]);
    add(EPERM, &[SYS_fsopen, SYS_fsconfig, SYS_fsmount, SYS_fspick, SYS_open_by_handle_at], &[]);
    add(EPERM, &[SYS_keyctl, SYS_add_key, SYS_request_key, SYS_syslog, SYS_bpf, SYS_perf_event_open], &[]);
    add(EPERM, &[SYS_userfaultfd, SYS_kexec_load, SYS_init_module, SYS_finit_module], &[]);
    add(ENOSYS, &[SYS_clone3, SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register], &[]);
    add(if abi.number() < 3 { ENOSYS } else { PASSED }, &[SYS_openat2], &[]);
    // The x32 ABI's numbers.
    add(ENOSYS, &[0x4000_0000, 0x4000_0000 + SYS_mount], &[]);

    let btrfs = [0x5000_9401, 0x5000_940e, 0x5000_940f, 0x5000_9417, 0x5000_9418, 0x5000_943f];
    // These unlock a subvolume, mark it as received and list those beneath it. The last has no meaning yet.
    let more = [0x4008_941a_u32, 0xc0c8_9425, 0xd000_943d, 0xd000_943e, 0x94f0].map(|request| request as c_int);
    for request in [TIOCSTI as c_int, TIOCLINUX as c_int].into_iter().chain(btrfs).chain(more) {
        add(EPERM, &[SYS_ioctl], &[BAD, request]);
    }
    // `cp` clones files by a request that began as one of Btrfs's.
    let dedupe_and_queries = [0xc018_9436, 0x8100_9431, 0x8400_941f, 0xc010_9414, 0x8008_9419];
    for request in [TCGETS, FICLONE, FICLONERANGE, FS_IOC_GETFLAGS].into_iter().chain(dedupe_and_queries) {
        add(PASSED, &[SYS_ioctl], &[BAD, request as c_int]);
    }
    for (mode, errno) in [(0o4755, EPERM), (0o2755, frozen)] {
        add(errno, &[SYS_fchmod], &[BAD, mode]);
        add(errno, &[SYS_fchmodat, SYS_fchmodat2], &[BAD, BAD, mode]);
        #[cfg(target_arch = "x86_64")]
        add(errno, &[SYS_chmod], &[BAD, mode]);
    }

    for (family, errno) in [(AF_VSOCK, EPERM), (AF_PACKET, EPERM), (AF_INET, internet), (AF_INET6, internet)] {
        add(errno, &[SYS_socket], &[family]);
    }
    add(unix, &[SYS_socket], &[AF_UNIX]);
    add(EPERM, &[SYS_socket], &[AF_NETLINK, BAD, NETLINK_NETFILTER]);
    add(PASSED, &[SYS_socket], &[AF_NETLINK, BAD, NETLINK_ROUTE]);
    add(EPERM, &[SYS_socketpair], &[AF_TIPC, SOCK_STREAM]);
    let datagrams = [(SOCK_DGRAM, unix_datagrams), (SOCK_RAW, unix_datagrams)];
    for (kind, errno) in datagrams.into_iter().chain([(SOCK_STREAM, PASSED), (SOCK_SEQPACKET, PASSED)]) {
        add(errno, &[SYS_socketpair], &[AF_UNIX, kind | SOCK_CLOEXEC]);
    }

    add(before_abi_3, &[SYS_truncate], &[]);
    let truncating = [
        (O_RDONLY, before_abi_3),
        (O_ACCMODE, refused_if(abi.number() < 3 || bare || supervised)),
        (O_WRONLY, PASSED),
        (O_RDWR, PASSED),
    ];
    for (flags, errno) in truncating
        .map(|(mode, errno)| (mode | O_TRUNC, errno))
        .into_iter()
        .chain([(0, PASSED), (O_ACCMODE, without_namespaces)])
    {
        add(errno, &[SYS_openat], &[BAD, BAD, flags | O_CLOEXEC]);
        #[cfg(target_arch = "x86_64")]
        add(errno, &[SYS_open], &[BAD, flags | O_CLOEXEC]);
    }

    add(frozen, &[SYS_fchown, SYS_fchownat, SYS_utimensat, SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr], &[]);
    add(frozen, &[SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr, 463, 466], &[]);
    #[cfg(target_arch = "x86_64")]
    add(frozen, &[SYS_chown, SYS_lchown, SYS_utime, SYS_utimes, SYS_futimesat], &[]);
    let flags = refused_if(metadata == Metadata::Frozen || supervised);
    add(flags, &[469], &[]);
    for request in [FS_IOC_SETFLAGS, FS_IOC_SETVERSION, 0x401c_5820, 0x4008_6604, 0x4080_6685, 0x800c_6613] {
        add(flags, &[SYS_ioctl], &[BAD, request as c_int]);
    }

    for (flags, errno) in [(MSG_FASTOPEN | MSG_NOSIGNAL, refused_if(supervised && closed)), (MSG_NOSIGNAL, PASSED)] {
        add(errno, &[SYS_sendmsg], &[BAD, BAD, flags]);
        add(errno, &[SYS_sendto, SYS_sendmmsg], &[BAD, BAD, BAD, flags]);
    }
    add(refused_if(supervised && closed), &[SYS_setsockopt], &[BAD, IPPROTO_TCP, TCP_FASTOPEN_CONNECT]);
    for (level, joins) in [(IPPROTO_IP, [35, 39, 42, 46]), (IPPROTO_IPV6, [20, 27, 42, 46])] {
        joins
            .into_iter()
            .for_each(|join| add(refused_if(supervised && closed), &[SYS_setsockopt], &[BAD, level, join]));
    }
    add(PASSED, &[SYS_setsockopt], &[BAD, IPPROTO_TCP, TCP_NODELAY]);
    let owners = refused_if(supervised && abi.number() < 6);
    add(owners, &[SYS_fcntl], &[BAD, 15]);
    add(PASSED, &[SYS_fcntl], &[BAD, F_SETOWN]);
    add(owners, &[SYS_ioctl], &[BAD, 0x8901]);
    add(owners, &[SYS_ioctl], &[BAD, 0x8902]);
    add(refused_if(supervised), &[SYS_ioctl], &[BAD, TIOCGPTPEER as c_int]);

    for (process, errno) in [(0, PASSED), (1, EPERM), (BAD, without_namespaces)] {
        add(errno, &[SYS_prlimit64], &[process]);
    }
    add(without_namespaces, &[SYS_mq_open, SYS_mq_unlink], &[]);
    // A supervisor judges these, as `boundaries::ipc` shows.
    add(refused_if(bare), &[SYS_shmat, SYS_shmctl, SYS_semop, SYS_semtimedop, SYS_semctl], &[]);
    add(refused_if(bare), &[SYS_msgsnd, SYS_msgrcv, SYS_msgctl], &[]);
    // With no flags, these create nothing.
    add(refused_if(bare), &[SYS_shmget, SYS_semget], &[BAD, BAD, 0]);
    add(refused_if(bare), &[SYS_msgget], &[BAD, 0]);
    add(without_namespaces, &[SYS_unshare, SYS_setns], &[]);
    // CLONE_SIGHAND is invalid without CLONE_VM.
    add(without_namespaces, &[SYS_clone], &[CLONE_SIGHAND | CLONE_NEWUSER]);
    add(PASSED, &[SYS_clone], &[CLONE_SIGHAND]);
    cases
}

fn settings() -> Vec<Setting> {
    let (newest, mut settings) = (Abi::detect().unwrap(), Vec::new());
    if !newest.guards_socket_paths() {
        report_ignored(&format!("Landlock ABIs above {newest}"), "needs a newer kernel");
    }
    for abi in (Abi::OLDEST.number()..=newest.number()).map(|version| newest.capped(version)) {
        for isolation in [Isolation::Namespaces, Isolation::Supervised, Isolation::LandlockOnly] {
            for network in [Network::Closed, Network::Open] {
                let all = [Metadata::Changeable, Metadata::Frozen];
                settings.extend(all.map(|metadata| Setting { abi, isolation, network, metadata }));
            }
        }
    }
    settings
}

fn argument(arguments: &[c_int], index: u8) -> c_int {
    arguments.get(usize::from(index)).copied().unwrap_or(BAD)
}

/// Makes the call of each case in a child, after `confine` has run there, and checks its errno.
fn check(cases: &[Case], context: &str, confine: impl FnOnce()) {
    let errnos = child::in_child(|| {
        let mut beneath = Table::default();
        cases.iter().for_each(|(call, ..)| beneath.always(&[*call]));
        // Enforcing a ruleset duplicates its descriptor.
        beneath.0.insert(SYS_fcntl, vec![vec![Arg::IsNot(1, F_DUPFD_CLOEXEC)]]);
        // Of two filters that both give an errno, the later one's counts.
        apply(beneath, PASSED);
        confine();
        let attempt = |(call, arguments, _): &Case| {
            let [a, b, c, d, e, f] = [0, 1, 2, 3, 4, 5].map(|index| c_long::from(argument(arguments, index)));
            // SAFETY: the filter above fails the call before the kernel looks at an argument.
            Errno::result(unsafe { syscall(*call, a, b, c, d, e, f) }).err().map_or(0, |errno| errno as u8)
        };
        cases.iter().map(attempt).collect()
    });
    assert_eq!(errnos.len(), cases.len());
    for ((call, arguments, expected), errno) in cases.iter().zip(errnos) {
        assert_eq!(Errno::from_raw(errno.into()), Errno::from_raw(*expected), "call {call} {arguments:x?}, {context}");
    }
}

fn apply(table: Table, errno: c_int) {
    let program = table.compile(SeccompAction::Errno(errno as u32), SeccompAction::Allow).unwrap();
    seccompiler::apply_filter(&program).unwrap();
}

#[test]
fn each_rule_gives_its_errno_and_spares_similar_calls() {
    // Root also tries them as an ordinary user.
    if !geteuid().is_root() {
        report_ignored("root", "needs root");
    }
    for user in [geteuid()].into_iter().chain(geteuid().is_root().then_some(Uid::from_raw(65534))) {
        for setting @ Setting { abi, isolation, network, metadata } in settings() {
            let filter = Filter::with_metadata(abi, Role::Command(isolation, network), metadata).unwrap();
            check(&cases(setting), &format!("as user {user} with {setting:?}"), || {
                setresuid(user, user, user).unwrap();
                confine(&Rules::default(), &filter).unwrap();
            });
        }
    }
}

#[test]
fn each_rule_has_a_case_that_no_other_rule_refuses() {
    let (mut all, mut tested) = (BTreeSet::new(), BTreeSet::new());
    for setting @ Setting { abi, isolation, network, metadata } in settings() {
        let Table(table) = command_denials(abi, isolation, network, metadata);
        all.extend(table.iter().flat_map(|(call, rules)| rules.iter().map(|rule| (*call, rule.clone()))));
        for (call, arguments, _) in cases(setting).into_iter().filter(|(.., errno)| *errno == EPERM) {
            let holds = |condition: &Arg| match *condition {
                Arg::Is(index, value) => argument(&arguments, index) == value,
                Arg::IsNot(index, value) => argument(&arguments, index) != value,
                Arg::Masked(index, mask, value) => argument(&arguments, index) & mask == value,
            };
            let matching = table.get(&call).into_iter().flatten().filter(|rule| rule.iter().all(holds));
            if let [only] = Vec::from_iter(matching)[..] {
                tested.insert((call, only.clone()));
            }
        }
    }
    assert_eq!(Vec::from_iter(all.difference(&tested)), Vec::<&(c_long, Vec<Arg>)>::new(), "add cases for these rules");
}

#[test]
fn a_conditional_rule_does_not_weaken_an_unconditional_one_in_either_order() {
    let mut table = Table::default();
    table.always(&[SYS_fsync]);
    table.when(SYS_fsync, &[Arg::Is(0, -2)]);
    table.when(SYS_fdatasync, &[Arg::Is(0, -2)]);
    table.always(&[SYS_fdatasync]);
    table.when(SYS_fchdir, &[Arg::Is(0, -2)]);
    let mut cases = vec![(SYS_fchdir, vec![-2], EPERM), (SYS_fchdir, vec![-3], PASSED)];
    cases
        .extend([SYS_fsync, SYS_fdatasync].into_iter().flat_map(|call| [-2, -3].map(|file| (call, vec![file], EPERM))));
    check(&cases, "with both kinds of rule", || apply(table, EPERM));
}

/// libtest can ignore only a whole test. This says the same of some cases, past libtest's capture of a test's output.
fn report_ignored(cases: &str, reason: &str) {
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    std::io::stderr().write_all(format!("test {test} with {cases} ... ignored, {reason}\n").as_bytes()).unwrap();
}
