//! File names as text. A name is any bytes, while a tool's argument is UTF-8.
//!
//! A byte that is not UTF-8 is spelled `\xNN`. Only such bytes and the backslash have an escape, so no escape can
//! hide a `/`, a `.` or a NUL, and nearly every name with a backslash in it is spelled as it is.

use std::{
    ffi::OsString,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
};

/// Spells a path so that [`unescape`] gives it back.
pub fn escape(path: &Path) -> String {
    let mut text = String::with_capacity(path.as_os_str().len());
    for chunk in path.as_os_str().as_bytes().utf8_chunks() {
        for (at, character) in chunk.valid().char_indices() {
            match leading_escape(&chunk.valid().as_bytes()[at..]) {
                Some(_) => text.push_str(r"\x5c"),
                None => text.push(character),
            }
        }
        text.extend(chunk.invalid().iter().map(|byte| format!(r"\x{byte:02x}")));
    }
    text
}

/// An absolute path as the tools take it: relative where it lies in the workspace.
pub fn relative(workspace: &Path, path: &Path) -> String {
    match path.strip_prefix(workspace) {
        Ok(relative) if relative.as_os_str().is_empty() => ".".into(),
        Ok(relative) => literal(escape(relative)),
        Err(_) => escape(path),
    }
}

/// A directory that the start of a path can stand for, as in the shell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Anchor {
    Home,
    Tmp,
}

/// The anchor with which a tool's argument starts, and the rest of it.
pub fn anchor(text: &str) -> Option<(Anchor, &str)> {
    let (first, rest) = text.split_at(text.find('/').unwrap_or(text.len()));
    match first {
        "~" | "$HOME" | "${HOME}" => Some((Anchor::Home, rest)),
        "$TMPDIR" | "${TMPDIR}" => Some((Anchor::Tmp, rest)),
        _ => None,
    }
}

/// Keeps a relative path from being read as an anchor: a directory named `~` is spelled `./~`.
pub fn literal(relative: String) -> String {
    if anchor(&relative).is_some() { format!("./{relative}") } else { relative }
}

/// The path that a tool's argument spells.
pub fn unescape(text: &str) -> PathBuf {
    let mut bytes = Vec::with_capacity(text.len());
    let mut rest = text.as_bytes();
    while let Some(&first) = rest.first() {
        let (byte, width) = leading_escape(rest).map_or((first, 1), |byte| (byte, 4));
        bytes.push(byte);
        rest = &rest[width..];
    }
    OsString::from_vec(bytes).into()
}

fn leading_escape(text: &[u8]) -> Option<u8> {
    let [b'\\', b'x', high, low, ..] = *text else { return None };
    let byte = (char::from(high).to_digit(16)? * 16 + char::from(low).to_digit(16)?) as u8;
    (byte == b'\\' || !byte.is_ascii()).then_some(byte)
}
