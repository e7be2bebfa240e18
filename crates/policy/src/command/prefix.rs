//! Chooses the prefix that "for this session" offers for a command.
//!
//! Only programs known here get one. For any other, a shell, an interpreter or `rm` among them, the arguments are
//! what the person judged, and so the grant is for the exact command.

use super::script::Simple;

/// Programs that do the same kind of thing whatever their arguments.
const ALONE: &[&str] = &[
    "basename", "cat", "cd", "cmp", "cut", "df", "diff", "dirname", "du", "echo", "false", "grep", "head", "ls",
    "mkdir", "mypy", "nl", "pwd", "pytest", "realpath", "stat", "tail", "tr", "true", "tsc", "uname", "wc", "which",
];

/// Programs whose first argument says what they do.
const WITH_VERB: &[&str] = &[
    "bundle", "cargo", "dotnet", "git", "go", "gradle", "just", "make", "mvn", "npm", "pip", "pip3", "pnpm", "poetry",
    "ruff", "uv", "yarn",
];

/// Programs whose `run` takes the name of one of the project's scripts.
const WITH_SCRIPTS: &[&str] = &["npm", "pnpm", "yarn"];

/// Verbs that run whatever follows, or whose arguments decide what is lost.
#[rustfmt::skip]
const OPEN_ENDED: &[&str] = &[
    "bisect", "dlx", "exec", "explore", "filter-branch", "node", "rebase", "run", "submodule", "tool", "x",
    "checkout", "clean", "config", "publish", "push", "reset", "restore", "rm",
];

pub(super) fn of(command: &Simple) -> Option<Vec<String>> {
    let is_name = |word: &&str| {
        word.starts_with(|c: char| c.is_ascii_alphabetic())
            && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_:.".contains(c))
    };
    let words: Vec<_> = command.words.iter().take(3).map_while(|word| word.literal().filter(is_name)).collect();
    let length = match words[..] {
        [program, ..] if ALONE.contains(&program) => 1,
        [program, "run", _] if WITH_SCRIPTS.contains(&program) => 3,
        [program, verb, ..] if WITH_VERB.contains(&program) && !OPEN_ENDED.contains(&verb) => 2,
        _ => return None,
    };
    Some(words[..length].iter().map(|word| (*word).to_owned()).collect())
}
