//! The daemon's limits. `docs/limits.md` states them.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Open sessions.
pub const SESSIONS: usize = 512;
/// Subagents of subagents.
pub const SUBAGENT_DEPTH: usize = 16;
/// Calls in flight in one session.
pub const CALLS: usize = 256;
/// File workers of one session. More calls than that take turns.
pub const FILE_WORKERS: usize = 4;
/// Uploads that one session takes at once. More wait their turn.
pub const UPLOADS: usize = 4;
/// Jobs that one session keeps. Ended ones make room for new ones.
pub const JOBS: usize = 32;
/// Bytes in a client's environment.
pub const ENVIRONMENT_BYTES: usize = 1 << 20;
/// Bytes in a command.
pub const COMMAND_BYTES: usize = 1 << 20;
/// Bytes in a command's `stdin`. A prompt shows it whole, and stock gRPC clients take messages of 4 MiB.
pub const STDIN_BYTES: usize = 2 << 20;
/// Bytes in a command's `env`. A prompt shows it whole.
pub const ENV_BYTES: usize = 64 << 10;
/// Bytes that one `job_input` types, with any unfinished line before them.
pub const TYPED_BYTES: usize = 64 << 10;
/// Bytes of a diff that a prompt shows.
pub const PROMPT_DIFF_BYTES: usize = 3 << 20;
/// Bytes of the diff of a change set. With its paths, it too must fit in a message of 4 MiB.
pub const DIFF_BYTES: usize = 2 << 20;
/// Bytes of a patch, which is never cut short.
pub const PATCH_BYTES: usize = 128 << 20;
/// Files of which a session remembers the version that it last saw.
pub const SEEN_FILES: usize = 4096;
/// Paths that a command's result lists.
pub const RESULT_CHANGES: usize = 1000;
/// Paths that a diff, an undo or an apply lists.
pub const SHOWN_CHANGES: usize = 10_000;
/// Change sets in one list.
pub const LISTED_SETS: u32 = 5000;
/// Seconds for a command, unless it says otherwise.
pub const DEFAULT_TIMEOUT_SECONDS: u32 = 120;
/// Seconds that a command or a wait can ask for.
pub const TIMEOUT_SECONDS: u32 = 7 * 24 * 3600;
/// Bytes that a result keeps of each end of each output stream, unless its call says otherwise.
pub const OUTPUT_END_BYTES: usize = 64 << 10;
/// Bytes of one stream that are saved to a file when a result has no room for them.
pub const SAVED_OUTPUT_BYTES: usize = 8 << 20;
/// Bytes of a job's latest output that a client can follow.
pub const TRANSCRIPT_BYTES: usize = 1 << 20;
/// Ports that one session can publish.
pub const PUBLISHED_PORTS: usize = 64;
/// Connections that one published port carries at once. More wait their turn.
pub const PORT_CONNECTIONS: usize = 256;
/// Questions in one call.
pub const QUESTIONS: usize = 16;
/// Bytes in a question, an option, an answer or a reason.
pub const TEXT_BYTES: usize = 16 << 10;
/// Bytes of reports that one session keeps.
pub const REPORT_BYTES: usize = 2 << 20;
/// Paths that a container can have changed.
pub const CONTAINER_CHANGES: usize = 500_000;
/// How long a container has to start, with the pull of its image.
pub const CONTAINER_START: std::time::Duration = std::time::Duration::from_secs(600);
/// Processes and threads of a command, unless its profile says otherwise.
pub const DEFAULT_PROCESSES: u64 = 4096;

/// Labels of one session, and bytes in a label's name and in its value.
pub const LABELS: usize = 32;
pub const LABEL_NAME_BYTES: usize = 128;
pub const LABEL_VALUE_BYTES: usize = 256;
/// Calls with a `request_id` in one session's life, and bytes in one such id.
pub const REQUEST_IDS: usize = 1_000_000;
pub const REQUEST_ID_BYTES: usize = 128;
/// Bytes of those calls' results that one session keeps, and for how long.
pub const KEPT_RESULT_BYTES: usize = 8 << 20;
pub const KEPT_RESULT_TIME: std::time::Duration = std::time::Duration::from_secs(300);
/// Bytes in a remote client's request.
pub const REMOTE_REQUEST_BYTES: usize = 16 << 20;
/// The same for one that is not a call. Decoding a list can multiply its size.
pub const REMOTE_OTHER_REQUEST_BYTES: usize = 1 << 20;
/// Bytes in all the unanswered requests of one identity.
pub const REMOTE_BUFFER_BYTES: u64 = 128 << 20;
/// How long a remote request may take to arrive. For a stream that is its first message, and for an upload each one.
pub const REQUEST_TIME: std::time::Duration = std::time::Duration::from_secs(30);
/// Bytes in a remote client's name.
pub const IDENTITY_BYTES: usize = 512;
/// Connections to one TCP port that have not yet shown who they are. A new one displaces the oldest.
pub const STRANGERS: usize = 512;

/// The machine's memory, of which the defaults for a command's memory and temporary space are shares.
pub fn machine_memory() -> u64 {
    let info = rustix::system::sysinfo();
    info.totalram * u64::from(info.mem_unit)
}

/// A session with a shell takes about eight descriptors, so the usual 1024 would not reach [`SESSIONS`].
pub fn raise_open_files() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.map_or(65_536, |maximum| maximum.min(65_536));
    if current.is_some_and(|current| current < wanted) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    }
}
