//! The directories that Palier provides to a session's commands.

use std::fs::{self, DirBuilder, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::time::{Duration, SystemTime};

use palier_sandbox::Step;

use crate::plan::is_plain;
use crate::{Error, Result, Spec, SupportFile, remove_tree};

/// The file in a workspace's lasting directory that lists the links in the commands' home.
pub const LINKS_RECORD: &str = "links";
/// The file there that holds the workspace's path.
pub const WORKSPACE_RECORD: &str = "workspace";

/// Makes them. Gives the locks that say that they are in use, and the open [`LINKS_RECORD`].
pub fn make(spec: &Spec) -> Result<([File; 2], File)> {
    let private = |recursive| {
        let mut builder = DirBuilder::new();
        builder.mode(0o700).recursive(recursive);
        builder
    };
    // Locked before anything is made in it, since it is emptied when it has gone unused.
    private(true).create(&spec.places.lasting).step_on("make", &spec.places.lasting)?;
    let (lasting, name) = (File::open(&spec.places.lasting)?, spec.places.lasting.join(WORKSPACE_RECORD));
    lasting.lock_shared()?;
    lasting.set_modified(SystemTime::now())?;
    if !name.metadata().is_ok_and(|file| file.len() > 0) {
        fs::write(&name, spec.workspace.path.as_os_str().as_bytes()).step_on("write", &name)?;
    }
    for dir in [spec.places.home(), spec.places.support()].into_iter().chain(spec.places.packages()) {
        private(true).create(&dir).step_on("make", &dir)?;
    }
    for tmp in spec.scratch_dirs() {
        // It lies in a directory that all users share, so it must be new, or left by a dead launcher of this session.
        let is_ours = |found: fs::Metadata| found.is_dir() && found.uid() == rustix::process::geteuid().as_raw();
        if !tmp.symlink_metadata().is_ok_and(is_ours) {
            private(false).create(tmp).step_on("make", tmp)?;
        }
    }
    let in_use = File::open(&spec.places.session)?;
    in_use.lock_shared()?;
    // The first is made even for a wrapped program, since a directory without one is taken for that of an older Palier.
    let [_, links] = [&spec.places.lasting, &spec.places.home_holder].map(|dir| {
        let path = dir.join(LINKS_RECORD);
        File::options().read(true).append(true).create(true).open(&path).step_on("open", &path)
    });
    Ok(([in_use, lasting], links?))
}

/// Removes what [`make`] made for the session alone.
pub fn remove(spec: &Spec) {
    // A session can last for weeks, and the time that counts is its end.
    let _ = File::open(&spec.places.lasting).and_then(|dir| dir.set_modified(SystemTime::now()));
    remove_tree(&spec.places.session);
    spec.scratch_dirs().for_each(|dir| remove_tree(dir));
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
