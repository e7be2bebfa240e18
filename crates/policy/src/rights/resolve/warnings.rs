//! Tells a profile's author what it asked for and did not get.

use super::Resolver;
use crate::container::{Container, Engine};
use crate::decision::Permission;
use crate::level::{Level, Tool, ToolSet};
use crate::profile::{GRANTING_KEYS, Review, ToolTable, WorkspaceMode};

impl Resolver<'_> {
    pub(super) fn warn(&mut self, key: &str, text: impl std::fmt::Display) {
        self.warnings.push(format!("{}: {text}", self.profile.cite(key)));
    }

    pub(super) fn warn_of_tools(&mut self, level: Level, tools: ToolSet) {
        let profile = self.profile;
        let excluded = profile.named.filter(|tool| tool.level() > level && !profile.disabled.contains(tool));
        if !excluded.is_empty() {
            let default = if profile.line("safety").is_none() { " (the default)" } else { "" };
            let mut text = format!("safety = \"{level}\"{default} excludes {excluded}");
            if excluded.contains(Tool::Bash) && level == Level::Safe {
                text += ". For a read-only shell, which can change nothing and needs no prompt, use:\n\n    \
                         safety = \"destructive\"\n\n    [palier]\n    workspace = \"read-only\"";
            } else if excluded.contains(Tool::Bash) {
                text += ". Commands need safety = \"destructive\"";
            }
            self.warn("enabled_tools", text);
        }
        if let Some(line) = self.auto_approve().filter(|_| level == Level::Destructive) {
            let rest = tools.filter(Tool::is_destructive);
            let rest = if rest.is_empty() { String::new() } else { format!(", not {rest}") };
            let text = format!("at destructive, auto_approve covers only write_file and edit_file{rest}");
            self.warnings.push(format!("{}:{line}: {text}", profile.file));
        }
    }

    /// Names what the profile says and a container does not heed.
    pub(super) fn warn_of_container(&mut self, container: &Container, level: Level) {
        let profile = self.profile;
        let restricts = |ToolTable { rule, .. }: &&ToolTable| {
            !rule.deny.is_empty()
                || !rule.sensitive.is_empty()
                || rule.permission.as_ref().is_some_and(|set| set.value != Permission::Always)
        };
        for table in profile.tables.iter().filter(restricts).filter(|_| level == Level::Yolo) {
            self.warn(
                "safety",
                format!("at yolo nobody is asked and no rule applies: [{}] is ignored", table.rule.table),
            );
        }
        let grants = ["read", "write", "sockets", "hosts", "env_from"].map(|key| format!("palier.{key}"));
        for key in grants.iter().filter(|key| profile.line(key).is_some() && container.engine != Engine::Host) {
            let name = &container.name;
            self.warn(key, format!("{key} is ignored: a container has only what [containers.{name}] gives it"));
        }
        for access in profile.allowed.iter().filter(|_| container.engine != Engine::Host) {
            let name = &container.name;
            self.warnings
                .push(format!("{access} is not granted: a container has only what [containers.{name}] gives it"));
        }
        if !profile.palier.ask_before.is_empty() {
            self.warn("palier.ask_before", "ask_before is ignored: in a container nobody is asked");
        }
        if profile.palier.keep_variables {
            self.warn("palier.keep_variables", "keep_variables is ignored: in a container each command starts afresh");
        }
        if profile.palier.container.as_ref().is_some_and(|name| *name != container.name) {
            self.warn("palier.container", "a subagent works in its parent's container");
        }
    }

    pub(super) fn warn_of_distrust(&mut self) {
        let profile = self.profile;
        let mut ignored = Vec::new();
        if profile.auto_approve.as_ref().is_some_and(|set| set.value) {
            ignored.push("auto_approve".to_owned());
        }
        for ToolTable { rule, .. } in &profile.tables {
            if rule.says(Permission::Always).is_some() || !rule.allow.is_empty() {
                ignored.push(format!("the approvals of [{}]", rule.table));
            }
        }
        let keys = GRANTING_KEYS.iter().map(|key| format!("palier.{key}"));
        ignored.extend(keys.filter(|key| profile.line(key).is_some()));
        if profile.palier.workspace == WorkspaceMode::ReadOnly && self.tools(profile.level).contains(Tool::Bash) {
            ignored.push("running read-only commands unasked".to_owned());
        }
        ignored.extend((profile.palier.review == Review::Effects).then(|| "review = \"effects\"".to_owned()));
        if !ignored.is_empty() {
            let (file, ignored) = (&profile.file, ignored.join(", "));
            self.warnings.push(format!(
                "{file}: this file is not the operator's, so it cannot grant or approve. Ignored: {ignored}. Read it, \
                 then run `palier profile trust {file}`"
            ));
        }
    }
}
