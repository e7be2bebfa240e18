//! A `bash` call whose arguments are sound, and the policy's decision on it.

use std::sync::Arc;
use std::time::Duration;

use palier_api::v1;
use palier_policy::script::Script;
use palier_policy::{Access, BashCall, Decision, Rights, Scope};
use palier_supervisor::monitor::Variables;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use crate::command::{Console, Events, Input, Io, Reader};
use crate::executor::{CommandSpec, Executor};
use crate::limits;
use crate::outcome::{Outcome, Stopped};
use crate::session::Session;
use crate::shell::Shell;

pub struct Request {
    pub arguments: v1::BashArgs,
    /// Its directory and variables are read once, so that the command runs as its prompt said it would.
    pub spec: CommandSpec,
    /// What it asks for beyond the profile, once that has been resolved.
    pub access: Option<Access>,
    pub input: Input,
    /// What the parser made of the command, once that has been needed.
    script: OnceCell<Option<Arc<Script>>>,
}

impl Request {
    pub fn new(executor: &Executor, arguments: v1::BashArgs, console: Option<Console>) -> Outcome<Self> {
        validate(&arguments, console.as_ref()).map_err(Stopped::error)?;
        let (live, terminal) = console.map_or((None, None), |console| (Some(console.input), console.terminal));
        let spec = CommandSpec {
            command: arguments.command.clone(),
            cwd: executor.cwd(),
            has_input: live.is_some() || arguments.stdin.is_some(),
            terminal,
            is_job: arguments.background(),
            variables: executor.host().and_then(|host| host.shell()).ok().and_then(Shell::variables),
            extra: Vec::new(),
        };
        let input = Input::new(arguments.stdin().to_owned(), live);
        Ok(Self { arguments, spec, access: None, input, script: OnceCell::new() })
    }

    /// Only a person's command has live input.
    pub fn reader(&self) -> Reader {
        if self.input.is_live() { Reader::Person } else { Reader::Model }
    }

    pub fn timeout(&self) -> Option<Duration> {
        let default = (!self.spec.is_job && !self.input.is_live()).then_some(limits::DEFAULT_TIMEOUT_SECONDS);
        self.arguments.timeout_seconds.or(default).map(|seconds| Duration::from_secs(seconds.into()))
    }

    pub fn io<'a>(&'a mut self, events: Option<&'a Events>, abandoned: &'a CancellationToken) -> Io<'a> {
        Io { timeout: self.timeout(), input: &mut self.input, events, abandoned }
    }

    /// The kept variables, for a prompt. They decide what a command does as much as its words do.
    pub fn kept_variables(&self) -> Option<String> {
        let lines: Vec<_> = self.spec.variables.iter().flat_map(Variables::lines).collect();
        let text = format!("It runs with what earlier commands have set:\n{}", lines.join("\n"));
        (!lines.is_empty()).then_some(text)
    }

    /// The decision on the command under `scopes`.
    pub async fn decide(&self, session: &Arc<Session>, scopes: Vec<Scope>) -> Decision {
        let script = if session.rights.needs_script(&scopes) { self.script(session).await } else { None };
        let decided = self.consult(session, script, move |rights, call| rights.decide_bash(call, &scopes)).await;
        decided.unwrap_or_else(|| Decision::Deny { message: "The command could not be judged.".to_owned() })
    }

    /// What "for this session" would add.
    pub async fn proposal(&self, session: &Arc<Session>) -> Vec<Scope> {
        let (script, scopes) = (self.script(session).await, session.scopes());
        let propose = move |rights: &Rights, call: BashCall<'_>| match rights.decide_bash(call, &scopes) {
            Decision::Ask => rights.propose_bash(call, &scopes),
            _ => Vec::new(),
        };
        self.consult(session, script, propose).await.unwrap_or_default()
    }

    async fn script(&self, session: &Session) -> Option<Arc<Script>> {
        self.script.get_or_init(async || session.parse(&self.arguments.command).await.map(Arc::new)).await.clone()
    }

    /// Puts a question about the command to the session's rights. It gives `None` if the policy panics.
    async fn consult<T: Send + 'static>(
        &self,
        session: &Arc<Session>,
        script: Option<Arc<Script>>,
        question: impl FnOnce(&Rights, BashCall<'_>) -> T + Send + 'static,
    ) -> Option<T> {
        /// Matching more bytes than this against long lists could hold up other sessions.
        const SHORT: usize = 512;
        let (session, access) = (Arc::clone(session), self.access.clone());
        let (command, stdin) = (self.arguments.command.clone(), self.arguments.stdin().to_owned());
        let variables = self.spec.variables.as_ref().and_then(Variables::hash);
        let size = command.len() + stdin.len() + script.as_deref().map_or(0, Script::size);
        let consult = move || {
            let (script, access) = (script.as_deref(), access.as_ref());
            question(&session.rights, BashCall { command: &command, script, stdin: &stdin, access, variables })
        };
        if size <= SHORT { Some(consult()) } else { tokio::task::spawn_blocking(consult).await.ok() }
    }
}

fn validate(arguments: &v1::BashArgs, console: Option<&Console>) -> Result<(), String> {
    let access_text = arguments
        .access
        .iter()
        .flat_map(|access| [&access.reason, access.read(), access.write(), access.host(), access.socket()]);
    let sizes = [
        ("command", arguments.command.len(), limits::COMMAND_BYTES),
        ("stdin", arguments.stdin().len(), limits::STDIN_BYTES),
        ("access", access_text.map(str::len).sum(), limits::TEXT_BYTES),
    ];
    if let Some((name, size, limit)) = sizes.into_iter().find(|(_, size, limit)| size > limit) {
        Err(format!("`{name}` has {size} bytes, and the limit is {limit}. Put long text in a file with write_file."))
    } else if arguments.command.trim().is_empty() || arguments.command.contains('\0') {
        Err("`command` must not be empty or hold a NUL character.".to_owned())
    } else if arguments.timeout_seconds.is_some_and(|seconds| !(1..=limits::TIMEOUT_SECONDS).contains(&seconds)) {
        Err(format!("`timeout_seconds` must be from 1 to {}.", limits::TIMEOUT_SECONDS))
    } else if arguments.preview() && arguments.apply.is_some() {
        Err("`preview` and `apply` are two steps: set one or the other.".to_owned())
    } else if (arguments.preview() || arguments.apply.is_some())
        && (arguments.background() || arguments.access.is_some())
    {
        Err("A preview cannot set `background` or `access`.".to_owned())
    } else if console.is_some() && arguments.background() {
        Err("An interactive command cannot set `background`.".to_owned())
    } else {
        Ok(())
    }
}
