//! What a session's commands can reach: the workspace, the grants, the repository, the system and the toolchains.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use palier_launcher::{DEVICES, ETC, Exposure, Reach, Spec};
use palier_sandbox::{Isolation, Network};
use palier_toolchains::{AgentState, Credentials, Input, Packages, Plan};
use palier_workspace::Repository;
use palier_workspace::Trace;

/// The parts of the system that commands can read and run, where they exist.
const SYSTEM: [&str; 20] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/opt",
    "/nix/store",
    "/gnu/store",
    "/run/current-system",
    ETC,
    // These two are often links into /run or /var.
    "/etc/resolv.conf",
    "/etc/ssl/certs",
    "/var/cache/fontconfig",
    "/var/lib/ca-certificates",
    "/var/lib/dpkg/status",
    // Runtimes size their thread pools and heaps by these.
    "/sys/devices/system/cpu",
    "/sys/devices/system/node",
    "/sys/kernel/mm",
];

/// Whether every command can read the canonical `path`, as a part of the system.
pub fn is_system_file(path: &Path) -> bool {
    SYSTEM.iter().any(|system| path.starts_with(system) && (*system != ETC || is_public(path)))
}

/// Of `/etc`, commands get only what every user can read.
fn is_public(path: &Path) -> bool {
    path.ancestors().all(|part| part.metadata().map_or(true, |metadata| metadata.mode() & 0o004 != 0))
}

/// Everything that commands can reach.
pub struct View {
    /// Sorted, so that a directory comes before what is in it.
    pub exposures: Vec<Exposure>,
    /// The workspace's repository.
    pub repository: Option<Repository>,
    /// The commands' environment, and what the user's toolchains need.
    pub toolchains: Plan,
    /// The links on the way to the exposures, each with its text.
    pub(crate) links: BTreeMap<PathBuf, PathBuf>,
    /// What the exposures would be with no grant.
    pub(crate) ungranted: Vec<Exposure>,
}

impl View {
    /// Works out the view. It changes nothing.
    pub fn of(spec: &Spec) -> Self {
        let never_expose = [&spec.homes[..], &spec.own_dirs].concat();
        let repository = Repository::discover(&spec.workspace.path, &never_expose, &spec.trusted_git_dirs);
        let mut exposures = vec![spec.workspace.clone()];
        if let Some(Repository { top, common_dir, alternates, .. }) = &repository {
            exposures.extend(alternates.iter().map(|objects| Exposure { path: objects.clone(), reach: Reach::Read }));
            // Git compares the whole checkout with its index, and writes beside its objects.
            exposures.push(Exposure { path: top.clone(), reach: Reach::Read });
            exposures.extend(
                (!common_dir.starts_with(&spec.workspace.path))
                    .then(|| Exposure { path: common_dir.clone(), reach: spec.workspace.reach }),
            );
        }
        let toolchains = plan_toolchains(spec, repository.as_ref(), &[&exposures[..], &spec.grants].concat());
        exposures.extend(spec.provided());

        let read: Vec<_> = SYSTEM.iter().map(PathBuf::from).chain(toolchains.read.iter().cloned()).collect();
        let ungranted = exposures.clone();
        exposures.extend_from_slice(&spec.grants);
        let mut view = Self { exposures, repository, toolchains, links: BTreeMap::new(), ungranted };
        for path in &read {
            view.expose(spec, path);
        }
        let home = spec.client_env.get("HOME").map(PathBuf::from).filter(|home| home.is_absolute());
        for spelling in spec.grant_spellings.iter().chain(&spec.git_spellings).chain([&spec.spelling]).chain(&home) {
            view.links.extend(Trace::of(spelling).into_iter().flat_map(|trace| trace.links));
        }
        view.exposures.sort();
        view.exposures.dedup();
        view
    }

    /// Exposes `path` for reading, if it exists. Where it holds a home or Palier's own files, all but those.
    fn expose(&mut self, spec: &Spec, path: &Path) {
        let Ok(trace) = Trace::of(path) else { return };
        let writable = self.exposures.iter().filter(|had| had.reach == Reach::Write);
        let writable = writable.map(|had| &had.path).chain(&self.toolchains.distrusted);
        let planted = trace.planted_link(&writable.cloned().collect::<Vec<_>>()).is_some();
        if planted || spec.is_own(&trace.end) || spec.homes.contains(&trace.end) {
            return;
        }
        self.links.extend(trace.links);
        let path = trace.end;
        if spec.homes.iter().chain(&spec.own_dirs).any(|private| private.starts_with(&path)) {
            let children = fs::read_dir(&path).into_iter().flatten().flatten();
            for child in children.filter(|child| child.file_type().is_ok_and(|kind| !kind.is_symlink())) {
                self.expose(spec, &child.path());
            }
            return;
        }
        for list in [&mut self.exposures, &mut self.ungranted] {
            if !list.iter().any(|had| path.starts_with(&had.path)) {
                list.push(Exposure { path: path.clone(), reach: Reach::Read });
            }
        }
    }

    /// What gives commands `wanted` on the canonical `path`, masks aside.
    pub fn rule_for(&self, spec: &Spec, path: &Path, wanted: Reach) -> Option<&'static str> {
        let gives = |had: &&Exposure| {
            path.starts_with(&had.path)
                && (had.reach == wanted || had.reach == Reach::Write)
                && (had.path != Path::new(ETC) || is_public(path))
        };
        let Some(exposure) = self.exposures.iter().find(gives) else {
            // With namespaces, the host's /tmp is not the commands', so a file that exists there is not theirs.
            let is_tmp = path.parent() == Some(&spec.places.tmp) && !path.exists();
            let is_device = DEVICES.iter().any(|device| path == Path::new(device));
            return is_tmp
                .then_some("it is in the session's private temporary directory")
                .or(is_device.then_some("it is a harmless device"));
        };
        let in_repository = |repository: &Repository| {
            [&repository.top, &repository.common_dir]
                .into_iter()
                .chain(&repository.alternates)
                .any(|dir| *dir == exposure.path)
        };
        Some(if self.repository.as_ref().is_some_and(in_repository) {
            "it belongs to the workspace's git repository"
        } else if spec.is_own(&exposure.path) {
            "it is in the home that commands have in this workspace"
        } else if SYSTEM.iter().any(|system| exposure.path.starts_with(system)) {
            "it is part of the system"
        } else {
            "it is on the client's PATH, or belongs to a toolchain or a package cache"
        })
    }
}

fn plan_toolchains(spec: &Spec, repository: Option<&Repository>, exposures: &[Exposure]) -> Plan {
    let writable: Vec<_> =
        exposures.iter().filter(|had| had.reach == Reach::Write).map(|had| had.path.clone()).collect();
    let granted = exposures.iter().map(|had| &had.path).chain(&spec.grant_spellings).chain([&spec.spelling]);
    let granted = Vec::from_iter(granted.cloned());
    let ssh_agent = spec.client_env.get("SSH_AUTH_SOCK").and_then(|socket| fs::canonicalize(socket).ok());
    let is_granted =
        |socket: &&Path| spec.grants.iter().any(|grant| grant.reach == Reach::Socket && grant.path == *socket);
    palier_toolchains::plan(&Input {
        env: &spec.client_env,
        extra_env: &|name| spec.granted_env.iter().any(|granted| granted == name),
        homes: &spec.homes,
        never_expose: &spec.own_dirs,
        workspace: &spec.workspace.path,
        checkout: repository.map(|repository| repository.top.as_path()),
        read_only_git_dir: repository
            .map(|repository| repository.common_dir.as_path())
            .filter(|dir| !writable.iter().any(|granted| dir.starts_with(granted))),
        state: &spec.places.state,
        writable: &writable,
        granted: &granted,
        home: &spec.places.home(),
        asks: spec.asks,
        has_mounts: spec.isolation == Isolation::Namespaces,
        tmp: &spec.places.tmp,
        support: &spec.places.support(),
        network: match spec.network {
            Network::Open => palier_toolchains::Network::Open,
            Network::Closed if spec.has_hosts && spec.proxy().is_some() => palier_toolchains::Network::Hosts,
            Network::Closed => palier_toolchains::Network::Off,
        },
        proxy: spec.proxy(),
        ssh_agent: ssh_agent.as_deref().filter(is_granted),
        credentials: spec
            .credentials
            .as_ref()
            .map(|it| Credentials { authority: &it.authority, passwords: &it.passwords }),
        packages: spec.places.packages().as_deref().map(|dir| Packages { dir, has_mirrors: spec.has_mirrors }),
        agent_state: spec
            .wrapped
            .as_ref()
            .map(|it| AgentState { entries: &it.state, replacements: &it.replacements })
            .unwrap_or_default(),
    })
}
