//! The encodings of text files.

use std::{
    borrow::Cow,
    io::{self, Read, Seek},
    os::unix::fs::FileExt,
};

use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::{
    limits::MAX_FILE_BYTES,
    sys::{HEAD_BYTES, Opened},
};

/// A NUL among this many first bytes makes a file binary, as it does for git.
const BINARY_PROBE: usize = 8000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Utf8,
    Utf8Bom,
    Utf16Le,
    Utf16Be,
    /// Any other text. Every byte has a character here, so an edit keeps the bytes of any legacy encoding.
    Windows1252,
}

impl Encoding {
    /// The encoding of a whole file, or nothing if it is binary.
    pub fn of(bytes: &[u8]) -> Option<Self> {
        let marked = [Self::Utf8Bom, Self::Utf16Le, Self::Utf16Be].into_iter().find(|it| bytes.starts_with(it.bom()));
        match marked {
            // That is the mark of UTF-32.
            Some(Self::Utf16Le) if bytes[2..].starts_with(&[0, 0]) => None,
            Some(_) => marked,
            None if memchr::memchr(0, &bytes[..bytes.len().min(BINARY_PROBE)]).is_some() => None,
            None if valid_utf8(bytes) == bytes.len() => Some(Self::Utf8),
            None => Some(Self::Windows1252),
        }
    }

    /// The encoding that a file's head suggests, which may end in the middle of a character.
    pub fn of_head(opened: &Opened) -> Option<Self> {
        match Self::of(&opened.head)? {
            Self::Windows1252 if !opened.is_whole() && opened.head.len() - valid_utf8(&opened.head) < 4 => {
                Some(Self::Utf8)
            }
            encoding => Some(encoding),
        }
    }

    /// What [`Self::of`] says of any file small enough to edit, without holding it in memory.
    pub fn of_file(opened: &Opened) -> io::Result<Option<Self>> {
        let guess = Self::of_head(opened);
        if guess == Some(Self::Utf8) && !opened.is_whole() {
            let mut chunk = vec![0; HEAD_BYTES];
            let mut at = 0;
            while at < opened.stat.size.min(MAX_FILE_BYTES as u64) {
                // A character cut by the end of one chunk starts the next, so only a bad one stops progress.
                match opened.file.read_at(&mut chunk, at).map(|count| (count, valid_utf8(&chunk[..count])))? {
                    (0, _) => break,
                    (_, 0) => return Ok(Some(Self::Windows1252)),
                    (_, valid) => at += valid as u64,
                }
            }
        }
        Ok(guess)
    }

    pub fn label(self) -> &'static str {
        if self == Self::Utf8Bom { "UTF-8 with BOM" } else { self.codec().name() }
    }

    fn codec(self) -> &'static encoding_rs::Encoding {
        match self {
            Self::Utf8 | Self::Utf8Bom => UTF_8,
            Self::Utf16Le => UTF_16LE,
            Self::Utf16Be => UTF_16BE,
            Self::Windows1252 => WINDOWS_1252,
        }
    }

    fn bom(self) -> &'static [u8] {
        match self {
            Self::Utf8 | Self::Windows1252 => b"",
            Self::Utf8Bom => b"\xef\xbb\xbf",
            Self::Utf16Le => b"\xff\xfe",
            Self::Utf16Be => b"\xfe\xff",
        }
    }

    /// The text of a whole file, unless it is malformed: then encoding it again would not give the same bytes.
    pub fn decode(self, bytes: &[u8]) -> Option<Cow<'_, str>> {
        self.codec().decode_without_bom_handling_and_without_replacement(bytes.strip_prefix(self.bom())?)
    }

    /// The bytes of a whole file, or the first character that this encoding lacks.
    pub fn encode(self, text: &str) -> Result<Vec<u8>, char> {
        let mut bytes = self.bom().to_vec();
        match self {
            Self::Utf8 | Self::Utf8Bom => bytes.extend_from_slice(text.as_bytes()),
            Self::Utf16Le => bytes.extend(text.encode_utf16().flat_map(u16::to_le_bytes)),
            Self::Utf16Be => bytes.extend(text.encode_utf16().flat_map(u16::to_be_bytes)),
            Self::Windows1252 => {
                bytes.reserve(text.len());
                let mut encoder = WINDOWS_1252.new_encoder();
                let (result, _) = encoder.encode_from_utf8_to_vec_without_replacement(text, &mut bytes, true);
                if let encoding_rs::EncoderResult::Unmappable(character) = result {
                    return Err(character);
                }
            }
        }
        Ok(bytes)
    }

    /// Whether [`Self::encode`] writes a byte order mark.
    pub fn is_marked(self) -> bool {
        !self.bom().is_empty()
    }

    /// Streams a file as UTF-8, without its byte order mark.
    pub fn reader(self, opened: &Opened) -> io::Result<Box<dyn Read + '_>> {
        let (head, read) = (&opened.head[self.bom().len()..], opened.head.len() as u64);
        let raw: Box<dyn Read> = if opened.is_whole() {
            Box::new(head)
        } else {
            (&opened.file).seek(io::SeekFrom::Start(read))?;
            // A file that keeps growing must not keep the call going.
            Box::new(head.chain((&opened.file).take(opened.stat.size - read)))
        };
        Ok(match self {
            Self::Utf8 | Self::Utf8Bom => raw,
            _ => Box::new(DecodeReaderBytesBuilder::new().encoding(Some(self.codec())).bom_sniffing(false).build(raw)),
        })
    }
}

fn valid_utf8(bytes: &[u8]) -> usize {
    encoding_rs::Encoding::utf8_valid_up_to(bytes)
}

/// Some bytes of a file that was taken for UTF-8, as text. They show as Windows-1252 if that was a mistake.
pub fn lenient(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| WINDOWS_1252.decode_without_bom_handling(bytes).0, Cow::Borrowed)
}

/// The start of the UTF-8 character that holds the byte `at`.
pub fn character_start(bytes: &[u8], at: usize) -> usize {
    let continues = |at: &usize| bytes.get(*at).is_some_and(|byte| byte & 0xc0 == 0x80);
    (at.saturating_sub(3)..=at).rev().find(|at| !continues(at)).unwrap_or(at)
}

/// The most bytes that a string takes in a result, be that protobuf or JSON.
pub fn weight(text: &str) -> usize {
    let escaped = text.bytes().filter(|byte| matches!(byte, ..b' ' | b'"' | b'\\')).count();
    text.len() + 5 * escaped + 8
}
