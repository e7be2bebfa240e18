//! Work in the commands' home. Earlier commands may have left links there, so a child does it, which can write nowhere
//! else: not even in the workspace, which has no masks here.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use palier_sandbox::process::SingleThreaded;
use palier_sandbox::{Access, Filter, Role, Rules, Step, confine};
use palier_toolchains::Link;

use super::host::Host;
use super::setup::succeeds;
use super::{Exposure, Spec, View};
use crate::Result;

/// The name of [`Home::record`] in the lasting directory.
pub const LINKS_RECORD: &str = "links";

/// A session's hold on the home, which it shares with the workspace's other sessions.
pub struct Home {
    /// The names of the links that sessions have made, each ended by a NUL. Every open session has a shared lock on it.
    /// One that finds itself alone removes those links, since what they lead to may no longer be granted.
    record: File,
}

impl Home {
    /// Lays the home out, and says whether all of that worked.
    pub fn prepare(spec: &Spec, view: &View, single_threaded: &SingleThreaded) -> Result<(Self, bool)> {
        let path = spec.places.lasting.join(LINKS_RECORD);
        let record = File::options().read(true).append(true).create(true).open(&path).step_on("open", &path)?;
        let (mut home, mut stale) = (Self { record }, Vec::new());
        if home.record.try_lock().is_ok() {
            home.record.read_to_end(&mut stale)?;
            home.record.set_len(0)?;
        } else {
            home.record.lock_shared()?;
        }
        let stale = BTreeSet::from_iter(stale.split(|byte| *byte == 0).map(OsStr::from_bytes).map(PathBuf::from));
        home.note(&view.toolchains.links)?;
        let prepare = || palier_toolchains::prepare(&view.toolchains, &Vec::from_iter(stale));
        let is_ready = in_child(spec, view, single_threaded, prepare)?;
        home.record.lock_shared()?;
        Ok((home, is_ready))
    }

    /// Has `~` lead to what a person has granted since the session opened. If that fails, its full path still does.
    pub fn link(&self, host: &Host, granted: &[Exposure]) -> Result<()> {
        let links = host.view.toolchains.links_to(granted.iter().map(|exposure| &exposure.path));
        if !links.is_empty() {
            self.note(&links)?;
            // By now the kernel reaps the host's children, so waiting for one ends in an error once it is done.
            let link = || palier_toolchains::link(&host.view.toolchains, &links);
            let _ = in_child(&host.spec, &host.view, &host.single_threaded, link);
        }
        Ok(())
    }

    fn note(&self, links: &[Link]) -> io::Result<()> {
        let names = links.iter().flat_map(|link| [link.name.as_os_str().as_bytes(), b"\0"]);
        (&self.record).write_all(&Vec::from_iter(names).concat())
    }
}

/// Mirrors the caches that are not `overlaid`, and says whether that worked.
pub fn mirror_caches(host: &Host, overlaid: &[PathBuf]) -> Result<bool> {
    let mirror = || palier_toolchains::mirror_caches(&host.view.toolchains, overlaid);
    Ok(overlaid.len() == host.view.toolchains.caches.len()
        || in_child(&host.spec, &host.view, &host.single_threaded, mirror)?)
}

fn in_child(spec: &Spec, view: &View, parent: &SingleThreaded, work: impl FnOnce() -> io::Result<()>) -> Result<bool> {
    succeeds(parent.fork()?, || {
        let mut rules = Rules::default();
        rules.allow(&spec.places.home(), Access::Manage)?;
        rules.allow(&spec.workspace.path, Access::List)?;
        // A user need not have a home.
        let _ = rules.allow(&view.toolchains.real_home, Access::List);
        for cache in &view.toolchains.caches {
            rules.allow(&cache.user, Access::Read)?;
        }
        confine(&rules, &Filter::new(spec.abi, Role::Command(spec.isolation, spec.network))?)?;
        Ok(work()?)
    })
}
