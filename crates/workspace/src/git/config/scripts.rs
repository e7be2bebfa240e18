//! The scripts that git's config has git run.
//!
//! Such a value is a shell line, so no reading of it is complete. This one finds each command's program, and the script
//! that an interpreter is given. Other arguments are left alone, or `!git add src/a` would protect a source file.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::syntax::Setting;

/// The keys that hold a command, by section. They count in any subsection.
const COMMANDS: &[(&str, &[&str])] = &[
    ("core", &["fsmonitor", "editor", "pager", "sshcommand", "askpass", "gitproxy", "alternaterefscommand"]),
    ("filter", &["clean", "smudge", "process"]),
    ("diff", &["textconv", "command", "external"]),
    ("merge", &["driver"]),
    ("hook", &["command"]),
    ("difftool", &["cmd", "path"]),
    ("mergetool", &["cmd", "path"]),
    ("credential", &["helper"]),
    ("gpg", &["program", "defaultkeycommand"]),
    ("sequence", &["editor"]),
    ("interactive", &["difffilter"]),
    ("trailer", &["cmd", "command"]),
    ("remote", &["uploadpack", "receivepack"]),
    ("sendemail", &["tocmd", "cccmd", "headercmd", "sendmailcmd", "smtpserver"]),
    ("tar", &["command"]),
    ("gc", &["recentobjectshook"]),
];

/// The usual ways to spell a directory, and what each stands for. Git runs most commands at the top of the checkout.
const PLACES: &[(&str, &str)] = &[
    ("$(git rev-parse --show-toplevel)", "."),
    ("`git rev-parse --show-toplevel`", "."),
    ("$(git rev-parse --git-dir)", ".git"),
    ("$GIT_DIR", ".git"),
    ("$(pwd)", "."),
    ("$PWD", "."),
    ("${PWD}", "."),
    ("$HOME", "~"),
    ("${HOME}", "~"),
];

/// Words after which the program is still to come.
const PREFIXES: &[&str] = &["env", "exec", "command", "nice", "time", "xargs", "if", "then", "else", "do", "!", "{"];
const SHELLS: &[&str] = &["sh", "bash", "dash", "zsh", "ksh"];
/// Programs whose first operand is a script. A version after the name is ignored.
const INTERPRETERS: &[&str] = &["source", "python", "node", "perl", "ruby", "php", "lua", "Rscript", "pwsh"];
/// Programs that take a script among other operands, where only its extension tells it.
const RUNNERS: &[&str] =
    &["uv", "poetry", "pipenv", "npx", "pnpm", "yarn", "bun", "deno", "tsx", "bundle", "awk", "sed", "jq"];
const EXTENSIONS: &[&str] = &["sh", "bash", "py", "js", "mjs", "cjs", "ts", "rb", "pl", "php", "awk", "sed", "jq"];

/// The scripts that a setting names, as written.
pub fn scripts(setting: &Setting) -> Vec<PathBuf> {
    let value = setting.value.as_deref().unwrap_or_default();
    let is_command = setting.section == "pager"
        || COMMANDS.iter().any(|(section, keys)| setting.section == *section && keys.contains(&&*setting.key));
    let may_be_shell = is_command || setting.section == "alias" || setting.is("submodule", "update");
    let Some(line) = value.strip_prefix(b"!").filter(|_| may_be_shell).or(is_command.then_some(value)) else {
        return Vec::new();
    };
    // One character for each byte, so that a name which is not UTF-8 comes through.
    let line: String = line.iter().copied().map(char::from).collect();
    let mut lines = vec![PLACES.iter().fold(line, |line, (spelling, place)| line.replace(spelling, place))];
    let mut found = Vec::new();
    while let Some(line) = lines.pop() {
        commands(&line).iter().for_each(|words| found.extend(scripts_of(words, &mut lines).into_iter().cloned()));
    }
    let is_file =
        |word: &String| !word.contains(['$', '*']) && !matches!(word.rsplit('/').next(), Some("" | "." | ".."));
    let path = |word: String| OsStr::from_bytes(&Vec::from_iter(word.chars().map(|c| c as u8))).into();
    found.into_iter().filter(is_file).map(path).collect()
}

/// The scripts of one command. What it gives a shell with `-c` is added to `lines`.
fn scripts_of<'w>(words: &'w [String], lines: &mut Vec<String>) -> Vec<&'w String> {
    let name = |word: &'w String| word.rsplit('/').next().unwrap_or(word);
    let is_assignment = |word: &str| word.split_once('=').is_some_and(|(variable, _)| !variable.contains('/'));
    let is_prefix = |word: &&'w String| PREFIXES.contains(&name(word)) || word.starts_with('-') || is_assignment(word);
    let mut words = words.iter().skip_while(is_prefix);
    let Some(program) = words.next() else { return Vec::new() };
    let kind = name(program).trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    let is_shell = SHELLS.contains(&kind);
    let has_extension = |word: &&String| word.rsplit_once('.').is_some_and(|(_, end)| EXTENSIONS.contains(&end));
    let options = Vec::from_iter(words.clone().take_while(|word| word.starts_with('-')));
    let operand = words.clone().nth(options.len());
    let mut scripts = Vec::from_iter(program.contains('/').then_some(program));
    if is_shell && options.iter().any(|option| !option.starts_with("--") && option.contains('c')) {
        lines.extend(operand.cloned());
    } else if is_shell || program == "." || INTERPRETERS.contains(&kind) {
        // After these comes a module's name, or the program's text.
        let is_inline = |option: &&String| ["-m", "-c", "-e", "-pe", "-ne"].contains(&option.as_str());
        if is_shell || !options.iter().any(is_inline) {
            // The operand may be an option's value, as in `python -W ignore a.py`.
            scripts.extend(operand.into_iter().chain(words.find(has_extension).filter(|_| !options.is_empty())));
        }
    } else if RUNNERS.contains(&kind) {
        scripts.extend(words.find(has_extension));
    }
    scripts
}

/// Splits a line into commands and those into words, with quotes and escapes undone.
fn commands(line: &str) -> Vec<Vec<String>> {
    let (mut commands, mut words, mut word, mut quote) = (Vec::new(), Vec::new(), String::new(), None);
    let mut characters = line.chars().chain(['\n']);
    while let Some(character) = characters.next() {
        match (quote, character) {
            (None | Some('"'), '\\') => word.extend(characters.next()),
            (None, '"' | '\'') => quote = Some(character),
            (Some(open), _) if open == character => quote = None,
            (None, ' ' | '\t' | '<' | '>' | ';' | '&' | '|' | '(' | ')' | '`' | '\n') => {
                words.extend(Some(std::mem::take(&mut word)).filter(|word| !word.is_empty()));
                if !" \t<>".contains(character) {
                    commands.push(std::mem::take(&mut words));
                }
            }
            _ => word.push(character),
        }
    }
    commands
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(section: &str, key: &str, value: &str) -> String {
        let mut paths = scripts(&Setting::new(section, key, value.as_bytes()));
        paths.dedup();
        Vec::from_iter(paths.iter().map(|path| path.to_str().unwrap())).join("|")
    }

    #[test]
    fn programs_and_the_scripts_of_interpreters_are_found() {
        for (line, expected) in [
            ("tools/clean %f", "tools/clean"),
            ("\"./my tools/nettoyé\" --in src/a.py", "./my tools/nettoyé"),
            ("LC_ALL=C /usr/bin/env python3.12 -u strip.py setup.py", "strip.py"),
            ("python -W ignore strip.py", "ignore|strip.py"),
            (".venv/bin/python -m nbstripout", ".venv/bin/python"),
            ("sh -ec 'bin/a | bin/b >out/log' -", "bin/a|bin/b"),
            ("f() { . lib/env && bash check \"$@\"; }; f", "lib/env|check"),
            ("\"$(git rev-parse --show-toplevel)\"/bin/merge %O %A", "./bin/merge"),
            ("uv run --quiet tools/x.py", "tools/x.py"),
            ("$HOME/bin/x", "~/bin/x"),
            ("git-lfs clean -- %f", ""),
            ("git add src/a.py docs/ && git log origin/main; cd ..; node .; sed s/a/b/; $EDITOR/x", ""),
        ] {
            assert_eq!(found("filter", "clean", line), expected, "{line}");
        }
    }

    #[test]
    fn only_a_key_that_runs_a_command_counts() {
        assert_eq!([found("alias", "a", "!bin/a"), found("credential", "helper", "!bin/a")], ["bin/a"; 2]);
        assert_eq!(
            [found("alias", "a", "bin/a"), found("remote", "url", "../a"), found("user", "name", "!a/b")],
            [""; 3]
        );
    }
}
