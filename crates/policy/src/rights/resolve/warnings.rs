//! Tells a profile's author what it asked for and did not get.

use crate::container::{Container, Engine};
use crate::decision::Permission;
use crate::level::{Level, Tool, ToolSet};
use crate::profile::{GRANTING_KEYS, Profile, Review, ToolTable, WorkspaceMode};

pub(super) struct Warnings<'a> {
    pub profile: &'a Profile,
    pub list: Vec<String>,
}

impl Warnings<'_> {
    /// Adds a warning that points at the line of `key`.
    pub fn add(&mut self, key: &str, text: impl std::fmt::Display) {
        self.list.push(format!("{}: {text}", self.profile.cite(key)));
    }

    /// `auto_approve` is the line of that setting, if it is in force.
    pub fn about_tools(&mut self, level: Level, tools: ToolSet, auto_approve: Option<u32>) {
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
            self.add("enabled_tools", text);
        }
        if let Some(cause) = self.why_bash_table_is_idle(level, tools) {
            self.add("tools.bash", format!("[tools.bash] has no effect: {cause}"));
        }
        if let Some(line) = auto_approve.filter(|_| level == Level::Destructive) {
            let rest = tools.filter(|tool| tool.is_destructive() && tool != Tool::JobInput);
            let rest = if rest.is_empty() { String::new() } else { format!(", not {rest}") };
            let text = format!("at destructive, auto_approve covers only writes and edits{rest}");
            self.list.push(format!("{}:{line}: {text}", profile.file));
        }
    }

    /// A table that only removes the tool is not among the profile's tables, and has had its effect.
    fn why_bash_table_is_idle(&self, level: Level, tools: ToolSet) -> Option<String> {
        let profile = self.profile;
        let ToolTable { rule, .. } = profile.tables.iter().find(|table| table.tool == Tool::Bash)?;
        let is_empty =
            rule.permission.is_none() && [&rule.allow, &rule.deny, &rule.sensitive].iter().all(|it| it.is_empty());
        if tools.contains(Tool::Bash) {
            is_empty.then(|| "it has no permission and no list, and Palier ignores Vibe's other keys".to_owned())
        } else if level < Tool::Bash.level() {
            Some(format!("a {level} agent has no bash. Commands need safety = \"destructive\""))
        } else if profile.disabled.contains(Tool::Bash) {
            Some("disabled_tools takes bash away".to_owned())
        } else if profile.enabled.is_some_and(|enabled| !enabled.contains(Tool::Bash)) {
            Some("enabled_tools does not name bash".to_owned())
        } else {
            Some("the parent agent has no bash".to_owned())
        }
    }

    /// Names the settings that have no effect in a container.
    pub fn about_container(&mut self, container: &Container, level: Level) {
        let profile = self.profile;
        let restricts = |ToolTable { rule, .. }: &&ToolTable| {
            !rule.deny.is_empty()
                || !rule.sensitive.is_empty()
                || rule.permission.as_ref().is_some_and(|set| set.value != Permission::Always)
        };
        for table in profile.tables.iter().filter(restricts).filter(|_| level == Level::Yolo) {
            self.add(
                "safety",
                format!("at yolo nobody is asked and no rule applies: [{}] is ignored", table.rule.table),
            );
        }
        let grants =
            ["read", "write", "sockets", "hosts", "env_from", "credentials"].map(|key| format!("palier.{key}"));
        for key in grants.iter().filter(|key| profile.line(key).is_some() && container.engine != Engine::Host) {
            let name = &container.name;
            self.add(key, format!("{key} is ignored: a container has only what [containers.{name}] gives it"));
        }
        for access in profile.added.accesses.iter().filter(|_| container.engine != Engine::Host) {
            let name = &container.name;
            self.list.push(format!("{access} is not granted: a container has only what [containers.{name}] gives it"));
        }
        if !profile.palier.ask_before.is_empty() {
            self.add("palier.ask_before", "ask_before is ignored: in a container nobody is asked");
        }
        if profile.palier.keep_variables {
            self.add("palier.keep_variables", "keep_variables is ignored: in a container each command starts afresh");
        }
        if profile.palier.container.as_ref().is_some_and(|name| *name != container.name) {
            self.add("palier.container", "a subagent works in its parent's container");
        }
    }

    /// Names the settings that are ignored because the profile, which has `tools`, is not the operator's.
    pub fn about_distrust(&mut self, tools: ToolSet) {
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
        if profile.palier.workspace == WorkspaceMode::ReadOnly && tools.contains(Tool::Bash) {
            ignored.push("running read-only commands unasked".to_owned());
        }
        ignored.extend((profile.palier.review == Review::Effects).then(|| "review = \"effects\"".to_owned()));
        if !ignored.is_empty() {
            let (file, ignored) = (&profile.file, ignored.join(", "));
            self.list.push(format!(
                "{file}: this file is not the operator's, so it cannot grant or approve. Ignored: {ignored}. Read it, \
                 then run `palier profile trust {file}`"
            ));
        }
    }
}
