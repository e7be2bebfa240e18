//! A blocking gRPC client for tests.

use palier_api::client::Client;
use palier_api::v1::open_session_request::Profile;
use palier_api::v1::{self, Status, tool_call, tool_result};
use serde_json::{Value, json};

use super::World;

impl World {
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.block_on(future)
    }

    /// What a command is told when it opens a path that is outside its grants.
    pub fn read_error(&self) -> &'static str {
        if self.setup.namespaces || self.setup.listener { "No such file or directory" } else { "Permission denied" }
    }

    /// What a command is told when it writes where it may only read.
    pub fn write_error(&self) -> &'static str {
        if self.setup.namespaces || self.setup.listener { "Read-only file system" } else { "Permission denied" }
    }

    pub fn client(&self) -> Client {
        self.block_on(Client::connect(&self.dirs)).unwrap()
    }

    /// A request to open `profile`, which is inline TOML if it holds a `=`, and else a name.
    pub fn request(&self, profile: &str) -> v1::OpenSessionRequest {
        let source = if profile.contains('=') { Profile::ProfileToml } else { Profile::ProfileName };
        v1::OpenSessionRequest {
            profile: Some(source(profile.to_owned())),
            workspace: self.workspace.display().to_string(),
            environment: self.env.clone().into_iter().collect(),
            ..Default::default()
        }
    }

    pub fn try_open(&self, request: v1::OpenSessionRequest) -> Result<Session<'_>, tonic::Status> {
        self.try_open_with(self.client(), request)
    }

    pub fn try_open_with(
        &self,
        mut client: Client,
        request: v1::OpenSessionRequest,
    ) -> Result<Session<'_>, tonic::Status> {
        let info = self.block_on(client.agent.open_session(request))?.into_inner().session.unwrap();
        let lacks_namespaces = info.gaps.iter().any(|gap| gap.remedy.contains("cannot make a user namespace"));
        assert!(!(self.setup.namespaces && lacks_namespaces), "this test needs user namespaces: {:#?}", info.gaps);
        Ok(Session { world: self, client, info })
    }

    #[track_caller]
    pub fn open(&self, profile: &str) -> Session<'_> {
        self.try_open(self.request(profile)).unwrap()
    }
}

/// An open session.
pub struct Session<'a> {
    world: &'a World,
    pub client: Client,
    pub info: v1::Session,
}

impl std::fmt::Debug for Session<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.info.fmt(f)
    }
}

impl Session<'_> {
    /// Calls a tool by name, as a model does.
    pub fn try_call(&self, tool: &str, arguments: Value) -> Result<Reply, tonic::Status> {
        let call = tool_call::Tool::Json(v1::JsonCall { name: tool.to_owned(), arguments: arguments.to_string() });
        self.world.block_on(self.client.clone().invoke(&self.info.id, call)).map(Reply::from)
    }

    #[track_caller]
    pub fn call(&self, tool: &str, arguments: Value) -> Reply {
        self.try_call(tool, arguments).unwrap()
    }

    /// Runs a command, which may fail but must run.
    #[track_caller]
    pub fn bash(&self, command: &str) -> Reply {
        self.call("bash", json!({ "command": command })).expect(Status::Ok)
    }

    /// Runs a command that must succeed, and returns its standard output.
    #[track_caller]
    pub fn run(&self, command: &str) -> String {
        let reply = self.bash(command);
        assert_eq!(reply.code(), 0, "{command}\n{reply:#?}");
        reply.stdout().to_owned()
    }

    /// Runs a command that must fail, and say `error`.
    ///
    /// A test of a denial also shows that the same command succeeds where it is allowed, and that its target is
    /// untouched.
    #[track_caller]
    pub fn fails(&self, command: &str, error: &str) -> Reply {
        self.bash(command).failed_with(error)
    }

    pub fn has_gap(&self, name: &str) -> bool {
        self.info.gaps.iter().any(|gap| gap.name == name)
    }

    pub fn close(&self) -> v1::Reports {
        let request = v1::CloseSessionRequest { session_id: self.info.id.clone() };
        self.world.block_on(self.client.clone().agent.close_session(request)).unwrap().into_inner().reports.unwrap()
    }
}

/// A call's result.
#[derive(Debug)]
pub struct Reply {
    pub status: Status,
    pub error_code: Option<String>,
    pub call_id: String,
    pub message: String,
    pub gaps: Vec<String>,
    pub output: Value,
}

impl From<v1::ToolResult> for Reply {
    fn from(result: v1::ToolResult) -> Self {
        let output = match &result.output {
            Some(tool_result::Output::Json(json)) => serde_json::from_str(json).unwrap(),
            _ => Value::Null,
        };
        // Every test checks this of each of its results.
        let (status, error_code) = (result.status(), result.error_code().name());
        assert_eq!(error_code.is_none(), status == Status::Ok, "{result:#?}");
        Self { status, error_code, call_id: result.call_id, message: result.message, gaps: result.gaps, output }
    }
}

impl Reply {
    #[track_caller]
    pub fn expect(self, status: Status) -> Self {
        assert_eq!(self.status, status, "{self:#?}");
        self
    }

    /// The call must not be ok, for the reason that has this `error_code`.
    #[track_caller]
    pub fn stopped_by(self, code: &str) -> Self {
        assert_eq!(self.error_code.as_deref(), Some(code), "{self:#?}");
        self
    }

    /// The command must have failed, and said `error`. An exit code alone proves nothing: a missing program has one too.
    #[track_caller]
    pub fn failed_with(self, error: &str) -> Self {
        assert!(!error.is_empty(), "name the error that is expected");
        assert!(self.code() != 0 && self.stderr().contains(error), "expected {error:?} in {self:#?}");
        self
    }

    #[track_caller]
    pub fn text(&self, field: &str) -> &str {
        self.output[field].as_str().unwrap_or_else(|| panic!("no {field} in {self:#?}"))
    }

    #[track_caller]
    pub fn stdout(&self) -> &str {
        self.text("stdout")
    }

    #[track_caller]
    pub fn stderr(&self) -> &str {
        self.text("stderr")
    }

    #[track_caller]
    pub fn code(&self) -> i64 {
        self.output["exit_code"].as_i64().unwrap_or_else(|| panic!("no exit code in {self:#?}"))
    }
}
