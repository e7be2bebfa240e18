//! `grep`.
//!
//! Threads take batches of files from one ordered walk, and stop taking them once enough has been found. Every batch
//! that was taken is finished, so the result is the start of the full answer, whichever thread ran faster.

mod search;

use std::{
    path::Path,
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Instant,
};

use palier_types::v1::{GrepArgs, GrepOutput, tool_result::Output};
use palier_types::words::some_of;
use search::{Found, Query, Searchers};

use super::walk::{Batch, Glob, Walk, below};
use super::{Call, Halt, count, sentences};
use palier_workspace::{
    Done, Failure,
    guard::Secrets,
    limits::SCAN_TIME,
    resolve::{Last, Place},
    sys::{self, Kind, Opened},
    threads::on_each_processor,
};

use crate::call::PathField;

pub fn grep(call: &Call, args: &GrepArgs) -> Result<Done, Halt> {
    let typed = args.path.as_path();
    let place = call.workspace.resolve(typed, Last::Target)?;
    let refusal = call.judge_start(typed, &place)?;
    let query = Query::new(args)?;
    let glob = Glob::new("glob", args.glob(), call.workspace.path(), &place.path)?;
    let describe = || Ok(format!("Search {} for {}", call.show(&place.path), args.pattern).into());
    let failed = |error| call.failed("search", &place.path, error);

    if place.stat.is_none_or(|stat| stat.kind != Kind::Dir) {
        let opened = call.open_to_read(&place, "search")?;
        call.confirm(&place, |_| {}, describe)?;
        let mut part = Part::default();
        let encoding = query
            .search(&mut query.searchers(), &opened, || call.show(&place.path), &mut part.found)
            .map_err(failed)?;
        let mut done = assemble(&query, vec![part], 0)?;
        if encoding.is_none() {
            done.note = format!("{typed} is a binary file, so it was not searched.");
        }
        return Ok(done);
    }

    call.confirm(&place, |_| {}, describe)?;
    let walk =
        sys::open_dir(&place.dir, &place.name).and_then(|top| Walk::new(call.workspace, &glob, top, &place.path));
    let notable = call.notable_entries(&[&place]);
    let search = TreeSearch {
        call,
        place: &place,
        requested: &call.workspace.requested(typed),
        glob: &glob,
        secrets: call.secrets(&notable),
        walk: Mutex::new((walk.map_err(|errno| failed(errno.into()))?, 0)),
        matches: AtomicUsize::new(0),
        weight: AtomicUsize::new(0),
        stopped: AtomicBool::new(false),
        allowed_any: AtomicBool::new(false),
    };
    let parts = search.run(&query);
    let allowed_any = search.allowed_any.into_inner();
    if let Some(refusal) = refusal.filter(|_| !allowed_any) {
        return Err(refusal.into());
    }
    let mut done = assemble(&query, parts, search.walk.into_inner().map_or(0, |(walk, _)| walk.skipped))?;
    if !allowed_any && !args.glob().is_empty() {
        let note = format!(
            "`glob` selects no file in {}, so nothing was searched. It is matched against paths relative to `path` \
             or to the workspace, never against absolute ones, and files that git ignores are left out. {}",
            call.show(&place.path),
            done.note
        );
        done.note = note.trim_end().to_owned();
    }
    Ok(done)
}

/// What came of one batch.
#[derive(Default)]
struct Part {
    position: usize,
    found: Found,
    /// The files that could not be searched to their end.
    skipped: usize,
    /// What ended the search after `found`, if anything did.
    end: Option<End>,
}

enum End {
    NeedsApproval,
    OutOfTime,
}

struct TreeSearch<'a> {
    call: &'a Call<'a>,
    place: &'a Place<'a>,
    requested: &'a Path,
    glob: &'a Glob,
    secrets: Secrets<'a>,
    /// The walk, and how many batches it has given.
    walk: Mutex<(Walk<'a>, usize)>,
    matches: AtomicUsize,
    weight: AtomicUsize,
    stopped: AtomicBool,
    allowed_any: AtomicBool,
}

impl TreeSearch<'_> {
    fn run(&self, query: &Query) -> Vec<Part> {
        // Each thread has its own copy of the matcher, and so its own cache.
        let mut parts = on_each_processor(|| self.work(&query.clone()));
        parts.sort_by_key(|part| part.position);
        parts
    }

    fn work(&self, query: &Query) -> Vec<Part> {
        let mut searchers = query.searchers();
        let mut parts = Vec::new();
        while !self.stopped.load(Relaxed) {
            let (batch, position) = {
                let mut walk = self.walk.lock().unwrap_or_else(PoisonError::into_inner);
                walk.1 += 1;
                (walk.0.next(), walk.1)
            };
            let Some(batch) = batch else { break };
            let part = Part { position, ..self.search(query, &mut searchers, &batch) };
            let Found { matches, weight, near, decoded } = &part.found;
            if matches.is_empty() && near.is_none() && decoded.is_empty() && part.skipped == 0 && part.end.is_none() {
                continue;
            }
            let matches = self.matches.fetch_add(matches.len(), Relaxed) + matches.len();
            let weight = self.weight.fetch_add(*weight, Relaxed) + weight;
            self.stopped.fetch_or(part.end.is_some() || query.overflows(matches, weight), Relaxed);
            parts.push(part);
        }
        parts
    }

    /// Rules and secrets are checked before a file is searched, not once it has matched. Otherwise the time that a
    /// call takes, or its asking for approval, would tell whether a guess at the content was right.
    fn search(&self, query: &Query, searchers: &mut Searchers, batch: &Batch) -> Part {
        let mut part = Part::default();
        let respelled = self.requested != self.place.path;
        let mut allowed_any = false;
        for name in &batch.names {
            let path = batch.dir.path.join(name);
            if !self.glob.admits(&path, Kind::File) || batch.dir.ignores.exclude(&path, Kind::File) {
                continue;
            }
            let requested = respelled.then(|| self.requested.join(below(&path, &self.place.path)));
            match self.call.judge_paths(requested.as_ref().unwrap_or(&path), &path) {
                Ok(()) => allowed_any = true,
                Err(Failure::NeedsApproval) => {
                    (allowed_any, part.end) = (true, Some(End::NeedsApproval));
                    break;
                }
                Err(_) => continue,
            }
            let searched = Opened::at(&batch.dir.handle, name).and_then(|opened| {
                if self.call.may_be_secret(&path, &opened.stat) && self.secrets.include(&path, &opened) {
                    return Ok(None);
                }
                query.search(searchers, &opened, || self.call.show(&path), &mut part.found)
            });
            part.skipped += usize::from(searched.is_err());
            if query.overflows(part.found.matches.len(), part.found.weight) {
                break;
            }
        }
        if allowed_any && !self.allowed_any.load(Relaxed) {
            self.allowed_any.store(true, Relaxed);
        }
        part.end = part.end.or_else(|| (Instant::now() > query.deadline).then_some(End::OutOfTime));
        part
    }
}

/// Joins the parts, in order, up to the limits of a result.
fn assemble(query: &Query, parts: Vec<Part>, mut skipped: usize) -> Result<Done, Failure> {
    let done = |Found { matches, near, decoded, .. }, truncated, note| {
        let near = near.filter(|_| matches.is_empty());
        let decoded = some_of(decoded)
            .map(|files| format!("These were not searched as plain UTF-8: {files}. `encoding` overrides a guess."));
        Done { output: Output::Grep(GrepOutput { matches, truncated }), note: sentences([note, near, decoded]) }
    };
    let mut all = Found::default();
    for part in parts {
        all.near = all.near.or(part.found.near);
        all.decoded.extend(part.found.decoded);
        for found in part.found.matches {
            all.push(found);
            if query.overflows(all.matches.len(), all.weight) {
                all.matches.pop();
                let remedy = if all.matches.len() == query.most { ", or raise `max_matches`" } else { "" };
                let note = format!(
                    "There are more matches than these {}. Narrow `pattern`, `path` or `glob`{remedy}.",
                    all.matches.len()
                );
                return Ok(done(all, true, Some(note)));
            }
        }
        skipped += part.skipped;
        match part.end {
            Some(End::NeedsApproval) => return Err(Failure::NeedsApproval),
            Some(End::OutOfTime) => {
                return Ok(done(
                    all,
                    true,
                    Some(format!("The search was stopped after {SCAN_TIME:?}. Narrow `path` or `glob`.")),
                ));
            }
            None => {}
        }
    }
    let note = (skipped > 0).then(|| {
        format!(
            "{} could not be searched: unreadable, nested too deep, or with too long a line.",
            count(skipped, "file or directory", "files or directories")
        )
    });
    Ok(done(all, false, note))
}
