//! The part of the proxy that runs in the worker. It reads all that commands and servers send.
//!
//! It has only the sockets that the daemon gives it, and the daemon can end each of them.

mod http;
mod inject;
mod intercept;
mod relay;
mod route;
mod scrub;
mod tls;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};

use self::tls::Roots;
use crate::protocol::Job;
use crate::wire::Wire;

/// The runtime for [`serve`]. Make it before the process is confined: running it takes fewer system calls.
pub fn runtime() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}

/// Does the jobs that come on `socket`, until the daemon closes it. `trusted` holds, in PEM, the authorities that may
/// vouch for a host that is sent a credential.
pub async fn serve(socket: OwnedFd, trusted: Vec<u8>) -> io::Result<()> {
    let (mut jobs, roots) = (Wire::new(socket)?, Arc::new(Roots::parse(&trusted)));
    while let Ok((job, files)) = jobs.receive().await {
        tokio::spawn(work(job, files, Arc::clone(&roots)));
    }
    Ok(())
}

/// A job whose descriptors did not all arrive is dropped, which ends its connection.
async fn work(job: Job, files: Vec<OwnedFd>, roots: Arc<Roots>) -> Option<()> {
    let mut files = files.into_iter();
    let daemon = Wire::new(files.next()?).ok()?;
    let mut next_socket = || TcpStream::from_std(files.next()?.into()).ok();
    match job {
        Job::Http => http::serve(daemon, next_socket()?, &roots).await,
        Job::Localhost(port) => intercept::serve_localhost(daemon, next_socket()?, port, &roots).await?,
        Job::Relay => relay::splice(next_socket()?, next_socket()?).await,
    }
    Some(())
}
