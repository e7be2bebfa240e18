//! The one-line files that lead git to a directory, where it obeys the config and the hooks.
//!
//! One is harmless if it leads to a place where those are protected too, by a way that cannot be redirected later.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use crate::{Protected, names, sys, trace::trace};

/// Whether these bytes at `path` are such as `git worktree` and `git submodule` write.
pub fn is_harmless(protected: &Protected, path: &Path, bytes: &[u8]) -> bool {
    let (Some(dir), Some(name)) = (path.parent(), path.file_name()) else { return false };
    // A `.git`, or a git directory that is a root, stays protected as one whatever is taken out of it.
    let stays_git_dir = |dir: &Path| {
        dir.file_name().is_some_and(names::is_dot_git) && protected.covers(dir)
            || [&protected.spec.roots, &protected.spec.git_dirs].iter().all(|list| list.iter().any(|it| it == dir))
    };
    if !names::is_dot_git(name) {
        let main = dir.parent().filter(|parent| parent.ends_with("worktrees")).and_then(Path::parent);
        let is_in_git =
            main.is_some_and(|main| stays_git_dir(main) || main.ancestors().any(stays_git_dir) && name == "gitdir");
        return is_in_git && (name == "gitdir" || bytes == b"../..\n");
    }
    let text = bytes.strip_prefix(b"gitdir: ").and_then(|rest| rest.strip_suffix(b"\n"));
    let Some(target) = text.and_then(|text| plain_path(dir, text)) else { return false };
    // The git directory must be a root, or belong to a checkout that holds this file. Moving that checkout has this file
    // checked again, whereas any other directory could be swapped for a symlink unnoticed.
    let is_enclosing = |git_dir: &Path| {
        let is_root = protected.spec.roots.iter().any(|root| root == git_dir);
        stays_git_dir(git_dir) && (is_root || git_dir.parent().is_some_and(|top| dir.starts_with(top)))
    };
    // This file makes `dir` a checkout, where a relative `core.hooksPath` applies. What is there already was never vetted.
    let has_hooks = |hooks: &PathBuf| may_hold_file(&dir.join(hooks)) || !trace(&dir.join(hooks)).links.is_empty();
    let mut parents = target.ancestors().skip(1).filter(|it| it.ends_with("modules") || it.ends_with("worktrees"));
    parents.any(|parent| parent.parent().is_some_and(is_enclosing))
        && !names::is_among_refs(&target)
        && !protected.spec.hooks_paths.iter().any(has_hooks)
}

fn may_hold_file(path: &Path) -> bool {
    match sys::entries_of(path) {
        Ok(entries) => entries.iter().any(|(name, _)| may_hold_file(&path.join(name))),
        Err(_) => !sys::is_absent(path) || sys::may_be_file(path),
    }
}

/// The place that `text` names from `dir`, if it goes up, then down, and through no symlink.
pub(super) fn plain_path(dir: &Path, text: &[u8]) -> Option<PathBuf> {
    let path = Path::new(OsStr::from_bytes(text));
    let mut after_start = path.components().skip_while(|part| !matches!(part, Component::Normal(_)));
    let is_plain = after_start.all(|part| part != Component::ParentDir) && !text.iter().any(u8::is_ascii_control);
    let trace = trace(&dir.join(path));
    (is_plain && trace.links.is_empty()).then_some(trace.end)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ProtectedSpec;

    #[test]
    fn only_a_pointer_into_an_enclosing_repository_is_harmless() {
        let protected = Protected::new(ProtectedSpec { roots: vec!["/none/w".into()], ..Default::default() }).unwrap();
        let check = |path, text: &str| is_harmless(&protected, &Path::new("/none/w").join(path), text.as_bytes());
        assert!(check("wt/.git", "gitdir: /none/w/.git/worktrees/wt\n"));
        assert!(check("a/lib/.git", "gitdir: ../.git/modules/lib\n"));
        assert!(check(".git/worktrees/wt/commondir", "../..\n"));
        for text in ["/tmp/x", "../other/.git/modules/x", "../a/../.git/modules/x", "/none/.git/modules/x", "../.git"] {
            assert!(!check("wt/.git", &format!("gitdir: {text}\n")), "{text}");
        }
        assert!(!check(".git/commondir", "../..\n") && !check("bare/worktrees/wt/commondir", "../..\n"));
    }
}
