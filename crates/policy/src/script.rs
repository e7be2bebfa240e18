//! What the parser found in a command line, as plain data.
//!
//! It comes from a confined worker that has read an agent's text, so no position in it can be assumed to be in range.

use serde::{Deserialize, Serialize};

/// The commands of one command line.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Script {
    /// The line's own commands, then those of the scripts within it (`bash -c`, `eval`).
    pub commands: Vec<Command>,
    /// How well `commands` describes the line.
    pub coverage: Coverage,
}

/// How much of what a line does is in its list of commands, from most to least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Coverage {
    /// The line has only the first `own` commands, the operators between them, and harmless redirections.
    Plain {
        /// How many commands are the line's own.
        own: usize,
    },
    /// Every command is listed, but the line also has substitutions, assignments, redirections or the like.
    Complete,
    /// The line may run a command that is not listed.
    Ambiguous,
    /// Part of the line could not be parsed, or it hands a shell code that is not listed.
    Unread,
}

impl Script {
    /// A line of which nothing is known.
    pub const UNREAD: Self = Self { commands: Vec::new(), coverage: Coverage::Unread };

    /// The line's commands, if they are all that there is to it.
    pub(crate) fn plain(&self) -> Option<&[Command]> {
        let Coverage::Plain { own } = self.coverage else { return None };
        self.commands.get(..own).filter(|commands| !commands.is_empty())
    }

    /// Whether the line may run a command that is not in `commands`.
    pub(crate) fn is_ambiguous(&self) -> bool {
        matches!(self.coverage, Coverage::Ambiguous | Coverage::Unread)
    }

    /// Roughly its size in bytes, on which the time to match it depends.
    pub fn size(&self) -> usize {
        self.commands.iter().map(|command| 1 + command.starts.len() + size_of_words(&command.words)).sum()
    }
}

/// A simple command: a program and its arguments.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Command {
    /// Its words, with their quoting removed.
    pub words: Vec<Word>,
    /// Where in `words` a program is named: at 0, and after each wrapper such as `env`.
    pub starts: Vec<(usize, Certainty)>,
    /// The position of the last word that this command is known to run as a program or a script, or 0.
    pub innermost: usize,
    /// The first words that a person can grant for the session, if the arguments after them do not change the risk.
    pub grantable_prefix: Option<Vec<String>>,
    /// Whether the program never runs its arguments, as `echo` does not.
    pub takes_only_data: bool,
}

impl Command {
    /// Whether a rule that allows `prefix` covers this command. It must reach past any wrapper: allowing `env` or
    /// `find` does not allow what they are told to run.
    pub fn is_within(&self, prefix: &[String]) -> bool {
        self.innermost < prefix.len() && starts_with(&self.words, prefix)
    }
}

/// How sure it is that a word names a program. The parser does not know each wrapper's options.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Certainty {
    /// It stands where a program is expected.
    Likely,
    /// It stands somewhere after a wrapper.
    Possible,
}

/// What is known of a word before the command runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Word {
    /// Exactly this text.
    Literal(String),
    /// It depends on a variable, a glob or braces, but expanding it runs nothing.
    Variable,
    /// The same, and it cannot become an option, as `src/*.rs` cannot.
    Operand,
    /// Expanding it may run a command or assign a variable.
    Complex,
}

impl Word {
    /// Its text, if that is known.
    pub fn literal(&self) -> Option<&str> {
        match self {
            Self::Literal(text) => Some(text),
            _ => None,
        }
    }

    /// The program that this word names, without its directory.
    pub fn program(&self) -> Option<&str> {
        self.literal().map(basename)
    }
}

pub(crate) fn basename(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub(crate) fn starts_with(words: &[Word], prefix: &[String]) -> bool {
    prefix.len() <= words.len() && prefix.iter().zip(words).all(|(wanted, word)| word.literal() == Some(wanted))
}

pub(crate) fn size_of_words(words: &[Word]) -> usize {
    words.iter().map(|word| 1 + word.literal().map_or(0, str::len)).sum()
}

/// Whether `word` could be `option`: bundled with others, cut short, or joined to its value.
pub fn spells(word: &str, option: &str) -> bool {
    let name = word.split('=').next().unwrap_or(word);
    match (option.strip_prefix('-'), word.strip_prefix('-')) {
        (Some(long), _) if long.starts_with('-') => name.len() > 2 && option.starts_with(name),
        (Some(letter), Some(letters)) if letter.len() == 1 => !letters.starts_with('-') && letters.contains(letter),
        _ => name == option,
    }
}
