//! Turning a session's settings into what its launcher is told.

use std::io;
use std::path::{Path, PathBuf};

use palier_launcher::{Exposure, Limits, Places, Reach, Spec, Wrapped};
use palier_policy::{Access, Dirs};
use palier_proxy::Secret;
use palier_sandbox::{Abi, Isolation, Network};

use crate::settings::SessionSettings;
use crate::{id, limits};

/// The spec of a launcher on one tier. It creates nothing, and leaves out the account and the credentials' authority,
/// which only a real session needs.
pub fn spec_of(
    dirs: &Dirs,
    settings: &SessionSettings,
    abi: Abi,
    isolation: Isolation,
    cgroup: Option<PathBuf>,
) -> io::Result<Spec> {
    if isolation.is_on_host() && settings.holds_palier() {
        return Err(io::Error::other(
            "the workspace holds Palier's own directories, and only the namespaces tier can keep commands out of them",
        ));
    }
    let rights = &settings.rights;
    let reach = if settings.is_writable() { Reach::Write } else { Reach::Read };
    Ok(Spec {
        abi,
        isolation,
        network: if rights.grants.hosts.is_open() { Network::Open } else { Network::Closed },
        workspace: Exposure { path: rights.workspace.clone(), reach },
        spelling: settings.spelling.clone(),
        grants: settings.accesses.iter().filter_map(exposure_of).collect(),
        grant_spellings: settings.spellings.clone(),
        client_env: settings.env.clone(),
        granted_env: rights
            .grants
            .env
            .keys()
            .chain(settings.secrets.iter().map(|it| &it.credential.variable))
            .cloned()
            .collect(),
        has_hosts: !rights.grants.hosts.is_empty(),
        has_mirrors: ["deb.debian.org", "archive.ubuntu.com"].iter().any(|host| rights.grants.hosts.allows(host, 80)),
        credentials: None,
        wrapped: settings
            .wrap
            .as_ref()
            .map(|wrap| Wrapped { state: wrap.state.clone(), replacements: replacements(&settings.secrets) }),
        asks: !rights.allows_unlisted_commands(),
        env_from: rights.grants.env_from.iter().map(|from| (from.file.clone(), from.names.clone())).collect(),
        account: Default::default(),
        homes: settings.homes.clone(),
        own_dirs: settings.own_dirs.clone(),
        git_dir: settings.pointers.git_dir.clone(),
        trusted_git_dirs: settings.pointers.targets(),
        git_spellings: settings.pointers.trusted.iter().map(|pointer| pointer.spelling.clone()).collect(),
        places: places(dirs, settings, isolation)?,
        limits: limits_of(settings, isolation),
        cgroup,
    })
}

/// An agent's settings may hold a key that it has been given. Claude Code keeps the end of each key that its user approved.
fn replacements(secrets: &[Secret]) -> Vec<(String, String)> {
    const KEPT: usize = 20;
    const TELLING: usize = 8;
    let end = |text: &str| text[text.ceil_char_boundary(text.len().saturating_sub(KEPT))..].to_owned();
    let both = |Secret { value, placeholder, .. }: &Secret| {
        [(value.clone(), placeholder.clone()), (end(value), end(placeholder))]
    };
    secrets.iter().filter(|secret| secret.value.len() >= TELLING).flat_map(both).collect()
}

/// The exposure that an access asks for, unless it is a host.
pub fn exposure_of(access: &Access) -> Option<Exposure> {
    let (path, reach) = match access {
        Access::Read(path) => (path, Reach::Read),
        Access::Write(path) => (path, Reach::Write),
        Access::Socket(path) => (path, Reach::Socket),
        Access::Host(_) => return None,
    };
    Some(Exposure { path: path.clone(), reach })
}

fn places(dirs: &Dirs, settings: &SessionSettings, isolation: Isolation) -> io::Result<Places> {
    let state = palier_policy::real(&dirs.state);
    let name = id::new(id::Kind::Scratch);
    let session = state.join("sessions").join(&name);
    let lasting = match settings.is_writable() {
        true => palier_toolchains::lasting_dir(&state, &settings.rights.workspace),
        // A read-only shell runs unasked, so it must not be able to plant a program for another session to find.
        false => session.clone(),
    };
    let tmp = match isolation {
        Isolation::Namespaces => PathBuf::from("/tmp"),
        // A short path, since programs make sockets there, and a socket's address holds 107 bytes.
        _ => Path::new("/tmp").canonicalize()?.join(format!("palier-{name}")),
    };
    let is_usable = |dir: &PathBuf| {
        isolation == Isolation::Supervised && rustix::fs::access(dir, rustix::fs::Access::WRITE_OK).is_ok()
    };
    let shm = Path::new("/dev/shm").canonicalize().ok().filter(is_usable).map(|dir| dir.join(format!("palier-{name}")));
    let home_holder =
        settings.wrap.as_ref().map_or(lasting.clone(), |wrap| lasting.join(format!("wrap-{}", wrap.name)));
    Ok(Places { shm: shm.filter(|shm| *shm != tmp), state, lasting, home_holder, session, tmp })
}

fn limits_of(settings: &SessionSettings, isolation: Isolation) -> Limits {
    let machine = limits::machine_memory();
    // At its limit, Kubernetes kills all that is in a container. So one command must be ended first.
    let in_cgroup = super::cgroup::memory_limit().unwrap_or(u64::MAX);
    let memory = (in_cgroup / 10 * 9).min(machine / 4 * 3);
    // With namespaces, `$TMPDIR` is a tmpfs, and so counts against that limit.
    let tmp = if isolation.is_on_host() { machine } else { machine.min(in_cgroup) } / 4;
    let defaults = palier_policy::Limits {
        max_memory: Some(memory),
        max_processes: Some(limits::DEFAULT_PROCESSES),
        max_cpu_seconds: None,
        max_tmp: Some(tmp),
    };
    let chosen = settings.rights.limits(defaults);
    Limits {
        memory: chosen.max_memory.unwrap_or(memory),
        memory_chosen: chosen.max_memory != defaults.max_memory,
        processes: chosen.max_processes.unwrap_or(limits::DEFAULT_PROCESSES),
        cpu_seconds: chosen.max_cpu_seconds,
        // To tmpfs, a size of 0 means no limit.
        tmp: chosen.max_tmp.unwrap_or(tmp).max(1),
    }
}
