//! The launcher: forks a monitor whenever the daemon asks for one.

use std::ffi::{CString, OsString};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

use palier_sandbox::process::{self, Fork, Reaping, SingleThreaded};
use palier_sandbox::{Filter, Isolation, Rules};
use palier_toolchains::Env;

use super::home::Home;
use super::root::Root;
use super::variables::Environment;
use super::{Preparation, Reach, Ready, Report, Request, Spec, Unready, View, monitor, setup};
use crate::{Error, Result, pointers};
use palier_channel::Channel;

/// What every monitor inherits.
pub struct Host {
    pub spec: Spec,
    /// A lock on the session's directory, which tells other hosts that it is in use.
    pub _claim: std::fs::File,
    pub home: Home,
    pub single_threaded: SingleThreaded,
    pub rules: Rules,
    pub filter: Filter,
    /// See [`super::command::reserve_numbers`].
    pub reserved: Vec<OwnedFd>,
    /// Present on the namespaces tier.
    pub root: Option<Root>,
    pub bash: CString,
    pub view: View,
    pub proxy_address: Option<SocketAddr>,
    /// The user's threads that count against a command's `RLIMIT_NPROC` without being its own.
    pub other_threads: u64,
    /// The variables from `env_from`.
    pub secrets: Vec<(String, String)>,
    /// The top of the checkout, or else the workspace.
    pub checkout: PathBuf,
    /// The hidden files that git was last told of, and the variables that tell it.
    pub git_masks: (Vec<PathBuf>, Env),
    /// How many monitors have been forked.
    pub monitors: u64,
}

pub fn serve(channel: Channel, spec: Spec) -> Result<()> {
    let single_threaded = SingleThreaded::check()?;
    if spec.isolation == Isolation::Namespaces
        && let Err(error) = setup::enter_namespaces(&spec, &single_threaded)
    {
        return Ok(channel.send(&Err::<Ready, _>(Unready::NoNamespaces(error.to_string())))?);
    }
    let ready = setup::set_up(spec.clone(), single_threaded);
    let served = match ready.and_then(|(host, ready, proxy)| Ok((host.scratch_handles()?, host, ready, proxy))) {
        Ok((handles, host, ready, proxy)) => {
            let files: Vec<_> = handles.into_iter().chain(proxy.map(OwnedFd::from)).collect();
            let sent = channel.send_with(&Ok::<_, Unready>(ready), &Vec::from_iter(files.iter().map(AsFd::as_fd)));
            drop(files);
            sent.map_err(Error::from).and_then(|()| host.serve(channel))
        }
        Err(error) => channel.send(&Err::<Ready, _>(Unready::Failed(error.to_string()))).map_err(Error::from),
    };
    // The daemon has closed the session or has died. Either way each monitor has lost its socket, and is ending.
    while nix::sys::wait::wait() != Err(nix::errno::Errno::ECHILD) {}
    setup::remove_places(&spec);
    served
}

impl Host {
    fn serve(mut self, channel: Channel) -> Result<()> {
        process::set_reaping(Reaping::Automatic)?;
        while let Some((request, files)) = channel.receive_with()? {
            match request {
                Request::Listen(port) => listen(&channel, port)?,
                Request::Placeholders(paths) => {
                    self.root.as_mut().map(|root| root.set_placeholders(&paths)).transpose()?;
                }
                Request::Prepare(preparation) => {
                    let mut files = files.into_iter();
                    let control =
                        Channel::from(files.next().ok_or_else(|| Error::Other("a monitor needs a socket".to_owned()))?);
                    match self.fork_monitor(&preparation) {
                        Ok(Fork::Parent(_)) => {}
                        Ok(Fork::Child) => {
                            // Nothing nearer to a command than the host may speak as the host.
                            drop(channel);
                            monitor::run(self, &preparation, &control, files.next().zip(files.next()))
                        }
                        Err(error) => drop(control.send(&Report::Failed(error.to_string()))),
                    }
                }
            }
        }
        Ok(())
    }

    fn fork_monitor(&mut self, preparation: &Preparation) -> Result<Fork> {
        self.monitors += 1;
        if preparation.preview.is_none() {
            for granted in preparation.extra.iter().filter(|granted| granted.reach == Reach::Write) {
                pointers::note_writable(&self.spec.places.state, &granted.path)?;
            }
            self.home.link(self, &preparation.extra)?;
        }
        if self.root.is_none() {
            return Ok(self.single_threaded.fork()?);
        }
        let hidden = &preparation.masks.hidden;
        if self.git_masks.0 != *hidden {
            let (files, env) = palier_toolchains::git_masks(&self.view.toolchains, hidden, &self.checkout);
            setup::write_files(&self.spec.places.support(), &files)?;
            self.git_masks = (hidden.clone(), env);
        }
        Ok(self.single_threaded.fork_init()?)
    }

    /// A name for the current monitor that no other has.
    pub fn monitor_name(&self) -> String {
        format!("{}-{}", self.spec.places.session.file_name().unwrap_or_default().display(), self.monitors)
    }

    /// One command's whole environment.
    pub fn environment(&self, preparation: &Preparation) -> Environment {
        let mut own = self.git_masks.1.clone();
        if let (Some(address), Some(token)) = (self.proxy_address, &preparation.proxy_token) {
            own.extend(palier_toolchains::lease_env(&self.view.toolchains, address, token));
        }
        // A kept `PATH` refers to the current one, so it cannot go stale.
        let fixed = own.keys().filter(|name| *name != "PATH").cloned().collect();
        let mut all = self.view.toolchains.env.clone();
        all.extend(self.secrets.iter().map(|(name, value)| (name.clone(), OsString::from(value))));
        all.extend(own);
        Environment { all, fixed }
    }
}

/// Clients differ in what they take `localhost` to mean, so both addresses are served where IPv6 exists.
fn listen(channel: &Channel, port: u16) -> Result<()> {
    let [v4, v6] =
        [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()].map(|ip| TcpListener::bind((ip, port)));
    let sockets: Vec<_> = v4.iter().chain(&v6).map(AsFd::as_fd).collect();
    Ok(channel.send_with(&v4.as_ref().map(drop).map_err(ToString::to_string), &sockets)?)
}
