//! `palier ports`: lists what sessions listen on, and publishes a port on the host's loopback.

use std::process::ExitCode;

use anyhow::{Result, bail};
use palier_api::client::Client;
use palier_api::{json, v1};
use serde_json::json;

use crate::daemon::{self, Fault};
use crate::out;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// The session [default: all for a list, else the only one that has the port or can run commands]
    #[arg(long, value_name = "ID", global = true)]
    session: Option<String>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// List the ports on which commands listen, and those that are published [default]
    List,
    /// Make a port reachable at localhost until its session closes, and print its URL
    Publish {
        /// Its number in the session
        port: u16,
        /// Its number on the host [default: the same, or a free one if that is taken]
        #[arg(long, value_name = "PORT")]
        host_port: Option<u16>,
    },
    /// Take that back, and end the port's connections
    Unpublish {
        /// Its number in the session
        port: u16,
    },
}

pub async fn main(Args { action, session, json }: Args) -> Result<ExitCode> {
    let mut client = daemon::connect().await?;
    match action.unwrap_or(Action::List) {
        Action::List => print(list(&mut client, session).await?, json)?,
        Action::Publish { port, host_port } => {
            let session_id = session_of(&mut client, session, port).await?;
            let request = v1::PublishPortRequest { session_id, port: port.into(), host_port: host_port.map(u32::from) };
            let host_port = client.operator.publish_port(request).await.map_err(Fault)?.into_inner().host_port;
            if json { out::json(&json!({ "port": port, "host_port": host_port })) } else { out::line(url(host_port)) }?
        }
        Action::Unpublish { port } => {
            let session_id = session_of(&mut client, session, port).await?;
            let request = v1::UnpublishPortRequest { session_id, port: port.into() };
            client.operator.unpublish_port(request).await.map_err(Fault)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn list(client: &mut Client, session: Option<String>) -> Result<Vec<v1::Port>> {
    let request = v1::ListPortsRequest { session_id: session.unwrap_or_default() };
    Ok(client.operator.list_ports(request).await.map_err(Fault)?.into_inner().ports)
}

/// The session that is named, or else the only one that can be meant.
async fn session_of(client: &mut Client, named: Option<String>, port: u16) -> Result<String> {
    if let Some(id) = named {
        return Ok(id);
    }
    let having = list(client, None).await?.into_iter().filter(|listed| listed.port == u32::from(port));
    let mut ids = Vec::from_iter(having.map(|listed| listed.session_id));
    if ids.is_empty() {
        let sessions = client.operator.list_sessions(v1::ListSessionsRequest {}).await.map_err(Fault)?.into_inner();
        let with_shell = sessions.sessions.into_iter().filter(|session| session.tools.iter().any(|it| it == "bash"));
        ids.extend(with_shell.map(|session| session.id));
    }
    match &mut ids[..] {
        [only] => Ok(std::mem::take(only)),
        [] => bail!("no session that can run commands is open"),
        several => bail!("say with --session whose port {port} is meant: {}", several.join(", ")),
    }
}

fn print(ports: Vec<v1::Port>, as_json: bool) -> Result<()> {
    if as_json {
        return Ok(out::json(&ports.iter().map(json::port).collect())?);
    }
    let rows = ports.into_iter().map(|port| {
        let program = if port.listening { port.program } else { "(nothing listens)".to_owned() };
        [port.session_id, port.port.to_string(), program, port.host_port.map_or("not published".to_owned(), url)]
    });
    Ok(out::table(["SESSION", "PORT", "PROGRAM", "ON THE HOST"], rows)?)
}

fn url(host_port: u32) -> String {
    format!("http://localhost:{host_port}")
}
