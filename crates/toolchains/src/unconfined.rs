//! The one way in which a plan runs a program. No sandbox holds that program, so the client has no say in which it is:
//! the client's `PATH` may lead anywhere that an agent has written.

use std::io::Read;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::survey::{Survey, is_program};

const SYSTEM_PATH: [&str; 5] =
    ["/usr/bin", "/bin", "/usr/local/bin", "/run/current-system/sw/bin", "/run/current-system/profile/bin"];

/// A file can become a FIFO after it was looked at, and a session must open all the same.
const TIMEOUT: Duration = Duration::from_secs(2);

/// One of the system's programs.
pub(crate) struct SystemProgram(PathBuf);

impl SystemProgram {
    pub fn find(survey: &Survey<'_>, name: &str) -> Option<Self> {
        let mut candidates = SYSTEM_PATH.iter().map(|dir| Path::new(dir).join(name));
        candidates.find(|path| survey.resolve(path).is_some_and(|real| is_program(&real))).map(Self)
    }

    /// What it prints, unless it takes too long. It starts in `/`, with only the variables that `set_up` gives it.
    pub fn output(&self, set_up: impl FnOnce(&mut Command) -> &mut Command) -> Option<Vec<u8>> {
        let mut command = Command::new(&self.0);
        command.env_clear().env("PATH", SYSTEM_PATH.join(":")).current_dir("/");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = set_up(&mut command).spawn().ok()?;
        let output = child.stdout.take().and_then(|pipe| read_until(pipe, Instant::now() + TIMEOUT));
        let _ = child.kill();
        let _ = child.wait();
        output
    }
}

/// Polls, since the launcher must not start a thread.
fn read_until(mut pipe: ChildStdout, deadline: Instant) -> Option<Vec<u8>> {
    let (mut output, mut chunk) = (Vec::new(), [0; 8192]);
    loop {
        let left = PollTimeout::try_from(deadline.checked_duration_since(Instant::now())?).ok()?;
        match poll(&mut [PollFd::new(pipe.as_fd(), PollFlags::POLLIN)], left) {
            Err(Errno::EINTR) => {}
            Ok(0) | Err(_) => return None,
            Ok(_) => match pipe.read(&mut chunk).ok()? {
                0 => return Some(output),
                count => output.extend(&chunk[..count]),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_that_waits_on_a_fifo_is_given_up() {
        let scratch = tempfile::tempdir().unwrap();
        let (file, fifo) = (scratch.path().join("file"), scratch.path().join("fifo"));
        std::fs::write(&file, "text").unwrap();
        nix::unistd::mkfifo(&fifo, nix::sys::stat::Mode::S_IRWXU).unwrap();
        let cat = SystemProgram("/bin/cat".into());
        assert_eq!(cat.output(|cat| cat.arg(&file)), Some(b"text".to_vec()));
        assert_eq!(cat.output(|cat| cat.arg(&fifo)), None);
    }
}
