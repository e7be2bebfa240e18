//! Setting up a launcher, step by step.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Read};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::wait::{WaitStatus, waitpid};
use palier_sandbox::mount::Mount;
use palier_sandbox::namespace::{self, MountNamespace};
use palier_sandbox::process::{self, Fork, SingleThreaded};
use palier_sandbox::{Filter, Isolation, Metadata, Role, Step};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};

use super::home::{self, Home};
use super::host::Host;
use super::root::{self, Overlay, Root};
use super::{Reach, Ready, Spec, View, command, masks, watch};
use crate::{Error, Result};

/// Where commands find the proxy. Not `localhost`, where it could take a port that a grant forwards or a test wants.
const PROXY: (Ipv4Addr, u16) = (Ipv4Addr::new(127, 0, 31, 28), 31280);

/// Enters the namespaces, and tries what a monitor will need: AppArmor and container runtimes each allow only a part.
pub fn enter_namespaces(spec: &Spec, single_threaded: &SingleThreaded) -> Result<()> {
    namespace::enter(spec.network)?;
    let mount_proc = || Ok(MountNamespace::branch().and_then(|()| Mount::proc()).map(drop)?);
    match succeeds(single_threaded.fork_init()?, mount_proc)? {
        true => Ok(()),
        false => Err(Error::Other("cannot mount /proc in a pid namespace".to_owned())),
    }
}

/// Everything else, in order. Returns the host, its report, and the proxy's socket.
pub fn set_up(spec: Spec, single_threaded: SingleThreaded) -> Result<(Host, Ready, Option<TcpListener>)> {
    let reserved = command::reserve_numbers()?;
    let role = Role::Command(spec.isolation, spec.network);
    // Bound in here and served by the daemon, it is the one way out of the private network.
    let proxy = role.has_private_network().then(|| TcpListener::bind(PROXY)).transpose()?;
    let proxy_address = proxy.as_ref().map(TcpListener::local_addr).transpose()?;

    make_places(&spec)?;
    let claim = File::open(&spec.places.session)?;
    claim.lock_shared()?;
    remove_abandoned(&spec);
    let view = View::of(&spec, proxy_address);
    let support = spec.places.support();
    write_files(&support, &view.toolchains.files)?;
    fs::write(support.join(masks::FILE_COVER), palier_toolchains::MASK)?;
    fs::create_dir_all(support.join(masks::DIR_COVER))?;

    let mut warnings = view.toolchains.warnings.clone();
    let secrets = take_variables(&spec.env_from, &mut warnings);
    // Before the overlays, whose mount points lie in it.
    let (home, is_ready) = Home::prepare(&spec, &view, &single_threaded)?;
    let mut rules = view.rules(&spec)?;
    let (root, overlaid, other_threads) = match spec.isolation {
        Isolation::Namespaces => {
            let (bytes, caches) = (spec.limits.tmp, overlays(&spec, &view));
            let tmp = Mount::tmpfs(bytes)?;
            let (root, overlaid) =
                Root::build(&view, tmp, &mut |path, _| root::bind(path), &caches, bytes, &mut rules)?;
            (Some(root), overlaid, 0)
        }
        Isolation::LandlockOnly => (None, Vec::new(), watch::threads_of_user()),
    };

    // Only a read-only mount stops `chmod`. With none, a shell that is to change nothing does without the call.
    let changes_nothing = spec.grants.iter().chain([&spec.workspace]).all(|had| had.reach != Reach::Write);
    let metadata = if changes_nothing && root.is_none() { Metadata::Frozen } else { Metadata::Changeable };
    let filter = Filter::with_metadata(spec.abi, role, metadata)?;
    let bash = find_bash(&view)?;
    let why_unsupervised = palier_supervisor::why_unavailable(&single_threaded)?;
    let (exposures, repository) = (view.exposures.clone(), view.repository.clone());
    let host = Host {
        _claim: claim,
        home,
        single_threaded,
        rules,
        filter,
        reserved,
        root,
        bash,
        view,
        proxy_address,
        other_threads,
        secrets: secrets.clone(),
        checkout: repository.as_ref().map_or(&spec.workspace.path, |repository| &repository.top).clone(),
        git_masks: Default::default(),
        monitors: 0,
        spec,
    };
    if !(home::mirror_caches(&host, &overlaid)? && is_ready) {
        warnings.push(format!(
            "the commands' home could not be fully prepared, so settings or caches may be missing: with no session \
             open, remove {:?} to start afresh",
            host.spec.places.home()
        ));
    }
    let (files, home) = (host.view.shell_files(&host.spec), host.view.toolchains.env.get("HOME").cloned());
    Ok((host, Ready { files, home, repository, exposed: exposures, secrets, why_unsupervised, warnings }, proxy))
}

/// Runs `work` on the child's side of a fork, and tells the parent whether it worked.
pub fn succeeds(fork: Fork, work: impl FnOnce() -> Result<()>) -> Result<bool> {
    match fork {
        Fork::Child => process::exit(work().is_err().into()),
        Fork::Parent(child) => Ok(matches!(waitpid(child, None).step("wait for a child")?, WaitStatus::Exited(_, 0))),
    }
}

fn make_places(spec: &Spec) -> Result<()> {
    let private = |recursive| {
        let mut builder = DirBuilder::new();
        builder.mode(0o700).recursive(recursive);
        builder
    };
    for dir in [spec.places.home(), spec.places.support()] {
        private(true).create(&dir).step_on("make", &dir)?;
    }
    if spec.isolation == Isolation::LandlockOnly {
        // It lies in a directory that all users share, so it must be new, or left by a host of this session that died.
        let tmp = &spec.places.tmp;
        let is_ours = |found: fs::Metadata| found.is_dir() && found.uid() == rustix::process::geteuid().as_raw();
        if !tmp.symlink_metadata().is_ok_and(is_ours) {
            private(false).create(tmp).step_on("make", tmp)?;
        }
    }
    Ok(())
}

/// Removes what [`make_places`] made for the session alone.
pub fn remove_places(spec: &Spec) {
    remove_tree(&spec.places.session);
    if spec.isolation == Isolation::LandlockOnly {
        remove_tree(&spec.places.tmp);
    }
}

/// Removes the directories of other sessions whose hosts were killed outright, or lost to a power cut.
fn remove_abandoned(spec: &Spec) {
    /// A host takes a moment to lock the directory that it has just made.
    const NEW: Duration = Duration::from_secs(60);
    let sessions = spec.places.session.parent().into_iter().flat_map(fs::read_dir).flatten().flatten();
    let is_old = |dir: &fs::DirEntry| {
        dir.metadata().and_then(|dir| dir.modified()).is_ok_and(|at| at.elapsed().is_ok_and(|age| age > NEW))
    };
    for dir in sessions.filter(is_old).map(|dir| dir.path()) {
        if File::open(&dir).is_ok_and(|claim| claim.try_lock().is_ok()) {
            remove_tree(&dir);
        }
    }
}

/// Removes a directory in which no command is running any more. Go's module cache, for one, has directories that even
/// their owner cannot write.
pub fn remove_tree(top: &Path) {
    if fs::remove_dir_all(top).is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied) {
        let mut pending = vec![top.to_owned()];
        while let Some(dir) = pending.pop() {
            let _ = fs::set_permissions(&dir, Permissions::from_mode(0o700));
            let entries = fs::read_dir(&dir).into_iter().flatten().flatten();
            pending.extend(
                entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()),
            );
        }
        let _ = fs::remove_dir_all(top);
    }
}

/// Writes files into the support directory. Each appears whole, since a running command may be reading it.
pub fn write_files(support: &Path, files: &[palier_toolchains::File]) -> Result<()> {
    let draft = support.with_file_name("draft");
    for file in files {
        let path = support.join(&file.name);
        fs::create_dir_all(path.parent().unwrap_or(support))?;
        fs::write(&draft, &file.bytes)?;
        fs::set_permissions(&draft, Permissions::from_mode(if file.executable { 0o700 } else { 0o600 }))?;
        fs::rename(&draft, &path).step_on("write", &path)?;
    }
    Ok(())
}

/// The user's caches that can have an overlay, each with its lasting layer.
pub fn overlays(spec: &Spec, view: &View) -> Vec<Overlay> {
    let overlay = |cache: &palier_toolchains::Cache| {
        Some(Overlay {
            lower: vec![cache.user.clone()],
            upper: spec.places.lasting.join("layers").join(cache.layer?),
            work: spec.places.session.join("work").join(cache.layer?),
            at: cache.private.clone(),
        })
    };
    view.toolchains.caches.iter().filter_map(overlay).collect()
}

/// The system's bash. The client's `PATH` comes last, and only where commands cannot write.
fn find_bash(view: &View) -> Result<std::ffi::CString> {
    let path = view.toolchains.env.get("PATH").cloned().unwrap_or_default();
    let dirs = ["/bin", "/usr/bin"].map(PathBuf::from).into_iter().chain(std::env::split_paths(&path));
    let is_readable_only = |bash: &PathBuf| {
        let mut holders = view.exposures.iter().filter(|exposure| bash.starts_with(&exposure.path)).peekable();
        holders.peek().is_some() && holders.all(|exposure| exposure.reach == Reach::Read)
    };
    let bash = dirs.filter_map(|dir| dir.join("bash").canonicalize().ok()).find(is_readable_only);
    let bash = bash.ok_or_else(|| Error::Other("cannot find bash: install it".to_owned()))?;
    Ok(std::ffi::CString::new(bash.as_os_str().as_bytes()).map_err(io::Error::from)?)
}

/// The variables that `env_from` names.
fn take_variables(sources: &[(PathBuf, Vec<String>)], warnings: &mut Vec<String>) -> Vec<(String, String)> {
    let mut variables = Vec::new();
    for (file, names) in sources {
        match read_small(file) {
            Ok(bytes) => {
                let found = palier_toolchains::dotenv(&bytes, names);
                let missing = names.iter().filter(|name| found.iter().all(|(found, _)| found != *name));
                warnings.extend(missing.map(|name| format!("env_from: {file:?} does not set {name}")));
                variables.extend(found);
            }
            Err(error) => warnings.push(format!("env_from: cannot read {file:?}: {error}")),
        }
    }
    variables
}

/// Reads a file that may lie in the workspace: through no link, and never waiting on a pipe.
fn read_small(path: &Path) -> io::Result<Vec<u8>> {
    const MAX_BYTES: u64 = 1 << 20;
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?);
    let metadata = file.metadata()?;
    if !metadata.is_file() || metadata.len() > MAX_BYTES {
        return Err(io::Error::other("it is not a regular file of at most 1 MiB"));
    }
    let mut bytes = Vec::new();
    file.take(MAX_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}
