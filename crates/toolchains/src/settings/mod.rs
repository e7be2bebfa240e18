//! Copies of the user's settings. Each is built from an allow-list, so a key that is not known is not copied.

mod cargo;
mod git;
mod lfs;
mod maven;
mod mise;
mod node;
mod python;
mod ssh;

use std::path::Path;

pub(crate) use git::{ATTRIBUTES, IGNORE, add_settings};
pub(crate) use lfs::STORAGE as LFS_STORAGE;
use toml::{Table, Value};

use crate::File;
use crate::lists::is_listed;
use crate::survey::Survey;

const GO_KEYS: &str = "GOPROXY GOPRIVATE GONOPROXY GONOSUMDB GOSUMDB GOINSECURE GOVCS GOFLAGS GOTOOLCHAIN GO111MODULE \
    CGO_ENABLED";

pub(crate) fn copy(survey: &mut Survey<'_>) {
    git::copy(survey);
    lfs::redirect_storage(survey);
    ssh::copy(survey);
    cargo::copy(survey);
    node::copy(survey);
    python::copy(survey);
    maven::copy(survey);
    mise::copy(survey);
    go(survey);
}

/// What `go env -w` has set.
fn go(survey: &mut Survey<'_>) {
    let text = survey.text(&survey.locate("GOENV", "$CONFIG/go/env")).unwrap_or_default();
    let kept = text.lines().filter(|line| line.split_once('=').is_some_and(|(key, _)| is_listed(GO_KEYS, key)));
    seed(survey, ".config/go/env", kept.map(|line| without_credentials(line) + "\n").collect());
}

/// Puts a file in the commands' home. With nothing to say, it still replaces what the user has since removed.
fn seed(survey: &mut Survey<'_>, name: &str, text: String) {
    survey.plan.seeds.push(File::data(name, text));
}

/// What `parser` makes of a file, if it exists. The warning quotes no parser, which might quote a password.
fn parse<T>(survey: &mut Survey<'_>, file: &Path, format: &str, parser: impl Fn(&str) -> Option<T>) -> Option<T> {
    let parsed = parser(&survey.text(file)?);
    if parsed.is_none() {
        survey.plan.warnings.push(format!("the settings in {file:?} are not copied: it is not valid {format}"));
    }
    parsed
}

fn parse_toml(survey: &mut Survey<'_>, file: &Path) -> Table {
    parse(survey, file, "TOML", |text| text.parse().ok()).unwrap_or_default()
}

fn sounds_secret(name: &str) -> bool {
    let name = name.to_lowercase();
    ["token", "secret", "passw", "_key", "-key"].iter().any(|word| name.contains(word))
}

/// Takes out, at any depth, the credentials in URLs, the keys that sound secret, and those that are `unwanted`.
fn clean(value: &mut Value, unwanted: &str) {
    match value {
        Value::String(text) => *text = without_credentials(text),
        Value::Array(items) => items.iter_mut().for_each(|item| clean(item, unwanted)),
        Value::Table(table) => {
            table.retain(|key, _| !sounds_secret(key) && !is_listed(unwanted, key));
            table.iter_mut().for_each(|(_, value)| clean(value, unwanted));
        }
        _ => {}
    }
}

/// `text` with the user and password taken out of every URL. Over ssh a user name is no secret, and is needed.
pub(crate) fn without_credentials(text: &str) -> String {
    let mut pieces = text.split("://");
    let mut clean = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        // A password can hold a slash that should have been escaped, so look past it unless a port comes first.
        let url = piece.split(char::is_whitespace).next().unwrap_or_default();
        let authority = url.split('/').next().unwrap_or_default();
        let is_cut_short = !authority.ends_with(']')
            && authority.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_err());
        let end = authority.rfind('@').or_else(|| url.find('@').filter(|_| is_cut_short));
        let end = end.filter(|end| !clean.ends_with("ssh") || piece[..*end].contains(':'));
        clean = clean + "://" + end.map_or(piece, |end| &piece[end + 1..]);
    }
    clean
}
