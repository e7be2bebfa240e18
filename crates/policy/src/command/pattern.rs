//! One entry of a `[tools.bash]` list.

use globset::GlobSet;

use super::line::{Line, without_spaces};
use crate::files::{self, bad_glob};
use crate::script::{Certainty, Command, Word, basename, size_of_words, spells, starts_with};

/// Whether a command is one that an entry names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Match {
    No,
    Maybe,
    Yes,
}

#[derive(Clone, Debug)]
pub(crate) struct CommandPattern {
    text: String,
    form: Form,
}

/// How an entry matches. Vibe has only the first two forms, and there an entry such as `git push*` or `| sh` matches
/// nothing. Its author meant to restrict something, so here those forms can deny or ask, but never allow.
#[derive(Clone, Debug)]
enum Form {
    /// The first words of a command.
    Prefix(Vec<String>),
    /// A program with no arguments.
    Standalone,
    /// A glob over a command's words.
    Glob(GlobSet),
    /// Text with operators in it, looked for in the line with all spaces left out.
    Fragment(String),
}

impl CommandPattern {
    pub fn parse(text: &str) -> Result<Self, String> {
        let stem = text.strip_suffix(" *").unwrap_or(text);
        let form = if stem.contains(['|', '&', ';', '<', '>', '(', '`', '\n']) {
            Form::Fragment(without_spaces(stem))
        } else if stem.starts_with("re:") {
            return Err("but commands are matched by their first words, not by regular expressions".to_owned());
        } else if stem.contains('*') {
            let globs = [files::glob(stem), files::glob(&format!("{stem} *"))].into_iter();
            let set = globs.collect::<Result<Vec<_>, _>>().and_then(GlobSet::new);
            Form::Glob(set.map_err(bad_glob)?)
        } else {
            Form::Prefix(shlex::split(stem).filter(|words| !words.is_empty()).ok_or("which is not a list of words")?)
        };
        Ok(Self { text: text.to_owned(), form })
    }

    pub fn standalone(text: &str) -> Result<Self, String> {
        match text.contains(' ') {
            true => Self::parse(text),
            false => Ok(Self { text: text.to_owned(), form: Form::Standalone }),
        }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Only a prefix can allow.
    pub fn is_prefix(&self) -> bool {
        matches!(self.form, Form::Prefix(_))
    }

    pub(super) fn allows(&self, command: &Command) -> bool {
        matches!(&self.form, Form::Prefix(words) if command.is_within(words))
    }

    /// Whether `words` plainly start with the command that the entry names.
    pub(super) fn starts(&self, words: &[Word]) -> bool {
        match &self.form {
            Form::Prefix(prefix) => is_command(prefix, words),
            Form::Glob(_) => {
                // The first letters rule out most words, and spare joining the rest.
                let start = self.text.split(['*', '?', '[', '{', ' ']).next().unwrap_or_default();
                let could_match = |word: &Word| {
                    [word.literal(), word.program()].into_iter().flatten().any(|name| name.starts_with(start))
                };
                let known = || words.iter().filter(|word| word.literal().is_some()).cloned().collect::<Vec<_>>();
                words.first().is_some_and(could_match) && self.compare(&known(), false) == Match::Yes
            }
            Form::Standalone | Form::Fragment(_) => false,
        }
    }

    pub(super) fn is_fragment_of(&self, line: &Line<'_>) -> bool {
        matches!(&self.form, Form::Fragment(fragment) if line.has_fragment(fragment))
    }

    /// Looks for the entry anywhere in the line, as a deny list needs.
    pub(super) fn find_in(&self, line: &Line<'_>) -> Match {
        if let Form::Fragment(fragment) = &self.form {
            return if line.has_fragment(fragment) { Match::Yes } else { Match::No };
        }
        let mut best = Match::No;
        for command in &line.script.commands {
            let mut open_ended = false;
            for (at, _) in &command.starts {
                let program = command.words.get(*at..=*at).unwrap_or_default();
                if !line.spend(1 + size_of_words(program)) {
                    return best.max(Match::Maybe);
                }
                // `xargs` adds arguments that nobody has seen.
                open_ended |= program.first().and_then(Word::program) == Some("xargs");
            }
            for (at, certainty) in &command.starts {
                let words = command.words.get(*at..).unwrap_or_default();
                if self.reads_arguments_of(words) && !line.spend(size_of_words(words)) {
                    return best.max(Match::Maybe);
                }
                let found = self.compare(words, open_ended);
                best = best.max(if *certainty == Certainty::Likely { found } else { found.min(Match::Maybe) });
            }
        }
        best
    }

    /// Whether comparing the entry with `words` goes beyond the program's name.
    fn reads_arguments_of(&self, words: &[Word]) -> bool {
        match &self.form {
            Form::Prefix(prefix) => words.first().and_then(Word::program) == Some(basename(&prefix[0])),
            Form::Glob(_) => true,
            Form::Standalone | Form::Fragment(_) => false,
        }
    }

    /// `open_ended` says that more arguments may be added to `words` when the command runs.
    fn compare(&self, words: &[Word], open_ended: bool) -> Match {
        let Some(program) = words.first().and_then(Word::program) else { return Match::Maybe };
        match &self.form {
            Form::Standalone if words.len() == 1 && program == basename(&self.text) => Match::Yes,
            Form::Prefix(prefix) if program == basename(&prefix[0]) => {
                compare_arguments(&prefix[1..], &words[1..]).max(if open_ended { Match::Maybe } else { Match::No })
            }
            Form::Glob(set) => {
                let known: Vec<_> = words.iter().map_while(Word::literal).collect();
                let line = known.join(" ");
                let spellings = [&line, &line[known[0].len() - program.len()..]];
                // Words that are not known yet could complete a match, unless the glob's fixed start rules it out.
                let start = self.text.split(['*', '?', '[', '{']).next().unwrap_or_default();
                let could_match = |line: &&str| line.starts_with(start) || start.starts_with(line);
                match spellings.iter().any(|line| set.is_match(line)) {
                    true => Match::Yes,
                    false if (open_ended || known.len() < words.len()) && spellings.iter().any(could_match) => {
                        Match::Maybe
                    }
                    false => Match::No,
                }
            }
            _ => Match::No,
        }
    }
}

/// `Yes` if the arguments start with `wanted`. `Maybe` if they could come to the same thing, as `git -C . push` and
/// `git $verb` could for `git push`, or `rm -f -r` for `rm -rf`.
fn compare_arguments(wanted: &[String], arguments: &[Word]) -> Match {
    if starts_with(arguments, wanted) {
        return Match::Yes;
    }
    let (options, operands): (Vec<_>, Vec<_>) =
        wanted.iter().map(String::as_str).partition(|word| word.starts_with('-'));
    let could_have = |option: &&str| {
        let given = || arguments.iter().filter_map(Word::literal);
        let has_letter = |letter| given().any(|word| short_flags(word).is_some_and(|flags| flags.contains(letter)));
        given().count() < arguments.len()
            || given().any(|word| word.starts_with(option))
            || short_flags(option).is_some_and(|flags| flags.chars().all(has_letter))
    };
    if options.iter().all(could_have) && could_lead_with(&operands, arguments) { Match::Maybe } else { Match::No }
}

fn short_flags(word: &str) -> Option<&str> {
    word.strip_prefix('-').filter(|flags| !flags.starts_with('-'))
}

/// Whether `operands` could be the first arguments, once options and their values are set aside.
fn could_lead_with(mut operands: &[&str], arguments: &[Word]) -> bool {
    let mut after_option = false;
    for argument in arguments {
        let (Some((next, rest)), Some(text)) = (operands.split_first(), argument.literal()) else { return true };
        if text == *next {
            operands = rest;
        } else if !text.starts_with('-') && !after_option {
            return false;
        }
        after_option = text.starts_with('-');
    }
    operands.is_empty()
}

/// Whether `words` are the command that `wanted` starts, with any options in between.
fn is_command(wanted: &[String], words: &[Word]) -> bool {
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
