//! A profile's `[palier]` table. It is Palier's alone, so every unknown key in it is an error.

use globset::GlobMatcher;

use super::{Profile, mistakes};
use crate::command::CommandPattern;
use crate::document::{FileError, Item, Located, values};
use crate::files::{self, bad_glob};
use crate::hosts::{BadHost, Hosts};

const KEYS: &[&str] = &[
    "read",
    "write",
    "hosts",
    "sockets",
    "env",
    "env_from",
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

/// The keys of `[palier]` that give something, and so are the operator's alone.
pub(crate) const GRANTING_KEYS: [&str; 7] = ["read", "write", "hosts", "sockets", "env", "env_from", "container"];

/// Whether `key` is one of `[palier]` that takes rights away, and so must not be ignored in another place.
pub(super) fn is_restriction(key: &str) -> bool {
    KEYS.contains(&key) && !GRANTING_KEYS.contains(&key) && !["review", "keep_variables"].contains(&key)
}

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

/// What a command may use. `None` is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    /// Memory, in bytes.
    pub max_memory: Option<u64>,
    /// Processes and threads.
    pub max_processes: Option<u64>,
    /// Processor time, in seconds.
    pub max_cpu_seconds: Option<u64>,
    /// Temporary space, in bytes.
    pub max_tmp: Option<u64>,
}

impl Limits {
    pub(crate) fn combine(self, other: Self, pick: fn(Option<u64>, Option<u64>) -> Option<u64>) -> Self {
        Self {
            max_memory: pick(self.max_memory, other.max_memory),
            max_processes: pick(self.max_processes, other.max_processes),
            max_cpu_seconds: pick(self.max_cpu_seconds, other.max_cpu_seconds),
            max_tmp: pick(self.max_tmp, other.max_tmp),
        }
    }
}

/// The table as it was written, before paths and variables are expanded.
#[derive(Clone, Debug, Default)]
pub(crate) struct Palier {
    pub read: Vec<Located<String>>,
    pub write: Vec<Located<String>>,
    pub sockets: Vec<Located<String>>,
    pub hosts: Hosts,
    pub env: Vec<GlobMatcher>,
    pub env_from: Vec<(Located<String>, Vec<String>)>,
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

impl Profile {
    pub(super) fn set_palier(&mut self, item: &Item<'_>) -> Result<(), FileError> {
        use WorkspaceMode::{ReadOnly, ReadWrite};
        let table = &mut self.palier;
        match item.key {
            "read" => table.read = item.list(path)?,
            "write" => table.write = item.list(path)?,
            "sockets" => table.sockets = item.list(path)?,
            "hosts" => {
                let each = item.list(|text| Hosts::parse([text]).map_err(|_| format!("not {}", BadHost::EXPECTED)))?;
                table.hosts = each.iter().fold(Hosts::default(), |all, entry| all.union(&entry.value));
            }
            "env" => table.env = values(item.list(env_pattern)?),
            "env_from" => {
                for file in item.table()? {
                    table.env_from.push((file.located(file.key.to_owned()), values(file.list(variable)?)));
                }
            }
            "secrets" => table.secrets = values(item.list(mask)?),
            "protected" => table.protected = values(item.list(mask)?),
            "workspace" => table.workspace = item.choice(&[("read-write", ReadWrite), ("read-only", ReadOnly)])?,
            "ask_before" => table.ask_before = item.list(CommandPattern::parse)?,
            "remember" => table.remember = Some(item.boolean()?),
            "keep_variables" => table.keep_variables = item.boolean()?,
            "container" => table.container = Some(item.string()?.trim().to_owned()),
            "max_memory" => table.limits.max_memory = Some(item.size()?),
            "max_processes" => table.limits.max_processes = Some(item.number(1)?),
            "max_cpu_seconds" => table.limits.max_cpu_seconds = Some(item.number(1)?),
            "max_tmp" => table.limits.max_tmp = Some(item.size()?),
            "max_options" => table.max_options = Some(item.number(1)?),
            "max_questions" => table.max_questions = Some(item.number(0)?),
            "review" => table.review = item.choice(&[("commands", Review::Commands), ("effects", Review::Effects)])?,
            _ => return mistakes::check_nested(item).and(Err(item.unknown(KEYS))),
        }
        self.lines.insert(item.path.clone(), item.line);
        Ok(())
    }
}

fn path(text: &str) -> Result<String, String> {
    match text.contains('*') {
        true => Err("but a grant is one path, not a glob: name the directory".to_owned()),
        false => Ok(text.to_owned()),
    }
}

fn variable(text: &str) -> Result<String, String> {
    match text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        true => Ok(text.to_owned()),
        false => Err("which is not the name of a variable".to_owned()),
    }
}

fn env_pattern(text: &str) -> Result<GlobMatcher, String> {
    if !text.chars().all(|c| c.is_ascii_alphanumeric() || "_*?".contains(c)) {
        return Err("which is not the name of a variable, or a glob such as \"AWS_*\"".to_owned());
    }
    files::glob(text).map(|glob| glob.compile_matcher()).map_err(bad_glob)
}

/// These lists are taken from untrusted files, so no entry may lift a mask.
fn mask(text: &str) -> Result<String, String> {
    if text.starts_with(['!', '#']) {
        return Err("but this list can only add files: an entry cannot start with ! or #".to_owned());
    }
    globset::Glob::new(text).map(|_| text.to_owned()).map_err(bad_glob)
}
