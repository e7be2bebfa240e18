//! Removes the quoting from one word of a command.
//!
//! This works from the text and not from the syntax tree, so it is also a second opinion: a word in which the parser
//! overlooked an operator comes out as [`Word::Complex`].

use std::str::Chars;

use palier_policy::script::Word;

use crate::heredoc;

pub fn read(text: &str) -> Word {
    let (mut literal, mut varies, mut in_quotes) = (String::new(), false, false);
    // Whether it starts with a fixed character that is no sign of an option, and stays in one piece.
    let mut is_operand =
        text.trim_start_matches(['"', '\'']).starts_with(|c: char| c.is_alphanumeric() || "./_".contains(c));
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        match c {
            '"' => in_quotes = !in_quotes,
            '`' => return Word::Complex,
            '\\' => match chars.next() {
                None => return Word::Complex,
                Some('\n') => {}
                Some(next) if in_quotes && !"$`\"\\".contains(next) => literal.extend([c, next]),
                Some(next) => literal.push(next),
            },
            '$' if in_quotes && chars.as_str().starts_with('"') => literal.push(c),
            '$' if in_quotes && chars.as_str().starts_with('(') => {
                let from_dollar = &text[text.len() - chars.as_str().len() - 1..];
                let Some((value, rest)) = heredoc::substitution(from_dollar) else { return Word::Complex };
                literal.push_str(&value);
                chars = rest.chars();
            }
            '$' if skip_variable(&mut chars) => (varies, is_operand) = (true, is_operand && in_quotes),
            '$' => return Word::Complex,
            _ if in_quotes => literal.push(c),
            '\'' => loop {
                match chars.next() {
                    None => return Word::Complex,
                    Some('\'') => break,
                    Some(quoted) => literal.push(quoted),
                }
            },
            ' ' | '\t' | '\n' | ';' | '&' | '|' | '<' | '>' | '(' | ')' => return Word::Complex,
            '{' if skip(&mut chars, '}') => literal.push_str("{}"),
            '*' | '?' | '[' | '{' => varies = true,
            _ => literal.push(c),
        }
    }
    match (in_quotes, varies) {
        (true, _) => Word::Complex,
        (false, true) if is_operand => Word::Operand,
        (false, true) => Word::Variable,
        (false, false) => Word::Literal(literal),
    }
}

/// Consumes what follows the `$` of `$name`, `${name}` or `$?`. Any other form can do more than read a variable.
fn skip_variable(chars: &mut Chars<'_>) -> bool {
    let braced = skip(chars, '{');
    let rest = chars.as_str().trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
    let is_named = rest.len() < chars.as_str().len();
    *chars = rest.chars();
    if braced { is_named && skip(chars, '}') } else { is_named || skip(chars, '?') }
}

/// Consumes the next character if it is `wanted`.
fn skip(chars: &mut Chars<'_>, wanted: char) -> bool {
    chars.as_str().starts_with(wanted) && chars.next().is_some()
}
