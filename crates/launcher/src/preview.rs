//! The confinement of a preview. Nothing that its command does can last, or reach anything that does.
//!
//! Its monitor builds a root of its own, with no grant in it, and an overlay in place of each directory that commands can write.
//! It has a network of its own too, so not even the session's jobs are in reach.

use std::collections::BTreeSet;
use std::fs;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use palier_sandbox::mount::{Mount, Writes};
use palier_sandbox::namespace::{self, MountNamespace};
use palier_sandbox::{Access, Filter, Isolation, Network, Role, Rules, open_exact};

use crate::caches::Overlay;
use crate::plan::is_plain;
use crate::root::{self, Root};
use crate::{Error, Exposure, Layers, Plan, Reach, Result, Spec};

/// What a preview's monitor uses in place of the session's.
pub struct Preview {
    pub root: Root,
    pub rules: Rules,
    pub filter: Filter,
    /// It is mounted in place of each granted socket, so that the monitor notices a connection.
    pub decoy: UnixListener,
}

/// Where in a preview's directory the changes to `root` go.
pub fn layer_of(dir: &Path, root: &Path) -> PathBuf {
    dir.join(&blake3::hash(root.as_os_str().as_encoded_bytes()).to_hex()[..16]).join("upper")
}

/// Moves a new monitor into a network of its own, takes every grant out of `plan`, and builds a root after the `real` one.
pub fn build(
    spec: &Spec,
    plan: &mut Plan,
    real: Option<Root>,
    layers: &Layers,
    caches: Vec<Overlay>,
    extra: &[Exposure],
) -> Result<Preview> {
    let real = real.ok_or_else(|| Error::other("a preview needs user namespaces"))?;
    namespace::branch_network()?;
    let filter = Filter::new(spec.abi, Role::Command(Isolation::Namespaces, Network::Closed))?;
    withhold(plan, &[&spec.grants, extra].concat());
    // With no network it can install no system package, so it needs no copy of those.
    plan.exposures
        .iter_mut()
        .filter(|it| Some(&it.path) == spec.places.packages().as_ref())
        .for_each(|it| it.reach = Reach::Read);
    let mut rules = plan.rules(spec)?;

    let dir = &layers.dir;
    let real_tmp = real.tmp(Writes::Refused)?;
    // An overlay's layers must be attached, which is done in a namespace of this monitor's own.
    MountNamespace::branch()?;
    fs::create_dir_all(dir.join("tmp"))?;
    real_tmp.cover(open_exact(&dir.join("tmp"))?.as_fd())?;
    let tmp_layer = layer_of(dir, &spec.places.tmp);
    let tmp = overlay(&dir.join("tmp"), &tmp_layer, &dir.join("tmp-work"), &[])?;

    // By way of a handle, since the directory's own path may not fit in an address.
    let handle = open_exact(dir)?;
    let decoy = UnixListener::bind(format!("/proc/self/fd/{}/decoy", handle.as_raw_fd()))?;
    let mut mount = |exposure: &Exposure, rules: &mut Rules| {
        let (mount, access) = match exposure.reach {
            Reach::Read => return root::bind(exposure),
            Reach::Socket => (Mount::bind(&dir.join("decoy"), Writes::Refused)?, Access::Connect),
            Reach::Write => {
                let upper = layer_of(dir, &exposure.path);
                (overlay(&exposure.path, &upper, &upper.with_file_name("work"), &layers.foreign_dirs)?, Access::Full)
            }
        };
        rules.allow_open(mount.handle()?, access)?;
        Ok(mount)
    };
    let caches = caches.into_iter().map(|cache| {
        let upper = layer_of(dir, &cache.at);
        let lower = Some(cache.upper).filter(|lasting| lasting.exists()).into_iter().chain(cache.lower).collect();
        Overlay { lower, work: upper.with_file_name("work"), upper, at: cache.at }
    });
    let caches: Vec<_> = caches.collect();
    let mut root = Root::build(spec, plan, tmp, &mut mount, &caches, &mut rules)?;
    root.set_placeholders(&real.placeholders)?;
    Ok(Preview { root, rules, filter, decoy })
}

/// Takes the secrets and the `grants` away. A socket keeps its place, for the decoy to be mounted there.
fn withhold(plan: &mut Plan, grants: &[Exposure]) {
    plan.secrets.clear();
    plan.withheld = grants.iter().map(|grant| grant.path.clone()).collect();
    plan.exposures = std::mem::take(&mut plan.ungranted);
    plan.exposures.extend(grants.iter().filter(|grant| grant.reach == Reach::Socket).cloned());
    plan.exposures.retain(|exposure| exposure.path.exists());
    plan.exposures.sort();
    plan.exposures.dedup();
}

/// An overlay copies a directory up before anything in it changes, and fails with EOVERFLOW unless its owner and its group
/// exist in this namespace. Only the user's own do. So each of the `foreign` ones gets an empty stand-in of the user's, in
/// a layer above the real one.
fn overlay(lower: &Path, upper: &Path, work: &Path, foreign: &[PathBuf]) -> Result<Mount> {
    fs::create_dir_all(upper)?;
    fs::create_dir_all(work)?;
    // The overlay's top shows the mode of this one.
    fs::set_permissions(upper, fs::metadata(lower)?.permissions())?;
    let names = foreign.iter().filter_map(|dir| dir.strip_prefix(lower).ok()).filter(|name| is_plain(name));
    let (names, stand_ins) = (BTreeSet::from_iter(names.flat_map(Path::ancestors)), upper.with_file_name("stand-ins"));
    let real = |name| Some((name, fs::symlink_metadata(lower.join(name)).ok().filter(fs::Metadata::is_dir)?));
    // Deepest first, since a mode may forbid adding to the directory.
    for (name, real) in names.iter().rev().filter_map(real) {
        fs::create_dir_all(stand_ins.join(name))?;
        fs::set_permissions(stand_ins.join(name), real.permissions())?;
    }
    let layers = Vec::from_iter([stand_ins].into_iter().filter(|dir| dir.exists()).chain([lower.to_owned()]));
    Ok(Mount::overlay(&layers, upper, work)?)
}
