//! The built-in lists: what a name, or the first bytes of a file, give away. Letter case never matters, since it
//! does not on every file system.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, path::Path};

use memchr::memmem;

use crate::{sys::Kind, tree::file_name};

/// What agents, editors, shells and hook managers read, and then run outside the sandbox.
const PROTECTED: &[&str] = &[
    ".palier",
    ".vibe",
    ".claude",
    ".claude.json",
    ".codex",
    ".cursor",
    ".gemini",
    ".continue",
    ".windsurf",
    ".kiro",
    ".roo",
    ".amazonq",
    ".opencode",
    "opencode.json",
    "opencode.jsonc",
    ".qwen",
    ".factory",
    ".clinerules",
    ".crush.json",
    "crush.json",
    ".aider.conf.yml",
    ".aider.model.settings.yml",
    ".mcp.json",
    ".vscode",
    ".idea",
    ".zed",
    ".devcontainer",
    ".devcontainer.json",
    ".envrc",
    ".direnv",
    ".mise",
    ".gitconfig",
    ".husky",
    ".pre-commit-config.yaml",
    ".pre-commit-config.yml",
    "prek.toml",
    ".lefthook",
    ".lefthook-local",
];

/// The same, in directories whose other files are free.
const PROTECTED_PATHS: &[&[&str]] = &[
    &[".agents", "skills"],
    &[".github", "hooks"],
    &["mise", "config.toml"],
    &["mise", "config.local.toml"],
    &["mise", "conf.d"],
    &[".hg", "hgrc"],
    &[".hg", "hgrc-not-shared"],
    &[".hg", "sharedpath"],
    &[".jj", "repo", "config.toml"],
    &[".jj", "repo", "config-id"],
    &[".jj", "workspace-config.toml"],
    &[".jj", "workspace-config-id"],
];

const LEFTHOOK_FORMATS: &[&str] = &["yml", "yaml", "toml", "json", "jsonc"];

/// What decides, in a git directory, which programs git runs.
pub const GIT_CONTROLS: [&str; 5] = ["hooks", "config", "config.worktree", "commondir", "gitdir"];

/// What is added to the name of something that is moved out of the way.
pub const SET_ASIDE: &str = ".set-aside";

/// Packages often ship their authors' editor settings, which nothing reads from there.
const VENDORED: &[&str] = &["node_modules", "site-packages"];

const ENV_TEMPLATES: &[&str] = &["example", "examples", "sample", "samples", "template", "tmpl", "tpl", "dist"];
const KEY_NAMES: &[&str] = &["id_rsa", "id_dsa", "id_ecdsa", "id_ecdsa_sk", "id_ed25519", "id_ed25519_sk"];
const KEY_STORES: &[&str] = &["p12", "pfx"];
/// These are as often certificates, public keys or slides, so the content decides.
const KEY_LIKE: &[&str] = &["pem", "key", "ppk", "p8", "pk8", "priv", "private", "asc", "crt", "cer", "bak", "old"];

fn listed(name: &[u8], list: &[&str]) -> bool {
    list.iter().any(|entry| name.eq_ignore_ascii_case(entry.as_bytes()))
}

fn extension(name: &OsStr) -> Option<&[u8]> {
    let name = name.as_bytes();
    memchr::memrchr(b'.', name).filter(|dot| *dot > 0).map(|dot| &name[dot + 1..])
}

pub fn is_dot_git(name: &OsStr) -> bool {
    name.eq_ignore_ascii_case(".git")
}

/// Whether a file or a directory of this name is protected, wherever it is.
fn is_protected_name(name: &OsStr) -> bool {
    let name = name.as_bytes();
    let by_form = |dot: usize| {
        let (stem, extension) = (&name[..dot], &name[dot + 1..]);
        let stem = stem.strip_prefix(b".").unwrap_or(stem);
        // Mise also reads `mise.local.toml`, and one such file for each environment.
        let is_mise = || stem.split(|byte| *byte == b'.').next().is_some_and(|first| listed(first, &["mise"]));
        listed(extension, &["code-workspace"])
            || listed(stem, &["lefthook", "lefthook-local"]) && listed(extension, LEFTHOOK_FORMATS)
            || listed(extension, &["toml"]) && is_mise()
    };
    listed(name, PROTECTED) || memchr::memrchr(b'.', name).is_some_and(by_form)
}

/// Whether the last names of a path make a `kind` of thing there protected, with all that lies beneath it.
pub fn is_protected(path: &Path, kind: Kind) -> bool {
    let name = file_name(path);
    let has_all = |names: &[&str]| {
        let mut own = path.iter().rev();
        names.iter().rev().all(|name| own.next().is_some_and(|own| own.eq_ignore_ascii_case(name)))
    };
    let ends_with = |names: &[&str]| names.last().is_some_and(|last| name.eq_ignore_ascii_case(last)) && has_all(names);
    // A symlink on the way could lead to a directory with any name. So could `.jj/repo`, if it is a file.
    let redirects = |names: &[&str]| kind == Kind::Symlink && (1..names.len()).any(|count| ends_with(&names[..count]));
    is_protected_name(name)
        || PROTECTED_PATHS.iter().any(|names| ends_with(names) || redirects(names))
        || kind == Kind::File && ends_with(&[".jj", "repo"])
}

/// Whether a new file of this name makes a git directory of its own.
pub fn is_head(name: &OsStr) -> bool {
    name.eq_ignore_ascii_case("HEAD")
}

/// Whether a path lies among a `.git`'s references or their logs.
pub fn is_among_refs(path: &Path) -> bool {
    path.ancestors().any(|dir| dir.ends_with(".git/refs") || dir.ends_with(".git/logs"))
}

pub fn is_set_aside(name: &OsStr) -> bool {
    memmem::find(name.as_bytes(), SET_ASIDE.as_bytes()).is_some()
}

pub fn is_sample_hook(name: &OsStr) -> bool {
    name.as_bytes().ends_with(b".sample")
}

/// Whether git would never run a hook of this name.
pub fn is_inert_hook(name: &OsStr) -> bool {
    is_sample_hook(name) || is_set_aside(name)
}

pub fn is_vendored(name: &OsStr) -> bool {
    VENDORED.iter().any(|vendored| name == *vendored)
}

/// Whether a file of this name is a secret, whatever it holds.
pub fn is_secret(name: &OsStr) -> bool {
    let ends_in = |list| extension(name).is_some_and(|extension| listed(extension, list));
    let env = name.as_bytes().split_at_checked(4).is_some_and(|(start, rest)| {
        start.eq_ignore_ascii_case(b".env") && rest.first().is_none_or(|next| *next == b'.')
    });
    env && !ends_in(ENV_TEMPLATES) || listed(name.as_bytes(), KEY_NAMES) || ends_in(KEY_STORES)
}

/// Whether a file of this name is worth a look inside.
pub fn may_hold_key(name: &OsStr) -> bool {
    extension(name).is_none_or(|extension| listed(extension, KEY_LIKE))
}

/// Whether this is a private key in PEM, OpenSSH, PGP or PuTTY form. The header must fill a line, as it does not in
/// a program that merely handles keys.
pub fn is_private_key(content: &[u8]) -> bool {
    let content = content.strip_prefix(b"\xef\xbb\xbf").unwrap_or(content);
    content.starts_with(b"PuTTY-User-Key-File-")
        || memmem::find(content, b" PRIVATE KEY").is_some()
            && content.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).any(|line| {
                line.starts_with(b"-----BEGIN ")
                    && (line.ends_with(b" PRIVATE KEY-----") || line.ends_with(b" PRIVATE KEY BLOCK-----"))
            })
}
