//! A config as lines, and which of them are plain.
//!
//! A line is plain if it says one thing, needs no escapes, and is what git would write for that, give or take blanks
//! and the quotes around a value. Every parser reads such a line alike. A line is not plain after one that ends in a
//! backslash, or under a header that is not plain. These are tests of the bytes, so they hold even where gix is wrong.

use super::syntax::{Setting, parse, quoted};

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

pub struct Line<'a> {
    /// With its line ending.
    pub text: &'a [u8],
    /// The last line, up to this one, that may start a section.
    pub header: &'a [u8],
    pub has_plain_header: bool,
    /// Whether the line before it ends in a backslash.
    pub is_continued: bool,
    /// What it sets, if it is plain.
    pub setting: Option<Setting>,
}

impl Line<'_> {
    /// Whether it is blank or a plain header, and so sets nothing.
    pub fn is_filler(&self) -> bool {
        let text = trim_end(self.text);
        !self.is_continued && (text.is_empty() || text == self.header && self.has_plain_header)
    }

    pub fn is_comment(&self) -> bool {
        let text = self.text.iter().position(|byte| !is_blank(byte)).map(|start| trim_end(&self.text[start..]));
        !self.is_continued && matches!(text, Some([b'#' | b';', ..]))
    }

    /// Whether the next line may be a part of this one.
    pub fn continues(&self) -> bool {
        self.text.trim_ascii_end().ends_with(b"\\")
    }
}

pub fn lines(config: &[u8]) -> Vec<Line<'_>> {
    let mut lines: Vec<Line<'_>> = Vec::new();
    for text in config.split_inclusive(|byte| *byte == b'\n') {
        let is_continued = lines.last().is_some_and(Line::continues);
        let (mut header, mut has_plain_header) =
            lines.last().map_or((&b""[..], false), |line| (line.header, line.has_plain_header));
        let trimmed = trim_end(text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text));
        let mut setting = None;
        if trimmed.trim_ascii_start().starts_with(b"[") {
            // After a backslash, this starts a section only if the backslash was in a comment. It keeps its line
            // ending then, so that it never equals a plain header.
            header = if is_continued { text } else { trimmed };
            has_plain_header = !is_continued && is_plain_header(header);
        } else if has_plain_header && !is_continued {
            setting = plain_setting(header, trim_end(text));
        }
        lines.push(Line { text, header, has_plain_header, is_continued, setting });
    }
    lines
}

/// Whether a setting can be written with no escapes.
pub fn needs_no_escapes(Setting { section, subsection, key, value }: &Setting) -> bool {
    let is_word =
        |word: &str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    let is_special = |byte: &u8| byte.is_ascii_control() || b"\"\\".contains(byte);
    is_word(section) && is_word(key) && !subsection.iter().chain(value).flatten().any(is_special)
}

/// The one setting in a line under a header.
fn only_setting(header: &[u8], line: &[u8]) -> Option<Setting> {
    let [setting] = parse(&[header, b"\n", line].concat())?.try_into().ok()?;
    Some(setting).filter(needs_no_escapes)
}

fn is_plain_header(header: &[u8]) -> bool {
    only_setting(header, b"key").is_some_and(|setting| setting.header().eq_ignore_ascii_case(header))
}

fn plain_setting(header: &[u8], line: &[u8]) -> Option<Setting> {
    let setting = only_setting(header, line)?;
    let value = setting.value.as_ref()?;
    let without_blanks = |text: &[u8]| Vec::from_iter(text.iter().copied().filter(|byte| !is_blank(byte)));
    let is_spelled = |value: &[u8]| {
        without_blanks(line).eq_ignore_ascii_case(&without_blanks(&[setting.key.as_bytes(), b"=", value].concat()))
    };
    let needs_quotes = value.iter().any(|byte| b"#;".contains(byte));
    (is_spelled(&quoted(value)) || !needs_quotes && is_spelled(value)).then_some(setting)
}

fn is_blank(byte: &u8) -> bool {
    b" \t".contains(byte)
}

/// Unlike `trim_ascii_end`, this leaves a form feed, which is no blank to git.
fn trim_end(text: &[u8]) -> &[u8] {
    &text[..text.iter().rposition(|byte| !b" \t\r\n".contains(byte)).map_or(0, |last| last + 1)]
}
