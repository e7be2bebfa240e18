//! The way into a session's network, for its published ports.

use std::io;
use std::os::fd::AsFd;

use palier_channel::Reply;
use palier_launcher::Request;
use palier_sandbox::Network;
use palier_supervisor::monitor::{Listener, listeners};
use tokio::net::{TcpSocket, TcpStream};

use super::Shell;
use crate::task::unblock;
use crate::worker::Link;

impl Shell {
    pub fn shares_loopback(&self) -> bool {
        self.spec.isolation.is_on_host() || self.spec.network == Network::Open
    }

    /// Every command descends from the launcher.
    pub async fn listeners(&self) -> Vec<Listener> {
        let launcher = self.launcher.lock().await.as_ref().and_then(|launcher| launcher.process.id());
        unblock(move || launcher.map(listeners).unwrap_or_default()).await
    }

    /// Only a command's own socket is reached: not the proxy, a forwarded port or another program of the host.
    pub async fn relay(&self, client: &mut TcpStream, port: u16) -> io::Result<()> {
        let refused = || io::Error::from(io::ErrorKind::ConnectionRefused);
        let listener = self.listeners().await.into_iter().find(|listener| listener.address.port() == port);
        let address = listener.ok_or_else(refused)?.address;
        // The answer comes on a socket of its own, since this future can be dropped while it waits.
        let (mut answer, theirs) = Link::pair()?;
        let request = Reply::request(|reply| Request::Socket(address, reply));
        self.launcher.lock().await.as_mut().ok_or_else(refused)?.link.send(&request, &[theirs.as_fd()]).await?;
        drop(theirs);
        let (made, mut sockets) = answer.receive_with::<Result<(), String>>().await?;
        made.map_err(io::Error::other)?;
        let mut server = TcpSocket::from_std_stream(sockets.pop().ok_or_else(refused)?.into()).connect(address).await?;
        server.set_nodelay(true)?;
        tokio::io::copy_bidirectional(client, &mut server).await.map(drop)
    }
}
