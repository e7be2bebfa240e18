//! The user's terminal: its size, its raw mode, and lines read from it.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read};
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{self, OptionalActions, QueueSelector, Termios};

/// How often the terminal is polled while a prompt waits.
const POLL_INTERVAL: Duration = Duration::from_millis(15);

/// The controlling terminal, if a person seems to be at it. A program that pipes both standard input and standard
/// error may have inherited a terminal that nobody watches.
pub fn interactive() -> Option<File> {
    let interactive = io::stdin().is_terminal() || io::stderr().is_terminal();
    interactive.then(|| File::options().read(true).write(true).open("/dev/tty").ok()).flatten()
}

/// The rows and columns of a terminal, or the usual ones if it does not know its size.
pub fn size(terminal: impl AsFd) -> (u16, u16) {
    let known = termios::tcgetwinsize(terminal).ok().filter(|size| size.ws_row > 0 && size.ws_col > 0);
    known.map_or((24, 80), |size| (size.ws_row, size.ws_col))
}

/// Standard input in raw mode, until this is dropped.
pub struct Raw(Termios);

impl Raw {
    pub fn enter() -> io::Result<Self> {
        let before = termios::tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Drain, &raw)?;
        Ok(Self(before))
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        // Discard unread input. A terminal answers a command's queries as if they were typed, and the user's shell would
        // run those answers.
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Flush, &self.0);
    }
}

/// Reads lines from a terminal, and only while it is awaited: a thread stuck in `read` would steal the first line meant
/// for the command that was just approved.
pub struct Keyboard {
    terminal: File,
    typed: Vec<u8>,
}

impl Keyboard {
    pub fn new(terminal: impl AsFd) -> io::Result<Self> {
        Ok(Self { terminal: terminal.as_fd().try_clone_to_owned()?.into(), typed: Vec::new() })
    }

    /// Forgets all that has been typed so far, a line not yet entered included.
    pub fn discard(&mut self) -> io::Result<()> {
        self.typed.clear();
        Ok(termios::tcflush(&self.terminal, QueueSelector::IFlush)?)
    }

    /// The next whole line, or `None` once the input has ended. It is safe to cancel.
    pub async fn line(&mut self) -> Option<String> {
        loop {
            let mut byte = [0];
            match read_now(&self.terminal, &mut byte) {
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                    tokio::time::sleep(POLL_INTERVAL).await;
                }
                Ok(0) | Err(_) => return None,
                Ok(_) if matches!(byte, [b'\n' | b'\r']) => {
                    return Some(String::from_utf8_lossy(&std::mem::take(&mut self.typed)).into_owned());
                }
                Ok(_) => self.typed.extend(byte),
            }
        }
    }
}

/// Reads without waiting. Setting `O_NONBLOCK` would also affect the user's shell, which shares the open file.
fn read_now(mut terminal: &File, buffer: &mut [u8]) -> io::Result<usize> {
    match poll(&mut [PollFd::new(terminal, PollFlags::IN)], Some(&Timespec::default()))? {
        0 => Err(ErrorKind::WouldBlock.into()),
        _ => terminal.read(buffer),
    }
}
