//! The audit log, through its public interface and real files.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use palier_store::{Audit, Error, Event, Filter, Kind, Reader, Record, Retention, digest};
use rusqlite::Connection;
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

const DAY: Duration = Duration::from_secs(24 * 3600);
const AMPLE: Retention = Retention { max_age: DAY.saturating_mul(90), max_bytes: 256 << 20 };

fn open() -> (TempDir, Audit) {
    let dir = tempdir().unwrap();
    let audit = Audit::open(dir.path(), AMPLE).unwrap();
    (dir, audit)
}

fn call(subject: impl ToString) -> Event {
    Event { subject: subject.to_string(), ..Event::new(Kind::Call) }
}

fn records(dir: &Path) -> Vec<Record> {
    Reader::open(dir).unwrap().read(&Filter::default()).unwrap()
}

fn subjects(records: Vec<Record>) -> Vec<String> {
    records.into_iter().map(|record| record.event.subject).collect()
}

fn eventually(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !condition() {
        assert!(Instant::now() < deadline, "it never happened");
        thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn an_event_comes_back_whole_and_as_json() {
    let dir = tempdir().unwrap();
    let audit = Audit::open(dir.path(), Retention { max_age: Duration::MAX, ..AMPLE }).unwrap();
    let event = Event {
        time: SystemTime::UNIX_EPOCH + Duration::from_micros(1_800_000_000_000_042),
        kind: Kind::Decision,
        session: "s".into(),
        agent: "a".into(),
        workspace: "/w".into(),
        call_id: "c".into(),
        tool: "write_file".into(),
        subject: "x.txt".into(),
        outcome: "ok".into(),
        by: "human".into(),
        detail: json!({ "content": digest("abc") }),
    };
    audit.record_now(event.clone()).unwrap();
    assert_eq!(records(dir.path()), [Record { id: 1, event }]);
    let line: Value = serde_json::from_str(&records(dir.path())[0].to_json().unwrap()).unwrap();
    assert_eq!((&line["time"], &line["kind"]), (&json!("2027-01-15T08:00:00.000042Z"), &json!("decision")));
    assert_eq!(line["detail"]["content"], json!({ "blake3": blake3::hash(b"abc").to_string(), "size": 3 }));
}

#[test]
fn a_burst_keeps_its_order_and_loses_nothing() {
    let (dir, audit) = open();
    for n in 0..5000 {
        if n % 1700 == 1699 { audit.record_now(call(n)).unwrap() } else { audit.record(call(n)) }
    }
    drop(audit);
    assert_eq!(subjects(records(dir.path())), Vec::from_iter((0..5000).map(|n| n.to_string())));
}

#[test]
fn a_follower_sees_a_log_that_did_not_exist_and_events_that_nobody_flushed() {
    let dir = tempdir().unwrap();
    let reader = Reader::open(dir.path()).unwrap();
    assert_eq!(reader.last_id().unwrap(), 0);
    let audit = Audit::open(dir.path(), AMPLE).unwrap();
    audit.record(call("first"));
    eventually(|| reader.last_id().unwrap() == 1);
    audit.record(call("second"));
    audit.flush().unwrap();
    assert_eq!(subjects(reader.after(1, &Filter::default()).unwrap()), ["second"]);
}

#[test]
fn filters_narrow() {
    let (dir, audit) = open();
    let now = SystemTime::now();
    audit.record(Event { session: "abc".into(), agent: "x".into(), time: now - DAY, ..call(1) });
    audit.record(Event { session: "abd".into(), outcome: "denied".into(), call_id: "c".into(), ..call(2) });
    audit.record(Event { session: "zab".into(), agent: "x".into(), workspace: "/w".into(), ..call(3) });
    drop(audit);
    let read = |filter| subjects(Reader::open(dir.path()).unwrap().read(&filter).unwrap()).join("");
    let all = Filter::default;
    assert_eq!(read(Filter { session: Some("ab".into()), ..all() }), "12");
    assert_eq!(read(Filter { session: Some("%".into()), ..all() }), "");
    assert_eq!(read(Filter { agent: Some("x".into()), ..all() }), "13");
    assert_eq!(read(Filter { workspace: Some("/w".into()), ..all() }), "3");
    assert_eq!(read(Filter { outcome: Some("denied".into()), ..all() }), "2");
    assert_eq!(read(Filter { call_id: Some("c".into()), ..all() }), "2");
    assert_eq!(read(Filter { since: Some(now), ..all() }), "23");
    assert_eq!(read(Filter { until: Some(now), ..all() }), "1");
    assert_eq!(read(Filter { last: Some(2), ..all() }), "23");
    assert_eq!(read(Filter { last: Some(1), session: Some("ab".into()), ..all() }), "2");
}

#[test]
fn only_the_owner_can_read_the_files() {
    let dir = tempdir().unwrap();
    fs::set_permissions(dir.path(), fs::Permissions::from_mode(0o755)).unwrap();
    let _audit = Audit::open(dir.path(), AMPLE).unwrap();
    let mode = |name| fs::metadata(dir.path().join(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!([".", "audit.db", "audit.db-wal", "audit.db-shm"].map(mode), [0o700, 0o600, 0o600, 0o600]);
}

#[test]
fn a_newer_schema_is_refused_and_left_alone() {
    let (dir, audit) = open();
    drop(audit);
    let path = dir.path().join("audit.db");
    Connection::open(&path).unwrap().pragma_update(None, "user_version", 2).unwrap();
    let before = fs::read(&path).unwrap();
    let error = Audit::open(dir.path(), AMPLE).err().unwrap();
    assert!(error.to_string().contains("schema version 2"), "{error}");
    assert!(matches!(Reader::open(dir.path()), Err(Error::Newer { found: 2, .. })));
    assert_eq!(fs::read(&path).unwrap(), before);
}

#[test]
fn a_removed_store_fails_the_commit() {
    for name in ["audit.db", "audit.db-wal"] {
        let (dir, audit) = open();
        audit.record_now(call("before")).unwrap();
        fs::remove_file(dir.path().join(name)).unwrap();
        assert!(matches!(audit.record_now(call("after")), Err(Error::Gone(_))), "{name}");
    }
}

#[test]
fn a_locked_store_fails_the_commit_and_later_accounts_for_what_it_missed() {
    let (dir, audit) = open();
    let other = Connection::open(dir.path().join("audit.db")).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert!(matches!(audit.record_now(call("refused")), Err(Error::Database(_))));
    (0..1100).for_each(|n| audit.record(call(n)));
    assert!(audit.flush().is_err());
    other.execute_batch("ROLLBACK").unwrap();
    audit.record_now(call("again")).unwrap();

    let all = records(dir.path());
    let [.., kept, loss, again] = &all[..] else { panic!("{all:?}") };
    assert_eq!((all.len(), &*kept.event.subject, &*again.event.subject), (1026, "1023", "again"));
    assert_eq!((&*loss.event.outcome, &loss.event.detail), ("lost", &json!({ "count": 76 })));
}

#[test]
fn old_events_go_at_open_and_their_ids_are_not_used_again() {
    let (dir, audit) = open();
    (0..200).for_each(|n| audit.record(Event { time: SystemTime::now() - 3 * DAY, ..call(n) }));
    drop(audit);
    assert_eq!(records(dir.path()).len(), 200);
    let audit = Audit::open(dir.path(), Retention { max_age: 2 * DAY, ..AMPLE }).unwrap();
    audit.record_now(call("new")).unwrap();
    assert_eq!(Vec::from_iter(records(dir.path()).iter().map(|record| record.id)), [201]);
}

#[test]
fn the_oldest_events_go_while_the_log_outgrows_its_size() {
    let dir = tempdir().unwrap();
    let audit = Audit::open(dir.path(), Retention { max_bytes: 1 << 20, ..AMPLE }).unwrap();
    (0..4000).for_each(|n| audit.record_now(call(format!("{n:01000}"))).unwrap());
    eventually(|| {
        audit.record_now(call("newest")).unwrap();
        records(dir.path())[0].id > 3000
    });
    assert!(records(dir.path()).len() > 400);
    eventually(|| {
        audit.record_now(call("newest")).unwrap();
        fs::metadata(dir.path().join("audit.db-wal")).unwrap().len() <= 16 << 20
    });
}

#[test]
fn long_text_keeps_both_ends_and_says_what_is_missing() {
    let (dir, audit) = open();
    let padded = format!("echo {}; rm -r src", "é".repeat(1 << 20));
    audit.record_now(Event { detail: json!({ "reason": padded }), ..call(&padded) }).unwrap();
    let Event { subject, detail, .. } = records(dir.path()).remove(0).event;
    assert!(subject.len() < 9000 && subject.starts_with("echo é") && subject.ends_with("é; rm -r src"));
    assert!(subject.contains(&format!("bytes left out; blake3 of the whole {}]", blake3::hash(padded.as_bytes()))));
    assert!(detail["truncated"].as_str().unwrap().len() < 9000);
}

#[test]
fn text_cannot_act_on_a_terminal() {
    let text = "a\r\n\x1b[2K\u{9b}\u{202e}\u{200b}\u{e0041}\\n 'é' \"e\u{301}\" 日本";
    assert_eq!(
        palier_types::escape::quoted(text),
        "\"a\\r\\n\\u{1b}[2K\\u{9b}\\u{202e}\\u{200b}\\u{e0041}\\\\n 'é' \\\"e\u{301}\\\" 日本\""
    );
    let line = Record { id: 1, event: call(text) }.to_json().unwrap();
    assert!(!line.contains(['\r', '\n', '\x1b', '\u{9b}', '\u{202e}', '\u{200b}', '\u{e0041}']), "{line}");
    assert_eq!(serde_json::from_str::<Value>(&line).unwrap()["subject"], text);
}

#[test]
fn a_reader_has_every_event_that_any_writer_recorded_before_it_opened() {
    let (dir, first) = open();
    let (second, is_over) = (Audit::open(dir.path(), AMPLE).unwrap(), AtomicBool::new(false));
    thread::scope(|scope| {
        // A writer whose queue is never empty must not keep a reader waiting.
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                second.record(call("noise"));
                thread::sleep(Duration::from_millis(1));
            }
        });
        let seen = (0..20).filter(|n| {
            [&first, &second][n % 2].record(Event { call_id: n.to_string(), ..call(n) });
            let (reader, filter) =
                (Reader::open(dir.path()), Filter { call_id: Some(n.to_string()), ..Filter::default() });
            reader.is_ok_and(|reader| reader.is_complete && reader.read(&filter).is_ok_and(|found| found.len() == 1))
        });
        let seen = seen.count();
        is_over.store(true, Ordering::Relaxed);
        assert_eq!(seen, 20);
    });
}
