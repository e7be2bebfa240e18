//! Hosts lent to one command.
//!
//! All of a session's commands share one proxy, so a command shows that it is the borrower with a token, which it gets
//! as the password in its proxy variables.

use std::io;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use palier_policy::Hosts;
use tokio::sync::watch;

/// Lent hosts. Dropping it voids the token and ends the connections that needed it.
pub struct Lease {
    token: String,
    _loan: Arc<Loan>,
    _alive: watch::Sender<()>,
}

impl Lease {
    /// The proxy password, safe to put in a URL. Any user name will do.
    pub fn token(&self) -> &str {
        &self.token
    }
}

/// What a [`Lease`] grants, as the router looks it up.
pub(crate) struct Loan {
    pub hosts: Hosts,
    pub lifetime: Lifetime,
    /// The token is kept as its hash, since `blake3::Hash` is compared in constant time.
    token: blake3::Hash,
}

/// How long a connection may last: as long as a lease or, by default, as long as the proxy.
#[derive(Clone, Default)]
pub(crate) struct Lifetime(Option<watch::Receiver<()>>);

impl Lifetime {
    /// Runs `work`, or gives `None` if the lease ends first.
    pub async fn limit<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        match self.0.clone() {
            Some(mut alive) => tokio::select! { biased; _ = alive.changed() => None, done = work => Some(done) },
            None => Some(work.await),
        }
    }
}

#[derive(Default)]
pub(crate) struct Leases(Mutex<Vec<Weak<Loan>>>);

impl Leases {
    pub fn lend(&self, hosts: Hosts) -> io::Result<Lease> {
        let token = random_token()?;
        let (alive, lifetime) = watch::channel(());
        let loan = Arc::new(Loan { hosts, lifetime: Lifetime(Some(lifetime)), token: blake3::hash(token.as_bytes()) });

        let mut loans = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        loans.retain(|loan| loan.strong_count() > 0);
        loans.push(Arc::downgrade(&loan));
        Ok(Lease { token, _loan: loan, _alive: alive })
    }

    pub fn with_token(&self, token: &[u8]) -> Option<Arc<Loan>> {
        let token = blake3::hash(token);
        self.find(|loan| loan.token == token)
    }

    /// The first loan that `wanted` accepts, of those whose lease still lives.
    pub fn find(&self, wanted: impl Fn(&Loan) -> bool) -> Option<Arc<Loan>> {
        // A request in flight can keep a loan in memory after its lease is gone.
        let is_alive = |loan: &Loan| loan.lifetime.0.as_ref().is_some_and(|alive| alive.has_changed().is_ok());
        let loans = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        loans.iter().filter_map(Weak::upgrade).find(|loan| is_alive(loan) && wanted(loan))
    }
}

/// 128 random bits, in hexadecimal.
pub(super) fn random_token() -> io::Result<String> {
    let mut random = [0; 16];
    getrandom::fill(&mut random).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(format!("{:032x}", u128::from_ne_bytes(random)))
}
