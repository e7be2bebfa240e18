//! How a supervisor says which changes are its command's.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Content, Entry, Hash, Mark, State, Why, path_bytes};

/// One record in a command's log of claims. Each is written before the change that it is about can be seen.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Claim {
    /// The command is about to change a path, which holds this so far.
    Begin(#[serde(with = "path_bytes")] PathBuf, Option<Mark>),
    /// It has finished with a path, and has left this there.
    End(#[serde(with = "path_bytes")] PathBuf, Option<Written>),
    /// It changes what is at and beneath a path, too much to list.
    Within(#[serde(with = "path_bytes")] PathBuf),
    /// It changes a file that has other names.
    Inode(u64),
    /// It has renamed something to or from a path that no checkpoint reads. These are the marks there, before and after.
    Unlisted(#[serde(with = "path_bytes")] PathBuf, Why, Option<Mark>, Option<Mark>),
    /// It has taken this from such a path, to be held, since a rename would have made it a protected file.
    Lifted(#[serde(with = "path_bytes")] PathBuf, Content),
}

impl Claim {
    /// Its bytes in a log.
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).unwrap_or_default()
    }

    /// Takes one from the start of `log`, unless that has no whole one yet.
    pub fn decode(log: &mut &[u8]) -> Option<Self> {
        let (claim, rest) = postcard::take_from_bytes(log).ok()?;
        *log = rest;
        Some(claim)
    }
}

/// What a command has left at a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Written {
    pub mark: Mark,
    /// For a file that is not large.
    pub hash: Option<Hash>,
    /// Whether the command made the file itself.
    pub is_made: bool,
}

impl Entry {
    /// Whether a checkpoint has found what a command left. Times and modes do not count, nor what it cannot read.
    pub fn is_as(&self, written: Option<Written>) -> bool {
        match (&self.state, written) {
            (State::LeftOut { why: Why::Unreadable, .. }, _) => true,
            (State::Absent, _) | (_, None) => self.state == State::Absent && written.is_none(),
            (State::File { hash, .. }, Some(Written { hash: Some(left), .. })) => *hash == left,
            (State::LeftOut { mark, .. }, Some(left)) => *mark == left.mark || left.mark == [mark[0], 0, 0],
            (_, Some(left)) => [self.stamp.inode, self.stamp.size] == left.mark[..2],
        }
    }
}
