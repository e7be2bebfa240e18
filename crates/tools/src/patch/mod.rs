//! Patches as text: reading the two formats, and fitting hunks to a file's lines. Nothing here touches a file.

mod codex;
mod hunks;
mod unified;

pub(crate) use hunks::{Hunk, Misfit, fit};
use palier_policy::Tool;
use palier_types::v1::ErrorCode;
use palier_workspace::{Failure, limits::MAX_PATCH_FILES, name};

/// What a patch does to one file.
#[derive(Debug, PartialEq)]
pub(crate) struct FilePatch {
    pub path: String,
    pub change: Change,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Change {
    /// A file with this text. It is new, unless it `replaces` one that the same patch has deleted.
    Add {
        text: String,
        replaces: Option<Removal>,
        is_executable: bool,
    },
    Delete(Removal),
    /// Each pass is applied to what the one before has made.
    Update {
        passes: Vec<Vec<Hunk>>,
        move_to: Option<String>,
    },
}

/// The hunks that take away every line of a deleted file, unless the patch does not say what that has.
pub(crate) type Removal = Option<Vec<Hunk>>;

/// Each path of a patch, with the tool that would do the same to it.
pub type PatchActions = Vec<(Tool, String)>;

/// What the policy must judge of a patch.
pub fn patch_actions(patch: &str) -> Result<PatchActions, Failure> {
    Ok(parse(patch)?.iter().flat_map(FilePatch::actions).map(|(tool, path)| (tool, path.to_owned())).collect())
}

impl FilePatch {
    fn actions(&self) -> Vec<(Tool, &str)> {
        let path = self.path.as_str();
        match &self.change {
            Change::Add { .. } => vec![(Tool::WriteFile, path)],
            Change::Delete(_) => vec![(Tool::DeletePath, path)],
            Change::Update { passes, move_to } => {
                let moves = move_to.iter().flat_map(|to| [(Tool::MovePath, path), (Tool::MovePath, to)]);
                passes.first().map(|_| (Tool::EditFile, path)).into_iter().chain(moves).collect()
            }
        }
    }
}

/// A patch's lines without their line feeds, and the one that is read next.
struct Lines<'a> {
    all: Vec<&'a str>,
    at: usize,
}

impl<'a> Lines<'a> {
    fn peek(&self, ahead: usize) -> Option<&'a str> {
        self.all.get(self.at + ahead).copied()
    }

    /// Takes the next line if it starts with `prefix`, and gives the rest of it.
    fn take(&mut self, prefix: &str) -> Option<&'a str> {
        let rest = self.peek(0)?.strip_prefix(prefix)?;
        self.at += 1;
        Some(rest)
    }

    /// The error for the line that is read next.
    fn fault<T>(&self, code: ErrorCode, problem: &str) -> Result<T, Failure> {
        let place = match self.peek(0) {
            Some(line) => format!("line {} of `patch` ({line:.80?})", self.at + 1),
            None => "the end of `patch`".to_owned(),
        };
        Err(Failure::Error(code, format!("Nothing was changed: at {place}, {problem}.")))
    }

    fn malformed<T>(&self, problem: &str) -> Result<T, Failure> {
        self.fault(ErrorCode::InvalidArgument, problem)
    }
}

pub(crate) fn parse(patch: &str) -> Result<Vec<FilePatch>, Failure> {
    let patch = patch.trim_start_matches('\u{feff}');
    // A patch that was itself saved with CRLF has it on its first line. One for such a file has it only in its hunks.
    let has_crlf = patch.split('\n').next().is_some_and(|first| first.ends_with('\r'));
    let all = patch.split_terminator('\n').map(|line| line.strip_suffix('\r').filter(|_| has_crlf).unwrap_or(line));
    let mut lines = Lines { all: all.collect(), at: 0 };
    let first_header = lines.all.iter().position(|line| line.trim() == codex::BEGIN || line.starts_with("--- "));
    let sections = match first_header.filter(|at| lines.all[*at].trim() == codex::BEGIN) {
        Some(at) => codex::parse(&mut Lines { at: at + 1, ..lines })?,
        None => unified::parse(&mut lines)?,
    };
    let invalid = |message: String| Err(Failure::Error(ErrorCode::InvalidArgument, message));
    let mut files = Vec::<FilePatch>::new();
    for section in sections {
        for (_, path) in section.actions() {
            crate::call::path("patch", path)?;
            if name::anchor(path).is_some() {
                return invalid(format!("A path in `patch` is relative to the workspace or absolute, unlike {path}."));
            }
        }
        match files.iter().position(|file| file.path == section.path) {
            Some(earlier) => files[earlier].follow_with(section.change)?,
            None if files.len() < MAX_PATCH_FILES => files.push(section),
            None => {
                let message = format!("`patch` has more than {MAX_PATCH_FILES} files, which is the limit.");
                return Err(Failure::Error(ErrorCode::TooLarge, message));
            }
        }
    }
    if files.is_empty() {
        let formats = "a unified diff, with `---`, `+++` and `@@` lines, or a patch that starts with `*** Begin Patch`";
        return invalid(format!("`patch` changes no file. It must be {formats}."));
    }
    Ok(files)
}

impl FilePatch {
    /// Takes in a later section for the same file.
    fn follow_with(&mut self, later: Change) -> Result<(), Failure> {
        match (&mut self.change, later) {
            (Change::Update { passes, move_to: first @ None }, Change::Update { passes: more, move_to }) => {
                passes.extend(more);
                *first = move_to;
            }
            (Change::Delete(removal), Change::Add { text, is_executable, .. }) => {
                self.change = Change::Add { text, replaces: Some(removal.take()), is_executable };
            }
            _ => return Err(twice(&self.path)),
        }
        Ok(())
    }
}

/// The error for two parts of a patch that get in each other's way.
pub(crate) fn twice(path: &str) -> Failure {
    let message = format!("Nothing was changed: two parts of `patch` are about {path}. Send them in separate calls.");
    Failure::Error(ErrorCode::InvalidArgument, message)
}
