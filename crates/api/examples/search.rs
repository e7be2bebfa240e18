// Searches the current directory as a read-only agent: `cargo run -p palier-api --example search -- PATTERN`.

use std::error::Error;
use std::path::Path;

use palier_api::client::Client;
use palier_api::v1::{self, open_session_request::Profile, tool_call::Tool, tool_result::Output};
use palier_policy::Dirs;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let pattern = std::env::args().nth(1).ok_or("give a pattern to search for")?;
    for found in search(&Dirs::from_env()?, &std::env::current_dir()?, pattern).await? {
        println!("{}:{}: {}", found.path.escape_debug(), found.line, found.text.escape_debug());
    }
    Ok(())
}

pub async fn search(dirs: &Dirs, workspace: &Path, pattern: String) -> Result<Vec<v1::GrepMatch>, Box<dyn Error>> {
    // If no daemon runs, this starts the `palier` on PATH.
    let mut client = Client::connect_or_start(dirs, Path::new("palier")).await?;
    let open = v1::OpenSessionRequest {
        profile: Some(Profile::ProfileName("security-auditor".into())),
        workspace: workspace.to_str().ok_or("the workspace's path is not UTF-8")?.into(),
        ..Default::default()
    };
    let session = client.agent.open_session(open).await?.into_inner().session.unwrap_or_default();
    // The session closes when this stream is dropped, or when this process dies.
    let _hold = client.agent.hold_session(v1::HoldSessionRequest { session_id: session.id.clone() }).await?;

    let result = client.invoke(&session.id, Tool::Grep(v1::GrepArgs { pattern, ..Default::default() })).await?;
    match result.output {
        Some(Output::Grep(output)) => Ok(output.matches),
        // A refusal is a result, and its message says which rule refused.
        _ => Err(result.message.into()),
    }
}
