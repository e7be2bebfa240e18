//! Ids and times, as the API spells them.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

/// What an id stands for, and the letter that it starts with.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Kind {
    Session = b's',
    Call = b'c',
    Job = b'j',
    Prompt = b'p',
    /// One that ends with its session.
    Grant = b'g',
    Undo = b'u',
    Apply = b'a',
    Held = b'h',
    Rescan = b'r',
    /// The set that keeps the contents of a container's copy.
    Mirror = b'm',
    /// A temporary directory of Palier's.
    Scratch = b't',
}

/// A new id: the letter of its `kind`, then 64 bits that differ from run to run, so that ids stay unique in the log across restarts.
pub fn new(kind: Kind) -> String {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    static NEXT: AtomicU64 = AtomicU64::new(0);
    format!("{}{:016x}", char::from(kind as u8), KEY.hash_one(NEXT.fetch_add(1, Ordering::Relaxed)))
}

/// Milliseconds since 1970.
pub fn epoch_ms(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
}
