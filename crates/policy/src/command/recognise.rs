//! Finds the commands that `ask_before` names.
//!
//! A deny list asks about whatever might match, which under `permission = "always"` is much of ordinary shell. This
//! list asks only where a person who read the line would see the command in it.

use super::List;
use super::arguments::spells;
use super::prefix::takes_only_data;
use super::script::Script;
use super::word::{Word, basename};

/// How many words after a program are looked at. It keeps the time linear in the length of a line.
const MAX_ARGUMENTS: usize = 64;

/// Whether the line, or the input that it hands to a shell, has a command that is in `list`.
pub(super) fn any(list: &List, script: &Script, line: &str, stdin: &str) -> bool {
    let is_listed = |words: &[Word]| list.iter().any(|entry| entry.value.starts(words));
    // At any word, since `uv run`, `npx`, `python -m` and many more run the command that follows them.
    let has_listed = |words: &[Word]| {
        let from = |at: usize| &words[at..words.len().min(at + MAX_ARGUMENTS)];
        (0..words.len()).filter(|at| *at == 0 || words[*at].literal().is_some()).map(from).any(is_listed)
    };
    let parsed = || script.commands.iter().map(|command| &command.words[..]);
    !list.is_empty()
        && (list.iter().any(|entry| entry.value.is_fragment_of(line))
            || parsed().any(|words| if takes_only_data(words) { is_listed(words) } else { has_listed(words) })
            || script.has_unread_code
                && [line, stdin].into_iter().flat_map(rough_commands).any(|words| has_listed(&words)))
}

/// Splits text into commands with no regard for quotes, so that code inside them is seen too.
fn rough_commands(text: &str) -> Vec<Vec<Word>> {
    let word = |text: &str| match text.contains('$') {
        true => Word::Variable,
        false => Word::Literal(text.trim_matches(['\'', '"', '\\']).to_owned()),
    };
    let text = text.replace("\\\n", " ");
    text.split(['\n', ';', '&', '|', '(', ')', '`', '<'])
        .map(|part| part.split_whitespace().map(word).collect())
        .collect()
}

/// Whether `words` are the command that `wanted` starts, with any options in between.
pub(super) fn is_command(wanted: &[String], words: &[Word]) -> bool {
    /// Git's own options that take a value. Its others take none, so `git --no-pager stash push` is no push.
    const GIT_VALUES: [&str; 7] =
        ["-C", "-c", "--attr-source", "--config-env", "--git-dir", "--namespace", "--work-tree"];
    let (Some((program, wanted)), Some((first, arguments))) = (wanted.split_first(), words.split_first()) else {
        return false;
    };
    // `$GIT push` is known by its arguments.
    if first.program().map_or(wanted.is_empty(), |name| name != basename(program)) {
        return false;
    }
    let (options, operands): (Vec<_>, Vec<_>) = wanted.iter().partition(|word| word.starts_with('-'));
    let has = |option: &str| arguments.iter().filter_map(Word::literal).any(|word| spells(word, option));
    let has_each_letter = |option: &str| option.chars().skip(1).all(|c| c != '-' && has(&format!("-{c}")));

    let mut operands = operands.into_iter().peekable();
    let mut may_be_value = false;
    for argument in arguments {
        let Some(next) = operands.peek() else { break };
        may_be_value = match argument.literal() {
            Some(text) if text == *next => operands.next().is_none(),
            Some(text) if text.starts_with('-') && program == "git" => GIT_VALUES.contains(&text),
            Some(text) if text.starts_with(['-', '+']) => text.starts_with('-') && !text.contains('='),
            Some(_) if !may_be_value => return false,
            _ => false,
        };
    }
    operands.next().is_none() && options.into_iter().all(|option| has(option) || has_each_letter(option))
}
