//! Fits text to a width.
//!
//! Labels stand to the left of a gutter, and only Palier writes there. Anything that an agent could have chosen stands
//! to the right of it, on every row.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::escape;

const GUTTER: &str = " │ ";
/// How much [`ends`] keeps of each end.
const END_LENGTH: usize = 200;

/// What kind of text a line holds. A terminal turns it into a colour.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Strong,
    Warning,
    /// A line that a diff adds.
    Added,
    /// A line that a diff removes.
    Removed,
    /// The header of a diff's hunk.
    Hunk,
}

/// One line of a prompt, of any length.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    /// Palier's own words. It is empty if the line belongs to the label above.
    pub label: String,
    /// Escaped text.
    pub text: String,
    pub tone: Tone,
}

/// As much of a line as fits the width.
#[derive(Clone, Debug)]
pub struct Row {
    /// The padded label, and the gutter.
    pub margin: String,
    pub text: String,
    pub tone: Tone,
}

/// Wraps lines into rows of at most `width` columns, of which the labels get at least `min_margin`.
///
/// A row that only continues a line is marked with `…`, since to a shell a real line break means something.
pub fn rows<'a>(lines: impl Iterator<Item = &'a Line> + Clone, min_margin: usize, width: usize) -> Vec<Row> {
    let margin = lines.clone().map(|line| line.label.width()).fold(min_margin, usize::max);
    let room = width.saturating_sub(margin + GUTTER.width());
    let mut rows = Vec::new();
    for Line { label, text, tone } in lines {
        for (index, piece) in wrap(text, room).into_iter().enumerate() {
            let margin =
                if index == 0 { format!("{label:<margin$}{GUTTER}") } else { format!("{:>margin$}{GUTTER}", "…") };
            rows.push(Row { margin, text: piece.to_owned(), tone: *tone });
        }
    }
    rows
}

/// The start of a very long diff, how much of it lies between, and its end. `None` if it is short enough to show whole.
pub fn ends<T>(diff: &[T]) -> Option<(&[T], usize, &[T])> {
    let between = diff.len().saturating_sub(2 * END_LENGTH);
    (between > 0).then(|| (&diff[..END_LENGTH], between, &diff[END_LENGTH + between..]))
}

/// Cuts an escaped line into pieces of at most `width` columns, at a space where there is one. Nothing is dropped. A
/// line that the terminal wrapped instead would start a row with whatever its author chose.
pub fn wrap(text: &str, width: usize) -> Vec<&str> {
    let mut pieces = Vec::new();
    let mut rest = text;
    loop {
        let fits = fitting(rest.chars(), width);
        if fits == rest.len() {
            pieces.push(rest);
            return pieces;
        }
        let space = rest[..fits].rfind(' ').map(|at| at + 1).filter(|end| *end > fits / 2);
        let (piece, after) = rest.split_at(space.unwrap_or(fits));
        pieces.push(piece);
        rest = after;
    }
}

/// Escapes a line and cuts it to about `width` columns. Its middle is left out, so both ends stay in view.
pub fn clip(text: &str, width: usize) -> String {
    let text = escape::line(text);
    if text.width() <= width.max(8) {
        return text;
    }
    let half = (width.max(8) - 1) / 2;
    format!("{}…{}", &text[..fitting(text.chars(), half)], &text[text.len() - fitting(text.chars().rev(), half)..])
}

/// How many bytes of `chars` fit in `width` columns. The first character always does, so that wrapping ends.
fn fitting(chars: impl Iterator<Item = char>, width: usize) -> usize {
    let mut columns = 0;
    let fitting = chars.enumerate().take_while(|(index, c)| {
        columns += c.width().unwrap_or(0);
        *index == 0 || columns <= width
    });
    fitting.map(|(_, c)| c.len_utf8()).sum()
}
