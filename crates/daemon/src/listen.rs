//! The runtime directory and the two sockets in it.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use palier_policy::Dirs;
use tokio::net::{UnixListener, UnixStream};
use tokio_stream::wrappers::UnixListenerStream;
use tokio_stream::{Stream, StreamExt};

use crate::Error;

/// The right to serve a runtime directory. It is a lock, so the kernel takes it back from a daemon that is killed.
pub struct Claim {
    dir: File,
    sockets: [PathBuf; 2],
}

/// The listening sockets.
pub struct Listeners {
    pub agent: UnixListener,
    pub operator: UnixListener,
}

impl Claim {
    /// Makes the runtime directory private, and locks it.
    pub fn take(dirs: &Dirs) -> Result<Self, Error> {
        let failed = |error| Error::Path { path: dirs.runtime.clone(), error };
        let dir = private_dir(&dirs.runtime).map_err(failed)?;
        // A daemon that is stopping has removed its sockets, and lets go in a moment.
        for _ in 0..200 {
            match dir.try_lock() {
                Ok(()) => return Ok(Self { dir, sockets: [dirs.agent_socket(), dirs.operator_socket()] }),
                Err(TryLockError::Error(error)) => return Err(failed(error)),
                Err(TryLockError::WouldBlock) if dirs.agent_socket().exists() => break,
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(25)),
            }
        }
        Err(Error::AlreadyRunning(dirs.runtime.clone()))
    }

    /// Binds the sockets. The agents' comes last, since clients take it as the sign that the daemon is up.
    pub fn listen(&self) -> Result<Listeners, Error> {
        let bind = |socket: &PathBuf| self.bind(socket).map_err(|error| Error::Path { path: socket.clone(), error });
        // Whoever made these no longer holds the lock.
        self.stop_listening();
        let operator = bind(&self.sockets[1])?;
        Ok(Listeners { operator, agent: bind(&self.sockets[0])? })
    }

    fn bind(&self, socket: &Path) -> io::Result<UnixListener> {
        let listener = UnixListener::bind(self.short(socket))?;
        fs::set_permissions(socket, Permissions::from_mode(0o600))?;
        Ok(listener)
    }

    /// A socket's path through the locked directory. It fits in an address, however deep the directory lies.
    fn short(&self, socket: &Path) -> PathBuf {
        Path::new(&format!("/proc/self/fd/{}", self.dir.as_raw_fd())).join(socket.file_name().unwrap_or_default())
    }

    /// Whether clients can still find the daemon.
    pub fn is_reachable(&self) -> bool {
        self.short(&self.sockets[0]).exists()
    }

    /// Removes the sockets, so that new clients start a new daemon.
    pub fn stop_listening(&self) {
        for socket in &self.sockets {
            let _ = fs::remove_file(self.short(socket));
        }
    }
}

/// Opens a directory that only this user can enter, making it if need be.
pub fn private_dir(path: &Path) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let dir = File::open(path)?;
    if dir.metadata()?.uid() != rustix::process::geteuid().as_raw() {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, "it belongs to another user"));
    }
    dir.set_permissions(Permissions::from_mode(0o700))?;
    Ok(dir)
}

/// The connections of this user's processes. The socket's mode does not stop root, but this does.
pub fn own_connections(listener: UnixListener) -> impl Stream<Item = io::Result<UnixStream>> {
    UnixListenerStream::new(listener).filter(|connection| {
        let Ok(connection) = connection else { return true };
        let uid = connection.peer_cred().map(|peer| peer.uid()).ok();
        let own = uid == Some(rustix::process::geteuid().as_raw());
        if !own {
            tracing::warn!(uid, "refused a connection from another user");
        }
        own
    })
}
