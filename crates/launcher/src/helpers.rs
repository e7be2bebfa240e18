//! The launcher's short-lived children. Each is confined to one job, which involves what a user or an agent has written.

use std::fs::File;
use std::io;
use std::marker::PhantomData;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use palier_channel::Channel;
use palier_sandbox::process::SingleThreaded;
use palier_sandbox::{Access, Filter, Isolation, Network, Role, Rules, confine};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Env, Error, Plan, Result, Spec, SupportFile};

/// The helpers' jobs. A value of this type is what the first helper leaves for the later ones. The launcher only
/// keeps it, and calls none of these functions in its own process.
pub trait Planner: Serialize + DeserializeOwned {
    /// What the daemon is told of the workspace, in [`Ready::found`](crate::Ready::found).
    type Found: Serialize + DeserializeOwned;

    /// Works out what commands need. It can read any file, and can neither write, execute nor make a socket.
    fn plan(spec: &Spec) -> Result<(Plan, Self::Found, Self)>;
    /// The files and variables that keep git from taking the `hidden` files for changed. It can open nothing.
    fn git_masks(&self, hidden: &[PathBuf]) -> (Vec<SupportFile>, Env);

    /// Lays out the commands' home. This job and the next two can write only there and to `links`, which is the open
    /// [`LINKS_RECORD`](crate::LINKS_RECORD).
    fn prepare_home(&self, links: &File) -> io::Result<()>;
    /// Fills the caches in that home that are not `overlaid`.
    fn mirror_caches(&self, overlaid: &[PathBuf]) -> io::Result<()>;
    /// Has `~` lead to paths that a person has `granted` since the session opened.
    fn link_grants(&self, links: &File, granted: &[&PathBuf]) -> io::Result<()>;
}

pub struct Helpers<'a> {
    pub spec: &'a Spec,
    pub single_threaded: &'a SingleThreaded,
    pub links_record: File,
}

/// A helper that will answer with a `T`.
pub struct Helper<T>(Channel, PhantomData<T>);

impl<T: DeserializeOwned> Helper<T> {
    pub fn wait(self) -> Result<T> {
        let answer = self.0.receive::<std::result::Result<T, String>>()?;
        answer.ok_or_else(|| Error::other("the launcher's helper died"))?.map_err(Error::Other)
    }
}

impl Helpers<'_> {
    pub fn start_planner<P: Planner>(&self) -> Result<Helper<(Plan, P::Found, P)>> {
        self.start(Role::Planner, &[(Path::new("/"), Access::Read)], None, || P::plan(self.spec))
    }

    pub fn git_masks(&self, planner: &impl Planner, hidden: &[PathBuf]) -> Result<(Vec<SupportFile>, Env)> {
        self.start(Role::Parser, &[], None, || Ok(planner.git_masks(hidden)))?.wait()
    }

    /// Does `job` in the commands' home, and says whether it worked. Earlier commands may have left links there, so it
    /// can write nowhere else: not even in the workspace, which has no masks here.
    pub fn in_home(&self, plan: &Plan, job: impl FnOnce(&File) -> io::Result<()>) -> Result<bool> {
        let home = self.spec.places.home();
        let mut paths = vec![(&*home, Access::Manage), (&self.spec.workspace.path, Access::List)];
        paths.extend(plan.user_home.as_deref().map(|dir| (dir, Access::List)));
        paths.extend(plan.caches.iter().map(|cache| (&*cache.user, Access::Read)));
        let role = Role::Command(Isolation::LandlockOnly, Network::Closed);
        let has_worked =
            self.start(role, &paths, Some(&self.links_record), || Ok(job(&self.links_record)?))?.wait().is_ok();
        // The helper shares this lock. It may have made it exclusive, which keeps other sessions from opening.
        self.links_record.lock_shared()?;
        Ok(has_worked)
    }

    /// Forks a helper that has rules for `paths`, and no descriptor of the launcher's but `file`.
    fn start<T: Serialize>(
        &self,
        role: Role,
        paths: &[(&Path, Access)],
        file: Option<&File>,
        job: impl FnOnce() -> Result<T>,
    ) -> Result<Helper<T>> {
        let (ours, theirs) = Channel::pair()?;
        let kept = Vec::from_iter(file.map(AsFd::as_fd).into_iter().chain([theirs.as_fd()]));
        let confine_and_work = || {
            let mut rules = Rules::default();
            paths.iter().try_for_each(|(path, access)| rules.allow(path, *access))?;
            confine(&rules, &Filter::new(self.spec.abi, role)?)?;
            job()
        };
        self.single_threaded.spawn(&kept, || drop(theirs.send(&confine_and_work().map_err(|why| why.to_string()))))?;
        Ok(Helper(ours, PhantomData))
    }
}
