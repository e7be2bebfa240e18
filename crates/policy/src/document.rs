//! Reads a TOML file into values that know their line.
//!
//! The file may be hostile. Reading it never blocks, its size is bounded, and no error repeats one of its lines.

use std::fmt::Display;
use std::fs::{File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path};
use std::time::Duration;

use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;
use serde::{Deserialize, Serialize};
use toml::de::{DeTable, DeValue};

use crate::{spelling, units};

/// The largest profile or config file. It leaves room for a system prompt of some fifty thousand tokens.
pub const MAX_FILE_BYTES: usize = 256 << 10;
/// The most entries in a list, and the longest entry: each may be compiled, and matched on every call.
const MAX_ENTRIES: usize = 1024;
const MAX_ENTRY_BYTES: usize = 1024;

/// Why a profile or the config was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{file}{}: {cause}", line.map(|line| format!(":{line}")).unwrap_or_default())]
pub struct FileError {
    /// The file's path, or a label for text that has none.
    pub file: String,
    /// The line at fault, from 1, if one is.
    pub line: Option<u32>,
    /// What is wrong, and how to mend it.
    pub cause: String,
}

impl FileError {
    pub(crate) fn whole(file: impl Display, cause: impl Display) -> Self {
        Self { file: file.to_string(), line: None, cause: cause.to_string() }
    }
}

/// A value and the line that set it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Located<T> {
    /// The value.
    pub value: T,
    /// Its line, from 1.
    pub line: u32,
}

/// Reads a file of the operator's, who may keep it behind a symbolic link.
pub(crate) fn read(path: &Path) -> io::Result<Vec<u8>> {
    read_bounded(OpenOptions::new().read(true).custom_flags((OFlag::O_NONBLOCK | OFlag::O_NOCTTY).bits()).open(path)?)
}

/// Reads a file that an agent may have planted, following no symbolic link below `root`.
pub(crate) fn read_beneath(root: &Path, relative: &Path) -> io::Result<Vec<u8>> {
    let flags = OFlag::O_PATH | OFlag::O_CLOEXEC;
    let mut at = OpenOptions::new().read(true).custom_flags(flags.bits()).open(root)?;
    let mut steps = relative.components().peekable();
    while let Some(step) = steps.next() {
        let Component::Normal(name) = step else {
            return Err(io::Error::other("its path leads out of its directory"));
        };
        let next = File::from(openat(&at, name, flags | OFlag::O_NOFOLLOW, Mode::empty())?);
        if next.metadata()?.is_symlink() {
            return Err(io::Error::other("it is reached by a symbolic link, which only the operator's files may be"));
        }
        if steps.peek().is_none() && next.metadata()?.is_file() {
            let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
            return read_bounded(File::from(openat(&at, name, flags, Mode::empty())?));
        }
        at = next;
    }
    Err(io::Error::other("it is not a regular file"))
}

fn read_bounded(file: File) -> io::Result<Vec<u8>> {
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    // One byte too many is enough for `Document::decode` to refuse the file.
    file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The decoded text of a file.
pub(crate) struct Document {
    file: String,
    text: String,
    newlines: Vec<usize>,
}

impl Document {
    /// Takes UTF-8, or UTF-16 with a byte order mark, with either kind of line ending.
    pub fn decode(file: impl Display, bytes: &[u8]) -> Result<Self, FileError> {
        if bytes.len() > MAX_FILE_BYTES {
            return Err(FileError::whole(file, format!("it is over the limit of {} KiB", MAX_FILE_BYTES >> 10)));
        }
        let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| match bytes.as_chunks() {
            (pairs, []) => char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>().ok(),
            _ => None,
        };
        let text = match bytes {
            [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
            [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
            [0xEF, 0xBB, 0xBF, rest @ ..] | rest => String::from_utf8(rest.to_vec()).ok(),
        };
        let text = text.ok_or_else(|| FileError::whole(&file, "it is not valid text: save it as UTF-8"))?;
        let text = text.replace("\r\n", "\n");
        let newlines = text.match_indices('\n').map(|(offset, _)| offset).collect();
        Ok(Self { file: file.to_string(), text, newlines })
    }

    pub fn into_text(self) -> String {
        self.text
    }

    /// Parses the text, and hands its top-level keys to `visit`.
    pub fn parse<T>(&self, visit: impl FnOnce(Vec<Item<'_>>) -> Result<T, FileError>) -> Result<T, FileError> {
        let table = DeTable::parse(&self.text).map_err(|error| FileError {
            file: self.file.clone(),
            line: error.span().map(|span| self.line_at(span.start)),
            // Not the error's `Display`, which quotes the line.
            cause: format!("not valid TOML: {}", error.message()),
        })?;
        visit(self.items("", table.get_ref()))
    }

    fn line_at(&self, offset: usize) -> u32 {
        self.newlines.partition_point(|newline| *newline < offset) as u32 + 1
    }

    fn items<'a>(&'a self, prefix: &str, table: &'a DeTable<'a>) -> Vec<Item<'a>> {
        let mut items: Vec<_> = table
            .iter()
            .map(|(key, value)| Item {
                document: self,
                key: key.get_ref(),
                path: format!("{prefix}{}", key.get_ref().escape_debug().take(64).collect::<String>()),
                line: self.line_at(key.span().start),
                value: value.get_ref(),
            })
            .collect();
        items.sort_by_key(|item| item.line);
        items
    }
}

/// One key and its value.
pub(crate) struct Item<'a> {
    document: &'a Document,
    pub key: &'a str,
    /// The key with its tables, such as `palier.hosts`, fit to be printed.
    pub path: String,
    pub line: u32,
    value: &'a DeValue<'a>,
}

impl<'a> Item<'a> {
    pub fn file(&self) -> &str {
        &self.document.file
    }

    pub fn error(&self, cause: impl Display) -> FileError {
        self.error_at(self.line, cause)
    }

    fn error_at(&self, line: u32, cause: impl Display) -> FileError {
        FileError { file: self.file().to_owned(), line: Some(line), cause: format!("`{}` {cause}", self.path) }
    }

    /// The error for a key that is not one of `known`.
    pub fn unknown(&self, known: &[&str]) -> FileError {
        match spelling::nearest(self.key, known.iter().copied()) {
            Some(meant) => self.error(format!("is not a known key. Did you mean `{meant}`?")),
            None => self.error(format!("is not a known key. The keys here are: {}", known.join(", "))),
        }
    }

    pub fn located<T>(&self, value: T) -> Located<T> {
        Located { value, line: self.line }
    }

    pub fn is_table(&self) -> bool {
        self.value.is_table()
    }

    pub fn table(&self) -> Result<Vec<Item<'a>>, FileError> {
        let table = self.value.as_table().ok_or_else(|| self.error("must be a table"))?;
        Ok(self.document.items(&format!("{}.", self.path), table))
    }

    /// The keys of this table, or of each table in this array. Any other value has none.
    pub fn children(&self) -> Vec<Item<'a>> {
        let elements = self.value.as_array().into_iter().flat_map(|array| array.iter().map(|each| each.get_ref()));
        let tables = elements.chain([self.value]).filter_map(DeValue::as_table);
        tables.flat_map(|table| self.document.items(&format!("{}.", self.path), table)).collect()
    }

    /// Every string in this value, at any depth, in the order of the file.
    pub fn texts(&self) -> Vec<&'a str> {
        let elements = self.value.as_array().into_iter().flat_map(|array| array.iter().map(|each| each.get_ref()));
        let own = elements.chain([self.value]).filter_map(DeValue::as_str);
        own.chain(self.children().iter().flat_map(Self::texts)).collect()
    }

    pub fn string(&self) -> Result<&'a str, FileError> {
        self.value.as_str().ok_or_else(|| self.error("must be a string, in quotes"))
    }

    pub fn boolean(&self) -> Result<bool, FileError> {
        self.value.as_bool().ok_or_else(|| self.error("must be true or false, without quotes"))
    }

    /// One of a few words, whatever its letter case and the spaces around it.
    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T, FileError> {
        let word = self.value.as_str().map(str::trim);
        let found = choices.iter().find(|(name, _)| word.is_some_and(|word| word.eq_ignore_ascii_case(name)));
        found.map(|(_, value)| *value).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| format!("{name:?}")).collect();
            let not = word.map(|word| format!(", not {}", spelling::quoted(word))).unwrap_or_default();
            self.error(format!("must be one of {}{not}", names.join(", ")))
        })
    }

    /// A whole number, `least` or more.
    pub fn number<T: TryFrom<u64>>(&self, least: u64) -> Result<T, FileError> {
        self.value
            .as_integer()
            .and_then(|integer| u64::from_str_radix(integer.as_str(), integer.radix()).ok())
            .filter(|number| *number >= least)
            .and_then(|number| T::try_from(number).ok())
            .ok_or_else(|| self.error(format!("must be a whole number, {least} or more, and not huge")))
    }

    pub fn ports(&self) -> Result<Vec<u16>, FileError> {
        let port =
            |value: &DeValue<'_>| value.as_integer().and_then(|it| u16::from_str_radix(it.as_str(), it.radix()).ok());
        let list = self.value.as_array().filter(|list| list.len() <= MAX_ENTRIES);
        let ports = list.and_then(|list| list.iter().map(|it| port(it.get_ref()).filter(|port| *port > 0)).collect());
        ports.ok_or_else(|| self.error("must be a list of port numbers from 1 to 65535, such as [3000, 5173]"))
    }

    pub fn size(&self) -> Result<u64, FileError> {
        let bytes = self.value.as_str().map_or_else(|| self.number(1).ok(), units::bytes);
        bytes.ok_or_else(|| self.error("must be a size above zero, such as \"2GiB\", \"512M\" or a number of bytes"))
    }

    pub fn duration(&self) -> Result<Duration, FileError> {
        let milliseconds = match self.value {
            DeValue::String(text) => units::milliseconds(text),
            DeValue::Float(seconds) => units::milliseconds(seconds.as_str()),
            _ => self.number::<u32>(1).ok().map(|seconds| u64::from(seconds) * 1000),
        };
        // Bounded, so that adding it to a clock cannot overflow.
        let duration = milliseconds.map(Duration::from_millis).filter(|time| time.as_secs() <= u32::MAX.into());
        duration.ok_or_else(|| self.error("must be a time above zero, such as \"10m\", \"1h\" or a number of seconds"))
    }

    /// A list of strings, each trimmed and then checked by `parse`, whose error completes "`key` has "entry", ...".
    pub fn list<T>(&self, parse: impl Fn(&str) -> Result<T, String>) -> Result<Vec<Located<T>>, FileError> {
        const SHAPE: &str = "must be a list of strings, such as [\"a\", \"b\"]";
        let array = self.value.as_array().ok_or_else(|| self.error(SHAPE))?;
        if array.len() > MAX_ENTRIES {
            return Err(self.error(format!("is over the limit of {MAX_ENTRIES} entries")));
        }
        let entries = array.iter().map(|entry| {
            let line = self.document.line_at(entry.span().start);
            let text = entry.get_ref().as_str().ok_or_else(|| self.error_at(line, SHAPE))?.trim();
            let value = match text.len() {
                0 => Err("which is empty".to_owned()),
                1..=MAX_ENTRY_BYTES if text.contains('\0') => Err("which holds a NUL".to_owned()),
                1..=MAX_ENTRY_BYTES => parse(text),
                _ => Err(format!("which is over the limit of {MAX_ENTRY_BYTES} bytes")),
            };
            let value = value.map_err(|why| self.error_at(line, format!("has {}, {why}", spelling::quoted(text))))?;
            Ok(Located { value, line })
        });
        entries.collect()
    }

    pub fn strings(&self) -> Result<Vec<Located<String>>, FileError> {
        self.list(|text| Ok(text.to_owned()))
    }
}

/// Drops the lines.
pub(crate) fn values<T>(list: Vec<Located<T>>) -> Vec<T> {
    list.into_iter().map(|entry| entry.value).collect()
}
