//! A call of a file tool, and the checks that need no file system.

use std::path::PathBuf;

use palier_types::v1::{
    DeletePathArgs, EditFileArgs, GrepArgs, ListDirArgs, MovePathArgs, ReadFileArgs, WriteFileArgs,
};
use serde::{Deserialize, Serialize};

use palier_workspace::{Failure, limits::*, name, name::Anchor};

/// One call of a file tool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FileCall {
    ReadFile(ReadFileArgs),
    Grep(GrepArgs),
    ListDir(ListDirArgs),
    WriteFile(WriteFileArgs),
    EditFile(EditFileArgs),
    DeletePath(DeletePathArgs),
    MovePath(MovePathArgs),
}

/// An argument that no workspace could accept.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{argument}` {problem}.")]
pub struct InvalidArgument {
    /// The argument's name.
    pub argument: &'static str,
    /// What is wrong with it, as the rest of a sentence.
    pub problem: String,
}

/// What `~` and `$TMPDIR` stand for in a session.
#[derive(Clone, Debug)]
pub struct Anchors {
    pub home: Option<PathBuf>,
    pub tmp: Option<PathBuf>,
}

type Checked = Result<(), InvalidArgument>;

impl FileCall {
    /// Spells out the anchors with which its paths start. It comes first, so that every rule sees where a path leads.
    pub fn expand(mut self, anchors: &Anchors) -> Result<Self, Failure> {
        let paths = match &mut self {
            Self::ReadFile(ReadFileArgs { path, .. })
            | Self::WriteFile(WriteFileArgs { path, .. })
            | Self::EditFile(EditFileArgs { path, .. })
            | Self::DeletePath(DeletePathArgs { path, .. }) => [Some(path), None],
            Self::Grep(GrepArgs { path, .. }) | Self::ListDir(ListDirArgs { path, .. }) => [path.as_mut(), None],
            Self::MovePath(MovePathArgs { from, to }) => [Some(from), Some(to)],
        };
        for path in paths.into_iter().flatten() {
            let (dir, rest, what) = match name::anchor(path) {
                Some((Anchor::Home, rest)) => (&anchors.home, rest, "a home"),
                Some((Anchor::Tmp, rest)) => (&anchors.tmp, rest, "a temporary directory"),
                None => continue,
            };
            let Some(dir) = dir else {
                return Err(Failure::Denied(format!(
                    "{path:.200} leads nowhere: only an agent with `bash` has {what}. Use a path in the workspace."
                )));
            };
            *path = name::escape(dir) + rest;
        }
        Ok(self)
    }

    /// Checks the arguments against the stated limits. Patterns are not compiled here: that is work on untrusted
    /// input, which belongs in a worker.
    pub fn validate(&self) -> Checked {
        match self {
            Self::ReadFile(args) => {
                path("path", &args.path)?;
                require("limit", args.limit != Some(0), "must be at least 1")
            }
            Self::Grep(args) => {
                require("pattern", !args.pattern.is_empty(), "must not be empty")?;
                length("pattern", args.pattern.len(), MAX_PATTERN_BYTES)?;
                path("path", or_workspace(&args.path))?;
                length("glob", args.glob().len(), MAX_GLOB_BYTES)?;
                range("context", args.context, 0, MAX_CONTEXT)?;
                range("max_matches", args.max_matches, 1, MAX_MATCHES)
            }
            Self::ListDir(args) => {
                path("path", or_workspace(&args.path))?;
                range("depth", args.depth, 1, MAX_DEPTH)
            }
            Self::WriteFile(args) => {
                path("path", &args.path)?;
                length("content", args.content.len(), MAX_FILE_BYTES)
            }
            Self::EditFile(args) => {
                path("path", &args.path)?;
                require("old_string", !args.old_string.is_empty(), "must not be empty; write_file creates files")?;
                length("old_string", args.old_string.len(), MAX_FILE_BYTES)?;
                length("new_string", args.new_string.len(), MAX_FILE_BYTES)?;
                require("new_string", args.new_string != args.old_string, "must differ from `old_string`")
            }
            Self::DeletePath(args) => path("path", &args.path),
            Self::MovePath(args) => path("from", &args.from).and_then(|()| path("to", &args.to)),
        }
    }
}

/// An optional path. Models often send an empty string for "not given".
pub(crate) fn or_workspace(path: &Option<String>) -> &str {
    path.as_deref().filter(|path| !path.is_empty()).unwrap_or(".")
}

fn require(argument: &'static str, holds: bool, problem: &str) -> Checked {
    if holds { Ok(()) } else { Err(InvalidArgument { argument, problem: problem.into() }) }
}

fn path(argument: &'static str, text: &str) -> Checked {
    require(argument, !text.is_empty(), "must not be empty")?;
    // An escape takes four characters for one byte, so only a path of a sane length is worth decoding.
    let bytes = if text.len() > 4 * MAX_PATH_BYTES { text.len() } else { name::unescape(text).as_os_str().len() };
    length(argument, bytes, MAX_PATH_BYTES)?;
    require(argument, !text.contains('\0'), "must not contain a NUL character")
}

fn length(argument: &'static str, bytes: usize, most: usize) -> Checked {
    if bytes <= most {
        return Ok(());
    }
    Err(InvalidArgument { argument, problem: format!("is {bytes} bytes long, and the limit is {most}") })
}

fn range(argument: &'static str, value: Option<u32>, least: u32, most: u32) -> Checked {
    match value {
        Some(value) if !(least..=most).contains(&value) => {
            Err(InvalidArgument { argument, problem: format!("is {value}, and must be from {least} to {most}") })
        }
        _ => Ok(()),
    }
}
