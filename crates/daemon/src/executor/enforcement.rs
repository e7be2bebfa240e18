//! What the kernel enforces for a session, and what it cannot: the one list of gaps.

use palier_api::v1::{Enforcement, Gap, Tier};
use palier_launcher::Reach;
use palier_policy::{Class, ContainerNetwork, Engine, Level};
use palier_sandbox::{Abi, Isolation, Role};

use crate::container::Container;
use crate::settings::SessionSettings;
use crate::shell::Shell;
use crate::worker::landlock_abi;

/// The protections and abilities that this host cannot give. The file tools lack none on any supported kernel.
pub fn gaps(settings: &SessionSettings, abi: Abi, shell: Option<&Shell>) -> Vec<Gap> {
    let Some(shell) = shell else { return Vec::new() };
    let (isolation, network) = (shell.spec().isolation, shell.spec().network);
    let (bare, is_emulated) = (isolation == Isolation::LandlockOnly, isolation == Isolation::Supervised);
    let hosts = &settings.rights.grants.hosts;
    let only_namespaces = match shell.why_unavailable(Isolation::Namespaces) {
        None => "Remove tier = \"landlock\" from config.toml.".to_owned(),
        Some(why) => format!("Allow user namespaces, as docs/shell.md shows. Here Palier {why}."),
    };
    let namespaces = match shell.why_unavailable(Isolation::Supervised) {
        Some(why) => format!("{only_namespaces} Or let the supervisor do their work. Here it {why}."),
        None => only_namespaces.clone(),
    };
    let or_kernel = |abi: u32| format!("{namespaces} Or use a kernel with Landlock ABI {abi}.");
    let or_open_network = format!("{namespaces} Or open the whole network with hosts = [\"*\"].");
    let unsupervised = shell.why_unsupervised().map(|why| {
        format!(
            "Let Palier use seccomp notification and read its commands' memory, as docs/shell.md shows. Here it {why}."
        )
    });
    let table = [
        (
            "supervisor",
            unsupervised.is_some() && shell.can_write(&[]),
            "Palier cannot tell whose change is whose. What changes while a command runs counts as the command's, git \
             cannot change protected files, and a new one is live until it is set aside.",
            unsupervised.clone().unwrap_or_default(),
        ),
        ("secrets", bare, "Commands can read and change the secrets in the workspace.", namespaces.clone()),
        (
            "protected-files",
            bare && settings.is_writable() && unsupervised.is_some(),
            "Commands can change git hooks, git config and agent config, which run outside the sandbox, until they end \
             and the changes are put back.",
            namespaces.clone(),
        ),
        (
            "metadata",
            bare,
            "Commands can see that a file outside exists, and change the mode, times and attributes of the user's own.",
            namespaces.clone(),
        ),
        (
            "processes",
            isolation.is_on_host(),
            "Commands can see other processes' command lines and lower their priority, and can find out that a file \
             outside exists.",
            only_namespaces.clone(),
        ),
        (
            "shared-ports",
            is_emulated && !hosts.is_open(),
            "The commands' ports are on this machine's own loopback. Its other programs and users can connect to them, \
             and a port can be in use only once.",
            only_namespaces.clone(),
        ),
        (
            "datagrams",
            is_emulated && !abi.guards_socket_paths(),
            "Unix sockets carry streams and packets, but no datagrams, even between commands.",
            format!("{only_namespaces} Or use a kernel with Landlock ABI 9."),
        ),
        (
            "signals",
            bare && !abi.has_scopes(),
            "Commands can signal the user's other processes, and so can outlive their call.",
            or_kernel(6),
        ),
        (
            "loopback",
            bare && !hosts.is_open(),
            "Commands have no network of their own, so they cannot run or reach a server, even on localhost.",
            or_open_network.clone(),
        ),
        (
            "hosts",
            bare && !hosts.is_open() && !hosts.is_empty(),
            "The profile's hosts cannot be told from others, so none is reachable.",
            or_open_network,
        ),
        (
            "unix-sockets",
            !Role::Command(isolation, network).has_unix_sockets(abi),
            "Commands cannot make Unix sockets, so granted sockets and Python's forkserver do not work.",
            if bare {
                or_kernel(9)
            } else {
                "Name hosts in place of \"*\", or use a kernel with Landlock ABI 6.".to_owned()
            },
        ),
        (
            "shared-scratch",
            bare,
            "Commands have $TMPDIR, but no /tmp, /dev/shm or new terminals, so process pools and browsers fail.",
            namespaces.clone(),
        ),
    ];
    let gap = |(name, _, description, remedy): (&str, bool, &str, String)| Gap {
        name: name.into(),
        description: description.into(),
        remedy,
    };
    table.into_iter().filter(|(_, applies, ..)| *applies).map(gap).collect()
}

/// What is in force.
pub fn describe(settings: &SessionSettings, abi: Abi, shell: Option<&Shell>) -> Enforcement {
    let tools = settings.rights.tools;
    let may = match (tools.has(Class::Remove), tools.has(Class::Write)) {
        (true, _) => "read, write, rename and delete",
        (false, true) => "read, create and modify, but not delete, rename, link or chmod,",
        (false, false) => "only read,",
    };
    let mut protections = vec![
        format!(
            "Landlock and seccomp: the file tools can {may} in the workspace and the granted paths, and nowhere else."
        ),
        "Seccomp: the file tools cannot execute programs or make sockets.".to_owned(),
    ];
    let Some(shell) = shell else {
        return Enforcement { landlock_abi: abi.number(), protections, ..Enforcement::default() };
    };

    let spec = shell.spec();
    let paths = |reach| {
        let exposed = shell.exposed().iter().filter(|exposure| exposure.reach == reach);
        exposed.map(|exposure| exposure.path.display().to_string()).collect::<Vec<_>>().join(", ")
    };
    protections.push(format!(
        "Landlock: commands can write only in their temporary directory and in {}.",
        paths(Reach::Write)
    ));
    protections
        .push(format!("Landlock: besides, they can read only what all may read of /etc, and {}.", paths(Reach::Read)));
    let hosts = &settings.rights.grants.hosts;
    protections.extend(match spec.isolation {
        _ if hosts.is_open() => None,
        Isolation::LandlockOnly => Some("Seccomp: commands cannot make network sockets.".to_owned()),
        Isolation::Supervised if hosts.is_empty() => {
            Some("Supervisor: commands reach their session's own ports, and no other network.".to_owned())
        }
        Isolation::Supervised => {
            Some(format!("Supervisor: commands reach their session's own ports, and only {hosts}."))
        }
        Isolation::Namespaces if hosts.is_empty() => {
            Some("Namespaces: commands have a private loopback and no other network.".to_owned())
        }
        Isolation::Namespaces => Some(format!("Namespaces: commands have a private loopback, and reach only {hosts}.")),
    });
    protections.extend(match (shell.why_unsupervised(), spec.isolation) {
        (None, _) => Some("Supervisor: what commands write to protected files is held for a person's yes.".to_owned()),
        (Some(_), Isolation::Namespaces) => Some("Mounts: protected files are read-only.".to_owned()),
        (Some(_), _) => None,
    });
    let tier = match spec.isolation {
        Isolation::LandlockOnly => Tier::Landlock,
        Isolation::Supervised => {
            protections.push("Supervisor: secrets are hidden from commands.".to_owned());
            protections
                .push("Supervisor: commands change no mode or time outside, and signal no process there.".to_owned());
            Tier::Landlock
        }
        Isolation::Namespaces => {
            protections.push("Mounts: secrets are hidden from commands.".to_owned());
            protections.push("Namespaces: commands see no process but their own.".to_owned());
            Tier::Namespaces
        }
    };
    let limits = if spec.cgroup.is_some() { "cgroup" } else { "rlimit" }.to_owned();
    Enforcement { landlock_abi: abi.number(), tier: tier.into(), protections, limits }
}

/// What a session in a container lacks.
pub fn gaps_in(settings: &SessionSettings, container: &Container) -> Vec<Gap> {
    let is_held_back = settings.rights.level < Level::Yolo || settings.rights.subagent && !settings.is_writable();
    let level = is_held_back.then(|| Gap {
        name: "subagent-level".into(),
        description:
            "In its parent's container, this subagent is held to its profile by Palier's checks, not by the kernel."
                .into(),
        remedy: "Open it without a parent, which puts it on the host's workspace, or make it yolo.".into(),
    });
    let undo = container.why_no_undo().map(|why| Gap {
        name: "undo".into(),
        description: "Changes are made in place, and are neither listed nor recorded, so none can be undone.".into(),
        remedy: format!("Let the container use Landlock. Here: {why}."),
    });
    level.into_iter().chain(undo).collect()
}

/// What is in force in a container.
pub fn describe_container(declared: &palier_policy::Container) -> Enforcement {
    let palier_policy::Container { name, image, .. } = declared;
    let (tier, protections) = match declared.engine {
        Engine::Host => (
            Tier::InPlace,
            vec![
                format!("None but the daemon's own container, which [containers.{name}] declares disposable."),
                "Undo is best effort: it covers the workspace alone, and tools can reach the store.".to_owned(),
            ],
        ),
        _ => (
            Tier::Container,
            vec![
                format!(
                    "Container: every tool runs as root in [containers.{name}], made from {image} for this session."
                ),
                "Container: the workspace is a copy without its secrets, and only `palier apply` brings changes back."
                    .to_owned(),
                match &declared.network {
                    ContainerNetwork::Off => "Container: it has a private loopback and no other network.".to_owned(),
                    ContainerNetwork::Default => "Container: it is on the engine's default network.".to_owned(),
                    ContainerNetwork::Named(network) => format!("Container: it is on the engine's network {network}."),
                },
            ],
        ),
    };
    let landlock_abi = landlock_abi().map_or(0, |abi| abi.number());
    Enforcement { landlock_abi, tier: tier.into(), protections, limits: "container".to_owned() }
}
