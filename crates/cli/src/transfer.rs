//! `palier upload`, `palier download` and `palier stat`: a session's files as bytes.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use palier_api::client::TransferError;
use palier_api::v1::{self, Status, tool_result::Output};
use palier_text::escape;
use tokio::fs::File;

use crate::call::{exit_code, failure, in_session, print_message};
use crate::daemon::{Fault, Target};
use crate::out;

#[derive(Debug, clap::Args)]
pub struct Upload {
    #[command(flatten)]
    target: Target,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
    /// The file to send, or `-` for standard input
    source: PathBuf,
    /// Where it goes, relative to the workspace or absolute
    path: String,
}

#[derive(Debug, clap::Args)]
pub struct Download {
    #[command(flatten)]
    target: Target,
    /// The file to get, relative to the workspace or absolute
    path: String,
    /// Where to save it, or `-` for standard output
    destination: PathBuf,
}

#[derive(Debug, clap::Args)]
pub struct Stat {
    #[command(flatten)]
    target: Target,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
    /// The path, relative to the workspace or absolute
    path: String,
}

pub async fn upload(Upload { target, json, source, path }: Upload) -> Result<ExitCode> {
    let result = in_session(&target, async |handle| {
        let (mut client, session) = (handle.client.clone(), &handle.session.id);
        let sent = match source == Path::new("-") {
            true => client.upload(session, &path, tokio::io::stdin()).await,
            false => async { client.upload(session, &path, File::open(&source).await?).await }.await,
        };
        sent.map_err(|error| explain(error, "read", &source))
    });
    finish(result.await, json)
}

pub async fn download(Download { target, path, destination }: Download) -> Result<ExitCode> {
    let result = in_session(&target, async |handle| {
        let (mut client, session) = (handle.client.clone(), &handle.session.id);
        if destination == Path::new("-") {
            let received = client.download(session, &path, tokio::io::stdout()).await;
            return received.map_err(|error| explain(error, "write", &destination));
        }
        let save = async {
            let (real, old) = (destination.canonicalize().unwrap_or(destination.clone()), destination.metadata().ok());
            if old.as_ref().is_some_and(|old| !old.is_file()) {
                return client.download(session, &path, File::options().write(true).open(&destination).await?).await;
            }
            // A download that fails must leave a file that is there as it was.
            let mode = old.map_or(PermissionsExt::from_mode(0o666), |old| old.permissions());
            let draft = tempfile::Builder::new().permissions(mode).tempfile_in(real.parent().unwrap_or(&real))?;
            let (file, draft) = draft.into_parts();
            let result = client.download(session, &path, File::from(file)).await?;
            if result.status() == Status::Ok {
                draft.persist(&real).map_err(|failed| failed.error)?;
            }
            Ok(result)
        };
        save.await.map_err(|error| explain(error, "write", &destination))
    });
    finish(result.await, false)
}

pub async fn stat(Stat { target, json, path }: Stat) -> Result<ExitCode> {
    let result = in_session(&target, async |handle| {
        let request = v1::StatRequest { session_id: handle.session.id.clone(), path };
        let response = handle.client.clone().agent.stat(request).await.map_err(Fault)?;
        response.into_inner().result.context("the daemon sent no result")
    });
    let result = result.await;
    if let (Ok(v1::ToolResult { output: Some(Output::Stat(info)), .. }), false) = (&result, json) {
        let kind = info.kind().as_str_name().trim_start_matches("ENTRY_KIND_").to_ascii_lowercase();
        let (time, path) = (out::time(info.modified_at_ms), escape::line(&info.path));
        out::line(format_args!("{kind} {:04o} {} {time} {path}", info.mode, info.size))?;
    }
    finish(result, json)
}

fn explain(error: TransferError, verb: &str, local: &Path) -> anyhow::Error {
    match error {
        TransferError::Local(error) => anyhow::Error::from(error).context(format!("cannot {verb} {}", local.display())),
        TransferError::Daemon(status) => Fault(status).into(),
    }
}

fn finish(result: Result<v1::ToolResult>, as_json: bool) -> Result<ExitCode> {
    let result = result.unwrap_or_else(|error| failure(&error));
    if as_json {
        out::json(&palier_api::json::result(&result)?)?;
    } else {
        print_message(&result);
    }
    Ok(exit_code(&result))
}
