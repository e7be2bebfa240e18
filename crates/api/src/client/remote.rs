//! A gRPC channel over mutual TLS.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hyper_util::rt::TokioIo;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::{self, AlertDescription, ClientConfig, RootCertStore};
use tonic::codegen::http::Uri;
use tonic::transport::{Channel, Endpoint};

/// How long the daemon has to accept a connection, and to answer a ping.
const PATIENCE: Duration = Duration::from_secs(10);
const DEFAULT_PORT: u16 = 7443;

/// A remote daemon, and the files with which to reach it. They are in PEM, and are read again for each connection.
#[derive(Clone, Debug)]
pub struct Server {
    /// `HOST:PORT`.
    pub address: String,
    /// The authorities that may vouch for the daemon.
    pub ca: PathBuf,
    /// This client's certificate, with its chain.
    pub certificate: PathBuf,
    /// The key of that certificate.
    pub key: PathBuf,
}

/// Why there is no connection to a remote daemon.
#[derive(Debug, thiserror::Error)]
pub enum RemoteError {
    /// A server is named, and one of its files is not.
    #[error("a remote daemon needs {0} too")]
    Missing(&'static str),
    /// The address cannot be understood.
    #[error("the server must be HOST:PORT, such as palier.example:7443, which {0:?} is not")]
    Address(String),
    /// A file cannot be read, or does not hold what it should.
    #[error("cannot use {}: {cause}", path.display())]
    File { path: PathBuf, cause: String },
    /// The daemon has refused this client's certificate.
    #[error("{address} refused the certificate {}: {why}", certificate.display())]
    Refused { address: String, certificate: PathBuf, why: &'static str },
    /// The daemon cannot be reached, or its own certificate is not trusted.
    #[error("cannot connect to {address}: {cause}")]
    Connect { address: String, cause: io::Error },
}

impl Server {
    /// The server in `PALIER_SERVER`, if that is set, with `PALIER_CA`, `PALIER_CERTIFICATE` and `PALIER_KEY`.
    pub fn from_env() -> Result<Option<Self>, RemoteError> {
        let var = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let file = |name| var(name).map(PathBuf::from).ok_or(RemoteError::Missing(name));
        let Some(address) = var("PALIER_SERVER") else { return Ok(None) };
        let address = address.to_string_lossy().into_owned();
        Ok(Some(Self {
            address,
            ca: file("PALIER_CA")?,
            certificate: file("PALIER_CERTIFICATE")?,
            key: file("PALIER_KEY")?,
        }))
    }

    /// The first connection is made now, because tonic's errors hide their cause.
    pub(super) async fn channel(&self) -> Result<Channel, RemoteError> {
        let (mut first, server) = (Some(self.dial().await?), self.clone());
        let connector = tower::service_fn(move |_| {
            let (first, server) = (first.take(), server.clone());
            async move {
                match first {
                    Some(stream) => Ok(TokioIo::new(stream)),
                    None => server.dial().await.map(TokioIo::new),
                }
            }
        });
        let endpoint =
            Endpoint::from_static("http://palier").http2_keep_alive_interval(PATIENCE).keep_alive_timeout(PATIENCE);
        endpoint.connect_with_connector(connector).await.map_err(|error| self.explain(io::Error::other(error)))
    }

    async fn dial(&self) -> Result<BufReader<TlsStream<TcpStream>>, RemoteError> {
        let bad_address = || RemoteError::Address(self.address.clone());
        let uri =
            self.address.trim().parse::<Uri>().ok().filter(|uri| matches!(uri.scheme_str(), None | Some("https")));
        let uri = uri.ok_or_else(bad_address)?;
        let host = uri.host().ok_or_else(bad_address)?.trim_matches(['[', ']']);
        let (name, tls) = (ServerName::try_from(host.to_owned()).map_err(|_| bad_address())?, self.connector()?);
        let connect = async {
            let socket = TcpStream::connect((host, uri.port_u16().unwrap_or(DEFAULT_PORT))).await?;
            socket.set_nodelay(true)?;
            let mut stream = BufReader::new(tls.connect(name, socket).await?);
            // In TLS 1.3 the verdict on a client's certificate comes after the handshake, in place of the first bytes.
            stream.fill_buf().await?;
            Ok(stream)
        };
        let connected = tokio::time::timeout(PATIENCE, connect).await;
        connected.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())).map_err(|cause| self.explain(cause))
    }

    fn connector(&self) -> Result<TlsConnector, RemoteError> {
        let mut roots = RootCertStore::empty();
        certificates(&self.ca)?
            .into_iter()
            .try_for_each(|it| roots.add(it))
            .map_err(|error| unusable(&self.ca, error))?;
        let key = PrivateKeyDer::from_pem_slice(read(&self.key)?.as_bytes());
        let key = key.map_err(|_| unusable(&self.key, "it holds no unencrypted private key in PEM"))?;
        #[expect(deprecated, reason = "it lacks post-quantum key exchange, as the daemon's does")]
        let builder = ClientConfig::builder_with_provider(ring::default_provider().into());
        let mut config = (builder.with_protocol_versions(&[&rustls::version::TLS13]).expect("ring has TLS 1.3"))
            .with_root_certificates(roots)
            .with_client_auth_cert(certificates(&self.certificate)?, key)
            .map_err(|error| {
                unusable(&self.key, format!("it does not go with {}: {error}", self.certificate.display()))
            })?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Arc::new(config).into())
    }

    fn explain(&self, cause: io::Error) -> RemoteError {
        let address = self.address.clone();
        let why = match cause.get_ref().and_then(|error| error.downcast_ref()) {
            Some(rustls::Error::AlertReceived(AlertDescription::CertificateExpired)) => {
                "it has expired, or is not valid yet"
            }
            // The second is what a stranger gets whose authority has the same name as a trusted one.
            Some(rustls::Error::AlertReceived(AlertDescription::UnknownCA | AlertDescription::DecryptError)) => {
                "it comes from neither `client_ca` nor `operator_ca`"
            }
            Some(rustls::Error::AlertReceived(_)) => {
                "it is not an X.509 version 3 certificate for a client. The daemon's log says more"
            }
            _ => return RemoteError::Connect { address, cause },
        };
        RemoteError::Refused { address, certificate: self.certificate.clone(), why }
    }
}

fn read(path: &Path) -> Result<String, RemoteError> {
    path.canonicalize().and_then(|real| palier_policy::read_text(&real)).map_err(|error| unusable(path, error))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, RemoteError> {
    match CertificateDer::pem_slice_iter(read(path)?.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => Err(unusable(path, "it holds no certificate in PEM")),
        found => found.map_err(|error| unusable(path, error)),
    }
}

fn unusable(path: &Path, cause: impl ToString) -> RemoteError {
    RemoteError::File { path: path.to_owned(), cause: cause.to_string() }
}
