//! Closing the set of a command or a preview, with notes on what undo cannot take back.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use palier_types::{Batch, Delta, Deltas, State, Why, path_bytes, words};
use serde::{Deserialize, Serialize};

use super::{Destination, Head, Phase, Result, Room, Set, SetId, Undo};

/// The places that no checkpoint covers, and in which something happened while a command ran.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Unlisted {
    #[serde(with = "path_bytes::list")]
    pub places: Vec<PathBuf>,
    /// Whether events showed that. Otherwise these are all such places.
    pub is_certain: bool,
}

impl Unlisted {
    /// Says all that cannot be undone of a command that made `deltas`, which are sorted.
    pub fn notes(&self, workspace: &Path, deltas: &[Delta]) -> Vec<String> {
        let is_listed = |place: &PathBuf| deltas.binary_search_by(|delta| delta.path.cmp(place)).is_ok();
        let places = self.places.iter().filter(|place| !is_listed(place)).map(|place| words::path(workspace, place));
        let any = if self.is_certain { "Changes" } else { "Any changes" };
        let note = words::some_of(places).map(|list| format!("{any} in {list} are not listed, and cannot be undone."));
        words::lasting(workspace, deltas).into_iter().chain(note).collect()
    }
}

impl Undo {
    /// Closes a command's set as done, and gives its deltas and all its notes.
    pub(super) fn finish_command(
        &self,
        set: SetId,
        workspace: &Path,
        unlisted: &Unlisted,
    ) -> Result<(Deltas, Vec<String>)> {
        let notes = unlisted.notes(workspace, &self.note_moves(set, workspace)?);
        self.finish(set, Phase::Done, &notes)?;
        Ok((self.deltas(&[set])?, notes))
    }

    /// Adds a preview's `installs` to its set, and closes that as pending. Gives the set, if it changes anything.
    pub(super) fn finish_preview(
        &self,
        head: Head,
        set: Option<SetId>,
        installs: Vec<Delta>,
        mut notes: Vec<String>,
    ) -> Result<(Option<Set>, Deltas)> {
        let number = set.map_or_else(|| self.begin(&head, Phase::Drafting), Ok)?;
        let to = Destination::new(&head.workspace, Some(number), Room::Overdraft);
        self.save(&to, &Batch { deltas: installs, ..Batch::default() })?;
        // A pipe or a socket that a test has left is nothing to apply.
        let is_litter = |delta: &Delta| delta.new.left_out() == Some(Why::Special) && delta.old == State::Absent;
        let deltas: Deltas = self.deltas(&[number])?.sorted().into_iter().filter(|delta| !is_litter(delta)).collect();
        self.narrow(number, &deltas)?;
        notes.extend(words::lasting(&head.workspace, &deltas));
        self.finish(number, Phase::Pending, &notes)?;
        let set = Set { number, head, time: SystemTime::now(), phase: Phase::Pending, notes, owner: None };
        Ok(((!deltas.is_empty()).then_some(set), deltas))
    }
}
