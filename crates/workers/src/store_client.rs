//! How a worker reaches the undo store: by asking the daemon, between a request and its answer.

use std::io;
use std::path::Path;

use palier_channel::{Channel, Reply};
use palier_store::undo::At;
use palier_types::{Author, Batch, Blob, Entry, Hash, State, UndoStore};
use palier_workspace::{Note, Provenance};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// What a worker sends once it has a request.
#[derive(Debug, Serialize, Deserialize)]
pub enum Message<T> {
    /// It needs this first, and waits for the reply.
    Question(Question),
    /// It has finished.
    Answer(T),
}

/// The methods of [`UndoStore`] and [`Provenance`].
#[derive(Debug, Serialize, Deserialize)]
pub enum Question {
    Save(Batch, Reply<()>),
    Load(Hash, Reply<Blob>),
    LoadAhead(Vec<Hash>, Reply<Vec<Blob>>),
    Checkpoint(At, Reply<Vec<Entry>>),
    IsDisguised(At, Reply<bool>),
    Notes(At, Reply<Vec<Note>>),
    AddNotes(At, Vec<Note>, Reply<()>),
    Tips(At, usize, Reply<Vec<(Author, Vec<u8>)>>),
    StateAt(At, Reply<Option<State>>),
}

/// The store at the other end of a channel.
pub(crate) struct Remote<'a>(pub &'a Channel);

impl Remote<'_> {
    fn ask<T: DeserializeOwned>(&self, question: impl FnOnce(Reply<T>) -> Question) -> io::Result<T> {
        self.0.ask(|reply| Message::<()>::Question(question(reply)))
    }

    /// Ends a request.
    pub fn answer(&self, answer: impl Serialize) -> io::Result<()> {
        self.0.send(&Message::Answer(answer))
    }
}

impl UndoStore for Remote<'_> {
    fn save(&self, batch: Batch) -> io::Result<()> {
        self.ask(|reply| Question::Save(batch, reply))
    }

    fn load(&self, hash: Hash) -> io::Result<Vec<u8>> {
        self.ask(|reply| Question::Load(hash, reply)).map(Blob::into_vec)
    }

    fn load_ahead(&self, hashes: Vec<Hash>) -> Vec<Blob> {
        self.ask(|reply| Question::LoadAhead(hashes, reply)).unwrap_or_default()
    }

    fn checkpoint(&self, after: &Path) -> io::Result<Vec<Entry>> {
        self.ask(|reply| Question::Checkpoint(after.into(), reply))
    }

    fn is_disguised(&self, dir: &Path) -> io::Result<bool> {
        self.ask(|reply| Question::IsDisguised(dir.into(), reply))
    }
}

impl Provenance for Remote<'_> {
    fn notes(&self, file: &Path) -> io::Result<Vec<Note>> {
        self.ask(|reply| Question::Notes(file.into(), reply))
    }

    fn add_notes(&self, file: &Path, notes: Vec<Note>) -> io::Result<()> {
        if notes.is_empty() { Ok(()) } else { self.ask(|reply| Question::AddNotes(file.into(), notes, reply)) }
    }

    fn tips(&self, repository: &Path, known: usize) -> io::Result<Vec<(Author, Vec<u8>)>> {
        self.ask(|reply| Question::Tips(repository.into(), known, reply))
    }

    fn state_at(&self, file: &Path) -> io::Result<Option<State>> {
        self.ask(|reply| Question::StateAt(file.into(), reply))
    }
}
