//! The gRPC edge: each socket's service, with health and reflection, and the TCP ports that the config opens.

mod agent;
mod delivery;
mod jobs;
mod monitoring;
mod open;
mod operator;
mod remote;
mod reply;

use std::sync::Arc;
use std::time::Duration;

use palier_api::v1::agent_service_server::{self, AgentServiceServer};
use palier_api::v1::operator_service_server::{self, OperatorServiceServer};
use palier_listener::Duty;
use tokio::net::UnixListener;
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tonic::service::{InterceptorLayer, Routes};
use tonic::transport::Server;

use self::delivery::deliver;
use self::remote::Remote;
use crate::clients::Caller;
use crate::daemon::Daemon;
use crate::error::Error;
use crate::listen::{Listeners, own_connections};
use crate::listener::Port;
use crate::task::{Task, spawn};

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// The TCP ports, before they serve.
#[derive(Default)]
pub struct Ports {
    remote: Option<Remote>,
    metrics: Option<Port>,
}

impl Ports {
    pub async fn open(daemon: &Daemon) -> Result<Self, Error> {
        let (config, mut ports) = (daemon.config(), Self::default());
        if let Some(listen) = config.listen {
            let remote = Remote::open(daemon, listen).await;
            ports.remote = Some(remote.map_err(|cause| Error::Port { table: "listen", cause })?);
        }
        if let Some(address) = config.metrics {
            let port =
                Port::open(address, Duty::Metrics).await.map_err(|cause| Error::Port { table: "metrics", cause })?;
            tracing::info!(address = %port.address()?, "serving metrics");
            crate::metrics::start();
            ports.metrics = Some(port);
        }
        Ok(ports)
    }

    pub fn serves_remote_clients(&self) -> bool {
        self.remote.is_some()
    }
}

/// The servers. Dropping this leaves them running.
pub struct Servers {
    agent: Task<Result<(), Failure>>,
    operator: Task<Result<(), Failure>>,
    remote: Option<Task<Result<(), Failure>>>,
    stopping: CancellationToken,
}

impl Servers {
    /// Serves both sockets, and the ports.
    pub fn start(daemon: &Arc<Daemon>, listeners: Listeners, ports: Ports) -> Self {
        const AGENTS: &str = agent_service_server::SERVICE_NAME;
        const OPERATORS: &str = operator_service_server::SERVICE_NAME;
        let agents = AgentServiceServer::new(agent::Service { daemon: Arc::clone(daemon), caller: Caller::Local });
        let agents = Routes::new(agents.max_decoding_message_size(palier_api::MAX_REQUEST_BYTES));
        let operators = operator::Service { daemon: Arc::clone(daemon), caller: Caller::Local };
        let operators = Routes::new(OperatorServiceServer::new(operators));
        let stopping = CancellationToken::new();
        let serve = |listener, routes, name| spawn(serve_one(listener, routes, name, stopping.clone()));
        if let Some(port) = ports.metrics {
            spawn(monitoring::serve(Arc::clone(daemon), port));
        }
        let remote = ports.remote.map(|remote| {
            let (daemon, stopping) = (Arc::clone(daemon), stopping.clone());
            spawn(async move {
                let common = describe(Routes::default(), &[AGENTS, OPERATORS]).await?;
                remote.serve(daemon, common, stopping).await;
                Ok(())
            })
        });
        Self {
            agent: serve(listeners.agent, agents, AGENTS),
            operator: serve(listeners.operator, operators, OPERATORS),
            remote,
            stopping,
        }
    }

    /// Answers every request on both sockets with `status`.
    pub fn refusing(status: Status, listeners: Listeners) -> Self {
        let stopping = CancellationToken::new();
        let serve = |listener| {
            let status = status.clone();
            let refuse = InterceptorLayer::new(move |_| Err(status.clone()));
            let router = Server::builder().layer(refuse).add_routes(Routes::default());
            let served =
                router.serve_with_incoming_shutdown(own_connections(listener), stopping.clone().cancelled_owned());
            spawn(async { Ok(served.await?) })
        };
        Self { agent: serve(listeners.agent), operator: serve(listeners.operator), remote: None, stopping }
    }

    /// Waits until a server fails.
    pub async fn failure(&mut self) -> Failure {
        let stopped = tokio::select! {
            stopped = &mut self.agent => stopped,
            stopped = &mut self.operator => stopped,
        };
        stopped.map_or_else(Failure::from, |stopped| stopped.err().unwrap_or_else(|| "a socket closed".into()))
    }

    /// Takes no more connections or requests. Those in flight go on.
    pub fn stop_accepting(&self) {
        self.stopping.cancel();
    }

    /// Waits a little for the last replies to reach their clients.
    pub async fn drain(self) {
        self.stop_accepting();
        // An approver's stream never ends, and the operator's other replies are small. An agent's may be long.
        for (server, milliseconds) in
            [(self.operator, 200), (self.agent, 3000)].into_iter().chain(self.remote.zip(Some(1000)))
        {
            if !server.is_finished() {
                let _ = tokio::time::timeout(Duration::from_millis(milliseconds), server).await;
            }
        }
    }
}

async fn serve_one(
    listener: UnixListener,
    routes: Routes,
    name: &str,
    stopping: CancellationToken,
) -> Result<(), Failure> {
    let routes = describe(routes, &[name]).await?;
    // Each held session is a stream, so one connection needs more than the default of 200.
    let server = Server::builder().max_concurrent_streams(4096);
    let routes = routes.prepare();
    let service = tower::service_fn(move |request| deliver(routes.clone(), request, None));
    Ok(server.serve_with_incoming_shutdown(service, own_connections(listener), stopping.cancelled_owned()).await?)
}

/// Adds health and reflection for the services that have these names.
async fn describe(routes: Routes, names: &[&str]) -> Result<Routes, Failure> {
    let (reporter, health) = tonic_health::server::health_reporter();
    for name in names {
        reporter.set_service_status(name, tonic_health::ServingStatus::Serving).await;
    }
    let reflection = || {
        let builder = tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(palier_api::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET);
        let names = names.iter().chain([&tonic_health::pb::health_server::SERVICE_NAME]);
        names.fold(builder, |builder, name| builder.with_service_name(*name))
    };
    // Python's reflection client speaks only the older version.
    Ok(routes.add_service(health).add_service(reflection().build_v1()?).add_service(reflection().build_v1alpha()?))
}
