//! Noticing that a workspace or a granted directory is no longer what its path names.
//!
//! Kernel rules and mounts stay with a directory when it is moved, while masks and checkpoints go by its path. Once the
//! two disagree, secrets would show and changes would go unrecorded. So whatever relies on both checks here first.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use palier_sandbox::remote_file_system_of;
use palier_workers::mounts::{self, Mount};
use palier_workspace::WorkspaceSpec;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, fstat, openat2};
use rustix::io::Errno;

use crate::sync::lock;
use crate::task::unblock;

/// How soon a command that is running is ended. No event tells that a directory further up has moved.
const INTERVAL: Duration = Duration::from_millis(200);

/// Some directories, as they were when this was made.
#[derive(Clone)]
pub struct Directories {
    dirs: Arc<[Directory]>,
    /// The whole mount table of that time.
    mounts: Arc<[Mount]>,
    has_remote: bool,
}

struct Directory {
    path: PathBuf,
    /// What a message calls it.
    role: &'static str,
    /// While this is open, no new directory can be given the same inode number.
    handle: OwnedFd,
    inode: (u64, u64),
}

impl Directories {
    /// The workspace, git's directory if that lies elsewhere, and the granted directories.
    ///
    /// A grant that another one covers is left out, so commands may replace it. So is a single file, which editors replace.
    pub fn open(spec: &WorkspaceSpec, git_dir: Option<&Path>) -> io::Result<Self> {
        let mounts = mount_table()?;
        let unusable = |errno| io::Error::other(format!("cannot open the workspace {:?}: {errno}", spec.path));
        let mut dirs = vec![Directory::open(&spec.path, "the workspace").map_err(unusable)?];
        let writable = Vec::from_iter(spec.write.iter().chain(spec.writable.then_some(&spec.path)));
        let readable = Vec::from_iter(spec.read.iter().chain(&spec.write).chain([&spec.path]));
        let is_top = |path: &Path, all: &[&PathBuf]| !all.iter().any(|top| path != *top && path.starts_with(top));
        let written = spec.write.iter().filter(|path| is_top(path, &writable));
        let grants = written.chain(spec.read.iter().filter(|path| is_top(path, &readable)));
        let git_dir = git_dir.filter(|dir| !dir.starts_with(&spec.path)).map(|dir| (dir, "git's directory"));
        for (path, role) in git_dir.into_iter().chain(grants.map(|path| (path.as_path(), "the granted directory"))) {
            match Directory::open(path, role) {
                Err(Errno::NOTDIR | Errno::NOENT) => {}
                opened => dirs.push(opened?),
            }
        }
        let has_remote = dirs.iter().any(|dir| remote_file_system_of(&dir.handle) != Ok(None));
        Ok(Self { dirs: dirs.into(), mounts, has_remote })
    }

    /// Fails unless each path still names its directory, with the same file systems mounted in it.
    pub fn check_now(&self) -> io::Result<()> {
        let mounts = mount_table()?;
        for Directory { path, role, inode, .. } in self.dirs.iter() {
            let is_inside = |mount: &&Mount| mount.point.starts_with(path);
            let why = match Directory::open(path, role) {
                Err(errno) if ![Errno::NOENT, Errno::NOTDIR, Errno::LOOP].contains(&errno) => {
                    format!("{role} {path:?} cannot be reached: {errno}")
                }
                Ok(now) if now.inode == *inode => {
                    let [before, after] = [&self.mounts, &mounts].map(|table| table.iter().filter(is_inside));
                    if Arc::ptr_eq(&self.mounts, &mounts) || before.eq(after) {
                        continue;
                    }
                    format!("a file system has been mounted or unmounted in {role} {path:?}. Open a new session")
                }
                _ => {
                    format!("{role} {path:?} has been moved, deleted or replaced. Move it back, or open a new session")
                }
            };
            return Err(io::Error::other(why));
        }
        Ok(())
    }

    /// The same, on another thread if a server could keep it waiting.
    pub async fn check(&self) -> io::Result<()> {
        let Some(copy) = self.has_remote.then(|| self.clone()) else { return self.check_now() };
        unblock(move || copy.check_now()).await
    }

    /// Waits until a check fails, and gives its error.
    pub async fn moved(&self) -> io::Error {
        loop {
            tokio::time::sleep(INTERVAL).await;
            if let Err(error) = self.check().await {
                return error;
            }
        }
    }
}

impl Directory {
    /// No link is followed: one that is left where a directory was leads to it, but workers do not go that way.
    fn open(path: &Path, role: &'static str) -> rustix::io::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let handle = openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
        let found = fstat(&handle)?;
        Ok(Self { path: path.to_owned(), role, handle, inode: (found.st_dev, found.st_ino) })
    }
}

/// What is mounted now. It is read again only when the kernel says that it has changed.
fn mount_table() -> io::Result<Arc<[Mount]>> {
    const PATH: &str = "/proc/self/mountinfo";
    static LAST: Mutex<Option<(File, Arc<[Mount]>)>> = Mutex::new(None);
    let mut last = lock(&LAST);
    last.take_if(|(file, _)| poll(&mut [PollFd::new(file, PollFlags::PRI)], Some(&Timespec::default())) != Ok(0));
    let (_, table) = match &mut *last {
        Some(known) => known,
        // Opened before it is read, so that no change falls in between.
        None => last.insert((File::open(PATH)?, mounts::parse(&std::fs::read(PATH)?).into())),
    };
    Ok(Arc::clone(table))
}
