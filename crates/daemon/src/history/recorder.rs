//! The daemon's end of a recorder.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::time::Instant;

use palier_store::undo::CheckpointId;
use palier_store::undo::Request as Ask;
use palier_workers::Assignment;
use palier_workers::recorder::{LeftOut, Look, Request, Spec};
use palier_workspace::Repository;
use palier_workspace::undo::Depth;
use serde::de::DeserializeOwned;

use super::{Store, StoreAccess};
use crate::worker::Worker;

pub struct Recorder {
    worker: Worker,
    pub spec: Spec,
    /// A directory made anew at the same path is another workspace.
    identity: (u64, u64),
    pub repository: Option<Repository>,
    /// Present once it has looked at the workspace.
    pub checkpoint: Option<CheckpointId>,
    /// Its queue of inotify events, if that tells of every change.
    events: super::Signals,
    /// When it last read the whole workspace, if it has gone by events since.
    pub rescanned: Option<Instant>,
}

impl Recorder {
    pub async fn start(store: &Store, spec: Spec) -> io::Result<Self> {
        let identity = identity(&spec)?;
        std::fs::create_dir_all(&spec.layers)?;
        let mut worker = Worker::spawn(&Assignment::Recorder(spec.clone()), &[store.owner.lock.as_fd()]).await?;
        let repository = worker.link.receive::<Result<_, String>>().await?.map_err(io::Error::other)?;
        Ok(Self { worker, spec, identity, repository, checkpoint: None, events: Default::default(), rescanned: None })
    }

    /// Whether it is still confined to the right directory.
    pub fn is_in_place(&self) -> bool {
        identity(&self.spec).is_ok_and(|now| now == self.identity)
    }

    /// Whether nothing at all has happened since its last look. Asking the queue costs far less than asking it.
    pub fn is_current(&self) -> bool {
        self.events.are_quiet()
    }

    /// Brings the checkpoint up to date, and gives what it leaves out if that has changed.
    pub async fn look(
        &mut self,
        store: &Store,
        store_access: &mut StoreAccess,
        depth: Depth,
    ) -> io::Result<Option<Vec<LeftOut>>> {
        let is_rescan = depth == Depth::Rescan || self.checkpoint.is_none();
        if is_rescan {
            let workspace = self.spec.workspace.path.clone();
            let current = store.ask(|reply| Ask::Checkpoint(workspace.into(), reply)).await?;
            if *self.checkpoint.get_or_insert(current) != current {
                return Err(io::Error::other("the checkpoint has been collected"));
            }
        }
        store_access.to.checkpoint = self.checkpoint;
        let (Look { left_out, is_watching }, files) = self.ask(store_access, &Request::Look(depth)).await?;
        self.events.0 = files;
        self.rescanned = if is_rescan { Some(Instant::now()) } else { self.rescanned }.filter(|_| is_watching);
        Ok(left_out)
    }

    pub async fn ask<T: DeserializeOwned>(
        &mut self,
        store_access: &mut StoreAccess,
        request: &Request,
    ) -> io::Result<(T, Vec<OwnedFd>)> {
        self.worker.link.send(request, &[]).await?;
        let (answer, files) = store_access.attend::<Result<T, String>>(&mut self.worker.link).await?;
        Ok((answer.map_err(io::Error::other)?, files))
    }

    /// Whether its process has not ended.
    pub fn is_alive(&mut self) -> bool {
        self.worker.is_alive()
    }
}

fn identity(spec: &Spec) -> io::Result<(u64, u64)> {
    let metadata = spec.workspace.path.metadata()?;
    Ok((metadata.dev(), metadata.ino()))
}
