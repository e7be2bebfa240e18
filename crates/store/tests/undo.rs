//! What the undo store keeps, and for how long.

use std::path::Path;
use std::time::Duration;

use palier_store::Retention;
use palier_store::undo::{Destination, Error, Files, Head, Owner, Phase, Room, SetId, Undo};
use palier_types::{Batch, Delta, Entry, Hash, Stamp, State, compose};

const DAY: Duration = Duration::from_secs(24 * 3600);

fn open(dir: &Path, max_bytes: u64) -> Undo {
    open_as(dir, "test", max_bytes).unwrap()
}

fn open_as(dir: &Path, owner: &str, max_bytes: u64) -> Result<Undo, Error> {
    Undo::open(&Files::create(dir)?, owner, Retention { max_age: 30 * DAY, max_bytes })
}

/// 300 KiB that do not compress.
fn noise(seed: &str) -> Vec<u8> {
    let mut bytes = vec![0; 300 << 10];
    blake3::Hasher::new().update(seed.as_bytes()).finalize_xof().fill(&mut bytes);
    bytes
}

/// Records that the call `id` deleted a file with its own noise in it.
fn delete(undo: &Undo, id: &str) -> Result<SetId, Error> {
    delete_in(undo, "/w", id)
}

fn delete_in(undo: &Undo, workspace: &str, id: &str) -> Result<SetId, Error> {
    let set = undo.begin(&Head { id: id.into(), workspace: workspace.into(), ..Head::default() }, Phase::Writing)?;
    let deltas = vec![Delta::new(format!("{workspace}/file"), State::file(&noise(id), 0o644), State::Absent)];
    let to = Destination::new(workspace.as_ref(), Some(set), Room::Required);
    let saved = undo.save(&to, &Batch { blobs: vec![noise(id).into()], deltas, ..Batch::default() });
    undo.finish(set, Phase::Done, &[])?;
    saved.map(|_| set)
}

fn age(dir: &Path, id: &str, days: i64) {
    let sql = "UPDATE sets SET time = time - ? * 86400000000 WHERE id = ?";
    rusqlite::Connection::open(dir.join("undo.db")).unwrap().execute(sql, (days, id)).unwrap();
}

fn has(undo: &Undo, id: &str) -> bool {
    let (has_set, has_content) = (!undo.named(id).unwrap().is_empty(), undo.load(Hash::of(&noise(id))).is_ok());
    assert_eq!(has_set, has_content, "{id}");
    has_set
}

#[test]
fn what_is_too_old_is_collected_and_its_space_given_back() {
    let dir = tempfile::tempdir().unwrap();
    let undo = open(dir.path(), u64::MAX);
    for (id, days) in [("old", 31), ("recent", 29)] {
        delete(&undo, id).unwrap();
        age(dir.path(), id, days);
    }
    undo.collect().unwrap();
    assert_eq!([has(&undo, "old"), has(&undo, "recent")], [false, true]);
    assert!(dir.path().join("undo.db").metadata().unwrap().len() < 450 << 10);
}

#[test]
fn room_is_made_from_the_oldest_changes_but_not_from_todays() {
    let dir = tempfile::tempdir().unwrap();
    let undo = open(dir.path(), 1100 << 10);
    for (id, days) in [("oldest", 3), ("older", 2), ("today", 0)] {
        delete(&undo, id).unwrap();
        age(dir.path(), id, days);
    }
    delete(&undo, "fourth").unwrap();
    assert_eq!(["oldest", "older"].map(|id| has(&undo, id)), [false, true]);
    delete(&undo, "fifth").unwrap();
    assert!(matches!(delete(&undo, "sixth"), Err(Error::Full(_))));
    assert_eq!(["older", "today", "fifth", "sixth"].map(|id| has(&undo, id)), [false, true, true, false]);
}

#[test]
fn a_busy_workspace_leaves_room_for_another_and_takes_none_of_its_changes() {
    let dir = tempfile::tempdir().unwrap();
    let undo = open(dir.path(), 4 << 20);
    delete_in(&undo, "/quiet", "oldest").unwrap();
    age(dir.path(), "oldest", 9);
    delete(&undo, "own").unwrap();
    age(dir.path(), "own", 2);
    let stored = (0..20).take_while(|n| delete(&undo, &n.to_string()).is_ok()).count();
    assert_eq!(stored, 11);
    assert_eq!(["oldest", "own"].map(|id| has(&undo, id)), [true, false]);
    delete_in(&undo, "/new", "first").unwrap();
    assert!(has(&undo, "first") && has(&undo, "oldest"));
}

#[test]
fn a_small_workspace_takes_the_old_changes_of_a_larger_one() {
    let dir = tempfile::tempdir().unwrap();
    let undo = open(dir.path(), 1100 << 10);
    for (id, days) in [("a", 4), ("b", 3), ("c", 2)] {
        delete(&undo, id).unwrap();
        age(dir.path(), id, days);
    }
    delete_in(&undo, "/new", "first").unwrap();
    assert_eq!(["a", "b", "c", "first"].map(|id| has(&undo, id)), [false, true, true, true]);
}

#[test]
fn whatever_workspaces_save_the_limit_holds_and_todays_changes_stay() {
    const LIMIT: u64 = 4 << 20;
    for seed in ["a", "b", "c"] {
        let dir = tempfile::tempdir().unwrap();
        let (undo, mut todays) = (open(dir.path(), LIMIT), Vec::new());
        for (step, [workspace, days]) in noise(seed).as_chunks().0.iter().take(30).enumerate() {
            let id = format!("{seed}{step}");
            match delete_in(&undo, ["/a", "/a", "/b", "/c"][usize::from(workspace % 4)], &id) {
                Ok(_) if days % 3 == 0 => todays.push(id),
                Ok(_) => age(dir.path(), &id, i64::from(days % 20) + 2),
                Err(error) => assert!(matches!(error, Error::Full(_)) && !has(&undo, &id), "{error}"),
            }
            let sql = "SELECT sum(length(data)) FROM blobs";
            let database = rusqlite::Connection::open(dir.path().join("undo.db")).unwrap();
            assert!(database.query_row(sql, [], |row| row.get::<_, u32>(0)).unwrap() <= LIMIT as u32);
        }
        assert!(!todays.is_empty() && todays.iter().all(|id| has(&undo, id)));
    }
}

#[test]
fn only_a_change_to_the_workspace_itself_marks_a_directory_as_disguised() {
    let dir = tempfile::tempdir().unwrap();
    let (undo, workspace, modules) = (open(dir.path(), u64::MAX), Path::new("/w"), Path::new("/w/node_modules"));
    for (phase, marks) in [(Phase::Drafting, false), (Phase::Writing, true)] {
        let set = undo.begin(&Head { workspace: workspace.into(), ..Head::default() }, phase).unwrap();
        let to = Destination { workspace: workspace.into(), checkpoint: None, set: Some(set), room: Room::Required };
        let deltas = vec![Delta::new(modules, State::Absent, State::Dir { mode: 0o755 })];
        undo.save(&to, &Batch { deltas, ..Batch::default() }).unwrap();
        assert_eq!(undo.is_disguised(workspace, modules).unwrap(), marks, "{phase:?}");
    }
}

#[test]
fn a_checkpoint_that_was_collected_takes_no_more_entries() {
    let dir = tempfile::tempdir().unwrap();
    let undo = open(dir.path(), 500 << 10);
    let checkpoint = undo.checkpoint("/other".as_ref()).unwrap();
    let to = Destination { workspace: "/other".into(), checkpoint: Some(checkpoint), set: None, room: Room::Overdraft };
    let state = State::file(&noise("kept"), 0o644);
    let entries = vec![Entry { path: "/other/file".into(), state, stamp: Stamp::default(), is_settled: true }];
    let batch = Batch { blobs: vec![noise("kept").into()], entries, ..Batch::default() };
    undo.save(&to, &batch).unwrap();
    undo.collect().unwrap();
    assert_eq!(undo.entries(checkpoint, "".as_ref()).unwrap(), batch.entries);

    delete(&undo, "needs room").unwrap();
    assert!(!undo.keeps(checkpoint).unwrap() && undo.save(&to, &batch).is_err());
}

#[test]
fn a_batch_that_is_shared_among_threads_reads_back() {
    let dir = tempfile::tempdir().unwrap();
    let undo = open(dir.path(), u64::MAX);
    delete(&undo, "3").unwrap();
    let contents = Vec::from_iter((0..20).chain(0..5).map(|number| noise(&number.to_string())));
    let batch = Batch { blobs: contents.iter().cloned().map(Into::into).collect(), ..Batch::default() };
    assert!(undo.save(&Destination::new("/w".as_ref(), None, Room::Required), &batch).unwrap());
    assert!(contents.iter().all(|content| undo.load(Hash::of(content)).unwrap() == *content));
}

#[test]
fn a_daemon_is_alive_while_any_holder_of_its_lock_is() {
    let dir = tempfile::tempdir().unwrap();
    let [first, second] = [(); 2].map(|()| Owner::new(dir.path()).unwrap());
    let (name, worker) = (first.name().to_owned(), first.lock.try_clone().unwrap());
    open_as(dir.path(), &name, u64::MAX).unwrap().begin(&Head::default(), Phase::Writing).unwrap();
    drop(first);
    assert_eq!(open(dir.path(), u64::MAX).foreign().unwrap()[0].owner.as_ref(), Some(&name));
    assert!(second.is_alive(&name) && second.abandoned().unwrap().is_empty());
    drop(worker);
    assert!(!second.is_alive(&name) && second.abandoned().unwrap().len() == 1);
}

#[test]
fn a_newer_or_a_foreign_file_is_refused_and_left_as_it_is() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("undo.db");
    rusqlite::Connection::open(&file).unwrap().pragma_update(None, "user_version", 99).unwrap();
    assert!(matches!(open_as(dir.path(), "test", u64::MAX), Err(Error::Newer { found: 99, .. })));
    std::fs::write(&file, noise("not a database")).unwrap();
    assert!(open_as(dir.path(), "test", u64::MAX).is_err_and(|error| error.to_string().contains("undo.db")));
    assert_eq!(std::fs::read(&file).unwrap(), noise("not a database"));
}

#[test]
fn a_set_of_several_pages_is_narrowed_closed_and_spent_whole() {
    let dir = tempfile::tempdir().unwrap();
    let undo = open(dir.path(), 1 << 30);
    let set =
        undo.begin(&Head { id: "call".into(), workspace: "/w".into(), ..Head::default() }, Phase::Writing).unwrap();
    let made = |number: u32| {
        let new = if number.is_multiple_of(5) { State::Absent } else { State::Dir { mode: 0o755 } };
        Delta::new(format!("/w/{}/{number}", number % 2), State::Absent, new)
    };
    let all = |keeps: fn(&u32) -> bool| Vec::from_iter((0..4000).filter(keeps).map(made));
    let to = Destination::new("/w".as_ref(), Some(set), Room::Required);
    undo.save(&to, &Batch { deltas: all(|_| true), ..Batch::default() }).unwrap();

    undo.narrow(set, &all(|number| number % 7 != 0).iter().collect()).unwrap();
    undo.finish(set, Phase::Done, &[]).unwrap();
    undo.spend(&[set], None, |path| path.starts_with("/w/0")).unwrap();
    assert_eq!(undo.deltas(&[set]).unwrap().sorted(), compose(all(|number| number % 7 != 0)));
    assert_eq!(undo.unspent(&[set]).unwrap().sorted(), compose(all(|number| number % 7 != 0 && number % 2 == 1)));
}
