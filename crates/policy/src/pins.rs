//! The files that the operator has vouched for, each by its path and the hash of its content.
//!
//! A pin is a file of its own, named for the profile's path. So pinning needs no lock, a new pin replaces the old one,
//! and a damaged pin can only fail to match.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::dirs::Dirs;
use crate::document;

pub(crate) struct Pins(PathBuf);

impl Pins {
    pub fn new(dirs: &Dirs) -> Self {
        Self(dirs.config.join("trusted"))
    }

    pub fn holds(&self, profile: &Path, content: blake3::Hash) -> bool {
        document::read(&self.file(profile)).is_ok_and(|pin| pin == record(profile, content))
    }

    pub fn add(&self, profile: &Path, content: blake3::Hash) -> io::Result<()> {
        std::fs::create_dir_all(&self.0)?;
        let mut pin = tempfile::NamedTempFile::new_in(&self.0)?;
        pin.write_all(&record(profile, content))?;
        pin.persist(self.file(profile))?;
        Ok(())
    }

    fn file(&self, profile: &Path) -> PathBuf {
        self.0.join(&blake3::hash(profile.as_os_str().as_bytes()).to_hex()[..32])
    }
}

/// The line that `b3sum` would print.
fn record(profile: &Path, content: blake3::Hash) -> Vec<u8> {
    [content.to_hex().as_bytes(), b"  ", profile.as_os_str().as_bytes(), b"\n"].concat()
}
