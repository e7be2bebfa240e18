//! Judges the arguments that follow a granted prefix.

use palier_policy::script::{Word, spells};

/// Which arguments leave a command the kind of thing that its prefix says. Lists are separated by spaces.
#[derive(Clone, Copy)]
pub enum Arguments {
    /// The program has no option that deletes, overwrites or runs anything.
    Any,
    /// For a program that has a few such options. An entry is an option, which counts in every spelling, or an operand.
    /// The entry `:` is for any refspec that names its destination, and any URL.
    AllBut(&'static str),
    /// For a program whose options are too many to know, as where each setting is one. An entry is an option, with `=`
    /// if it takes a value, or `...` for any operands.
    Only(&'static str),
}

impl Arguments {
    pub fn admit(self, arguments: &[Word]) -> bool {
        match self {
            Self::Any => true,
            Self::AllBut(list) => avoids(list, arguments),
            Self::Only(list) => keeps_to(list, arguments),
        }
    }
}

fn avoids(list: &str, arguments: &[Word]) -> bool {
    let names_operands = list.split_whitespace().any(|entry| !entry.starts_with('-'));
    // After an option, `--` may be that option's value. `find` has no end of options, and no long ones.
    let is_end = |at: &usize| {
        arguments[*at].literal() == Some("--")
            && list.contains("--")
            && arguments[..*at].last().is_none_or(|word| word.literal().is_some_and(|text| !text.starts_with('-')))
    };
    let end = (0..arguments.len()).find(is_end).unwrap_or(arguments.len());
    arguments.iter().enumerate().all(|(at, word)| match word {
        Word::Literal(text) => !list.split_whitespace().any(|entry| match entry {
            ":" => !text.starts_with('-') && (text.contains(':') || text.starts_with('+')),
            _ => spells(text, entry),
        }),
        Word::Operand => !names_operands,
        Word::Variable | Word::Complex => at > end && !names_operands,
    })
}

fn keeps_to(list: &str, arguments: &[Word]) -> bool {
    let has = |wanted: &str| list.split_whitespace().any(|entry| entry == wanted);
    let takes_value = |name: &str| list.split_whitespace().any(|entry| entry.strip_suffix('=') == Some(name));
    // Whether an option is listed, and if so whether the next word is its value.
    let option = |text: &str| {
        let name = text.split('=').next().unwrap_or(text);
        if has(name) || takes_value(name) {
            return Some(name == text && takes_value(name));
        }
        for (at, letter) in text.char_indices().skip(1) {
            let name = format!("-{letter}");
            if takes_value(&name) {
                return Some(at + 1 == text.len());
            } else if letter == '-' || !(has(&name) || letter.is_ascii_digit()) {
                return None;
            }
        }
        Some(false)
    };
    let mut is_value = false;
    arguments.iter().all(|word| {
        let may_be_operand = std::mem::take(&mut is_value) || has("...");
        match word.literal() {
            Some("--") => true,
            Some(text) if text.starts_with('-') => option(text).inspect(|next| is_value = *next).is_some(),
            // Many programs read more options from `@file`. To npm it is a package's scope.
            Some(text) if text.starts_with('@') => has("@..."),
            Some(text) => may_be_operand || text.parse::<u32>().is_ok(),
            None => may_be_operand && *word == Word::Operand,
        }
    })
}
