//! Reads and replaces the user's files.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use palier_policy::MAX_FILE_BYTES;
use toml_edit::DocumentMut;

use crate::Error;

/// A file to write, with its new content.
pub struct File {
    pub path: PathBuf,
    /// What it is, in a few words.
    pub role: &'static str,
    pub(crate) content: Vec<u8>,
    /// The permissions of the file that it was copied from. With none, only its owner can read it.
    pub(crate) permissions: Option<Permissions>,
}

impl File {
    /// Whether writing it would change nothing.
    pub fn is_current(&self) -> bool {
        read(&self.path).is_ok_and(|found| found.is_some_and(|bytes| bytes == self.content))
    }

    pub(crate) fn write(&self) -> Result<(), Error> {
        self.replace().map_err(|cause| Error::File { action: "write", path: self.path.clone(), cause })
    }

    fn replace(&self) -> io::Result<()> {
        // Replace a link's target and not the link, which may lead into the user's dotfiles.
        let path = if self.path.is_symlink() { self.path.canonicalize()? } else { self.path.clone() };
        let dir = path.parent().ok_or(ErrorKind::InvalidInput)?;
        fs::create_dir_all(dir)?;
        let mut new = tempfile::NamedTempFile::new_in(dir)?;
        new.write_all(&self.content)?;
        if let Some(permissions) = &self.permissions {
            new.as_file().set_permissions(permissions.clone())?;
        }
        new.as_file().sync_all()?;
        new.persist(&path)?;
        // The copy of an original must be on the disk before that original is replaced.
        fs::File::open(dir)?.sync_all()
    }
}

/// The content of a file, unless there is none.
pub fn read(path: &Path) -> Result<Option<Vec<u8>>, Error> {
    let read = match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => return Ok(None),
        Ok(about) if !about.is_file() => Err(io::Error::other("it is not a regular file")),
        // Vibe's file holds a profile's prompt, with escapes, and a little more.
        Ok(about) if about.len() > 4 * MAX_FILE_BYTES as u64 => Err(io::Error::other("it is too large for an agent")),
        found => found.and_then(|_| fs::read(path)),
    };
    read.map(Some).map_err(|cause| Error::File { action: "read", path: path.to_owned(), cause })
}

/// A TOML file, as it will be written back.
pub struct Toml {
    /// The comments at its top, which stay there whatever becomes of its first key.
    pub heading: String,
    pub body: DocumentMut,
    crlf: bool,
}

impl Toml {
    pub fn parse(path: &Path, bytes: &[u8]) -> Result<Self, Error> {
        let (text, _, is_damaged) = encoding_rs::UTF_8.decode(bytes);
        if is_damaged {
            return Err(Error::Refused(format!("{}: it is not valid text: save it as UTF-8", path.display())));
        }
        let (crlf, text) = (text.contains("\r\n"), text.replace("\r\n", "\n"));
        let is_heading = |line: &&str| line.ends_with('\n') && (line.trim().is_empty() || line.starts_with('#'));
        let heading: String = text.split_inclusive('\n').take_while(is_heading).collect();
        let body = text[heading.len()..].parse().map_err(|error: toml_edit::TomlError| {
            let line = text[..heading.len() + error.span().map_or(0, |span| span.start)].matches('\n').count() + 1;
            Error::Refused(format!("{}:{line}: not valid TOML: {}", path.display(), error.message()))
        })?;
        Ok(Self { heading, body, crlf })
    }

    pub fn text(&self) -> String {
        format!("{}{}", self.heading, self.body)
    }

    /// With the line endings that it had, and no byte order mark, which Vibe would refuse.
    pub fn bytes(&self) -> Vec<u8> {
        if self.crlf { self.text().replace('\n', "\r\n") } else { self.text() }.into_bytes()
    }
}
