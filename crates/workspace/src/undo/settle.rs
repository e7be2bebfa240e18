//! Tidying up after a write, an undo or an apply that was cut off.

use std::io;

use palier_types::{Delta, State, UndoStore};

use super::{
    Order, Purpose, StateReader,
    moves::marks_at,
    opener::PathOpener,
    replay::{Writer, draft_name, remove},
    state_reader::At,
};
use crate::{Workspace, modes::OWNER, sys::Kind};

/// A write is cut off between two pages, and a power cut loses whole sectors.
const SECTOR: usize = 512;

/// Given what the change `id` meant to do, leaves each path wholly old or wholly new, and says what was done.
///
/// A file is written only if it holds nothing but parts of its old and its new content, each in its place. Anything
/// else is a later edit.
pub fn settle(workspace: &Workspace, store: &dyn UndoStore, id: &str, intended: Vec<Delta>) -> io::Result<Vec<Delta>> {
    let notable = workspace.notable_entries();
    let opener = PathOpener::new(StateReader::new(workspace, &notable, store), None);
    let order = Order {
        id: id.to_owned(),
        deltas: Default::default(),
        paths: Vec::new(),
        purpose: Purpose::Undo,
        force: false,
        dry_run: false,
    };
    let mut writer =
        Writer { opener, order: &order, contents: Default::default(), syncs_each: true, moved_aside: Vec::new() };
    intended.iter().try_for_each(|delta| writer.settle_move(delta, &intended))?;
    let mut done = Vec::new();
    for delta in intended {
        let Ok(dir) = writer.opener.parent(&delta.path) else {
            done.extend((delta.old != State::Absent).then_some(delta));
            continue;
        };
        let at = At::new(&dir, &delta.path);
        clear_draft(&mut writer, at, &delta)?;
        let (_, mut seen) = writer.opener.look(&delta.path)?;
        // A directory is kept open to its owner until the end of a replay.
        let was_opened_from = |state: &&State| match (state, &seen.state) {
            (State::Dir { mode }, State::Dir { mode: now }) => mode | OWNER == *now,
            _ => false,
        };
        if let Some(state @ State::Dir { mode }) = [&delta.old, &delta.new].into_iter().find(was_opened_from) {
            writer.opener.modes.set_at_last(&delta.path, *mode)?;
            seen.state = state.clone();
        }
        let marks = delta.old.mark().and_then(|_| marks_at(&mut writer.opener, &delta.path));
        match (&delta.old, &seen.state, &delta.new) {
            (old, now, _) if now.is_like(old) => {}
            (State::LeftOut { mark, .. }, ..) if marks.is_some_and(|(_, marks)| marks.contains(mark)) => {}
            (_, State::Dir { .. } | State::File { .. }, State::LeftOut { mark: [1..=u64::MAX, ..], .. }) => {
                done.push(delta)
            }
            // The mode of a new file is only guessed beforehand.
            (_, now, new) if now.blob() == new.blob() && now.is_dir() == new.is_dir() && now.left_out().is_none() => {
                done.push(Delta { new: seen.state, ..delta });
            }
            (State::Absent, State::File { .. }, State::File { hash, .. })
                if is_torn(None, &seen.content.clone().unwrap_or_default(), &store.load(*hash)?) =>
            {
                remove(at.dir, at.name)?;
            }
            (State::File { hash: old, mode, .. }, State::File { hash: now, .. }, State::File { hash: new, .. })
                if is_torn(Some(&store.load(*old)?), &seen.content.unwrap_or_default(), &store.load(*new)?) =>
            {
                writer.rewrite(at, *now, *old, *mode)?;
            }
            _ => done.push(delta),
        }
    }
    Ok(done)
}

/// A draft holds a part of the new content, or the old one, or what an editor had just saved, which is kept.
fn clear_draft(writer: &mut Writer, at: At, delta: &Delta) -> io::Result<()> {
    let name = draft_name(&writer.order.id, at.path);
    let draft = At { name: &name, ..at };
    let Some(stat) = draft.stat() else { return Ok(()) };
    let seen = writer.opener.state_reader.see(draft, &stat);
    let is_ours = stat.kind != Kind::File
        || seen.state.blob().is_some() && seen.state.blob() == delta.old.blob()
        || match (&seen.content, delta.new.blob()) {
            (Some(content), Some(new)) => {
                let new = writer.opener.state_reader.store.load(new)?;
                new.starts_with(content) || is_torn(None, content, &new)
            }
            _ => false,
        };
    if is_ours && remove(at.dir, &name).is_ok() { Ok(()) } else { writer.move_aside(draft, &seen.state) }
}

/// Whether `now` is what writing `new` in place of `old` leaves when it is cut off.
///
/// After a power cut, a file can have its name before its length, and its length before its sectors, which read as zeros.
fn is_torn(old: Option<&[u8]>, now: &[u8], new: &[u8]) -> bool {
    let before = old.unwrap_or_default();
    let is_cut_short = now.len().is_multiple_of(SECTOR) && now.len() < new.len();
    let has_length = now.len() == before.len() || now.len() == new.len() || is_cut_short;
    // Someone who has only shortened the old content has made an edit.
    let is_shortened = !now.is_empty() && now.len() < before.len() && before.starts_with(now) && !new.starts_with(now);
    has_length
        && !is_shortened
        && now.chunks(SECTOR).zip((0..).step_by(SECTOR)).all(|(sector, start)| {
            let bytes = || sector.iter().zip(start..);
            bytes().all(|(byte, at)| before.get(at).unwrap_or(&0) == byte)
                || bytes().all(|(byte, at)| new.get(at).or(before.get(at)) == Some(byte))
                || sector.iter().all(|byte| *byte == 0)
        })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_write_that_is_cut_off_is_told_from_a_later_edit(
            (old, new) in (0..3000usize, 1..3000usize),
            sectors in 0..7usize,
            edited in any::<prop::sample::Index>(),
        ) {
            let (old, new) = (vec![b'o'; old], vec![b'n'; new]);
            let written = new.len().min(sectors * SECTOR);
            let mut now = [&new[..written], old.get(written..).unwrap_or_default()].concat();
            prop_assert!(is_torn(Some(&old), &now, &new));
            prop_assert!(!is_torn(Some(&old), &[&now[..], b"appended"].concat(), &new));
            if !now.is_empty() {
                *edited.get_mut(&mut now) = b'e';
                prop_assert!(!is_torn(Some(&old), &now, &new));
            }
        }

        #[test]
        fn so_is_a_new_file_whose_sectors_have_not_reached_the_disk(
            (old, new) in (0..3000usize, 1..3000usize),
            (sectors, written) in (0..7usize, 0..7usize),
        ) {
            let (old, new) = (vec![b'o'; old], vec![b'n'; new]);
            let mut now = new[..new.len().min(written * SECTOR)].to_vec();
            now.resize(new.len().min(sectors * SECTOR), 0);
            prop_assert!(is_torn(Some(&old), &now, &new) && is_torn(None, &now, &new));
            prop_assert!(old.len() <= SECTOR || !is_torn(Some(&old), &old[..SECTOR], &new));
        }
    }
}
