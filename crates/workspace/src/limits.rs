//! The stated limits of the file tools.
//!
//! Those on arguments lie well above what agents send. Those on results keep a reply under the 4 MiB that stock
//! gRPC clients accept, even as JSON.

use std::{path::Path, time::Duration};

use crate::sys::MAX_DIR_PATH_BYTES;

/// The largest file that can be written, overwritten or edited, in bytes.
pub const MAX_FILE_BYTES: usize = 32 << 20;
/// The largest file that can be uploaded, in bytes.
pub const MAX_UPLOAD_BYTES: u64 = 4 << 30;
/// The most files in one patch.
pub const MAX_PATCH_FILES: usize = 1000;
/// The most that the files which one patch changes weigh together, in bytes.
pub const MAX_PATCHED_BYTES: usize = 256 << 20;
/// The largest image or PDF that `read_file` decodes, in bytes.
pub const MAX_MEDIA_BYTES: usize = 128 << 20;
/// The most pixels in an image that `read_file` decodes.
pub const MAX_PIXELS: u64 = 128_000_000;
/// The most memory that a file worker can take, in bytes. A small PDF can ask for any amount.
pub const MAX_WORKER_BYTES: u64 = 2 << 30;
/// The longest path, in bytes.
pub const MAX_PATH_BYTES: usize = 4096;
/// The longest pattern of `grep`, in bytes.
pub const MAX_PATTERN_BYTES: usize = 64 << 10;
/// The longest glob, in bytes.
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

/// The least and the most that `max_output_bytes` can be.
pub const OUTPUT_BYTES: std::ops::RangeInclusive<u32> = 256..=8 << 20;
/// The longest side of an image that `read_file` returns, in pixels. A larger image is scaled down.
pub const MAX_IMAGE_SIDE: u32 = 2000;
/// The largest image that `read_file` returns, in bytes. A heavier one is encoded again.
pub const MAX_IMAGE_BYTES: usize = 2 << 20;
/// The most paths that `glob` returns.
pub const MAX_PATHS: usize = 500;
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
/// How long `grep` and `glob` search, and how long `read_file` looks for a line.
pub const SCAN_TIME: Duration = Duration::from_secs(30);

/// Whether a walk stops short of the directory at this absolute path.
pub(crate) fn is_too_deep(dir: &Path) -> bool {
    dir.as_os_str().len() > MAX_DIR_PATH_BYTES
}
