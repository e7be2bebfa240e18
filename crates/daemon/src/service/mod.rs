//! The gRPC edge: each socket's service, with health and reflection.

mod agent;
mod delivery;
mod jobs;
mod open;
mod operator;
mod reply;

use std::sync::Arc;
use std::time::Duration;

use palier_api::v1::agent_service_server::{self, AgentServiceServer};
use palier_api::v1::operator_service_server::{self, OperatorServiceServer};
use tokio::net::UnixListener;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tonic::service::{InterceptorLayer, Routes};
use tonic::transport::Server;

use self::delivery::deliver;
use crate::daemon::Daemon;
use crate::listen::{Listeners, own_connections};

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// The two servers. Dropping this leaves them running.
pub struct Servers {
    agent: JoinHandle<Result<(), Failure>>,
    operator: JoinHandle<Result<(), Failure>>,
    stopping: CancellationToken,
}

impl Servers {
    /// Serves both sockets.
    pub fn start(daemon: &Arc<Daemon>, listeners: Listeners) -> Self {
        let agents = AgentServiceServer::new(agent::Service(Arc::clone(daemon)));
        let agents = Routes::new(agents.max_decoding_message_size(palier_api::MAX_REQUEST_BYTES));
        let operators = Routes::new(OperatorServiceServer::new(operator::Service(Arc::clone(daemon))));
        let stopping = CancellationToken::new();
        let spawn = |listener, routes, name| tokio::spawn(serve_one(listener, routes, name, stopping.clone()));
        Self {
            agent: spawn(listeners.agent, agents, agent_service_server::SERVICE_NAME),
            operator: spawn(listeners.operator, operators, operator_service_server::SERVICE_NAME),
            stopping,
        }
    }

    /// Answers every request on both sockets with `status`.
    pub fn refusing(status: Status, listeners: Listeners) -> Self {
        let stopping = CancellationToken::new();
        let spawn = |listener| {
            let status = status.clone();
            let refuse = InterceptorLayer::new(move |_| Err(status.clone()));
            let router = Server::builder().layer(refuse).add_routes(Routes::default());
            let served =
                router.serve_with_incoming_shutdown(own_connections(listener), stopping.clone().cancelled_owned());
            tokio::spawn(async { Ok(served.await?) })
        };
        Self { agent: spawn(listeners.agent), operator: spawn(listeners.operator), stopping }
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
        for (server, milliseconds) in [(self.operator, 200), (self.agent, 3000)] {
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
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_service_status(name, tonic_health::ServingStatus::Serving).await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(palier_api::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .with_service_name(name)
            .with_service_name(tonic_health::pb::health_server::SERVICE_NAME)
    };
    // Python's reflection client speaks only the older version.
    let routes =
        routes.add_service(health).add_service(reflection().build_v1()?).add_service(reflection().build_v1alpha()?);
    // Each held session is a stream, so one connection needs more than the default of 200.
    let server = Server::builder().max_concurrent_streams(4096);
    let routes = routes.prepare();
    let service = tower::service_fn(move |request| deliver(routes.clone(), request));
    Ok(server.serve_with_incoming_shutdown(service, own_connections(listener), stopping.cancelled_owned()).await?)
}
