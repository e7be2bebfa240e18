//! Reads a profile's file, and its top-level keys.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::{Origin, Palier, Profile, mistakes};
use crate::document::{Document, FileError, Item};
use crate::level::{Level, ToolSet};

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
            added: Default::default(),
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
        document.parse(|items| {
            let (nested, top): (Vec<_>, Vec<_>) = items.iter().partition(|item| item.key == "agent" && item.is_table());
            top.into_iter().try_for_each(|item| profile.set(item))?;
            nested.into_iter().try_for_each(|table| profile.read_agent_table(table))
        })?;
        // A failed save leaves an empty file, whose defaults may be more than the profile used to give.
        if bytes.trim_ascii().is_empty() {
            profile.warn(1, "the profile is empty, so the agent is neutral, with all of that level's tools");
        }
        Ok(profile)
    }

    pub(super) fn set(&mut self, item: &Item<'_>) -> Result<(), FileError> {
        match item.key {
            "display_name" => self.display_name = item.string()?.trim().to_owned(),
            "description" => self.description = item.string()?.trim().to_owned(),
            "safety" => self.level = self.read_level(item)?,
            "agent_type" => self.subagent = item.choice(&[("agent", false), ("subagent", true)])?,
            "system_prompt" | "instructions" => {
                let text = if item.is_table() { self.read_prompt_table(item)? } else { item.string()?.to_owned() };
                let separator = if self.system_prompt.is_empty() { "" } else { "\n\n" };
                self.system_prompt = format!("{}{separator}{text}", self.system_prompt);
            }
            "auto_approve" | "bypass_tool_permissions" => {
                // Two names for one setting. If they disagree, false wins.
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
        self.lines.insert(item.key.to_owned(), item.line);
        Ok(())
    }

    pub(super) fn read_level(&mut self, item: &Item<'_>) -> Result<Level, FileError> {
        if item.choice(&[("smart", ())]).is_ok() {
            self.warn(item.line, "safety = \"smart\" counts as \"neutral\": Palier has no model to judge calls");
            return Ok(Level::Neutral);
        }
        item.choice(&Level::ALL.map(|level| (level.name(), level)))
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
