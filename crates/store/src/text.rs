//! Keeps an agent's text from hiding or faking any part of the log.

use std::fmt::Write;

/// Whether a terminal would act on `c` or show nothing for it: controls, bidirectional marks, zero-width characters.
fn is_unprintable(c: char) -> bool {
    if c.is_ascii() {
        return c.is_ascii_control();
    }
    // The standard library knows which characters print. It spares combining marks only after the first character.
    String::from_iter([' ', c]).escape_debug().count() > 2
}

/// `text` on one line, with every unprintable character spelt out. Backslashes are doubled, so that text cannot pass
/// for an escape.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if c == '\\' || is_unprintable(c) { escaped.extend(c.escape_default()) } else { escaped.push(c) }
    }
    escaped
}

/// The same compact JSON, with the unprintable characters that JSON lets through (C1 controls, bidirectional marks)
/// written as `\u` escapes.
pub(crate) fn escape_json(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        if is_unprintable(c) {
            for unit in c.encode_utf16(&mut [0; 2]) {
                let _ = write!(escaped, "\\u{unit:04x}");
            }
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// Cuts the middle out of a text of more than `limit` bytes, and says so. The end is kept because padding in front of
/// a command is the obvious way to push it out of the log.
pub(crate) fn bound(text: &mut String, limit: usize) {
    if text.len() > limit {
        let cut = text.floor_char_boundary(limit / 2)..text.ceil_char_boundary(text.len() - limit / 2);
        let note = format!("[{} bytes left out; blake3 of the whole {}]", cut.len(), blake3::hash(text.as_bytes()));
        text.replace_range(cut, &note);
        text.shrink_to_fit();
    }
}
