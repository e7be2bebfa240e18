//! Mounting one command's masks. Landlock cannot deny a path beneath an allowed one, so mounts do.

use std::io::ErrorKind;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use palier_sandbox::mount::{self, Mount, Writes};
use palier_sandbox::open_exact;

use crate::{Exposure, Masks, Reach, Result, Spec};

/// In the support directory: what a hidden file is covered with.
pub const FILE_COVER: &str = "hidden-file";
/// In the support directory: what a hidden directory is covered with.
pub const DIR_COVER: &str = "hidden-directory";

/// Makes the file and the directory that masks mount over what they hide.
pub fn make_covers(spec: &Spec, text: &str) -> Result<()> {
    std::fs::write(spec.places.support().join(FILE_COVER), text)?;
    Ok(std::fs::create_dir_all(spec.places.support().join(DIR_COVER))?)
}

/// Mounts `masks` in the caller's own mount namespace, over the `mounts` that it has.
pub fn apply<'a>(spec: &Spec, masks: &Masks, mounts: impl Iterator<Item = &'a Exposure>) -> Result<()> {
    let file_cover = open_exact(&spec.places.support().join(FILE_COVER))?;
    let dir_cover = open_exact(&spec.places.support().join(DIR_COVER))?;
    for writable in mounts.filter(|mount| mount.reach == Reach::Write) {
        pin(&writable.path, masks, &dir_cover)?;
    }
    for path in &masks.read_only {
        if let Some(target) = mount::locate_if_present(path)? {
            Mount::bind_open(target.as_fd(), Writes::Refused)?.cover(target.as_fd())?;
        }
    }
    for path in &masks.hidden {
        if let Some(target) = mount::locate_if_present(path)? {
            let cover = if mount::is_dir(target.as_fd())? { &dir_cover } else { &file_cover };
            Mount::bind_open(cover.as_fd(), Writes::Refused)?.cover(target.as_fd())?;
        }
    }
    Ok(())
}

/// Keeps the pinned directories beneath `top` from being renamed.
///
/// The kernel refuses to rename a directory that is a mount point in any view of it. Mounting on it in the view that
/// commands use would make every rename across it fail with EXDEV. So the pins go on this view, and a second one,
/// taken before them, covers it.
fn pin(top: &Path, masks: &Masks, cover: &OwnedFd) -> Result<()> {
    // Deepest first, since each pin hides what is beneath it.
    let mut pins = masks.pinned.iter().rev().filter(|path| path.starts_with(top) && *path != top).peekable();
    if pins.peek().is_none() {
        return Ok(());
    }
    let first_view = open_exact(top)?;
    let second_view = Mount::bind_open(first_view.as_fd(), Writes::Allowed)?;
    for path in pins {
        match open_exact(path) {
            Ok(target) => Mount::bind_open(cover.as_fd(), Writes::Refused)?.cover(target.as_fd())?,
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(second_view.cover(first_view.as_fd())?)
}
