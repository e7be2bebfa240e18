//! The root file system of the namespaces tier. It holds what a [`Plan`] exposes, and nothing else exists.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use palier_sandbox::mount::{self, Mount, Writes};
use palier_sandbox::namespace::MountNamespace;
use palier_sandbox::{Access, Rules, open_exact};

use crate::caches::Overlay;
use crate::{DEVICES, Exposure, Plan, Reach, Result, Spec, placeholders};

/// Room for the empty directories and the links that mounts hang on.
const SCAFFOLD_BYTES: u64 = 1 << 20;

const LINKS: [(&str, &str); 6] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
    ("/var/tmp", "/tmp"),
];

/// A prepared root, in a mount namespace of its own.
pub struct Root {
    namespace: MountNamespace,
    /// The file systems that hold nothing but mount points. They are sealed for each command, once it has its own.
    scaffolds: Vec<PathBuf>,
    pub mounts: Vec<Exposure>,
    /// The overlays that could be mounted, each with its place.
    pub overlays: Vec<(PathBuf, Mount)>,
    pub placeholders: Vec<PathBuf>,
    tmp: Mount,
}

impl Root {
    /// Builds the root, and adds rules for the file systems that it makes.
    /// `mount` gives what is to stand at the path of an exposure.
    ///
    /// The caller stays in its own namespace, from which monitors take the directories that a person grants later.
    pub fn build(
        spec: &Spec,
        plan: &Plan,
        tmp: Mount,
        mount: &mut dyn FnMut(&Exposure, &mut Rules) -> Result<Mount>,
        overlays: &[Overlay],
        rules: &mut Rules,
    ) -> Result<Self> {
        let outer = MountNamespace::current()?;
        MountNamespace::branch()?;
        let top = Mount::tmpfs(SCAFFOLD_BYTES)?;
        let mounts = plan.mounts(spec);
        let binds = mounts.iter().map(|exposure| mount(exposure, rules)).collect::<Result<Vec<_>>>()?;
        // Paths still resolve in the old root after this, since a process's root does not follow mounts on top of it.
        top.cover(open_exact(Path::new("/"))?.as_fd())?;
        let root = top.as_fd();
        // The root holds only what is exposed, so there is nothing to hide in its listings.
        rules.allow_open(top.handle()?, Access::List)?;

        for (path, fresh, access) in [
            ("/tmp", &tmp, Access::Full),
            ("/dev/shm", &Mount::tmpfs(spec.limits.tmp)?, Access::Full),
            ("/dev/pts", &Mount::devpts()?, Access::Device),
        ] {
            fresh.place(root, Path::new(path))?;
            rules.allow_open(fresh.handle()?, access)?;
            rules.allow_open(fresh.handle()?, Access::Connect)?;
        }
        for device in DEVICES.map(Path::new).into_iter().filter(|device| device.exists()) {
            Mount::bind(device, Writes::Refused)?.place(root, device)?;
        }
        // The kernel lets a monitor mount a /proc of its own only where one is in view. That one covers this one.
        Mount::bind(Path::new("/proc"), Writes::Allowed)?.place(root, Path::new("/proc"))?;

        let mut scaffolds = scaffolds_in_tmp(spec, plan, &mounts);
        for scaffold in &scaffolds {
            Mount::tmpfs(SCAFFOLD_BYTES)?.place(root, scaffold)?;
        }
        scaffolds.push(PathBuf::from("/"));
        // A declared workspace may hold Palier's own directories. All but the parts made for commands are blanked.
        let (provided, users): (Vec<_>, Vec<_>) =
            mounts.iter().zip(binds).partition(|(mount, _)| spec.is_own(&mount.path));
        for (exposure, bound) in users {
            bound.place(root, &exposure.path)?;
        }
        let is_topmost = |dir: &Path| !dir.parent().is_some_and(|parent| spec.is_own(parent));
        for dir in spec.own_dirs.iter().filter(|dir| plan.exposes(dir) && is_topmost(dir)) {
            Mount::tmpfs(SCAFFOLD_BYTES)?.place(root, dir)?;
            scaffolds.push(dir.clone());
        }
        for (exposure, bound) in provided {
            bound.place(root, &exposure.path)?;
        }
        make_homes_and_links(root, spec, plan)?;
        let overlays =
            overlays.iter().filter_map(|it| Some((it.at.clone(), mount_overlay(root, it, rules).ok()?))).collect();

        top.become_root()?;
        let namespace = MountNamespace::current()?;
        outer.enter()?;
        Ok(Self { namespace, scaffolds, mounts, overlays, placeholders: Vec::new(), tmp })
    }

    /// Moves a monitor into a copy of the root, with `extra` added, and with a `/proc` for its pid namespace.
    pub fn enter(&self, extra: &[Exposure], rules: &mut Rules) -> Result<()> {
        let mut extra: Vec<_> =
            extra.iter().filter(|wanted| !self.mounts.iter().any(|had| had.covers(wanted))).collect();
        extra.sort();
        let binds = extra.iter().copied().map(bind).collect::<Result<Vec<_>>>()?;
        self.namespace.enter()?;
        MountNamespace::branch()?;

        let root = open_exact(Path::new("/"))?;
        let scaffolds =
            self.scaffolds.iter().map(|path| open_exact(path)).collect::<palier_sandbox::Result<Vec<_>>>()?;
        for (added, bound) in extra.iter().zip(binds) {
            // A directory that is granted for reading may hold one that could be written, such as the workspace.
            let covered = self.mounts.iter().chain(extra.iter().copied().take_while(|earlier| earlier != added));
            let covered = covered.filter(|had| had.path.starts_with(&added.path) && !added.covers(had));
            let kept = covered.map(|had| Ok((had, bind(had)?))).collect::<Result<Vec<_>>>()?;
            bound.place(root.as_fd(), &added.path)?;
            for (had, bound) in kept {
                bound.place(root.as_fd(), &had.path)?;
            }
        }
        for scaffold in scaffolds {
            mount::seal(scaffold.as_fd())?;
        }

        let proc = Mount::proc()?;
        proc.cover(open_exact(Path::new("/proc"))?.as_fd())?;
        // A browser writes its id maps here. But root owns /proc/sys, and needs no capability to write much of it.
        if rustix::process::geteuid().is_root() {
            proc.seal()?;
        }
        Ok(rules.allow_open(proc.handle()?, Access::Edit)?)
    }

    /// A view of the session's own `/tmp`, without what is mounted there.
    pub fn tmp(&self, writes: Writes) -> Result<Mount> {
        self.within(|| Ok(self.tmp.bind_alone(writes)?))
    }

    /// Handles on the commands' `/tmp` and `home`. Each is the top of a mount that is attached nowhere, so nothing else of
    /// the root can be reached from it.
    pub fn detached_handles(&self, home: &Path) -> Result<[OwnedFd; 2]> {
        Ok([self.tmp(Writes::Allowed)?.handle()?, self.within(|| Ok(Mount::bind(home, Writes::Allowed)?))?.handle()?])
    }

    /// Does `work` with paths as commands see them.
    fn within<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let outer = MountNamespace::current()?;
        self.namespace.enter()?;
        let outcome = work();
        outer.enter()?;
        outcome
    }

    /// Has an empty file at each of `paths` where nothing else is, and no others. Running commands see the change.
    pub fn set_placeholders(&mut self, paths: &[PathBuf]) -> Result<()> {
        let root = self.within(|| Ok(open_exact(Path::new("/"))?))?;
        // None is made in a mounted directory, where it would be a real file.
        let is_ours = |path: &&PathBuf| !self.mounts.iter().any(|mount| path.starts_with(&mount.path));
        for gone in self.placeholders.extract_if(.., |made| !paths.contains(made)) {
            let _ = placeholders::set(root.as_fd(), &gone, false);
        }
        let made = paths.iter().filter(is_ours).filter(|path| placeholders::set(root.as_fd(), path, true).is_ok());
        self.placeholders.extend(made.cloned());
        Ok(())
    }
}

pub fn bind(exposure: &Exposure) -> Result<Mount> {
    let writes = if exposure.reach == Reach::Write { Writes::Allowed } else { Writes::Refused };
    Ok(Mount::bind_open(open_exact(&exposure.path)?.as_fd(), writes)?)
}

/// Where the workspace or the home lies under `/tmp`, the directories on the way get a file system of their own.
/// Otherwise a write beside the workspace would seem to work, and land in the private `/tmp`.
fn scaffolds_in_tmp(spec: &Spec, plan: &Plan, mounts: &[Exposure]) -> Vec<PathBuf> {
    let paths = mounts.iter().map(|mount| &mount.path).chain(&spec.homes).chain(&plan.withheld);
    let tops = paths.filter_map(|path| Some(Path::new("/tmp").join(path.strip_prefix("/tmp").ok()?.iter().next()?)));
    let tops: BTreeSet<_> = tops.filter(|top| !mounts.iter().any(|mount| top.starts_with(&mount.path))).collect();
    tops.into_iter().collect()
}

/// Makes the links and the empty homes, except in a mounted directory, which has its own.
fn make_homes_and_links(root: BorrowedFd<'_>, spec: &Spec, plan: &Plan) -> Result<()> {
    for home in spec.homes.iter().filter(|home| !plan.exposes(home) && home.parent().is_some()) {
        mount::make_dir(root, home)?;
    }
    let links = plan.links.iter().map(|(link, target)| (Path::new(link), Path::new(target)));
    for (link, target) in links.chain(LINKS.map(|(link, target)| (Path::new(link), Path::new(target)))) {
        if !plan.exposes(link) {
            mount::make_link(root, link, target)?;
        }
    }
    Ok(())
}

fn mount_overlay(root: BorrowedFd<'_>, overlay: &Overlay, rules: &mut Rules) -> Result<Mount> {
    std::fs::create_dir_all(&overlay.upper)?;
    std::fs::create_dir_all(&overlay.work)?;
    let mount = Mount::overlay(&overlay.lower, &overlay.upper, &overlay.work)?;
    mount.place(root, &overlay.at)?;
    rules.allow_open(mount.handle()?, Access::Full)?;
    Ok(mount)
}
