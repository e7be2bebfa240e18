//! When a worker that can come to hold much memory gives back what it has freed.

use std::io;
use std::time::{Duration, Instant};

use palier_channel::Channel;

/// Pages that are given back and soon needed again cost a fault each. So that is done after this much work, or this long
/// without any.
const BUSY: Duration = Duration::from_millis(100);
const IDLE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Trimmer {
    worked: Duration,
}

impl Trimmer {
    /// Answers one request by `answer`, and then gives memory back if that is due. It may wait for the next request.
    pub fn answer_and_trim(&mut self, channel: &Channel, answer: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let start = Instant::now();
        answer()?;
        self.worked += start.elapsed();
        if self.worked > BUSY || !channel.is_readable_within(IDLE) {
            palier_sandbox::memory::give_back();
            self.worked = Duration::ZERO;
        }
        Ok(())
    }
}
