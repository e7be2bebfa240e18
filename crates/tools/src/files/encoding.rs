//! A file's encoding: the argument that names it, getting changed text back into it, and what a model is told of it.

use std::ops::Range;

use palier_types::v1::ErrorCode;
use palier_workspace::{
    Failure,
    text::{Encoding, SpliceError, Splicer},
};

use super::{error, store};

/// The encoding that an argument names. Models often send an empty string for "not given".
pub fn named(label: &str) -> Result<Option<Encoding>, Failure> {
    match Encoding::named(label) {
        None if !label.is_empty() => error(
            ErrorCode::InvalidArgument,
            format!(
                "`encoding` is {label:.80?}, which is not known. Use a label of the WHATWG Encoding Standard, such as \
             utf-8, utf-16le, windows-1252, shift_jis, gbk, big5 or euc-kr."
            ),
        ),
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
    Failure::Error(
        ErrorCode::BadContent,
        format!(
            "{shown} {} {}, which has no {character:?} (U+{:04X}), so it was not changed. Use another character or an \
         escape sequence, or set another `encoding`.",
            if encoding.is_guess { "is not valid UTF-8, and seems to be in" } else { "is encoded in" },
            encoding.label(),
            u32::from(character)
        ),
    )
}

/// Follows the replacements in a file's text, and gives its new bytes. Those of the rest stay as they are.
pub struct Encoder<'a> {
    encoding: Encoding,
    /// Valid UTF-8 has one spelling, so there the new text is the new bytes, and this is absent.
    splicer: Option<Splicer<'a>>,
    shown: &'a str,
}

impl<'a> Encoder<'a> {
    /// `text` and `is_lossy` are what `encoding` decodes `old` to.
    pub fn new(encoding: Encoding, old: &'a [u8], text: &'a str, is_lossy: bool, shown: &'a str) -> Self {
        Self { encoding, splicer: (is_lossy || !encoding.is_utf8()).then(|| Splicer::new(encoding, old, text)), shown }
    }

    /// Notes a replacement, which lies after the last one.
    pub fn replace(&mut self, part: Range<usize>, replacement: &str) -> Result<(), Failure> {
        let Self { encoding, splicer: Some(splicer), shown } = self else { return Ok(()) };
        match splicer.replace(part, replacement) {
            Ok(()) => Ok(()),
            Err(SpliceError::Lacks(character)) => Err(lacks(shown, *encoding, character)),
            Err(SpliceError::MaySplitCharacter) => error(
                ErrorCode::BadContent,
                format!(
                    "Nothing was changed: {shown} seems to be in {}, but if it is in shift_jis, gbk or big5, `old_string` \
                 matches half of a character. Set `encoding` to the right one.",
                    encoding.label()
                ),
            ),
            Err(SpliceError::LosesBytes) => error(
                ErrorCode::BadContent,
                format!(
                    "Nothing was changed: U+FFFD stands for bytes of {shown} that are not valid {}, and this edit would lose \
                 them. Edit the text before it and the text after it in separate calls.",
                    encoding.label()
                ),
            ),
        }
    }

    /// The bytes for `new`, which is the text after every replacement.
    pub fn finish(self, new: &str) -> Result<Vec<u8>, Failure> {
        let Self { encoding, splicer, shown } = self;
        let bytes = match splicer.map(Splicer::finish) {
            None => encoding.encode(new).map_err(|character| lacks(shown, encoding, character))?,
            Some(bytes) if encoding.decode(&bytes).0 == new => bytes,
            // A stray byte can join its new neighbours to make a character.
            Some(_) => {
                return error(
                    ErrorCode::BadContent,
                    format!(
                        "Nothing was changed: in {}, this edit would change how the bytes beside it read. Include more of \
                     the text around it, or use write_file.",
                        encoding.label()
                    ),
                );
            }
        };
        store::check_size(bytes, shown)
    }
}
