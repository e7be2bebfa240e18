//! The proxy's worker: parses HTTP and relays bytes for one session. It can open no file and connect nowhere.

use std::os::fd::OwnedFd;

use palier_channel::Channel;
use palier_proxy::confined;
use palier_sandbox::{Abi, Filter, Role, Rules, Step, confine};

use crate::{Error, Result, report_ready};

/// `jobs` is the socket on which the daemon hands over connections.
pub(crate) fn serve(channel: &Channel, abi: Abi, trusted: Vec<u8>, jobs: Option<OwnedFd>) -> Result<()> {
    let jobs = jobs.ok_or_else(|| Error::Other("the proxy was given no socket".to_owned()))?;
    let enter = || {
        nix::sys::prctl::set_name(c"palier-proxy").step("name the process")?;
        let runtime = confined::runtime()?;
        confine(&Rules::default(), &Filter::new(abi, Role::Proxy)?)?;
        Ok(runtime)
    };
    Ok(report_ready(channel, enter())?.block_on(confined::serve(jobs, trusted))?)
}
