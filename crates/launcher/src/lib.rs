//! Everything that runs before a command is confined. `launch`, below, is the whole order.
//!
//! ```text
//! daemon ── launcher ─┬─ planner, and other short-lived helpers
//!                     └─ monitor ── bash
//! ```
//!
//! A process under Landlock can never mount, so each session has one **launcher** that is never confined. It parses no
//! file. It works once for the session:
//!
//! 1. Enter user, mount and IPC namespaces.
//! 2. Make the session's directories.
//! 3. Fork the [`Planner`], confined to reading, which works out what commands need.
//! 4. Enter a network namespace, and find out what else the kernel allows.
//! 5. Check the planner's [`Plan`].
//! 6. Fill the support directory, which holds shims and copies of settings, and have a confined helper prepare the
//!    commands' home.
//! 7. Gather the Landlock rules, build the root file system, and compile the seccomp filter.
//!
//! Then, whenever the daemon asks, it brings those two directories up to date and forks a **monitor**. That is the first
//! process of a new pid namespace, and goes on:
//!
//! 8. Enter a copy of the root, with what a person has granted since, and with `/etc` as it is by now.
//! 9. Mount the masks, which hide secrets and sockets.
//! 10. Drop all capabilities, and come under Landlock and seccomp.
//!
//! From there the monitor runs the supervisor crate's code. For each command it forks a **shell**, which comes back here:
//!
//! 11. Join a cgroup, and lower the resource limits.
//! 12. Enter a Landlock domain of its own.
//! 13. Install the filter that sends its changes to the supervisor.
//! 14. Execute `bash`.
//!
//! All of that happens before the command is known, so a call finds `bash` already waiting. On the Landlock tier the
//! steps that need namespaces are left out, and the supervisor does their work if it can: see [`Emulated`].

mod caches;
mod dirs;
mod emulation;
mod error;
mod etc;
mod handover;
mod helpers;
mod masks;
mod placeholders;
mod plan;
mod ports;
mod preview;
mod probe;
mod protocol;
mod public;
mod requests;
mod root;
mod trees;

use std::os::fd::{AsFd, OwnedFd};

use palier_channel::Channel;
use palier_sandbox::listeners::SocketTable;
use palier_sandbox::mount::Mount;
use palier_sandbox::process::{self, Reaping, SingleThreaded};
use palier_sandbox::{Access, Filter, Isolation, Metadata, Step, namespace, open_exact};
use rustix::process::{Resource, getrlimit};

pub use self::dirs::{LINKS_RECORD, WORKSPACE_RECORD};
pub use self::emulation::{Emulated, SCAFFOLD};
pub use self::error::{Error, Result};
pub use self::etc::{ACCOUNT_FILES, ETC, Stamps};
pub use self::handover::{Confined, Exec, Monitor, SHELL_DESCRIPTORS, Shell};
use self::helpers::Helpers;
pub use self::helpers::Planner;
pub use self::masks::{DIR_COVER, FILE_COVER};
pub use self::plan::{Cache, DEVICES, Env, Plan, SupportFile, allow_reading};
pub use self::ports::Forward;
use self::ports::Ports;
pub use self::preview::layer_of;
pub use self::protocol::{
    Credentials, Exposure, Layers, Limits, Masks, Places, Preparation, Reach, Ready, Request, Spec, Unready, Wrapped,
};
use self::requests::Launcher;
use self::root::Root;
pub use self::trees::{remove_tree, tree_size};

/// The whole life of a launcher. This crate depends on neither the planner nor the monitor, and calls each only in a
/// process that it has confined.
pub fn serve<P: Planner>(mut daemon: Channel, spec: &Spec, monitor: Monitor) -> Result<()> {
    let outcome = launch::<P>(&mut daemon, spec, monitor);
    if let Err(error) = &outcome {
        let unready = if matches!(error, Error::Unavailable(_)) { Unready::Unavailable } else { Unready::Failed };
        let _ = daemon.send(&Err::<(), _>(unready(error.to_string())));
    }
    drop(daemon);
    // Each monitor ends when the daemon lets go of it, or dies. Only then is nothing using the directories.
    while nix::sys::wait::wait() != Err(nix::errno::Errno::ECHILD) {}
    dirs::remove(spec);
    outcome
}

/// The order of confinement. Each closure runs in a child of the process around it.
fn launch<P: Planner>(daemon: &mut Channel, spec: &Spec, monitor: Monitor) -> Result<()> {
    let single_threaded = &SingleThreaded::check()?;
    process::set_reaping(Reaping::Automatic)?;
    // Before the Landlock rules, which hold so many descriptors that they could take the shell's fixed numbers.
    let reserved = handover::reserve_descriptors()?;
    let has_namespaces = spec.isolation == Isolation::Namespaces;

    // 1. First, so that on a host without namespaces there is nothing to clean up.
    if has_namespaces {
        namespace::enter().map_err(Error::unavailable)?;
    }

    // 2. Before the planner, which knows by these directories where commands can write.
    let (_lock, links_record) = dirs::make(spec)?;

    // 3. The planner runs at the same time as the next step, which is the slowest.
    let helpers = Helpers { spec, single_threaded, links_record };
    let planning = helpers.start_planner::<P>()?;

    // 4. The proxy's socket is bound in here and served outside, so it is the one way out of the private network.
    if spec.role().has_private_network() {
        namespace::branch_network().map_err(Error::unavailable)?;
    }
    let mut ports = Ports::default();
    let proxy = spec.proxy().map(|address| ports.bind(spec, address)).transpose().step("bind the proxy's socket")?;
    let why_unsupervised = probe::probe(spec, single_threaded)?;
    dirs::remove_abandoned(spec);

    // 5. The planner has read files that agents wrote, so nothing is done on its word until this has passed.
    let (mut plan, findings, planner) = planning.wait()?;
    plan.check(spec)?;
    plan.resolver = etc::resolver(&plan);

    // 6. Before the root, since the caches' mount points lie in the home.
    dirs::write_support(spec, &plan.files)?;
    masks::make_covers(spec, &plan.mask_text)?;
    let is_emulated = spec.isolation == Isolation::Supervised;
    let shared = is_emulated.then(|| emulation::prepare(spec, &plan)).transpose()?;
    let mut home_is_ready = helpers.in_home(&plan, |links| planner.prepare_home(links))?;

    // 7. Caches are copied into the home last, since that is only for those that could not be given an overlay.
    let mut rules = plan.rules(spec)?;
    let stamps = etc::allow(&plan, &mut rules)?;
    let slot = caches::Slot::take(spec, &plan);
    let bind = &mut |exposure: &Exposure, _: &mut _| root::bind(exposure);
    let build =
        || Root::build(spec, &plan, Mount::tmpfs(spec.limits.tmp)?, bind, &slot.overlays(spec, &plan), &mut rules);
    let root = has_namespaces.then(build).transpose()?;
    let overlaid = Vec::from_iter(root.iter().flat_map(|root| &root.overlays).map(|(at, _)| at.clone()));
    if overlaid.len() < plan.caches.len() {
        home_is_ready &= helpers.in_home(&plan, |_| planner.mirror_caches(&overlaid))?;
    }
    // Only a read-only mount or a supervisor stops `chmod`. With neither, seccomp denies it where nothing is writable.
    let changes_nothing = spec.grants.iter().chain([&spec.workspace]).all(|place| place.reach != Reach::Write);
    let is_frozen = changes_nothing && spec.isolation == Isolation::LandlockOnly;
    let metadata = if is_frozen { Metadata::Frozen } else { Metadata::Changeable };
    let mut filter = Filter::with_metadata(spec.abi, spec.role(), metadata)?;

    let launcher = Launcher::new(helpers, plan, planner, root, ports);
    launcher.report_ready(daemon, findings, proxy.map(OwnedFd::from), why_unsupervised, home_is_ready, &stamps)?;
    launcher.serve(daemon, |Launcher { mut plan, mut root, ports, git_env, monitors, .. }, preparation, control| {
        // Commands inherit this. If the machine runs out of memory, they are killed before the user's own programs.
        let _ = std::fs::write("/proc/self/oom_score_adj", "500");

        // 8. The cgroups and the new grants are opened first, since no path in the root leads to them.
        let cgroups = spec.cgroup.as_deref().map(open_exact).transpose()?;
        let (mut extra, mut decoy) = (&preparation.extra[..], None);
        if let Some(layers) = &preparation.preview {
            let caches = slot.overlays(spec, &plan);
            let preview = preview::build(spec, &mut plan, root, layers, caches, extra)?;
            (root, rules, filter) = (Some(preview.root), preview.rules, preview.filter);
            (extra, decoy) = (&[], Some(preview.decoy));
        }
        if preparation.preview.is_some() || preparation.etc != stamps {
            etc::allow(&plan, &mut rules)?;
        }
        let extra = &Vec::from_iter(extra.iter().chain(plan.resolver.iter().filter(|it| it.path.exists())).cloned());
        extra.iter().try_for_each(|granted| plan::allow(granted, &mut rules))?;
        let exposures = Vec::from_iter(plan.exposures.iter().chain(extra).cloned());
        let writable = exposures.iter().filter(|place| place.reach == Reach::Write);
        let writable = writable.map(|place| place.path.clone()).collect();
        if let Some(root) = &root {
            root.enter(extra, &mut rules)?;
            etc::mount_accounts(spec, &plan, &mut rules)?;
            // 9. After every other mount, since a later one would uncover what a mask hides.
            masks::apply(spec, &preparation.masks, root.mounts.iter().chain(extra))?;
        }
        // The terminal comes from the new root's `/dev/pts`, and needs a rule before the rules are compiled.
        let terminal = preparation.terminal.then(|| handover::open_terminal(&mut rules)).transpose()?;

        // 10. After the mounts, which Landlock and seccomp both forbid. The monitor changes files for its commands, so
        // it gets their rules, and beyond those only what is added here. `ruleset` is the commands' own, for step 12.
        // Enforcing a ruleset drops the capabilities.
        let ruleset = rules.compile(&filter)?;
        if let Some(cgroups) = &cgroups {
            rules.allow_open(cgroups.try_clone()?, Access::Manage)?;
        }
        let emulate = |shared| {
            emulation::allow(&exposures, &mut rules)?;
            let sockets = SocketTable::open().step("open the table of sockets")?;
            Ok::<_, Error>(Emulated { exposures, masks: &preparation.masks, forwards: ports.0, shared, sockets })
        };
        let emulated = shared.map(emulate).transpose()?;
        if cgroups.is_some() || is_emulated { rules.compile(&filter)?.enforce() } else { ruleset.enforce() }?;
        filter.enforce()?;
        // This closes the rules' descriptors, so that no fork has to copy them.
        drop(rules);

        let (plan, open_files) = (&plan, getrlimit(Resource::Nofile));
        let confined =
            Confined { spec, plan, git_env, number: monitors, writable, cgroups, terminal, decoy, emulated, reserved };
        monitor(confined, single_threaded, control, &|shell| {
            // 11. Before the next step, which takes away the right to write to the cgroup.
            handover::apply_limits(&spec.limits, plan.other_threads, open_files, shell.cgroup)?;
            process::reset_signals()?;
            // 12. From a domain of its own, the shell cannot trace the monitor or open its descriptors.
            ruleset.enforce()?;
            // 13. Last, since from here on each change to a file waits for the supervisor.
            match shell.supervisor {
                Some((intercepted, supervisor)) => supervisor.send_with((), &[intercepted.install()?.as_fd()])?,
                None if is_emulated => return Err(Error::other("without namespaces, this shell needs a supervisor")),
                None => {}
            }
            // 14.
            Ok(process::exec(&plan.bash, shell.arguments, shell.environment)?)
        })
    })
}
