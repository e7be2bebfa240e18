//! Running part of a test in a forked child, since confinement cannot be undone.

use std::io::{Read, Write, pipe};
use std::panic::{AssertUnwindSafe, catch_unwind};

use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};

/// What `work` returns in a child. A panic there fails the test with the same message.
pub fn in_child(work: impl FnOnce() -> Vec<u8>) -> Vec<u8> {
    let (mut reader, mut writer) = pipe().unwrap();
    // SAFETY: other tests' threads may hold locks, but the child takes only the allocator's, which glibc resets.
    let ForkResult::Parent { child } = unsafe { fork() }.unwrap() else {
        let outcome = catch_unwind(AssertUnwindSafe(work));
        let code = outcome.is_err().into();
        let message = |panic: Box<dyn std::any::Any + Send>| {
            let literal = panic.downcast_ref::<&str>().map(|text| text.to_string());
            literal.or(panic.downcast_ref::<String>().cloned()).unwrap_or_default().into_bytes()
        };
        let _ = writer.write_all(&outcome.unwrap_or_else(message));
        palier_sandbox::process::exit(code)
    };
    drop(writer);
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).unwrap();
    assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)), "{}", String::from_utf8_lossy(&bytes));
    bytes
}
