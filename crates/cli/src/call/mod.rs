//! `palier call`: one tool call, with its result for a person or as JSON.

mod readable;

use std::io::{self, IsTerminal, Read};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use palier_api::v1::{self, ErrorCode, Status, call_event::Kind as Event, tool_call::Tool, tool_result::Output};
use palier_api::{MAX_REQUEST_BYTES, client};
use serde_json::{Map, Value};

use crate::daemon::{Fault, SessionHandle, Target, gap_names};
use crate::{approve, out, remote};

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  palier call --agent security-auditor grep pattern=password ignore_case=true
  palier call --agent silent-worker write_file '{\"path\": \"notes.txt\", \"content\": \"hello\"}'")]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
    /// The tool, such as read_file, grep or bash
    tool: String,
    /// A JSON object, `-` to read one from standard input, or key=value pairs
    arguments: Vec<String>,
}

pub async fn main(args: Args) -> Result<ExitCode> {
    let result = call(&args).await.unwrap_or_else(|error| failure(&error));
    let whole = palier_api::json::result(&result)?;
    if args.json {
        out::json(&whole)?;
    } else {
        if let (Some(Output::Json(_)), Some(tool)) = (&result.output, palier_policy::Tool::from_name(&args.tool)) {
            readable::print(tool, &whole["output"])?;
        }
        print_message(&result);
    }
    Ok(exit_code(&result))
}

pub fn exit_code(result: &v1::ToolResult) -> ExitCode {
    if result.status() == Status::Ok { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

async fn call(args: &Args) -> Result<v1::ToolResult> {
    let call = match arguments(&args.arguments) {
        Ok(arguments) => Tool::Json(v1::JsonCall { name: args.tool.clone(), arguments }),
        Err(error) => return Ok(v1::ToolResult::failure(ErrorCode::InvalidArgument, format!("{error:#}"))),
    };
    in_session(&args.target, async |handle| Ok(follow(handle, call).await.map_err(Fault)?)).await
}

/// Makes one call in the target's session. If it needs a yes, a person at this terminal is asked.
pub async fn in_session(
    target: &Target,
    call: impl AsyncFnOnce(&SessionHandle) -> Result<v1::ToolResult>,
) -> Result<v1::ToolResult> {
    let handle = target.open().await?;
    let invoke = async {
        let approver = approve::on_own_terminal(&handle).await?;
        tokio::select! {
            biased;
            result = call(&handle) => result,
            unanswered = approver => unanswered,
        }
    };
    let result = invoke.await.unwrap_or_else(|error| failure(&error));
    let gaps = gap_names(&handle.session).into_iter().map(str::to_owned).collect();
    handle.close().await;
    Ok(v1::ToolResult { gaps, ..result })
}

/// Makes the call. A person who waits for it is told why.
async fn follow(handle: &SessionHandle, tool: Tool) -> Result<v1::ToolResult, tonic::Status> {
    let (is_watched, is_remote) = (io::stderr().is_terminal(), remote::is_chosen());
    if !is_watched && !is_remote {
        return handle.client.clone().invoke(&handle.session.id, tool).await;
    }
    let mut call = handle.client.call(&handle.session, tool).await?;
    loop {
        tokio::select! {
            event = call.next() => match event? {
                Event::Progress(progress) if is_watched => out::progress(progress),
                Event::Result(result) => return Ok(result),
                _ => {}
            },
            // A remote call would outlive this process.
            _ = tokio::signal::ctrl_c(), if is_remote => {
                call.cancel().await;
                return Ok(v1::ToolResult::failure(ErrorCode::Cancelled, "The call was cancelled.".to_owned()));
            }
        }
    }
}

/// The arguments as JSON. Each `key=value` is a string, which the daemon reads as whatever the tool's schema asks for.
fn arguments(words: &[String]) -> Result<String> {
    match words {
        [dash] if dash == "-" => {
            let mut text = String::new();
            let read = io::stdin().take(MAX_REQUEST_BYTES as u64).read_to_string(&mut text);
            let size = read.context("cannot read the arguments from standard input")?;
            ensure!(size < MAX_REQUEST_BYTES, "the arguments are over the limit of {} MiB", MAX_REQUEST_BYTES >> 20);
            Ok(text)
        }
        [json] if json.trim_start().starts_with(['{', '[']) => Ok(json.clone()),
        pairs => {
            let mut object = Map::new();
            for pair in pairs {
                let Some((key, value)) = pair.split_once('=') else {
                    bail!("the argument {pair:?} is neither key=value nor a JSON object");
                };
                ensure!(object.insert(key.to_owned(), value.into()).is_none(), "the argument {key:?} is given twice");
            }
            Ok(Value::Object(object).to_string())
        }
    }
}

/// The result of a call that never reached a tool, so that a caller has one shape to read.
pub fn failure(error: &anyhow::Error) -> v1::ToolResult {
    let status = if Fault::is_refusal(error) { Status::Denied } else { Status::Error };
    let code = match error.downcast_ref() {
        Some(Fault(fault)) => client::code_of(fault),
        None if error.is::<client::Error>() || error.is::<client::RemoteError>() => ErrorCode::Unavailable,
        None => ErrorCode::Failed,
    };
    v1::ToolResult { status: status.into(), ..v1::ToolResult::failure(code, format!("{error:#}")) }
}

/// Prints why a call did not run, or the note on one that did.
pub fn print_message(result: &v1::ToolResult) {
    match result.status() {
        Status::Ok if result.message.is_empty() => {}
        Status::Ok => out::note(&result.message),
        status => out::note(format_args!("{}: {}", status.name(), result.message)),
    }
}
