//! The connection to the daemon, and the sessions that a command opens there.

use std::env;
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use palier_api::client::{Client, Hold};
use palier_api::v1::{self, open_session_request::Profile};
use palier_policy::{Catalog, Dirs, Env};
use tonic::Code;

use crate::{out, remote};

/// Connects to the daemon. If it is this machine's and none runs, this same program becomes one.
pub async fn connect() -> Result<Client> {
    if let Some(server) = remote::server()? {
        return Ok(Client::connect_to(&server).await?);
    }
    let program = program()?;
    Ok(Client::connect_or_start(&Dirs::from_env()?, &program).await?)
}

/// The path of this program.
pub fn program() -> Result<PathBuf> {
    env::current_exe().context("cannot find this program's path")
}

/// A gRPC status, shown as the sentence that the daemon wrote.
#[derive(Debug)]
pub struct Fault(pub tonic::Status);

impl Fault {
    /// Whether `error` is the daemon's refusal to open a session, rather than a mistake or a failure.
    pub fn is_refusal(error: &anyhow::Error) -> bool {
        let code = error.downcast_ref::<Self>().map(|fault| fault.0.code());
        matches!(code, Some(Code::PermissionDenied | Code::FailedPrecondition))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A status has a source only if it comes from the transport, and not from the daemon.
        match std::error::Error::source(&self.0) {
            Some(_) => write!(f, "the connection to the daemon was lost ({})", self.0.message()),
            None => f.write_str(self.0.message()),
        }
    }
}

impl std::error::Error for Fault {}

/// This process's environment, less what is not UTF-8, which the API cannot carry.
pub fn environment() -> Env {
    env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?))).collect()
}

/// The canonical workspace that `-C` names, or else the current directory.
pub fn workspace(dir: Option<&Path>) -> Result<PathBuf> {
    let dir = dir.unwrap_or(Path::new("."));
    dir.canonicalize().with_context(|| format!("cannot use {} as the workspace", dir.display()))
}

/// The same, for a daemon that may be on another machine, where only it can resolve the path.
pub fn workspace_at_daemon(dir: Option<&Path>) -> Result<PathBuf> {
    if !remote::is_chosen() {
        return workspace(dir);
    }
    Ok(palier_policy::normalize(&std::path::absolute(dir.unwrap_or(Path::new(".")))?))
}

/// The workspace with its links unresolved, since absolute paths in calls will be written that way.
fn spelled_workspace(dir: Option<&Path>) -> Result<PathBuf> {
    let canonical = workspace_at_daemon(dir)?;
    if remote::is_chosen() {
        return Ok(canonical);
    }
    let shell_cwd = env::var_os("PWD").map(PathBuf::from).unwrap_or_default();
    let spelled = std::path::absolute(shell_cwd.join(dir.unwrap_or(Path::new("."))))?;
    Ok(if spelled.canonicalize().is_ok_and(|real| real == canonical) { spelled } else { canonical })
}

/// A path as the API takes it.
pub fn utf8(path: &Path) -> Result<String> {
    path.to_str().map(str::to_owned).with_context(|| format!("the path {path:?} is not UTF-8"))
}

/// Paths from the command line, as the API takes them. No shell expands the `~` in an MCP host's configuration.
pub fn absolute(paths: &[PathBuf]) -> Result<Vec<String>> {
    let home = Dirs::from_env()?.home;
    let expand = |path: &PathBuf| path.strip_prefix("~").map_or_else(|_| path.clone(), |rest| home.join(rest));
    paths.iter().map(|path| utf8(&std::path::absolute(expand(path))?)).collect()
}

/// The names of a session's gaps.
pub fn gap_names(session: &v1::Session) -> Vec<&str> {
    session.gaps.iter().map(|gap| gap.name.as_str()).collect()
}

/// Where a new session works, and what else it may reach.
#[derive(Debug, Default, clap::Args)]
pub struct SessionArgs {
    /// The workspace [default: the current directory]
    #[arg(short = 'C', long = "workspace", value_name = "DIR")]
    dir: Option<PathBuf>,
    /// Work in a new, empty directory, which is deleted when the session closes
    #[arg(long, conflicts_with_all = ["dir", "parent"])]
    empty_workspace: bool,
    /// A label for the session, for the log and `palier sessions list`. Can be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = label)]
    label: Vec<(String, String)>,
    /// Open the session as a subagent of this one
    #[arg(long, value_name = "ID")]
    parent: Option<String>,
    /// Also let commands reach this host, as in a profile's `hosts`. Can be repeated
    #[arg(long, value_name = "HOST")]
    allow_host: Vec<String>,
    /// Also let the agent read this path. Can be repeated
    #[arg(long, value_name = "PATH")]
    allow_read: Vec<PathBuf>,
    /// Also let the agent read and write this path. Can be repeated
    #[arg(long, value_name = "PATH")]
    allow_write: Vec<PathBuf>,
}

pub fn label(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("expected NAME=VALUE")
}

impl SessionArgs {
    /// A workspace, for a session with no parent.
    pub fn at(dir: Option<PathBuf>) -> Self {
        Self { dir, ..Self::default() }
    }

    /// The request that opens a session here for `agent`, which is a profile's name or path.
    pub fn request(&self, agent: &str) -> Result<v1::OpenSessionRequest> {
        // The path's links stay unresolved: whether the profile is trusted depends on them.
        let profile = match Catalog::is_path(agent) {
            true if remote::is_chosen() => {
                let text = Path::new(agent).canonicalize().and_then(|path| palier_policy::read_text(&path));
                Profile::ProfileToml(text.with_context(|| format!("cannot read {agent}"))?)
            }
            true => Profile::ProfilePath(utf8(&std::path::absolute(agent)?)?),
            false => Profile::ProfileName(agent.to_owned()),
        };
        let is_unnamed = self.empty_workspace || self.parent.is_some() && self.dir.is_none();
        Ok(v1::OpenSessionRequest {
            profile: Some(profile),
            workspace: if is_unnamed { String::new() } else { utf8(&spelled_workspace(self.dir.as_deref())?)? },
            environment: environment().into_iter().filter(|_| !remote::is_chosen()).collect(),
            parent_id: self.parent.clone().unwrap_or_default(),
            idle_timeout_seconds: None,
            allow_hosts: self.allow_host.clone(),
            allow_read: absolute(&self.allow_read)?,
            allow_write: absolute(&self.allow_write)?,
            max_output_bytes: None,
            wrap: None,
            empty_workspace: self.empty_workspace,
            labels: self.label.iter().cloned().collect(),
        })
    }
}

/// The session in which a call runs.
#[derive(Debug, clap::Args)]
pub struct Target {
    /// The agent: a profile's name, or the path of its file
    #[arg(short, long, value_name = "A", required_unless_present = "session")]
    agent: Option<String>,
    #[command(flatten)]
    place: SessionArgs,
    /// Use this open session, instead of opening one for the call
    #[arg(long, value_name = "ID", conflicts_with_all = ["parent", "empty_workspace", "label", "allow_host", "allow_read", "allow_write"])]
    session: Option<String>,
}

impl Target {
    /// Opens or finds the session, and prints its warnings and gaps.
    pub async fn open(&self) -> Result<SessionHandle> {
        let client = connect().await?;
        let handle = match &self.session {
            Some(id) => self.join(client, id).await?,
            None => SessionHandle::open(client, self.place.request(self.agent.as_deref().unwrap_or_default())?).await?,
        };
        handle.print_caveats();
        Ok(handle)
    }

    /// Finds an open session. If an agent or a workspace is also named, the session must match it, since the user
    /// expects its limits.
    async fn join(&self, mut client: Client, id: &str) -> Result<SessionHandle> {
        let described = client.agent.describe_session(v1::DescribeSessionRequest { session_id: id.to_owned() }).await;
        let session = described.map_err(Fault)?.into_inner().session.unwrap_or_default();
        if let Some(agent) = &self.agent {
            let name = agent.rsplit('/').next().unwrap_or(agent).trim_end_matches(".toml");
            ensure!(name == session.agent, "session {id} belongs to {}, not to {name}", session.agent);
        }
        if let Some(dir) = &self.place.dir {
            let same = workspace_at_daemon(Some(dir))? == Path::new(&session.workspace);
            ensure!(same, "session {id} works in {}, not in {}", session.workspace, dir.display());
        }
        Ok(SessionHandle { client, session, hold: None })
    }
}

/// A session that this command has opened or joined.
pub struct SessionHandle {
    pub client: Client,
    pub session: v1::Session,
    /// Present if the session is this process's own. It then closes even if this process is killed.
    hold: Option<Hold>,
}

impl SessionHandle {
    /// Opens a session that lasts no longer than this process.
    pub async fn open(mut client: Client, request: v1::OpenSessionRequest) -> Result<Self> {
        let session = client.agent.open_session(request).await.map_err(Fault)?.into_inner().session.unwrap_or_default();
        Ok(Self { hold: Some(client.hold(&session).await.map_err(Fault)?), client, session })
    }

    /// Prints the session's gaps, and its warnings if this process has opened it.
    pub fn print_caveats(&self) {
        if self.hold.is_some() {
            out::warnings(&self.session.warnings);
        }
        if !self.session.gaps.is_empty() {
            out::note(format_args!("gaps: {} (`palier doctor` explains them)", gap_names(&self.session).join(", ")));
        }
    }

    /// Closes the session if it is this process's own, and waits until its commands have ended.
    pub async fn close(mut self) {
        if self.hold.is_some() {
            // If this fails the session is gone already, or closes when the hold is dropped.
            let _ = self.client.agent.close_session(v1::CloseSessionRequest { session_id: self.session.id }).await;
        }
    }
}
