//! Takes credentials out of what a server sends back. Each becomes as many asterisks, so lengths stay true.

use std::io::{self, Write};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use flate2::write::MultiGzDecoder;
use http_body_util::BodyExt;
use hyper::body::{Body, Bytes, Frame, Incoming};
use hyper::header::{self, HeaderMap, HeaderValue};
use memchr::memmem;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Sleep, sleep};

use super::http::{BoxError, Response};

/// The end of a piece waits for the next, which may finish a value. After this long it goes out, since its reader may have
/// to answer first.
const PATIENCE: Duration = Duration::from_millis(250);
/// A shorter stretch of base64 would often be met by chance.
const SHORTEST_BASE64: usize = 6;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// The values, in each form in which servers are known to repeat a header.
#[derive(Clone)]
pub(super) struct Needles(Arc<[Vec<u8>]>);

impl Needles {
    pub fn of<'a>(values: impl Iterator<Item = &'a str>) -> Self {
        let mut forms = Vec::new();
        for value in values {
            let in_json = value.replace('\\', r"\\").replace('"', "\\\"");
            forms.extend([
                value.to_owned(),
                utf8_percent_encode(value, RESERVED).to_string(),
                in_json.replace('/', r"\/"),
                in_json,
            ]);
            // In base64 it has three forms, by what comes before it. The characters at its ends also depend on that.
            for shift in 0..3 {
                let bytes = [&[0; 2][..shift], value.as_bytes()].concat();
                let encoded = BASE64_STANDARD_NO_PAD.encode(&bytes);
                let own = encoded.get((shift * 8).div_ceil(6)..bytes.len() * 8 / 6).unwrap_or_default();
                forms.extend((own.len() >= SHORTEST_BASE64).then(|| own.to_owned()));
            }
        }
        forms.sort();
        forms.dedup();
        Self(forms.into_iter().map(String::into_bytes).collect())
    }

    /// Overwrites in `masked` the places at which `raw` has a value.
    fn mask(&self, raw: &[u8], masked: &mut [u8]) {
        for needle in self.0.iter() {
            memmem::find_iter(raw, needle).for_each(|at| masked[at..at + needle.len()].fill(b'*'));
        }
    }

    /// How many bytes at the end of `raw` could be the start of a value. It must not go by what the values are, or a command
    /// that has a server echo its guesses would learn them byte by byte, from which guesses are held back.
    fn unfinished(&self, raw: &[u8]) -> usize {
        let is_usual = |byte: &u8| byte.is_ascii_alphanumeric() || br"-._~+/=%\:".contains(byte);
        let could_be_part = |byte: &&u8| is_usual(byte) || self.0.iter().any(|needle| needle.contains(byte));
        raw.iter().rev().take(self.0.iter().map(Vec::len).max().unwrap_or(0)).take_while(could_be_part).count()
    }

    fn scrub_headers(&self, headers: &mut HeaderMap) {
        let has_value = |name: &&header::HeaderName| {
            self.0.iter().any(|needle| memmem::find(name.as_ref(), &needle.to_ascii_lowercase()).is_some())
        };
        for name in Vec::from_iter(headers.keys().filter(has_value).cloned()) {
            headers.remove(name);
        }
        for value in headers.values_mut() {
            let mut masked = value.as_bytes().to_vec();
            self.mask(value.as_bytes(), &mut masked);
            *value = HeaderValue::try_from(masked).unwrap_or(HeaderValue::from_static("*"));
        }
    }

    /// Fails if the body is compressed in a way that was not asked for.
    pub fn scrub_response(&self, response: hyper::Response<Incoming>) -> Result<Response, BoxError> {
        let (mut head, inner) = response.into_parts();
        head.extensions.remove::<hyper::ext::ReasonPhrase>();
        let kind = head.headers.get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok()).unwrap_or_default();
        let is_archive = ["application/gzip", "application/x-gzip", "application/x-tar"].contains(&kind);
        let encodings = head.headers.get_all(header::CONTENT_ENCODING).into_iter().filter(|it| *it != "identity");
        let gzip = match Vec::from_iter(encodings.map(|it| it.as_bytes().to_ascii_lowercase())).as_slice() {
            [] => None,
            // Some servers say so of a `.tar.gz`, whose reader wants those very bytes.
            [only] if only == b"gzip" && is_archive => None,
            [only] if only == b"gzip" => Some(MultiGzDecoder::new(Vec::new())),
            _ => return Err("its response is compressed in a form that cannot be searched for the credential".into()),
        };
        if gzip.is_some() {
            head.headers.remove(header::CONTENT_ENCODING);
            head.headers.remove(header::CONTENT_LENGTH);
        }
        self.scrub_headers(&mut head.headers);
        let body = Scrubbed {
            inner,
            gzip,
            unread: Bytes::new(),
            scrubber: Scrubber::new(self),
            trailers: None,
            has_ended: false,
            silence: None,
        };
        Ok(Response::from_parts(head, body.boxed()))
    }

    /// Copies a stream to its end, less the values.
    pub async fn copy(&self, mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
        let (mut scrubber, mut buffer) = (Scrubber::new(self), vec![0; 16 << 10]);
        loop {
            let out = tokio::select! {
                read = from.read(&mut buffer) => match read? {
                    0 => break,
                    length => scrubber.push(&buffer[..length]),
                },
                () = sleep(PATIENCE), if scrubber.is_holding() => scrubber.release(),
            };
            to.write_all(&out).await?;
            to.flush().await?;
        }
        to.write_all(&scrubber.release()).await?;
        to.shutdown().await
    }
}

/// Scrubs a stream that comes in pieces.
struct Scrubber {
    needles: Needles,
    /// The latest bytes, which could begin a value: as they came, and as they go out.
    raw: Vec<u8>,
    masked: Vec<u8>,
    /// How many of those have gone out.
    sent: usize,
}

impl Scrubber {
    fn new(needles: &Needles) -> Self {
        Self { needles: needles.clone(), raw: Vec::new(), masked: Vec::new(), sent: 0 }
    }

    /// Takes a piece, and gives what can go out.
    fn push(&mut self, piece: &[u8]) -> Vec<u8> {
        self.raw.extend_from_slice(piece);
        self.masked.extend_from_slice(piece);
        self.needles.mask(&self.raw, &mut self.masked);
        let done = self.raw.len() - self.needles.unfinished(&self.raw);
        let end = self.sent.max(done);
        let out = self.masked[self.sent..end].to_vec();
        self.raw.drain(..done);
        self.masked.drain(..done);
        self.sent = end - done;
        out
    }

    fn is_holding(&self) -> bool {
        self.sent < self.masked.len()
    }

    /// Gives what has been held back. If a value then turns out to begin there, its rest is still masked.
    fn release(&mut self) -> Vec<u8> {
        let from = std::mem::replace(&mut self.sent, self.masked.len());
        self.masked[from..].to_vec()
    }
}

struct Scrubbed {
    inner: Incoming,
    gzip: Option<MultiGzDecoder<Vec<u8>>>,
    /// What is left of the server's latest piece.
    unread: Bytes,
    scrubber: Scrubber,
    /// They wait for the bytes that were held back.
    trailers: Option<HeaderMap>,
    has_ended: bool,
    /// Runs while the server is silent and bytes are held back.
    silence: Option<Pin<Box<Sleep>>>,
}

impl Scrubbed {
    fn scrub(&mut self, mut piece: Bytes) -> io::Result<Vec<u8>> {
        let Some(gzip) = &mut self.gzip else { return Ok(self.scrubber.push(&piece)) };
        // It can grow a thousandfold.
        self.unread = piece.split_off(piece.len().min(4096));
        gzip.write_all(&piece).and_then(|()| gzip.flush())?;
        Ok(self.scrubber.push(&std::mem::take(gzip.get_mut())))
    }
}

impl Body for Scrubbed {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        while !this.has_ended {
            let polled = match std::mem::take(&mut this.unread) {
                unread if unread.is_empty() => Pin::new(&mut this.inner).poll_frame(context),
                unread => Poll::Ready(Some(Ok(Frame::data(unread)))),
            };
            if polled.is_pending() && this.scrubber.is_holding() {
                ready!(this.silence.get_or_insert_with(|| Box::pin(sleep(PATIENCE))).as_mut().poll(context));
                return Poll::Ready(Some(Ok(Frame::data(this.scrubber.release().into()))));
            }
            this.silence = None;
            let out = match ready!(polled).transpose()?.map(Frame::into_data) {
                Some(Ok(piece)) => this.scrub(piece)?,
                last => {
                    this.trailers = last.and_then(|frame| frame.err()?.into_trailers().ok());
                    this.trailers.iter_mut().for_each(|trailers| this.scrubber.needles.scrub_headers(trailers));
                    this.has_ended = true;
                    this.scrubber.release()
                }
            };
            if !out.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(out.into()))));
            }
        }
        Poll::Ready(this.trailers.take().map(|trailers| Ok(Frame::trailers(trailers))))
    }

    /// A gRPC error is a head that also ends its stream.
    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream() && self.unread.is_empty() && !self.scrubber.is_holding() && self.trailers.is_none()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn what_is_held_back_tells_nothing_of_a_value(values in ["[ab]{12}", "[ab]{12}"], guess in "[ab ]{0,11}") {
            let [one, other] = values.map(|value| Scrubber::new(&Needles::of([value.as_str()].into_iter())).push(guess.as_bytes()));
            prop_assert_eq!(one, other);
        }

        #[test]
        fn no_value_comes_out_however_a_stream_is_cut(
            value in "[ab/]{8,14}",
            fillers in prop::collection::vec("[abc]{0,9}", 1..5),
            size in 1..20_usize,
        ) {
            let needles = Needles::of([value.as_str()].into_iter());
            let text = fillers.join(&value);
            let encoded = BASE64_STANDARD_NO_PAD.encode(&text);
            for input in [text, encoded] {
                let mut scrubber = Scrubber::new(&needles);
                let mut out = Vec::from_iter(input.as_bytes().chunks(size).flat_map(|piece| scrubber.push(piece)));
                out.extend(scrubber.release());
                prop_assert_eq!(out.len(), input.len());
                prop_assert!(needles.0.iter().all(|needle| memmem::find(&out, needle).is_none()));
                prop_assert!(out.iter().zip(input.bytes()).all(|(out, given)| *out == given || *out == b'*'));
                let has_value = needles.0.iter().any(|needle| memmem::find(input.as_bytes(), needle).is_some());
                prop_assert_eq!(out.contains(&b'*'), has_value);
                prop_assert!(has_value || fillers.len() == 1);
            }
        }
    }
}
