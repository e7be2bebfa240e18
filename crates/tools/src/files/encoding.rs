//! The `encoding` argument, and what a model is told of a file's encoding.

use palier_workspace::{Failure, text::Encoding};

use super::error;

/// The encoding that an argument names. Models often send an empty string for "not given".
pub fn named(label: &str) -> Result<Option<Encoding>, Failure> {
    match Encoding::named(label) {
        None if !label.is_empty() => error(format!(
            "`encoding` is {label:.80?}, which is not known. Use a label of the WHATWG Encoding Standard, such as \
             utf-8, utf-16le, windows-1252, shift_jis, gbk, big5 or euc-kr."
        )),
        named => Ok(named),
    }
}

/// Says how a file was decoded, unless it is clean UTF-8. `is_lossy` is whether some of its bytes were not valid.
pub fn note(shown: &str, encoding: Encoding, is_lossy: bool) -> Option<String> {
    let label = encoding.label();
    let lossy = if is_lossy { " Bytes that are not valid in it show as U+FFFD." } else { "" };
    match encoding.is_guess {
        true => Some(format!(
            "{shown} is not valid UTF-8, and was read as {label}, which is a guess.{lossy} If the text looks wrong, \
             set `encoding`. For UTF-8 with stray bytes, that is \"utf-8\"."
        )),
        false => (encoding != Encoding::UTF_8 || is_lossy).then(|| format!("{shown} was read as {label}.{lossy}")),
    }
}

/// The error for a character that cannot be written.
pub fn lacks(shown: &str, encoding: Encoding, character: char) -> Failure {
    Failure::Error(format!(
        "{shown} {} {}, which has no {character:?} (U+{:04X}), so it was not changed. Use another character or an \
         escape sequence, or set another `encoding`.",
        if encoding.is_guess { "is not valid UTF-8, and seems to be in" } else { "is encoded in" },
        encoding.label(),
        u32::from(character)
    ))
}
