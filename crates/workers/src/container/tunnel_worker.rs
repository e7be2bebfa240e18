//! The host's end of a container's tunnel. It takes apart what the container sends, so it can reach nothing else.

use std::os::fd::OwnedFd;

use palier_channel::Channel;
use palier_sandbox::{Abi, Role, Rules};

use super::tunnel;
use crate::confinement::confine_if_possible;
use crate::{Error, Result, report_ready};

/// Its last frame, a `Result<(), String>`, says how the tunnel ended.
pub fn carry_tunnel(daemon: &Channel, abi: Option<Abi>, files: Vec<OwnedFd>) -> Result<()> {
    let [tasks, engine]: [OwnedFd; 2] =
        files.try_into().map_err(|_| Error::Other("a tunnel has two sockets".to_owned()))?;
    report_ready(daemon, confine_if_possible(abi, &Rules::default(), Role::Tunnel).map_err(Error::from))?;
    Ok(daemon.send(&tunnel::serve(&Channel::from(tasks), engine).map_err(|error| error.to_string()))?)
}
