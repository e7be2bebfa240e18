//! Serving a worker's questions to the store while it works on one request.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use palier_api::v1::CallProgress;
use palier_store::undo::{At, Destination, Head, Phase, Request as Ask, Room, SetId};
use palier_types::Batch;
use palier_workers::store_client::{Message, Question};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use crate::store::Store;
use crate::worker::Link;

/// What one request of one worker may do in the store.
pub struct StoreAccess {
    store: Store,
    pub(super) to: Destination,
    /// The set to open when the first delta comes. With neither that nor an open one, no delta is taken.
    opening: Option<(Head, Phase)>,
    /// Where the deltas must lie, for a file worker. A workspace worker's are held to its roots by the kernel, when it replays.
    roots: Option<Vec<PathBuf>>,
    /// The protected files whose notes the worker may read and add to.
    vetted: BTreeSet<PathBuf>,
    pub(super) progress: Option<watch::Sender<CallProgress>>,
    /// Whether all contents have found room.
    pub(super) is_complete: bool,
}

impl StoreAccess {
    /// One that stores nothing.
    pub fn new(store: &Store, workspace: &Path) -> Self {
        let to = Destination { workspace: workspace.to_owned(), checkpoint: None, set: None, room: Room::Required };
        Self {
            store: store.clone(),
            to,
            opening: None,
            roots: None,
            vetted: BTreeSet::new(),
            progress: None,
            is_complete: true,
        }
    }

    /// Lets the worker fill a new set.
    pub fn opening(self, head: Head, phase: Phase, room: Room) -> Self {
        Self { opening: Some((head, phase)), to: Destination { room, ..self.to }, ..self }
    }

    /// Makes it a file worker's, which can read nothing from the store, and record changes only in `roots`.
    pub fn within(self, roots: Vec<PathBuf>) -> Self {
        Self { roots: Some(roots), ..self }
    }

    /// Lets the worker ask whose a content of these files is, and note what it finds.
    pub(super) fn vetting(self, files: impl IntoIterator<Item = PathBuf>) -> Self {
        Self { vetted: files.into_iter().collect(), ..self }
    }

    /// The same, and lets it store the contents that it merges for them.
    pub(super) fn screening(mut self, files: impl IntoIterator<Item = PathBuf>) -> Self {
        self.to.room = Room::Overdraft;
        self.vetting(files)
    }

    /// The set that the worker has filled, if it has begun to.
    pub fn set(&self) -> Option<SetId> {
        self.to.set
    }

    /// Answers the worker's questions until it gives its own answer.
    pub async fn attend<T: DeserializeOwned>(&mut self, link: &mut Link) -> io::Result<(T, Vec<OwnedFd>)> {
        loop {
            match link.receive_with().await? {
                (Message::Answer(answer), files) => return Ok((answer, files)),
                (Message::Question(question), _) => Box::pin(self.serve(question, link)).await?,
            }
        }
    }

    async fn serve(&mut self, question: Question, link: &mut Link) -> io::Result<()> {
        let (store, workspace) = (self.store.clone(), At::from(&self.to.workspace));
        let (is_file_worker, is_vetted) = (self.roots.is_some(), |At(file): &At| self.vetted.contains(file));
        match (question, self.to.checkpoint) {
            (Question::Save(batch, to), _) => link.reply(to, self.save(batch).await).await,
            (Question::IsDisguised(dir, to), _) => {
                link.reply(to, store.ask(|it| Ask::IsDisguised(workspace, dir, it)).await).await
            }
            (Question::Load(hash, to), _) if !is_file_worker => {
                link.reply(to, store.ask(|it| Ask::Load(hash, it)).await).await
            }
            (Question::LoadAhead(hashes, to), _) if !is_file_worker => {
                link.reply(to, store.ask(|it| Ask::LoadAhead(hashes, it)).await).await
            }
            (Question::Checkpoint(after, to), Some(id)) => {
                link.reply(to, store.ask(|it| Ask::Entries(id, after, it)).await).await
            }
            (Question::Notes(file, to), _) if is_vetted(&file) => {
                link.reply(to, store.ask(|it| Ask::Notes(file, it)).await).await
            }
            (Question::AddNotes(file, notes, to), _) if is_vetted(&file) => {
                link.reply(to, store.ask(|it| Ask::AddNotes(file, notes, it)).await).await
            }
            (Question::StateAt(file, to), _) if is_vetted(&file) && !is_file_worker => {
                link.reply(to, store.ask(|it| Ask::StateAt(workspace, file, it)).await).await
            }
            (Question::Tips(repository, known, to), _) if !self.vetted.is_empty() => {
                link.reply(to, store.ask(|it| Ask::Tips(repository, known, it)).await).await
            }
            _ => Err(overstepped()),
        }
    }

    async fn save(&mut self, batch: Batch) -> io::Result<()> {
        let is_inside =
            |path: &Path| self.roots.as_ref().is_none_or(|roots| roots.iter().any(|top| path.starts_with(top)));
        if !batch.deltas.iter().all(|delta| is_inside(&delta.path)) {
            return Err(overstepped());
        }
        if !batch.own_secrets.is_empty() {
            let secrets: Vec<_> = batch.own_secrets;
            let is_writer = self.roots.is_some()
                && self.to.set.is_some()
                && secrets.iter().all(|(path, _)| is_inside(path.as_ref()));
            return if is_writer { self.store.add_own_secrets(secrets).await } else { Err(overstepped()) };
        }
        let opening = self.opening.take_if(|_| !batch.deltas.is_empty());
        let is_merged_content = !self.vetted.is_empty() && self.roots.is_none() && batch.deltas.is_empty();
        let has_place = (self.to.set.is_some() || is_merged_content || opening.is_some() || !batch.entries.is_empty())
            && (self.to.checkpoint.is_some() || batch.entries.is_empty());
        if !has_place {
            return Err(overstepped());
        }
        let (to, (done, total)) = (self.to.clone(), batch.progress);
        let opened = opening.as_ref().map(|(head, phase)| (head.id.clone(), *phase));
        let saved = self.store.ask(|reply| Ask::Save(opening, to, batch, reply)).await;
        if let (Err(_), Some((id, phase))) = (&saved, opened) {
            // The store worker may have died after opening the set. Its change will now not be made.
            let sets = self.store.ask(|reply| Ask::Named(id.clone(), reply)).await.unwrap_or_default();
            for set in sets.into_iter().filter(|set| set.head.id == id && set.phase == phase) {
                self.store.tell(|reply| Ask::Discard(set.number, reply));
            }
        }
        let saved = saved?;
        self.to.set = saved.set;
        self.is_complete &= saved.has_contents;
        if let Some(progress) = self.progress.as_ref().filter(|_| done < total) {
            progress.send_replace(CallProgress { done, total });
        }
        Ok(())
    }
}

fn overstepped() -> io::Error {
    io::Error::other("the worker asked the store for something that its task does not need")
}
