//! Telling the store what a tool is about to do. Once that is stored the change can be undone, or finished off after
//! a crash, so it comes first. If it cannot be stored, nothing is changed.

use std::{
    io,
    os::fd::AsFd,
    path::{Path, PathBuf},
};

use palier_types::{Batch, Delta, State, Why, words};

use super::Call;
use palier_workspace::{
    Failure, code_of,
    resolve::Place,
    sys,
    undo::{At, Saver, StateReader},
};

/// What a tool is about to put at a place.
pub enum Intent<'a> {
    /// New bytes, in place of any old ones. Either content is left out if it is too large to store.
    Write { old: Option<&'a [u8]>, new: Option<&'a [u8]> },
    /// Only the directories above it.
    Parents,
    /// Nothing.
    Delete,
    /// The tree that is now here.
    Move(&'a Place<'a>),
}

impl Call<'_> {
    /// Stores `intent`, and says what of it could not be taken back.
    pub(super) fn record(&self, place: &Place, intent: Intent) -> Result<Option<String>, Failure> {
        if self.workspace.guard.is_off() || self.workspace.is_scratch(&place.path) {
            return Ok(None);
        }
        let mut saver = Saver::new(self.store);
        let mut unstored = Vec::new();
        let recorded = self.describe(place, intent, &mut |delta, old, new| {
            if delta.old.left_out().or(delta.new.left_out()).is_some() {
                unstored.push(delta.clone());
            }
            saver.delta(delta, old, new)
        });
        recorded.and_then(|()| saver.flush()).map_err(refused)?;
        Ok(words::lasting(self.workspace.path(), &unstored))
    }

    /// Says what of `intent` could not be taken back, and stores nothing.
    pub(super) fn foresee(&self, place: &Place, intent: Intent) -> Result<Option<String>, Failure> {
        if self.workspace.is_scratch(&place.path) {
            return Ok(None);
        }
        let mut deltas = Vec::new();
        let mut note = |delta, _, _| {
            deltas.push(delta);
            Ok(())
        };
        self.describe(place, intent, &mut note).map_err(refused)?;
        Ok(words::lasting(self.workspace.path(), &deltas))
    }

    /// The modes of what is new were guessed. Where the umask or an ACL has chosen others, this tells the store.
    pub(super) fn record_modes(&self, made: &[PathBuf], content: Option<&[u8]>) {
        let mut saver = Saver::new(self.store);
        let made = made.iter().filter(|path| !self.workspace.is_scratch(path));
        for (path, stat) in made.filter_map(|path| Some((path, sys::stat(path)?))) {
            let new = match (stat.kind, stat.mode, content) {
                (sys::Kind::Dir, mode, _) if mode != NEW_DIR => State::Dir { mode },
                (sys::Kind::File, mode, Some(content)) if mode != NEW_FILE && !self.is_unstored(path, content) => {
                    State::file(content, mode)
                }
                _ => continue,
            };
            _ = saver.delta(Delta::new(path, State::Absent, new), None, None);
        }
        // The change has been made. At worst an undo of it will see a conflict.
        _ = saver.flush();
    }

    /// If the file that was just written is a secret, and was new or the agent's own before, tells the store that it is.
    pub(super) fn record_own_secret(&self, place: &Place, content: &[u8]) {
        let was_own = place.stat.is_none_or(|stat| self.workspace.guard.is_own_secret(stat.mark()));
        if was_own && self.is_unstored(&place.path, content) && !self.workspace.is_scratch(&place.path) {
            let own_secrets =
                Vec::from_iter(sys::stat(&place.path).map(|stat| (place.path.clone().into(), stat.mark())));
            // At worst it is hidden like any other.
            _ = self.store.save(Batch { own_secrets, ..Batch::default() });
        }
    }

    fn describe(&self, place: &Place, intent: Intent, each: &mut Sink) -> io::Result<()> {
        for dir in place.missing_dirs() {
            each(Delta::new(dir, State::Absent, State::Dir { mode: NEW_DIR }), None, None)?;
        }
        let (from, to) = match intent {
            Intent::Write { old, new } => {
                let mode = place.stat.map_or(NEW_FILE, |stat| stat.mode);
                let own = place.stat.map(|stat| stat.mark()).filter(|mark| self.workspace.guard.is_own_secret(*mark));
                let old = old.filter(|_| own.is_none());
                let why = if own.is_some() { Why::Secret } else { Why::TooLarge };
                let unstored = place.stat.map(|stat| State::LeftOut { why, mark: stat.mark() });
                let before = old.map(|old| State::file(old, mode)).or(unstored).unwrap_or_default();
                let is_secret = match new {
                    Some(new) => self.is_unstored(&place.path, new),
                    None => self.workspace.is_secret_name(&place.path),
                };
                let new = new.filter(|_| !is_secret);
                let why = if is_secret { Why::Secret } else { Why::TooLarge };
                let after = new.map_or(State::LeftOut { why, mark: [0; 3] }, |new| State::file(new, mode));
                let new = new.map(<[u8]>::to_vec);
                let delta = Delta::new(&place.path, before, after);
                each(delta.clone(), old.map(<[u8]>::to_vec), new)?;
                // The file is written in place, so it changes under each of its names.
                let others = place.stat.iter().flat_map(|stat| self.workspace.other_names(&place.path, stat));
                return others.into_iter().try_for_each(|path| each(Delta { path, ..delta.clone() }, None, None));
            }
            Intent::Parents => return Ok(()),
            Intent::Delete => (place, None),
            Intent::Move(from) => (from, Some(&place.path)),
        };
        let notable = self.notable_entries(&[from]);
        let top = At { dir: from.dir.as_fd(), name: &from.name, path: &from.path };
        StateReader::new(self.workspace, &notable, self.store).walk(top, &mut |path, _, seen| {
            each(Delta::new(path, seen.state.clone(), State::Absent), seen.content, None)?;
            let Some(to) = to else { return Ok(()) };
            let below = path.strip_prefix(&from.path).unwrap_or(path);
            each(Delta::new(to.iter().chain(below).collect::<PathBuf>(), State::Absent, seen.state), None, None)
        })
    }

    /// An agent can write a file that is a secret from then on.
    fn is_unstored(&self, path: &Path, content: &[u8]) -> bool {
        self.workspace.guard.is_secret_when_written(path, content)
    }
}

type Sink<'a> = dyn FnMut(Delta, Option<Vec<u8>>, Option<Vec<u8>>) -> io::Result<()> + 'a;

const NEW_FILE: u32 = 0o644;
const NEW_DIR: u32 = 0o755;

fn refused(error: io::Error) -> Failure {
    Failure::Error(code_of(&error), format!("Nothing was changed, since it could not be undone: {error}."))
}
