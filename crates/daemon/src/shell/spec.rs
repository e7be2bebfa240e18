//! Turning a session's terms into what its shell host is told.

use std::io;
use std::path::{Path, PathBuf};

use palier_policy::{Access, BashCall, Decision, Dirs};
use palier_sandbox::{Abi, Isolation, Network};
use palier_worker::shell::{Exposure, Limits, Places, Reach, Spec};

use crate::session::Terms;
use crate::{id, limits};

/// The spec of a host on one tier. It creates nothing.
pub fn spec_of(
    dirs: &Dirs,
    terms: &Terms,
    abi: Abi,
    isolation: Isolation,
    cgroup: Option<PathBuf>,
) -> io::Result<Spec> {
    if isolation == Isolation::LandlockOnly && terms.holds_palier() {
        return Err(io::Error::other(
            "the workspace holds Palier's own directories, and only the namespaces tier can keep commands out of them",
        ));
    }
    let rights = &terms.rights;
    let reach = if terms.is_writable() { Reach::Write } else { Reach::Read };
    Ok(Spec {
        abi,
        isolation,
        network: if rights.grants.hosts.is_open() { Network::Open } else { Network::Closed },
        workspace: Exposure { path: rights.workspace.clone(), reach },
        spelling: terms.spelling.clone(),
        grants: terms.accesses.iter().filter_map(exposure_of).collect(),
        grant_spellings: terms.spellings.clone(),
        client_env: terms.env.clone(),
        granted_env: rights.grants.env.keys().cloned().collect(),
        has_hosts: !rights.grants.hosts.is_empty(),
        asks: !matches!(
            rights.decide_bash(BashCall::new("./a-program-that-no-rule-names"), &[]),
            Decision::Allow { .. }
        ),
        env_from: rights.grants.env_from.iter().map(|from| (from.file.clone(), from.names.clone())).collect(),
        homes: terms.homes.clone(),
        own_dirs: terms.own_dirs.clone(),
        trusted_git_dirs: terms.pointers.targets(),
        git_spellings: terms.pointers.trusted.iter().map(|pointer| pointer.spelling.clone()).collect(),
        places: places(dirs, terms, isolation)?,
        limits: limits_of(terms),
        cgroup,
    })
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

fn places(dirs: &Dirs, terms: &Terms, isolation: Isolation) -> io::Result<Places> {
    let state = palier_policy::real(&dirs.state);
    let name = id::new('h');
    let session = state.join("sessions").join(&name);
    let lasting = match terms.is_writable() {
        true => palier_toolchains::lasting_dir(&state, &terms.rights.workspace),
        // A read-only shell runs unasked, so it must not be able to plant a program for another session to find.
        false => session.clone(),
    };
    let tmp = match isolation {
        Isolation::Namespaces => PathBuf::from("/tmp"),
        // A short path, since programs make sockets there, and a socket's address holds 107 bytes.
        Isolation::LandlockOnly => Path::new("/tmp").canonicalize()?.join(format!("palier-{name}")),
    };
    Ok(Places { state, lasting, session, tmp })
}

fn limits_of(terms: &Terms) -> Limits {
    let machine = limits::machine_memory();
    let (memory, tmp) = (machine / 4 * 3, machine / 4);
    let defaults = palier_policy::Limits {
        max_memory: Some(memory),
        max_processes: Some(limits::DEFAULT_PROCESSES),
        max_cpu_seconds: None,
        max_tmp: Some(tmp),
    };
    let chosen = terms.rights.limits(defaults);
    Limits {
        memory: chosen.max_memory.unwrap_or(memory),
        memory_chosen: chosen.max_memory != defaults.max_memory,
        processes: chosen.max_processes.unwrap_or(limits::DEFAULT_PROCESSES),
        cpu_seconds: chosen.max_cpu_seconds,
        // To tmpfs, a size of 0 means no limit.
        tmp: chosen.max_tmp.unwrap_or(tmp).max(1),
    }
}
