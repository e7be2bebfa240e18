//! Works out a session's rights: what its profile asks for, less what trust, the config and a parent take away.

mod warnings;

use std::convert::Infallible;
use std::path::Path;

use serde::Serialize;

use self::warnings::Warnings;
use super::{Grants, Rights};
use crate::command::CommandRules;
use crate::config::Config;
use crate::decision::{Authority, Rule};
use crate::document::{FileError, Located};
use crate::files::{FileRules, PathPattern};
use crate::level::{Class, Level, Tool, ToolSet};
use crate::limits::{Limits, lowest};
use crate::paths::Env;
use crate::profile::{Lists, Profile, Review, ToolTable, WorkspaceMode};

const DEFAULT_MAX_OPTIONS: u32 = 5;

/// Everything but the profile that a session's rights depend on.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// The operator's config.
    pub config: &'a Config,
    /// The canonical workspace. A subagent's is its parent's.
    pub workspace: &'a Path,
    /// The client's environment.
    pub env: &'a Env,
    /// The rights of the parent, for a subagent.
    pub parent: Option<&'a Rights>,
}

/// Why a profile that was read cannot have a session.
#[derive(Debug, thiserror::Error)]
pub enum ResolveError {
    /// It is `yolo`, and the container for it is not declared.
    #[error(
        "{at}: safety = \"yolo\" runs only inside a throwaway container, and none is declared for it. A declaration \
         goes in config.toml:\n\n    [containers.{name}]\n    image = \"docker.io/library/debian:stable\"\n\n\
         Where Palier itself runs in a disposable container, as in a CI job, write engine = \"host\" in place of \
         the image"
    )]
    NoContainer { at: String, name: String },
    /// A subagent was given another workspace than its parent's.
    #[error("a subagent's workspace must be its parent's")]
    ForeignWorkspace,
    /// A rule cannot be applied in this environment.
    #[error(transparent)]
    Rule(#[from] FileError),
}

/// What a profile comes to, for `palier profile check`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Summary {
    /// The profile's name.
    pub name: String,
    /// The effective level.
    pub safety: Level,
    /// The effective tools.
    pub tools: Vec<Tool>,
    /// What it asked for and would not get. For `yolo` this has the reason why no session would open.
    pub warnings: Vec<String>,
}

impl Rights {
    /// The rights of a new session.
    pub fn resolve(profile: &Profile, context: Context<'_>) -> Result<Self, ResolveError> {
        let rights = Resolver::new(profile, context).rights()?;
        rights.lack_of_container(profile).map_or(Ok(rights), Err)
    }

    /// What [`resolve`](Self::resolve) would give, also for a `yolo` profile whose container is not declared.
    pub fn summarize(profile: &Profile, context: Context<'_>) -> Result<Summary, ResolveError> {
        let rights = Resolver::new(profile, context).rights()?;
        let lack = rights.lack_of_container(profile);
        let Self { name, level, tools, mut warnings, .. } = rights;
        warnings.extend(lack.as_ref().map(ToString::to_string));
        Ok(Summary { name, safety: level, tools: tools.iter().collect(), warnings })
    }

    fn lack_of_container(&self, profile: &Profile) -> Option<ResolveError> {
        let name = container_name(profile);
        let is_bare_key = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        (self.level == Level::Yolo && self.container.is_none()).then(|| ResolveError::NoContainer {
            at: profile.cite("safety"),
            name: if is_bare_key { name.to_owned() } else { format!("{name:?}") },
        })
    }
}

fn container_name(profile: &Profile) -> &str {
    profile.palier.container.as_deref().unwrap_or("default")
}

struct Resolver<'a> {
    profile: &'a Profile,
    context: Context<'a>,
    authority: Authority,
    warnings: Warnings<'a>,
}

impl<'a> Resolver<'a> {
    fn new(profile: &'a Profile, context: Context<'a>) -> Self {
        let approves = profile.origin.is_operators() && context.parent.is_none();
        let authority = if approves { Authority::Approves } else { Authority::Restricts };
        Self { profile, context, authority, warnings: Warnings { profile, list: profile.warnings.clone() } }
    }

    fn rights(mut self) -> Result<Rights, ResolveError> {
        let (profile, Context { workspace, parent, .. }) = (self.profile, self.context);
        if parent.is_some_and(|parent| parent.workspace != workspace) {
            return Err(ResolveError::ForeignWorkspace);
        }
        let own = &profile.palier;
        let subagent = profile.subagent || parent.is_some();
        let workspace_mode = parent.map_or(own.workspace, |parent| parent.workspace_mode.min(own.workspace));
        let (level, level_cap) = self.level();
        let container = match parent {
            Some(parent) => parent.container.clone(),
            None => {
                self.context.config.containers.get(container_name(profile)).filter(|_| level == Level::Yolo).cloned()
            }
        };
        let mut grants = self.grants();
        if let Some(container) = &container {
            self.warnings.about_container(container, level);
            grants = Grants { env: grants.env, ..Grants::default() };
        }
        let tables = if level == Level::Yolo { &[][..] } else { &profile.tables };
        let can_write = workspace_mode == WorkspaceMode::ReadWrite || !grants.write.is_empty();
        let tools = self.tools(level).filter(|tool| can_write || !tool.changes_files());
        let tools = match subagent {
            true => tools.filter(|tool| tool != Tool::AskUserQuestion).with(Tool::ReportAmbiguity),
            false => tools.filter(|tool| tool != Tool::ReportAmbiguity),
        };
        self.warnings.about_tools(level, tools, self.auto_approve());

        let file_rules = self.file_rules(tables)?;
        let file_judge = file_rules.compile().map_err(|error| FileError::whole(&profile.file, error))?;
        let (limits, ceilings) = self.limits();
        let max_options = match (self.authority, own.max_options) {
            (Authority::Approves, Some(max)) => max,
            (_, max) => max.unwrap_or(u32::MAX).min(parent.map_or(DEFAULT_MAX_OPTIONS, |parent| parent.max_options)),
        };
        Ok(Rights {
            name: profile.name.clone(),
            display_name: profile.display_name.clone(),
            level,
            tools,
            system_prompt: profile.system_prompt.clone(),
            subagent,
            workspace: workspace.to_owned(),
            workspace_mode,
            secrets: [parent.map_or(&[][..], |parent| &parent.secrets), &own.secrets].concat(),
            protected: [parent.map_or(&[][..], |parent| &parent.protected), &own.protected, &profile.added.protected]
                .concat(),
            review: self.review(),
            remember: own.remember != Some(false) && parent.is_none_or(|parent| parent.remember),
            keep_variables: own.keep_variables && container.is_none(),
            max_options,
            max_questions: lowest(own.max_questions, parent.and_then(|parent| parent.max_questions)),
            limits,
            ceilings,
            level_cap,
            file: profile.file.clone(),
            file_rules,
            file_judge,
            commands: self.commands(tables),
            read_only_shell: self.read_only_shell(&grants),
            grants,
            publish: [
                if self.authority == Authority::Approves { &own.publish[..] } else { &[] },
                &profile.added.publish,
            ]
            .concat(),
            container,
            warnings: self.warnings.list,
        })
    }

    /// The effective level, and what keeps it from being higher.
    fn level(&mut self) -> (Level, Option<String>) {
        let Context { config, parent, .. } = self.context;
        let untrusted = !self.profile.origin.is_operators();
        let caps = [
            Some((config.max_safety, format!("config.toml has max_safety = \"{}\"", config.max_safety))),
            parent.map(|parent| (parent.level, format!("the parent agent is {}", parent.level))),
            untrusted.then(|| (Level::Destructive, "only a profile of the operator's can be yolo".to_owned())),
        ];
        let asked = self.profile.level;
        match caps.into_iter().flatten().min_by_key(|(cap, _)| *cap) {
            Some((cap, why)) if cap <= asked => {
                if cap < asked {
                    self.warnings.add("safety", format!("the level is {cap}, not {asked}: {why}"));
                }
                (cap, Some(why))
            }
            _ => (asked, None),
        }
    }

    fn tools(&self, level: Level) -> ToolSet {
        let profile = self.profile;
        // Whoever disabled a tool meant its work too, unless they have named another tool that does it.
        let is_disabled = |tool: Tool| {
            let others = if profile.named.contains(tool) { &[] } else { tool.stands_in_for() };
            others.iter().chain([&tool]).any(|tool| profile.disabled.contains(*tool))
        };
        let permitted = level
            .tools()
            .filter(|tool| !is_disabled(tool) && self.context.parent.is_none_or(|parent| parent.tools.contains(tool)));
        let enabled = |tool| permitted.contains(tool) && profile.enabled.is_none_or(|set| set.contains(tool));
        permitted.filter(|tool| enabled(if tool.class() == Class::Job { Tool::Bash } else { tool }))
    }

    /// The line of an `auto_approve = true` that counts.
    fn auto_approve(&self) -> Option<u32> {
        let set = self.profile.auto_approve.as_ref()?;
        (set.value && self.authority == Authority::Approves).then_some(set.line)
    }

    fn grants(&mut self) -> Grants {
        let (profile, Context { workspace, env, parent, .. }) = (self.profile, self.context);
        let mut own = if profile.origin.is_operators() {
            Grants::of(profile, workspace, env, &mut self.warnings.list)
        } else {
            self.warnings.about_distrust(self.tools(profile.level));
            Grants::default()
        };
        own.add(&profile.added, env);
        let Some(parent) = parent else { return own };
        let shared = own.within(profile.palier.workspace, &parent.grants, parent.workspace_mode, workspace);
        if shared != own && !own.is_empty() {
            self.warnings.add("palier", "a subagent keeps only the grants that its parent has too");
        }
        shared
    }

    fn limits(&self) -> (Limits, Limits) {
        let own = self.profile.palier.limits;
        match (self.authority, self.context.parent) {
            (Authority::Approves, _) => (own, Limits::default()),
            (_, Some(parent)) => (parent.limits, parent.ceilings.combine(own, lowest)),
            (_, None) => (Limits::default(), own),
        }
    }

    /// A subagent inherits its ancestors' tables, with both their denials and their approvals.
    fn file_rules(&self, tables: &[ToolTable]) -> Result<FileRules, FileError> {
        let Context { workspace, env, parent, .. } = self.context;
        let file = &self.profile.file;
        let mut rules = parent.map(|parent| parent.file_rules.clone()).unwrap_or_default();
        if let Some(line) = self.auto_approve() {
            rules.auto_approve = Some(format!("auto_approve ({file}:{line})"));
        }
        for ToolTable { tool, rule } in tables.iter().filter(|table| table.tool.is_file_tool()) {
            let wide = |list: &Lists| -> Result<Vec<_>, FileError> {
                let unusable = |Located { value, line }: &Located<String>, why| {
                    let cause = format!("the rule {value:?} cannot be applied: {why}");
                    FileError { file: file.clone(), line: Some(*line), cause }
                };
                let read = |entry| PathPattern::wide(entry, workspace, env).map_err(|why| unusable(entry, why));
                list.paths.iter().map(read).collect()
            };
            // An allowlist entry that cannot be expanded is skipped. In a list that restricts, it refuses the session.
            let allow = rule.allow.paths.iter().filter_map(|entry| PathPattern::narrow(entry, workspace, env).ok());
            let rule = Rule {
                table: rule.table.clone(),
                file: file.clone(),
                authority: self.authority,
                permission: rule.permission.clone(),
                allow: allow.collect(),
                deny: wide(&rule.deny)?,
                sensitive: wide(&rule.sensitive)?,
            };
            rules.tables.push((*tool, rule));
        }
        Ok(rules)
    }

    fn commands(&self, tables: &[ToolTable]) -> CommandRules {
        let mut rules = self.context.parent.map(|parent| parent.commands.clone()).unwrap_or_default();
        for table in tables.iter().filter(|table| matches!(table.tool, Tool::Bash | Tool::JobInput)) {
            let Ok(rule) = table.rule.try_map(|list| Ok::<_, Infallible>(list.commands.clone()));
            let tables = if table.tool == Tool::Bash { &mut rules.tables } else { &mut rules.input_tables };
            tables.push(Rule { authority: self.authority, ..rule });
        }
        rules.ask_before.extend_from_slice(&self.profile.palier.ask_before);
        rules
    }

    /// Under `effects` a command that changes nothing runs without a prompt, so only the operator can choose it.
    fn review(&self) -> Review {
        match self.context.parent {
            Some(parent) => parent.review,
            None if self.authority == Authority::Approves => self.profile.palier.review,
            None => Review::Commands,
        }
    }

    /// Commands that can change nothing run without a prompt. That is an approval, so it takes a profile of the operator's,
    /// and a subagent can only inherit it.
    fn read_only_shell(&self, grants: &Grants) -> Option<String> {
        if let Some(parent) = self.context.parent {
            return parent.read_only_shell.clone();
        }
        let read_only = self.profile.palier.workspace == WorkspaceMode::ReadOnly;
        (read_only && grants.is_empty() && self.authority == Authority::Approves)
            .then(|| format!("[palier] workspace = \"read-only\" ({})", self.profile.cite("palier.workspace")))
    }
}
