//! How a worker reaches the undo store: by asking the daemon, between a request and its answer.

use std::io;
use std::path::{Path, PathBuf};

use palier_types::{Author, Batch, Blob, Entry, Hash, State, UndoStore, path_bytes};
use palier_workspace::{Note, Provenance};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use palier_channel::Channel;

/// What a worker sends once it has a request.
#[derive(Debug, Serialize, Deserialize)]
pub enum Message<T> {
    /// It needs this first, and waits for a `Result<_, String>`.
    Question(Question),
    /// It has finished.
    Answer(T),
}

/// The methods of [`UndoStore`] and [`Provenance`].
#[derive(Debug, Serialize, Deserialize)]
pub enum Question {
    Save(Batch),
    Load(Hash),
    Checkpoint(#[serde(with = "path_bytes")] PathBuf),
    IsDisguised(#[serde(with = "path_bytes")] PathBuf),
    Notes(#[serde(with = "path_bytes")] PathBuf),
    AddNotes(#[serde(with = "path_bytes")] PathBuf, Vec<Note>),
    Tips(#[serde(with = "path_bytes")] PathBuf, usize),
    StateAt(#[serde(with = "path_bytes")] PathBuf),
}

/// The store at the other end of a channel.
pub(crate) struct Remote<'a>(pub &'a Channel);

impl Remote<'_> {
    fn ask<T: DeserializeOwned>(&self, question: Question) -> io::Result<T> {
        self.0.send(&Message::<()>::Question(question))?;
        let reply: Result<T, String> = self.0.receive()?.ok_or_else(|| io::Error::other("the daemon has gone"))?;
        reply.map_err(io::Error::other)
    }

    /// Ends a request.
    pub fn answer(&self, answer: impl Serialize) -> io::Result<()> {
        self.0.send(&Message::Answer(answer))
    }
}

impl UndoStore for Remote<'_> {
    fn save(&self, batch: Batch) -> io::Result<()> {
        self.ask(Question::Save(batch))
    }

    fn load(&self, hash: Hash) -> io::Result<Vec<u8>> {
        self.ask(Question::Load(hash)).map(Blob::into_vec)
    }

    fn checkpoint(&self, after: &Path) -> io::Result<Vec<Entry>> {
        self.ask(Question::Checkpoint(after.to_owned()))
    }

    fn is_disguised(&self, dir: &Path) -> io::Result<bool> {
        self.ask(Question::IsDisguised(dir.to_owned()))
    }
}

impl Provenance for Remote<'_> {
    fn notes(&self, file: &Path) -> io::Result<Vec<Note>> {
        self.ask(Question::Notes(file.to_owned()))
    }

    fn add_notes(&self, file: &Path, notes: Vec<Note>) -> io::Result<()> {
        if notes.is_empty() { Ok(()) } else { self.ask(Question::AddNotes(file.to_owned(), notes)) }
    }

    fn tips(&self, repository: &Path, known: usize) -> io::Result<Vec<(Author, Vec<u8>)>> {
        self.ask(Question::Tips(repository.to_owned(), known))
    }

    fn state_at(&self, file: &Path) -> io::Result<Option<State>> {
        self.ask(Question::StateAt(file.to_owned()))
    }
}
