//! The encodings of text files.

use std::{
    borrow::Cow,
    io::{self, Read, Seek},
    ops::Range,
    os::unix::fs::FileExt,
};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Decoder, DecoderResult, UTF_8, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::{
    limits::MAX_FILE_BYTES,
    sys::{HEAD_BYTES, Opened},
};

/// A NUL among this many first bytes makes a file binary, as it does for git.
const BINARY_PROBE: usize = 8000;
/// The detector is slow, and a search may meet thousands of files. It gets this many bytes of the words that are not ASCII.
const SAMPLE_BYTES: usize = 4096;
const WITH_BOM: &str = " with BOM";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoding {
    codec: &'static encoding_rs::Encoding,
    /// Whether the file starts with a byte order mark.
    pub is_marked: bool,
    /// Whether the detector chose it.
    pub is_guess: bool,
}

impl Encoding {
    pub const UTF_8: Self = Self { codec: UTF_8, is_marked: false, is_guess: false };

    /// The encoding that has this [label](Self::label), or any other label of the WHATWG Encoding Standard.
    pub fn named(label: &str) -> Option<Self> {
        let marked = label.strip_suffix(WITH_BOM);
        let codec = encoding_rs::Encoding::for_label_no_replacement(marked.unwrap_or(label).as_bytes())?;
        Some(Self { codec, is_marked: marked.is_some() && codec.output_encoding() == UTF_8, is_guess: false })
    }

    /// The encoding of a whole file, or nothing if it is binary. A byte order mark outranks `named`.
    pub fn of(bytes: &[u8], named: Option<Self>) -> Option<Self> {
        match encoding_rs::Encoding::for_bom(bytes) {
            // That is the mark of UTF-32.
            Some(_) if bytes.starts_with(b"\xff\xfe\0\0") => None,
            Some((codec, _)) => Some(Self { codec, is_marked: true, is_guess: false }),
            None if has_early_nul(bytes) && !named.is_some_and(Self::is_utf16) => None,
            None => Some(match named {
                Some(named) => Self { is_marked: false, ..named },
                None if valid_utf8(bytes) == bytes.len() => Self::UTF_8,
                None => Self::guess(bytes),
            }),
        }
    }

    fn guess(bytes: &[u8]) -> Self {
        let words = bytes.split_inclusive(|byte| *byte <= b' ').filter(|word| !word.is_ascii());
        let sample: Vec<u8> = words.flatten().copied().take(SAMPLE_BYTES).collect();
        let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
        detector.feed(&sample, sample.len() < SAMPLE_BYTES);
        Self { codec: detector.guess(None, Utf8Detection::Deny), is_marked: false, is_guess: true }
    }

    /// What [`Self::of`] says of any file small enough to edit. One in UTF-8 is never held in memory.
    pub fn of_file(opened: &Opened, named: Option<Self>) -> io::Result<Option<Self>> {
        let head = &opened.head;
        if opened.is_whole() || named.is_some() || has_early_nul(head) || encoding_rs::Encoding::for_bom(head).is_some()
        {
            return Ok(Self::of(head, named));
        }
        let (mut chunk, mut at, end) = (vec![0; HEAD_BYTES], 0, opened.stat.size.min(MAX_FILE_BYTES as u64));
        while at < end {
            // A character cut by the end of one chunk starts the next, so only a bad one stops progress.
            match opened.file.read_at(&mut chunk, at).map(|count| (count, valid_utf8(&chunk[..count])))? {
                (0, _) => break,
                (_, 0) => return Ok(Some(Self::guess(&crate::sys::read_start(&opened.file, end as usize)?))),
                (_, valid) => at += valid as u64,
            }
        }
        Ok(Some(Self::UTF_8))
    }

    /// The encoding in which to replace all of `old`. A file keeps its own, with its mark, unless another is named.
    pub fn to_write(old: Option<&[u8]>, named: Option<Self>) -> Self {
        let own = old.and_then(|old| Self::of(old, None));
        match (named, own) {
            (None, own) => own.unwrap_or(Self::UTF_8),
            (Some(named), Some(own)) if own.codec == named.codec && own.is_marked => own,
            // UTF-16 with no mark passes for binary, so only a file that is already like that is left so.
            (Some(named), own) => {
                Self { is_marked: named.is_marked || named.is_utf16() && (old.is_none() || own.is_some()), ..named }
            }
        }
    }

    pub fn label(self) -> String {
        [self.codec.name(), if self.codec == UTF_8 && self.is_marked { WITH_BOM } else { "" }].concat()
    }

    /// Whether it is UTF-8, with a mark or without.
    pub fn is_utf8(self) -> bool {
        self.codec == UTF_8
    }

    fn is_utf16(self) -> bool {
        self.codec == UTF_16LE || self.codec == UTF_16BE
    }

    fn bom(self) -> Vec<u8> {
        let mut bom = Vec::new();
        _ = self.append(if self.is_marked { "\u{feff}" } else { "" }, &mut bom);
        bom
    }

    /// The text of a whole file, and whether it has U+FFFD in place of bytes that are not valid.
    pub fn decode(self, bytes: &[u8]) -> (Cow<'_, str>, bool) {
        self.codec.decode_without_bom_handling(&bytes[self.bom().len()..])
    }

    /// The bytes of a whole file, or the first character that this encoding lacks.
    pub fn encode(self, text: &str) -> Result<Vec<u8>, char> {
        let mut bytes = self.bom();
        self.append(text, &mut bytes).map(|()| bytes)
    }

    fn append(self, text: &str, bytes: &mut Vec<u8>) -> Result<(), char> {
        if self.is_utf8() {
            bytes.extend_from_slice(text.as_bytes());
        } else if self.is_utf16() {
            let unit = if self.codec == UTF_16LE { u16::to_le_bytes } else { u16::to_be_bytes };
            bytes.extend(text.encode_utf16().flat_map(unit));
        } else {
            // An encoder writes something else for a character that it lacks, such as `&#8594;`, or `\` for `¥`.
            let encoded = self.codec.encode(text).0;
            let decoded = self.codec.decode_without_bom_handling(&encoded).0;
            if let Some((lacking, _)) = text.chars().zip(decoded.chars()).find(|(meant, got)| meant != got) {
                return Err(lacking);
            }
            bytes.extend_from_slice(&encoded);
        }
        Ok(())
    }

    /// Streams a file as UTF-8, without its byte order mark. What is not valid in a UTF-8 file comes as it is.
    pub fn reader(self, opened: &Opened) -> io::Result<Box<dyn Read + '_>> {
        let (head, read) = (&opened.head[self.bom().len()..], opened.head.len() as u64);
        let raw: Box<dyn Read> = if opened.is_whole() {
            Box::new(head)
        } else {
            (&opened.file).seek(io::SeekFrom::Start(read))?;
            // A file that keeps growing must not keep the call going.
            Box::new(head.chain((&opened.file).take(opened.stat.size - read)))
        };
        Ok(match self.is_utf8() {
            true => raw,
            false => {
                Box::new(DecodeReaderBytesBuilder::new().encoding(Some(self.codec)).bom_sniffing(false).build(raw))
            }
        })
    }
}

/// Replaces parts of a file's text, and copies the bytes of the rest.
///
/// Encoding the whole text again would not do: it loses bytes that are not valid, and Shift_JIS, GBK and Big5 each have
/// characters with two spellings.
pub struct Splicer<'a> {
    encoding: Encoding,
    text: &'a str,
    decoder: Decoder,
    /// The bytes that have not been passed yet, and where they start in `text`.
    rest: &'a [u8],
    position: usize,
    new: Vec<u8>,
}

/// Why a part of a text cannot be replaced.
#[derive(Debug, PartialEq, Eq)]
pub enum SpliceError {
    /// The encoding lacks this character.
    Lacks(char),
    /// The replacement repeats a U+FFFD that stands for bytes which are not valid, and those would be lost.
    LosesBytes,
    /// The encoding is a guess, and in another the part would start in the middle of a character.
    MaySplitCharacter,
}

impl<'a> Splicer<'a> {
    /// `text` is what `encoding` decodes `bytes` to.
    pub fn new(encoding: Encoding, bytes: &'a [u8], text: &'a str) -> Self {
        let (new, decoder) = (encoding.bom(), encoding.codec.new_decoder_without_bom_handling());
        Self { encoding, text, decoder, rest: &bytes[new.len()..], position: 0, new }
    }

    /// Replaces a part of the text that lies after the last one. What the replacement starts and ends with stays as it is.
    pub fn replace(&mut self, part: Range<usize>, replacement: &str) -> Result<(), SpliceError> {
        fn shared(a: impl Iterator<Item = char>, b: impl Iterator<Item = char>) -> usize {
            a.zip(b).take_while(|(a, b)| a == b).map(|(a, _)| a.len_utf8()).sum()
        }
        let old = &self.text[part.clone()];
        let front = shared(old.chars(), replacement.chars());
        let back = shared(old[front..].chars().rev(), replacement[front..].chars().rev());
        let changed = &replacement[front..replacement.len() - back];
        let before = self.pass_to(part.start);
        // A short file in Shift_JIS can pass for Windows-1252, and the second byte of `表` is that of `\`.
        let may_be_pair = matches!((before.last(), self.rest.first()), (Some(0x81..), Some(0x40..0x7f)));
        if may_be_pair && self.encoding.is_guess && self.encoding.codec.is_single_byte() {
            return Err(SpliceError::MaySplitCharacter);
        }
        let kept = self.pass_to(part.start + front);
        [before, kept].iter().for_each(|bytes| self.new.extend_from_slice(bytes));
        let removed = self.pass_to(part.end - back);
        if changed.contains(char::REPLACEMENT_CHARACTER) && self.encoding.codec.decode_without_bom_handling(removed).1 {
            return Err(SpliceError::LosesBytes);
        }
        self.encoding.append(changed, &mut self.new).map_err(SpliceError::Lacks)
    }

    /// The file's new bytes.
    pub fn finish(mut self) -> Vec<u8> {
        self.new.extend_from_slice(self.rest);
        self.new
    }

    /// Moves on to a position in the text, and gives the bytes on the way.
    fn pass_to(&mut self, position: usize) -> &'a [u8] {
        let (mut buffer, mut at) = ([0; 1024], 0);
        while self.position < position && at < self.rest.len() {
            // A byte decodes to at most three, and a few may be pending, so a step of this size cannot go too far.
            let end = self.rest.len().min(at + ((position - self.position).min(buffer.len()) / 8).max(1));
            let (result, read, written) =
                self.decoder.decode_to_utf8_without_replacement(&self.rest[at..end], &mut buffer, false);
            (at, self.position) = (at + read, self.position + written);
            if let DecoderResult::Malformed(_, read_past_it) = result {
                at = at.saturating_sub(read_past_it.into());
                self.position += char::REPLACEMENT_CHARACTER.len_utf8();
                self.decoder = self.encoding.codec.new_decoder_without_bom_handling();
            }
        }
        let passed;
        (passed, self.rest) = self.rest.split_at(at);
        passed
    }
}

/// Whether a file starts as UTF-8 text with no mark does. Its head may end in the middle of a character.
pub fn starts_as_utf8(opened: &Opened) -> bool {
    let head = &opened.head;
    head.len() - valid_utf8(head) < 4 && !has_early_nul(head) && encoding_rs::Encoding::for_bom(head).is_none()
}

fn has_early_nul(bytes: &[u8]) -> bool {
    memchr::memchr(0, &bytes[..bytes.len().min(BINARY_PROBE)]).is_some()
}

fn valid_utf8(bytes: &[u8]) -> usize {
    encoding_rs::Encoding::utf8_valid_up_to(bytes)
}

/// A protected file's bytes, for a person to approve. Those that are not UTF-8 are spelled `\xNN`.
///
/// The programs that obey such a file know nothing of its encoding. Decoding could hide a `|` in a Shift_JIS
/// character, or a whole script in UTF-16.
pub fn undecoded(bytes: &[u8]) -> Cow<'_, str> {
    use std::os::unix::ffi::OsStrExt;
    str::from_utf8(bytes)
        .map_or_else(|_| crate::name::escape(std::ffi::OsStr::from_bytes(bytes).as_ref()).into(), Cow::from)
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
