//! What holds for a request until its reply has left: its deadline, and its place among its session's calls.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use http_body::Frame;
use tokio::time::{Instant, Sleep, sleep_until, timeout_at};
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::Bytes;
use tonic::codegen::http::{HeaderMap, Request, Response};
use tonic::service::Routes;
use tower::ServiceExt;

use crate::call::Slot;

/// Serves one request. A [`Slot`] among the response's extensions is kept until all of the reply is written, and
/// so is `held`.
///
/// Tonic has a timer too, but it reports `CANCELLED` and does not cover streams. It starts after this function has
/// returned and is polled after this future, so it never comes first.
pub fn deliver(
    routes: Routes,
    request: Request<Body>,
    held: Option<Slot>,
) -> impl Future<Output = Result<Response<Body>, Infallible>> {
    let deadline = timeout(request.headers()).map(|timeout| Instant::now() + timeout);
    async move {
        let served = routes.oneshot(request);
        let mut response = match deadline {
            Some(deadline) => timeout_at(deadline, served).await.unwrap_or_else(|_| Ok(too_late().into_http()))?,
            None => served.await?,
        };
        let slot = match (response.extensions_mut().remove::<Slot>(), held) {
            (Some(slot), Some(held)) => Some(Slot::new((slot, held))),
            (slot, held) => slot.or(held),
        };
        let deadline = deadline.map(|at| Box::pin(sleep_until(at)));
        Ok(response.map(|body| Body::new(Delivery { body, slot, deadline })))
    }
}

/// The value of `grpc-timeout`: up to eight digits, and a unit.
fn timeout(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get("grpc-timeout")?.to_str().ok()?;
    let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(count.parse().ok()?)
}

fn too_late() -> Status {
    Status::deadline_exceeded("the request's deadline has passed")
}

struct Delivery {
    body: Body,
    slot: Option<Slot>,
    deadline: Option<Pin<Box<Sleep>>>,
}

/// Part of a reply. The HTTP/2 library takes it at once, and drops it only when the client has made room for it.
struct Unsent {
    bytes: Bytes,
    _slot: Slot,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl http_body::Body for Delivery {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        if self.deadline.take_if(|deadline| deadline.as_mut().poll(context).is_ready()).is_some() {
            // Dropping the stream cancels its call.
            self.body = Body::empty();
            let mut trailers = HeaderMap::new();
            return Poll::Ready(Some(too_late().add_header(&mut trailers).map(|()| Frame::trailers(trailers))));
        }
        Pin::new(&mut self.body).poll_frame(context).map_ok(|frame| match self.slot.clone() {
            Some(_slot) => frame.map_data(|bytes| Bytes::from_owner(Unsent { bytes, _slot })),
            None => frame,
        })
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}
