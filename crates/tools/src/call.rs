//! A call of a file tool, and the checks that need no file system.

use std::path::PathBuf;

use palier_policy::{Tool, tool_table};
use palier_types::Hash;
use palier_types::v1::{self, ErrorCode, tool_call::Tool as Arguments, tool_result::Output};
use palier_workspace::{Failure, limits::*, name, name::Anchor};
use serde::{Deserialize, Serialize};

macro_rules! define_file_call {
    ($($tool:ident $level:ident $class:ident $names:tt $(=> $module:ident::$function:ident($message:ident: $($path:ident),*))?;)*) => {
        /// One call of a file tool.
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        pub enum FileCall {
            $($($tool(v1::$message),)?)*
            /// It counts as a call of `write_file`.
            Upload(Upload),
            /// These two count as calls of `read_file`.
            Download(String),
            Stat(String),
        }

        /// The arguments of any other tool are handed back.
        impl TryFrom<Arguments> for FileCall {
            type Error = Arguments;

            fn try_from(arguments: Arguments) -> Result<Self, Arguments> {
                match arguments {
                    $($(Arguments::$tool(args @ v1::$message { .. }) => Ok(Self::$tool(args)),)?)*
                    other => Err(other),
                }
            }
        }

        impl FileCall {
            pub fn tool(&self) -> Tool {
                match self {
                    $($(Self::$tool(v1::$message { .. }) => Tool::$tool,)?)*
                    Self::Upload(_) => Tool::WriteFile,
                    Self::Download(_) | Self::Stat(_) => Tool::ReadFile,
                }
            }

            /// Whether `output` is of this call's tool.
            pub fn is_answered_by(&self, output: &Output) -> bool {
                matches!(
                    (self, output),
                    (Self::Upload(_), Output::WriteFile(_)) | (Self::Download(_) | Self::Stat(_), Output::Stat(_))
                    $($(| (Self::$tool(v1::$message { .. }), Output::$tool(_)))?)*
                )
            }

            /// Its paths, each with the name of its argument. Those of a patch are in its text.
            pub fn paths(&self) -> Vec<(&'static str, &str)> {
                match self {
                    $($(Self::$tool(v1::$message { $($path,)* .. }) => vec![$((stringify!($path), $path.as_path())),*],)?)*
                    Self::Upload(Upload { path, .. }) | Self::Download(path) | Self::Stat(path) => vec![("path", path)],
                }
            }

            fn paths_mut(&mut self) -> Vec<Option<&mut String>> {
                match self {
                    $($(Self::$tool(v1::$message { $($path,)* .. }) => vec![$($path.given()),*],)?)*
                    Self::Upload(Upload { path, .. }) | Self::Download(path) | Self::Stat(path) => vec![Some(path)],
                }
            }
        }
    };
}
tool_table!(define_file_call);

/// A file whose bytes come on a stream.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Upload {
    pub path: String,
    pub size: usize,
    pub hash: Hash,
}

/// A path in a message, which is required or optional.
pub(crate) trait PathField {
    fn as_path(&self) -> &str;
    fn given(&mut self) -> Option<&mut String>;
}

impl PathField for String {
    fn as_path(&self) -> &str {
        self
    }

    fn given(&mut self) -> Option<&mut String> {
        Some(self)
    }
}

/// An optional path defaults to the workspace. Models often send an empty string for "not given".
impl PathField for Option<String> {
    fn as_path(&self) -> &str {
        self.as_deref().filter(|path| !path.is_empty()).unwrap_or(".")
    }

    fn given(&mut self) -> Option<&mut String> {
        self.as_mut()
    }
}

/// What `~` and `$TMPDIR` stand for in a session.
#[derive(Clone, Debug)]
pub struct Anchors {
    pub home: Option<PathBuf>,
    pub tmp: Option<PathBuf>,
}

type Checked = Result<(), Failure>;

impl FileCall {
    /// The path by which the call is known in the audit log.
    pub fn subject(&self) -> &str {
        self.paths().first().map_or(".", |(_, path)| path)
    }

    /// Spells out the anchors with which its paths start. It comes first, so that every rule sees where a path leads.
    pub fn expand(mut self, anchors: &Anchors) -> Result<Self, Failure> {
        for path in self.paths_mut().into_iter().flatten() {
            let (dir, rest, what) = match name::anchor(path) {
                Some((Anchor::Home, rest)) => (&anchors.home, rest, "a home"),
                Some((Anchor::Tmp, rest)) => (&anchors.tmp, rest, "a temporary directory"),
                None => continue,
            };
            let Some(dir) = dir else {
                return Err(Failure::Denied(
                    ErrorCode::OutsideWorkspace,
                    format!(
                        "{path:.200} leads nowhere: only an agent with `bash` has {what}. Use a path in the workspace."
                    ),
                ));
            };
            *path = name::escape(dir) + rest;
        }
        Ok(self)
    }

    /// Checks the arguments against the stated limits. Patterns are not compiled here: that is work on untrusted
    /// input, which belongs in a worker.
    pub fn validate(&self) -> Checked {
        self.paths().into_iter().try_for_each(|(argument, text)| path(argument, text))?;
        match self {
            Self::ReadFile(args) => {
                range("max_output_bytes", args.max_output_bytes, *OUTPUT_BYTES.start(), *OUTPUT_BYTES.end())?;
                require("limit", args.limit != Some(0), "must be at least 1")
            }
            Self::Glob(args) => {
                require("pattern", !args.pattern.is_empty(), "must not be empty")?;
                length("pattern", args.pattern.len(), MAX_GLOB_BYTES)
            }
            Self::ApplyPatch(args) => length("patch", args.patch.len(), MAX_FILE_BYTES),
            Self::Grep(args) => {
                require("pattern", !args.pattern.is_empty(), "must not be empty")?;
                length("pattern", args.pattern.len(), MAX_PATTERN_BYTES)?;
                length("glob", args.glob().len(), MAX_GLOB_BYTES)?;
                range("context", args.context, 0, MAX_CONTEXT)?;
                range("max_matches", args.max_matches, 1, MAX_MATCHES)
            }
            Self::ListDir(args) => range("depth", args.depth, 1, MAX_DEPTH),
            Self::WriteFile(args) => length("content", args.content.len(), MAX_FILE_BYTES),
            Self::EditFile(args) => {
                require("old_string", !args.old_string.is_empty(), "must not be empty; write_file creates files")?;
                length("old_string", args.old_string.len(), MAX_FILE_BYTES)?;
                length("new_string", args.new_string.len(), MAX_FILE_BYTES)?;
                require("new_string", args.new_string != args.old_string, "must differ from `old_string`")
            }
            _ => Ok(()),
        }
    }
}

fn require(argument: &'static str, holds: bool, problem: &str) -> Checked {
    if holds { Ok(()) } else { Err(Failure::Error(ErrorCode::InvalidArgument, format!("`{argument}` {problem}."))) }
}

pub(crate) fn path(argument: &'static str, text: &str) -> Checked {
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
    Err(Failure::Error(ErrorCode::TooLarge, format!("`{argument}` is {bytes} bytes long, and the limit is {most}.")))
}

fn range(argument: &'static str, value: Option<u32>, least: u32, most: u32) -> Checked {
    match value {
        Some(value) if !(least..=most).contains(&value) => {
            require(argument, false, &format!("is {value}, and must be from {least} to {most}"))
        }
        _ => Ok(()),
    }
}
