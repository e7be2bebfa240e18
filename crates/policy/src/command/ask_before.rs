//! Finds the commands that `ask_before` names.
//!
//! A deny list asks about whatever might match, which under `permission = "always"` is much of ordinary shell. This
//! list asks only where a person who read the line would see the command in it.

use super::line::Line;
use super::pattern::CommandPattern;
use crate::document::Located;
use crate::script::{Command, Coverage, Word};

/// How many words after a program are looked at. It keeps the time linear in the length of a line.
const MAX_ARGUMENTS: usize = 64;

/// Whether the line, or the input that it hands to a shell, has a command that is in `list`.
pub(super) fn any(list: &[Located<CommandPattern>], line: &Line<'_>) -> bool {
    let is_listed = |words: &[Word]| list.iter().any(|entry| entry.value.starts(words));
    // At any word, since `uv run`, `npx`, `python -m` and many more run the command that follows them.
    let has_listed = |words: &[Word]| {
        let from = |at: usize| &words[at..words.len().min(at + MAX_ARGUMENTS)];
        (0..words.len()).filter(|at| *at == 0 || words[*at].literal().is_some()).map(from).any(is_listed)
    };
    let runs_listed = |Command { words, takes_only_data, .. }: &Command| {
        if *takes_only_data { is_listed(words) } else { has_listed(words) }
    };
    // A rough split misses spellings that the parser sees through, so it cannot stand in for a parser that failed.
    !list.is_empty()
        && (!line.is_parsed
            || list.iter().any(|entry| entry.value.is_fragment_of(line))
            || line.script.commands.iter().any(runs_listed)
            || line.script.coverage == Coverage::Unread
                && [line.text, &String::from_utf8_lossy(line.stdin)]
                    .into_iter()
                    .flat_map(rough_commands)
                    .any(|words| has_listed(&words)))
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
