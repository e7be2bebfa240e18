//! A command's output, kept within bounds: its head, its tail, and a count of what fell between.

use std::collections::VecDeque;

use crate::limits::OUTPUT_END_BYTES;

/// What one stream has printed since it was last taken.
#[derive(Default)]
pub struct Capture {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    dropped: u64,
}

impl Capture {
    pub fn push(&mut self, bytes: &[u8]) {
        let (head, rest) = bytes.split_at(bytes.len().min(OUTPUT_END_BYTES - self.head.len()));
        self.head.extend_from_slice(head);
        self.tail.extend(rest);
        let excess = self.tail.len().saturating_sub(OUTPUT_END_BYTES);
        self.tail.drain(..excess);
        self.dropped += excess as u64;
    }

    /// The text so far, and how many bytes were dropped from it. While `running`, half a character waits for the rest.
    pub fn take(&mut self, running: bool) -> (String, u64) {
        let Self { mut head, tail, mut dropped } = std::mem::take(self);
        let mut tail = Vec::from(tail);
        if dropped > 0 {
            // The cuts fell wherever they fell. The pieces of a character on either side go with what was dropped.
            let pieces = (unfinished(&head), tail.iter().take(3).take_while(|byte| is_continuation(**byte)).count());
            head.truncate(head.len() - pieces.0);
            tail.drain(..pieces.1);
            dropped += (pieces.0 + pieces.1) as u64;
            head.extend_from_slice(format!("\n[... {dropped} bytes dropped ...]\n").as_bytes());
        }
        head.append(&mut tail);
        if running {
            self.head = head.split_off(head.len() - unfinished(&head));
        }
        (String::from_utf8_lossy(&head).into_owned(), dropped)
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
        ) {
            let text = unit.repeat(copies);
            let mut capture = Capture::default();
            text.as_bytes().chunks(step).for_each(|piece| capture.push(piece));
            let (kept, dropped) = capture.take(false);
            let (head, tail) =
                kept.split_once(&format!("\n[... {dropped} bytes dropped ...]\n")).unwrap_or((&kept, ""));
            prop_assert!(text.starts_with(head) && text.ends_with(tail));
            prop_assert_eq!(head.len() + tail.len() + dropped as usize, text.len());
            prop_assert!(head.len() + tail.len() <= 2 * OUTPUT_END_BYTES);
        }

        #[test]
        fn polling_a_job_never_splits_a_character(text in "[aé€😀]{0,40}", step in 1usize..6) {
            let mut capture = Capture::default();
            let mut seen = String::new();
            for piece in text.as_bytes().chunks(step) {
                capture.push(piece);
                seen += &capture.take(true).0;
            }
            prop_assert_eq!(seen + &capture.take(false).0, text);
        }
    }
}
