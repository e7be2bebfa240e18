//! The settings that an agent may choose.
//!
//! Dozens of keys run a program or redirect git, and new ones appear, so this is an allow-list.

use super::lines::needs_no_escapes;
use super::syntax::Setting;

/// Sections, and their keys that name no program and no file of more settings. `*` is every key.
const HARMLESS: &[(&str, &[&str])] = &[
    ("core", &["repositoryformatversion", "filemode", "bare", "logallrefupdates", "ignorecase", "symlinks"]),
    ("core", &["precomposeunicode", "autocrlf", "eol", "safecrlf", "quotepath", "sharedrepository", "abbrev"]),
    ("core", &["sparsecheckout", "sparsecheckoutcone", "untrackedcache", "longpaths", "whitespace", "commitgraph"]),
    ("extensions", &["objectformat", "refstorage", "worktreeconfig", "relativeworktrees", "partialclone"]),
    ("remote", &["fetch", "tagopt", "prune", "prunetags", "promisor", "partialclonefilter", "gh-resolved"]),
    ("branch", &["remote", "pushremote", "merge", "rebase", "description", "sort", "vscode-merge-base"]),
    ("branch", &["gh-merge-base", "autosetupmerge", "autosetuprebase"]),
    ("submodule", &["url", "active", "branch", "shallow", "ignore"]),
    ("user", &["name", "email"]),
    ("init", &["defaultbranch"]),
    ("fetch", &["prune", "prunetags", "writecommitgraph"]),
    ("pull", &["rebase", "ff"]),
    ("push", &["default", "autosetupremote", "followtags"]),
    ("merge", &["conflictstyle", "ff", "renamelimit"]),
    ("rebase", &["autosquash", "autostash", "updaterefs"]),
    ("rerere", &["enabled", "autoupdate"]),
    ("diff", &["algorithm", "renames", "renamelimit", "colormoved", "context"]),
    ("commit", &["gpgsign", "verbose", "cleanup"]),
    ("tag", &["gpgsign", "sort"]),
    ("blame", &["ignorerevsfile"]),
    ("log", &["date", "decorate", "follow"]),
    ("gc", &["auto", "autodetach"]),
    ("maintenance", &["auto"]),
    ("index", &["sparse", "version"]),
    ("lfs", &["repositoryformatversion", "access", "locksverify"]),
    ("receive", &["denynonfastforwards"]),
    ("advice", &["*"]),
    ("color", &["*"]),
];

impl Setting {
    /// Whether it runs nothing and includes nothing. The caller must still judge where a `core.worktree` leads, and
    /// whose remote [a destination](Self::is_destination) belongs to.
    pub fn is_harmless(&self) -> bool {
        let is_listed = |(section, keys): &(&str, &[&str])| {
            *section == self.section && (keys.contains(&&*self.key) || *keys == ["*"])
        };
        let (subsection, value) =
            (self.subsection.as_deref().unwrap_or_default(), self.value.as_deref().unwrap_or_default());
        // `ext::sh …` is a URL that runs a command, and a leading dash makes an option of a host.
        let scheme = value.split(|byte| *byte == b'/').next().unwrap_or_default();
        let runs =
            memchr::memmem::find(scheme, b"::").is_some() || value.starts_with(b"-") || subsection.starts_with(b"-");
        (HARMLESS.iter().any(is_listed) || self.is_destination() || self.is("core", "worktree"))
            && !runs
            && needs_no_escapes(self)
    }

    /// Whether it says where a push to a remote goes, or what the push does there.
    pub(super) fn is_destination(&self) -> bool {
        ["url", "pushurl", "push", "mirror"].iter().any(|key| self.is("remote", key))
    }
}
