//! A launcher that is set up, and answers the daemon.

use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

use palier_channel::Channel;
use palier_sandbox::process::{self, Fork};
use palier_sandbox::{Isolation, open_exact};

use crate::helpers::Helpers;
use crate::ports::{self, Ports};
use crate::root::Root;
use crate::{Env, Error, Plan, Planner, Preparation, Ready, Request, Result, Stamps, Unready, dirs};

/// What every monitor inherits.
pub struct Launcher<'a, P> {
    helpers: Helpers<'a>,
    planner: P,
    pub plan: Plan,
    /// Present on the namespaces tier.
    pub root: Option<Root>,
    pub ports: Ports,
    /// The hidden files that git was last told of.
    hidden: Vec<PathBuf>,
    /// The environment variables that tell git of them.
    pub git_env: Env,
    /// How many monitors have been forked.
    pub monitors: u64,
}

impl<'a, P: Planner> Launcher<'a, P> {
    pub fn new(helpers: Helpers<'a>, plan: Plan, planner: P, root: Option<Root>, ports: Ports) -> Self {
        Self { helpers, planner, plan, root, ports, hidden: Vec::new(), git_env: Env::new(), monitors: 0 }
    }

    pub fn report_ready(
        &self,
        daemon: &Channel,
        found: P::Found,
        proxy: Option<OwnedFd>,
        why_unsupervised: Option<String>,
        home_is_ready: bool,
        etc: &Stamps,
    ) -> Result<()> {
        let (tmp, home) = (&self.helpers.spec.places.tmp, &self.helpers.spec.places.home());
        let handles = match &self.root {
            Some(root) => root.detached_handles(home)?,
            None => [open_exact(tmp)?, open_exact(home)?],
        };
        let Plan { exposures: exposed, secrets, mut warnings, mut env, .. } = self.plan.clone();
        if !home_is_ready {
            warnings.push(format!(
                "the commands' home could not be fully prepared, so settings or caches may be missing: with no session \
                 open, remove {home:?} to start afresh"
            ));
        }
        let (home, has_overlays) = (env.remove("HOME"), self.root.iter().any(|root| !root.overlays.is_empty()));
        let ready = Ready { found, exposed, home, secrets, why_unsupervised, etc: etc.clone(), has_overlays, warnings };
        let files = Vec::from_iter(handles.iter().chain(&proxy).map(AsFd::as_fd));
        Ok(daemon.send_with(Ok::<_, Unready>(ready), &files)?)
    }

    /// Answers requests until the daemon lets go. `monitor` runs in each new monitor, with its socket to the daemon.
    pub fn serve(
        mut self,
        daemon: &mut Channel,
        monitor: impl FnOnce(Self, &Preparation, &Channel) -> Result<()>,
    ) -> Result<()> {
        palier_sandbox::memory::give_back();
        while let Some((request, mut files)) = daemon.receive_with()? {
            let mut socket =
                || files.pop().map(Channel::from).ok_or_else(|| Error::other("a request lacks its socket"));
            match request {
                Request::Listen(port, reply) => self.ports.listen(self.helpers.spec, daemon, port, reply)?,
                Request::Socket(address, reply) => drop(ports::lend_socket(&socket()?, address, reply)),
                Request::Placeholders(paths, reply) => {
                    let made = self.root.as_mut().map_or(Ok(()), |root| root.set_placeholders(&paths));
                    // The daemon need not wait for the answer.
                    let _ = socket()?.reply(reply, made);
                }
                Request::RefreshOverlays => {
                    // If this fails, commands merely go on missing what was added to a cache.
                    self.root.iter().flat_map(|root| &root.overlays).for_each(|(_, overlay)| drop(overlay.refresh()));
                }
                Request::Monitor(preparation) => {
                    let control = socket()?;
                    match self.fork_monitor(&preparation) {
                        Ok(Fork::Parent(_)) => {}
                        Ok(Fork::Child) => {
                            // This closes the launcher's socket, on which a monitor must not be able to speak.
                            *daemon = control;
                            if let Err(error) = monitor(self, &preparation, daemon) {
                                let _ = daemon.send(&Err::<(), _>(error.to_string()));
                            }
                            process::exit(0)
                        }
                        Err(error) => drop(control.send(&Err::<(), _>(error.to_string()))),
                    }
                }
            }
        }
        Ok(())
    }

    /// Brings the home and the support directory up to date, which a monitor cannot do, and forks.
    fn fork_monitor(&mut self, Preparation { masks, extra, preview, .. }: &Preparation) -> Result<Fork> {
        self.monitors += 1;
        let is_in_home = |path: &&PathBuf| self.plan.user_home.iter().any(|home| path.starts_with(home));
        let granted = Vec::from_iter(extra.iter().map(|granted| &granted.path).filter(is_in_home));
        if preview.is_none() && !granted.is_empty() {
            // If this fails, commands can still use the full path.
            self.helpers.in_home(&self.plan, |links| self.planner.link_grants(links, &granted))?;
        }
        if self.hidden != masks.hidden && self.helpers.spec.isolation != Isolation::LandlockOnly {
            let (files, env) = self.helpers.git_masks(&self.planner, &masks.hidden)?;
            dirs::write_support(self.helpers.spec, &files)?;
            (self.hidden, self.git_env) = (masks.hidden.clone(), env);
        }
        let parent = self.helpers.single_threaded;
        Ok(if self.root.is_some() { parent.fork_init() } else { parent.fork() }?)
    }
}
