//! The runtime directory and the two sockets in it.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::os::unix::net::UnixListener as StdListener;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use palier_api::Socket;
use palier_policy::Dirs;
use tokio::net::{UnixListener, UnixStream};
use tokio_stream::wrappers::UnixListenerStream;
use tokio_stream::{Stream, StreamExt};

use crate::error::Error;

/// How long to wait for a daemon that is stopping. It is less than a client waits for one that is starting.
const HANDOVER: Duration = Duration::from_secs(15);

/// The right to serve a runtime directory. It is a lock, so the kernel takes it back from a daemon that is killed.
pub struct Claim {
    dir: File,
    /// The agents' socket, then the operator's.
    paths: [PathBuf; 2],
    /// The sockets that are served. Holding them keeps the inode numbers of their files from being reused.
    served: Vec<(StdListener, u64)>,
    /// Whether a service manager made them. It then listens between daemons, and they are its to remove.
    inherited: bool,
}

/// The listening sockets.
pub struct Listeners {
    pub agent: UnixListener,
    pub operator: UnixListener,
}

impl Claim {
    /// Makes the runtime directory private, and locks it. `inherited` has a service manager's sockets, if any.
    pub async fn take(dirs: &Dirs, inherited: Vec<OwnedFd>) -> Result<Self, Error> {
        let failed = |error| Error::Path { path: dirs.runtime.clone(), error };
        let mut claim = Self {
            dir: private_dir(&dirs.runtime).map_err(failed)?,
            paths: [dirs.agent_socket(), dirs.operator_socket()],
            served: Vec::new(),
            inherited: !inherited.is_empty(),
        };
        if claim.inherited {
            claim.adopt(inherited)?;
        }
        let start = Instant::now();
        loop {
            let locked = match claim.dir.try_lock() {
                Err(TryLockError::Error(error)) => return Err(failed(error)),
                outcome => outcome.is_ok(),
            };
            // Between two of its daemons a service manager holds no lock, and its sockets are still not stale.
            let taken = !claim.inherited && claim.is_answered().await;
            if taken || (!locked && start.elapsed() > HANDOVER) {
                return Err(Error::AlreadyRunning(dirs.runtime.clone()));
            }
            if locked {
                return Ok(claim);
            }
            // The holder is about to listen or to exit. One whose sockets a service manager has replaced soon notices.
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
    }

    /// Tells the sockets apart by their names. They must be where clients look, since that is where no agent can reach.
    fn adopt(&mut self, inherited: Vec<OwnedFd>) -> Result<(), Error> {
        let mut listeners: Vec<_> = inherited.into_iter().map(StdListener::from).collect();
        for path in &self.paths {
            let failed = |error| Error::Path { path: path.clone(), error };
            let real = path.canonicalize().ok();
            let is_there = |listener: &StdListener| {
                let address = listener.local_addr().ok();
                real.is_some() && address.and_then(|address| address.as_pathname()?.canonicalize().ok()) == real
            };
            let missing = || failed(io::Error::other("it is not among the sockets that the service manager passed"));
            let listener = listeners.swap_remove(listeners.iter().position(is_there).ok_or_else(missing)?);
            self.served.push((listener, self.inode(path).map_err(failed)?));
        }
        Ok(())
    }

    async fn is_answered(&self) -> bool {
        let connected = UnixStream::connect(self.short(&self.paths[0])).await;
        connected.map_or_else(|error| error.kind() == io::ErrorKind::WouldBlock, |_| true)
    }

    /// Binds the sockets, unless they were inherited.
    pub fn listen(&mut self) -> Result<Listeners, Error> {
        if !self.inherited {
            // Whoever made these no longer holds the lock.
            self.paths.iter().for_each(|path| drop(fs::remove_file(self.short(path))));
            // The agents' comes last, since clients take it as the sign that the daemon is up.
            for path in self.paths.iter().rev() {
                let bound = self.bind(path).map_err(|error| Error::Path { path: path.clone(), error })?;
                self.served.insert(0, bound);
            }
        }
        let share = |(listener, _): &(StdListener, u64)| {
            listener.set_nonblocking(true)?;
            UnixListener::from_std(listener.try_clone()?)
        };
        Ok(Listeners { agent: share(&self.served[0])?, operator: share(&self.served[1])? })
    }

    fn bind(&self, socket: &Path) -> io::Result<(StdListener, u64)> {
        let listener = StdListener::bind(self.short(socket))?;
        fs::set_permissions(socket, Permissions::from_mode(0o600))?;
        Ok((listener, self.inode(socket)?))
    }

    /// A socket's path through the locked directory. It fits in an address, however deep the directory lies.
    fn short(&self, socket: &Path) -> PathBuf {
        Path::new(&format!("/proc/self/fd/{}", self.dir.as_raw_fd())).join(socket.file_name().unwrap_or_default())
    }

    fn inode(&self, socket: &Path) -> io::Result<u64> {
        Ok(self.short(socket).metadata()?.ino())
    }

    /// The paths that still lead to this daemon.
    fn own_paths(&self) -> impl Iterator<Item = &PathBuf> {
        let is_own = |path, inode| self.inode(path).is_ok_and(|found| found == inode);
        self.paths.iter().zip(&self.served).filter(move |(path, (_, inode))| is_own(path, *inode)).map(|(path, _)| path)
    }

    /// Whether clients can still find the daemon.
    pub fn is_reachable(&self) -> bool {
        self.own_paths().any(|path| *path == self.paths[0])
    }

    /// Whether the sockets are a service manager's, so that clients may be waiting on them already.
    pub fn is_inherited(&self) -> bool {
        self.inherited
    }

    /// Removes the sockets that this daemon made, so that new clients start a new one.
    pub fn stop_listening(&mut self) {
        if !self.inherited {
            self.own_paths().for_each(|path| drop(fs::remove_file(self.short(path))));
        }
        self.served.clear();
    }
}

/// Opens a directory that only this user can enter, making it if need be.
fn private_dir(path: &Path) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let dir = File::open(path)?;
    if dir.metadata()?.uid() != rustix::process::geteuid().as_raw() {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, "it belongs to another user"));
    }
    dir.set_permissions(Permissions::from_mode(0o700))?;
    Ok(dir)
}

/// The connections of this user's processes. The socket's mode does not stop root, but this does.
pub fn own_connections(listener: UnixListener) -> impl Stream<Item = io::Result<Socket>> {
    let own = UnixListenerStream::new(listener).filter(|connection| {
        let Ok(connection) = connection else { return true };
        let uid = connection.peer_cred().map(|peer| peer.uid()).ok();
        let own = uid == Some(rustix::process::geteuid().as_raw());
        if !own {
            tracing::warn!(uid, "refused a connection from another user");
        }
        own
    });
    own.map(|connection| Socket::new(connection?.into_std()?))
}
