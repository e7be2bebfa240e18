//! Holds back the requests of a client that sends faster than it takes replies.
//!
//! Not reading the input would be simpler, but cancellations and the answers to elicitations come that way too. So
//! requests wait in a queue, and other messages pass them.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use rmcp::model::{ClientNotification, JsonRpcMessage, RequestId};
use rmcp::service::{RxJsonRpcMessage, TxJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::{ErrorData, RoleServer};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

type Incoming = RxJsonRpcMessage<RoleServer>;

/// Requests that run and messages that the client has not taken, together. It is half of a session's limit on calls,
/// since a cancelled call still counts there until its command has ended.
const MAX_OPEN: usize = 128;
/// The memory of the requests that wait. One more is read while there is any room.
const MAX_QUEUED_BYTES: usize = 16 << 20;
/// Roughly what a parsed request takes beyond its text.
const REQUEST_OVERHEAD: usize = 2 << 10;
/// How long the queue may stand still once it is full, or once the input has ended.
const PATIENCE: Duration = Duration::from_secs(5);

/// A transport that hands on a request only when there is room for its reply.
pub struct Backlog<T> {
    inner: T,
    running: HashSet<RequestId>,
    output: watch::Sender<Output>,
    queue: VecDeque<Queued>,
    queued_bytes: usize,
    /// When the queue last moved, or began to fill.
    moved: Instant,
    has_input_ended: bool,
}

#[derive(Default)]
struct Output {
    /// How many messages the client has yet to take.
    unwritten: usize,
    /// Whether a write has failed. The client is gone then, and what it left waiting must not run.
    is_broken: bool,
}

struct Queued {
    id: RequestId,
    request: Incoming,
    bytes: usize,
}

/// Counts a message until it is written or abandoned.
struct Unwritten(watch::Sender<Output>);

impl Unwritten {
    fn mark_broken(self) {
        self.0.send_modify(|output| output.is_broken = true);
    }
}

impl Drop for Unwritten {
    fn drop(&mut self) {
        self.0.send_modify(|output| output.unwritten -= 1);
    }
}

impl<T> Backlog<T> {
    pub fn new(inner: T) -> Self {
        let (running, output, queue) = Default::default();
        Self { inner, running, output, queue, queued_bytes: 0, moved: Instant::now(), has_input_ended: false }
    }

    fn has_room(&self) -> bool {
        self.running.len() + self.output.borrow().unwritten < MAX_OPEN
    }

    fn is_full(&self) -> bool {
        self.queued_bytes >= MAX_QUEUED_BYTES
    }

    /// The oldest request, if it may start.
    fn start_next(&mut self) -> Option<Incoming> {
        if !self.has_room() {
            return None;
        }
        let Queued { id, request, bytes } = self.queue.pop_front()?;
        self.queued_bytes -= bytes;
        self.running.insert(id);
        self.moved = Instant::now();
        Some(request)
    }

    /// Gives a message back, unless it has to wait.
    fn admit(&mut self, message: Incoming) -> Option<Incoming> {
        match &message {
            JsonRpcMessage::Request(request) if self.queue.is_empty() && self.has_room() => {
                self.running.insert(request.id.clone());
            }
            JsonRpcMessage::Request(request) => {
                let bytes = REQUEST_OVERHEAD + serde_json::to_vec(request).map_or(0, |text| text.len());
                if self.queue.is_empty() {
                    self.moved = Instant::now();
                }
                self.queued_bytes += bytes;
                self.queue.push_back(Queued { id: request.id.clone(), request: message, bytes });
                return None;
            }
            JsonRpcMessage::Notification(sent) => {
                if let ClientNotification::CancelledNotification(cancelled) = &sent.notification {
                    cancelled.params.request_id.iter().for_each(|id| self.forget(id));
                }
            }
            JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_) => {}
        }
        Some(message)
    }

    /// A cancelled request gets no reply, and one that still waits never runs.
    fn forget(&mut self, id: &RequestId) {
        self.running.remove(id);
        let at = self.queue.iter().position(|queued| queued.id == *id);
        self.queued_bytes -= at.and_then(|at| self.queue.remove(at)).map_or(0, |queued| queued.bytes);
    }
}

impl<T: Transport<RoleServer>> Transport<RoleServer> for Backlog<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        message: TxJsonRpcMessage<RoleServer>,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send + 'static {
        let answered = match &message {
            JsonRpcMessage::Response(response) => Some(&response.id),
            JsonRpcMessage::Error(error) => error.id.as_ref(),
            JsonRpcMessage::Request(_) | JsonRpcMessage::Notification(_) => None,
        };
        if let Some(id) = answered {
            self.running.remove(id);
        }
        self.output.send_modify(|output| output.unwritten += 1);
        let (counted, written) = (Unwritten(self.output.clone()), self.inner.send(message));
        async move { written.await.inspect_err(|_| counted.mark_broken()) }
    }

    /// The caller drops this future whenever it has something else to do, so all that must last is kept in `self`.
    async fn receive(&mut self) -> Option<Incoming> {
        loop {
            let mut written = self.output.subscribe();
            if written.borrow().is_broken {
                return None;
            }
            if let Some(request) = self.start_next() {
                return Some(request);
            }
            if self.has_input_ended && self.queue.is_empty() {
                return None;
            }
            let may_read = !self.has_input_ended && !self.is_full();
            let may_give_up = self.has_input_ended || self.is_full() && written.borrow().unwritten == 0;
            tokio::select! {
                received = self.inner.receive(), if may_read => match received.map(|message| self.admit(message)) {
                    Some(Some(message)) => return Some(message),
                    Some(None) => {}
                    None => (self.has_input_ended, self.moved) = (true, Instant::now()),
                },
                _ = written.changed() => {}
                () = sleep_until(self.moved + PATIENCE), if may_give_up => {
                    if self.has_input_ended {
                        return None;
                    }
                    // Every running call may be waiting for an answer that is still in the input, so make room to read on.
                    let Queued { id, bytes, .. } = self.queue.pop_back()?;
                    self.queued_bytes -= bytes;
                    let refusal = ErrorData::internal_error("Too many requests are waiting, so nothing was done.", None);
                    tokio::spawn(self.send(JsonRpcMessage::error(refusal, Some(id))));
                }
            }
        }
    }

    async fn close(&mut self) -> Result<(), Self::Error> {
        self.inner.close().await
    }
}
