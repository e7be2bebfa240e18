//! The pending set through which a container's changes are offered to the operator.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use palier_store::undo::{Destination, Head, Phase, Request as Ask, Room};
use palier_types::{Batch, Delta, words};
use tokio::sync::OwnedMutexGuard;

use super::copy_state::CopyState;
use crate::store::Store;
use crate::task::unblock;

/// Brings the pending set up to date with `state`. The set is found anew each time, since the operator may have dropped
/// it. `trouble` is a note on why it may be incomplete.
pub async fn publish(
    store: Store,
    head: Head,
    mut state: OwnedMutexGuard<CopyState>,
    trouble: Option<String>,
) -> io::Result<()> {
    let set =
        store.ask(|reply| Ask::Named(head.id.clone(), reply)).await?.into_iter().find(|set| set.head.id == head.id);
    let number = set.as_ref().map(|set| set.number);
    let stored = store.ask(|reply| Ask::Deltas(Vec::from_iter(number), reply)).await?.sorted();
    let unspent = store.ask(|reply| Ask::Unspent(Vec::from_iter(number), reply)).await?.sorted();
    let compare = move || {
        let offer = rebased_offer(&mut state, &stored, &unspent);
        let carried_on = |delta: &Delta| offer.get(&delta.path).filter(|now| now.old == delta.old).cloned();
        let kept: Vec<_> = stored.iter().filter_map(carried_on).collect();
        (state.withheld(None), Vec::from_iter(offer.into_values()), kept, stored, state)
    };
    let (withheld, deltas, kept, stored, mut state) = unblock(compare).await;
    let notes = Vec::from_iter([withheld, words::lasting(&head.workspace, &deltas), trouble].into_iter().flatten());

    // One that has not changed keeps its time, or a look would put it ahead of every newer preview.
    let is_current = set.is_some_and(|set| set.phase == Phase::Pending && set.notes == notes && stored == deltas);
    if deltas.is_empty() && notes.is_empty() {
        number.into_iter().for_each(|set| store.tell(|reply| Ask::Discard(set, reply)));
    } else if !is_current {
        let set = match number {
            Some(set) => set,
            None => store.ask(|reply| Ask::Begin(head.clone(), Phase::Drafting, reply)).await?,
        };
        let fresh = deltas.into_iter().filter(|delta| !is_among(&kept, delta)).collect();
        if kept != stored {
            store.ask(|reply| Ask::Narrow(set, kept.iter().collect(), reply)).await?;
        }
        let to = Destination::new(&head.workspace, Some(set), Room::Overdraft);
        store.ask(|reply| Ask::Save(None, to, Batch { deltas: fresh, ..Batch::default() }, reply)).await?;
        store.ask(|reply| Ask::Offer(set, notes, reply)).await?;
    }
    unblock(move || state.tidy()).await;
    Ok(())
}

/// What `state` offers. A change that was applied stays on offer, so that undoing the apply brings it back. Once the
/// container changes that path further, the applied content is what the new change starts from.
fn rebased_offer(state: &mut CopyState, stored: &[Delta], unspent: &[Delta]) -> BTreeMap<PathBuf, Delta> {
    let offer = state.offer();
    let is_overtaken = |delta: &&Delta| !is_among(unspent, delta) && offer.get(&delta.path) != Some(delta);
    let overtaken: Vec<_> = stored.iter().filter(is_overtaken).collect();
    overtaken.iter().for_each(|delta| state.rebase(&delta.path, &delta.new));
    if overtaken.is_empty() { offer } else { state.offer() }
}

fn is_among(sorted: &[Delta], delta: &Delta) -> bool {
    sorted.binary_search_by(|each| each.path.cmp(&delta.path)).is_ok()
}
