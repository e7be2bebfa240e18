//! A monitor for a preview. Nothing that its command does can last, or reach anything that does.
//!
//! It builds a root of its own, with no grant in it, and an overlay in place of each directory that commands can write.
//! It has a network of its own too, so not even the session's jobs are in reach.

use std::fs;
use std::net::TcpListener;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use palier_sandbox::mount::{Mount, Writes};
use palier_sandbox::namespace::{self, MountNamespace};
use palier_sandbox::{Access, Filter, Isolation, Network, Role, Rules, open_exact};

use super::host::Host;
use super::root::{self, Overlay, Root};
use super::{Exposure, Layers, Reach, Reached, setup};
use crate::{Error, Result};

/// Where in a preview's directory the changes to `root` go.
pub fn layer_of(dir: &Path, root: &Path) -> PathBuf {
    dir.join(&blake3::hash(root.as_os_str().as_encoded_bytes()).to_hex()[..16]).join("upper")
}

/// Gives `host`, in a monitor that was just forked, the preview's root, rules and filter in place of the session's.
pub fn divert(host: &mut Host, layers: &Layers, granted: &[Exposure]) -> Result<Decoys> {
    let real = host.root.take().ok_or_else(|| Error::Other("a preview needs user namespaces".to_owned()))?;
    namespace::branch_network()?;
    host.filter = Filter::new(host.spec.abi, Role::Command(Isolation::Namespaces, Network::Closed))?;
    host.secrets.clear();
    let withheld = [&host.spec.grants, granted].concat();
    host.view.withhold(&withheld);
    let mut rules = host.view.rules(&host.spec)?;

    let dir = &layers.dir;
    let real_tmp = real.tmp(Writes::Refused)?;
    // An overlay's layers must be attached, which is done in a namespace of this monitor's own.
    MountNamespace::branch()?;
    fs::create_dir_all(dir.join("tmp"))?;
    real_tmp.cover(open_exact(&dir.join("tmp"))?.as_fd())?;
    let tmp_layer = layer_of(dir, &host.spec.places.tmp);
    let tmp = overlay(&dir.join("tmp"), &tmp_layer, &dir.join("tmp-work"))?;

    let decoys = Decoys::new(host, dir)?;
    let mut mount = |exposure: &Exposure, rules: &mut Rules| {
        let (mount, access) = match exposure.reach {
            Reach::Read => return root::bind(exposure),
            Reach::Socket => (Mount::bind(&dir.join(DECOY), Writes::Refused)?, Access::Connect),
            Reach::Write => {
                let upper = layer_of(dir, &exposure.path);
                (overlay(&exposure.path, &upper, &upper.with_file_name("work"))?, Access::Full)
            }
        };
        rules.allow_open(mount.handle()?, access)?;
        Ok(mount)
    };
    let caches = setup::overlays(&host.spec, &host.view).into_iter().map(|cache| {
        let upper = layer_of(dir, &cache.at);
        let lower = Some(cache.upper).filter(|lasting| lasting.exists()).into_iter().chain(cache.lower).collect();
        Overlay { lower, work: upper.with_file_name("work"), upper, at: cache.at }
    });
    let caches: Vec<_> = caches.collect();
    let (mut root, _) = Root::build(&host.view, tmp, &mut mount, &caches, host.spec.limits.tmp, &mut rules)?;
    root.set_placeholders(real.placeholders())?;
    (host.root, host.rules) = (Some(root), rules);
    Ok(decoys)
}

fn overlay(lower: &Path, upper: &Path, work: &Path) -> Result<Mount> {
    fs::create_dir_all(upper)?;
    fs::create_dir_all(work)?;
    // The overlay's top shows the mode of this one.
    fs::set_permissions(upper, fs::metadata(lower)?.permissions())?;
    Ok(Mount::overlay(&[lower.to_owned()], upper, work)?)
}

const DECOY: &str = "decoy";

/// What stands in for the proxy and for the granted sockets, so that reaching for one is noticed.
pub struct Decoys {
    proxy: Option<TcpListener>,
    socket: UnixListener,
    were_reached: bool,
}

impl Decoys {
    fn new(host: &Host, dir: &Path) -> Result<Self> {
        let proxy = host.proxy_address.map(TcpListener::bind).transpose()?;
        proxy.as_ref().map(|proxy| proxy.set_nonblocking(true)).transpose()?;
        // By way of a handle, since the directory's own path may not fit in an address.
        let dir = open_exact(dir)?;
        let socket = UnixListener::bind(format!("/proc/self/fd/{}/{DECOY}", dir.as_raw_fd()))?;
        socket.set_nonblocking(true)?;
        Ok(Self { proxy, socket, were_reached: false })
    }

    /// Hangs up on whoever has connected, so that they do not wait for an answer.
    pub fn turn_away(&mut self) {
        let accept = || self.socket.accept().is_ok() || self.proxy.as_ref().is_some_and(|proxy| proxy.accept().is_ok());
        self.were_reached |= (0..1000).take_while(|_| accept()).count() > 0;
    }

    /// How far the command tried to go. The counters are those of its own network.
    pub fn reached(&mut self) -> Reached {
        self.turn_away();
        let read = |file| fs::read_to_string(file).unwrap_or_default();
        let (v4, v6) = (read("/proc/net/snmp"), read("/proc/net/snmp6"));
        let lines: Vec<_> = v4.lines().collect();
        let named = lines.chunks_exact(2).flat_map(|pair| pair[0].split(' ').zip(pair[1].split(' ')));
        let counters = named.chain(v6.lines().filter_map(|line| line.split_once(char::is_whitespace)));
        let raised: Vec<_> = counters.filter(|(_, count)| count.trim() != "0").map(|(name, _)| name).collect();
        // A datagram to a closed port is, as a rule, a question to the host's resolver.
        match |names: &[&str]| names.iter().any(|name| raised.contains(name)) {
            any if self.were_reached || any(&["OutNoRoutes", "Ip6OutNoRoutes", "NoPorts", "Udp6NoPorts"]) => {
                Reached::Out
            }
            any if any(&["AttemptFails"]) => Reached::Loopback,
            _ => Reached::Nothing,
        }
    }
}
