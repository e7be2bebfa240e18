//! An agent's profile: one of Vibe's agent files, with Palier's own keys in a `[palier]` table.
//!
//! This file has the types. `parse` reads a file into them, with the help of the other modules.

mod misplaced;
mod mistakes;
mod palier;
mod parse;
mod tools;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use globset::GlobMatcher;

pub(crate) use self::palier::{hosts, variable};
use crate::command::CommandPattern;
use crate::credentials::Credential;
use crate::decision::Rule;
use crate::document::Located;
use crate::hosts::Hosts;
use crate::level::{Level, Tool, ToolSet};
use crate::limits::Limits;
use crate::scope::Access;

/// Where a profile came from, which settles whether it can grant anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// One of the operator's two directories.
    Operator,
    /// Compiled into Palier.
    BuiltIn,
    /// Text that the framework sent.
    Inline,
    /// Another file, whose content the operator has pinned.
    Pinned,
    /// Any other file. An agent may have written it.
    Untrusted,
}

impl Origin {
    /// Whether the operator wrote or trusts the profile, so that it can grant and approve.
    pub fn is_operators(self) -> bool {
        self != Self::Untrusted
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Operator => "operator",
            Self::BuiltIn => "built-in",
            Self::Inline => "inline",
            Self::Pinned => "pinned",
            Self::Untrusted => "untrusted",
        })
    }
}

/// What a profile asks for. What it gets is a [`Rights`](crate::Rights).
#[derive(Clone, Debug)]
pub struct Profile {
    /// The stem of its file.
    pub name: String,
    /// Its name for people.
    pub display_name: String,
    /// What it is for.
    pub description: String,
    /// The level that it asks for.
    pub level: Level,
    /// Where it came from.
    pub origin: Origin,
    /// Its file, unless it is built in or inline.
    pub path: Option<PathBuf>,
    /// What messages call it: its path, or a label.
    pub file: String,
    /// What the operator adds to its grants for one session, whoever wrote it.
    pub added: Additions,
    /// Its text for the model.
    pub system_prompt: String,
    /// Whether its `agent_type` is `subagent`.
    pub subagent: bool,
    pub(crate) hash: blake3::Hash,
    pub(crate) auto_approve: Option<Located<bool>>,
    /// `None` stands for every tool of the level.
    pub(crate) enabled: Option<ToolSet>,
    /// The enabled tools that were asked for by name, and so deserve a warning if they are not given.
    pub(crate) named: ToolSet,
    pub(crate) disabled: ToolSet,
    pub(crate) tables: Vec<ToolTable>,
    pub(crate) palier: Palier,
    pub(crate) warnings: Vec<String>,
    lines: BTreeMap<String, u32>,
}

/// What the operator adds to a profile for one session.
#[derive(Clone, Debug, Default)]
pub struct Additions {
    /// Hosts, and absolute paths.
    pub accesses: Vec<Access>,
    /// One whose name or variable the profile uses is left out.
    pub credentials: Vec<Credential>,
    pub publish: Vec<u16>,
    pub(crate) env: Vec<GlobMatcher>,
    pub(crate) protected: Vec<String>,
}

impl Additions {
    /// Passes on the client's variables that match `pattern`.
    pub fn pass_env(&mut self, pattern: &str) -> Result<(), String> {
        self.env.push(palier::env_pattern(pattern).map_err(|why| format!("has {pattern:.80?}, {why}"))?);
        Ok(())
    }

    /// Holds changes to the files that match `pattern`.
    pub fn protect(&mut self, pattern: &str) -> Result<(), String> {
        self.protected.push(palier::mask(pattern).map_err(|why| format!("has {pattern:.80?}, {why}"))?);
        Ok(())
    }
}

impl Profile {
    /// The key under which this profile's grants are saved. For the operator's own it is the file's name, so grants
    /// survive an edit. For any other it includes the content's hash, or an agent could replace the file and inherit
    /// its grants.
    pub fn identity(&self) -> String {
        match self.origin {
            Origin::Operator | Origin::BuiltIn => self.file.clone(),
            Origin::Inline | Origin::Pinned | Origin::Untrusted => format!("{} {}", self.file, self.hash),
        }
    }

    /// The line that sets `key`, such as `safety`, `palier.hosts` or `tools.bash`.
    pub fn line(&self, key: &str) -> Option<u32> {
        self.lines.get(key).copied()
    }

    /// `file:line` for `key`, or the file alone if the key is not set.
    pub fn cite(&self, key: &str) -> String {
        self.line(key).map_or_else(|| self.file.clone(), |line| format!("{}:{line}", self.file))
    }

    fn warn(&mut self, line: u32, text: impl fmt::Display) {
        self.warnings.push(format!("{}:{line}: {text}", self.file));
    }
}

/// Every key of `[palier]`.
const PALIER_KEYS: &[&str] = &[
    "read",
    "write",
    "hosts",
    "sockets",
    "publish",
    "env",
    "env_from",
    "credentials",
    "secrets",
    "protected",
    "workspace",
    "review",
    "ask_before",
    "remember",
    "keep_variables",
    "container",
    "max_memory",
    "max_processes",
    "max_cpu_seconds",
    "max_tmp",
    "max_options",
    "max_questions",
];

/// The keys of `[palier]` that add rights, and so count only in a profile of the operator's.
pub(crate) const GRANTING_KEYS: [&str; 9] =
    ["read", "write", "hosts", "sockets", "publish", "env", "env_from", "credentials", "container"];

/// Whether the workspace can be changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum WorkspaceMode {
    /// No tool and no command can change it, except where `write` says.
    ReadOnly,
    /// It can be changed as far as the level allows.
    #[default]
    ReadWrite,
}

/// What a person is asked about, when a command needs their yes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Review {
    /// The command, before it runs.
    #[default]
    Commands,
    /// What it changed on a copy of the workspace, if anything.
    Effects,
}

/// The `[palier]` table as it was written, before paths and variables are expanded.
#[derive(Clone, Debug, Default)]
pub(crate) struct Palier {
    pub read: Vec<Located<String>>,
    pub write: Vec<Located<String>>,
    pub sockets: Vec<Located<String>>,
    pub hosts: Hosts,
    pub publish: Vec<u16>,
    pub env: Vec<GlobMatcher>,
    pub env_from: Vec<(Located<String>, Vec<String>)>,
    pub credentials: Vec<Located<Credential>>,
    pub secrets: Vec<String>,
    pub protected: Vec<String>,
    pub workspace: WorkspaceMode,
    pub review: Review,
    pub ask_before: Vec<Located<CommandPattern>>,
    pub remember: Option<bool>,
    pub keep_variables: bool,
    pub container: Option<String>,
    pub limits: Limits,
    pub max_options: Option<u32>,
    pub max_questions: Option<u32>,
}

/// A `[tools.X]` table. A tool can have several, one under each of its names.
#[derive(Clone, Debug)]
pub(crate) struct ToolTable {
    pub tool: Tool,
    pub rule: Rule<Lists>,
}

/// The entries of one list: paths for a file tool, commands for bash.
#[derive(Clone, Debug, Default)]
pub(crate) struct Lists {
    pub paths: Vec<Located<String>>,
    pub commands: Vec<Located<CommandPattern>>,
}

impl Lists {
    pub fn is_empty(&self) -> bool {
        self.paths.is_empty() && self.commands.is_empty()
    }
}
