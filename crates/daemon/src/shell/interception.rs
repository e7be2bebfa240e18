//! Choosing how much a command's supervisor intercepts.
//!
//! A command sees a held file only if its reads are intercepted, which adds some microseconds to each and cannot be turned on
//! once it runs. Builds, installs and searches read a great deal and seldom meet a protected file, so they do without.
//! Either way every change to a file is intercepted.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use palier_policy::normalize;
use palier_supervisor::Interception;
use palier_workspace::Masks;
use palier_workspace::sys::Kind;
use palier_workspace::{Protected, ProtectedSpec, names};
use regex::Regex;

/// The words that name git, a program that runs it, or its files.
const GIT: [&str; 7] = ["git", ".git", "gh", "glab", "pre-commit", "lefthook", "husky"];
/// The programs that put files in place which the command line does not name, often to be looked at next.
const COPIERS: [&str; 8] = ["sh", "bash", "cp", "rsync", "tar", "unzip", "patch", "npx"];
const INSTALLS: [&str; 5] = ["install", "i", "ci", "add", "update"];
/// What git is asked most, and what goes around that.
const LOOKS: [&str; 9] = ["status", "diff", "log", "show", "grep", "blame", "ls-files", "rev-parse", "describe"];
/// These change only git's index, objects and references, unless they run a hook.
const RECORDS: [&str; 4] = ["add", "commit", "tag", "branch"];
const FILTERS: [&str; 9] = ["cd", "ls", "echo", "cat", "head", "tail", "grep", "sort", "wc"];
const SEARCHERS: [&str; 7] = ["rg", "find", "du", "sed", "cut", "pwd", "true"];
/// Quoted text that runs nothing, in the forms that a commit's message takes.
const TEXT: &str = r#"(?s)'[^']*'|\$'(?:[^'\\]|\\.)*'|"(?:[^"$`\\]|\\.)*"|"\$\(cat <<'EOF'\n.*?\nEOF\s*\)""#;
/// How many words of a long command are tried as paths.
const MAX_PATHS: usize = 200;

/// Reads are intercepted if anything is held already, or if the command names one of those, a script or a protected file.
pub fn interception(command: &str, cwd: &Path, has_held: bool, masks: &Masks) -> Interception {
    let protected = &masks.supervised;
    let words = || command.split(|c: char| !c.is_alphanumeric() && !"._-+@/".contains(c)).filter(|it| !it.is_empty());
    let suggests_protected = |name: &str| GIT.contains(&name) || COPIERS.contains(&name) || name.ends_with(".sh");
    let is_listed = |word: &str| Path::new(word).ancestors().any(|part| names::is_protected(part, Kind::Dir));
    let names_other = || {
        Protected::new(protected.clone()).is_ok_and(|protected| {
            let is_protected = |path: &Path| protected.role(path, Kind::File, &|_| false).is_some();
            words().take(MAX_PATHS).any(|word| is_protected(&normalize(&cwd.join(word))))
        })
    };
    let installs_with = |programs: &[&str]| {
        let installs = |(program, verb)| programs.contains(&program) && INSTALLS.contains(&verb);
        words().zip(words().skip(1)).any(installs)
    };
    // Lefthook installs itself twice, and the second time goes by the hooks that it finds.
    let is_lefthook = |path: &PathBuf| path.file_name().is_some_and(|name| name.to_string_lossy().contains("lefthook"));
    let runs_lefthook = || installs_with(&["npm", "pnpm", "yarn", "bun"]) && masks.protected.iter().any(is_lefthook);
    let has_others = !protected.patterns.is_empty() || protected.targets.iter().any(|it| it.starts_with(cwd));
    let is_named = || {
        words().any(|word| word.split('/').any(suggests_protected) || is_listed(word)) || has_others && names_other()
    };
    match has_held || is_named() || runs_lefthook() {
        true if !has_held && leaves_checkout_alone(command, masks) => Interception::Files,
        true => Interception::Everything,
        // For each file that it unpacks, npm makes two directories that are there already.
        false if installs_with(&["npm"]) && words().all(|word| word != "mkdir") => Interception::Files,
        false => Interception::Changes,
    }
}

/// Whether a command may look up a path that a supervisor must lead elsewhere, such as one in `/tmp`. Any program that
/// it runs may, but for those that only search the workspace, and they look up the most.
pub fn needs_lookups(command: &str, masks: &Masks) -> bool {
    let command = command.replace("2>&1", "").replace("2>/dev/null", "");
    let mut words = command.split(|c: char| c.is_whitespace() || "'\"=<;&|".contains(c));
    // Git reads as many bytes of a changed file as `lstat` told it to, and a mask has fewer.
    let may_differ = |word: &str| {
        word.starts_with(['/', '~'])
            || word.contains("..")
            || word.contains('$')
            || ["-exec", "-execdir"].contains(&word)
            || !masks.hidden.is_empty() && ["diff", "blame"].contains(&word)
    };
    !only_runs(&command, &[&FILTERS[..], &SEARCHERS].concat(), &LOOKS) || words.any(may_differ)
}

/// Whether a line only looks at a repository, or records what is there. Git then checks each of its files, and writes none.
fn leaves_checkout_alone(command: &str, masks: &Masks) -> bool {
    let ProtectedSpec { hooks_paths, targets, .. } = &masks.supervised;
    let is_hook = |path: &PathBuf| path.parent().is_some_and(|dir| dir.ends_with("hooks"));
    let has_hooks = !hooks_paths.is_empty() || masks.protected.iter().any(|it| is_hook(it) || targets.contains(it));
    only_runs(command, &FILTERS, &[&LOOKS[..], if has_hooks { &[] } else { &RECORDS }].concat())
}

/// Whether a line runs nothing but `programs`, and git with one of `verbs`.
fn only_runs(command: &str, programs: &[&str], verbs: &[&str]) -> bool {
    let is_listed = |part: &str| match Vec::from_iter(part.split_whitespace().filter(|word| *word != "--no-pager"))[..]
    {
        // With no starting point, these check nothing out.
        ["git", "switch", "-c", _] | ["git", "checkout", "-b", _] => verbs.contains(&"branch"),
        ["git", "-C", _, verb, ..] | ["git", verb, ..] => verbs.contains(&verb),
        [program, ..] => programs.contains(&program),
        [] => true,
    };
    static QUOTED: LazyLock<Regex> = LazyLock::new(|| Regex::new(TEXT).expect("it is a valid pattern"));
    let command = QUOTED.replace_all(command, "text").replace("2>&1", "");
    // After a quote that is left over, a backslash or a comment, the pattern may have paired the wrong quotes.
    !command.contains(['>', '(', '`', '"', '\'', '\\', '#']) && command.split([';', '&', '|', '\n']).all(is_listed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lookups_are_watched_unless_a_command_only_searches_the_workspace() {
        let secret = Masks { hidden: vec!["/w/.env".into()], ..Masks::default() };
        for command in ["true", "git status -s", "rg -n 'a b' src 2>/dev/null | head", "find . -name '*.rs' | wc -l"] {
            assert!(!needs_lookups(command, &secret), "{command}");
        }
        for command in
            ["make", "cat /tmp/a", "ls ~", "cd ..; ls", "cat $FILE", "rg --file=/tmp/a", "echo > a", "git diff"]
        {
            assert!(needs_lookups(command, &secret), "{command}");
        }
        assert!(!needs_lookups("git diff", &Masks::default()));
    }

    #[test]
    fn no_command_is_taken_for_quoted_text() {
        let texts = [r#""a\.b""#, r#""a\"b""#, r#""it's""#, r#"'"'"#, r#""Fix $X""#, r"\'", r"$'it\'s'", "# it's"];
        for (before, after) in texts.iter().flat_map(|before| texts.map(|after| (before, after))) {
            let command = format!("echo {before}\nnpm test\necho {after}");
            assert!(!only_runs(&command, &FILTERS, &[]), "{command}");
        }
        assert!(only_runs(r#"grep "a\.b|c" d && echo "it's \"so\"""#, &FILTERS, &[]));
    }

    #[test]
    fn reads_are_intercepted_where_a_held_file_is_likely_to_be_read_back() {
        let of = |command, protected: &str| {
            interception(
                command,
                "/w".as_ref(),
                false,
                &Masks { protected: vec![protected.into()], ..Masks::default() },
            )
        };
        for command in [
            "cd a && git stash",
            "touch ./.vscode/x",
            "scripts/setup.sh",
            "tar xf a.tgz",
            "pnpm install",
            "git show a:b > c",
        ] {
            assert_eq!(of(command, "/w/lefthook.yml"), Interception::Everything, "{command}");
        }
        for command in ["true", "cargo test", "npm test", "pnpm install", "mkdir a; npm ci"] {
            assert_eq!(of(command, "/w/.husky"), Interception::Changes, "{command}");
        }
        for command in ["npm ci", "cat ./.vscode/x", "git status -s && git -C a --no-pager diff 2>&1 | head"] {
            assert_eq!(of(command, "/w/.husky"), Interception::Files, "{command}");
        }
        for command in [
            "git add -A && git commit -m Fix",
            "git commit -qam 'fix(a): b; c' -m \"By: A <a@b.test>\" && git branch -v",
            "git commit -m \"$(cat <<'EOF'\nfix(a): it's \"b\"\n\nMore | less\nEOF\n)\" && git status",
            "git switch -c next",
        ] {
            assert_eq!(of(command, "/w/.git/hooks"), Interception::Files, "{command}");
            assert_eq!(of(command, "/w/.git/hooks/pre-commit"), Interception::Everything, "{command}");
        }
        for command in
            ["git commit -m \"$(git stash)\"", "git switch -c next main", "git log 'a' > 'b'", "git log; 'git' stash"]
        {
            assert_eq!(of(command, "/w/.git/hooks"), Interception::Everything, "{command}");
        }
    }
}
