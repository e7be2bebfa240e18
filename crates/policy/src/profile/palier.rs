//! Reads a profile's `[palier]` table. No other program uses it, so every unknown key in it is an error.

use globset::GlobMatcher;

use super::{PALIER_KEYS, Profile, Review, WorkspaceMode, mistakes};
use crate::command::CommandPattern;
use crate::credentials::Credential;
use crate::document::{FileError, Item, values};
use crate::files::{self, bad_glob};
use crate::hosts::{BadHost, Hosts};

impl Profile {
    pub(super) fn set_palier(&mut self, item: &Item<'_>) -> Result<(), FileError> {
        use WorkspaceMode::{ReadOnly, ReadWrite};
        let table = &mut self.palier;
        match item.key {
            "read" => table.read = item.list(path)?,
            "write" => table.write = item.list(path)?,
            "sockets" => table.sockets = item.list(path)?,
            "hosts" => table.hosts = hosts(item)?,
            "credentials" => {
                for entry in item.table()? {
                    let credential = Credential::parse(&entry)?;
                    if table.credentials.iter().any(|other| other.value.variable == credential.variable) {
                        return Err(entry.error(format!("uses {}, as another credential does", credential.variable)));
                    }
                    table.credentials.push(entry.located(credential));
                }
            }
            "publish" => table.publish = item.ports()?,
            "env" => table.env = values(item.list(env_pattern)?),
            "env_from" => {
                for file in item.table()? {
                    table.env_from.push((file.located(file.key.to_owned()), values(file.list(variable)?)));
                }
            }
            "secrets" => table.secrets = values(item.list(mask)?),
            "protected" => table.protected = values(item.list(mask)?),
            "workspace" => table.workspace = item.choice(&[("read-write", ReadWrite), ("read-only", ReadOnly)])?,
            "ask_before" => table.ask_before = item.list(CommandPattern::parse)?,
            "remember" => table.remember = Some(item.boolean()?),
            "keep_variables" => table.keep_variables = item.boolean()?,
            "container" => table.container = Some(item.string()?.trim().to_owned()),
            "max_memory" => table.limits.max_memory = Some(item.size()?),
            "max_processes" => table.limits.max_processes = Some(item.number(1)?),
            "max_cpu_seconds" => table.limits.max_cpu_seconds = Some(item.number(1)?),
            "max_tmp" => table.limits.max_tmp = Some(item.size()?),
            "max_options" => table.max_options = Some(item.number(1)?),
            "max_questions" => table.max_questions = Some(item.number(0)?),
            "review" => table.review = item.choice(&[("commands", Review::Commands), ("effects", Review::Effects)])?,
            _ => return mistakes::check_nested(item).and(Err(item.unknown(PALIER_KEYS))),
        }
        self.lines.insert(item.path.clone(), item.line);
        Ok(())
    }
}

pub(crate) fn hosts(item: &Item<'_>) -> Result<Hosts, FileError> {
    let each = item.list(|text| Hosts::parse([text]).map_err(|_| format!("not {}", BadHost::EXPECTED)))?;
    Ok(each.iter().fold(Hosts::default(), |all, entry| all.union(&entry.value)))
}

fn path(text: &str) -> Result<String, String> {
    match text.contains('*') {
        true => Err("but a grant is one path, not a glob: name the directory".to_owned()),
        false => Ok(text.to_owned()),
    }
}

pub(crate) fn variable(text: &str) -> Result<String, String> {
    match !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        true => Ok(text.to_owned()),
        false => Err("which is not the name of a variable".to_owned()),
    }
}

pub(super) fn env_pattern(text: &str) -> Result<GlobMatcher, String> {
    if !text.chars().all(|c| c.is_ascii_alphanumeric() || "_*?".contains(c)) {
        return Err("which is not the name of a variable, or a glob such as \"AWS_*\"".to_owned());
    }
    files::glob(text).map(|glob| glob.compile_matcher()).map_err(bad_glob)
}

/// An entry of `secrets` or `protected`. Untrusted profiles can set those, so an entry must not be able to negate another.
pub(super) fn mask(text: &str) -> Result<String, String> {
    if text.starts_with(['!', '#']) {
        return Err("but this list can only add files: an entry cannot start with ! or #".to_owned());
    }
    globset::Glob::new(text).map(|_| text.to_owned()).map_err(bad_glob)
}
