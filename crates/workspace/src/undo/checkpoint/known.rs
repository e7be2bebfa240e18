//! What a checkpoint remembers of each path. A workspace can have millions, so it is no more than a look needs.

use palier_types::{Mark, Stamp, State, Why};

use crate::sys::Stat;

#[derive(PartialEq)]
pub struct Known {
    summary: Summary,
    pub stamp: Stamp,
    pub is_settled: bool,
}

#[derive(PartialEq)]
enum Summary {
    /// Half of the hash is enough to tell whether a file with the same stamp has changed.
    File {
        hash: [u8; 16],
        mode: u32,
    },
    Other(Box<State>),
    /// A file in the backlog.
    Unread,
}

impl Known {
    pub const UNREAD: Self =
        Self { summary: Summary::Unread, stamp: Stamp { inode: 0, size: 0, time: 0 }, is_settled: false };

    pub fn new(state: &State, stamp: Stamp, is_settled: bool) -> Self {
        let summary = match state {
            State::File { hash, mode, .. } => Summary::File { hash: std::array::from_fn(|at| hash.0[at]), mode: *mode },
            other => Summary::Other(other.clone().into()),
        };
        Self { summary, stamp, is_settled }
    }

    pub fn is_stored_file(&self) -> bool {
        matches!(self.summary, Summary::File { .. })
    }

    pub fn is_unread(&self) -> bool {
        self.summary == Summary::Unread
    }

    pub fn is_stored_dir(&self) -> bool {
        matches!(self.other(), Some(State::Dir { .. }))
    }

    pub fn is_left_out(&self) -> bool {
        self.other().and_then(State::left_out).is_some()
    }

    /// Its mark, if it is a secret.
    pub fn secret(&self) -> Option<Mark> {
        self.other().filter(|state| state.left_out() == Some(Why::Secret))?.mark()
    }

    fn other(&self) -> Option<&State> {
        if let Summary::Other(state) = &self.summary { Some(state) } else { None }
    }
}

pub fn stamp_of(stat: &Stat) -> Stamp {
    Stamp { inode: stat.inode.1, size: stat.size, time: stat.changed }
}
