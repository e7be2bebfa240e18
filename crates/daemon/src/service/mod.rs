//! The gRPC edge: each socket's service, with health and reflection.

mod agent;
mod operator;

use std::pin::Pin;
use std::sync::Arc;

use palier_api::v1::agent_service_server::{self, AgentServiceServer};
use palier_api::v1::operator_service_server::{self, OperatorServiceServer};
use tokio::net::UnixListener;
use tokio_stream::Stream;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::{Response, Status};

use crate::Daemon;
use crate::listen::own_connections;

type Failure = Box<dyn std::error::Error + Send + Sync>;
type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

/// Serves both sockets, and returns only if that fails.
pub async fn serve(daemon: Arc<Daemon>, agent: UnixListener, operator: UnixListener) -> Failure {
    let agents = AgentServiceServer::new(agent::Service(Arc::clone(&daemon)));
    let agents = Routes::new(agents.max_decoding_message_size(palier_api::MAX_REQUEST_BYTES));
    let operators = Routes::new(OperatorServiceServer::new(operator::Service(daemon)));
    let stopped = tokio::select! {
        stopped = serve_one(agent, agents, agent_service_server::SERVICE_NAME) => stopped,
        stopped = serve_one(operator, operators, operator_service_server::SERVICE_NAME) => stopped,
    };
    stopped.err().unwrap_or_else(|| "a socket closed".into())
}

async fn serve_one(listener: UnixListener, routes: Routes, name: &str) -> Result<(), Failure> {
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
    let mut server = Server::builder().max_concurrent_streams(4096);
    Ok(server.add_routes(routes.prepare()).serve_with_incoming(own_connections(listener)).await?)
}
