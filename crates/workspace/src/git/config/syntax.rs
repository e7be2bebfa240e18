//! From a config's text to its settings, and back.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use gix_config::parse::{EventRef, Events};

/// One `key = value`, with quotes and escapes undone. The section and the key are in lower case.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    pub section: String,
    pub subsection: Option<Vec<u8>>,
    pub key: String,
    /// A key that stands alone has no value, which git takes for true.
    pub value: Option<Vec<u8>>,
}

impl Setting {
    /// A setting under a header that has no subsection.
    pub fn new(section: &str, key: &str, value: &[u8]) -> Self {
        Self { section: section.into(), subsection: None, key: key.into(), value: Some(value.into()) }
    }

    /// Git knows a setting by one C string, `section.subsection.key`. So a NUL cuts it short, and its parts are told by
    /// the first and last dots, whatever the header looked like.
    fn named(name: &[u8], value: Option<&[u8]>) -> Option<Self> {
        let before_nul = |bytes: &[u8]| bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())].to_vec();
        let name = before_nul(name);
        let (first, last) = (memchr::memchr(b'.', &name)?, memchr::memrchr(b'.', &name)?);
        Some(Self {
            section: String::from_utf8_lossy(&name[..first]).into(),
            subsection: name.get(first + 1..last).map(<[u8]>::to_vec),
            key: String::from_utf8_lossy(&name[last + 1..]).into(),
            value: value.map(before_nul),
        })
    }

    /// Its name as `git config --list` gives it.
    pub fn name(&self) -> Vec<u8> {
        let parts = [Some(self.section.as_bytes()), self.subsection.as_deref(), Some(self.key.as_bytes())];
        Vec::from_iter(parts.into_iter().flatten()).join(&b'.')
    }

    /// Whether it has this section and key, in any subsection.
    pub fn is(&self, section: &str, key: &str) -> bool {
        self.section == section && self.key == key
    }

    /// Whether it includes another file. Any condition on that is ignored, since it may come to hold later.
    pub fn is_include(&self) -> bool {
        self.is("include", "path") || self.is("includeif", "path")
    }

    /// Its value, as a path.
    pub fn path(&self) -> &Path {
        OsStr::from_bytes(self.value.as_deref().unwrap_or_default()).as_ref()
    }

    /// The header of its section, as git writes it.
    pub(super) fn header(&self) -> Vec<u8> {
        let subsection = self.subsection.as_ref().map(|name| [&b" "[..], &quoted(name)].concat());
        [b"[", self.section.as_bytes(), &subsection.unwrap_or_default(), b"]"].concat()
    }
}

/// The settings in a text, without those of the files that it includes. Nothing, if its syntax is not valid.
pub fn parse(text: &[u8]) -> Option<Vec<Setting>> {
    // To git, a carriage return that does not end a line is a blank. Gix refuses one anywhere but in a value.
    let with_blanks = || {
        let is_lone = |at: usize| text[at] == b'\r' && text.get(at + 1) != Some(&b'\n');
        Vec::from_iter((0..text.len()).map(|at| if is_lone(at) { b' ' } else { text[at] }))
    };
    let events = Events::from_bytes(text, None).or_else(|_| Events::from_bytes(&with_blanks(), None)).ok()?;
    let (mut settings, mut header, mut name, mut value) = (Vec::new(), Vec::new(), Vec::new(), None);
    // Git ignores the keys that come before the first section.
    for event in events.sections().flat_map(|section| section.iter()) {
        match event {
            EventRef::SectionHeader { name, separator, subsection_name } => {
                header = [&name.to_ascii_lowercase()[..], b"."].concat();
                header.extend(subsection_name.iter().flat_map(|name| name.iter().chain(b".")));
                // Only a subsection in quotes keeps its case.
                if separator.is_some_and(|separator| separator == ".") {
                    header.make_ascii_lowercase();
                }
            }
            EventRef::SectionValueName(key) => {
                (name, value) = ([&header[..], &key.to_ascii_lowercase()].concat(), None)
            }
            EventRef::KeyValueSeparator => value = Some(Vec::new()),
            EventRef::ValueNotDone(part) => value.iter_mut().for_each(|value| value.extend_from_slice(part)),
            EventRef::Value(part) | EventRef::ValueDone(part) => {
                let value =
                    value.take().map(|start| gix_config::value::normalize(&[&start[..], part].concat()).to_vec());
                settings.extend(Setting::named(&name, value.as_deref()));
            }
            EventRef::Comment { .. } | EventRef::Newline(_) | EventRef::Whitespace(_) => {}
        }
    }
    Some(settings)
}

/// The text of a config that has just these settings.
pub fn render<'a>(settings: impl IntoIterator<Item = &'a Setting>) -> Vec<u8> {
    let (mut text, mut header) = (Vec::new(), Vec::new());
    for setting in settings {
        if header != setting.header() {
            header = setting.header();
            text.extend([&header[..], b"\n"].concat());
        }
        let value = setting.value.as_ref().map(|value| [&b" = "[..], &quoted(value)].concat());
        text.extend([b"\t", setting.key.as_bytes(), &value.unwrap_or_default(), b"\n"].concat());
    }
    text
}

pub(super) fn quoted(text: &[u8]) -> Vec<u8> {
    let escaped = text.iter().flat_map(|byte| match byte {
        b'\\' => br"\\",
        b'"' => br#"\""#,
        b'\n' => br"\n",
        _ => std::slice::from_ref(byte),
    });
    b"\"".iter().chain(escaped).chain(b"\"").copied().collect()
}
