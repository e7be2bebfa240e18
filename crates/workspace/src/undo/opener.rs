//! Reaching the paths of a replay, even where the modes of the directories above them forbid it.

use std::{
    collections::HashSet,
    io,
    os::fd::OwnedFd,
    path::{Component, Path, PathBuf},
};

use nix::{fcntl::AT_FDCWD, sys::stat::fstat};
use palier_types::{Delta, State};

use super::{
    Saver, StateReader,
    state_reader::{At, Seen},
};
use crate::{
    modes::{Modes, OWNER},
    sys::{self, Stat},
};

const SEARCH: u32 = 0o100;

pub struct PathOpener<'a> {
    pub state_reader: StateReader<'a>,
    pub modes: Modes,
    /// Absent if nothing is to be recorded.
    saver: Option<Saver<'a>>,
    /// The directories whose modes the record has.
    recorded: HashSet<PathBuf>,
    /// Where it may change anything.
    roots: Vec<PathBuf>,
}

impl<'a> PathOpener<'a> {
    pub fn new(state_reader: StateReader<'a>, saver: Option<Saver<'a>>) -> Self {
        let writable = state_reader.workspace.roots.iter().filter(|root| root.writable).map(|root| root.path.clone());
        let roots = writable.chain(state_reader.workspace.project_roots()).collect();
        Self {
            state_reader: state_reader.for_replay(),
            modes: Modes::default(),
            saver,
            recorded: HashSet::new(),
            roots,
        }
    }

    /// Adds a change that is about to be made to the record, with the content that it replaces.
    pub fn record(&mut self, delta: Delta, content: Option<Vec<u8>>) -> io::Result<()> {
        self.recorded.extend(matches!(delta.old, State::Dir { .. }).then(|| delta.path.clone()));
        self.saver.as_mut().map_or(Ok(()), |saver| saver.delta(delta, content, None))
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.saver.as_mut().map_or(Ok(()), Saver::flush)
    }

    /// Opens the parent of a path in a writable root, through no link, so that the path can be changed.
    pub fn parent(&mut self, path: &Path) -> io::Result<OwnedFd> {
        self.open_parent(path, OWNER)
    }

    /// What is at a path, with the mode that it had before it was opened up.
    pub fn look(&mut self, path: &Path) -> io::Result<(Option<Stat>, Seen)> {
        let Some((dir, stat)) = self.find(path)? else { return Ok((None, Seen::default())) };
        Ok((Some(stat), self.state_reader.see(At::new(&dir, path), &stat)))
    }

    /// The parent and the metadata of a path, if anything is there.
    pub fn find(&mut self, path: &Path) -> io::Result<Option<(OwnedFd, Stat)>> {
        let dir = match self.open_parent(path, SEARCH) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                return Ok(None);
            }
            dir => dir?,
        };
        let stat = At::new(&dir, path).stat();
        Ok(stat.map(|stat| (dir, Stat { mode: self.modes.of(path).unwrap_or(stat.mode), ..stat })))
    }

    fn open_parent(&mut self, path: &Path, rights: u32) -> io::Result<OwnedFd> {
        if !self.is_inside(path) || path.components().any(|part| part == Component::ParentDir) {
            return Err(io::Error::other("it lies outside the workspace"));
        }
        let mut dir = sys::open_dir(AT_FDCWD, "/")?;
        for (height, above) in path.ancestors().skip(1).enumerate().collect::<Vec<_>>().into_iter().rev().skip(1) {
            dir = sys::open_dir(dir, above.file_name().unwrap_or_default())?;
            if self.is_inside(above) {
                let (mode, needed) = (Stat::from(fstat(&dir)?).mode, if height == 0 { rights } else { SEARCH });
                if mode & needed != needed {
                    self.open_up(above, mode)?;
                }
            }
        }
        Ok(dir)
    }

    fn is_inside(&self, path: &Path) -> bool {
        self.roots.iter().any(|root| path.starts_with(root))
    }

    /// The mode is recorded first, so that recovery can put it back if this process is killed.
    fn open_up(&mut self, dir: &Path, mode: u32) -> io::Result<()> {
        if !self.recorded.contains(dir) {
            self.record(Delta::new(dir, State::Dir { mode }, State::Dir { mode: mode | OWNER }), None)?;
        }
        self.flush()?;
        self.modes.open_up(dir);
        Ok(())
    }
}
