//! Reading the upper layer of an overlay: what a command would have done to the tree beneath.

use std::{
    io,
    os::fd::AsFd,
    path::{Path, PathBuf},
};

use nix::fcntl::{AT_FDCWD, OFlag};
use palier_types::{Delta, MAX_STORED_BYTES, State, UndoStore, Why};
use serde::{Deserialize, Serialize};

use super::{
    Saver, StateReader,
    state_reader::{At, Seen, left_out, list},
};
use crate::{
    Workspace,
    modes::Modes,
    outputs::{Purpose, Tree},
    sys::{self, Kind, Stat},
};

/// The most that a layer's files may hold, with a page counted for each. Reading them holds up the workspace's calls.
pub const MAX_LAYER_BYTES: u64 = 512 << 20;

/// What a layer held besides its changes, which go to the store.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct LayerScan {
    /// The directories that the command wrote in and undo leaves out, each with the absolute path of its layer.
    pub outputs: Vec<Tree>,
    /// Whether git's index was rewritten with the same entries.
    pub refreshed_index: bool,
    /// Whether another file got a new time and nothing else.
    pub touched: bool,
    /// Whether reading stopped at [`MAX_LAYER_BYTES`].
    pub is_too_large: bool,
}

/// Stores the changes in each layer against the root that it lay over. `began` is when the command did, in nanoseconds
/// since 1970: a file that has changed since then may not be the one that the command saw.
pub fn scan_layers(
    workspace: &Workspace,
    store: &dyn UndoStore,
    layers: &[(PathBuf, PathBuf)],
    began: u64,
) -> io::Result<LayerScan> {
    let notable = workspace.notable_entries();
    let mut reader = LayerReader {
        real: StateReader::new(workspace, &notable, store),
        layer: StateReader::new(workspace, &notable, store).opening_shut_files(),
        saver: Saver::new(store),
        modes: Modes::default(),
        scan: LayerScan::default(),
        began,
        weight: 0,
    };
    for (layer, root) in layers {
        let [old, new] =
            [root, layer].map(|dir| sys::stat(dir).map_or(State::Absent, |stat| State::Dir { mode: stat.mode }));
        reader.record(root, None, old.into(), new.into())?;
        reader.merge(layer, root, Merge::Over)?;
    }
    reader.saver.flush()?;
    Ok(reader.scan)
}

/// How a directory of the layer stands to the real one.
#[derive(Clone, Copy, PartialEq)]
enum Merge {
    /// What it lacks shows through.
    Over,
    /// It was made anew, so what it lacks was deleted.
    Instead,
}

/// What an entry of the layer holds.
enum Beneath {
    Nothing,
    /// Changes for the store.
    Changes,
    /// What stays in the layer.
    Outputs(Purpose),
}

struct LayerReader<'a> {
    real: StateReader<'a>,
    layer: StateReader<'a>,
    saver: Saver<'a>,
    modes: Modes,
    scan: LayerScan,
    began: u64,
    weight: u64,
}

impl LayerReader<'_> {
    /// Compares the entries of the layer's directory `upper` with those of `path`.
    fn merge(&mut self, upper: &Path, path: &Path, mut merge: Merge) -> io::Result<()> {
        self.modes.open_up(upper);
        let parent = sys::descend(AT_FDCWD, upper.parent().unwrap_or(upper))?;
        let (dir, names) = list(At::new(&parent, upper))?;
        let sizes = names.iter().filter_map(|name| sys::stat_at(&dir, name).ok()).map(|stat| stat.size);
        self.weight += sizes.map(|size| 4096 + if size <= MAX_STORED_BYTES as u64 { size } else { 0 }).sum::<u64>();
        self.scan.is_too_large = self.weight > MAX_LAYER_BYTES;
        if self.scan.is_too_large {
            return Ok(());
        }
        if is_opaque(&dir) {
            merge = Merge::Instead;
        }
        let real = sys::descend(AT_FDCWD, path).ok();
        if let Some(real) = real.as_ref().filter(|_| merge == Merge::Instead) {
            for (name, _) in sys::entries(real)?.into_iter().filter(|(name, _)| names.binary_search(name).is_err()) {
                self.delete(At::new(real, &path.join(name)), None)?;
            }
        }
        for name in names {
            let path = path.join(&name);
            let real = real.as_ref().map(|real| At::new(real, &path));
            let real = real.and_then(|at| Some((at, at.stat()?)));
            match self.compare(At::new(&dir, &path), real)? {
                Beneath::Nothing => {}
                Beneath::Changes => self.merge(&upper.join(name), &path, merge)?,
                Beneath::Outputs(purpose) => {
                    let (is_replaced, inode) = (merge == Merge::Instead, real.map(|(_, stat)| stat.inode.1));
                    self.scan.outputs.push(Tree { path, layer: upper.join(name), purpose, is_replaced, inode });
                }
            }
        }
        Ok(())
    }

    /// Records how an entry of the layer differs from the real one.
    fn compare(&mut self, at: At, real: Option<(At, Stat)>) -> io::Result<Beneath> {
        let Some(stat) = at.stat() else { return Ok(Beneath::Nothing) };
        let real_dir = real.filter(|(_, stat)| stat.kind == Kind::Dir).map(|(at, _)| at);
        let mut new = match stat.kind {
            Kind::Other if is_whiteout(at) => Seen::default(),
            _ => self.layer.see(at, &stat),
        };
        if stat.kind == Kind::Dir {
            // Where the real one holds anything, it alone decides, so that a command cannot disguise it.
            let occupied = real_dir.filter(|real| !list(*real).is_ok_and(|(_, names)| names.is_empty()));
            match self.real.why_left_out(occupied.unwrap_or(at), None)? {
                Some(Why::Rebuildable) if real.is_none() || real_dir.is_some() => {
                    return Ok(Beneath::Outputs(Purpose::of(at, occupied)));
                }
                // It is marked as changed, and so as something that cannot be applied.
                Some(why) => new = left_out(why, &stat).into(),
                None => {}
            }
        }
        let is_entered = matches!(new.state, State::Dir { .. });
        match (real, real_dir) {
            (_, Some(real)) if stat.kind != Kind::Dir => self.delete(real, Some(new))?,
            (Some((real, was)), _) => {
                let old = self.real.see(real, &was);
                let is_touched = old.state == new.state && stat.kind == Kind::File && stat.modified != was.modified;
                self.scan.touched |= is_touched && !self.real.workspace.guard.is_in_git(at.path);
                self.record(at.path, Some(&was), old, new)?;
            }
            (None, _) => self.record(at.path, None, Seen::default(), new)?,
        }
        Ok(if is_entered { Beneath::Changes } else { Beneath::Nothing })
    }

    /// Records that a real tree is deleted, and what takes the place of its top.
    fn delete(&mut self, top: At, mut instead: Option<Seen>) -> io::Result<()> {
        let Self { real, saver, began, .. } = self;
        real.walk(top, &mut |path, stat, old| {
            save(saver, path, is_disputed(Some(stat), *began), old, instead.take().unwrap_or_default())
        })
    }

    fn record(&mut self, path: &Path, stat: Option<&Stat>, old: Seen, new: Seen) -> io::Result<()> {
        if old.state.is_like(&new.state) {
            self.scan.refreshed_index |= old.state != new.state;
            return Ok(());
        }
        save(&mut self.saver, path, is_disputed(stat, self.began), old, new)
    }
}

fn save(saver: &mut Saver, path: &Path, disputed: bool, old: Seen, new: Seen) -> io::Result<()> {
    saver.delta(Delta { path: path.to_owned(), old: old.state, new: new.state, disputed }, old.content, new.content)
}

/// A directory's time changes with its entries, which answer for themselves.
fn is_disputed(real: Option<&Stat>, began: u64) -> bool {
    real.is_some_and(|stat| stat.kind != Kind::Dir && stat.changed >= began)
}

/// An overlay marks a deletion with a character device of number 0, which no command can make.
pub fn is_whiteout(at: At) -> bool {
    let found = nix::sys::stat::fstatat(at.dir, at.name, nix::fcntl::AtFlags::AT_SYMLINK_NOFOLLOW);
    found.is_ok_and(|raw| raw.st_mode & nix::libc::S_IFMT == nix::libc::S_IFCHR && raw.st_rdev == 0)
}

/// Whether a directory of a layer was made anew, so that nothing beneath it shows through.
pub fn is_opaque(dir: impl AsFd) -> bool {
    let mut value = [0; 1];
    sys::open_file(dir, ".", OFlag::O_DIRECTORY)
        .is_ok_and(|dir| rustix::fs::fgetxattr(dir, "user.overlay.opaque", &mut value[..]) == Ok(1) && value == *b"y")
}
