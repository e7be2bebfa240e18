//! Whether a path is a protected file, or would be one.

use std::path::{Path, PathBuf};

use palier_types::path_bytes;
use serde::{Deserialize, Serialize};

use crate::sys::{Inode, Kind};
use crate::{Patterns, names};

/// What cannot be told from a path alone. Paths are absolute, with no symlink above their last name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProtectedSpec {
    /// Where files can be protected: the workspace, then the grants, then what the repository adds.
    #[serde(with = "path_bytes::list")]
    pub roots: Vec<PathBuf>,
    /// The profile's `protected`.
    pub patterns: Vec<String>,
    /// What git's config names and protected symlinks lead to, and the symlinks on the way. Many do not exist.
    #[serde(with = "path_bytes::list")]
    pub targets: Vec<PathBuf>,
    /// The relative paths of hooks and scripts that git's config names. They count in worktrees yet to be added too.
    #[serde(with = "path_bytes::list")]
    pub hooks_paths: Vec<PathBuf>,
    /// The git directories that were last found.
    #[serde(with = "path_bytes::list")]
    pub git_dirs: Vec<PathBuf>,
    /// What is never protected: the files that a `write` grant names exactly, and the commands' own home.
    #[serde(with = "path_bytes::list")]
    pub exempt: Vec<PathBuf>,
    /// The protected files that have more than one name.
    pub linked: Vec<Inode>,
}

/// What a protected file is to the program that obeys it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// A repository's `config` or `config.worktree`.
    GitConfig,
    /// A `.git` that is no directory, a `commondir` or a `gitdir`, which lead git to a directory.
    GitPointer,
    /// A hook, the settings of an editor or an agent, or anything else.
    Other,
}

/// The classifier. Directories are never protected themselves: only a file or a symlink can be obeyed.
#[derive(Clone)]
pub struct Protected {
    pub spec: ProtectedSpec,
    patterns: Patterns,
}

/// Whether a file is at a path. It may be asked of a tree as it is about to be.
type IsFile<'a> = &'a dyn Fn(&Path) -> bool;

impl Protected {
    pub fn new(spec: ProtectedSpec) -> Result<Self, ignore::Error> {
        Ok(Self { patterns: Patterns::new(&spec.patterns)?, spec })
    }

    /// Whether a path lies in one of the roots.
    pub fn covers(&self, path: &Path) -> bool {
        self.spec.roots.iter().any(|root| path.starts_with(root))
    }

    /// The part of a path whose names count. Those above the root do not: a workspace may well lie in `.claude`.
    pub fn relative<'p>(&self, path: &'p Path) -> &'p Path {
        let mut from_each = self.spec.roots.iter().map(|root| path.strip_prefix(root).ok());
        let from_workspace = from_each.next().flatten();
        from_workspace.or_else(|| from_each.flatten().max_by_key(|rest| rest.as_os_str().len())).unwrap_or("".as_ref())
    }

    /// Whether the profile protects anything.
    pub fn has_patterns(&self) -> bool {
        !self.patterns.is_empty()
    }

    /// Whether this path, or a directory above it, has a protected name other than git's.
    pub fn has_name(&self, path: &Path, kind: Kind) -> bool {
        let relative = self.relative(path);
        let kinds = std::iter::once(kind).chain(std::iter::repeat(Kind::Dir));
        let counts = |(part, kind)| names::is_protected(part, kind) && !Path::iter(part).any(names::is_vendored);
        relative.ancestors().zip(kinds).any(counts) || self.patterns.matches(relative, kind)
    }

    /// What a `kind` of thing at `path` is, if that is protected.
    pub fn role(&self, path: &Path, kind: Kind, is_file: IsFile) -> Option<Role> {
        if kind == Kind::Dir || !self.covers(path) || self.spec.exempt.iter().any(|exempt| path.starts_with(exempt)) {
            return None;
        }
        let ProtectedSpec { targets, git_dirs, .. } = &self.spec;
        let redirects = || kind == Kind::Symlink && targets.iter().chain(git_dirs).any(|below| below.starts_with(path));
        let is_other = self.has_name(path, kind)
            || targets.iter().any(|target| path.starts_with(target))
            || redirects()
            || self.is_in_hooks_path(path, kind, is_file);
        self.role_in_git(path, kind, is_file).or(is_other.then_some(Role::Other))
    }

    fn is_in_hooks_path(&self, path: &Path, kind: Kind, is_file: IsFile) -> bool {
        let is_in = |top: &Path, hooks: &PathBuf| {
            let leads_there = |rest: &Path| rest.starts_with(hooks) || kind == Kind::Symlink && hooks.starts_with(rest);
            path.strip_prefix(top).is_ok_and(leads_there) && is_file(&top.join(".git"))
        };
        self.spec.hooks_paths.iter().any(|hooks| path.ancestors().skip(1).any(|top| is_in(top, hooks)))
    }

    fn role_in_git(&self, path: &Path, kind: Kind, is_file: IsFile) -> Option<Role> {
        let is_one_of = |part: &Path, listed: &[&str]| {
            part.file_name().is_some_and(|name| listed.iter().any(|each| name.eq_ignore_ascii_case(each)))
                && part.parent().is_some_and(|dir| self.is_git_dir(dir, is_file))
        };
        let lies_in =
            |listed| path.ancestors().take(self.relative(path).iter().count()).any(|it| is_one_of(it, listed));
        let name = path.file_name()?;
        if names::is_dot_git(name) || is_one_of(path, &["commondir", "gitdir"]) {
            Some(Role::GitPointer)
        } else if is_one_of(path, &["config", "config.worktree"]) {
            Some(Role::GitConfig)
        } else if kind == Kind::Symlink {
            // A `.git` file may lead into these two, so they must not lead elsewhere in turn.
            lies_in(&["hooks", "modules", "worktrees"]).then_some(Role::Other)
        } else {
            (!names::is_sample_hook(name) && lies_in(&["hooks"])).then_some(Role::Other)
        }
    }

    /// Whether git could take a directory for a repository. A bare one can have any name.
    ///
    /// Git also wants `objects` and `refs`, but those can be made unheard: a socket will do. So a `HEAD` suffices.
    pub fn is_git_dir(&self, dir: &Path, is_file: IsFile) -> bool {
        dir.file_name().is_some_and(names::is_dot_git)
            || self.spec.git_dirs.iter().any(|known| known == dir)
            || is_file(&dir.join("HEAD"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn roles_follow_from_names_and_from_what_lies_beside() {
        let spec = ProtectedSpec {
            roots: vec!["/home/.claude/w".into()],
            patterns: vec!["/Makefile".into()],
            targets: vec!["/home/.claude/w/scripts/check".into()],
            ..Default::default()
        };
        let protected = Protected::new(spec).unwrap();
        let is_file = |path: &Path| path.ends_with("bare/HEAD");
        let role = |path, kind| protected.role(&Path::new("/home/.claude/w").join(path), kind, &is_file);
        for path in [".envrc", "a/.VSCode/x", "Makefile", ".git/hooks/a/b", "bare/hooks/update", "scripts/check"] {
            assert_eq!(role(path, Kind::File), Some(Role::Other), "{path}");
        }
        for path in [".git/config", "bare/config", "node_modules/a/.git/config.worktree"] {
            assert_eq!(role(path, Kind::File), Some(Role::GitConfig), "{path}");
        }
        for path in ["sub/.git", "bare/commondir"] {
            assert_eq!(role(path, Kind::File), Some(Role::GitPointer), "{path}");
        }
        let free = ["src/hooks/a.ts", "config", "node_modules/a/.vscode/x", ".git/hooks/update.sample", "scripts"];
        for path in free.into_iter().chain([".git/refs/heads/config", ".git/modules/a/index"]) {
            assert_eq!(role(path, Kind::File), None, "{path}");
        }
        for path in ["scripts", ".git/modules", ".git/modules/a", ".git/hooks/update.sample"] {
            assert_eq!(role(path, Kind::Symlink), Some(Role::Other), "{path}");
        }
        assert_eq!(role(".vscode", Kind::Dir), None);

        let named = "lefthook.toml .Lefthook-local.jsonc .config/lefthook.yaml .lefthook-local/a mise.toml .mise.ci.local.toml
            .config/mise/config.toml prek.toml opencode.jsonc .agents/skills/a/b .github/hooks/a.json a/.GitHub/Hooks/b .qwen/a
            .factory/a .clinerules .crush.json a.b.code-workspace .hg/hgrc .jj/repo/config.toml .jj/repo";
        named.split_whitespace().for_each(|path| assert_eq!(role(path, Kind::File), Some(Role::Other), "{path}"));
        let similar = "lefthook.go lefthook.yml.set-aside promise.toml mise.lock mise mise/a.toml .agents/plan.md skills/a
            .github/workflows/a.yml .hg/dirstate .jj/repo/store/a node_modules/a/.github/hooks/b a.code-workspace.set-aside";
        similar.split_whitespace().for_each(|path| assert_eq!(role(path, Kind::File), None, "{path}"));
        for path in [".github", "a/.agents", ".hg", ".jj", ".jj/repo"] {
            assert_eq!(role(path, Kind::Symlink), Some(Role::Other), "{path}");
        }
    }
}
