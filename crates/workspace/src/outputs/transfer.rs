//! Getting one file out of a layer, with its time: a build tells by that what is up to date.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, Read},
    time::{Duration, SystemTime},
};

use nix::{
    errno::Errno,
    fcntl::{OFlag, readlinkat, renameat},
    sys::{
        stat::{Mode, fchmod},
        statvfs::fstatvfs,
    },
    unistd::{UnlinkatFlags, symlinkat, unlinkat},
};

use crate::{
    modes,
    sys::{self, Kind, Stat},
    undo::At,
};

#[derive(Default)]
pub struct Mover {
    /// How many more bytes may be copied. Holes and hard links take no room in a layer, and do in a copy.
    room: Option<u64>,
}

impl Mover {
    /// Puts the file or the link `from` at `to`, which is at every moment wholly old or wholly new.
    pub fn put(&mut self, from: At, stat: &Stat, to: At) -> io::Result<()> {
        match renameat(from.dir, from.name, to.dir, to.name) {
            Err(Errno::EXDEV) => {}
            renamed => return Ok(renamed?),
        }
        let draft = format!(".palier-{}.tmp", std::process::id());
        let draft = At { name: OsStr::new(&draft), ..to };
        let copied = self.copy(from, stat, draft).and_then(|()| Ok(renameat(to.dir, draft.name, to.dir, to.name)?));
        copied.inspect_err(|_| _ = unlinkat(to.dir, draft.name, UnlinkatFlags::NoRemoveDir))
    }

    fn copy(&mut self, from: At, stat: &Stat, to: At) -> io::Result<()> {
        if stat.kind == Kind::Symlink {
            return Ok(symlinkat(&*readlinkat(from.dir, from.name)?, to.dir, to.name)?);
        }
        let half_of_free = || fstatvfs(to.dir).map(|disk| disk.blocks_available() / 2 * disk.fragment_size());
        let room = self.room.map_or_else(half_of_free, Ok)?;
        self.room = Some(room.checked_sub(stat.size).ok_or(Errno::ENOSPC)?);
        let mut source = modes::while_open(from.dir, from.name, || open(from))?;
        let mut copy = sys::create_file(to.dir, to.name)?;
        fchmod(&copy, Mode::from_bits_truncate(stat.mode))?;
        io::copy(&mut source, &mut copy)?;
        copy.set_modified(SystemTime::UNIX_EPOCH + Duration::from_nanos(stat.modified))
    }
}

/// Whether two files, or two links, differ in nothing but their times.
pub fn have_same_content((one, ours): (At, &Stat), (other, theirs): (At, &Stat)) -> bool {
    let hash = |at| blake3::Hasher::new().update_reader(open(at).ok()?.take(ours.size)).ok().map(|it| it.finalize());
    (ours.kind, ours.size, ours.mode) == (theirs.kind, theirs.size, theirs.mode)
        && match ours.kind {
            Kind::Symlink => readlinkat(one.dir, one.name) == readlinkat(other.dir, other.name),
            _ => hash(one).is_some_and(|ours| hash(other) == Some(ours)),
        }
}

fn open(at: At) -> io::Result<File> {
    Ok(sys::open_file(at.dir, at.name, OFlag::O_RDONLY)?)
}
