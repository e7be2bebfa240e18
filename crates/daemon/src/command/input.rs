//! What a command is fed.

use std::convert::Infallible;
use std::os::fd::AsFd;
use std::pin::Pin;

use palier_api::v1::interact_request::Kind as Action;
use palier_api::v1::{InteractRequest, TerminalSize};
use palier_supervisor::monitor::{Order, resize};
use rustix::process::Signal;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe::Sender;
use tokio::sync::mpsc;
use tokio_stream::{Stream, StreamExt};
use tonic::Streaming;

use crate::limits;

/// A person's side of an interactive command.
pub struct Console {
    pub input: Streaming<InteractRequest>,
    pub terminal: Option<TerminalSize>,
}

/// Where a command's input is written.
pub enum Stdin {
    Pipe(Sender),
    /// The master side of its terminal.
    Terminal(Sender),
    /// A pipe that leads to its terminal in a container.
    ContainerTerminal(Sender),
}

impl Stdin {
    fn is_terminal(&self) -> bool {
        !matches!(self, Self::Pipe(_))
    }

    /// A command need not read its input, so a write that fails is no error.
    async fn write(&mut self, bytes: &[u8]) {
        let (Self::Pipe(end) | Self::Terminal(end) | Self::ContainerTerminal(end)) = self;
        let _ = end.write_all(bytes).await;
    }
}

/// The keys and signals that come while a command runs: a person's, or those of `job_input`.
pub type Live = Pin<Box<dyn Stream<Item = Action> + Send>>;

/// A command's input. It can be fed twice, for a command that runs on a copy and then for real.
pub struct Input {
    /// All of it, or what a person has sent so far, up to a limit.
    text: Vec<u8>,
    /// Behind a lock only so that the whole can be shared between threads.
    live: Option<tokio::sync::Mutex<Live>>,
    has_ended: bool,
    is_spent: bool,
}

impl Input {
    pub fn new(text: Vec<u8>, live: Option<Live>) -> Self {
        Self { text, has_ended: live.is_none(), live: live.map(Into::into), is_spent: false }
    }

    /// Has `live` follow the text, in place of the end of the input.
    pub fn go_live(&mut self, live: Live) {
        (self.live, self.has_ended) = (Some(live.into()), false);
    }

    /// Whether a second command would miss some of what the first one got.
    pub fn is_spent(&self) -> bool {
        self.is_spent
    }

    /// Writes the input, and passes on a person's signals, for as long as it is polled.
    pub(super) async fn feed(&mut self, mut stdin: Option<Stdin>, orders: mpsc::Sender<Order>) -> Infallible {
        if let Some(stdin) = stdin.as_mut().filter(|_| !self.is_spent) {
            stdin.write(&self.text).await;
        }
        if self.has_ended {
            // On a terminal, the first end-of-file only ends a line that lacks its own ending.
            for _ in 0..if self.text.last().is_none_or(|last| *last == b'\n') { 1 } else { 2 } {
                close(&mut stdin).await;
            }
        }
        while let Some(live) = &mut self.live
            && let Some(action) = live.get_mut().next().await
        {
            match (action, &mut stdin) {
                (Action::Stdin(bytes), Some(stdin)) => {
                    // Keys that were typed in answer to one run are not for another.
                    self.is_spent |= self.text.len() + bytes.len() > limits::STDIN_BYTES || stdin.is_terminal();
                    self.text.extend(bytes.iter().filter(|_| !self.is_spent));
                    stdin.write(&bytes).await;
                }
                (Action::Resize(size), Some(Stdin::Terminal(master))) => resize(master.as_fd(), rows_and_columns(size)),
                (Action::Resize(size), Some(Stdin::ContainerTerminal(_))) => {
                    let _ = orders.send(Order::Resize(rows_and_columns(size))).await;
                }
                (Action::CloseStdin(_), _) => {
                    self.has_ended = true;
                    close(&mut stdin).await;
                }
                (Action::Signal(number), _)
                    if [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM].map(Signal::as_raw).contains(&number) =>
                {
                    let _ = orders.send(Order::Signal(number)).await;
                }
                _ => {}
            }
        }
        drop(stdin);
        std::future::pending().await
    }
}

async fn close(stdin: &mut Option<Stdin>) {
    const END_OF_FILE: &[u8] = b"\x04";
    match stdin {
        Some(terminal) if terminal.is_terminal() => terminal.write(END_OF_FILE).await,
        _ => *stdin = None,
    }
}

pub fn rows_and_columns(TerminalSize { rows, columns }: TerminalSize) -> (u16, u16) {
    (rows as u16, columns as u16)
}
