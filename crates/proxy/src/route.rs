//! Decides where a request may lead, and makes that connection.
//!
//! A name is judged before it is resolved, since a lookup would itself carry data out. It is resolved once, and the
//! connection goes to an address that was judged, so a name that changes its answer gains nothing.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::Pin;
use std::time::Duration;

use palier_policy::Hosts;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::lease::{Leases, Loan, Term};
use crate::relay::Stream;
use crate::upstream::{Hop, Upstream};
use crate::{Connection, Observer, Reason};

/// For the lookup, the connection and an upstream proxy's answer together.
const DEADLINE: Duration = Duration::from_secs(30);
/// For an address that has others behind it, and for a lookup that an upstream proxy can do without.
const ATTEMPT: Duration = Duration::from_secs(3);

type Lookup = Pin<Box<dyn Future<Output = io::Result<Vec<SocketAddr>>> + Send>>;

/// What a client wants of a host.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Tunnel,
    Request,
}

/// A connection that was allowed and made.
pub(crate) struct Route {
    pub stream: Box<dyn Stream>,
    /// The upstream proxy that `stream` ends at, if it does not reach the host itself.
    pub hop: Option<Hop>,
    pub term: Term,
}

pub(crate) struct Router {
    hosts: Hosts,
    upstream: Upstream,
    observer: Observer,
    pub leases: Leases,
    pub resolver: fn(String, u16) -> Lookup,
}

impl Router {
    pub fn new(hosts: Hosts, upstream: Upstream, observer: Observer) -> Self {
        let resolver = |name, port| -> Lookup {
            Box::pin(async move { tokio::net::lookup_host((name, port)).await.map(Iterator::collect) })
        };
        Self { hosts, upstream, observer, leases: Leases::default(), resolver }
    }

    /// Connects to `host` for a client that showed `token`.
    pub async fn open(&self, host: &str, port: u16, to: Purpose, token: Option<&[u8]>) -> Result<Route, Connection> {
        let loan = token.and_then(|token| self.leases.with_token(token));
        let outcome = self.connect(host, port, to, loan.as_deref()).await.map_err(|reason| {
            let would_help = |loan: &Loan| match reason {
                Reason::NotGranted => loan.hosts.allows(host, port),
                Reason::PrivateAddress(address) => loan.hosts.allows_address(address),
                _ => false,
            };
            if token.is_none() && self.leases.find(would_help).is_some() { Reason::TokenNeeded } else { reason }
        });
        self.report(host, port, outcome)
    }

    /// Connects to `port` of the host's loopback.
    pub async fn forward(&self, port: u16) -> Result<(Box<dyn Stream>, Term), Connection> {
        let loan = self.leases.find(|loan| loan.hosts.allows("localhost", port));
        let outcome = self.connect("localhost", port, Purpose::Tunnel, loan.as_deref()).await;
        self.report("localhost", port, outcome).map(|route| (route.stream, route.term))
    }

    fn report(&self, host: &str, port: u16, outcome: Result<(Route, Reason), Reason>) -> Result<Route, Connection> {
        let (Ok((_, reason)) | Err(reason)) = &outcome;
        let connection = Connection::new(host, port, reason.clone());
        (self.observer)(connection.clone());
        outcome.map(|(route, _)| route).map_err(|_| connection)
    }

    async fn connect(
        &self,
        host: &str,
        port: u16,
        to: Purpose,
        loan: Option<&Loan>,
    ) -> Result<(Route, Reason), Reason> {
        let widened = loan.map(|loan| self.hosts.union(&loan.hosts));
        let hosts = widened.as_ref().unwrap_or(&self.hosts);
        if !hosts.allows(host, port) {
            return Err(Reason::NotGranted);
        }
        let attempt = async {
            let (addresses, hop) = self.locate(host, port, to).await.map_err(unreachable)?;
            let addresses = admit(hosts, addresses)?;
            let is_own = self.hosts.allows(host, port) && addresses.iter().all(|to| self.hosts.allows_address(*to));
            let (term, reason) = match loan {
                Some(loan) if !is_own => (loan.term.clone(), Reason::Lent),
                _ => (Term::default(), Reason::Granted),
            };
            let (stream, hop): (Box<dyn Stream>, _) = match (hop, to) {
                (None, _) => (Box::new(dial(&addresses).await.map_err(unreachable)?), None),
                (Some(hop), Purpose::Request) => (Box::new(self.dial_hop(&hop).await?), Some(hop)),
                (Some(hop), Purpose::Tunnel) => {
                    let tunnel = hop.tunnel(self.dial_hop(&hop).await?, &format!("{host}:{port}")).await;
                    (Box::new(tunnel.map_err(unreachable)?), None)
                }
            };
            Ok((Route { stream, hop, term }, reason))
        };
        timeout(DEADLINE, attempt).await.map_err(|elapsed| unreachable(elapsed.into()))?
    }

    /// The addresses of `host`, and the upstream proxy to it.
    async fn locate(&self, host: &str, port: u16, to: Purpose) -> io::Result<(Vec<SocketAddr>, Option<Hop>)> {
        // To an upstream proxy, the loopback would be its own.
        let is_loopback = fixed_addresses(host).is_some_and(|fixed| fixed[0].to_canonical().is_loopback());
        let scheme = if to == Purpose::Tunnel { "https" } else { "http" };
        let hop = if is_loopback { None } else { self.upstream.hop(scheme, host, port)? };
        let lookup = self.resolve(host, port);
        let addresses = match hop {
            None => lookup.await?,
            // Behind a proxy, public names often do not resolve at all. What does resolve is still judged.
            Some(_) => timeout(ATTEMPT, lookup).await.ok().and_then(Result::ok).unwrap_or_default(),
        };
        Ok((addresses, hop))
    }

    async fn resolve(&self, host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
        match fixed_addresses(host) {
            Some(fixed) => Ok(fixed.into_iter().map(|address| SocketAddr::new(address, port)).collect()),
            None => (self.resolver)(host.to_owned(), port).await,
        }
    }

    /// The user chose the upstream proxy, so its address needs no grant.
    async fn dial_hop(&self, hop: &Hop) -> Result<TcpStream, Reason> {
        let stream = async { dial(&self.resolve(&hop.host, hop.port).await?).await };
        stream.await.map_err(|error| Reason::Unreachable(format!("the upstream proxy: {error}")))
    }
}

/// The addresses of a host that needs no resolver.
fn fixed_addresses(host: &str) -> Option<Vec<IpAddr>> {
    if host.trim_end_matches('.').eq_ignore_ascii_case("localhost") {
        return Some(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]);
    }
    host.trim_matches(['[', ']']).parse().ok().map(|address| vec![address])
}

/// Keeps the addresses that `hosts` allows, and refuses if it drops them all.
pub(crate) fn admit(hosts: &Hosts, addresses: Vec<SocketAddr>) -> Result<Vec<SocketAddr>, Reason> {
    let (allowed, refused): (Vec<_>, Vec<_>) = addresses.into_iter().partition(|to| hosts.allows_address(*to));
    match refused.first() {
        Some(address) if allowed.is_empty() => Err(Reason::PrivateAddress(*address)),
        _ => Ok(allowed),
    }
}

/// Tries each address in turn. The first one's error is the one that is reported.
async fn dial(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let mut first_error = None;
    for (index, address) in addresses.iter().enumerate() {
        let patience = if index + 1 == addresses.len() { DEADLINE } else { ATTEMPT };
        match timeout(patience, TcpStream::connect(address)).await.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok(stream) => return stream.set_nodelay(true).map(|()| stream),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    Err(first_error.unwrap_or_else(|| io::Error::other("the name has no address")))
}

fn unreachable(error: io::Error) -> Reason {
    Reason::Unreachable(error.to_string())
}
