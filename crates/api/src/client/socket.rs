//! A gRPC channel over one of the daemon's Unix sockets.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use hyper_util::rt::TokioIo;
use nix::unistd::Uid;
use tokio::net::UnixStream;
use tonic::transport::{Channel, Endpoint};

use super::Error;
use crate::Socket;

/// What `sockaddr_un` holds, less the final NUL.
const MAX_PATH_BYTES: usize = 107;

/// The channel connects when it is first used. One connection is made now, because tonic's errors hide their cause.
pub(super) async fn channel(socket: PathBuf) -> Result<Channel, Error> {
    if let Err(cause) = dial(&socket).await {
        let absent = matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused);
        return Err(if absent { Error::NotRunning } else { Error::Connect { socket, cause } });
    }
    let connector = tower::service_fn(move |_| {
        let socket = socket.clone();
        async move { Socket::new(dial(&socket).await?.into_std()?).map(TokioIo::new) }
    });
    Ok(Endpoint::from_static("http://palier").connect_with_connector_lazy(connector))
}

async fn dial(socket: &Path) -> io::Result<UnixStream> {
    let stream = match (socket.parent(), socket.file_name()) {
        (Some(dir), Some(name)) if socket.as_os_str().len() > MAX_PATH_BYTES => {
            let dir = File::open(dir)?;
            UnixStream::connect(Path::new(&format!("/proc/self/fd/{}", dir.as_raw_fd())).join(name)).await?
        }
        _ => UnixStream::connect(socket).await?,
    };
    // A client sends its whole environment, so it first checks which user is listening.
    let own = Uid::effective().as_raw();
    match stream.peer_cred()?.uid() {
        uid if uid == own => Ok(stream),
        // For a system service systemd listens, as root, and gives the socket's file to the user.
        0 if socket.metadata()?.uid() == own => Ok(stream),
        uid => Err(io::Error::new(ErrorKind::PermissionDenied, format!("it is served by another user (uid {uid})"))),
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::UnixListener;

    use super::*;

    #[tokio::test]
    async fn a_path_too_long_for_an_address_is_reached() {
        let root = tempfile::tempdir().unwrap();
        let (short, long) = (root.path().join("d"), root.path().join("d".repeat(120)));
        std::fs::create_dir(&short).unwrap();
        let listener = UnixListener::bind(short.join("s")).unwrap();
        std::fs::rename(short, &long).unwrap();

        dial(&long.join("s")).await.unwrap();
        listener.accept().await.unwrap();
        // Closing is not enough: a process that another test is just starting may hold a copy until it executes.
        nix::sys::socket::shutdown(listener.as_raw_fd(), nix::sys::socket::Shutdown::Both).unwrap();
        assert!(matches!(channel(long.join("s")).await, Err(Error::NotRunning)));
    }
}
