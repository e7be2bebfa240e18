//! The directories that Palier provides to a session's commands.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use palier_sandbox::{Isolation, Step};

use crate::plan::is_plain;
use crate::{Error, Result, Spec, SupportFile};

/// The file in a workspace's lasting directory that lists the links in the commands' home.
pub const LINKS_RECORD: &str = "links";

/// Makes them. Gives a lock that tells other launchers that the session's are in use, and the open [`LINKS_RECORD`].
pub fn make(spec: &Spec) -> Result<(File, File)> {
    let private = |recursive| {
        let mut builder = DirBuilder::new();
        builder.mode(0o700).recursive(recursive);
        builder
    };
    for dir in [spec.places.home(), spec.places.support()] {
        private(true).create(&dir).step_on("make", &dir)?;
    }
    if spec.isolation == Isolation::LandlockOnly {
        // It lies in a directory that all users share, so it must be new, or left by a dead launcher of this session.
        let tmp = &spec.places.tmp;
        let is_ours = |found: fs::Metadata| found.is_dir() && found.uid() == rustix::process::geteuid().as_raw();
        if !tmp.symlink_metadata().is_ok_and(is_ours) {
            private(false).create(tmp).step_on("make", tmp)?;
        }
    }
    let (in_use, links) = (File::open(&spec.places.session)?, spec.places.lasting.join(LINKS_RECORD));
    in_use.lock_shared()?;
    Ok((in_use, File::options().read(true).append(true).create(true).open(&links).step_on("open", &links)?))
}

/// Removes what [`make`] made for the session alone.
pub fn remove(spec: &Spec) {
    remove_tree(&spec.places.session);
    if spec.isolation == Isolation::LandlockOnly {
        remove_tree(&spec.places.tmp);
    }
}

/// Removes the directories of other sessions whose launchers were killed outright, or lost to a power cut.
pub fn remove_abandoned(spec: &Spec) {
    /// A launcher takes a moment to lock the directory that it has just made.
    const NEW: Duration = Duration::from_secs(60);
    let sessions = spec.places.session.parent().into_iter().flat_map(fs::read_dir).flatten().flatten();
    let is_old = |dir: &fs::DirEntry| {
        dir.metadata().and_then(|dir| dir.modified()).is_ok_and(|at| at.elapsed().is_ok_and(|age| age > NEW))
    };
    for dir in sessions.filter(is_old).map(|dir| dir.path()) {
        if File::open(&dir).is_ok_and(|in_use| in_use.try_lock().is_ok()) {
            remove_tree(&dir);
        }
    }
}

/// Removes a directory in which no command is running any more. Go's module cache, for one, has directories that even
/// their owner cannot write.
pub fn remove_tree(top: &Path) {
    if fs::remove_dir_all(top).is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied) {
        let mut pending = vec![top.to_owned()];
        while let Some(dir) = pending.pop() {
            let _ = fs::set_permissions(&dir, Permissions::from_mode(0o700));
            let entries = fs::read_dir(&dir).into_iter().flatten().flatten();
            pending.extend(
                entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()),
            );
        }
        let _ = fs::remove_dir_all(top);
    }
}

/// Writes files into the support directory. Each appears whole, since a running command may be reading it.
pub fn write_support(spec: &Spec, files: &[SupportFile]) -> Result<()> {
    let (support, draft) = (spec.places.support(), spec.places.session.join("draft"));
    for file in files {
        if !is_plain(&file.name) {
            return Err(Error::other(format!("{:?} is not in the support directory", file.name)));
        }
        let path = support.join(&file.name);
        fs::create_dir_all(path.parent().unwrap_or(&support))?;
        fs::write(&draft, &file.bytes)?;
        fs::set_permissions(&draft, Permissions::from_mode(if file.executable { 0o700 } else { 0o600 }))?;
        fs::rename(&draft, &path).step_on("write", &path)?;
    }
    Ok(())
}
