//! Opens a command's TLS connection: as the host towards the command, and as a client towards the host.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use palier_policy::Hosts;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName};
use tokio_rustls::rustls::server::Acceptor;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{LazyConfigAcceptor, TlsConnector};

use super::http::BoxError;
use super::relay::Stream;
use crate::protocol::Interception;

const HTTP2: &[u8] = b"h2";
const HTTP1: &[u8] = b"http/1.1";

/// The authorities that may vouch for a host.
pub(super) struct Roots(Arc<RootCertStore>);

impl Roots {
    pub fn parse(pem: &[u8]) -> Self {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(CertificateDer::pem_slice_iter(pem).flatten());
        Self(store.into())
    }
}

/// The two sides of a connection, in the clear.
pub(super) struct Sides {
    pub client: Box<dyn Stream>,
    /// An error is told to the command in a response, which says more than a failed handshake would.
    pub server: io::Result<Box<dyn Stream>>,
    pub is_http2: bool,
}

/// The host's handshake comes first, so that the command is offered the version of HTTP that the host has chosen.
pub(super) async fn open(
    client: impl Stream + 'static,
    server: Box<dyn Stream>,
    host: &str,
    Interception { certificate, key, .. }: &Interception,
    roots: &Roots,
) -> Result<Sides, BoxError> {
    let started = LazyConfigAcceptor::new(Acceptor::default(), client).await?;
    let hello = started.client_hello();
    let name = match hello.server_name() {
        Some(name) if Hosts::is_same(name, host) => ServerName::try_from(name.to_owned())?,
        Some(_) => return Err("the name in TLS is not the host's".into()),
        // TLS names no address, and a forwarded port is `localhost` however the command spelled it.
        None if host == "localhost" => Ipv4Addr::LOCALHOST.into(),
        None => ServerName::try_from(host.trim_matches(['[', ']']).to_owned())?,
    };
    #[expect(
        deprecated,
        reason = "it lacks post-quantum key exchange, but the provider that has that takes minutes to build"
    )]
    let provider = Arc::new(ring::default_provider());
    let mut config = ClientConfig::builder_with_provider(Arc::clone(&provider))
        .with_safe_default_protocol_versions()?
        .with_root_certificates(Arc::clone(&roots.0))
        .with_no_client_auth();
    let offered = hello.alpn().into_iter().flatten().filter(|protocol| [HTTP2, HTTP1].contains(protocol));
    config.alpn_protocols = offered.map(<[u8]>::to_vec).collect();
    let server = TlsConnector::from(Arc::new(config)).connect(name, server).await;
    let chosen = server.as_ref().ok().and_then(|server| server.get_ref().1.alpn_protocol());

    let (chain, key) = (vec![certificate.clone().into()], PrivatePkcs8KeyDer::from(key.clone()).into());
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)?;
    config.alpn_protocols = Vec::from_iter(chosen.map(<[u8]>::to_vec));
    let (client, is_http2) = (Box::new(started.into_stream(Arc::new(config)).await?), chosen == Some(HTTP2));
    Ok(Sides { client, server: server.map(|server| Box::new(server) as _), is_http2 })
}
