//! A command's output, kept within bounds: its head, its tail, and a count of what fell between.

use std::collections::VecDeque;

use crate::limits::{OUTPUT_END_BYTES, SAVED_OUTPUT_BYTES};

/// How much of a command's output its result has room for.
#[derive(Clone, Copy, Default)]
pub struct OutputLimit {
    /// For both streams together. Without it, each has twice [`OUTPUT_END_BYTES`].
    pub bytes: Option<usize>,
    /// Whether a stream that is cut short is also wanted whole, as far as [`SAVED_OUTPUT_BYTES`].
    pub is_saved: bool,
}

impl OutputLimit {
    /// The room for two streams of these lengths. Each has half, and what the other leaves of its own.
    pub fn share(self, [first, second]: [usize; 2]) -> [usize; 2] {
        let Some(bytes) = self.bytes else { return [2 * OUTPUT_END_BYTES; 2] };
        let second = second.min((bytes / 2).max(bytes.saturating_sub(first)));
        [bytes - second, second]
    }
}

/// What one stream has printed since it was last taken.
pub struct Capture {
    /// How much is kept of each end.
    end: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    dropped: u64,
}

impl Capture {
    pub fn new(limit: OutputLimit) -> Self {
        let most = if limit.is_saved { SAVED_OUTPUT_BYTES } else { limit.bytes.unwrap_or(2 * OUTPUT_END_BYTES) };
        Self { end: most.div_ceil(2), head: Vec::new(), tail: VecDeque::new(), dropped: 0 }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let (head, rest) = bytes.split_at(bytes.len().min(self.end - self.head.len()));
        self.head.extend_from_slice(head);
        self.tail.extend(rest);
        let excess = self.tail.len().saturating_sub(self.end);
        self.tail.drain(..excess);
        self.dropped += excess as u64;
    }

    /// Takes what it has so far. While `running`, half a character waits for the rest.
    pub fn take(&mut self, running: bool) -> Printed {
        let mut bytes = std::mem::take(&mut self.head);
        let gap = bytes.len();
        bytes.extend(std::mem::take(&mut self.tail));
        if running {
            self.head = bytes.split_off(bytes.len() - unfinished(&bytes));
        }
        Printed { bytes, gap, dropped: std::mem::take(&mut self.dropped) }
    }
}

/// A stream's head and tail.
pub struct Printed {
    pub bytes: Vec<u8>,
    /// Where the head ends, and how many bytes fell between it and the tail.
    gap: usize,
    dropped: u64,
}

impl Printed {
    /// The text of at most `most` of its bytes, and how many were dropped from it.
    pub fn text(&self, most: usize) -> (String, u64) {
        let Self { bytes, gap, dropped } = self;
        if bytes.len() <= most && *dropped == 0 {
            return (String::from_utf8_lossy(bytes).into_owned(), 0);
        }
        let (head, tail) = if *dropped > 0 { bytes.split_at(*gap) } else { (&bytes[..], &bytes[..]) };
        let (head, tail) = (&head[..head.len().min(most / 2)], &tail[tail.len().saturating_sub(most / 2)..]);
        // The cuts fell wherever they fell. The pieces of a character on either side go with what was dropped.
        let head = &head[..head.len() - unfinished(head)];
        let tail = &tail[tail.iter().take(3).take_while(|byte| is_continuation(**byte)).count()..];
        let dropped = dropped + (bytes.len() - head.len() - tail.len()) as u64;
        let [head, tail] = [head, tail].map(String::from_utf8_lossy);
        (format!("{head}\n[... {dropped} bytes dropped ...]\n{tail}"), dropped)
    }
}

fn is_continuation(byte: u8) -> bool {
    byte & 0xc0 == 0x80
}

/// How many bytes at the end are the start of a character that is not finished.
fn unfinished(bytes: &[u8]) -> usize {
    let is_start = |length: &usize| {
        let error = std::str::from_utf8(&bytes[bytes.len() - length..]).err();
        error.is_some_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
    };
    (1..=bytes.len().min(3)).find(is_start).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config {
            rng_seed: RngSeed::Fixed(1), cases: 48, failure_persistence: None, ..Config::default()
        })]

        #[test]
        fn every_byte_is_kept_or_counted_and_no_character_is_broken(
            unit in "[aé€😀]{1,5}", copies in 0usize..60_000, step in 1usize..70_000,
            bytes in prop::option::of(256usize..300_000), is_saved: bool, other in 0usize..200_000,
        ) {
            let (text, limit) = (unit.repeat(copies), OutputLimit { bytes, is_saved });
            let mut capture = Capture::new(limit);
            text.as_bytes().chunks(step).for_each(|piece| capture.push(piece));
            let printed = capture.take(false);
            let [room, others] = limit.share([printed.bytes.len(), other]);
            prop_assert!(bytes.is_none_or(|bytes| room + others == bytes && others >= other.min(bytes / 2)));
            prop_assert!(!is_saved || printed.text(usize::MAX).0 == text);
            let (kept, dropped) = printed.text(room);
            let (head, tail) =
                kept.split_once(&format!("\n[... {dropped} bytes dropped ...]\n")).unwrap_or((&kept, ""));
            prop_assert!(text.starts_with(head) && text.ends_with(tail));
            prop_assert_eq!(head.len() + tail.len() + dropped as usize, text.len());
            prop_assert!(head.len() + tail.len() <= room);
        }

        #[test]
        fn polling_a_job_never_splits_a_character(text in "[aé€😀]{0,40}", step in 1usize..6) {
            let mut capture = Capture::new(OutputLimit::default());
            let mut seen = String::new();
            for piece in text.as_bytes().chunks(step) {
                capture.push(piece);
                seen += &capture.take(true).text(usize::MAX).0;
            }
            prop_assert_eq!(seen + &capture.take(false).text(usize::MAX).0, text);
        }
    }
}
