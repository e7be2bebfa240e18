//! Matches command lines against allow lists, deny lists and session grants.
//!
//! The two directions are not symmetric. To be allowed, a line must be *plain*: simple commands and the operators
//! between them, each command covered by a rule. To be denied, a command may be found anywhere, however it is nested,
//! quoted or wrapped. A line that is neither goes to a person.
//!
//! These lists save prompts and catch mistakes. They are not the boundary: any program can run another, and it is the
//! kernel that confines them all.

mod ask_before;
mod line;
mod pattern;

pub(crate) use line::Line;
pub(crate) use pattern::CommandPattern;

use std::collections::BTreeSet;

use self::pattern::Match;
use crate::decision::{Decision, Permission, Rule, Stance};
use crate::document::Located;
use crate::level::Tool;
use crate::scope::Scope;
use crate::script::{Command, Script};
use crate::spelling::quoted;

type List = Vec<Located<CommandPattern>>;

/// The rules for commands of a session and its ancestors.
#[derive(Clone, Debug, Default)]
pub(crate) struct CommandRules {
    /// Their `[tools.bash]` tables.
    pub tables: Vec<Rule<List>>,
    /// Their `[tools.job_input]` tables, which have no lists.
    pub input_tables: Vec<Rule<List>>,
    /// Their `[palier] ask_before` lists, joined.
    pub ask_before: List,
}

impl CommandRules {
    /// The decision on a command line, or `None` if no rule and no grant has anything to say.
    pub fn decide(&self, line: &Line<'_>, scopes: &[Scope]) -> Option<Decision> {
        let objection = self.objection(line);
        if matches!(objection, Some(Decision::Deny { .. })) {
            return objection;
        }
        // A person has approved exactly this line and input, so it needs no prompt even if it might match a rule.
        if let Some(scope) = scopes.iter().find(|scope| is_exact(scope, line)) {
            return Some(Decision::allow(scope.rule()));
        }
        if objection.is_some() {
            return objection;
        }
        if let Some(scope) = scopes.iter().find(|scope| **scope == Scope::Tool(Tool::Bash)) {
            return Some(Decision::allow(scope.rule()));
        }
        let whole = self.by_tables(|rule| listed_whole(rule, line.script));
        if matches!(whole, Some(Decision::Allow { .. })) {
            return whole;
        }
        // Otherwise each command of a chain needs a yes of its own, from a grant or from the profile.
        let each = line.script.plain().into_iter().flatten().map(|command| {
            let granted = command.grantable_prefix.clone().map(Scope::Prefix).filter(|scope| scopes.contains(scope));
            let granted = granted.map(|scope| Decision::allow(scope.rule()));
            granted
                .or_else(|| self.by_tables(|rule| listed(rule, command).cloned().map(cited)))
                .unwrap_or(Decision::Ask)
        });
        let mut distinct = Vec::new();
        for decision in each {
            if !distinct.contains(&decision) {
                distinct.push(decision);
            }
        }
        distinct.into_iter().reduce(Decision::and).filter(|decision| *decision != Decision::Ask).or(whole)
    }

    /// The decision when allow lists and grants are ignored. Deny lists and prompts still apply.
    pub fn decide_without_allow_lists(&self, line: &Line<'_>) -> Option<Decision> {
        self.objection(line).or_else(|| self.decide_unlisted())
    }

    /// What `permission` says of a command that no list names.
    pub fn decide_unlisted(&self) -> Option<Decision> {
        self.by_tables(|_| None)
    }

    /// The decision on a line that is typed into a job, or `None` if no rule and no grant has anything to say.
    ///
    /// The job may be a shell, so the line is held to the lists. It may as well be Python, little of which can be read
    /// as bash, so a yes for typing covers a line that only might match.
    pub fn decide_input(&self, line: &Line<'_>, scopes: &[Scope]) -> Option<Decision> {
        if let Some(message) = self.tables.iter().find_map(|rule| denial(rule, line)) {
            return Some(Decision::Deny { message });
        }
        let mut sensitive = self.tables.iter().flat_map(|rule| &rule.sensitive);
        if sensitive.any(|entry| !line.is_parsed || entry.value.find_in(line) == Match::Yes)
            || ask_before::any(&self.ask_before, line)
        {
            return Some(Decision::Ask);
        }
        let granted = scopes.iter().find(|scope| **scope == Scope::Tool(Tool::JobInput));
        let by_tables = || Stance::settle(self.input_tables.iter().map(|rule| rule.stance(None)));
        // Backspace, Tab and the arrows make another line of it than the one that was read.
        let is_edited = line.text.chars().any(|key| key.is_control() && key != '\n');
        let is_guarded = self.tables.iter().any(|rule| !rule.deny.is_empty() || !rule.sensitive.is_empty());
        let objection = || (is_edited && is_guarded || self.needs_prompt(line)).then_some(Decision::Ask);
        granted.map(|scope| Decision::allow(scope.rule())).or_else(by_tables).or_else(objection)
    }

    /// The grants that would let this line run again without a prompt, and little else.
    pub fn propose(&self, line: &Line<'_>) -> Vec<Scope> {
        let commands = line.script.plain().filter(|_| !self.needs_prompt(line));
        let prefix = |command: &Command| command.grantable_prefix.clone();
        match commands.and_then(|commands| commands.iter().map(prefix).collect::<Option<BTreeSet<_>>>()) {
            Some(prefixes) => prefixes.into_iter().map(Scope::Prefix).collect(),
            None => vec![Scope::Command { command: line.text.to_owned(), stdin: input_hash(line.stdin) }],
        }
    }

    /// Whether any table has a list of commands.
    pub fn has_lists(&self) -> bool {
        self.tables.iter().any(|rule| !(rule.allow.is_empty() && rule.deny.is_empty() && rule.sensitive.is_empty()))
    }

    /// A denial, or a prompt that no allow list can spare.
    fn objection(&self, line: &Line<'_>) -> Option<Decision> {
        let denial = self.tables.iter().find_map(|rule| denial(rule, line));
        denial.map(Decision::deny).or_else(|| self.needs_prompt(line).then_some(Decision::Ask))
    }

    /// What the tables come to, given a way to find the entry of each that allows the line.
    fn by_tables(&self, listed: impl Fn(&Rule<List>) -> Option<Located<String>>) -> Option<Decision> {
        Stance::settle(self.tables.iter().map(|rule| rule.stance(listed(rule))))
    }

    /// Whether the line might run something that is denied, or does run something that is always asked about.
    pub fn needs_prompt(&self, line: &Line<'_>) -> bool {
        let mut guarded = self.tables.iter().flat_map(|rule| rule.deny.iter().chain(&rule.sensitive));
        guarded.any(|entry| line.script.is_ambiguous() || entry.value.find_in(line) != Match::No)
            || ask_before::any(&self.ask_before, line)
    }
}

fn input_hash(stdin: &[u8]) -> Option<blake3::Hash> {
    (!stdin.is_empty()).then(|| blake3::hash(stdin))
}

fn is_exact(scope: &Scope, line: &Line<'_>) -> bool {
    matches!(scope, Scope::Command { command, stdin } if command == line.text && *stdin == input_hash(line.stdin))
}

fn cited(entry: Located<CommandPattern>) -> Located<String> {
    Located { value: entry.value.text().to_owned(), line: entry.line }
}

fn listed<'a>(rule: &'a Rule<List>, command: &Command) -> Option<&'a Located<CommandPattern>> {
    rule.allow.iter().find(|entry| entry.value.allows(command))
}

/// The entry that allows the line's first command, provided that the list allows every one.
fn listed_whole(rule: &Rule<List>, script: &Script) -> Option<Located<String>> {
    let entries: Vec<_> = script.plain()?.iter().map(|command| listed(rule, command)).collect::<Option<_>>()?;
    entries.first().map(|entry| cited((*entry).clone()))
}

fn denial(rule: &Rule<List>, line: &Line<'_>) -> Option<String> {
    // A prompt would not do here: a yes, an exact grant or a container would then lift a deny rule.
    if let Some(entry) = rule.deny.first().filter(|_| !line.is_parsed) {
        return Some(format!(
            "The command was not run: Palier's parser failed, so it could not be checked against {}. Try again, or \
             write it more simply.",
            rule.cite("denylist", entry.line)
        ));
    }
    if let Some(entry) = rule.deny.iter().find(|entry| entry.value.find_in(line) == Match::Yes) {
        return Some(format!(
            "The command was not run: it matches {}. No approval lifts a deny rule, and another spelling is not a way \
             around it: do without, or ask the user to change the profile.",
            rule.cite(&format!("denylist {}", quoted(entry.value.text())), entry.line)
        ));
    }
    let never = rule.says(Permission::Never).filter(|_| listed_whole(rule, line.script).is_none())?;
    let listed: Vec<_> = rule.allow.iter().map(|entry| entry.value.text()).collect();
    Some(format!(
        "The command was not run: {} allows only commands that start with one of {listed:?}, with no substitution, \
         assignment or redirection. Use one of those, or ask the user to extend that allowlist.",
        rule.cite("permission = \"never\"", never)
    ))
}
