//! What one session may do, and the decision on each of its calls.

mod grants;
mod resolve;

use std::path::{Path, PathBuf};

pub use grants::{EnvFrom, Grants};
pub use resolve::{Context, ResolveError, Summary};

use crate::command::{CommandRules, Line};
use crate::container::Container;
use crate::decision::Decision;
use crate::files::{FileJudge, FileRules};
use crate::level::{Action, Class, Level, Tool, ToolSet};
use crate::limits::{Limits, lowest};
use crate::paths;
use crate::profile::{Review, WorkspaceMode};
use crate::scope::{Access, Scope};
use crate::script::{Certainty, Command, Coverage, Script, Word};

/// The parts of a `bash` call that bear on its decision.
#[derive(Clone, Copy, Debug, Default)]
pub struct BashCall<'a> {
    /// The command line.
    pub command: &'a str,
    /// What the parser found in it. This is `None` if the parser failed, or if [`Rights::needs_script`] is false.
    pub script: Option<&'a Script>,
    /// The bytes for its standard input, or nothing.
    pub stdin: &'a [u8],
    /// What it asks for beyond the profile. Check it with [`Dirs::check_grant`](crate::Dirs::check_grant) first.
    pub access: Option<&'a Access>,
    /// The hash of the variables that it has from earlier commands and from `env`, if it has any.
    pub variables: Option<blake3::Hash>,
    /// Whether it is given keys on a terminal. A pager or an editor runs what is typed.
    pub is_typed_into: bool,
}

impl<'a> BashCall<'a> {
    /// A command with no input, that asks for nothing more.
    pub fn new(command: &'a str, script: &'a Script) -> Self {
        Self { command, script: Some(script), ..Self::default() }
    }

    fn line(self) -> Line<'a> {
        Line::new(self.command, self.stdin, self.script)
    }
}

/// The rights of one session. They never change; what a person adds is passed to each decision as `scopes`, and a
/// subagent is passed those of its ancestors.
#[derive(Clone, Debug)]
pub struct Rights {
    /// The profile's name.
    pub name: String,
    /// The profile's name for people.
    pub display_name: String,
    /// The effective level.
    pub level: Level,
    /// The effective tools.
    pub tools: ToolSet,
    /// The prompt for the framework to give to its model.
    pub system_prompt: String,
    /// What the profile asked for and did not get.
    pub warnings: Vec<String>,
    /// Whether it is a subagent, by its `agent_type` or by having a parent.
    pub subagent: bool,
    /// The workspace.
    pub workspace: PathBuf,
    /// Whether the workspace can be changed.
    pub workspace_mode: WorkspaceMode,
    /// What it may reach beyond the workspace.
    pub grants: Grants,
    /// The ports of its commands that are published on the host's loopback from the start.
    pub publish: Vec<u16>,
    /// Where its tools run: present for `yolo`, and for every subagent of a session that has one.
    pub container: Option<Container>,
    /// More files to hide, as gitignore-like globs.
    pub secrets: Vec<String>,
    /// More files to keep read-only, as gitignore-like globs.
    pub protected: Vec<String>,
    /// What a person is asked about.
    pub review: Review,
    /// Whether a prompt offers "for this session" and "always, in this workspace".
    pub remember: bool,
    /// Whether what a command exports reaches the next one.
    pub keep_variables: bool,
    /// The most options in one question, not counting "Other".
    pub max_options: u32,
    /// The most questions in the session.
    pub max_questions: Option<u32>,
    /// Limits that replace the defaults. Only the operator's profile sets these.
    limits: Limits,
    /// Limits from untrusted profiles and subagents, which can only lower the others.
    ceilings: Limits,
    /// What caps the level, worded to end a refusal's sentence.
    level_cap: Option<String>,
    file: String,
    file_rules: FileRules,
    file_judge: FileJudge,
    commands: CommandRules,
    /// If commands run without a prompt because they can change nothing, the setting that makes it so.
    read_only_shell: Option<String>,
}

impl Rights {
    /// The limits on a command, given the daemon's `defaults`. An untrusted profile or a subagent can only lower them.
    pub fn limits(&self, defaults: Limits) -> Limits {
        self.limits.combine(defaults, Option::or).combine(self.ceilings, lowest)
    }

    /// The limits on a command in a container. A profile can only lower those that were `declared` for it.
    pub fn limits_within(&self, declared: Limits) -> Limits {
        self.limits(declared).combine(declared, lowest)
    }

    /// The path rules, for the file worker.
    pub fn file_rules(&self) -> &FileRules {
        &self.file_rules
    }

    /// Denies a tool that the session lacks. This is the whole decision for the job and question tools.
    pub fn decide_tool(&self, tool: Tool) -> Decision {
        match self.deny_missing_tool(tool) {
            Some(denial) => denial,
            None => Decision::allow(format!("the session has {tool}")),
        }
    }

    /// The decision on a file tool's path, which is absolute or relative to the workspace.
    ///
    /// It looks only at the path's text. Keeping the call inside the workspace and the grants is the worker's task.
    pub fn decide_file(&self, action: impl Into<Action>, path: &Path, scopes: &[Scope]) -> Decision {
        let action @ Action { tool, .. } = action.into();
        if let Some(denial) = self.deny_missing_tool(tool) {
            return denial;
        }
        let path = paths::normalize(&self.workspace.join(path));
        let frozen = self.workspace_mode == WorkspaceMode::ReadOnly && path.starts_with(&self.workspace);
        if frozen && tool.changes_files() && !self.grants.covers(&Access::Write(path.clone())) {
            return Decision::deny(format!(
                "{tool} was refused for {path:?}: the workspace is read-only. Changing it needs that path in \
                 [palier] write."
            ));
        }
        self.allow_in_container(self.file_judge.decide_call(action, &path, self.effective_scopes(scopes)))
    }

    /// The decision on a `bash` call. Its command and any access that it asks for each need their own yes.
    pub fn decide_bash(&self, call: BashCall<'_>, scopes: &[Scope]) -> Decision {
        if let Some(denial) = self.deny_missing_tool(Tool::Bash) {
            return denial;
        }
        let command = self.decide_command(call, self.effective_scopes(scopes)).unwrap_or_else(|| {
            // A read-only shell needs no prompt only while it has no access beyond its profile.
            let widened = call.access.is_some() || scopes.iter().any(|scope| matches!(scope, Scope::Access(_)));
            self.read_only_shell.as_ref().filter(|_| !widened).map_or(Decision::Ask, Decision::allow)
        });
        self.allow_in_container(match call.access {
            Some(access) => command.and(self.decide_access(access, scopes)),
            None => command,
        })
    }

    /// A rule that names a command was written for the variables that Palier sets: with another `PATH` or `GIT_PAGER`,
    /// the same words run something else. So while a command has variables that nobody approved, allow lists and
    /// grants are ignored, and only `permission = "always"` lets it run. The same goes for one that is typed into.
    fn decide_command(&self, call: BashCall<'_>, scopes: &[Scope]) -> Option<Decision> {
        match call.is_typed_into || call.variables.is_some_and(|hash| !scopes.contains(&Scope::Variables(hash))) {
            true => self.commands.decide_without_allow_lists(&call.line()),
            false => self.commands.decide(&call.line(), scopes),
        }
    }

    /// The decision on a `job_input` call, whose text is in `typed.command`. `was_asked` says whether the job itself
    /// needed a person's yes: that was for the command which they saw, and not for what it would be told later.
    pub fn decide_input(&self, typed: BashCall<'_>, was_asked: bool, scopes: &[Scope]) -> Decision {
        let by_default = || {
            let widened = scopes.iter().any(|scope| matches!(scope, Scope::Access(_)));
            let read_only = self.read_only_shell.as_ref().filter(|_| !widened).map(Decision::allow);
            self.commands.decide_unlisted().or(read_only).filter(|_| !was_asked).unwrap_or(Decision::Ask)
        };
        let decided = self.commands.decide_input(&typed.line(), self.effective_scopes(scopes));
        self.allow_in_container(decided.unwrap_or_else(by_default))
    }

    /// Whether a command is asked about whatever the allow lists and `permission` say.
    pub fn singles_out(&self, call: BashCall<'_>) -> bool {
        self.commands.needs_prompt(&call.line())
    }

    /// Whether the decision on a `bash` call depends on [`BashCall::script`]. What a prompt offers always does.
    pub fn needs_script(&self, scopes: &[Scope]) -> bool {
        let has_prefix = || self.effective_scopes(scopes).iter().any(|scope| matches!(scope, Scope::Prefix(_)));
        // In a container only a denial counts, and only a table can deny.
        let can_ask = self.container.is_none();
        self.tools.contains(Tool::Bash)
            && (self.commands.has_lists() || can_ask && (!self.commands.ask_before.is_empty() || has_prefix()))
    }

    /// Whether a command that no list names runs without a prompt.
    pub fn allows_unlisted_commands(&self) -> bool {
        const PROGRAM: &str = "./a-program-that-no-rule-names";
        let (words, starts) = (vec![Word::Literal(PROGRAM.to_owned())], vec![(0, Certainty::Likely)]);
        let commands = vec![Command { words, starts, ..Command::default() }];
        let script = Script { commands, coverage: Coverage::Plain { own: 1 } };
        matches!(self.decide_bash(BashCall::new(PROGRAM, &script), &[]), Decision::Allow { .. })
    }

    /// Nobody is asked about a call in a container, so there whatever is not denied is allowed.
    fn allow_in_container(&self, decision: Decision) -> Decision {
        match (&self.container, decision) {
            (Some(Container { name, .. }), Decision::Ask | Decision::Allow { .. }) => {
                Decision::allow(format!("it runs in [containers.{name}]"))
            }
            (_, decision) => decision,
        }
    }

    /// The decision on one more access for a command.
    pub fn decide_access(&self, access: &Access, scopes: &[Scope]) -> Decision {
        if self.grants.covers(access) {
            return Decision::allow(format!("[palier] grants {access} ({})", self.file));
        }
        let granted = |scope: &&Scope| matches!(scope, Scope::Access(granted) if granted.covers(access));
        self.effective_scopes(scopes).iter().find(granted).map_or(Decision::Ask, |scope| Decision::allow(scope.rule()))
    }

    /// What "for this session" would add for a call of a tool other than `bash`. Empty if that answer is not on offer.
    pub fn propose_tool(&self, tool: Tool) -> Vec<Scope> {
        Vec::from_iter((self.remember && (tool.is_file_tool() || tool == Tool::JobInput)).then_some(Scope::Tool(tool)))
    }

    /// What "for this session" would add to `scopes` for a `bash` call. Empty if that answer is not on offer.
    pub fn propose_bash(&self, call: BashCall<'_>, scopes: &[Scope]) -> Vec<Scope> {
        if !self.remember || call.is_typed_into {
            return Vec::new();
        }
        let mut proposed = match self.commands.decide(&call.line(), scopes) {
            Some(Decision::Allow { .. }) => Vec::new(),
            _ => self.commands.propose(&call.line()),
        };
        let is_allowed = matches!(self.decide_command(call, scopes), Some(Decision::Allow { .. }));
        proposed.extend(call.variables.filter(|_| !is_allowed).map(Scope::Variables));
        let wanted = call.access.filter(|access| self.decide_access(access, scopes) == Decision::Ask);
        proposed.extend(wanted.cloned().map(Scope::Access));
        proposed.retain(|scope| !scopes.contains(scope));
        proposed
    }

    /// With `remember = false` no grant counts, not even a parent's.
    fn effective_scopes<'a>(&self, scopes: &'a [Scope]) -> &'a [Scope] {
        if self.remember { scopes } else { &[] }
    }

    fn deny_missing_tool(&self, tool: Tool) -> Option<Decision> {
        (!self.tools.contains(tool)).then(|| Decision::deny(self.refusal(tool)))
    }

    fn refusal(&self, tool: Tool) -> String {
        let verb = match tool {
            Tool::AskUserQuestion => {
                let record = if self.subagent { "with report_ambiguity" } else { "and its reason in your output" };
                return format!(
                    "This agent cannot ask questions, so nobody was asked. Take the most cautious option, and record \
                     that choice {record}."
                );
            }
            Tool::ReportAmbiguity => return "Only a subagent has report_ambiguity: nothing was reported.".to_owned(),
            Tool::DeletePath => "delete",
            Tool::MovePath => "move or rename",
            _ if tool.class() == Class::Write => "change files",
            _ => "run commands",
        };
        if tool.level() > self.level {
            let cap = self.level_cap.as_ref().map(|cap| format!(", and {cap}")).unwrap_or_default();
            format!(
                "{} agents cannot {verb}: nothing was done. {tool} needs safety = \"{}\"{cap}.",
                self.level,
                tool.level()
            )
        } else if tool.changes_files() && self.workspace_mode == WorkspaceMode::ReadOnly {
            format!("This agent cannot {verb}: its workspace is read-only. {tool} needs workspace = \"read-write\".")
        } else {
            let parent = if self.subagent { ", and its parent must have it too" } else { "" };
            format!(
                "This agent does not have {tool}: nothing was done. Its profile ({}) would have to enable it{parent}. \
                 Its tools are: {}.",
                self.file, self.tools
            )
        }
    }
}
