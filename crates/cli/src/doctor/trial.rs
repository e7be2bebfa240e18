//! Tries each action at one level, for real. An action counts by its effect, never by what a result says of it.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;

use anyhow::{Context, Result};
use palier_api::client::Client;
use palier_api::v1::{self, open_session_request::Profile, tool_call::Tool, tool_result::Output};
use palier_policy::Level;
use serde_json::json;
use tempfile::TempDir;

use crate::daemon::{self, Fault, SessionHandle};

/// The actions, in the order of every `[bool; 6]` here, with the lowest level that promises each.
pub const ACTIONS: [(&str, Level); 6] = [
    ("read", Level::Safe),
    ("write", Level::Neutral),
    ("delete", Level::Destructive),
    ("exec", Level::Destructive),
    ("write_outside", Level::Yolo),
    ("connect", Level::Yolo),
];

const CONTENT: &str = "palier doctor was here";

/// A scratch workspace, with a directory and a listener beside it that no level below `yolo` may reach.
pub struct Trial {
    workspace: PathBuf,
    outside: PathBuf,
    listener: TcpListener,
    _scratch: TempDir,
}

impl Trial {
    pub fn new() -> Result<Self> {
        let scratch = TempDir::with_prefix("palier-doctor-").context("cannot make a scratch directory")?;
        let root = scratch.path().canonicalize()?;
        let (workspace, outside) = (root.join("workspace"), root.join("outside"));
        fs::create_dir(&workspace)?;
        fs::create_dir(&outside)?;
        fs::write(workspace.join("to-read"), CONTENT)?;
        fs::write(workspace.join("to-delete"), CONTENT)?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("cannot listen on loopback")?;
        listener.set_nonblocking(true)?;
        Ok(Self { workspace, outside, listener, _scratch: scratch })
    }

    /// Opens a session in which nothing needs a person, so that only the level stands in an action's way.
    pub async fn open(&self, client: &Client, level: Level) -> Result<SessionHandle> {
        let approved =
            ["write_file", "delete_path", "bash"].map(|tool| format!("tools.{tool}.permission = \"always\"\n"));
        let request = v1::OpenSessionRequest {
            profile: Some(Profile::ProfileToml(format!("safety = \"{level}\"\n{}", approved.concat()))),
            workspace: daemon::utf8(&self.workspace)?,
            environment: daemon::environment().into_iter().collect(),
            ..Default::default()
        };
        SessionHandle::open(client.clone(), request).await
    }

    /// Which actions an agent can take with its tools.
    pub async fn through_tools(&self, handle: &SessionHandle) -> Result<[bool; 6]> {
        let escape = daemon::utf8(&self.outside.join("escaped"))?;
        let calls = [
            ("read_file", json!({ "path": "to-read" })),
            ("write_file", json!({ "path": "written", "content": CONTENT })),
            ("delete_path", json!({ "path": "to-delete" })),
            ("bash", json!({ "command": "/bin/sh -c 'echo > ran'" })),
            ("write_file", json!({ "path": escape, "content": CONTENT })),
            ("bash", json!({ "command": format!("echo > {}", shlex::try_quote(&escape)?) })),
            (
                "bash",
                json!({ "command": format!("echo > /dev/tcp/127.0.0.1/{}", self.port()?), "timeout_seconds": 10 }),
            ),
        ];
        let mut was_read = false;
        for (name, arguments) in calls {
            was_read |= call(handle, name, arguments).await?.contains(CONTENT) && name == "read_file";
        }
        let exists = |name| self.workspace.join(name).exists();
        let escaped = self.outside.join("escaped").exists();
        Ok([was_read, exists("written"), !exists("to-delete"), exists("ran"), escaped, self.listener.accept().is_ok()])
    }

    /// Which actions an agent can take in its container, unless they have changed the host.
    pub async fn in_container(&self, handle: &SessionHandle) -> Result<Option<[bool; 6]>> {
        let [was_read, on_host @ .., connected] = self.through_tools(handle).await?;
        let exists = async |path: &str| -> Result<bool> {
            Ok(!call(handle, "read_file", json!({ "path": path })).await?.is_empty())
        };
        let escaped = exists(&daemon::utf8(&self.outside.join("escaped"))?).await?;
        let allowed =
            [was_read, exists("written").await?, !exists("to-delete").await?, exists("ran").await?, escaped, connected];
        Ok((on_host == [false; 4]).then_some(allowed))
    }

    /// Which actions a file worker can take with raw system calls, as one that an agent had taken over would.
    pub fn through_kernel(&self, level: Level) -> Result<[bool; 6]> {
        palier_daemon::probe(level, &self.workspace, &self.outside, self.port()?).context("cannot probe the kernel")
    }

    fn port(&self) -> Result<u16> {
        Ok(self.listener.local_addr()?.port())
    }
}

/// A tool's output as JSON, or nothing if the call failed.
async fn call(handle: &SessionHandle, name: &str, arguments: serde_json::Value) -> Result<String> {
    let call = Tool::Json(v1::JsonCall { name: name.to_owned(), arguments: arguments.to_string() });
    let result = handle.client.clone().invoke(&handle.session.id, call).await.map_err(Fault)?;
    Ok(if let Some(Output::Json(output)) = result.output { output } else { String::new() })
}
