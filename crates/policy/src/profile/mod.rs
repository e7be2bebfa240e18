//! An agent's profile: one of Vibe's agent files, with Palier's own keys in a `[palier]` table.

mod mistakes;
mod palier;
mod tools;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

pub(crate) use palier::{GRANTING_KEYS, Palier};
pub use palier::{Limits, Review, WorkspaceMode};
pub(crate) use tools::{Lists, ToolTable};

use crate::document::{Document, FileError, Item, Located};
use crate::level::{Level, ToolSet};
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
    /// Whether the profile speaks for the operator.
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
    /// What the operator adds to its grants for one session, whoever wrote it. Paths are absolute.
    pub allowed: Vec<Access>,
    pub(crate) hash: blake3::Hash,
    pub(crate) system_prompt: String,
    pub(crate) subagent: bool,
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

impl Profile {
    /// Reads a profile from the content of its file, if it has one.
    pub fn parse(name: &str, origin: Origin, path: Option<PathBuf>, bytes: &[u8]) -> Result<Self, FileError> {
        let file = match &path {
            Some(path) => path.display().to_string(),
            None if origin == Origin::Inline => "<inline>".to_owned(),
            None => format!("<{origin} {name}>"),
        };
        let document = Document::decode(&file, bytes)?;
        let mut profile = Self {
            name: name.to_owned(),
            display_name: title(name),
            description: String::new(),
            level: Level::Neutral,
            origin,
            path,
            file,
            allowed: Vec::new(),
            hash: blake3::hash(bytes),
            system_prompt: String::new(),
            subagent: false,
            auto_approve: None,
            enabled: None,
            named: ToolSet::default(),
            disabled: ToolSet::default(),
            tables: Vec::new(),
            palier: Palier::default(),
            warnings: Vec::new(),
            lines: BTreeMap::new(),
        };
        document.parse(|items| items.iter().try_for_each(|item| profile.set(item)))?;
        // A failed save leaves an empty file, whose defaults may be more than the profile used to give.
        if bytes.trim_ascii().is_empty() {
            profile.warn(1, "the profile is empty, so the agent is neutral, with all of that level's tools");
        }
        Ok(profile)
    }

    /// What a saved grant knows this profile by. The operator's own is still the same after an edit. Any other goes by
    /// its content too, or an agent could put a profile of its own in the place of one that has grants.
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

    fn set(&mut self, item: &Item<'_>) -> Result<(), FileError> {
        match item.key {
            "display_name" => self.display_name = item.string()?.trim().to_owned(),
            "description" => self.description = item.string()?.trim().to_owned(),
            "safety" if item.choice(&[("smart", ())]).is_ok() => {
                self.warn(item.line, "safety = \"smart\" counts as \"neutral\": Palier has no model to judge calls");
            }
            "safety" => self.level = item.choice(&Level::ALL.map(|level| (level.name(), level)))?,
            "agent_type" => self.subagent = item.choice(&[("agent", false), ("subagent", true)])?,
            "system_prompt" | "instructions" => {
                let separator = if self.system_prompt.is_empty() { "" } else { "\n\n" };
                self.system_prompt = format!("{}{separator}{}", self.system_prompt, item.string()?);
            }
            "auto_approve" | "bypass_tool_permissions" => {
                // Two names for one setting. If they disagree, the no stands.
                let value = item.boolean()?;
                if self.auto_approve.as_ref().is_none_or(|earlier| earlier.value) {
                    self.auto_approve = Some(item.located(value));
                }
            }
            "enabled_tools" => self.enable(item)?,
            "disabled_tools" | "base_disabled" => self.disable(item)?,
            "tools" => self.read_tool_tables(item)?,
            "palier" => item.table()?.iter().try_for_each(|item| self.set_palier(item))?,
            _ => return mistakes::check_foreign_key(item),
        }
        self.lines.insert(item.path.clone(), item.line);
        Ok(())
    }
}

/// `pr-reviewer` becomes `Pr Reviewer`, as in Vibe.
fn title(name: &str) -> String {
    let words = name.split('-').map(|word| {
        let mut letters = word.chars();
        letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect::<String>()
    });
    words.collect::<Vec<_>>().join(" ")
}
