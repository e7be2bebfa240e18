//! Chooses the user's own proxy for a host. Commands are told neither its address nor its password.

use std::io;

use hyper::Uri;
use hyper_util::client::proxy::matcher::Matcher;

/// Which requests go through which of the user's proxies.
pub struct Upstream {
    /// Intercepts every host that `no_proxy` does not name.
    proxied: Matcher,
    /// The proxy for each scheme, or why the one that is set cannot be used.
    http: Option<Result<Hop, String>>,
    https: Option<Result<Hop, String>>,
}

impl Upstream {
    /// Reads `http_proxy`, `https_proxy`, `all_proxy` and `no_proxy` from the client's environment, in lower case or
    /// else in upper case.
    pub fn from_env<K: AsRef<str>, V: AsRef<str>>(env: impl IntoIterator<Item = (K, V)>) -> Self {
        let env = Vec::from_iter(env);
        let set = || env.iter().map(|(key, value)| (key.as_ref(), value.as_ref())).filter(|(_, url)| !url.is_empty());
        let exactly = |name: &str| set().find(|(key, _)| *key == name);
        let get = |name: &str| exactly(name).or_else(|| exactly(&name.to_uppercase()));
        let hop = |name| {
            let (name, url) = get(name).or_else(|| get("all_proxy"))?;
            // Commands see this, so it does not quote the URL, which may hold a password.
            Some(Hop::parse(url).ok_or_else(|| {
                format!("the upstream proxy in {name} is not of the form http://[USER:PASSWORD@]HOST[:PORT]")
            }))
        };
        let no_proxy = get("no_proxy").map_or("", |(_, hosts)| hosts);
        let proxied = Matcher::builder().all("http://unused").no(no_proxy).build();
        Self { proxied, http: hop("http_proxy"), https: hop("https_proxy") }
    }

    /// The proxy for `host`, if there is one. One that Palier cannot read or speak to is an error, because going round it
    /// could break the rules of the user's network.
    pub(crate) fn hop(&self, scheme: &str, host: &str, port: u16) -> io::Result<Option<Hop>> {
        let target: Uri = format!("{scheme}://{host}:{port}/").parse().map_err(io::Error::other)?;
        let hop = if scheme == "https" { &self.https } else { &self.http };
        hop.clone().filter(|_| self.proxied.intercept(&target).is_some()).transpose().map_err(io::Error::other)
    }
}

/// An HTTP proxy on the way to a host.
#[derive(Clone)]
pub(crate) struct Hop {
    pub host: String,
    pub port: u16,
    pub credentials: Option<Vec<u8>>,
}

impl Hop {
    fn parse(url: &str) -> Option<Self> {
        // A matcher takes a URL that it cannot read for no proxy at all.
        let proxy = Matcher::builder().all(url).build().intercept(&Uri::from_static("http://any/"))?;
        let authority = proxy.uri().authority().filter(|_| proxy.uri().scheme_str() == Some("http"))?;
        let host = Some(authority.host()).filter(|host| !host.is_empty())?;
        Some(Self {
            host: host.to_owned(),
            port: if authority.as_str() == host { 80 } else { authority.port_u16()? },
            credentials: proxy.basic_auth().map(|header| header.as_bytes().to_vec()),
        })
    }
}
