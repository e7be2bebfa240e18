//! The least that a read can take over gRPC, when a worker has to open the file. This server has Palier's libraries
//! and messages, but no policy, no log and no check of the path or the content. Threads stand in for the processes.

use std::convert::Infallible;
use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use palier_api::v1::agent_service_client::AgentServiceClient;
use palier_api::v1::{self, tool_result::Output};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Mutex;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::{Endpoint, Server};
use tonic::{Request, Response, Status};
use tower::service_fn;

use crate::Result;
use crate::files::read_page;
use crate::rig::Rig;

const PAGE_BYTES: usize = 4096;

/// Starts the server and its worker, as threads that last for the whole run. Gives a way to read `page.txt` through them.
pub fn reader(rig: &Rig, workspace: &Path) -> Result<impl FnMut() -> Result> {
    let socket = rig.dir("bare")?.join("socket");
    let (listener, (ours, theirs)) = (UnixListener::bind(&socket)?, UnixStream::pair()?);
    let page = workspace.join("page.txt");
    std::thread::spawn(move || work(theirs, page).is_ok());
    std::thread::spawn(move || serve(listener, ours).is_ok());
    let address = Endpoint::try_from(format!("unix:{}", socket.display()))?;
    let mut client = AgentServiceClient::new(rig.runtime.block_on(address.connect())?);
    Ok(move || {
        let request = v1::InvokeRequest { call: Some(v1::ToolCall { tool: Some(read_page()) }), ..Default::default() };
        Ok(rig.runtime.block_on(client.invoke(request)).map(drop)?)
    })
}

fn work(mut server: UnixStream, page: PathBuf) -> Result {
    while server.read(&mut [0])? == 1 {
        server.write_all(&std::fs::read(&page)?)?;
    }
    Ok(())
}

fn serve(listener: UnixListener, worker: UnixStream) -> Result {
    listener.set_nonblocking(true).and(worker.set_nonblocking(true))?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let worker = &*Box::leak(Box::new(Mutex::new(tokio::net::UnixStream::from_std(worker)?)));
        let invoke = service_fn(move |_: Request<v1::InvokeRequest>| read(worker));
        let grpc = service_fn(move |request| async move {
            Ok::<_, Infallible>(
                tonic::server::Grpc::new(tonic_prost::ProstCodec::default()).unary(invoke, request).await,
            )
        });
        let connections = UnixListenerStream::new(tokio::net::UnixListener::from_std(listener)?);
        Ok(Server::builder().serve_with_incoming(grpc, connections).await?)
    })
}

async fn read(worker: &Mutex<tokio::net::UnixStream>) -> std::result::Result<Response<v1::InvokeResponse>, Status> {
    let (mut worker, mut page) = (worker.lock().await, vec![0; PAGE_BYTES]);
    worker.write_u8(0).await?;
    worker.read_exact(&mut page).await?;
    let content = String::from_utf8(page).map_err(|error| Status::internal(error.to_string()))?;
    let output = Some(Output::ReadFile(v1::ReadFileOutput { content, ..Default::default() }));
    Ok(Response::new(v1::InvokeResponse { result: Some(v1::ToolResult { output, ..Default::default() }) }))
}
