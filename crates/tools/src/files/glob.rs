//! `glob`.

use std::{cmp::Reverse, collections::BinaryHeap, path::Path, time::Instant};

use palier_types::v1::{ErrorCode, GlobArgs, GlobOutput, tool_result::Output};
use palier_workspace::{
    Done, Failure,
    limits::{MAX_PATHS, SCAN_TIME},
    name,
    resolve::Last,
    sys::{self, Kind},
};

use super::{
    Call, Halt, count, error, sentences,
    walk::{Glob, Walk, below},
};
use crate::call::PathField;

pub fn glob(call: &Call, args: &GlobArgs) -> Result<Done, Halt> {
    let typed = args.path.as_path();
    let place = call.workspace.resolve(typed, Last::Target)?;
    let refusal = call.judge_start(typed, &place)?;
    if place.stat.ok_or_else(|| call.missing("search", &place))?.kind != Kind::Dir {
        return error(ErrorCode::NotDirectory, format!("Cannot search {typed}: it is not a directory."));
    }
    let requested = call.workspace.requested(typed);
    let pattern = anchored(&args.pattern, [&place.path, &requested])?;
    let glob = Glob::new("pattern", &pattern, call.workspace.path(), &place.path)?;
    call.confirm(&place, |_| {}, || Ok(format!("Find {} in {}", args.pattern, call.show(&place.path)).into()))?;

    let walk =
        sys::open_dir(&place.dir, &place.name).and_then(|top| Walk::new(call.workspace, &glob, top, &place.path));
    let mut walk = walk.map_err(|errno| call.failed("search", &place.path, errno))?;
    // The oldest is on top, to be dropped when a newer one comes.
    let (mut newest, mut found, start) = (BinaryHeap::new(), 0, Instant::now());
    for batch in walk.by_ref().take_while(|_| start.elapsed() < SCAN_TIME) {
        for (name, path) in batch.names.iter().map(|name| (name, batch.dir.path.join(name))) {
            if !glob.admits(&path, Kind::File) || batch.dir.ignores.exclude(&path, Kind::File) {
                continue;
            }
            match call.judge_paths(&requested.join(below(&path, &place.path)), &path) {
                Err(Failure::Denied(..)) => continue,
                ruling => ruling?,
            }
            let Ok(stat) = sys::stat_at(&batch.dir.handle, name) else { continue };
            newest.push((Reverse(stat.modified.cast_signed()), path));
            found += 1;
            if found > MAX_PATHS {
                newest.pop();
            }
        }
    }
    if let Some(refusal) = refusal.filter(|_| found == 0) {
        return Err(refusal.into());
    }
    let is_late = start.elapsed() >= SCAN_TIME;
    let notes = [
        (found > MAX_PATHS)
            .then(|| format!("These are the newest {MAX_PATHS} of {found}. Narrow `pattern` or `path`.")),
        (found == 0).then(|| {
            "No file matches. Directories are not listed, and to search an ignored one, give it as `path`.".into()
        }),
        is_late.then(|| format!("The search was stopped after {SCAN_TIME:?}. Narrow `path`.")),
        (walk.skipped > 0).then(|| format!("{} could not be read.", count(walk.skipped, "directory", "directories"))),
    ];
    let paths = newest.into_sorted_vec().iter().map(|(_, path)| call.show(path)).collect();
    let output = GlobOutput { paths, truncated: found > MAX_PATHS || is_late };
    Ok(Done { output: Output::Glob(output), note: sentences(notes) })
}

/// Makes an absolute pattern relative to the searched directory, which has these two spellings.
fn anchored(pattern: &str, searched: [&Path; 2]) -> Result<String, Failure> {
    if !pattern.starts_with('/') && name::anchor(pattern).is_none() && !pattern.starts_with("../") {
        return Ok(pattern.to_owned());
    }
    match searched.into_iter().find_map(|dir| Path::new(pattern).strip_prefix(dir).ok()) {
        Some(rest) => Ok(format!("./{}", rest.display())),
        None => error(
            ErrorCode::InvalidArgument,
            "`pattern` is matched inside the searched directory. Give the other directory as `path`.".to_owned(),
        ),
    }
}
