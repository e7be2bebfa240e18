//! A profile's lists of files, written as lines of a `.gitignore`.

use std::path::Path;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::sys::Kind;

/// Compiled patterns. Letter case does not matter.
#[derive(Clone)]
pub struct Patterns(Gitignore);

impl Patterns {
    pub fn new(lines: &[String]) -> Result<Self, ignore::Error> {
        let mut builder = GitignoreBuilder::new(".");
        builder.case_insensitive(true)?.allow_unclosed_class(false);
        for line in lines {
            // In a `.gitignore`, `./x` matches nothing. Here that would leave a secret in the open.
            let line = line.strip_prefix("./").map_or_else(|| line.clone(), |rest| format!("/{rest}"));
            builder.add_line(None, &line)?;
        }
        builder.build().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether a pattern names this relative path, or a directory above it.
    pub fn matches(&self, relative: &Path, kind: Kind) -> bool {
        // A symlink may stand where a pattern expects a directory.
        let as_dir = matches!(kind, Kind::Dir | Kind::Symlink);
        !self.is_empty()
            && !relative.as_os_str().is_empty()
            && self.0.matched_path_or_any_parents(relative, as_dir).is_ignore()
    }
}
