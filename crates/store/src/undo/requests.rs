//! Everything that the daemon can ask of the store worker.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::SystemTime;

use palier_channel::Reply;
use palier_types::{Author, Batch, Blob, Content, Delta, Deltas, Entry, Hash, Held, Mark, RefFile, State, path_bytes};
use serde::{Deserialize, Serialize};

use super::{
    CheckpointId, Chosen, Destination, Head, HeldSet, Lists, Phase, Saved, Set, SetId, Shortage, Unlisted, Usage,
    Wanted,
};
use crate::Retention;

/// A path that need not be UTF-8, as a field of a request.
#[derive(Debug, Serialize, Deserialize)]
pub struct At(#[serde(with = "path_bytes")] pub PathBuf);

impl<P: AsRef<std::path::Path>> From<P> for At {
    fn from(path: P) -> Self {
        Self(path.as_ref().to_owned())
    }
}

/// A file that looks like a secret, and the mark of its present content.
pub type Secret = (OsString, Mark);

/// Most requests call the method of [`Undo`](super::Undo) that has the same name, and are described there.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    // The store as a whole.
    SetRetention(Retention, Reply<()>),
    Collect(Reply<()>),
    /// With `true` it is a dry run.
    Usage(bool, Reply<Usage>),
    /// About how many bytes are held for these workspaces.
    Size(Vec<At>, Reply<u64>),
    /// The sets that other daemons have open.
    Foreign(Reply<Vec<Set>>),

    // Workspaces.
    Remember(At, Lists, Reply<Lists>),
    Forget(At, Reply<()>),
    NearestWorkspace(At, Reply<At>),
    /// The workspace, and a directory in it.
    IsDisguised(At, At, Reply<bool>),

    // Contents and checkpoints.
    /// With a head and a phase, the batch's deltas go to a new set.
    Save(Option<(Head, Phase)>, Destination, Batch, Reply<Saved>),
    Load(Hash, Reply<Blob>),
    /// Give the first few of these contents, as far as they can be had.
    LoadAhead(Vec<Hash>, Reply<Vec<Blob>>),
    Content(State, Reply<Option<Content>>),
    Checkpoint(At, Reply<CheckpointId>),
    Entries(CheckpointId, At, Reply<Vec<Entry>>),
    BeginLook(At, Reply<bool>),
    EndLook {
        workspace: At,
        /// Whether it has looked for changes, and has not just read from the backlog.
        saw_changes: bool,
        has_backlog: bool,
        reply: Reply<()>,
    },
    /// Why the latest look at a workspace has found no room, if it has not.
    Shortage(At, Reply<Option<Shortage>>),
    /// The workspace, and a path in it.
    MayRemove(At, At, Reply<bool>),

    // Writing sets.
    Begin(Head, Phase, Reply<SetId>),
    /// Opens the set of a command that began at this time, unless the checkpoint that it relies on has been collected.
    BeginCommand(Head, Phase, SystemTime, CheckpointId, Reply<Option<SetId>>),
    Advance(SetId, Phase, Reply<()>),
    Narrow(SetId, Deltas, Reply<()>),
    /// Closes a set as done, with notes.
    Finish(SetId, Vec<String>, Reply<()>),
    FinishCommand(SetId, At, Unlisted, Reply<(Deltas, Vec<String>)>),
    FinishPreview(Head, Option<SetId>, Vec<Delta>, Vec<String>, Reply<(Option<Set>, Deltas)>),
    /// Closes a container's set as pending, with notes.
    Offer(SetId, Vec<String>, Reply<()>),
    /// Completes the set of a command whose end was not seen, and which cannot have run past this time.
    DisputeAfter(SetId, At, SystemTime, Reply<()>),
    Expunge {
        spared: SetId,
        workspace: At,
        since: SystemTime,
        paths: Vec<At>,
        reply: Reply<()>,
    },
    /// Marks what `sets` have beneath `paths`, or everywhere if there are none, as undone or applied.
    Spend {
        sets: Vec<SetId>,
        by: Option<SetId>,
        paths: Vec<At>,
        except: Vec<At>,
        reply: Reply<()>,
    },
    Discard(SetId, Reply<()>),

    // Reading sets.
    Named(String, Reply<Vec<Set>>),
    Deltas(Vec<SetId>, Reply<Deltas>),
    Unspent(Vec<SetId>, Reply<Deltas>),
    /// What the commands that are running in a workspace have changed so far.
    RunningDeltas(At, Reply<Deltas>),
    List(At, u32, Reply<Vec<(Set, bool)>>),
    Choose {
        workspace: At,
        id: String,
        paths: Vec<At>,
        wanted: Wanted,
        reply: Reply<Result<Chosen, String>>,
    },

    // Claims.
    /// The log's descriptor comes with the answer.
    OpenClaims(SetId, Reply<()>),
    Claim(SetId, Vec<At>, Reply<()>),
    HasClaims(SetId, Reply<bool>),
    ReleaseClaims(SetId, Reply<()>),

    // Held files.
    Held(At, Reply<Vec<Held>>),
    Hold {
        head: Head,
        earlier: Option<SetId>,
        held: Vec<Held>,
        released: Vec<At>,
        reply: Reply<Option<HeldSet>>,
    },
    /// Whether all of these sets are of held files.
    AreHeld(Vec<SetId>, Reply<bool>),
    StateAt(At, At, Reply<Option<State>>),

    // What is the person's and what an agent's.
    NoteTips(Vec<RefFile>, Reply<()>),
    Tips(At, usize, Reply<Vec<(Author, Vec<u8>)>>),
    Notes(At, Reply<Vec<Vec<u8>>>),
    AddNotes(At, Vec<Vec<u8>>, Reply<()>),
    OwnSecrets(Reply<Vec<Secret>>),
    MadeByCommands(Vec<Secret>, Vec<Mark>, Reply<Vec<Secret>>),
    AddOwnSecrets(Vec<Secret>, Reply<()>),
}
