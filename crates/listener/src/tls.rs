//! Mutual TLS: who a client is, and its bytes in the clear.

use std::error::Error;
use std::io;
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, sink, split};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::server::danger::ClientCertVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig, version};
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;

use crate::{Certificates, PATIENCE, Peer, greet};

type Verifier = Arc<dyn ClientCertVerifier>;

pub(crate) struct Acceptor {
    tls: TlsAcceptor,
    clients: Verifier,
    operators: Option<Verifier>,
}

impl Acceptor {
    pub fn new(files: &Certificates) -> Result<Self, String> {
        #[expect(deprecated, reason = "it lacks post-quantum key exchange, as the proxy's does")]
        let provider = Arc::new(ring::default_provider());
        let clients = certificates("client_ca", &files.client_ca)?;
        let operators = files.operator_ca.as_ref().map(|pem| certificates("operator_ca", pem)).transpose()?;
        if operators.iter().flatten().any(|authority| clients.contains(authority)) {
            return Err(
                "`operator_ca` and `client_ca` share a certificate. Operators need an authority of their own".into()
            );
        }
        let key =
            PrivateKeyDer::from_pem_slice(&files.key).map_err(|_| "`key` holds no unencrypted private key in PEM")?;
        let both = clients.iter().chain(operators.iter().flatten());
        let mut config = ServerConfig::builder_with_provider(Arc::clone(&provider))
            .with_protocol_versions(&[&version::TLS13])
            .map_err(|error| error.to_string())?
            .with_client_cert_verifier(verifier(both, &provider)?)
            .with_single_cert(certificates("certificate", &files.certificate)?, key)
            .map_err(|error| format!("`key` cannot be used with `certificate`: {error}"))?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        // A resumed session would skip the check of the client's certificate.
        config.send_tls13_tickets = 0;
        Ok(Self {
            tls: Arc::new(config).into(),
            clients: verifier(&clients, &provider)?,
            operators: operators.map(|operators| verifier(&operators, &provider)).transpose()?,
        })
    }

    pub async fn serve(&self, client: TcpStream, mut daemon: UnixStream) -> io::Result<()> {
        let accepted = tokio::select! {
            accepted = self.tls.accept(client).into_fallible() => accepted,
            // The daemon sends nothing yet, so this is its way to give up on a handshake.
            _ = daemon.read_u8() => return Ok(()),
        };
        let peer = match &accepted {
            Ok(client) => self
                .identify(client.get_ref().1.peer_certificates().unwrap_or_default())
                .map_err(|error| error.to_string()),
            Err((error, _)) => Err(error.to_string()),
        };
        greet(&daemon, &peer).await?;
        match accepted {
            Ok(client) if peer.is_ok() => {
                let ((mut from_client, mut to_client), (mut from_daemon, mut to_daemon)) =
                    (split(client), daemon.split());
                // Either side's end is the end of the connection, so that none is left half open.
                tokio::select! {
                    _ = copy(&mut from_client, &mut to_daemon) => {}
                    _ = copy(&mut from_daemon, &mut to_client) => {}
                }
                timeout(PATIENCE, to_client.shutdown()).await?
            }
            Ok(_) => Ok(()),
            // Closing with unread bytes would reset the connection, and could lose the alert that says why.
            Err((_, mut client)) => timeout(PATIENCE / 5, copy(&mut client, &mut sink())).await?.map(drop),
        }
    }

    fn identify(&self, chain: &[CertificateDer<'_>]) -> Result<Peer, Box<dyn Error>> {
        let ((own, intermediates), now) = (chain.split_first().ok_or("it has no certificate")?, UnixTime::now());
        // One that both vouch for gets the lesser role. An operator's issuer must itself be listed: if the operators'
        // authority had signed the agents', taking that out of `client_ca` would otherwise promote its clients.
        let is_operator = self.clients.verify_client_cert(own, intermediates, now).is_err();
        if is_operator && self.operators.as_ref().is_none_or(|it| it.verify_client_cert(own, &[], now).is_err()) {
            return Err("its issuer is not in `client_ca`, nor itself in `operator_ca`".into());
        }
        let certificate = Certificate::from_der(own)?;
        let fields = certificate.tbs_certificate();
        let names = fields.get_extension::<SubjectAltName>()?.map(|(_, names)| names.0).unwrap_or_default();
        let uri = names.iter().find_map(|name| match name {
            GeneralName::UniformResourceIdentifier(uri) => Some(uri.to_string()),
            _ => None,
        });
        let dns = names.iter().find_map(|name| match name {
            GeneralName::DnsName(dns) => Some(dns.to_string()),
            _ => None,
        });
        let common = fields.subject().common_name()?.map(|name| name.value().into_owned());
        Ok(Peer { name: uri.or(common).or(dns), is_operator, expires: fields.validity().not_after.to_system_time() })
    }
}

fn certificates(key: &str, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => Err(format!("`{key}` holds no certificate in PEM")),
        found => found.map_err(|error| format!("`{key}` is not valid PEM: {error}")),
    }
}

fn verifier<'a>(
    authorities: impl IntoIterator<Item = &'a CertificateDer<'static>>,
    provider: &Arc<CryptoProvider>,
) -> Result<Verifier, String> {
    let unusable = |error: &dyn Error| format!("an authority in `client_ca` or `operator_ca` cannot be used: {error}");
    let mut roots = RootCertStore::empty();
    authorities.into_iter().try_for_each(|authority| roots.add(authority.clone())).map_err(|error| unusable(&error))?;
    WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(provider))
        .build()
        .map_err(|error| unusable(&error))
}
