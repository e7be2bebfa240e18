//! What a session's file workers are given of its commands' view.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use palier_sandbox::mount::{Mount, Writes};
use palier_sandbox::{Isolation, Rules, open_exact};
use palier_workspace::{Link, ShellFiles};

use super::host::Host;
use super::{Exposure, Reach, Spec, View};
use crate::Result;

impl View {
    /// The places that the file tools share with commands.
    pub fn shell_files(&self, spec: &Spec) -> ShellFiles {
        // Beyond the workspace, only masks know all the secrets of the checkout.
        let repository = self
            .repository
            .iter()
            .flat_map(|found| [&found.top, &found.common_dir].into_iter().chain(&found.alternates));
        let mut excluded: Vec<_> = repository.cloned().collect();
        let is_shared = |exposure: &&Exposure| {
            exposure.reach == Reach::Read
                && !excluded.iter().any(|top| exposure.path.starts_with(top))
                && !spec.grants.iter().chain([&spec.workspace]).any(|own| own.path == exposure.path)
        };
        let read = self.exposures.iter().filter(is_shared).map(|exposure| exposure.path.clone()).collect();
        let mut links: Vec<_> = self.links.iter().map(|(link, text)| Link(link.clone(), text.clone())).collect();
        let mut caches = Vec::new();
        if spec.isolation == Isolation::Namespaces {
            // Whatever of the host lies under /tmp is mounted over the session's, with the directories on its way.
            let top =
                |path: &PathBuf| Some(spec.places.tmp.join(path.strip_prefix(&spec.places.tmp).ok()?.iter().next()?));
            excluded.extend(self.exposures.iter().map(|exposure| &exposure.path).chain(&self.homes).filter_map(top));
            // It is a directory instead, if anything is mounted beneath it.
            let mut places = self.exposures.iter().map(|exposure| &exposure.path).chain(&self.homes);
            let is_link = !places.any(|path| path.starts_with("/var/tmp"));
            links.extend(is_link.then(|| Link("/var/tmp".into(), spec.places.tmp.clone())));
            caches.extend(self.toolchains.caches.iter().map(|cache| cache.private.clone()));
        }
        excluded.sort();
        excluded.dedup();
        ShellFiles { tmp: spec.places.tmp.clone(), home: spec.places.home(), caches, read, excluded, links }
    }
}

impl Host {
    /// Handles on the commands' temporary directory and home, in that order. Each is the top of a mount that is attached
    /// nowhere, so nothing else of the commands' root can be reached from it.
    pub(crate) fn scratch_handles(&self) -> Result<[OwnedFd; 2]> {
        let (tmp, home) = (&self.spec.places.tmp, &self.spec.places.home());
        let Some(root) = &self.root else { return Ok([open_exact(tmp)?, open_exact(home)?]) };
        Ok([root.tmp(Writes::Allowed)?.handle()?, root.within(|| Ok(Mount::bind(home, Writes::Allowed)?))?.handle()?])
    }
}

/// Lets a worker read `path` as far as commands can.
pub fn allow_reading(path: &Path, rules: &mut Rules) -> Result<()> {
    Exposure { path: path.to_owned(), reach: Reach::Read }.allow(rules)
}
