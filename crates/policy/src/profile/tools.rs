//! Reads a profile's tool lists and its `[tools.X]` tables.

use regex::bytes::RegexBuilder;

use super::{Lists, Profile, ToolTable, mistakes};
use crate::command::CommandPattern;
use crate::decision::{Authority, Permission, Rule};
use crate::document::{FileError, Item, Located};
use crate::files::{self, bad_glob};
use crate::level::{Tool, ToolSet};
use crate::spelling::quoted;

pub(super) const SHAPE: &str = "is not understood: [tools] holds only tables such as [tools.bash]. To choose the \
    agent's tools, put enabled_tools = [...] or disabled_tools = [...] at the top of the file";

/// An entry of a tool list, and the tool names that it matches.
struct ToolPattern {
    text: String,
    names: Vec<&'static str>,
}

impl ToolPattern {
    /// As in Vibe: a glob, or `re:` and an expression that must match in full, both in any letter case.
    fn parse(text: &str) -> Result<Self, String> {
        let text = text.to_owned();
        let all = Tool::all().flat_map(|tool| tool.names().iter().copied());
        let names = if let Some(expression) = text.strip_prefix("re:") {
            let compile = |source: &str| {
                RegexBuilder::new(source).case_insensitive(true).unicode(false).size_limit(64 << 10).build()
            };
            // Compile it unwrapped first: `a)|(b` is valid only once it is wrapped, and would then escape the anchors.
            let regex = compile(expression)
                .and_then(|_| compile(&format!("^(?:{expression})$")))
                .map_err(|_| "which is not a regular expression that Palier can read (look-around is not supported)")?;
            all.filter(|name| regex.is_match(name.as_bytes())).collect()
        } else {
            let glob = files::glob(&text.to_ascii_lowercase()).map_err(bad_glob)?;
            let set = globset::GlobSet::builder().add(glob).build().map_err(bad_glob)?;
            all.filter(|name| set.is_match(name)).collect()
        };
        Ok(Self { text, names })
    }

    /// The tools that it names in `disabled_tools`: those that it matches under any of their names.
    fn disables(&self) -> impl Iterator<Item = Tool> {
        self.names.iter().filter_map(|name| Tool::from_name(name))
    }

    /// The tools that it names in `enabled_tools`. An old name counts only if it is spelled out: `search_*`
    /// was written for some server's tools, not for `search_replace`.
    fn enables(&self) -> impl Iterator<Item = Tool> {
        let text = self.text.to_ascii_lowercase();
        self.names
            .iter()
            .filter_map(move |name| Tool::from_name(name).filter(|t| t.name() == *name || text.contains(name)))
    }
}

impl Profile {
    /// If a file has several such lists, a tool must be in all of them.
    pub(super) fn enable(&mut self, item: &Item<'_>) -> Result<(), FileError> {
        let patterns = item.list(ToolPattern::parse)?;
        if !patterns.is_empty() {
            let listed: ToolSet = patterns.iter().flat_map(|pattern| pattern.value.enables()).collect();
            self.enabled = Some(listed.filter(|tool| self.enabled.is_none_or(|earlier| earlier.contains(tool))));
        }
        let named = patterns.iter().filter_map(|pattern| Tool::from_name(&pattern.value.text));
        self.named = named.fold(self.named, ToolSet::with);
        for Located { value, line } in patterns.iter().filter(|pattern| pattern.value.names.is_empty()) {
            if let Some(meant) = mistakes::tool_meant(&value.text) {
                self.warn(*line, format!("{} enables no tool. Did you mean \"{meant}\"?", quoted(&value.text)));
            }
        }
        Ok(())
    }

    pub(super) fn disable(&mut self, item: &Item<'_>) -> Result<(), FileError> {
        let patterns = item.list(|text| {
            let pattern = ToolPattern::parse(text)?;
            match mistakes::tool_meant(text).filter(|_| pattern.names.is_empty()) {
                Some(meant) => Err(format!("which disables no tool. Did you mean \"{meant}\"?")),
                None => Ok(pattern),
            }
        })?;
        self.disabled = patterns.iter().flat_map(|pattern| pattern.value.disables()).fold(self.disabled, ToolSet::with);
        Ok(())
    }

    pub(super) fn read_tool_tables(&mut self, item: &Item<'_>) -> Result<(), FileError> {
        for table in item.table().map_err(|_| item.error(SHAPE))? {
            if !table.is_table() {
                self.read_tool_list(&table)?;
            } else if let Some(tool) = Tool::from_name(table.key) {
                self.read_tool_table(tool, &table)?;
            } else if ToolPattern::parse(table.key).is_ok_and(|pattern| !pattern.names.is_empty()) {
                return Err(table.error("would be ignored: a table is for one tool, and takes no pattern"));
            } else if let Some(meant) = mistakes::tool_meant(table.key) {
                return Err(table.error(format!("names no tool. Did you mean [tools.{meant}]?")));
            } else {
                mistakes::check_nested(&table)?;
            }
        }
        Ok(())
    }

    fn read_tool_table(&mut self, tool: Tool, table: &Item<'_>) -> Result<(), FileError> {
        use Permission::{Always, Ask, Never};
        let mut rule = Rule::<Lists> {
            table: table.path.clone(),
            file: table.file().to_owned(),
            authority: Authority::Restricts,
            permission: None,
            allow: Lists::default(),
            deny: Lists::default(),
            sensitive: Lists::default(),
        };
        for item in table.table()? {
            match item.key {
                "permission" => {
                    let permission = item.choice(&[("always", Always), ("ask", Ask), ("never", Never)])?;
                    rule.permission = Some(item.located(permission));
                }
                "allowlist" => extend(&mut rule.allow, tool, &item)?,
                "denylist" => extend(&mut rule.deny, tool, &item)?,
                "sensitive_patterns" => extend(&mut rule.sensitive, tool, &item)?,
                "denylist_standalone" if tool == Tool::Bash => {
                    rule.deny.commands.extend(item.list(CommandPattern::standalone)?);
                }
                _ => mistakes::check_rule_key(&item)?,
            }
        }
        for entry in rule.allow.commands.iter().filter(|entry| !entry.value.is_prefix()) {
            let text = quoted(entry.value.text());
            self.warn(entry.line, format!("{text} allows nothing: an entry is the first words of one command"));
        }
        if rule.says(Never).is_some() && rule.allow.is_empty() {
            self.disabled = self.disabled.with(tool);
        } else {
            self.tables.push(ToolTable { tool, rule });
        }
        self.lines.insert(format!("tools.{tool}"), table.line);
        Ok(())
    }
}

fn extend(list: &mut Lists, tool: Tool, item: &Item<'_>) -> Result<(), FileError> {
    if tool == Tool::Bash {
        list.commands.extend(item.list(CommandPattern::parse)?);
        return Ok(());
    }
    list.paths.extend(item.list(|text| match text {
        _ if !tool.is_file_tool() => Err(format!("but {tool} has no path or command to match it against")),
        _ if text.starts_with("re:") => Err("but paths are matched by globs, not regular expressions".to_owned()),
        _ => files::glob(text).map(|_| text.to_owned()).map_err(bad_glob),
    })?);
    Ok(())
}
