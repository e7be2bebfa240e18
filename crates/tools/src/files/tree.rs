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
use palier_types::v1::{
    DeletePathArgs, DeletePathOutput, ErrorCode, MovePathArgs, MovePathOutput, tool_result::Output,
};

use super::{Call, Description, Halt, Sealer, count, error, record::Intent};
use palier_workspace::{
    Done, Failure,
    guard::{Protection, Secrets},
    limits::{MAX_TREE_DEPTH, MAX_TREE_ENTRIES},
    resolve::{Last, Place},
    sys::{self, Kind},
};

pub fn delete_path(call: &Call, args: &DeletePathArgs) -> Result<Done, Halt> {
    let deletion = Deletion::check(call, &args.path, args.recursive())?;
    call.confirm(&deletion.place, |sealer| deletion.seal(sealer), || deletion.describe(call))?;
    let (note, deleted) = (deletion.record(call)?, deletion.remove(call)?);
    Ok(Done { output: Output::DeletePath(DeletePathOutput { deleted }), note: note.unwrap_or_default() })
}

pub fn move_path(call: &Call, args: &MovePathArgs) -> Result<Done, Halt> {
    let mut moving = Move::check(call, &args.from, &args.to)?;
    call.confirm(&moving.from, |sealer| moving.seal(sealer), || Ok(moving.describe()))?;
    moving.carry_out(call)?;
    Ok(Done { output: Output::MovePath(MovePathOutput {}), note: String::new() })
}

/// A delete that has passed every check.
pub struct Deletion<'a> {
    pub place: Place<'a>,
    node: Node,
    report: TreeReport,
}

impl<'a> Deletion<'a> {
    pub fn check(call: &Call<'a>, typed: &str, is_recursive: bool) -> Result<Self, Failure> {
        let place = call.reach_writable(typed, Last::Link)?;
        if place.stat.is_none() && call.held_at(&place).is_some() {
            let shown = call.show(&place.path);
            let message = format!("Cannot delete {shown}: it is held, and not live. `rm` in bash drops it.");
            return error(ErrorCode::Protected, message);
        }
        let (node, report) =
            inspect(call, "delete", typed, &place, if is_recursive { Reach::Tree } else { Reach::Entry })?;
        Ok(Self { place, node, report })
    }

    pub fn seal(&self, sealer: &mut Sealer) {
        self.report.seal(sealer);
    }

    pub fn describe(&self, call: &Call) -> Result<Description, Failure> {
        let summary = format!("Delete {} ({})", call.show(&self.place.path), self.report);
        Ok(Description { warning: call.foresee(&self.place, Intent::Delete)?, ..summary.into() })
    }

    /// Stores what is to go, and says what of it cannot be brought back.
    pub fn record(&self, call: &Call) -> Result<Option<String>, Failure> {
        call.record(&self.place, Intent::Delete)
    }

    /// Removes what has been recorded, and counts it.
    pub fn remove(&self, call: &Call) -> Result<u64, Failure> {
        let (shown, mut deleted) = (call.show(&self.place.path), 0);
        self.node.remove(self.place.dir.as_fd(), &mut deleted).map_err(|errno| {
            let action = match deleted {
                0 => format!("delete {shown}"),
                _ => format!("delete the rest of {shown}, after {deleted} of its {} entries", self.report.entries),
            };
            Failure::os(&action, errno)
        })?;
        Ok(deleted)
    }
}

/// A move that has passed every check.
pub struct Move<'a> {
    pub from: Place<'a>,
    pub to: Place<'a>,
    /// Both places, as in "a.txt to b.txt".
    shown: String,
    report: TreeReport,
}

impl<'a> Move<'a> {
    pub fn check(call: &Call<'a>, typed_from: &str, typed_to: &str) -> Result<Self, Failure> {
        let from = call.reach_writable(typed_from, Last::Link)?;
        let to = call.reach_writable(typed_to, Last::Link)?;
        let shown = format!("{} to {}", call.show(&from.path), call.show(&to.path));
        let refuse = |code, why: &str| error(code, format!("Cannot move {shown}: {why}."));
        if call.workspace.is_scratch(&from.path) != call.workspace.is_scratch(&to.path) {
            return refuse(ErrorCode::Unsupported, "nothing is renamed into or out of /tmp or the home. Use `mv`");
        }
        let (node, report) = inspect(call, "move", typed_from, &from, Reach::TreeTo(typed_to, &to))?;
        if to.stat.is_some() {
            refuse(ErrorCode::AlreadyExists, "that already exists. `to` is the whole new path, and must be free")
        } else if to.path.starts_with(&from.path) {
            refuse(ErrorCode::InvalidArgument, "that lies inside it")
        } else if typed_to.ends_with('/') && node.children.is_none() {
            refuse(ErrorCode::InvalidArgument, "`to` spells a directory. Give the whole new path")
        } else {
            Ok(Self { from, to, shown, report })
        }
    }

    pub fn seal(&self, sealer: &mut Sealer) {
        self.report.seal(sealer.path(&self.to.path));
    }

    pub fn describe(&self) -> Description {
        format!("Move {} ({})", self.shown, self.report).into()
    }

    pub fn carry_out(&mut self, call: &Call) -> Result<(), Failure> {
        let Self { from, to, shown, .. } = self;
        call.record(to, Intent::Move(from))?;
        let made = to.missing_dirs();
        let moved = to.make_parents().and_then(|()| sys::rename_new(&from.dir, &from.name, &to.dir, &to.name));
        call.record_modes(&made, None);
        match moved {
            Err(Errno::EXDEV) => error(
                ErrorCode::Unsupported,
                format!("Cannot move {shown}: the kernel does not rename between these two places. Copy it instead."),
            ),
            moved => moved.map_err(|errno| Failure::os(&format!("move {shown}"), errno)),
        }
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
        return Err(Failure::Denied(
            ErrorCode::Protected,
            format!(
                "Cannot {verb} {typed}: it is the workspace, a granted path or a place that commands need, or holds one."
            ),
        ));
    }
    if place.name == "." {
        return error(
            ErrorCode::InvalidArgument,
            format!("Cannot {verb} {typed}: spell the directory by its own name."),
        );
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
            return error(
                ErrorCode::TooLarge,
                format!(
                    "Cannot {verb} {}: it has more than {MAX_TREE_ENTRIES} entries or {MAX_TREE_DEPTH} levels. Take it \
                 in parts.",
                    call.show(&self.source.1)
                ),
            );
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
            return error(
                ErrorCode::NotEmpty,
                format!("{} is not empty. To delete it with all it holds, set `recursive`.", call.show(&path)),
            );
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
