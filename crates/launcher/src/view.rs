//! What a session's commands can reach: the one allow-list from which both mounts and Landlock rules are made.

use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use palier_sandbox::{Access, Isolation, Network, Rules};
use palier_toolchains::{Input, Plan};
use palier_workspace::{Repository, path_bytes};
use serde::{Deserialize, Serialize};

use super::Spec;
use super::public::allow_public;
use crate::Result;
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

/// Of this directory, commands can read only what every user may.
const ETC: &str = "/etc";

/// The devices that commands can use. `/dev/tty` is only ever a terminal of the command's own.
pub(crate) const DEVICES: [&str; 6] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];

/// How far commands can go with a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Reach {
    /// Read and execute.
    Read,
    /// Also create, change, rename and delete.
    Write,
    /// Connect to the socket.
    Socket,
}

/// A file, or a directory with all that is beneath it, that commands can reach.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Exposure {
    /// Its canonical path.
    #[serde(with = "path_bytes")]
    pub path: PathBuf,
    /// How far.
    pub reach: Reach,
}

impl Exposure {
    /// Whether a mount of this makes one of `other` needless.
    pub(crate) fn shows(&self, other: &Self) -> bool {
        other.path.starts_with(&self.path) && (self.reach == Reach::Write || other.reach != Reach::Write)
    }

    /// Adds the Landlock rule for it.
    pub(crate) fn allow(&self, rules: &mut Rules) -> Result<()> {
        let access = match self.reach {
            Reach::Read if self.path == Path::new(ETC) => return allow_public(&self.path, rules),
            Reach::Read => Access::Run,
            Reach::Write => Access::Full,
            Reach::Socket => Access::Connect,
        };
        Ok(rules.allow(&self.path, access)?)
    }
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
    pub(crate) homes: Vec<PathBuf>,
    /// The granted paths that a preview does without.
    pub(crate) withheld: Vec<PathBuf>,
    own_dirs: Vec<PathBuf>,
    /// What the exposures would be with no grant.
    ungranted: Vec<Exposure>,
}

impl View {
    /// Works out the view. It changes nothing.
    pub fn of(spec: &Spec, proxy: Option<SocketAddr>) -> Self {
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
        let toolchains = plan_toolchains(spec, repository.as_ref(), &[&exposures[..], &spec.grants].concat(), proxy);
        exposures.push(Exposure { path: spec.places.home(), reach: Reach::Write });
        exposures.push(Exposure { path: spec.places.support(), reach: Reach::Read });

        let read: Vec<_> = SYSTEM.iter().map(PathBuf::from).chain(toolchains.read.iter().cloned()).collect();
        let (homes, own_dirs) = (spec.homes.clone(), spec.own_dirs.clone());
        let (links, withheld, ungranted) = (BTreeMap::new(), Vec::new(), exposures.clone());
        exposures.extend_from_slice(&spec.grants);
        let mut view = Self { exposures, repository, toolchains, links, homes, withheld, own_dirs, ungranted };
        for path in &read {
            view.expose(path);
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
    fn expose(&mut self, path: &Path) {
        let Ok(trace) = Trace::of(path) else { return };
        let writable = self.exposures.iter().filter(|had| had.reach == Reach::Write);
        let writable = writable.map(|had| &had.path).chain(&self.toolchains.distrusted);
        let planted = trace.planted_link(&writable.cloned().collect::<Vec<_>>()).is_some();
        if planted || self.is_palier(&trace.end) || self.homes.contains(&trace.end) {
            return;
        }
        self.links.extend(trace.links);
        let path = trace.end;
        if self.homes.iter().chain(&self.own_dirs).any(|private| private.starts_with(&path)) {
            let children = fs::read_dir(&path).into_iter().flatten().flatten();
            for child in children.filter(|child| child.file_type().is_ok_and(|kind| !kind.is_symlink())) {
                self.expose(&child.path());
            }
            return;
        }
        for list in [&mut self.exposures, &mut self.ungranted] {
            if !list.iter().any(|had| path.starts_with(&had.path)) {
                list.push(Exposure { path: path.clone(), reach: Reach::Read });
            }
        }
    }

    /// Takes the grants away. A socket keeps its place, for a decoy to be mounted there.
    pub(crate) fn withhold(&mut self, grants: &[Exposure]) {
        self.withheld = grants.iter().map(|grant| grant.path.clone()).collect();
        self.exposures = std::mem::take(&mut self.ungranted);
        self.exposures.extend(grants.iter().filter(|grant| grant.reach == Reach::Socket).cloned());
        self.exposures.retain(|exposure| exposure.path.exists());
        self.exposures.sort();
        self.exposures.dedup();
    }

    /// What gives commands `wanted` on the canonical `path`, masks aside.
    pub fn rule_for(&self, spec: &Spec, path: &Path, wanted: Reach) -> Option<&'static str> {
        let is_public = |part: &Path| part.metadata().map_or(true, |metadata| metadata.mode() & 0o004 != 0);
        let gives = |had: &&Exposure| {
            path.starts_with(&had.path)
                && (had.reach == wanted || had.reach == Reach::Write)
                && (had.path != Path::new(ETC) || path.ancestors().all(is_public))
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
        } else if self.is_palier(&exposure.path) {
            "it is in the home that commands have in this workspace"
        } else if SYSTEM.iter().any(|system| exposure.path.starts_with(system)) {
            "it is part of the system"
        } else {
            "it is on the client's PATH, or belongs to a toolchain or a package cache"
        })
    }

    /// Whether `path` lies in one of Palier's own directories.
    pub(crate) fn is_palier(&self, path: &Path) -> bool {
        self.own_dirs.iter().any(|dir| path.starts_with(dir))
    }

    /// The topmost of Palier's own directories that lie in an exposed one.
    pub(crate) fn blanks(&self) -> impl Iterator<Item = &PathBuf> {
        let exposed = |dir: &Path| self.exposures.iter().any(|exposure| dir.starts_with(&exposure.path));
        self.own_dirs
            .iter()
            .filter(move |dir| exposed(dir) && !dir.parent().is_some_and(|parent| self.is_palier(parent)))
    }

    /// The exposures that need a mount of their own.
    pub(crate) fn mounts(&self) -> Vec<Exposure> {
        let mut mounts: Vec<Exposure> = Vec::new();
        for exposure in &self.exposures {
            let is_decoy = exposure.reach == Reach::Socket && self.withheld.contains(&exposure.path);
            if is_decoy || self.is_palier(&exposure.path) || !mounts.iter().any(|mount| mount.shows(exposure)) {
                mounts.push(exposure.clone());
            }
        }
        mounts
    }

    /// The Landlock rules. With namespaces, the root adds those for the file systems that it makes.
    pub(crate) fn rules(&self, spec: &Spec) -> Result<Rules> {
        let mut rules = Rules::default();
        for exposure in self.exposures.iter().filter(|had| had.reach != Reach::Socket || self.withheld.is_empty()) {
            exposure.allow(&mut rules)?;
        }
        for device in DEVICES.map(Path::new).into_iter().filter(|device| device.exists()) {
            rules.allow(device, Access::Device)?;
        }
        if spec.isolation == Isolation::LandlockOnly {
            // A rule on /proc/self would cover one process. Landlock still keeps a command from the memory, the
            // environment and the descriptors of any process outside.
            rules.allow(Path::new("/proc"), Access::Read)?;
            rules.allow(&spec.places.tmp, Access::Full)?;
            rules.allow(&spec.places.tmp, Access::Connect)?;
        }
        Ok(rules)
    }
}

fn plan_toolchains(
    spec: &Spec,
    repository: Option<&Repository>,
    exposures: &[Exposure],
    proxy: Option<SocketAddr>,
) -> Plan {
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
            Network::Closed if spec.has_hosts && proxy.is_some() => palier_toolchains::Network::Hosts,
            Network::Closed => palier_toolchains::Network::Off,
        },
        proxy,
        ssh_agent: ssh_agent.as_deref().filter(is_granted),
    })
}
