//! `list_dir`.

use std::{collections::VecDeque, path::PathBuf, time::Instant};

use palier_types::v1::{Entry, EntryKind, ErrorCode, ListDirArgs, ListDirOutput, tool_result::Output};

use super::{Call, Halt, count, error};
use palier_workspace::{
    Done, Failure,
    guard::names,
    limits::{MAX_ENTRIES, MAX_RESULT_BYTES, SCAN_TIME},
    name,
    resolve::Last,
    sys::{self, Kind},
    text,
};

use crate::call::PathField;

pub fn list_dir(call: &Call, args: &ListDirArgs) -> Result<Done, Halt> {
    let typed = args.path.as_path();
    let place = call.workspace.resolve(typed, Last::Target)?;
    let refusal = call.judge_start(typed, &place)?;
    let failed = |errno| call.failed("list", &place.path, errno);
    if place.stat.ok_or_else(|| call.missing("list", &place))?.kind != Kind::Dir {
        return error(ErrorCode::NotDirectory, format!("Cannot list {typed}: it is not a directory."));
    }
    let top = sys::open_dir(&place.dir, &place.name).map_err(failed)?;
    let depth = args.depth.unwrap_or(1);
    let summary = || format!("List {}, {} deep", call.show(&place.path), count(depth, "level", "levels"));
    call.confirm(&place, |_| {}, || Ok(summary().into()))?;

    // Level by level, so that a listing which is cut short still has the upper levels whole.
    let (requested, start) = (call.workspace.requested(typed), Instant::now());
    let is_workspace = place.path == call.workspace.path();
    let mut output = ListDirOutput::default();
    let (mut weight, mut unreadable) = (0, 0);
    let mut pending = VecDeque::from([(PathBuf::new(), 1)]);
    'levels: while let Some((relative, level)) = pending.pop_front() {
        let (mut entries, dir) = match sys::descend(&top, &relative).and_then(|dir| Ok((sys::entries(&dir)?, dir))) {
            Ok(listing) => listing,
            Err(errno) if level == 1 => return Err(failed(errno).into()),
            Err(_) => {
                unreadable += 1;
                continue;
            }
        };
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        for (name, kind) in entries {
            let path = relative.join(&name);
            if kind == Kind::Dir
                && level < depth
                && !names::is_dot_git(&name)
                && !call.workspace.is_excluded(&place.path.join(&path))
            {
                pending.push_back((path.clone(), level + 1));
            }
            match call.judge_paths(&requested.join(&path), &place.path.join(&path)) {
                Err(Failure::Denied(..)) => continue,
                ruling => ruling?,
            }
            let size = if kind == Kind::File { sys::stat_at(&dir, &name).map_or(0, |stat| stat.size) } else { 0 };
            let spelled = if is_workspace { name::literal(name::escape(&path)) } else { name::escape(&path) };
            let entry = Entry { name: spelled, kind: entry_kind(kind).into(), size };
            weight += text::weight(&entry.name) + 40;
            if output.entries.len() == MAX_ENTRIES || weight > MAX_RESULT_BYTES || start.elapsed() > SCAN_TIME {
                output.truncated = true;
                break 'levels;
            }
            output.entries.push(entry);
        }
    }
    if let Some(refusal) = refusal.filter(|_| output.entries.is_empty()) {
        return Err(refusal.into());
    }
    output.entries.sort_by(|a, b| a.name.cmp(&b.name));

    let mut notes = Vec::new();
    if output.truncated {
        notes.push(format!(
            "The listing stops at {} entries. List a subdirectory, or fewer levels.",
            output.entries.len()
        ));
    }
    if unreadable > 0 {
        notes.push(format!("{} could not be read.", count(unreadable, "directory", "directories")));
    }
    Ok(Done { output: Output::ListDir(output), note: notes.join(" ") })
}

pub fn entry_kind(kind: Kind) -> EntryKind {
    match kind {
        Kind::File => EntryKind::File,
        Kind::Dir => EntryKind::Dir,
        Kind::Symlink => EntryKind::Symlink,
        Kind::Socket | Kind::Other => EntryKind::Other,
    }
}
