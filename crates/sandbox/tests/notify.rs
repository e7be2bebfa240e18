//! A supervisor's filter intercepts exactly the calls in its table, and the caller gets the supervisor's reply.

mod child;

use std::fs::{File, Permissions};
use std::io::{Read, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::sync::mpsc;

use libc::*;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use palier_sandbox::notify::files::{Disguise, may_have_writer, stat_bytes, statx_bytes};
use palier_sandbox::notify::{Listener, Notification, NotifyFilter, Reply};
use palier_sandbox::{Arg, Table};

/// Runs `calls` in a thread under the filter for `table`, and has `answer` reply to those that are intercepted.
fn supervise(table: Table, mut answer: impl FnMut(&Notification) -> Reply, calls: impl FnOnce() + Send) {
    child::in_child(|| {
        let (filter, (sender, receiver)) = (NotifyFilter::new(table), mpsc::channel());
        let (ended, running) = std::io::pipe().unwrap();
        std::thread::scope(|scope| {
            let caller = scope.spawn(move || {
                let _running = running;
                sender.send(filter.install().unwrap()).unwrap();
                calls();
            });
            let listener = Listener::from(receiver.recv().unwrap());
            loop {
                let mut sources = [listener.as_fd(), ended.as_fd()].map(|file| PollFd::new(file, PollFlags::POLLIN));
                poll(&mut sources, PollTimeout::NONE).unwrap();
                if !sources[0].revents().unwrap().contains(PollFlags::POLLIN) {
                    break caller.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                }
                let call = listener.receive().unwrap();
                assert!(listener.is_waiting(&call));
                listener.reply(&call, answer(&call));
                assert!(!listener.is_waiting(&call));
            }
        });
        Vec::new()
    });
}

/// Makes a call that takes a descriptor first, with a negative one. If it is not intercepted, it fails with `EBADF`.
fn call(number: c_long, file: c_int, second: c_int) -> nix::Result<c_long> {
    assert!(file < 0);
    // SAFETY: the kernel rejects the descriptor before it looks at another argument.
    Errno::result(unsafe { syscall(number, file, second, 0, 0) })
}

#[test]
fn exactly_the_listed_calls_are_intercepted() {
    let mut table = Table::default();
    // A conditional rule weakens no unconditional one, whichever comes first.
    table.always(&[SYS_fsync, SYS_syncfs]);
    table.when(SYS_fsync, &[Arg::Is(0, -2)]);
    table.when(SYS_fdatasync, &[Arg::Is(0, -2)]);
    table.always(&[SYS_fdatasync]);
    table.when(SYS_fchdir, &[Arg::IsNot(0, -2)]);
    table.when(SYS_fchmod, &[Arg::Is(0, -2), Arg::Masked(1, 0b110, 0b010)]);
    table.when(SYS_listen, &[Arg::Is(0, -2)]);
    table.when(SYS_listen, &[Arg::Is(1, 3)]);
    table.always(&[SYS_shutdown]);
    #[expect(non_upper_case_globals, reason = "the libc crate names them")]
    let is_listed = |number, file, second| match number {
        SYS_fsync | SYS_fdatasync | SYS_syncfs | SYS_shutdown => true,
        SYS_fchdir => file != -2,
        SYS_fchmod => file == -2 && second & 0b110 == 0b010,
        SYS_listen => file == -2 || second == 3,
        _ => false,
    };
    let echo = |call: &Notification| Reply::Value(call.number * 10 + c_long::from(call.arguments[1] as c_int));
    supervise(table, echo, || {
        let listed = [SYS_fsync, SYS_fdatasync, SYS_syncfs, SYS_shutdown, SYS_fchdir, SYS_fchmod, SYS_listen];
        for number in listed.into_iter().chain([SYS_lseek, SYS_dup, SYS_ftruncate, SYS_fchown, SYS_sendmmsg]) {
            for (file, second) in [-2, -3].into_iter().flat_map(|file| (0..8).map(move |second| (file, second))) {
                let expected = is_listed(number, file, second).then_some(number * 10 + c_long::from(second));
                assert_eq!(call(number, file, second).ok(), expected, "call {number} with {file} and {second}");
            }
        }
    });
}

#[test]
fn the_caller_gets_each_kind_of_reply() {
    let mut table = Table::default();
    table.always(&[SYS_fsync]);
    let file = |number, closes_on_exec, is_sole| {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(b"given").and_then(|()| file.rewind()).unwrap();
        Reply::File { file: file.into(), number, closes_on_exec, is_sole }
    };
    let answer = |call: &Notification| match call.arguments[1] as c_int {
        0 => Reply::Continue,
        1 => Reply::Error(Errno::EDOM),
        2 => file(None, true, false),
        3 => file(Some(900), false, true),
        4 => file(Some(901), true, false),
        _ => file(Some(c_int::MAX), false, true),
    };
    supervise(table, answer, || {
        assert_eq!([0, 1].map(|reply| call(SYS_fsync, -1, reply)), [Err(Errno::EBADF), Err(Errno::EDOM)]);
        for (reply, number, flags) in
            [(2, None, FD_CLOEXEC), (3, Some(900), 0), (4, Some(901), FD_CLOEXEC), (5, None, 0)]
        {
            let given = call(SYS_fsync, -1, reply).unwrap() as c_int;
            assert!(number.map_or((3..900).contains(&given), |number| given == number), "reply {reply} gave {given}");
            // SAFETY: the supervisor has just added this descriptor, and nothing closes it.
            let given = unsafe { BorrowedFd::borrow_raw(given) };
            assert_eq!(fcntl(given, FcntlArg::F_GETFD), Ok(flags));
            let mut text = String::new();
            File::from(given.try_clone_to_owned().unwrap()).read_to_string(&mut text).unwrap();
            assert_eq!(text, "given");
        }
    });
}

#[test]
fn a_file_has_a_writer_until_the_last_one_closes_it() {
    child::in_child(|| {
        let (writer, path) = tempfile::NamedTempFile::new().unwrap().into_parts();
        let reader = File::open(&path).unwrap();
        assert!(may_have_writer(reader.as_fd()));
        drop(writer);
        assert!(!may_have_writer(reader.as_fd()));
        // A lease that had been kept would make this fail.
        File::options().write(true).custom_flags(O_NONBLOCK).open(&path).unwrap();
        Vec::new()
    });
}

#[test]
fn a_disguise_changes_the_type_inode_and_times_and_keeps_the_rest() {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(b"12345").and_then(|()| file.set_permissions(Permissions::from_mode(0o640))).unwrap();
    let disguise = || Some(Disguise { kind: S_IFLNK, inode: 7, time: 9 });
    let (plain, extended) =
        (stat_bytes(file.as_fd(), disguise()).unwrap(), statx_bytes(file.as_fd(), disguise()).unwrap());
    assert_eq!((plain.len(), extended.len()), (size_of::<stat>(), size_of::<statx>()));
    // SAFETY: the lengths are right, and both structures hold only integers.
    let (it, x) =
        unsafe { (plain.as_ptr().cast::<stat>().read_unaligned(), extended.as_ptr().cast::<statx>().read_unaligned()) };
    assert_eq!((it.st_mode, it.st_nlink, it.st_ino, it.st_size), (S_IFLNK | 0o640, 1, 7, 5));
    assert_eq!([it.st_mtime, it.st_mtime_nsec, it.st_ctime, it.st_ctime_nsec], [9, 0, 9, 0]);
    assert_eq!((u32::from(x.stx_mode), x.stx_nlink, x.stx_ino, x.stx_size), (S_IFLNK | 0o640, 1, 7, 5));
    assert_eq!([x.stx_mtime, x.stx_ctime].map(|time| (time.tv_sec, time.tv_nsec)), [(9, 0); 2]);
}
