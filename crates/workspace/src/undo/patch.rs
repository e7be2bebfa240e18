//! A list of changes as a patch that `git apply` takes, forwards and in reverse.

use std::{
    collections::HashSet,
    io::{self, Write},
    os::unix::ffi::OsStrExt,
    path::Path,
};

use gix_hash::Kind as HashKind;
use gix_validate::path::component::{Mode, Options};
use gix_zlib::{Compression, stream::deflate};
use palier_types::{Blob, Delta, State, UndoStore, words};
use serde::{Deserialize, Serialize};

use crate::{Workspace, describe::describe, diff::add_hunks, git::config};

const FILE: u32 = 0o100644;
const EXECUTABLE: u32 = 0o100755;
const LINK: u32 = 0o120000;

#[derive(Debug, Serialize, Deserialize)]
pub struct Patch {
    pub bytes: Blob,
    /// Sentences that name what a patch cannot hold.
    pub notes: Vec<String>,
}

/// A file or a link, as git knows it.
#[derive(PartialEq)]
struct Version {
    mode: u32,
    content: Vec<u8>,
}

/// The patch of `deltas`. A patch that is cut short would do harm, so one of more than `most` bytes is an error.
pub fn patch(workspace: &Workspace, store: &dyn UndoStore, deltas: &[Delta], most: usize) -> io::Result<Patch> {
    let repository = workspace.repository();
    // Git takes these paths from the top of the checkout, wherever it is run.
    let top = repository.map_or(workspace.path(), |repository| &repository.top);
    let settings = repository.and_then(|it| config::read(&it.common_dir.join("config"))).unwrap_or_default();
    let is_sha256 = settings.iter().any(|it| it.is("extensions", "objectformat") && it.path() == "sha256");
    let hash = if is_sha256 { HashKind::Sha256 } else { HashKind::Sha1 };

    let description = describe(workspace, store, deltas);
    let parents: HashSet<_> = deltas.iter().filter_map(|delta| delta.path.parent()).collect();
    let (mut bytes, mut left_out) = (Vec::new(), Vec::new());
    for delta @ Delta { path, old, new, .. } in &description.rest {
        let mut leave_out = |why: &str| left_out.push(format!("{} ({why})", words::path(workspace.path(), path)));
        if delta.is_in_git() || repository.is_some_and(|it| path.starts_with(&it.common_dir)) {
            leave_out("git's own");
            continue;
        }
        let Ok(name) = path.strip_prefix(top) else {
            leave_out("outside the checkout");
            continue;
        };
        if let Some(why) = old.left_out().or(new.left_out()) {
            leave_out(&why.to_string());
            continue;
        }
        if !is_allowed_by_git(name, [old, new].iter().any(|state| matches!(state, State::Link(_)))) {
            leave_out("git refuses its name");
            continue;
        }
        let (before, after) = (version(store, old)?, version(store, new)?);
        match (&before, &after) {
            // Git makes and removes the directories of the files that it does.
            _ if old.is_dir() != new.is_dir() && !parents.contains(path.as_path()) => leave_out("an empty directory"),
            _ if before == after && old.is_dir() == new.is_dir() => leave_out("a mode that git does not keep"),
            _ => {}
        }
        match (before.as_ref(), after.as_ref()) {
            (before, after) if before == after => {}
            (Some(before), Some(after)) if (before.mode == LINK) != (after.mode == LINK) => {
                add_file(&mut bytes, name, hash, Some(before), None)?;
                add_file(&mut bytes, name, hash, None, Some(after))?;
            }
            (before, after) => add_file(&mut bytes, name, hash, before, after)?,
        }
        if bytes.len() > most {
            return Err(io::Error::other(format!(
                "the patch would be larger than {} MiB by the end of {}. Name paths, to get it in parts",
                most >> 20,
                words::path(workspace.path(), path)
            )));
        }
    }
    let in_git =
        words::some_of(description.actions).map(|it| format!("The patch leaves out what it does in git: {it}."));
    let left_out = words::some_of(left_out).map(|paths| format!("The patch leaves out {paths}."));
    Ok(Patch { bytes: bytes.into(), notes: in_git.into_iter().chain(left_out).collect() })
}

/// One name such as `.GIT` or `git~1` would make git refuse the whole patch.
fn is_allowed_by_git(name: &Path, is_link: bool) -> bool {
    let options = Options { protect_windows: false, protect_hfs: false, protect_ntfs: true };
    let mut parts = name.as_os_str().as_bytes().split(|byte| b"/\\".contains(byte));
    parts.all(|part| {
        [&b""[..], b".", b".."].contains(&part)
            || gix_validate::path::component(part.into(), is_link.then_some(Mode::Symlink), options).is_ok()
    })
}

fn version(store: &dyn UndoStore, state: &State) -> io::Result<Option<Version>> {
    Ok(match state {
        State::File { hash, mode, .. } => {
            Some(Version { mode: if mode & 0o100 == 0 { FILE } else { EXECUTABLE }, content: store.load(*hash)? })
        }
        State::Link(target) => Some(Version { mode: LINK, content: target.as_os_str().as_bytes().into() }),
        State::Absent | State::Dir { .. } | State::LeftOut { .. } => None,
    })
}

fn add_file(
    out: &mut Vec<u8>,
    name: &Path,
    hash: HashKind,
    old: Option<&Version>,
    new: Option<&Version>,
) -> io::Result<()> {
    let (from, to) = (quoted("a/", name), quoted("b/", name));
    writeln!(out, "diff --git {from} {to}")?;
    let mut kept_mode = String::new();
    match (old.map(|it| it.mode), new.map(|it| it.mode)) {
        (None, None) => {}
        (None, Some(mode)) => writeln!(out, "new file mode {mode:o}")?,
        (Some(FILE), None) => writeln!(out, "deleted file mode {FILE:o}")?,
        // Without the second line, `git apply -R` in git 2.47 brings back a link or a program as a plain file.
        (Some(mode), None) => writeln!(out, "deleted file mode {mode:o}\nnew mode {mode:o}")?,
        (Some(old), Some(new)) if old != new => writeln!(out, "old mode {old:o}\nnew mode {new:o}")?,
        (Some(mode), Some(_)) => kept_mode = format!(" {mode:o}"),
    }
    let [before, after] = [old, new].map(|side| side.map_or(&[][..], |it| &it.content));
    if before == after {
        return Ok(());
    }
    // Git checks a binary file against these ids, and they let it merge with `--3way`.
    let id = |side: Option<&Version>| match side {
        Some(it) => gix_object::compute_hash(hash, gix_object::Kind::Blob, &it.content).map_err(io::Error::other),
        None => Ok(hash.null()),
    };
    writeln!(out, "index {}..{}{kept_mode}", id(old)?, id(new)?)?;
    if [before, after].iter().any(|content| memchr::memchr(0, content).is_some()) {
        writeln!(out, "GIT binary patch")?;
        return add_literal(out, after).and_then(|()| add_literal(out, before));
    }
    writeln!(out, "--- {}\n+++ {}", old.map_or("/dev/null", |_| &from), new.map_or("/dev/null", |_| &to))?;
    add_hunks(out, before, after, usize::MAX);
    Ok(())
}

/// A name in git's quotation, which is ASCII. One with a space is quoted too, so that it is plain where it ends.
fn quoted(side: &str, name: &Path) -> String {
    let name = [side.as_bytes(), name.as_os_str().as_bytes()].concat();
    let quoted = gix_quote::ansi_c::quote(name[..].into()).to_string();
    if quoted.contains(' ') && !quoted.starts_with('"') { format!("\"{quoted}\"") } else { quoted }
}

/// A whole content, compressed, in git's base 85. The first letter of a line says how many bytes it holds.
fn add_literal(out: &mut Vec<u8>, content: &[u8]) -> io::Result<()> {
    const DIGITS: &[u8; 85] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
    let mut compressor = deflate::Write::new(Vec::new(), Compression::BEST_SPEED);
    compressor.write_all(content)?;
    compressor.flush()?;
    writeln!(out, "literal {}", content.len())?;
    for line in compressor.into_inner().chunks(52) {
        out.push(DIGITS[9 + line.len()]);
        for group in line.chunks(4) {
            let value = u32::from_be_bytes(std::array::from_fn(|at| group.get(at).copied().unwrap_or(0)));
            out.extend((0..5).rev().map(|place| DIGITS[(value / 85_u32.pow(place) % 85) as usize]));
        }
        out.push(b'\n');
    }
    writeln!(out)
}
