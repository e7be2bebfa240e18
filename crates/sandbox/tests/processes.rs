//! Forking and executing: what a child inherits, and what it does not.

mod child;

use std::fs::File;
use std::io::{Read, pipe};
use std::os::fd::{AsFd, AsRawFd, IntoRawFd};

use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal, raise};
use nix::sys::wait::{WaitStatus, waitpid};
use palier_sandbox::process::{self, Reaping, SingleThreaded};

/// Runs `test` in a process with one thread.
fn alone(test: impl FnOnce(SingleThreaded)) {
    child::in_child(|| {
        test(SingleThreaded::check().unwrap());
        Vec::new()
    });
}

/// The exit code of a child that does `work`, or 128 plus the signal that ends it.
fn status(parent: &SingleThreaded, work: impl FnOnce()) -> i32 {
    match waitpid(parent.spawn(&[], work).unwrap(), None).unwrap() {
        WaitStatus::Exited(_, code) => code,
        WaitStatus::Signaled(_, signal, _) => 128 + signal as i32,
        other => panic!("{other:?}"),
    }
}

/// The flags of a descriptor, if it is open.
fn flags(number: i32) -> Option<i32> {
    // SAFETY: this touches no memory, and fails if the number names nothing.
    Errno::result(unsafe { libc::fcntl(number, libc::F_GETFD) }).ok()
}

fn open_descriptors() -> Vec<i32> {
    (0..1024).filter(|number| flags(*number).is_some()).collect()
}

#[test]
fn a_process_with_threads_may_not_fork() {
    alone(|_| {
        let (_keep_waiting, receiver) = std::sync::mpsc::channel::<()>();
        std::thread::spawn(move || receiver.recv());
        assert_eq!(SingleThreaded::check().unwrap_err().to_string(), "cannot fork safely: the process has 2 threads");
    });
}

#[test]
fn a_spawned_child_has_only_the_descriptors_that_are_kept() {
    alone(|parent| {
        let files =
            [500, 501, 502, 503, 504, 506].map(|at| rustix::io::fcntl_dupfd_cloexec(std::io::stderr(), at).unwrap());
        let kept = [&files[3], &files[0], &files[1]].map(AsFd::as_fd);
        let child = parent.spawn(&kept, || assert_eq!(open_descriptors(), [0, 1, 2, 500, 501, 503])).unwrap();
        assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));
        assert_eq!(status(&parent, || panic!("this must not return into the parent's code")), 1);
    });
}

#[test]
fn inherited_descriptors_are_taken_or_closed() {
    alone(|parent| {
        let test = || {
            for _ in 0..3 {
                let file = File::open("/dev/null").unwrap();
                rustix::io::fcntl_setfd(&file, rustix::io::FdFlags::empty()).unwrap();
                let _ = file.into_raw_fd();
            }
            let taken = process::take_inherited(2).unwrap();
            assert_eq!(Vec::from_iter(taken.into_iter().map(IntoRawFd::into_raw_fd)), [3, 4]);
            assert_eq!([3, 4, 5].map(flags), [Some(libc::FD_CLOEXEC), Some(libc::FD_CLOEXEC), None]);
            process::close_inherited().unwrap();
            assert_eq!(open_descriptors(), [0, 1, 2]);
        };
        assert_eq!(status(&parent, test), 0);
    });
}

#[test]
fn a_program_finds_a_descriptor_at_its_number_and_only_the_given_variables() {
    alone(|parent| {
        let (mut reader, writer) = pipe().unwrap();
        let run = || {
            process::inherit_as(&writer, writer.as_raw_fd()).unwrap_err();
            process::inherit_as(&writer, 700).unwrap();
            let _ = process::exec(c"/bin/bash", &[c"bash", c"-c", c"echo $A$HOME >&700"], &[c"A=given".into()]);
        };
        parent.spawn(&[writer.as_fd()], run).unwrap();
        drop(writer);
        let mut text = String::new();
        reader.read_to_string(&mut text).unwrap();
        assert_eq!(text, "given\n");
    });
}

#[test]
fn a_variable_can_be_taken_out_of_the_environment() {
    alone(|parent| {
        let path = std::env::var_os("PATH").unwrap();
        assert_eq!([parent.take_variable("PATH"), parent.take_variable("PATH")], [Some(path), None]);
    });
}

#[test]
fn signals_get_the_dispositions_that_are_asked_for() {
    alone(|parent| {
        let reset = || {
            SigSet::from(Signal::SIGPIPE).thread_block().unwrap();
            process::reset_signals().unwrap();
            raise(Signal::SIGPIPE).unwrap();
        };
        assert_eq!(status(&parent, reset), 128 + libc::SIGPIPE);
        let urgent = || process::exit_on_urgent_signal().map(|()| raise(Signal::SIGURG).unwrap()).unwrap();
        assert_eq!(status(&parent, urgent), 128 + libc::SIGURG);

        process::set_reaping(Reaping::Automatic).unwrap();
        assert_eq!(waitpid(parent.spawn(&[], || {}).unwrap(), None), Err(Errno::ECHILD));
        process::set_reaping(Reaping::ByWaiting).unwrap();
        assert_eq!(status(&parent, || {}), 0);
    });
}
