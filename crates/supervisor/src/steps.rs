//! When a step of a wrapped program's changes ends. An agent changes files in bursts, and thinks in between.

use std::time::{Duration, Instant};

/// A step ends once nothing has been changed for this long.
const PAUSE: Duration = Duration::from_secs(1);
/// A step that is this old ends at a shorter pause, or a server that keeps writing would make all the rest one step.
const LONG: Duration = Duration::from_secs(60);
const SHORT_PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Steps {
    /// When the first and the latest change of the current step were made.
    changes: Option<(Instant, Instant)>,
}

impl Steps {
    /// Notes a change, and says whether it begins a step.
    pub fn note_change(&mut self) -> bool {
        let (now, earlier) = (Instant::now(), self.changes);
        self.changes = Some((earlier.map_or(now, |(first, _)| first), now));
        earlier.is_none()
    }

    /// When the current step ends, unless there is another change by then.
    pub fn end(&self) -> Option<Instant> {
        self.changes.map(|(first, latest)| latest + if latest - first < LONG { PAUSE } else { SHORT_PAUSE })
    }

    /// Says whether the current step has ended by now, and forgets it if so.
    pub fn take_ended(&mut self) -> bool {
        let has_ended = self.end().is_some_and(|end| end <= Instant::now());
        self.changes.take_if(|_| has_ended).is_some()
    }
}
