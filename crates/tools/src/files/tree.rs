//! `delete_path` and `move_path`, which act on whole trees. Every entry is checked before any is touched.

use std::{
    collections::BTreeSet,
    ffi::{OsStr, OsString},
    os::fd::{AsFd, BorrowedFd},
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
    unistd::{UnlinkatFlags, unlinkat},
};
use palier_types::v1::{DeletePathArgs, DeletePathOutput, MovePathArgs, MovePathOutput, tool_result::Output};

use super::{Call, Description, Halt, Sealer, count, error, record::Intent};
use palier_workspace::{
    Done, Failure,
    guard::{Protection, Secrets},
    limits::{MAX_TREE_DEPTH, MAX_TREE_ENTRIES},
    resolve::{Last, Place},
    sys::{self, Kind},
};

pub fn delete_path(call: &Call, args: &DeletePathArgs) -> Result<Done, Halt> {
    let place = call.reach_writable(&args.path, Last::Link)?;
    let shown = call.show(&place.path);
    if place.stat.is_none() && call.held_at(&place).is_some() {
        return error(format!("Cannot delete {shown}: it is held, and not live. `rm` in bash drops it."));
    }
    let reach = if args.recursive() { Reach::Tree } else { Reach::Entry };
    let (node, report) = inspect(call, "delete", &args.path, &place, reach)?;
    let describe = || {
        Ok(Description {
            warning: call.foresee(&place, Intent::Delete)?,
            ..format!("Delete {shown} ({report})").into()
        })
    };
    call.confirm(&place, |sealer| report.seal(sealer), describe)?;

    let note = call.record(&place, Intent::Delete)?.unwrap_or_default();
    let mut deleted = 0;
    node.remove(place.dir.as_fd(), &mut deleted).map_err(|errno| {
        let action = match deleted {
            0 => format!("delete {shown}"),
            _ => format!("delete the rest of {shown}, after {deleted} of its {} entries", report.entries),
        };
        Failure::os(&action, errno)
    })?;
    Ok(Done { output: Output::DeletePath(DeletePathOutput { deleted }), note })
}

pub fn move_path(call: &Call, args: &MovePathArgs) -> Result<Done, Halt> {
    let from = call.reach_writable(&args.from, Last::Link)?;
    let mut to = call.reach_writable(&args.to, Last::Link)?;
    let action = format!("{} to {}", call.show(&from.path), call.show(&to.path));
    if call.workspace.is_scratch(&from.path) != call.workspace.is_scratch(&to.path) {
        return error(format!("Cannot move {action}: nothing is renamed into or out of /tmp or the home. Use `mv`."));
    }
    let (node, report) = inspect(call, "move", &args.from, &from, Reach::TreeTo(&args.to, &to))?;
    if to.stat.is_some() {
        return error(format!(
            "Cannot move {action}: that already exists. `to` is the whole new path, and must be free."
        ));
    }
    if to.path.starts_with(&from.path) {
        return error(format!("Cannot move {action}: that lies inside it."));
    }
    if args.to.ends_with('/') && node.children.is_none() {
        return error(format!("Cannot move {action}: `to` spells a directory. Give the whole new path."));
    }
    let describe = || Ok(format!("Move {action} ({report})").into());
    call.confirm(&from, |sealer| report.seal(sealer.path(&to.path)), describe)?;

    call.record(&to, Intent::Move(&from))?;
    let made = to.missing_dirs();
    let moved = to.make_parents().and_then(|()| sys::rename_new(&from.dir, &from.name, &to.dir, &to.name));
    call.record_modes(&made, &[]);
    match moved {
        Ok(()) => Ok(Done { output: Output::MovePath(MovePathOutput {}), note: String::new() }),
        Err(Errno::EXDEV) => error(format!(
            "Cannot move {action}: the kernel does not rename between these two places. Copy it instead."
        )),
        Err(errno) => Err(Failure::os(&format!("move {action}"), errno).into()),
    }
}

/// What a call covers.
#[derive(Clone, Copy)]
enum Reach<'a> {
    /// One entry, or an empty directory.
    Entry,
    Tree,
    /// A tree, and the place where it will be, as typed and as resolved.
    TreeTo(&'a str, &'a Place<'a>),
}

/// An entry that has passed every check.
struct Node {
    name: OsString,
    /// What tells it from another file, and from itself after a write.
    mark: [u64; 3],
    /// The entries of a directory.
    children: Option<Vec<Node>>,
}

impl Node {
    /// Removes what was checked and no more: a file that has appeared or changed since stays, and keeps its directory.
    fn remove(&self, dir: BorrowedFd, deleted: &mut u64) -> nix::Result<()> {
        match sys::stat_at(dir, &self.name) {
            Err(Errno::ENOENT) => return Ok(()),
            stat if stat?.mark() != self.mark => return Err(Errno::ESTALE),
            _ => {}
        }
        let mut how = UnlinkatFlags::NoRemoveDir;
        if let Some(children) = &self.children {
            let inside = sys::open_dir(dir, &self.name)?;
            children.iter().try_for_each(|child| child.remove(inside.as_fd(), deleted))?;
            how = UnlinkatFlags::RemoveDir;
        }
        unlinkat(dir, self.name.as_os_str(), how)?;
        *deleted += 1;
        Ok(())
    }
}

/// What a person is told of a tree, and the hash of its listing.
#[derive(Default)]
struct TreeReport {
    entries: usize,
    dirs: usize,
    bytes: u64,
    listing: Sealer,
}

impl TreeReport {
    fn seal(&self, sealer: &mut Sealer) {
        sealer.bytes(&self.listing.seal().0);
    }
}

impl std::fmt::Display for TreeReport {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}, ", count(self.entries - self.dirs, "file", "files"))?;
        if self.dirs > 0 {
            write!(out, "{}, ", count(self.dirs, "directory", "directories"))?;
        }
        out.write_str(&count(self.bytes, "byte", "bytes"))
    }
}

fn inspect(call: &Call, verb: &str, typed: &str, place: &Place, reach: Reach) -> Result<(Node, TreeReport), Failure> {
    if call.workspace.holds_root(&place.path) {
        return Err(Failure::Denied(format!(
            "Cannot {verb} {typed}: it is the workspace, a granted path or a place that commands need, or holds one."
        )));
    }
    if place.name == "." {
        return error(format!("Cannot {verb} {typed}: spell the directory by its own name."));
    }
    if place.stat.is_none() {
        return Err(call.missing(verb, place));
    }
    let (notable, destination) = match reach {
        Reach::TreeTo(typed, to) => {
            (call.notable_entries(&[place, to]), Some((call.workspace.requested(typed), to.path.clone())))
        }
        _ => (call.notable_entries(&[place]), None),
    };
    let secrets = call.secrets(&notable);
    let mut inspection = Inspection {
        call,
        verb,
        reach,
        source: (call.workspace.requested(typed), place.path.clone()),
        destination,
        protection: Protection::new(&call.workspace.guard, &notable),
        secret_links: secrets.links(),
        secrets: &secrets,
        needs_approval: false,
        is_in_doomed_checkout: false,
        report: TreeReport::default(),
    };
    let node = inspection.visit(place.dir.as_fd(), &place.name, "".as_ref(), 0)?;
    if inspection.needs_approval { Err(Failure::NeedsApproval) } else { Ok((node, inspection.report)) }
}

struct Inspection<'a> {
    call: &'a Call<'a>,
    verb: &'a str,
    reach: Reach<'a>,
    /// The top of the tree, as requested and as resolved.
    source: (PathBuf, PathBuf),
    destination: Option<(PathBuf, PathBuf)>,
    protection: Protection<'a>,
    secrets: &'a Secrets<'a>,
    secret_links: BTreeSet<&'a PathBuf>,
    /// Kept for the end, so that nobody is asked about a tree that would be refused.
    needs_approval: bool,
    /// Whether the walk is in a clone or a worktree that is deleted as a whole, and takes its protected files with it.
    is_in_doomed_checkout: bool,
    report: TreeReport,
}

impl Inspection<'_> {
    fn visit(&mut self, dir: BorrowedFd, name: &OsStr, relative: &Path, depth: usize) -> Result<Node, Failure> {
        let (call, verb) = (self.call, self.verb);
        let below = |top: &PathBuf| if depth == 0 { top.clone() } else { top.join(relative) };
        let path = below(&self.source.1);
        let failed = |errno| call.failed(verb, &path, errno);
        let stat = sys::stat_at(dir, name).map_err(failed)?;

        for (requested, resolved) in [&self.source].into_iter().chain(&self.destination) {
            let resolved = below(resolved);
            match call.judge_paths(&below(requested), &resolved) {
                Err(Failure::NeedsApproval) => self.needs_approval = true,
                ruling => ruling?,
            }
            if !self.is_in_doomed_checkout {
                call.refuse_protected(&self.protection, &resolved, stat.kind, Some(stat.inode))?;
            }
        }
        let is_secret = call.may_be_secret(&path, &stat) && self.secrets.include_at(dir, name.as_ref(), &path, &stat);
        if is_secret || self.secret_links.contains(&path) {
            return Err(call.secret(&path));
        }

        self.report.entries += 1;
        if self.report.entries > MAX_TREE_ENTRIES || depth > MAX_TREE_DEPTH {
            return error(format!(
                "Cannot {verb} {}: it has more than {MAX_TREE_ENTRIES} entries or {MAX_TREE_DEPTH} levels. Take it \
                 in parts.",
                call.show(&self.source.1)
            ));
        }
        let numbers = [stat.inode.1, stat.size, stat.changed];
        self.report.listing.path(relative).bytes(numbers.map(u64::to_le_bytes).as_flattened());
        if stat.kind != Kind::Dir {
            self.report.bytes = self.report.bytes.saturating_add(if stat.kind == Kind::File { stat.size } else { 0 });
            return Ok(Node { name: name.to_owned(), mark: stat.mark(), children: None });
        }

        self.report.dirs += 1;
        let inside = sys::open_dir(dir, name).map_err(failed)?;
        let mut entries = sys::entries(&inside).map_err(failed)?;
        if matches!(self.reach, Reach::Entry) && !entries.is_empty() {
            return error(format!(
                "{} is not empty. To delete it with all it holds, set `recursive`.",
                call.show(&path)
            ));
        }
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        let was_in_checkout = self.is_in_doomed_checkout;
        self.is_in_doomed_checkout |=
            matches!(self.reach, Reach::Tree) && entries.iter().any(|(name, _)| name == ".git");
        let mut children = Vec::new();
        for (name, _) in &entries {
            children.push(self.visit(inside.as_fd(), name, &relative.join(name), depth + 1)?);
        }
        self.is_in_doomed_checkout = was_in_checkout;
        Ok(Node { name: name.to_owned(), mark: stat.mark(), children: Some(children) })
    }
}
