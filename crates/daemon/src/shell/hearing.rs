//! Choosing how much a command's supervisor hears.
//!
//! A command sees a held file only if its reads are heard, which adds some microseconds to each and cannot be turned on
//! once it runs. Builds, installs and searches read a great deal and seldom meet a protected file, so they do without. Either way
//! every change to a file is heard.

use std::path::Path;

use palier_policy::normalize;
use palier_sandbox::notify::Hearing;
use palier_workspace::sys::Kind;
use palier_workspace::{Protected, ProtectedSpec, names};

/// The words that name git, a program that runs it, or its files.
const GIT: [&str; 7] = ["git", ".git", "gh", "glab", "pre-commit", "lefthook", "husky"];
/// The programs that put files in place which the command line does not name, often to be looked at next.
const COPIERS: [&str; 8] = ["sh", "bash", "cp", "rsync", "tar", "unzip", "patch", "npx"];
/// How many words of a long command are tried as paths.
const MAX_PATHS: usize = 200;

/// Reads are heard if anything is held already, or if the command names one of those, a script or a protected file.
pub fn hearing(command: &str, cwd: &Path, has_held: bool, protected: &ProtectedSpec) -> Hearing {
    let words = || command.split(|c: char| !c.is_alphanumeric() && !"._-+@/".contains(c)).filter(|it| !it.is_empty());
    let is_telling = |name: &str| {
        GIT.contains(&name) || COPIERS.contains(&name) || name.ends_with(".sh") || names::is_protected(name.as_ref())
    };
    let names_other = || {
        Protected::new(protected.clone()).is_ok_and(|protected| {
            let is_protected = |path: &Path| protected.role(path, Kind::File, &|_| false).is_some();
            words().take(MAX_PATHS).any(|word| is_protected(&normalize(&cwd.join(word))))
        })
    };
    // For each file that it unpacks, npm makes two directories that are there already.
    let is_npm_install = || {
        let installs = |(program, verb)| program == "npm" && ["install", "i", "ci", "add", "update"].contains(&verb);
        words().zip(words().skip(1)).any(installs) && words().all(|word| word != "mkdir")
    };
    let has_others = !protected.patterns.is_empty() || protected.targets.iter().any(|it| it.starts_with(cwd));
    match has_held || words().flat_map(|word| word.split('/')).any(is_telling) || has_others && names_other() {
        true => Hearing::Everything,
        false if is_npm_install() => Hearing::Files,
        false => Hearing::Changes,
    }
}
