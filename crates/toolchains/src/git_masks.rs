//! Keeps git from mistaking the mask on a secret for the file's contents.
//!
//! Ignoring the secrets would change what `git status` says. Instead a clean filter turns a mask into whatever the
//! index already has, and fails if it has nothing. A wrapper then spares `git add -A` that failure.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use crate::settings::{ATTRIBUTES, IGNORE, add_settings};
use crate::shims::{quote, script};
use crate::{Env, File, Plan};

/// What a hidden file reads as. It is a comment to whatever loads a `.env`. The filter knows a mask by these bytes.
pub const MASK: &str = "# Palier hides this file from commands, since it may hold secrets.\n";

/// The files to add to the support directory, and the variables to lay over [`Plan::env`], while `secrets` are masked.
///
/// `secrets` are absolute, or relative to the workspace. `repo_top` is the top of the working tree, or the workspace if
/// there is none yet. The files' names are always the same, so replace them by a rename while commands run.
pub fn git_masks(plan: &Plan, secrets: &[PathBuf], repo_top: &Path) -> (Vec<File>, Env) {
    let Some(git) = plan.git.as_deref().filter(|_| !secrets.is_empty()) else { return Default::default() };
    let users = |name: &str| {
        let copy = plan.files.iter().chain(&plan.seeds).find(|file| file.name == Path::new(name));
        [copy.map_or(&[][..], |file| &file.bytes), b"\n"].concat()
    };
    let (mut attributes, mut excludes) = (users(ATTRIBUTES), users(IGNORE));
    for secret in secrets.iter().map(|secret| plan.workspace.join(secret)) {
        // By name alone, which also covers submodules. The filter lets a file that is no mask through.
        if let Some(name) = secret.file_name() {
            attributes.extend([&c_quoted(&literal(name.as_bytes())), &b" filter=palier-mask\n"[..]].concat());
        }
        if let Ok(relative) = secret.strip_prefix(repo_top) {
            excludes.extend([b"/", &*literal(relative.as_os_str().as_bytes()), b"\n"].concat());
        }
    }

    let at = |name: &str| plan.support.join("git-masks").join(name);
    let files = vec![
        File::data("git-masks/attributes", attributes),
        File::data("git-masks/excludes", excludes),
        script(
            "git-masks/clean",
            include_str!("../scripts/git-clean"),
            &[("real", git), ("mask", Path::new(MASK.trim_end()))],
        ),
        script(
            "git-masks/bin/git",
            include_str!("../scripts/git"),
            &[("real", git), ("top", repo_top), ("excludes", &at("excludes"))],
        ),
    ];

    let settings: [(&str, OsString); 4] = [
        ("core.attributesFile", at("attributes").into()),
        ("filter.palier-mask.clean", OsString::from_vec([&*quote(&at("clean")), b" %f"].concat())),
        ("filter.palier-mask.smudge", "cat".into()),
        ("filter.palier-mask.required", "true".into()),
    ];
    let mut env = add_settings(&plan.env, settings);
    let mut path = at("bin").into_os_string();
    path.push(":");
    path.extend(plan.env.get("PATH").map(OsString::as_os_str));
    env.insert("PATH".into(), path);
    (files, env)
}

/// A pattern that matches `name`. An ignore file cannot spell a line break, so any character stands in for one.
fn literal(name: &[u8]) -> Vec<u8> {
    let mut pattern = Vec::new();
    for &byte in name {
        match byte {
            b'\n' | b'\r' => pattern.push(b'?'),
            b'*' | b'?' | b'[' | b'\\' | b'!' | b'#' | b' ' => pattern.extend([b'\\', byte]),
            _ => pattern.push(byte),
        }
    }
    pattern
}

/// The only way to have a space in a pattern of an attributes file.
fn c_quoted(pattern: &[u8]) -> Vec<u8> {
    let mut quoted = vec![b'"'];
    for &byte in pattern {
        quoted.extend(matches!(byte, b'"' | b'\\').then_some(b'\\'));
        quoted.push(byte);
    }
    quoted.push(b'"');
    quoted
}
