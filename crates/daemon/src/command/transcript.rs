//! The latest output of a job, for clients that follow it.

use std::collections::VecDeque;

use palier_api::v1::{FollowJobResponse, follow_job_response::Kind};

use crate::limits::TRANSCRIPT_BYTES;

/// The most bytes in one message.
const PIECE_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Stdout,
    Stderr,
}

/// Both streams, in the order in which they were read.
#[derive(Default)]
pub struct Transcript {
    /// How many bytes came before those that are kept.
    forgotten: u64,
    bytes: VecDeque<(Source, u8)>,
}

impl Transcript {
    pub fn push(&mut self, source: Source, bytes: &[u8]) {
        self.bytes.extend(bytes.iter().map(|byte| (source, *byte)));
        let excess = self.bytes.len().saturating_sub(TRANSCRIPT_BYTES);
        self.bytes.drain(..excess);
        self.forgotten += excess as u64;
    }

    /// How many bytes there have been.
    pub fn length(&self) -> u64 {
        self.forgotten + self.bytes.len() as u64
    }

    /// The next bytes of one stream from `offset` on, or from the oldest that is kept. Moves `offset` past them.
    pub fn next(&self, offset: &mut u64) -> Option<FollowJobResponse> {
        let start = self.forgotten.max(*offset);
        let index = usize::try_from(start - self.forgotten).ok()?;
        let (source, _) = self.bytes.get(index)?;
        let run = self.bytes.range(index..).take_while(|(other, _)| other == source).take(PIECE_BYTES);
        let bytes = Vec::from_iter(run.map(|(_, byte)| *byte));
        *offset = start + bytes.len() as u64;
        let kind = if *source == Source::Stdout { Kind::Stdout(bytes) } else { Kind::Stderr(bytes) };
        Some(FollowJobResponse { kind: Some(kind), offset: start })
    }
}
