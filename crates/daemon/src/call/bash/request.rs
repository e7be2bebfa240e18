//! A `bash` call whose arguments are sound, and the policy's decision on it.

use std::sync::Arc;
use std::time::Duration;

use palier_api::v1::{self, ErrorCode};
use palier_policy::script::Script;
use palier_policy::{Access, BashCall, Decision, Rights, Scope};
use palier_supervisor::monitor::{Variables, can_set};
use palier_workspace::limits::{MAX_PATH_BYTES, OUTPUT_BYTES};
use palier_workspace::name;
use tokio::sync::OnceCell;
use tokio_stream::StreamExt;
use tokio_util::sync::CancellationToken;

use crate::command::{Console, Events, Input, Io, OutputLimit, Reader};
use crate::executor::CommandSpec;
use crate::limits;
use crate::outcome::{Outcome, Stopped};
use crate::session::Session;
use crate::shell::Shell;
use crate::task::spawn_blocking;

/// The terminal of a command with `tty`. It is wide, so that lines are seldom wrapped.
const TERMINAL: v1::TerminalSize = v1::TerminalSize { rows: 50, columns: 200 };

pub struct Request {
    pub arguments: v1::BashArgs,
    /// Its directory and variables are read once, so that the command runs as its prompt said it would.
    pub spec: CommandSpec,
    /// What it asks for beyond the profile, once that has been resolved.
    pub access: Option<Access>,
    pub input: Input,
    pub output: OutputLimit,
    reader: Reader,
    /// What the rules judge. The same words do other things in another directory, so a `cwd` counts as a `cd`.
    line: String,
    /// See [`BashCall::is_typed_into`].
    is_typed_into: bool,
    /// What the parser made of the command, once that has been needed.
    script: OnceCell<Option<Arc<Script>>>,
}

impl Request {
    pub fn new(session: &Session, arguments: v1::BashArgs, console: Option<Console>) -> Outcome<Self> {
        validate(&arguments, console.as_ref())?;
        let (executor, text) = (&session.executor, arguments.input().unwrap_or_default().to_vec());
        let own_cwd = arguments.cwd.as_deref().filter(|cwd| !cwd.is_empty()).map(|cwd| executor.locate(cwd));
        let (live, terminal) = console.map_or((None, None), |console| (Some(console.input), console.terminal));
        let kept = executor.host().and_then(|host| host.shell()).ok().and_then(Shell::variables);
        let spec = CommandSpec {
            command: arguments.command.clone(),
            has_own_cwd: own_cwd.is_some(),
            cwd: own_cwd.unwrap_or_else(|| executor.cwd()),
            has_input: live.is_some() || arguments.input().is_some(),
            terminal: terminal.or(arguments.tty().then_some(TERMINAL)),
            is_job: arguments.background(),
            is_wrapped: session.wrap.is_some() && live.is_some(),
            variables: if arguments.env.is_empty() {
                kept
            } else {
                Some(kept.unwrap_or_default().with(&arguments.env))
            },
            env: arguments.env.clone(),
            extra: Vec::new(),
        };
        let is_typed_into = arguments.tty() && !text.is_empty();
        let line = match spec.has_own_cwd && spec.cwd != executor.cwd() && spec.cwd != session.rights.workspace {
            true => format!("cd '{}'; {}", name::escape(&spec.cwd).replace('\'', r"'\''"), spec.command),
            false => spec.command.clone(),
        };
        let reader = if live.is_some() { Reader::Person } else { Reader::Model };
        let input = Input::new(
            text,
            live.map(|live| Box::pin(live.map_while(|message| message.ok()).filter_map(|it| it.kind)) as _),
        );
        let (bytes, is_saved) = (session.output_limit(arguments.max_output_bytes), session.max_output_bytes.is_some());
        let output = OutputLimit { bytes: bytes.map(|bytes| bytes as usize), is_saved };
        Ok(Self { arguments, spec, access: None, input, output, reader, line, is_typed_into, script: OnceCell::new() })
    }

    pub fn reader(&self) -> Reader {
        self.reader
    }

    pub fn timeout(&self) -> Option<Duration> {
        let default = (!self.spec.is_job && self.reader == Reader::Model).then_some(limits::DEFAULT_TIMEOUT_SECONDS);
        self.arguments.timeout_seconds.or(default).map(|seconds| Duration::from_secs(seconds.into()))
    }

    pub fn io<'a>(&'a mut self, events: Option<&'a Events>, abandoned: &'a CancellationToken) -> Io<'a> {
        Io { timeout: self.timeout(), input: &mut self.input, events, abandoned }
    }

    /// Its variables, for a prompt. They decide what a command does as much as its words do.
    pub fn variables(&self) -> Option<String> {
        let lines: Vec<_> = self.spec.variables.iter().flat_map(Variables::lines).collect();
        let source = if self.spec.env.is_empty() { "what earlier commands have set" } else { "these variables" };
        (!lines.is_empty()).then(|| format!("It runs with {source}:\n{}", lines.join("\n")))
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
        self.script.get_or_init(async || session.parse(&self.line).await.map(Arc::new)).await.clone()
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
        let (command, stdin) = (self.line.clone(), self.arguments.input().unwrap_or_default().to_vec());
        let (variables, is_typed_into) = (self.spec.variables.as_ref().and_then(Variables::hash), self.is_typed_into);
        let size = command.len() + stdin.len() + script.as_deref().map_or(0, Script::size);
        let consult = move || {
            let (script, access) = (script.as_deref(), access.as_ref());
            question(
                &session.rights,
                BashCall { command: &command, script, stdin: &stdin, access, variables, is_typed_into },
            )
        };
        if size <= SHORT { Some(consult()) } else { spawn_blocking(consult).await.ok() }
    }
}

fn validate(arguments: &v1::BashArgs, console: Option<&Console>) -> Outcome<()> {
    let access_text = arguments
        .access
        .iter()
        .flat_map(|access| [&access.reason, access.read(), access.write(), access.host(), access.socket()]);
    let sizes = [
        ("command", arguments.command.len(), limits::COMMAND_BYTES),
        ("stdin", arguments.input().map_or(0, <[u8]>::len), limits::STDIN_BYTES),
        ("access", access_text.map(str::len).sum(), limits::TEXT_BYTES),
        ("cwd", arguments.cwd().len(), MAX_PATH_BYTES),
        ("env", arguments.env.iter().map(|(name, value)| name.len() + value.len()).sum(), limits::ENV_BYTES),
    ];
    if let Some((name, size, limit)) = sizes.into_iter().find(|(_, size, limit)| size > limit) {
        let message =
            format!("`{name}` has {size} bytes, and the limit is {limit}. Put long text in a file with write_file.");
        return Err(Stopped::error(ErrorCode::TooLarge, message));
    }
    let is_tried = arguments.preview() || arguments.apply.is_some();
    Err(Stopped::invalid(if arguments.command.trim().is_empty() || arguments.command.contains('\0') {
        "`command` must not be empty or hold a NUL character.".to_owned()
    } else if arguments.env.values().chain(&arguments.cwd).any(|text| text.contains('\0')) {
        "`cwd` and `env` must not hold a NUL character.".to_owned()
    } else if let Some(name) = arguments.env.keys().find(|name| !can_set(name)) {
        format!("`env` cannot set {name:.80?}: it is no variable's name, or the shell sets it itself.")
    } else if arguments.stdin.is_some() && arguments.stdin_bytes.is_some() {
        "Set `stdin` or `stdin_bytes`, not both.".to_owned()
    } else if arguments.timeout_seconds.is_some_and(|seconds| !(1..=limits::TIMEOUT_SECONDS).contains(&seconds)) {
        format!("`timeout_seconds` must be from 1 to {}.", limits::TIMEOUT_SECONDS)
    } else if arguments.max_output_bytes.is_some_and(|bytes| !OUTPUT_BYTES.contains(&bytes)) {
        format!("`max_output_bytes` must be from {} to {}.", OUTPUT_BYTES.start(), OUTPUT_BYTES.end())
    } else if arguments.preview() && arguments.apply.is_some() {
        "`preview` and `apply` are two steps: set one or the other.".to_owned()
    } else if is_tried && (arguments.background() || arguments.access.is_some()) {
        "A preview cannot set `background` or `access`.".to_owned()
    } else if console.is_some() && arguments.background() {
        "An interactive command cannot set `background`.".to_owned()
    } else {
        return Ok(());
    }))
}
