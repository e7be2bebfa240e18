//! Removes the quoting from one word of a command.
//!
//! This works from the text and not from the syntax tree, so it is also a second opinion: a word in which the parser
//! overlooked an operator comes out as [`Word::Complex`].

use std::iter::Peekable;
use std::str::Chars;

/// What is known of a word before the command runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Word {
    /// Exactly this text.
    Literal(String),
    /// It depends on a variable, a glob or braces, but expanding it runs nothing.
    Variable,
    /// Expanding it may run a command or assign a variable.
    Complex,
}

impl Word {
    pub fn read(text: &str) -> Self {
        let (mut literal, mut varies, mut in_quotes) = (String::new(), false, false);
        let mut chars = text.chars().peekable();
        while let Some(c) = chars.next() {
            match c {
                '"' => in_quotes = !in_quotes,
                '`' => return Self::Complex,
                '\\' => match chars.next() {
                    None => return Self::Complex,
                    Some('\n') => {}
                    Some(next) if in_quotes && !"$`\"\\".contains(next) => literal.extend([c, next]),
                    Some(next) => literal.push(next),
                },
                '$' if in_quotes && chars.peek() == Some(&'"') => literal.push(c),
                '$' if skip_variable(&mut chars) => varies = true,
                '$' => return Self::Complex,
                _ if in_quotes => literal.push(c),
                '\'' => loop {
                    match chars.next() {
                        None => return Self::Complex,
                        Some('\'') => break,
                        Some(quoted) => literal.push(quoted),
                    }
                },
                ' ' | '\t' | '\n' | ';' | '&' | '|' | '<' | '>' | '(' | ')' => return Self::Complex,
                '{' if chars.next_if_eq(&'}').is_some() => literal.push_str("{}"),
                '*' | '?' | '[' | '{' => varies = true,
                _ => literal.push(c),
            }
        }
        match (in_quotes, varies) {
            (true, _) => Self::Complex,
            (false, true) => Self::Variable,
            (false, false) => Self::Literal(literal),
        }
    }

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

pub(super) fn basename(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Consumes what follows the `$` of `$name`, `${name}` or `$?`. Any other form can do more than read a variable.
fn skip_variable(chars: &mut Peekable<Chars<'_>>) -> bool {
    let braced = chars.next_if_eq(&'{').is_some();
    let name = std::iter::from_fn(|| chars.next_if(|c| c.is_ascii_alphanumeric() || *c == '_')).count();
    match braced {
        true => name > 0 && chars.next() == Some('}'),
        false => name > 0 || chars.next_if_eq(&'?').is_some(),
    }
}
