//! The one escaper of text that a model, a command or a workspace wrote, for a person to read.
//!
//! It is here because [`words`](crate::words) puts file names into sentences. `palier-text` builds on it.

use unicode_general_category::{GeneralCategory as Category, get_general_category};

/// The most combining marks that one character may carry. More would pile up over the lines above and below.
const MAX_MARKS: usize = 3;

/// Text on one line, in which every character is visible. The others are spelt out, as `\r` or `\u{202e}`.
pub fn line(text: &str) -> String {
    replace_invisible(text, |escaped, c| escaped.extend(c.escape_default()))
}

/// Like [`line`], between double quotes. Quotes and backslashes are escaped too, so the text can neither end the
/// quotation nor pass for an escape.
pub fn quoted(text: &str) -> String {
    format!("\"{}\"", line(&text.replace('\\', r"\\").replace('"', "\\\"")))
}

/// Compact JSON with the same meaning, in which every character is visible.
pub fn json(json: &str) -> String {
    replace_invisible(json, |escaped, c| {
        escaped.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
    })
}

fn replace_invisible(text: &str, spell: impl Fn(&mut String, char)) -> String {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return text.to_owned();
    }
    let mut escaped = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(first) = rest.chars().next() {
        let marks = rest.len() - rest.trim_start_matches(is_mark).len();
        let (run, after) = rest.split_at(marks.max(first.len_utf8()));
        // A mark at the start would attach itself to whatever is printed before this text.
        let misplaced = marks > 0 && (escaped.is_empty() || run.chars().count() > MAX_MARKS);
        run.chars().for_each(|c| if misplaced || is_invisible(c) { spell(&mut escaped, c) } else { escaped.push(c) });
        rest = after;
    }
    escaped
}

fn is_mark(c: char) -> bool {
    matches!(get_general_category(c), Category::NonspacingMark | Category::SpacingMark | Category::EnclosingMark)
}

/// Whether a terminal acts on `c`, or a reader cannot see it or tell it from a space.
fn is_invisible(c: char) -> bool {
    match get_general_category(c) {
        // Bidirectional and zero-width characters are in `Format`.
        Category::Control | Category::Format | Category::PrivateUse | Category::Unassigned => true,
        Category::SpaceSeparator | Category::LineSeparator | Category::ParagraphSeparator => c != ' ',
        // The rest of Unicode's Default_Ignorable_Code_Point (fillers and variation selectors), and the blank braille.
        _ => matches!(c,
            '\u{34f}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}' | '\u{180b}'..='\u{180f}' | '\u{2800}'
            | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{ffa0}' | '\u{e0100}'..='\u{e01ef}'),
    }
}
