//! `apply_patch`. Every file is checked, and its new content worked out, before any is touched.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    time::Instant,
};

use nix::{
    fcntl::AtFlags,
    unistd::{AccessFlags, UnlinkatFlags, faccessat, unlinkat},
};
use palier_policy::Tool;
use palier_types::v1::{self, ApplyPatchArgs, ApplyPatchOutput, ChangeKind, ErrorCode, tool_result::Output};
use palier_workspace::{
    Done, Failure, GIT_CONTROLS, diff,
    limits::{MAX_FILE_BYTES, MAX_PATCHED_BYTES, SCAN_TIME},
    resolve::{Last, Place},
    rewrite::Existing,
    sys::{self, Kind},
    text::{Encoding, undecoded},
};

use super::{
    Call, Description, Halt, Sealer, count,
    encoding::Encoder,
    error,
    record::Intent,
    sentences,
    store::{self, Target},
    tree::{Deletion, Move},
};
use crate::patch::{self, Change, FilePatch, Hunk, Misfit, Removal};

/// One thing to do to one file.
enum Step<'a> {
    Write { place: Place<'a>, target: Target, new: Vec<u8> },
    Move(Move<'a>),
    Delete(Deletion<'a>),
}

pub fn apply_patch(call: &Call, args: &ApplyPatchArgs) -> Result<Done, Halt> {
    let (steps, notes, paths, inodes) = Default::default();
    let mut patch = Patch { call, steps, notes, paths, inodes, deadline: Instant::now() + SCAN_TIME };
    for file in patch::parse(&args.patch)? {
        patch.add(&file)?;
    }
    patch.refuse_repository()?;
    let Patch { mut steps, mut notes, .. } = patch;
    let output = Output::ApplyPatch(ApplyPatchOutput { changes: changes(call, &steps) });
    if let Some(step) = steps.iter().find(|step| step.is_protected()).filter(|_| steps.len() > 1) {
        return Err(Failure::Denied(
            ErrorCode::Protected,
            format!(
                "Nothing was changed: {} is protected, so its change waits for the user's yes, and cannot be made \
             together with the others. Send it in a patch of its own.",
                call.show(&step.place().path)
            ),
        )
        .into());
    }
    call.confirm(
        steps[0].place(),
        |sealer| steps.iter().for_each(|step| step.seal(sealer)),
        || describe(call, &steps),
    )?;

    if let [Step::Write { place, target: Target::Protected(draft), new }] = &mut steps[..] {
        return Err(draft.hold(call, place, std::mem::take(new), Done { output, note: notes.join(" ") }));
    }
    // What is easiest to take back comes first. A `neutral` worker cannot remove a file that it has made.
    steps.sort_by_key(|step| match step {
        Step::Write { target: Target::Existing(_), .. } => 0,
        Step::Write { .. } => 1,
        Step::Move(_) => 2,
        Step::Delete(..) => 3,
    });
    for at in 0..steps.len() {
        match steps[at].carry_out(call) {
            Ok(lasting) => notes.extend(lasting),
            Err(failure) => return Err(take_back(call, &mut steps[..at], failure).into()),
        }
    }
    // A delete cannot be taken back here, so none is made before all else has worked.
    let remove = |step: &Step| if let Step::Delete(deletion) = step { deletion.remove(call).map(drop) } else { Ok(()) };
    steps.iter().try_for_each(remove).map_err(|failure| take_back(call, &mut steps, failure))?;
    Ok(Done { output, note: notes.join(" ") })
}

/// A patch while it is being checked.
struct Patch<'a, 'c> {
    call: &'c Call<'a>,
    steps: Vec<Step<'a>>,
    notes: Vec<String>,
    /// What the files so far are, under whichever name.
    paths: Vec<PathBuf>,
    inodes: HashSet<sys::Inode>,
    deadline: Instant,
}

impl<'a> Patch<'a, '_> {
    fn add(&mut self, FilePatch { path, change }: &FilePatch) -> Result<(), Failure> {
        match change {
            Change::Add { text, replaces, is_executable } => {
                self.notes.extend(is_executable.then(|| format!("A patch sets no mode, so {path} is not executable.")));
                if let Some(removal) = replaces {
                    let call = &self.call.acting(Tool::WriteFile);
                    let place = call.reach_writable(path, Last::Link)?;
                    if place.stat.is_some_and(|stat| stat.kind == Kind::Symlink) {
                        return error(
                            ErrorCode::Unsupported,
                            format!("Nothing was changed: a patch cannot replace the link {path}. Delete it first."),
                        );
                    }
                    self.check_removal(call, &place, removal)?;
                }
                self.write(Tool::WriteFile, path, |old, shown| match old {
                    Some(_) if replaces.is_none() => error(
                        ErrorCode::AlreadyExists,
                        format!("Nothing was changed: the patch adds {shown}, which exists. Update it instead."),
                    ),
                    _ => store::check_size(text.clone().into_bytes(), shown),
                })?;
            }
            Change::Delete(removal) => self.delete(path, removal)?,
            Change::Update { passes, move_to } => {
                let (mut is_loose, deadline) = (false, self.deadline);
                if let Some((first, later)) = passes.split_first() {
                    self.write(Tool::EditFile, path, |old, shown| {
                        let new = patched(old.unwrap_or_default(), first, shown, deadline, &mut is_loose)?;
                        later.iter().try_fold(new, |old, hunks| patched(&old, hunks, shown, deadline, &mut is_loose))
                    })?;
                }
                let loose = || format!("In {path}, a hunk fitted only with its indentation ignored: check the result.");
                self.notes.extend(is_loose.then(loose));
                if let Some(to) = move_to.as_ref().filter(|to| *to != path || passes.is_empty()) {
                    let moving = Move::check(&self.call.acting(Tool::MovePath), path, to)?;
                    if passes.is_empty() {
                        self.reserve(&moving.from)?;
                    }
                    self.reserve(&moving.to)?;
                    [&moving.from, &moving.to].into_iter().try_for_each(|place| self.check_directory(place))?;
                    self.steps.push(Step::Move(moving));
                }
            }
        }
        if self.steps.iter().map(Step::weight).sum::<usize>() > MAX_PATCHED_BYTES {
            let message = format!("Nothing was changed: the patch's files come to over {MAX_PATCHED_BYTES} bytes.");
            return error(ErrorCode::TooLarge, message);
        }
        Ok(())
    }

    /// `make` is given the file's bytes, if it exists, and its name. It gives the new bytes.
    fn write(
        &mut self,
        like: Tool,
        path: &str,
        make: impl FnOnce(Option<&[u8]>, &str) -> Result<Vec<u8>, Failure>,
    ) -> Result<(), Failure> {
        let call = &self.call.acting(like);
        let place = store::reach_file(call, path)?;
        self.reserve(&place)?;
        let target = store::claim(call, &place, "patch", MAX_FILE_BYTES)?;
        match &target {
            target if target.bytes().is_none() && like == Tool::EditFile => return Err(call.missing("patch", &place)),
            Target::New => self.check_directory(&place)?,
            _ => {}
        }
        let new = make(target.bytes(), &call.show(&place.path))?;
        self.steps.push(Step::Write { place, target, new });
        Ok(())
    }

    fn delete(&mut self, path: &str, removal: &Removal) -> Result<(), Failure> {
        let call = &self.call.acting(Tool::DeletePath);
        if call.reach_writable(path, Last::Link)?.stat.is_some_and(|stat| stat.kind == Kind::Dir) {
            return error(ErrorCode::IsDirectory, format!("Cannot delete {path} by a patch: it is a directory."));
        }
        let deletion = Deletion::check(call, path, false)?;
        let place = &deletion.place;
        self.reserve(place).and_then(|()| self.check_directory(place))?;
        self.check_removal(call, place, removal)?;
        self.steps.push(Step::Delete(deletion));
        Ok(())
    }

    /// Refuses to do away with a file that has other lines than the patch says.
    fn check_removal(&self, call: &Call, place: &Place, removal: &Removal) -> Result<(), Failure> {
        let is_link = place.stat.is_some_and(|stat| stat.kind == Kind::Symlink);
        let Some(hunks) = removal.as_ref().filter(|_| !is_link) else { return Ok(()) };
        let (shown, old) = (call.show(&place.path), call.open_to_read(place, "delete")?.bytes(MAX_FILE_BYTES));
        let old = old.map_err(|error| call.failed("delete", &place.path, error))?;
        let left = patched(&old, hunks, &shown, self.deadline, &mut false)?;
        if Encoding::of(&left, None).is_some_and(|encoding| encoding.decode(&left).0.trim().is_empty()) {
            return Ok(());
        }
        error(ErrorCode::Conflict, format!("Nothing was changed: {shown} has lines that the patch does not delete."))
    }

    /// The guard refuses a file that completes a bare repository on disk. Here none of the other files is there yet.
    fn refuse_repository(&self) -> Result<(), Failure> {
        let is_control = |part: &Path| GIT_CONTROLS.iter().any(|name| part.ends_with(name));
        let is_new = |part: &&Path| sys::is_absent(part);
        let made = || self.paths.iter().flat_map(|path| path.ancestors().take_while(is_new));
        let controlled: HashSet<_> = made().filter(|part| is_control(part)).filter_map(|part| part.parent()).collect();
        let is_head =
            |path: &&PathBuf| path.ends_with("HEAD") && path.parent().is_some_and(|dir| controlled.contains(dir));
        match self.paths.iter().find(is_head).filter(|_| !self.call.workspace.guard.is_off()) {
            Some(head) => Err(Failure::Denied(
                ErrorCode::Protected,
                format!(
                    "Nothing was changed: with {}, git would take its directory for a repository, and obey the config there.",
                    self.call.show(head)
                ),
            )),
            None => Ok(()),
        }
    }

    /// Refuses a place that an earlier part of the patch has, or lies above or below.
    fn reserve(&mut self, place: &Place) -> Result<(), Failure> {
        let is_taken = self.paths.iter().any(|path| path.starts_with(&place.path) || place.path.starts_with(path));
        if is_taken || place.stat.is_some_and(|stat| !self.inodes.insert(stat.inode)) {
            return Err(patch::twice(&self.call.show(&place.path)));
        }
        self.paths.push(place.path.clone());
        Ok(())
    }

    /// Finds out now if a place's directory is closed to changes.
    fn check_directory(&self, place: &Place) -> Result<(), Failure> {
        let checked = faccessat(&place.dir, ".", AccessFlags::W_OK, AtFlags::empty());
        checked.map_err(|errno| self.call.failed("change", &place.path, errno))
    }
}

/// A file's bytes after one pass.
fn patched(
    old: &[u8],
    hunks: &[Hunk],
    shown: &str,
    deadline: Instant,
    is_loose: &mut bool,
) -> Result<Vec<u8>, Failure> {
    let Some(encoding) = Encoding::of(old, None) else {
        return error(ErrorCode::BadContent, format!("{shown} is a binary file, which a patch cannot change."));
    };
    let (text, is_lossy) = encoding.decode(old);
    let fitted = patch::fit(&text, hunks, deadline).map_err(|Misfit { hunk, why }| {
        let message = format!("Nothing was changed: hunk {hunk} does not fit {shown}: {why}. Read the file again.");
        Failure::Error(ErrorCode::Conflict, message)
    })?;
    *is_loose |= fitted.is_loose;
    let mut encoder = Encoder::new(encoding, old, &text, is_lossy, shown);
    fitted.edits.iter().try_for_each(|(part, replacement)| encoder.replace(part.clone(), replacement))?;
    encoder.finish(&fitted.apply(&text))
}

impl Step<'_> {
    fn place(&self) -> &Place<'_> {
        match self {
            Self::Write { place, .. } | Self::Move(Move { from: place, .. }) => place,
            Self::Delete(deletion) => &deletion.place,
        }
    }

    fn is_protected(&self) -> bool {
        matches!(self, Self::Write { target, .. } if target.is_protected())
    }

    fn weight(&self) -> usize {
        match self {
            Self::Write { target, new, .. } => new.len().max(target.bytes().map_or(0, <[u8]>::len)),
            Self::Move(_) | Self::Delete(_) => 0,
        }
    }

    fn seal(&self, sealer: &mut Sealer) {
        sealer.path(&self.place().path);
        match self {
            Self::Write { target, .. } => target.bytes().iter().for_each(|bytes| _ = sealer.bytes(bytes)),
            Self::Move(moving) => moving.seal(sealer),
            Self::Delete(deletion) => deletion.seal(sealer),
        }
    }

    /// Gives what of it could not be undone. A delete is only recorded.
    fn carry_out(&mut self, call: &Call) -> Result<Option<String>, Failure> {
        match self {
            Self::Write { place, target, new } => target.put(call, place, "patch", new),
            Self::Move(moving) => moving.carry_out(call).map(|()| None),
            Self::Delete(deletion) => deletion.record(call),
        }
    }

    /// Reverses it, and says whether that worked.
    fn take_back(&mut self) -> bool {
        match self {
            Self::Write { target: Target::Existing(Existing { file, bytes }), new, .. } => {
                file.try_clone().and_then(|file| Existing { file, bytes: std::mem::take(new) }.rewrite(bytes)).is_ok()
            }
            Self::Write { place, .. } => {
                unlinkat(&place.dir, place.name.as_os_str(), UnlinkatFlags::NoRemoveDir).is_ok()
            }
            Self::Move(Move { from, to, .. }) => sys::rename_new(&to.dir, &to.name, &from.dir, &from.name).is_ok(),
            Self::Delete(Deletion { place, .. }) => sys::stat_at(&place.dir, &place.name).is_ok(),
        }
    }
}

/// Reverses the steps that were `done` before one failed, and adds the outcome to its `failure`.
fn take_back(call: &Call, done: &mut [Step], failure: Failure) -> Failure {
    let mut stuck = Vec::new();
    for step in done.iter_mut().rev() {
        stuck.extend((!step.take_back()).then(|| call.show(&step.place().path)));
    }
    let outcome = match palier_types::words::some_of(stuck) {
        Some(paths) => format!("The changes to {paths} could not be taken back: `palier undo` can do that."),
        None => "None of the patch is applied.".to_owned(),
    };
    match failure {
        Failure::Denied(code, message) => Failure::Denied(code, format!("{message} {outcome}")),
        Failure::Error(code, message) => Failure::Error(code, format!("{message} {outcome}")),
        other => other,
    }
}

fn changes(call: &Call, steps: &[Step]) -> Vec<v1::Change> {
    let mut changes = Vec::<v1::Change>::new();
    let change = |place: &Place, kind: ChangeKind| v1::Change { path: call.show(&place.path), kind: kind.into() };
    for step in steps {
        match step {
            Step::Write { place, target, .. } => {
                changes.push(change(place, target.bytes().map_or(ChangeKind::Created, |_| ChangeKind::Modified)))
            }
            Step::Move(Move { from, to, .. }) => {
                changes.pop_if(|last| *last == change(from, ChangeKind::Modified));
                changes.extend([change(from, ChangeKind::Deleted), change(to, ChangeKind::Created)]);
            }
            Step::Delete(deletion) => changes.push(change(&deletion.place, ChangeKind::Deleted)),
        }
    }
    changes
}

/// A person is shown what the patch comes to in these files, which is not always what its text suggests.
fn describe(call: &Call, steps: &[Step]) -> Result<Description, Failure> {
    fn text(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
        Encoding::of(bytes, None).map_or_else(|| undecoded(bytes), |encoding| encoding.decode(bytes).0)
    }
    let (mut written, mut others, mut diffs, mut warnings) = (Vec::new(), Vec::new(), String::new(), Vec::new());
    for step in steps {
        let shown = call.show(&step.place().path);
        let described = match step {
            Step::Write { place, target, new } => {
                let old = target.bytes();
                let of_text = || diff::unified(&shown, old.map(text).as_deref(), Some(&text(new)), usize::MAX);
                diffs += &target.diff_to_approve(&shown, new, of_text);
                warnings.push(call.foresee(place, Intent::Write { old, new: Some(new) })?);
                written.push(shown);
                continue;
            }
            Step::Move(moving) => moving.describe(),
            Step::Delete(deletion) => deletion.describe(call)?,
        };
        others.push(described.summary);
        warnings.push(described.warning);
    }
    let files = count(written.len(), "file", "files");
    let patched = palier_types::words::some_of(written).map(|paths| format!("Patch {files}: {paths}"));
    let summary = Vec::from_iter(patched.into_iter().chain(others)).join("; ");
    let warning = Some(sentences(warnings)).filter(|warning| !warning.is_empty());
    Ok(Description { summary, diff: diffs, warning, is_protected: steps.iter().any(Step::is_protected) })
}
