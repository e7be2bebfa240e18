//! What a command is fed.

use std::convert::Infallible;
use std::os::fd::{AsFd, BorrowedFd};

use palier_api::v1::interact_request::Kind as Action;
use palier_api::v1::{InteractRequest, TerminalSize};
use rustix::process::Signal;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe::Sender;
use tokio::sync::mpsc;
use tonic::Streaming;

use crate::limits;

/// A command's input. It can be fed twice, for a command that runs on a copy and then for real.
pub struct Input {
    /// All of it, or what a person has sent so far, up to a limit.
    text: Vec<u8>,
    /// A person's keys and signals. Behind a lock only so that the whole can be shared between threads.
    live: Option<tokio::sync::Mutex<Streaming<InteractRequest>>>,
    has_ended: bool,
    is_spent: bool,
}

impl Input {
    pub fn new(text: String, live: Option<Streaming<InteractRequest>>) -> Self {
        Self { text: text.into_bytes(), live: live.map(Into::into), has_ended: false, is_spent: false }
    }

    /// Whether a person is at the other end.
    pub fn is_live(&self) -> bool {
        self.live.is_some()
    }

    /// Whether a second command would miss some of what the first one got.
    pub fn is_spent(&self) -> bool {
        self.is_spent
    }

    /// Writes the input, and passes on a person's signals, for as long as it is polled.
    pub(super) async fn feed(&mut self, mut stdin: Option<Sender>, signals: mpsc::Sender<i32>) -> Infallible {
        // A command need not read its input, so a write that fails is no error.
        if let Some(stdin) = stdin.as_mut().filter(|_| !self.is_spent) {
            let _ = stdin.write_all(&self.text).await;
        }
        if self.has_ended {
            close(&mut stdin).await;
        }
        while let Some(live) = &mut self.live
            && let Ok(Some(InteractRequest { kind })) = live.get_mut().message().await
        {
            match (kind, &mut stdin) {
                (Some(Action::Stdin(bytes)), Some(stdin)) => {
                    // Keys that were typed in answer to one run are not for another.
                    self.is_spent |=
                        self.text.len() + bytes.len() > limits::STDIN_BYTES || rustix::termios::isatty(&*stdin);
                    self.text.extend(bytes.iter().filter(|_| !self.is_spent));
                    let _ = stdin.write_all(&bytes).await;
                }
                (Some(Action::Resize(size)), Some(stdin)) => resize(stdin.as_fd(), size),
                (Some(Action::CloseStdin(_)), _) => {
                    self.has_ended = true;
                    close(&mut stdin).await;
                }
                (Some(Action::Signal(number)), _)
                    if [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM].map(Signal::as_raw).contains(&number) =>
                {
                    let _ = signals.send(number).await;
                }
                _ => {}
            }
        }
        drop(stdin);
        std::future::pending().await
    }
}

async fn close(stdin: &mut Option<Sender>) {
    const END_OF_FILE: &[u8] = b"\x04";
    match stdin {
        Some(terminal) if rustix::termios::isatty(&*terminal) => drop(terminal.write_all(END_OF_FILE).await),
        _ => *stdin = None,
    }
}

pub(super) fn resize(terminal: BorrowedFd<'_>, TerminalSize { rows, columns }: TerminalSize) {
    let size = rustix::termios::Winsize { ws_row: rows as u16, ws_col: columns as u16, ws_xpixel: 0, ws_ypixel: 0 };
    let _ = rustix::termios::tcsetwinsize(terminal, size);
}
