//! Decides where a request may lead, and makes that connection.
//!
//! A name is judged before it is resolved, since a lookup would itself carry data out. It is resolved once, and the
//! connection goes to an address that was judged, so a name that changes its answer gains nothing.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use palier_policy::Hosts;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout, timeout_at};

use super::lease::{Leases, Lifetime, Loan};
use super::socket::Socket;
use super::upstream::{Hop, Upstream};
use crate::connection::{Connection, Reason};
use crate::protocol::{Purpose, Target, Via};

/// The time allowed for the lookup, the connection and an upstream proxy's answer together.
const DEADLINE: Duration = Duration::from_secs(30);
/// The time allowed for an address when there are more to try, and for a lookup when an upstream proxy will do its own.
const ATTEMPT: Duration = Duration::from_secs(3);

type Lookup = Pin<Box<dyn Future<Output = io::Result<Vec<SocketAddr>>> + Send>>;

/// Told of every attempt to connect, before the worker gets the connection. It runs on the runtime and must not block.
pub type Observer = Arc<dyn Fn(Connection) + Send + Sync>;

/// Gets a person's answer about hosts that are not granted.
pub type Asker = dyn Fn(Hosts) -> Pin<Box<dyn Future<Output = Answer> + Send>> + Send + Sync;

/// What an [`Asker`] says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Yes,
    No,
    /// The person has been asked, and the connection is not to wait for them.
    Later,
}

/// A connection that was allowed and made.
pub(crate) struct Route {
    pub host: String,
    pub port: u16,
    pub socket: Socket,
    /// The upstream proxy that `socket` ends at, if it does not reach the host itself.
    pub hop: Option<Hop>,
    pub lifetime: Lifetime,
    deadline: Instant,
}

impl Route {
    /// What the worker must know of the upstream proxy.
    pub fn via(&self) -> Option<Via> {
        let time_left = self.deadline.saturating_duration_since(Instant::now());
        self.hop.as_ref().map(|hop| Via { credentials: hop.credentials.clone(), time_left })
    }
}

pub(crate) struct Router {
    hosts: Hosts,
    upstream: Upstream,
    observer: Observer,
    pub leases: Leases,
    pub asker: Mutex<Option<Weak<Asker>>>,
    pub resolver: fn(String, u16) -> Lookup,
}

impl Router {
    pub fn new(hosts: Hosts, upstream: Upstream, observer: Observer) -> Self {
        let resolver = |name, port| -> Lookup {
            Box::pin(async move { tokio::net::lookup_host((name, port)).await.map(Iterator::collect) })
        };
        Self { hosts, upstream, observer, leases: Leases::default(), asker: Mutex::default(), resolver }
    }

    /// Connects to `target`, unless the client has `hung_up` first. The attempt is recorded either way.
    pub async fn open(&self, target: &Target, hung_up: impl Future<Output = ()>) -> Result<Route, Connection> {
        let (host, port, token) = (target.host.as_str(), target.port, target.token.as_deref());
        let loan = token.and_then(|token| self.leases.with_token(token));
        let outcome = tokio::select! {
            biased;
            outcome = self.connect_or_ask(target, loan.as_deref()) => outcome,
            () = hung_up => Err(match self.hosts.allows(host, port) || loan.is_some() {
                true => Reason::Unreachable("the command hung up first".to_owned()),
                false => Reason::Asked,
            }),
        };
        let outcome = outcome.map_err(|reason| {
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
    pub async fn forward(&self, port: u16) -> Result<Route, Connection> {
        let loan = self.leases.find(|loan| loan.hosts.allows("localhost", port));
        let outcome = self.connect("localhost", port, Purpose::Tunnel, loan.as_deref(), &Hosts::default()).await;
        self.report("localhost", port, outcome)
    }

    fn report(&self, host: &str, port: u16, outcome: Result<(Route, Reason), Reason>) -> Result<Route, Connection> {
        let (Ok((_, reason)) | Err(reason)) = &outcome;
        let connection = self.record(host, port, reason.clone());
        outcome.map(|(route, _)| route).map_err(|_| connection)
    }

    /// Tells the observer how an attempt ended.
    pub fn record(&self, host: &str, port: u16, reason: Reason) -> Connection {
        let connection = Connection::new(host, port, reason);
        (self.observer)(connection.clone());
        connection
    }

    /// A name that leads to a private address takes two answers: one for the name, and one for that address.
    async fn connect_or_ask(&self, target: &Target, loan: Option<&Loan>) -> Result<(Route, Reason), Reason> {
        let (Target { host, port, purpose, .. }, mut approved) = (target, Hosts::default());
        loop {
            let reason = match self.connect(host, *port, *purpose, loan, &approved).await {
                Err(reason) => reason,
                connected => return connected,
            };
            let wanted = match &reason {
                Reason::NotGranted => Hosts::one(host, *port),
                Reason::PrivateAddress(address) => Hosts::one(&address.ip().to_string(), address.port()),
                _ => None,
            };
            let asker = self.asker.lock().unwrap_or_else(PoisonError::into_inner).as_ref().and_then(Weak::upgrade);
            let Some((asker, wanted)) = asker.zip(wanted.filter(|it| !approved.covers(it))) else { return Err(reason) };
            let answer = asker(wanted.clone());
            drop(asker);
            match answer.await {
                Answer::Yes => approved = approved.union(&wanted),
                Answer::Later if reason == Reason::NotGranted => return Err(Reason::Asked),
                Answer::Later | Answer::No => return Err(reason),
            }
        }
    }

    async fn connect(
        &self,
        host: &str,
        port: u16,
        to: Purpose,
        loan: Option<&Loan>,
        approved: &Hosts,
    ) -> Result<(Route, Reason), Reason> {
        let hosts = &loan.iter().fold(self.hosts.union(approved), |all, loan| all.union(&loan.hosts));
        if !hosts.allows(host, port) {
            return Err(Reason::NotGranted);
        }
        let deadline = Instant::now() + DEADLINE;
        let attempt = async {
            let (addresses, hop) = self.locate(host, port, to).await.map_err(unreachable)?;
            let addresses = admit(hosts, addresses)?;
            let is_own = self.hosts.allows(host, port) && addresses.iter().all(|to| self.hosts.allows_address(*to));
            let (lifetime, reason) = match loan {
                Some(loan) if !is_own => (loan.lifetime.clone(), Reason::Lent),
                None if !is_own => (Lifetime::default(), Reason::Lent),
                _ => (Lifetime::default(), Reason::Granted),
            };
            let socket = match &hop {
                None => dial(&addresses).await.map_err(unreachable)?,
                Some(hop) => self.dial_hop(hop).await?,
            };
            Ok((Route { host: host.to_owned(), port, socket, hop, lifetime, deadline }, reason))
        };
        timeout_at(deadline, attempt).await.map_err(|elapsed| unreachable(elapsed.into()))?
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
    async fn dial_hop(&self, hop: &Hop) -> Result<Socket, Reason> {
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
async fn dial(addresses: &[SocketAddr]) -> io::Result<Socket> {
    let mut first_error = None;
    for (index, address) in addresses.iter().enumerate() {
        let patience = if index + 1 == addresses.len() { DEADLINE } else { ATTEMPT };
        match timeout(patience, TcpStream::connect(address)).await.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok(stream) => return Socket::new(stream),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    Err(first_error.unwrap_or_else(|| io::Error::other("the name has no address")))
}

fn unreachable(error: io::Error) -> Reason {
    Reason::Unreachable(error.to_string())
}
