//! The commands' temporary directory and home, as a call spells them.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use palier_types::name::{self, Anchor};
use rustix::fs::{Mode, OFlags, openat};

use super::Shell;
use crate::task::unblock;

impl Shell {
    /// The real path of a directory that may start with `~` or `$TMPDIR`, or lie in a `/tmp` that is emulated.
    pub fn locate(&self, typed: &str) -> PathBuf {
        let anchors = self.anchors();
        let anchored = name::anchor(typed).and_then(|(anchor, rest)| {
            let dir = if anchor == Anchor::Home { anchors.home } else { anchors.tmp }?;
            Some(name::escape(&dir) + rest)
        });
        let (path, files) = (name::unescape(anchored.as_deref().unwrap_or(typed)), self.files());
        let places = self.exposed().iter().map(|exposure| &exposure.path).chain([&files.tmp, &files.home]);
        let is_real =
            places.chain([&self.spec.workspace.path, &self.spec.spelling]).any(|place| path.starts_with(place));
        let in_tmp = files.aliases.iter().find_map(|alias| path.strip_prefix(alias).ok()).filter(|_| !is_real);
        in_tmp.map_or_else(|| path.clone(), |rest| files.tmp.join(rest))
    }

    /// Makes a file in the temporary directory, and gives the path by which tools and commands find it.
    pub async fn save_output(&self, name: &str, text: String) -> io::Result<String> {
        let (handles, own_name) = (self.scratch.get(), name.to_owned());
        unblock(move || {
            // Commands can put anything under that name, and none of it is opened.
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            File::from(openat(handles.tmp(), own_name, flags, Mode::RUSR | Mode::WUSR)?).write_all(text.as_bytes())
        })
        .await?;
        let dir: &Path = self.files().aliases.first().unwrap_or(&self.files().tmp);
        Ok(name::escape(&dir.join(name)))
    }
}
