//! Tokens that commands can use and cannot see: where each comes from, and which requests may carry it.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::document::{self, Document, FileError, Item, values};
use crate::files::{bad_glob, glob};
use crate::hosts::Hosts;
use crate::profile::{hosts, variable};

const KEYS: &[&str] = &["env", "file", "command", "hosts", "methods", "paths"];
const MAX_NAME_BYTES: usize = 64;

/// A `[palier.credentials.NAME]` table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Credential {
    /// What the log calls it.
    pub name: String,
    /// The variable in which commands get its placeholder.
    pub variable: String,
    /// Where its value is found.
    pub source: Source,
    /// The hosts that may be sent its value.
    pub hosts: Hosts,
    /// A request must pass them all: the profile's own, and each ancestor's.
    pub filters: Vec<RequestFilter>,
}

/// Where a credential's value is found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// In the client's variable of the same name.
    Env,
    /// In a file. Once rights are resolved, its path is absolute.
    File(PathBuf),
    /// In what this program, with these arguments, prints.
    Command(Vec<String>),
}

/// Which requests may carry a credential. An empty list allows all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RequestFilter {
    /// Methods, in capitals.
    pub methods: Vec<String>,
    /// Globs for a URL's path, in which `*` crosses `/`.
    pub paths: Vec<String>,
}

impl RequestFilter {
    pub fn allows_method(&self, method: &str) -> bool {
        self.methods.is_empty() || self.methods.iter().any(|allowed| allowed == method)
    }

    /// A path that a server might read as another one matches nothing, as `/issues/..%2fsettings` would `/issues/*`.
    pub fn allows_path(&self, path: &str) -> bool {
        let matches = |pattern: &String| glob(pattern).is_ok_and(|glob| glob.compile_matcher().is_match(path));
        self.paths.is_empty() || is_unambiguous(path) && self.paths.iter().any(matches)
    }
}

fn is_unambiguous(path: &str) -> bool {
    let lower = path.to_ascii_lowercase();
    // These end a path early on some servers, or hide a second round of escapes.
    let has_trick =
        ["\\", ";", "//", "%5c", "%3b", "%3f", "%23", "%25", "%0", "%c0"].iter().any(|it| lower.contains(it));
    let decoded = lower.replace("%2e", ".").replace("%2f", "/");
    !has_trick && decoded.split('/').all(|segment| segment != "." && !segment.starts_with(".."))
}

impl Credential {
    /// One whose value is in the client's `variable`.
    pub fn from_env(name: &str, variable_name: &str, hosts: Hosts) -> Result<Self, String> {
        let variable = variable(variable_name).map_err(|why| format!("has {variable_name:.80?}, {why}"))?;
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        if !is_plain || !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            return Err(format!("must be named with at most {MAX_NAME_BYTES} letters, digits, - and _"));
        } else if hosts.is_empty() || hosts.is_open() {
            return Err("needs `hosts`, which names the hosts that may be sent it, and cannot be \"*\"".to_owned());
        }
        Ok(Self { name: name.to_owned(), variable, source: Source::Env, hosts, filters: Vec::new() })
    }

    pub(crate) fn parse(table: &Item<'_>) -> Result<Self, FileError> {
        let (mut env, mut sources, mut reach, mut filter) =
            (None, Vec::new(), Hosts::default(), RequestFilter::default());
        for item in table.table()? {
            // An empty list reads as "none", and would allow all.
            let some =
                |list: Vec<String>| if list.is_empty() { Err(item.error("must not be empty")) } else { Ok(list) };
            match item.key {
                "env" => env = Some(item.string()?.trim()),
                "file" => sources.push(Source::File(item.string()?.trim().into())),
                "command" => sources.push(Source::Command(some(values(item.strings()?))?)),
                "hosts" => reach = hosts(&item)?,
                "methods" => filter.methods = some(values(item.list(method)?))?,
                "paths" => filter.paths = some(values(item.list(path_pattern)?))?,
                _ => return Err(item.unknown(KEYS)),
            }
        }
        let source = match (sources.pop(), env) {
            (Some(_), _) if !sources.is_empty() => return Err(table.error("can have `file` or `command`, not both")),
            (None, None) => return Err(table.error("needs `env`, `file` or `command`, to say where its value is")),
            (source, _) => source.unwrap_or(Source::Env),
        };
        let default = format!("{}_TOKEN", table.key.to_ascii_uppercase().replace('-', "_"));
        let credential = Self::from_env(table.key, env.unwrap_or(&default), reach).map_err(|why| table.error(why))?;
        Ok(Self {
            source,
            filters: Vec::from_iter((filter != RequestFilter::default()).then_some(filter)),
            ..credential
        })
    }

    /// What is left of a subagent's credential under its parent's of the same name.
    pub(crate) fn within(&self, theirs: &[Self]) -> Option<Self> {
        let parent = theirs.iter().find(|parent| parent.name == self.name)?;
        let mut filters = self.filters.clone();
        filters.extend(parent.filters.iter().filter(|filter| !self.filters.contains(filter)).cloned());
        let hosts = Some(self.hosts.intersection(&parent.hosts)).filter(|hosts| !hosts.is_empty())?;
        Some(Self { hosts, filters, source: parent.source.clone(), ..self.clone() })
    }
}

/// The text of a small file, at a path with no symbolic link in it.
pub fn read_text(path: &Path) -> io::Result<String> {
    let bytes = document::read_beneath(Path::new("/"), path.strip_prefix("/").unwrap_or(path))?;
    Document::decode("", &bytes).map(Document::into_text).map_err(|error| io::Error::other(error.cause))
}

fn method(text: &str) -> Result<String, String> {
    match text.bytes().all(|byte| byte.is_ascii_alphabetic()) {
        true => Ok(text.to_ascii_uppercase()),
        false => Err("which is not an HTTP method, such as \"GET\"".to_owned()),
    }
}

fn path_pattern(text: &str) -> Result<String, String> {
    match text.starts_with('/') {
        true => glob(text).map(|_| text.to_owned()).map_err(bad_glob),
        false => Err("which is not a URL's path: it must start with /".to_owned()),
    }
}
