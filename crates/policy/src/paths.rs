//! Normalises paths, and expands `~` and variables in them.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use crate::dirs::Dirs;

/// A client's environment.
pub type Env = BTreeMap<String, String>;

/// Removes `.` and `..` from an absolute path without looking at the disk.
pub fn normalize(path: &Path) -> PathBuf {
    let mut clean = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => _ = clean.pop(),
            other => clean.push(other),
        }
    }
    clean
}

/// Resolves the symbolic links in as much of `path` as exists, so that a directory is known before it is made.
pub fn real(path: &Path) -> PathBuf {
    let resolved = path.ancestors().find_map(|ancestor| {
        let rest = path.strip_prefix(ancestor).ok()?;
        Some(normalize(&ancestor.canonicalize().ok()?.join(rest)))
    });
    resolved.unwrap_or_else(|| path.to_owned())
}

/// Replaces a leading `~`, `$NAME` and `${NAME}`, passing each value through `quote`.
///
/// A variable that is unset or empty is an error: read as nothing, it would turn `$CACHE/` into `/`.
pub(crate) fn expand(text: &str, env: &Env, quote: impl Fn(&str) -> String) -> Result<String, String> {
    let value = |name: &str| match env.get(name) {
        Some(value) if !value.is_empty() => Ok(quote(value)),
        _ => Err(format!("${name} is not set")),
    };
    let (mut expanded, mut rest) = match text.strip_prefix('~') {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => (value("HOME")?, rest),
        Some(_) => return Err("~user is not expanded".to_owned()),
        None => (String::new(), text),
    };
    while let Some((before, after)) = rest.split_once('$') {
        let (name, tail) = match after.strip_prefix('{') {
            Some(braced) => braced.split_once('}').ok_or("${ is not closed")?,
            None => after.split_at(after.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(after.len())),
        };
        expanded += before;
        expanded += &if name.is_empty() { "$".to_owned() } else { value(name)? };
        rest = tail;
    }
    Ok(expanded + rest)
}

/// A path in the config, which starts with `/` or `~`.
pub(crate) fn absolute(dirs: &Dirs, text: &str) -> Result<PathBuf, String> {
    let env = Env::from([("HOME".to_owned(), dirs.home.to_string_lossy().into_owned())]);
    let path = expand(text, &env, str::to_owned).map(PathBuf::from).ok();
    path.filter(|path| path.is_absolute()).ok_or_else(|| "which must start with / or ~".to_owned())
}
