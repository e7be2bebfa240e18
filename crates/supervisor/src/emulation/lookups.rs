//! Answering the calls that look a path up with what the emulated root shows there.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag};
use nix::libc;
use nix::unistd::{AccessFlags, faccessat};
use palier_sandbox::notify::Reply;
use palier_workspace::sys::{self, Kind};
use procfs_core::FromRead;
use procfs_core::process::{MMapPath, MemoryMaps};

use super::masks::pin;
use crate::Supervisor;
use crate::caller::Caller;
use crate::calls::{Address, INTERCEPTED_FILES, Interpreter, PathArg, Read};
use crate::resolve::Place;

/// The arguments that a script may have, if its interpreter is in `/tmp`. They are copied to the caller's stack.
const MAX_ARGUMENTS: usize = 4096;

impl Supervisor {
    /// Opens a file for reading.
    pub(crate) fn open_emulated(
        &mut self,
        caller: &Caller,
        path: PathArg,
        text: &OsStr,
        flags: i32,
    ) -> nix::Result<Reply> {
        let mut place = self.resolver.find(caller, &self.drafts, path, text)?;
        let root = self.resolver.emulated.as_ref().filter(|_| place.kind() == Some(Kind::Dir));
        if let Some(dir) = root.and_then(|root| root.stand_in(&place.path)) {
            place.found = Some(pin(&dir).or(Err(Errno::EACCES))?);
        }
        self.open_for_reading(caller, &place, flags)
    }

    /// Answers a read that protects nothing, unless the kernel would find the same by itself.
    pub(crate) fn redirect(
        &mut self,
        caller: &Caller,
        path: PathArg,
        text: &OsStr,
        read: Read,
    ) -> Option<nix::Result<Reply>> {
        let (root, masks) = self.resolver.emulated.as_ref().zip(self.resolver.masks.as_ref())?;
        let is_as_shown = match read {
            Read::Execute => false,
            // The working directory may be one that only leads to exposed paths.
            Read::Open { .. } => text != "." && !root.may_differ(text.as_ref()),
            _ => root.is_above_plain(text) || !root.may_differ(text.as_ref()),
        };
        if is_as_shown && !masks.may_name(text.as_ref()) {
            return None;
        }
        if let Read::Open { flags } = read {
            return Some(self.open_emulated(caller, path, text, flags));
        }
        let place = match self.resolver.find(caller, &self.drafts, path, text) {
            Ok(place) if place.found.is_some() => place,
            _ if matches!(read, Read::Stat { .. } | Read::Statx { .. } | Read::Access { .. })
                && is_worktree(caller, text) =>
            {
                return None;
            }
            missing => return Some(missing.and(Err(Errno::ENOENT))),
        };
        let found = place.found.as_ref()?;
        match read {
            Read::Execute if place.is_secret => Some(Err(Errno::EACCES)),
            Read::Execute => self.execute(caller, path.path?, text, &place),
            _ if !place.is_redirected => None,
            Read::Access { mode } if place.is_secret && mode & libc::W_OK != 0 => Some(Err(Errno::EROFS)),
            Read::Access { mode } => {
                let allowed =
                    faccessat(AT_FDCWD, &found.link(), AccessFlags::from_bits_truncate(mode), AtFlags::empty());
                Some(allowed.map(|()| Reply::Value(0)))
            }
            Read::Attribute | Read::Attributes | Read::Handle { .. } | Read::Other if place.is_secret => None,
            // A walk has come to `/tmp`. Its next name may lead back to the host's, so calls that start here must be heard.
            Read::Handle { closes_on_exec } if path.dir != libc::AT_FDCWD && self.is_scratch(&place.path) => {
                let number = caller.free_number(INTERCEPTED_FILES);
                let file = self.resolver.reopen(&found.handle, OFlag::O_DIRECTORY);
                Some(file.map(|file| Reply::File { file, number, closes_on_exec, is_sole: false }))
            }
            Read::Attribute | Read::Attributes | Read::Handle { .. } | Read::Other => {
                rerun(caller, path.path?, &self.real_path(text, &place), None)
            }
            _ => Some(self.read(caller, &place.path, None, Some(found), read)),
        }
    }

    /// The text for a new symlink. The kernel follows most links by itself, so one to a private file needs its real path.
    pub(crate) fn link_text(&self, target: OsString) -> OsString {
        let own = self.resolver.emulated.as_ref().and_then(|root| root.alias(target.as_ref()));
        // A link to the host's own, as a repository may hold, stays as it is.
        let is_in_use = |own: &PathBuf| {
            own.ancestors().take_while(|dir| self.is_beneath_scratch(dir)).any(|it| !sys::is_absent(it))
        };
        own.filter(is_in_use).map_or(target, Into::into)
    }

    /// Executes a private program, or a script whose interpreter is private, as those of a virtual environment are.
    fn execute(&self, caller: &Caller, address: Address, text: &OsStr, place: &Place) -> Option<nix::Result<Reply>> {
        let (found, mut start) = (place.found.as_ref()?, [0; Interpreter::MAX_BYTES]);
        if place.kind() == Some(Kind::File) && found.raw.st_mode & 0o111 != 0 {
            let file = self.resolver.reopen(&found.handle, OFlag::O_RDONLY | OFlag::O_NONBLOCK);
            let _ = file.map(|file| File::from(file).read_at(&mut start, 0));
        }
        let root = self.resolver.emulated.as_ref()?;
        match Interpreter::parse(&start).and_then(|script| Some((script, root.alias(script.program.as_ref())?))) {
            Some((script, program)) => rerun(caller, address, &program, Some(script)),
            None if place.is_redirected => rerun(caller, address, &self.real_path(text, place), None),
            None => None,
        }
    }

    /// A path by which the kernel finds a place. It keeps the symlinks in `text` if it can, since programs go by those.
    fn real_path(&self, text: &OsStr, place: &Place) -> PathBuf {
        let own = self.resolver.emulated.as_ref().and_then(|root| root.alias(text.as_ref()));
        own.filter(|own| own.exists()).unwrap_or_else(|| place.path.clone())
    }
}

/// Whether `text` names one of git's other worktrees, or its `.git` file. Git forgets one that it finds missing.
fn is_worktree(caller: &Caller, text: &OsStr) -> bool {
    let path = Path::new(&format!("/proc/{}/cwd", caller.thread())).join(text);
    sys::kind(&if path.ends_with(".git") { path } else { path.join(".git") }) == Some(Kind::File)
}

/// Has the caller make its call again with `path` in place of the one at `address`. For a `script`, that is its
/// interpreter, which gets the arguments that the kernel would have given it.
fn rerun(
    caller: &Caller,
    address: Address,
    path: &Path,
    script: Option<Interpreter<'_>>,
) -> Option<nix::Result<Reply>> {
    let position = caller.arguments().iter().position(|argument| *argument == address)?;
    let words = script.into_iter().flat_map(|script| [script.program].into_iter().chain(script.argument));
    let words = Vec::from_iter([path.as_os_str()].into_iter().chain(words));
    let rest = script.map(|_| pointers_at(caller, caller.arguments()[1])).transpose().ok()?;
    let rewrite = |top: Address, arguments: &mut [u64; 6]| {
        let size =
            words.iter().map(|word| word.len() + 16).sum::<usize>() + 8 * rest.as_ref().map_or(0, |it| it.len() + 1);
        let (mut below, mut pointers) = (room_for(caller, top, size as u64)?, Vec::new());
        let mut push = |bytes: &[u8]| {
            below = below.saturating_sub(bytes.len() as u64) & !7;
            caller.write_traced(below, bytes).map(|()| below)
        };
        for word in &words {
            pointers.push(push(&[word.as_bytes(), b"\0"].concat())?);
        }
        arguments[position] = pointers.remove(0);
        if let Some(rest) = rest {
            let all = pointers.into_iter().chain([address]).chain(rest.into_iter().skip(1)).chain([0]);
            arguments[1] = push(&Vec::from_iter(all.flat_map(u64::to_ne_bytes)))?;
        }
        Ok(())
    };
    caller.rerun(rewrite).ok().map(Ok)
}

/// An address below which `size` bytes of the caller's memory are free. Its stack is, below `top`, but a goroutine's has
/// little room there. Anything larger goes to the far end of the main thread's.
fn room_for(caller: &Caller, top: Address, size: u64) -> nix::Result<Address> {
    const SMALLEST_STACK: u64 = 512;
    if size <= SMALLEST_STACK {
        return Ok(top);
    }
    let maps = MemoryMaps::from_file(format!("/proc/{}/maps", caller.thread())).or(Err(Errno::ENOMEM))?;
    let (start, end) = maps.iter().find(|map| map.pathname == MMapPath::Stack).ok_or(Errno::ENOMEM)?.address;
    Ok(if (start..end).contains(&top) { top } else { start + size })
}

/// A list of pointers that a null one ends.
fn pointers_at(caller: &Caller, list: Address) -> nix::Result<Vec<Address>> {
    let mut pointers = Vec::new();
    while pointers.len() < MAX_ARGUMENTS {
        let bytes = caller.read(list.wrapping_add(8 * pointers.len() as u64), 8)?;
        match bytes.try_into().map(u64::from_ne_bytes).or(Err(Errno::EFAULT))? {
            0 => return Ok(pointers),
            pointer => pointers.push(pointer),
        }
    }
    Err(Errno::E2BIG)
}
