//! The least that a read can take over gRPC, when a worker has to open the file. This server has Palier's libraries
//! and messages, but no session and no policy. Threads stand in for the processes.

use std::convert::Infallible;
use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use palier_api::v1::agent_service_client::AgentServiceClient;
use palier_api::v1::{self, tool_result::Output};
use palier_policy::FileRules;
use palier_store::{Audit, Event, Kind, Retention};
use palier_tools::{Context, FileCall};
use palier_types::NoStore;
use palier_workspace::{Clearance, Workspace, WorkspaceSpec};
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

/// What it does besides reading.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Duties {
    None,
    /// It logs the decision and the result, and its worker checks the path and looks for secrets as Palier's does.
    LogAndChecks,
}

/// Starts the server and its worker, as threads that last for the whole run. Gives a way to read `page.txt` through them.
pub fn reader(rig: &Rig, workspace: &Path, duties: Duties) -> Result<impl FnMut() -> Result> {
    let (dir, retention) =
        (rig.dir(&format!("{duties:?}"))?, Retention { max_age: Duration::from_secs(3600), max_bytes: 1 << 30 });
    let audit = (duties == Duties::LogAndChecks).then(|| Audit::open(&dir, retention)).transpose()?;
    let socket = dir.join("socket");
    let (listener, (ours, theirs)) = (UnixListener::bind(&socket)?, UnixStream::pair()?);
    let workspace = Workspace::open(&WorkspaceSpec { path: workspace.to_owned(), ..Default::default() })?;
    std::thread::spawn(move || work(theirs, &workspace, duties).is_ok());
    std::thread::spawn(move || serve(listener, ours, audit).is_ok());
    let address = Endpoint::try_from(format!("unix:{}", socket.display()))?;
    let mut client = AgentServiceClient::new(rig.runtime.block_on(address.connect())?);
    Ok(move || {
        let request = v1::InvokeRequest { call: Some(v1::ToolCall { tool: Some(read_page()) }), ..Default::default() };
        Ok(rig.runtime.block_on(client.invoke(request)).map(drop)?)
    })
}

fn work(mut server: UnixStream, workspace: &Workspace, duties: Duties) -> Result {
    let (rules, call) = (FileRules::default().compile()?, FileCall::try_from(read_page()).or(Err("no file tool"))?);
    while server.read(&mut [0])? == 1 {
        let page = match duties {
            Duties::None => std::fs::read(workspace.path().join("page.txt"))?,
            Duties::LogAndChecks => {
                match Context::new(workspace, &rules, &NoStore).run(&call, Clearance::Rule).0?.output {
                    Output::ReadFile(read) => read.content.into(),
                    other => return Err(format!("{other:?}").into()),
                }
            }
        };
        server.write_all(&page)?;
    }
    Ok(())
}

fn serve(listener: UnixListener, worker: UnixStream, audit: Option<Audit>) -> Result {
    listener.set_nonblocking(true).and(worker.set_nonblocking(true))?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let (worker, audit) = &*Box::leak(Box::new((Mutex::new(tokio::net::UnixStream::from_std(worker)?), audit)));
        let invoke = service_fn(move |_: Request<v1::InvokeRequest>| {
            audit.iter().for_each(|audit| {
                [Kind::Decision, Kind::Result].into_iter().for_each(|it| audit.record(Event::new(it)))
            });
            read(worker)
        });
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
