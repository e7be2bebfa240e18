//! What a session's file workers are given of its commands' view.

use std::path::PathBuf;

use palier_launcher::{Exposure, Reach, Spec};
use palier_sandbox::Isolation;
use palier_workspace::{Link, ShellFiles};

use crate::View;

impl View {
    /// The places that the file tools share with commands.
    pub fn shell_files(&self, spec: &Spec) -> ShellFiles {
        // The file tools do not know the secrets in the checkout beyond the workspace, so they get none of that.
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
            // An exposed path under the host's /tmp is mounted in the session's /tmp, and so are its parents.
            let top =
                |path: &PathBuf| Some(spec.places.tmp.join(path.strip_prefix(&spec.places.tmp).ok()?.iter().next()?));
            excluded.extend(self.exposures.iter().map(|exposure| &exposure.path).chain(&spec.homes).filter_map(top));
            // /var/tmp is a link to /tmp, unless something is mounted beneath it.
            let mut places = self.exposures.iter().map(|exposure| &exposure.path).chain(&spec.homes);
            let is_link = !places.any(|path| path.starts_with("/var/tmp"));
            links.extend(is_link.then(|| Link("/var/tmp".into(), spec.places.tmp.clone())));
            caches.extend(self.toolchains.caches.iter().map(|cache| cache.private.clone()));
        }
        excluded.sort();
        excluded.dedup();
        let aliases =
            if spec.isolation == Isolation::Supervised { vec!["/tmp".into(), "/var/tmp".into()] } else { vec![] };
        ShellFiles { tmp: spec.places.tmp.clone(), aliases, home: spec.places.home(), caches, read, excluded, links }
    }
}
