//! The listener's worker: speaks to whoever connects to a TCP port. It is confined as the proxy is.

use std::os::fd::AsFd;

use palier_channel::Channel;
use palier_listener::{Duty, Listener};
use palier_sandbox::{Abi, Role, Rules, Step};

use crate::confinement::confine_if_possible;
use crate::{Error, Result, report_ready};

pub(crate) fn serve(channel: &Channel, abi: Option<Abi>, duty: Duty) -> Result<()> {
    let enter = || {
        nix::sys::prctl::set_name(c"palier-listener").step("name the process")?;
        let (runtime, jobs) = (palier_proxy::confined::runtime()?, channel.as_fd().try_clone_to_owned()?);
        rustix::io::ioctl_fionbio(&jobs, true).step("keep the daemon's socket from blocking")?;
        confine_if_possible(abi, &Rules::default(), Role::Proxy)?;
        Ok((runtime, jobs, Listener::new(duty).map_err(Error::Other)?))
    };
    let (runtime, jobs, listener) = report_ready(channel, enter())?;
    Ok(runtime.block_on(listener.serve(jobs))?)
}
