//! Ignore files. They are read here, and only parsed by the `ignore` crate, whose own reading would follow a symlink
//! out of the workspace and wait on a named pipe.

use std::{
    ffi::{OsStr, OsString},
    os::{fd::AsFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use ignore::{
    Match,
    gitignore::{Gitignore, GitignoreBuilder},
};

use palier_workspace::{
    IGNORE_FILES, Repository, Workspace,
    sys::{self, Kind, Opened},
};

const MAX_IGNORE_BYTES: usize = 1 << 20;

/// The rules in force in a directory, the innermost last.
#[derive(Clone, Default)]
pub struct Ignores(Vec<Arc<(PathBuf, Gitignore)>>);

impl Ignores {
    /// The rules that reach `dir` from the directories above it, up to the top of the checkout or of the root.
    pub fn above(workspace: &Workspace, dir: &Path) -> Self {
        let tops = workspace.roots.iter().map(|root| &root.path).chain(workspace.repository().map(|found| &found.top));
        let above: Vec<_> =
            dir.ancestors().skip(1).filter(|dir| tops.clone().any(|top| dir.starts_with(top))).collect();
        above.into_iter().rev().fold(Self::default(), |ignores, dir| {
            let read = |name: &str| sys::read_small(&dir.join(name), MAX_IGNORE_BYTES);
            ignores.extended(workspace, dir, sys::kind(&dir.join(".git")).is_some(), read)
        })
    }

    /// The rules in a directory with these entries.
    pub fn inside(&self, workspace: &Workspace, dir: impl AsFd, path: &Path, entries: &[(OsString, Kind)]) -> Self {
        let read = |wanted: &str| {
            entries.iter().find(|(name, kind)| name == wanted && *kind == Kind::File)?;
            Opened::at(&dir, wanted).ok()?.bytes(MAX_IGNORE_BYTES).ok()
        };
        self.extended(workspace, path, entries.iter().any(|(name, _)| name == ".git"), read)
    }

    fn extended(
        &self,
        workspace: &Workspace,
        dir: &Path,
        is_top: bool,
        read: impl Fn(&str) -> Option<Vec<u8>>,
    ) -> Self {
        // The rules of an outer repository end where another begins.
        let mut ignores = if is_top { Self::default() } else { self.clone() };
        let repository = match workspace.repository() {
            _ if !is_top => None,
            Some(own) if own.top == dir => Some(own.clone()),
            _ => Repository::as_claimed(dir).filter(|found| found.common_dir.starts_with(workspace.path())),
        };
        let exclude =
            repository.and_then(|found| sys::read_small(&found.common_dir.join("info/exclude"), MAX_IGNORE_BYTES));
        let files: Vec<_> = exclude.into_iter().chain(IGNORE_FILES.into_iter().filter_map(read)).collect();
        if !files.is_empty() {
            let mut builder = GitignoreBuilder::new(".");
            for file in &files {
                // Git, too, passes over a line that it cannot make sense of.
                String::from_utf8_lossy(file)
                    .trim_start_matches('\u{feff}')
                    .lines()
                    .for_each(|line| _ = builder.add_line(None, line));
            }
            ignores.0.extend(
                builder.build().ok().filter(|rules| !rules.is_empty()).map(|rules| Arc::new((dir.to_owned(), rules))),
            );
        }
        ignores
    }

    pub fn exclude(&self, path: &Path, kind: Kind) -> bool {
        let verdicts = self.0.iter().rev().map(|layer| layer.1.matched(below(path, &layer.0), kind == Kind::Dir));
        verdicts.into_iter().find(|verdict| !verdict.is_none()).as_ref().is_some_and(Match::is_ignore)
    }
}

/// `strip_prefix` for a path that was built by joining names to `dir`, without parsing either again.
pub fn below<'p>(path: &'p Path, dir: &Path) -> &'p Path {
    let rest = &path.as_os_str().as_encoded_bytes()[dir.as_os_str().len()..];
    OsStr::from_bytes(rest.strip_prefix(b"/").unwrap_or(rest)).as_ref()
}
