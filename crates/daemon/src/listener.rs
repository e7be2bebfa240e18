//! The daemon's TCP ports. It accepts each connection and hands it to a listener worker, and reads none of its bytes.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream as StdStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use palier_channel::Incoming;
use palier_listener::{Certificates, Duty, PATIENCE};
use palier_policy::{Listen, real};
use palier_workers::Assignment;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncWriteExt, Interest, copy, sink};
use tokio::net::{TcpListener, TcpStream, UnixStream};
use tokio::process::Child;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::limits;
use crate::worker::{Link, Worker, landlock_abi};

/// How long a client may leave what it is sent unacknowledged or unread.
const STALL: Duration = Duration::from_secs(30);

/// A worker, which lasts for as long as it is current or has a connection.
struct Running {
    jobs: tokio::sync::Mutex<Link>,
    _process: Child,
}

/// A port and its worker.
pub struct Port {
    socket: TcpListener,
    duty: Duty,
    worker: Arc<Running>,
    /// One for each connection that is not yet known, oldest first. Dropping it ends that connection.
    strangers: VecDeque<oneshot::Sender<()>>,
}

/// A connection that the worker has been given.
pub struct Connection {
    pub address: SocketAddr,
    /// The socket on which the worker speaks for it.
    pub stream: UnixStream,
    _worker: Arc<Running>,
    displaced: oneshot::Receiver<()>,
}

impl Port {
    pub async fn open(address: SocketAddr, duty: Duty) -> io::Result<Self> {
        let worker = start(&duty).await?;
        let bound = TcpListener::bind(address).await;
        let socket = bound.map_err(|error| io::Error::other(format!("cannot listen on {address}: {error}")))?;
        Ok(Self { socket, duty, worker, strangers: VecDeque::new() })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    /// Gives new connections to a worker with another duty. If that cannot start, the old one stays.
    pub async fn replace(&mut self, duty: Duty) -> io::Result<()> {
        self.worker = start(&duty).await?;
        self.duty = duty;
        Ok(())
    }

    /// Waits for a client. Cancelling this loses nothing.
    pub async fn accept(&self) -> (TcpStream, SocketAddr) {
        loop {
            match self.socket.accept().await {
                Ok(accepted) => return accepted,
                // Out of descriptors, most likely, and trying again at once would take the whole thread.
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
    }

    /// Hands a client to the worker, which is replaced if it has died or is stuck.
    pub async fn hand_over(&mut self, (client, address): (TcpStream, SocketAddr)) -> io::Result<Connection> {
        client.set_nodelay(true)?;
        rustix::net::sockopt::set_tcp_user_timeout(&client, STALL.as_millis() as u32)?;
        let (ours, theirs) = StdStream::pair()?;
        [&ours, &theirs].iter().try_for_each(|end| end.set_nonblocking(true))?;
        let files = [client.as_fd(), theirs.as_fd()];
        let send = async |worker: Arc<Running>| timeout(PATIENCE, worker.jobs.lock().await.send(&(), &files)).await?;
        if send(Arc::clone(&self.worker)).await.is_err() {
            self.replace(self.duty.clone()).await?;
            send(Arc::clone(&self.worker)).await?;
        }
        // A handshake takes milliseconds, so the oldest is the one that is not going to finish.
        self.strangers.retain(|stranger| !stranger.is_closed());
        if self.strangers.len() >= limits::STRANGERS {
            self.strangers.pop_front();
        }
        let (place, displaced) = oneshot::channel();
        self.strangers.push_back(place);
        Ok(Connection { address, stream: UnixStream::from_std(ours)?, _worker: Arc::clone(&self.worker), displaced })
    }
}

impl Connection {
    /// Reads what the worker first says of the client, unless that takes too long or newer strangers need its place.
    pub async fn greeting<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let (stream, mut frame) = (&self.stream, Incoming::default());
        (frame.limit, frame.max_files) = (limits::TEXT_BYTES, 0);
        let read = timeout(PATIENCE, stream.async_io(Interest::READABLE, || frame.receive(stream.as_fd())));
        let greeting = tokio::select! {
            greeting = read => greeting??.ok_or(io::ErrorKind::UnexpectedEof)?.0,
            _ = &mut self.displaced => return Err(io::Error::other("too many newer connections are waiting")),
        };
        self.displaced.close();
        Ok(greeting)
    }

    /// Waits for the worker to pass on what it has been sent. It may be killed as soon as this is dropped.
    pub async fn close(mut self) {
        if self.stream.shutdown().await.is_ok() {
            let _ = timeout(PATIENCE, copy(&mut self.stream, &mut sink())).await;
        }
    }
}

async fn start(duty: &Duty) -> io::Result<Arc<Running>> {
    let Worker { link, process } = Worker::start(&Assignment::Listener(landlock_abi().ok(), duty.clone()), &[]).await?;
    Ok(Arc::new(Running { jobs: link.into(), _process: process }))
}

/// Reads the files that `listen` names, unless agents could change one of them, or read the key. It waits for the disk.
pub fn read_certificates(listen: &Listen, own_config: &Path) -> io::Result<Certificates> {
    let read = |key: &str, path: &Path| {
        let fail = |why: &dyn std::fmt::Display| io::Error::other(format!("`{key}` ({}): {why}", path.display()));
        let found = real(path);
        let in_workspace = |root| found.starts_with(real(root)) || path.starts_with(root);
        if listen.workspaces.iter().map(AsRef::as_ref).any(in_workspace) {
            return Err(fail(&"it lies beneath `workspaces`, where agents can reach it"));
        }
        if key == "key" && palier_planner::is_system_file(&found) && !found.starts_with(real(own_config)) {
            return Err(fail(&format!("commands could read it there. Move it to {}", own_config.display())));
        }
        palier_policy::read_text(&found).map(String::into_bytes).map_err(|error| fail(&error))
    };
    Ok(Certificates {
        certificate: read("certificate", &listen.certificate)?,
        key: read("key", &listen.key)?,
        client_ca: read("client_ca", &listen.client_ca)?,
        operator_ca: listen.operator_ca.as_ref().map(|path| read("operator_ca", path)).transpose()?,
    })
}
