//! The host's end of a container's tunnel. It takes apart what the container sends, so it can reach nothing else.

use std::os::fd::OwnedFd;

use palier_channel::Channel;
use palier_sandbox::{Abi, Filter, Role, Rules, confine};

use super::tunnel;
use crate::{Error, Result, report_ready};

/// Its last frame, a `Result<(), String>`, says how the tunnel ended.
pub fn carry_tunnel(daemon: &Channel, abi: Option<Abi>, files: Vec<OwnedFd>) -> Result<()> {
    let [tasks, engine]: [OwnedFd; 2] =
        files.try_into().map_err(|_| Error::Other("a tunnel has two sockets".to_owned()))?;
    let enter = |abi| Ok(confine(&Rules::default(), &Filter::new(abi, Role::Tunnel)?)?);
    report_ready(daemon, abi.map_or(Ok(()), enter))?;
    Ok(daemon.send(&tunnel::serve(&Channel::from(tasks), engine).map_err(|error| error.to_string()))?)
}
