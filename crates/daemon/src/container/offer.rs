//! The pending set through which a container's changes are offered to the operator.

use std::collections::BTreeMap;
use std::path::PathBuf;

use palier_store::undo::{self, Destination, Head, Phase, Room, Undo};
use palier_types::{Batch, Delta, words};

use super::copy_state::CopyState;

/// What a copy state offers. Working that out can take long, so it is done before the store is locked.
pub struct Offer {
    deltas: BTreeMap<PathBuf, Delta>,
    withheld: Option<String>,
}

impl Offer {
    pub fn of(copy_state: &CopyState) -> Self {
        Self { deltas: copy_state.offer(), withheld: copy_state.withheld(None) }
    }

    /// Makes this the pending set. That is found anew each time, since the operator may have dropped it.
    pub fn publish(
        mut self,
        undo: &Undo,
        head: &Head,
        copy_state: &mut CopyState,
        trouble: Option<String>,
    ) -> undo::Result<()> {
        let set = undo.named(&head.id)?.into_iter().find(|set| set.head.id == head.id);
        let number = set.as_ref().map(|set| set.number);
        let (stored, unspent) = (undo.deltas(number.as_slice())?, undo.unspent(number.as_slice())?);
        // What was applied keeps its row, so that an undo of the apply offers it again, until it is changed further.
        let is_overtaken = |delta: &&Delta| !is_among(&unspent, delta) && self.deltas.get(&delta.path) != Some(delta);
        let overtaken: Vec<_> = stored.iter().filter(is_overtaken).collect();
        if !overtaken.is_empty() {
            overtaken.into_iter().for_each(|delta| copy_state.rebase(&delta.path, &delta.new));
            self = Self::of(copy_state);
        }
        let carried_on = |delta: &Delta| self.deltas.get(&delta.path).filter(|now| now.old == delta.old).cloned();
        let kept: Vec<_> = stored.iter().filter_map(carried_on).collect();
        let deltas: Vec<_> = self.deltas.into_values().collect();
        let notes = [self.withheld, words::lasting(&head.workspace, &deltas), trouble];
        let notes: Vec<_> = notes.into_iter().flatten().collect();

        // One that has not changed keeps its time, or a look would put it ahead of every newer preview.
        let is_current = |set: &undo::Set| set.phase == Phase::Pending && set.notes == notes && stored == deltas;
        if deltas.is_empty() && notes.is_empty() {
            number.into_iter().try_for_each(|set| undo.discard(set))?;
        } else if !set.as_ref().is_some_and(is_current) {
            let set = number.map_or_else(|| undo.begin(head, Phase::Drafting), Ok)?;
            if kept != stored {
                undo.narrow(set, &kept)?;
            }
            let fresh = deltas.into_iter().filter(|delta| !is_among(&kept, delta)).collect();
            let workspace = head.workspace.clone();
            let to = Destination { workspace, checkpoint: None, set: Some(set), room: Room::Overdraft };
            undo.save(&to, &Batch { deltas: fresh, ..Batch::default() })?;
            undo.offer(set, &notes)?;
        }
        copy_state.tidy();
        Ok(())
    }
}

fn is_among(sorted: &[Delta], delta: &Delta) -> bool {
    sorted.binary_search_by(|each| each.path.cmp(&delta.path)).is_ok()
}
