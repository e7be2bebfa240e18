//! The path rules of the file tools.
//!
//! They are judged twice: by the daemon on the path as the model spelled it, to know whether to ask, and by the worker
//! on each path as the kernel resolved it, which is the judgement that a symbolic link cannot fool.

use std::path::Path;

use globset::{Glob, GlobBuilder, GlobSet};
use serde::{Deserialize, Serialize};

use crate::decision::{Decision, Permission, Rule, Stance};
use crate::document::Located;
use crate::level::{Action, Class, Tool};
use crate::paths::{self, Env};
use crate::scope::Scope;

/// Compiles a pattern as Vibe reads it: `*` crosses `/`, and a backslash is only a backslash.
pub(crate) fn glob(pattern: &str) -> Result<Glob, globset::Error> {
    GlobBuilder::new(pattern).literal_separator(false).backslash_escape(false).build()
}

/// The end of the message for an entry that is no glob.
pub(crate) fn bad_glob(error: globset::Error) -> String {
    format!("which is not a valid glob: {}", error.kind())
}

/// One entry of a list, with the globs over absolute paths that it stands for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PathPattern {
    written: Located<String>,
    globs: Vec<String>,
}

impl PathPattern {
    /// An entry that allows, read narrowly: a relative one is relative to the workspace.
    pub fn narrow(written: &Located<String>, workspace: &Path, env: &Env) -> Result<Self, String> {
        let text = paths::expand(&written.value, env, globset::escape)?;
        let mut glob = match text.starts_with(['/', '*']) {
            true => text,
            false => format!("{}/{}", literal(workspace), text.trim_start_matches("./")),
        };
        if glob.ends_with('/') {
            glob.push('*');
        }
        Ok(Self { written: written.clone(), globs: vec![glob] })
    }

    /// An entry that denies, read widely: a relative one matches at any depth, and a directory covers its contents.
    pub fn wide(written: &Located<String>, workspace: &Path, env: &Env) -> Result<Self, String> {
        let text = paths::expand(&written.value, env, globset::escape)?;
        let text = text.trim_end_matches('/');
        let root = literal(workspace);
        let mut globs = if text.starts_with('*') {
            vec![text.to_owned()]
        } else if text.is_empty() || text.starts_with('/') {
            vec![text.to_owned(), with_links_resolved(text)]
        } else {
            let anchored = paths::normalize(Path::new(&format!("{root}/{text}"))).to_string_lossy().into_owned();
            vec![with_links_resolved(&anchored), anchored, format!("{root}/*/{text}")]
        };
        globs.dedup();
        let globs = globs.into_iter().flat_map(|glob| [format!("{glob}/*"), glob]).collect();
        Ok(Self { written: written.clone(), globs })
    }
}

/// A glob that matches `dir`, to which `/name` can be added. A byte that is not UTF-8 matches anything.
fn literal(dir: &Path) -> String {
    globset::escape(dir.to_string_lossy().trim_end_matches('/')).replace(char::REPLACEMENT_CHARACTER, "*")
}

/// The worker judges resolved paths, so a denial spelled through a symbolic link would otherwise never match.
fn with_links_resolved(glob: &str) -> String {
    let fixed = glob.find(['*', '?', '[', '{']).map_or(glob.len(), |at| glob[..at].rfind('/').unwrap_or(0));
    literal(&paths::real(Path::new(&glob[..fixed]))) + &glob[fixed..]
}

/// A session's rules for its file tools, in a form that can be sent to its worker.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileRules {
    pub(crate) tables: Vec<(Tool, Rule<Vec<PathPattern>>)>,
    /// The citation of an `auto_approve` that is in force.
    pub(crate) auto_approve: Option<String>,
}

impl FileRules {
    /// Compiles the rules. It cannot fail for rules that came from a [`Rights`](crate::Rights), which did it once.
    pub fn compile(&self) -> Result<FileJudge, globset::Error> {
        let tables = self.tables.iter().map(|(tool, rule)| Ok((*tool, rule.try_map(|list| PathList::new(list))?)));
        let tables = tables.collect::<Result<_, globset::Error>>()?;
        Ok(FileJudge { tables, auto_approve: self.auto_approve.clone() })
    }
}

#[derive(Clone, Debug)]
struct PathList {
    set: GlobSet,
    /// The entry that each glob of the set came from.
    entries: Vec<Located<String>>,
}

impl PathList {
    fn new(patterns: &[PathPattern]) -> Result<Self, globset::Error> {
        let (mut set, mut entries) = (GlobSet::builder(), Vec::new());
        for pattern in patterns {
            for text in &pattern.globs {
                set.add(glob(text)?);
                entries.push(pattern.written.clone());
            }
        }
        Ok(Self { set: set.build()?, entries })
    }

    fn find(&self, path: &Path) -> Option<&Located<String>> {
        // `is_match` does not allocate, and most paths match nothing.
        self.set.is_match(path).then(|| self.set.matches(path))?.first().map(|index| &self.entries[*index])
    }
}

/// Compiled [`FileRules`]. Every path given to it is absolute, with no `.` or `..`.
#[derive(Clone, Debug, Default)]
pub struct FileJudge {
    tables: Vec<(Tool, Rule<PathList>)>,
    auto_approve: Option<String>,
}

/// Whether the deny rules written for `owner` also hold for `tool`, which could otherwise get around them.
fn applies_to(owner: Tool, tool: Tool) -> bool {
    match tool {
        Tool::ListDir => owner == tool,
        _ if tool.class() == Class::Read => owner == tool || owner == Tool::ReadFile,
        Tool::MovePath => !matches!(owner, Tool::ListDir | Tool::Glob),
        _ => owner == tool,
    }
}

impl FileJudge {
    fn tables_for(&self, Action { tool, like }: Action) -> impl Iterator<Item = &(Tool, Rule<PathList>)> {
        let applies = move |owner| applies_to(owner, tool) || applies_to(owner, like);
        self.tables.iter().filter(move |(owner, _)| applies(*owner) || tool.stands_in_for().contains(owner))
    }

    /// Refuses a file that `action` may not touch, with a message for the model.
    fn check(&self, action: Action, path: &Path) -> Result<(), String> {
        let tool = action.tool;
        self.check_dir(action, path)?;
        for (owner, rule) in self.tables_for(action) {
            if let Some(line) = rule.says(Permission::Never)
                && rule.allow.find(path).is_none()
            {
                let listed: Vec<_> = rule.allow.entries.iter().map(|entry| entry.value.as_str()).collect();
                let rule = rule.cite("permission = \"never\"", line);
                return Err(format!(
                    "{tool} was refused for {path:?}: {rule} allows only {listed:?}. Use a path that matches, or ask \
                     the user to extend that allowlist."
                ));
            }
            // A file whose reading needs a prompt cannot be searched or moved. One approval of a search covers many
            // files, and a move would give the file a name that the pattern no longer matches.
            let is_read_by_other = !action.is_approved_with(*owner) && owner.class() == Class::Read;
            if let Some(entry) = rule.sensitive.find(path).filter(|_| is_read_by_other) {
                let rule = rule.cite(&format!("sensitive_patterns {:?}", entry.value), entry.line);
                return Err(format!("{tool} was refused for {path:?} by {rule}. Use {owner}, which asks a person."));
            }
        }
        Ok(())
    }

    /// Refuses a directory that `action` may not enter. Only deny lists count: a list of the only files allowed, such
    /// as `*.md`, says nothing of the directories that hold them.
    fn check_dir(&self, action: Action, path: &Path) -> Result<(), String> {
        let tool = action.tool;
        match self.tables_for(action).find_map(|(_, rule)| Some((rule, rule.deny.find(path)?))) {
            None => Ok(()),
            Some((rule, entry)) => Err(format!(
                "{tool} was refused for {path:?} by {}. No approval lifts a deny rule: leave this path alone, or ask \
                 the user to change the profile.",
                rule.cite(&format!("denylist {:?}", entry.value), entry.line)
            )),
        }
    }

    /// The daemon's decision on the path that a call names. That of a search may be a directory.
    pub(crate) fn decide_call(&self, action: Action, path: &Path, scopes: &[Scope]) -> Decision {
        let is_search = matches!(action.tool, Tool::Grep | Tool::Glob);
        let checked = if is_search { self.check_dir(action, path) } else { self.check(action, path) };
        checked.map_or_else(|message| Decision::Deny { message }, |()| self.allow_or_ask(action, path, scopes))
    }

    /// A worker's decision on each file that a call reads, changes or carries along. It refuses on [`Decision::Ask`]
    /// unless a person said yes to the call.
    pub fn decide(&self, action: impl Into<Action>, path: &Path) -> Decision {
        let action = action.into();
        self.check(action, path)
            .map_or_else(|message| Decision::Deny { message }, |()| self.allow_or_ask(action, path, &[]))
    }

    fn allow_or_ask(&self, action: Action, path: &Path, scopes: &[Scope]) -> Decision {
        let own = self.tables.iter().filter(|(owner, _)| [action.tool, action.like].contains(owner));
        if own.clone().any(|(_, rule)| rule.sensitive.find(path).is_some()) {
            return Decision::Ask;
        }
        if let Some(scope) = scopes.iter().find(|scope| scope.covers(action)) {
            return Decision::allow(scope.rule());
        }
        let stance = |(owner, rule): &(Tool, Rule<PathList>)| match rule.stance(rule.allow.find(path).cloned()) {
            Stance::Yes(_) if !action.is_approved_with(*owner) => Stance::Silent,
            stance => stance,
        };
        Stance::settle(own.map(stance)).unwrap_or_else(|| match (action.like.class(), &self.auto_approve) {
            (Class::Read, _) => Decision::allow("reading needs no approval"),
            (Class::Write, Some(rule)) => Decision::allow(rule),
            _ => Decision::Ask,
        })
    }
}
