//! The hosts that a session's commands may reach.

use std::collections::BTreeSet;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use crate::spelling::quoted;

const DEFAULT_PORTS: [u16; 2] = [80, 443];

/// The hosts that each package manager needs to download.
const PRESETS: &[(&str, &[&str])] = &[
    ("pypi", &["pypi.org", "files.pythonhosted.org"]),
    ("npm", &["registry.npmjs.org", "registry.yarnpkg.com"]),
    ("crates", &["crates.io", "index.crates.io", "static.crates.io"]),
    ("github", &["github.com", "api.github.com", "codeload.github.com", "*.githubusercontent.com"]),
    ("go", &["proxy.golang.org", "sum.golang.org"]),
    ("maven", &["repo.maven.apache.org", "repo1.maven.org"]),
    ("rubygems", &["rubygems.org", "index.rubygems.org"]),
    (
        "debian",
        &[
            "deb.debian.org",
            "security.debian.org",
            "archive.ubuntu.com",
            "*.archive.ubuntu.com",
            "security.ubuntu.com",
            "ports.ubuntu.com",
            "*.ports.ubuntu.com",
        ],
    ),
];

/// A pattern that names no host.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} is not {}", quoted(.0), BadHost::EXPECTED)]
pub struct BadHost(String);

impl BadHost {
    pub(crate) const EXPECTED: &str = "a host such as \"example.com\", \"*.example.com\" or \"localhost:5432\", \
        nor a preset (pypi, npm, crates, github, go, maven, rubygems, debian)";
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Target {
    /// `localhost`, `127.0.0.1` or `::1`.
    Localhost,
    Address(IpAddr),
    Name(String),
    /// Every name that ends in this, which starts with a dot.
    Beneath(String),
}

impl Target {
    fn of_address(address: IpAddr) -> Self {
        match address.to_canonical() {
            IpAddr::V4(Ipv4Addr::LOCALHOST) | IpAddr::V6(Ipv6Addr::LOCALHOST) => Self::Localhost,
            other => Self::Address(other),
        }
    }

    /// Reads one host. Anything that a resolver might read otherwise, such as `0x7f.1`, is refused.
    fn of_host(host: &str) -> Option<Self> {
        if let Some(bracketed) = host.strip_prefix('[') {
            return Some(Self::of_address(IpAddr::V6(bracketed.strip_suffix(']')?.parse().ok()?)));
        }
        if let Ok(address) = host.parse() {
            return Some(Self::of_address(address));
        }
        let name = host.strip_suffix('.').unwrap_or(host).to_ascii_lowercase();
        let is_label = |label: &str| {
            (1..64).contains(&label.len()) && label.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
        };
        let ends_in_a_word = name.rsplit('.').next()?.starts_with(|c: char| c.is_ascii_alphabetic());
        let valid = name.len() <= 253 && name.split('.').all(is_label) && ends_in_a_word;
        valid.then(|| if name == "localhost" { Self::Localhost } else { Self::Name(name) })
    }

    fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Beneath(suffix), Self::Name(name) | Self::Beneath(name)) => name.ends_with(suffix),
            _ => self == other,
        }
    }
}

/// A set of hosts and ports. The default is no network.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hosts {
    open: bool,
    rules: BTreeSet<(Target, u16)>,
}

impl Hosts {
    /// The hosts that these patterns name.
    pub fn parse<S: AsRef<str>>(patterns: impl IntoIterator<Item = S>) -> Result<Self, BadHost> {
        let mut hosts = Self::default();
        for pattern in patterns {
            let pattern = pattern.as_ref().trim();
            hosts.add(pattern).ok_or_else(|| BadHost(pattern.to_owned()))?;
        }
        Ok(hosts)
    }

    /// One name or address, at one port or at both of the default ones. A preset or a wildcard means nothing here, so
    /// `host` may be a command's text.
    pub fn one(host: &str, port: u16) -> Option<Self> {
        let (target, ports) =
            (Target::of_host(host)?, if DEFAULT_PORTS.contains(&port) { DEFAULT_PORTS } else { [port; 2] });
        (port != 0).then(|| Self { open: false, rules: ports.into_iter().map(|port| (target.clone(), port)).collect() })
    }

    /// Whether two names or addresses are the same host. `localhost`, `127.0.0.1` and `[::1]` are.
    pub fn is_same(one: &str, other: &str) -> bool {
        Target::of_host(one).is_some_and(|one| Some(one) == Target::of_host(other))
    }

    fn add(&mut self, pattern: &str) -> Option<()> {
        if pattern == "*" {
            self.open = true;
            return Some(());
        }
        if let Some((_, hosts)) = PRESETS.iter().find(|(name, _)| name.eq_ignore_ascii_case(pattern)) {
            return hosts.iter().try_for_each(|host| self.add(host));
        }
        let (host, ports) = match pattern.rsplit_once(':') {
            Some((host, port)) if host.ends_with(']') || !host.contains(':') => {
                (host, vec![port.parse().ok().filter(|port| *port != 0)?])
            }
            _ => (pattern, DEFAULT_PORTS.to_vec()),
        };
        let target = match host.strip_prefix("*.").map(Target::of_host) {
            Some(Some(Target::Name(domain))) => Target::Beneath(format!(".{domain}")),
            Some(_) => return None,
            None => Target::of_host(host)?,
        };
        self.rules.extend(ports.into_iter().map(|port| (target.clone(), port)));
        Some(())
    }

    /// Whether there is no network at all.
    pub fn is_empty(&self) -> bool {
        !self.open && self.rules.is_empty()
    }

    /// Whether the network is open (`"*"`), and so needs no proxy.
    pub fn is_open(&self) -> bool {
        self.open
    }

    /// The ports of the host's loopback that are forwarded as plain TCP, in order.
    pub fn forwards(&self) -> Vec<u16> {
        self.rules.iter().filter(|(target, _)| *target == Target::Localhost).map(|(_, port)| *port).collect()
    }

    /// The addresses that it lists, other than the loopback.
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.rules
            .iter()
            .filter_map(|(target, _)| if let Target::Address(address) = target { Some(*address) } else { None })
    }

    /// Whether a command may ask for `host`, a name or an address. What a name resolves to must then pass
    /// [`allows_address`](Self::allows_address).
    pub fn allows(&self, host: &str, port: u16) -> bool {
        self.open || Target::of_host(host).is_some_and(|target| self.has(&target, port))
    }

    /// Whether an allowed name may lead to `address`.
    ///
    /// Whoever controls a name can point it at this machine or its neighbours, so an address that is not public needs
    /// a grant of its own.
    pub fn allows_address(&self, address: SocketAddr) -> bool {
        is_public(address.ip()) || self.has(&Target::of_address(address.ip()), address.port())
    }

    fn has(&self, target: &Target, port: u16) -> bool {
        self.open || self.rules.iter().any(|(granted, granted_port)| *granted_port == port && granted.covers(target))
    }

    /// Whether this allows all that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        (self.open || !other.open) && other.rules.iter().all(|(target, port)| self.has(target, *port))
    }

    /// What either allows.
    #[must_use]
    pub fn union(&self, other: &Self) -> Self {
        Self { open: self.open || other.open, rules: &self.rules | &other.rules }
    }

    /// What both allow.
    #[must_use]
    pub fn intersection(&self, other: &Self) -> Self {
        // Two rules are either nested or disjoint, so the narrower of each nested pair is all that they share.
        let shared = |(target, port): &&(Target, u16)| self.has(target, *port) && other.has(target, *port);
        Self { open: self.open && other.open, rules: self.rules.union(&other.rules).filter(shared).cloned().collect() }
    }

    /// Patterns that [`parse`](Self::parse) reads back as this set.
    pub fn patterns(&self) -> Vec<String> {
        let mut patterns = Vec::from_iter(self.open.then(|| "*".to_owned()));
        for (target, port) in &self.rules {
            let host = match target {
                Target::Localhost => "localhost".to_owned(),
                Target::Address(IpAddr::V6(address)) => format!("[{address}]"),
                Target::Address(address) => address.to_string(),
                Target::Name(name) => name.clone(),
                Target::Beneath(suffix) => format!("*{suffix}"),
            };
            let by_default = DEFAULT_PORTS.contains(port)
                && DEFAULT_PORTS.iter().all(|port| self.rules.contains(&(target.clone(), *port)))
                && PRESETS.iter().all(|(preset, _)| *preset != host);
            match by_default {
                true if *port == DEFAULT_PORTS[0] => patterns.push(host),
                true => {}
                false => patterns.push(format!("{host}:{port}")),
            }
        }
        patterns
    }
}

impl fmt::Display for Hosts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.patterns().join(", "))
    }
}

/// Whether `address` lies on the public internet, also when an IPv4 address is embedded in an IPv6 one.
pub fn is_public(address: IpAddr) -> bool {
    let embedded = |high: u16, low: u16| is_public(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into());
    match address.to_canonical() {
        IpAddr::V4(v4) => match v4.octets() {
            [0, ..] => false,             // this network, which Linux treats as this host
            [100, 64..=127, ..] => false, // carrier-grade NAT
            [192, 0, 0, _] => false,      // protocol assignments
            [198, 18..=19, ..] => false,  // benchmarking
            [224..=255, ..] => false,     // multicast, reserved, broadcast
            _ => !(v4.is_loopback() || v4.is_private() || v4.is_link_local()),
        },
        IpAddr::V6(v6) => match v6.segments() {
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] => embedded(high, low), // NAT64
            [0x2002, high, low, ..] => embedded(high, low),               // 6to4
            [0x2001, 0, ..] => false,                                     // Teredo, which hides its far end
            [first, ..] => (0x2000..=0x3fff).contains(&first),            // global unicast
        },
    }
}
