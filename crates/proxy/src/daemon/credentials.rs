//! A session's credentials, and the certificate authority by which the proxy opens TLS to their hosts.

use std::io;
use std::sync::Arc;

use palier_policy::{Credential, Hosts};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};

use super::lease::random_token;
use crate::connection::{Use, printable};
use crate::protocol::{Interception, Purpose, Target, Token};

/// Told of each use of a credential, with its host and port. It runs on the runtime and must not block.
pub type UseObserver = Arc<dyn Fn(&str, u16, Use) + Send + Sync>;

/// A credential whose value has been found.
#[derive(Clone)]
pub struct Secret {
    pub credential: Credential,
    pub value: String,
    /// What commands get in its place. It is random, since a session with an open network can reach the proxy of one
    /// that has no namespaces.
    pub placeholder: String,
}

impl Secret {
    pub fn new(credential: Credential, value: String) -> io::Result<Self> {
        let placeholder = format!("palier-{}-{}-placeholder", random_token()?, credential.name);
        Ok(Self { credential, value, placeholder })
    }
}

/// One session's certificate authority. Its key is never written, and never leaves this process.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new() -> io::Result<Self> {
        let mut params = named(&format!("Palier session {}", random_token()?), CertificateParams::default());
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let issuer = KeyPair::generate().and_then(|key| CertifiedIssuer::self_signed(params, key));
        issuer.map(Self).map_err(io::Error::other)
    }

    /// Its certificate, in PEM.
    pub fn certificate(&self) -> String {
        self.0.pem()
    }

    fn issue(&self, host: &str) -> Result<(Vec<u8>, Vec<u8>), rcgen::Error> {
        let names = match Hosts::is_same(host, "localhost") {
            true => vec!["localhost", "127.0.0.1", "::1"],
            false => vec![host.trim_matches(['[', ']', '.'])],
        };
        let mut params =
            named("Palier's proxy", CertificateParams::new(Vec::from_iter(names.into_iter().map(String::from)))?);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python 3.13 refuses a certificate without it.
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        Ok((params.signed_by(&key, &self.0)?.der().to_vec(), key.serialize_der()))
    }
}

fn named(name: &str, mut params: CertificateParams) -> CertificateParams {
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

pub(super) struct Credentials {
    pub secrets: Vec<Secret>,
    pub authority: Authority,
    pub observer: UseObserver,
}

impl Credentials {
    pub fn of_host(&self, host: &str, port: u16) -> impl Iterator<Item = &Secret> {
        self.secrets.iter().filter(move |secret| secret.credential.hosts.allows(host, port))
    }

    /// What the worker gets with a connection to `target`. Plain HTTP gets a credential only on the loopback.
    pub fn interception(&self, Target { host, port, purpose, .. }: &Target) -> Option<Interception> {
        let token = |Secret { credential, value, placeholder }: &Secret| Token {
            name: credential.name.clone(),
            placeholder: placeholder.clone(),
            value: value.clone(),
            filters: credential.filters.clone(),
        };
        let tokens = Vec::from_iter(self.of_host(host, *port).map(token));
        if tokens.is_empty() || *purpose == Purpose::Request && !Hosts::is_same(host, "localhost") {
            return None;
        }
        let (certificate, key) =
            self.authority.issue(host).inspect_err(|error| tracing::warn!(%error, "no certificate")).ok()?;
        Some(Interception { tokens, certificate, key })
    }

    pub fn record(&self, host: &str, port: u16, Use { credential, method, path, allowed }: Use) {
        let [credential, method, path] = [credential, method, path].map(|text| printable(&text));
        (self.observer)(host, port, Use { credential, method, path, allowed });
    }
}
