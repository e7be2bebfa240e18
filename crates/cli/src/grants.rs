//! `palier grants`: lists and revokes what people have approved "for this session" or "always, in this workspace".

use std::process::ExitCode;

use anyhow::Result;
use palier_api::v1;
use palier_text::escape;
use serde_json::json;

use crate::daemon::{self, Fault};
use crate::out;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// List only the grants that this session has
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Take a grant back. A command that is running keeps what it has
    Revoke {
        /// The grant, as `palier grants` lists it
        id: String,
    },
}

pub async fn main(args: Args) -> Result<ExitCode> {
    let mut operator = daemon::connect().await?.operator;
    if let Some(Action::Revoke { id }) = args.action {
        operator.revoke_grant(v1::RevokeGrantRequest { grant_id: id.clone() }).await.map_err(Fault)?;
        if args.json {
            out::json(&json!({ "revoked": id }))
        } else {
            out::line(format_args!("revoked {}", escape::line(&id)))
        }?;
        return Ok(ExitCode::SUCCESS);
    }
    let listed = operator.list_grants(v1::ListGrantsRequest { session_id: args.session.unwrap_or_default() }).await;
    let v1::ListGrantsResponse { grants, problems } = listed.map_err(Fault)?.into_inner();
    if args.json {
        out::json(&json!(grants))?;
    } else {
        let row = |v1::Grant { id, session_id, agent, scope, workspace, always }| {
            [id, if always { "always".to_owned() } else { session_id }, agent, workspace, scope]
        };
        out::table(["ID", "SESSION", "AGENT", "WORKSPACE", "COVERS"], grants.into_iter().map(row))?;
    }
    problems.iter().for_each(out::note);
    Ok(if problems.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
