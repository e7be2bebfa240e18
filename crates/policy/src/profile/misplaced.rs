//! Reads what public agent files often put where Vibe ignores it.
//!
//! The author's meaning and Vibe's reading then differ, and the stricter one counts. So nothing here can add a right.

use super::{Profile, mistakes};
use crate::document::{FileError, Item};
use crate::level::ToolSet;

impl Profile {
    /// Reads `[agent]`. The top-level keys must have been read, since this compares with them.
    pub(super) fn read_agent_table(&mut self, table: &Item<'_>) -> Result<(), FileError> {
        let advice = "the keys of [agent] belong at the top of the file. Vibe ignores them here, so Palier takes only \
                      those that describe or restrict the agent";
        self.warn(table.line, advice);
        for item in table.table()? {
            match item.key {
                "display_name" | "description" if self.line(item.key).is_some() => {}
                "display_name" | "description" | "system_prompt" | "instructions" | "enabled_tools"
                | "disabled_tools" | "base_disabled" => self.set(&item)?,
                "tools" if !item.is_table() => self.enable_only(&item)?,
                "safety" => {
                    let (asked, level) = (self.read_level(&item)?, self.level);
                    if asked > level {
                        self.warn(item.line, format!("the level is {level}, not {asked}: this key is under [agent]"));
                    } else if asked < level {
                        self.set(&item)?;
                    }
                }
                "agent_type" => {
                    let was_subagent = self.subagent;
                    self.set(&item)?;
                    self.subagent |= was_subagent;
                }
                "auto_approve" | "bypass_tool_permissions" if item.boolean()? => {
                    self.warn(item.line, format!("{} is ignored under [agent]", item.key));
                }
                "auto_approve" | "bypass_tool_permissions" => self.set(&item)?,
                "tools" | "palier" => return Err(item.error("would be ignored here. Take `agent.` out of its name")),
                _ => mistakes::check_foreign_key(&item)?,
            }
        }
        Ok(())
    }

    /// Reads a list of tools that stands directly under `[tools]`.
    pub(super) fn read_tool_list(&mut self, item: &Item<'_>) -> Result<(), FileError> {
        let meant = match item.key {
            "allowlist" | "allow" | "allowed" | "enabled" | "enabled_tools" => "enabled_tools",
            "denylist" | "deny" | "denied" | "disabled" | "disabled_tools" => "disabled_tools",
            _ => return Err(item.error(super::tools::SHAPE)),
        };
        let key = &item.path;
        self.warn(
            item.line,
            format!("`{key}` is taken for {meant}. Vibe ignores it: write {meant} at the top of the file"),
        );
        if meant == "enabled_tools" { self.enable_only(item) } else { self.disable(item) }
    }

    /// Only `enabled_tools` is known to mean every tool when it is empty.
    fn enable_only(&mut self, item: &Item<'_>) -> Result<(), FileError> {
        if item.strings()?.is_empty() {
            self.enabled = Some(ToolSet::default());
        }
        self.lines.entry("enabled_tools".to_owned()).or_insert(item.line);
        self.enable(item)
    }

    /// The prompt in a table such as `[instructions]`: its strings, whatever their keys.
    pub(super) fn read_prompt_table(&mut self, table: &Item<'_>) -> Result<String, FileError> {
        mistakes::check_foreign_key(table)?;
        let key = table.key;
        self.warn(
            table.line,
            format!("the text in [{key}] is taken for the prompt. Write {key} = \"...\" at the top of the file"),
        );
        Ok(table.texts().join("\n\n"))
    }
}
