//! The stated limits of the file tools.
//!
//! Those on arguments lie well above what agents send. Those on results keep a reply under the 4 MiB that stock
//! gRPC clients accept, even as JSON.

use std::{path::Path, time::Duration};

use crate::sys::MAX_DIR_PATH_BYTES;

/// The largest file that can be written, overwritten or edited, in bytes.
pub const MAX_FILE_BYTES: usize = 32 << 20;
/// The longest path, in bytes.
pub const MAX_PATH_BYTES: usize = 4096;
/// The longest pattern of `grep`, in bytes.
pub const MAX_PATTERN_BYTES: usize = 64 << 10;
/// The longest glob of `grep`, in bytes.
pub const MAX_GLOB_BYTES: usize = 4096;
/// The most lines of context on each side of a match.
pub const MAX_CONTEXT: u32 = 100;
/// The highest `max_matches`.
pub const MAX_MATCHES: u32 = 100_000;
/// The most levels that `list_dir` lists.
pub const MAX_DEPTH: u32 = 100;

/// The lines in a page of `read_file`, unless the call says otherwise.
pub const DEFAULT_LINES: u64 = 2000;
/// The matches of `grep`, unless the call says otherwise.
pub const DEFAULT_MATCHES: u32 = 100;

/// The most text in a page of `read_file`, in bytes.
pub const MAX_PAGE_BYTES: usize = 256 << 10;
/// The most that the matches of `grep` or the entries of `list_dir` weigh together, in bytes.
pub const MAX_RESULT_BYTES: usize = 1 << 20;
/// The most entries that `list_dir` returns.
pub const MAX_ENTRIES: usize = 10_000;
/// The most that `grep` returns of one line, in bytes.
pub const MAX_WINDOW_BYTES: usize = 500;
/// The longest line that `grep` can search, in bytes.
pub const MAX_LINE_BYTES: usize = 64 << 20;
/// The most that `edit_file` returns of its diff, in bytes. The diff of a plan is never cut.
pub const MAX_DIFF_BYTES: usize = 64 << 10;

/// The most entries that one delete or move covers.
pub const MAX_TREE_ENTRIES: usize = 1_000_000;
/// How deep any walk goes. Each level holds a descriptor.
pub const MAX_TREE_DEPTH: usize = MAX_DIR_PATH_BYTES / 2;

/// How long a write waits for another writer's lock.
pub const LOCK_WAIT: Duration = Duration::from_secs(5);
/// How long `grep` searches, and how long `read_file` looks for a line.
pub const SCAN_TIME: Duration = Duration::from_secs(30);

/// Whether a walk stops short of the directory at this absolute path.
pub(crate) fn is_too_deep(dir: &Path) -> bool {
    dir.as_os_str().len() > MAX_DIR_PATH_BYTES
}
