//! `bash`: from a command to its result.

mod result;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use palier_api::v1::tool_result::Output;
use palier_api::v1::{self, call_event};
use palier_launcher::Layers;
use palier_policy::script::Script;
use palier_policy::{Access, BashCall, Decision, Review, Rights, Scope};
use palier_sandbox::Isolation;
use palier_store::undo::Phase;
use palier_store::{Kind, digest};
use palier_supervisor::CommandContext;
use palier_supervisor::monitor::Variables;
use palier_types::{Why, rebuildable};
use palier_workers::recorder::LeftOut;
use palier_workspace::name;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

pub(super) use self::result::{output_of, record_guarded, report, summarize};
use super::jobs::make_room_for_job;
use super::{Call, Console, Done, Outcome, Stopped};
use crate::history::{History, Recording, supervision};
use crate::session::Session;
use crate::shell::{Command, Input, Launch, Process, Shell};
use crate::{limits, lock};

/// A command that is sound, and has yet to be decided on.
pub(super) struct Request<'a> {
    pub shell: &'a Shell,
    pub arguments: v1::BashArgs,
    /// What it asks for beyond the profile.
    access: Option<Access>,
    /// Read once, so that the command runs where its prompt said it would.
    pub cwd: PathBuf,
    /// Read once too, and present if the session keeps variables.
    variables: Option<Variables>,
    pub input: Input,
    terminal: Option<v1::TerminalSize>,
    /// What the parser made of the command, once that has been needed.
    script: OnceCell<Option<Arc<Script>>>,
}

impl Request<'_> {
    async fn script(&self, session: &Session) -> Option<Arc<Script>> {
        self.script.get_or_init(async || session.parse(&self.arguments.command).await.map(Arc::new)).await.clone()
    }

    pub fn timeout(&self) -> Option<Duration> {
        timeout_of(&self.arguments, &self.input)
    }

    pub fn launch(&self, extra: Vec<Access>, preview: Option<Layers>, context: CommandContext) -> Launch {
        let has_input = self.input.is_live() || self.arguments.stdin.is_some();
        Launch {
            command: self.arguments.command.clone(),
            cwd: self.cwd.clone(),
            variables: self.variables.clone(),
            extra,
            has_input,
            terminal: self.terminal,
            preview,
            context,
        }
    }
}

pub(super) fn timeout_of(arguments: &v1::BashArgs, input: &Input) -> Option<Duration> {
    let default = (!arguments.background() && !input.is_live()).then_some(limits::DEFAULT_TIMEOUT_SECONDS);
    arguments.timeout_seconds.or(default).map(|seconds| Duration::from_secs(seconds.into()))
}

impl Call {
    pub(super) async fn run_bash(&self, arguments: v1::BashArgs, console: Option<Console>) -> Outcome {
        let shell = shell_of(&self.session)?;
        validate(&arguments, console.is_some()).map_err(Stopped::error)?;
        let access = arguments.access.as_ref().map(|request| self.resolve_access(shell, request)).transpose()?;
        if arguments.background() {
            make_room_for_job(&shell.jobs)?;
        }
        let (live, terminal) = console.map_or((None, None), |console| (Some(console.input), console.terminal));
        let (cwd, input) = (lock(&shell.cwd).clone(), Input::new(arguments.stdin().to_owned(), live));
        let variables = shell.variables.as_ref().map(|kept| lock(kept).clone());
        let mut request =
            Request { shell, arguments, access, cwd, variables, input, terminal, script: OnceCell::new() };

        let rule = self.check(decide(&self.session, &request, self.session.scopes()).await)?;
        if request.arguments.preview() {
            return self.preview(&mut request).await;
        }
        if request.arguments.apply.is_some() {
            return self.apply(&request, rule).await;
        }
        let by = match rule {
            None if self.reviews_effects_of(&request) => match self.review_effects(&mut request).await? {
                Ok(done) => return Ok(done),
                Err(difference) => {
                    let by = self.ask_to_run(&request, Some(difference)).await?;
                    let divider = b"palier: the above ran on a copy, and was dropped. It now runs for real.\n";
                    self.announce(call_event::Kind::Stderr(divider.to_vec())).await;
                    by
                }
            },
            Some(rule) => rule,
            None => self.ask_to_run(&request, None).await?,
        };
        self.commit(&by).await?;
        self.run_for_real(request).await
    }

    /// A copy cannot stand in for a job, or for a command that asks for more.
    fn reviews_effects_of(&self, Request { arguments, access, .. }: &Request) -> bool {
        self.session.review == Review::Effects
            && arguments.preview.is_none()
            && !arguments.background()
            && access.is_none()
    }

    /// Asks about the command itself. `difference` is why its run on a copy was dropped, if it had one.
    async fn ask_to_run(&self, request: &Request<'_>, difference: Option<String>) -> Outcome<String> {
        // The prompt says what undo leaves out, which only a checkpoint shows.
        if let Some(history) = self.session.history.as_ref().filter(|_| self.daemon.prompts.has_watchers()) {
            self.await_checkpoint(history).await?;
        }
        // The person sees the access as it was resolved, not as it was spelled.
        let mut shown = request.arguments.clone();
        if let (Some(asked), Some(access)) = (&mut shown.access, &request.access) {
            match access {
                Access::Read(path) => asked.read = Some(name::escape(path)),
                Access::Write(path) => asked.write = Some(name::escape(path)),
                Access::Socket(path) => asked.socket = Some(name::escape(path)),
                Access::Host(hosts) => asked.host = Some(hosts.to_string()),
            }
        }
        let difference = difference.map(|difference| format!("Its run on a copy was dropped: {difference}."));
        let mut warnings = Vec::from_iter(difference.clone());
        warnings.extend(self.kept_variables(request));
        warnings.extend(self.lasting_effects(request.shell, request.access.as_ref()));
        let spent = difference.is_some() && request.input.is_spent();
        warnings.extend(spent.then(|| "That run has taken the input so far, which this one will not get.".to_owned()));
        let cwd = name::escape(&request.cwd);
        let approved =
            self.ask_about(request, v1::Approval { bash: Some(shown), cwd, warnings, ..Default::default() }).await;
        approved.map_err(|stopped| Stopped {
            message: [stopped.message].into_iter().chain(difference).collect::<Vec<_>>().join(" "),
            ..stopped
        })
    }

    /// The kept variables, for a prompt. They decide what a command does as much as its words do.
    pub(super) fn kept_variables(&self, request: &Request<'_>) -> Option<String> {
        let lines: Vec<_> = request.variables.iter().flat_map(Variables::lines).collect();
        let mut text = format!("It runs with what earlier commands have set:\n{}", lines.join("\n"));
        self.session.redactor.text(&mut text);
        (!lines.is_empty()).then_some(text)
    }

    /// Gets a person's yes for a command, or that of a grant which is given meanwhile, and says whose it is.
    pub(super) async fn ask_about(&self, request: &Request<'_>, approval: v1::Approval) -> Outcome<String> {
        self.approve(approval, self.proposal(request).await, |scopes| decide(&self.session, request, scopes)).await
    }

    /// What "for this session" would add.
    pub(super) async fn proposal(&self, request: &Request<'_>) -> Vec<Scope> {
        let (script, scopes) = (request.script(&self.session).await, self.session.scopes());
        let propose = move |rights: &Rights, call: BashCall<'_>| match rights.decide_bash(call, &scopes) {
            Decision::Ask => rights.propose_bash(call, &scopes),
            _ => Vec::new(),
        };
        judge(&self.session, request, script, propose).await.unwrap_or_default()
    }

    /// Waits until the workspace's checkpoint is current, and tells a streaming client how far it has come.
    async fn await_checkpoint(&self, history: &History) -> Outcome<()> {
        let mut progress = history.watch_progress();
        let relay = async {
            while progress.changed().await.is_ok() {
                let so_far = *progress.borrow_and_update();
                // A client that does not read must not hold up the checkpoint.
                self.events.iter().for_each(|events| drop(events.try_send(call_event::Kind::Progress(so_far))));
            }
            std::future::pending().await
        };
        let caught_up = async {
            tokio::select! { biased; done = history.catch_up() => done, never = relay => never }
        };
        self.unless_cancelled(caught_up).await?.map_err(not_undoable)
    }

    async fn run_for_real(&self, mut request: Request<'_>) -> Outcome {
        let (shell, timeout) = (request.shell, request.timeout());
        let (process, recording) = self.start(&request).await?;
        self.announce(call_event::Kind::Started(v1::CallStarted {})).await;
        if request.arguments.background() {
            let mut input = request.input;
            return Ok(self.start_job(&shell.jobs, &request.cwd, move |session, job| async move {
                let Some(shell) = session.executor.shell() else { return };
                job.run(shell, process, &mut input, timeout, None, Some(recording)).await;
            }));
        }
        let command = Command::new(self.cancelled.clone());
        command.run(shell, process, &mut request.input, timeout, self.events.as_ref(), Some(recording)).await;
        record_guarded(&self.session, &command, &self.event(Kind::Report));
        match command.finish.get().map(|finish| &finish.ending) {
            Some(Ok(ending)) => {
                *lock(&shell.cwd) = ending.cwd.clone().unwrap_or_else(|| request.cwd.clone());
                shell.keep_variables(&ending.variables);
            }
            _ => lock(&shell.cwd).clone_from(&shell.spec().workspace.path),
        }
        let (mut output, mut notes) = report(shell, &command, &request.cwd)?;
        if let Some(held) = command.finish.get().and_then(|finish| finish.effects.held.as_ref()) {
            Box::pin(self.offer_after(held, &mut output, &mut notes)).await;
        }
        Ok(Done { output: Output::Bash(output), note: notes.join("\n") })
    }

    /// What a command's supervisor is told. It must come before the checkpoint.
    pub(super) async fn context(&self, request: &Request<'_>) -> Outcome<CommandContext> {
        let history = self.history()?;
        let left_out = history.left_out();
        let unlisted = left_out.iter().filter(|LeftOut(_, why)| matches!(why, Why::Rebuildable | Why::Excluded));
        // A supervisor knows the usual names by itself, and a large project has thousands of those.
        let unlisted =
            unlisted.map(|LeftOut(dir, _)| dir).filter(|dir| !dir.file_name().is_some_and(rebuildable::is_named));
        Ok(CommandContext {
            held: history.held().await?.to_vec(),
            since: supervision::file_time(),
            unlisted: unlisted.cloned().collect(),
            is_job: request.arguments.background(),
        })
    }

    /// Checkpoints the workspace, and starts the command under masks that are current.
    async fn start(&self, request: &Request<'_>) -> Outcome<(Process, Recording)> {
        let (shell, extra) = (request.shell, self.extra_access(request.access.clone()));
        let unrecorded = self.unrecorded(shell, &extra);
        let history =
            self.session.history.as_ref().filter(|_| shell.can_change_workspace(&extra) || !unrecorded.is_empty());
        if let Some(history) = history {
            self.await_checkpoint(history).await?;
        }
        let phase = if request.arguments.background() { Phase::Job } else { Phase::Command };
        let did_not_run = |error| Stopped::error(format!("The command did not run: {error}."));
        let record = history.map(|history| (history, self.head(), phase));
        let (index, context) = (shell.index(&extra)?, self.context(request).await?);
        let guarding = index.guarding();
        let mut recording = Recording::begin(index, record, guarding).await.map_err(did_not_run)?;
        recording.puts_back = shell.spec().isolation == Isolation::LandlockOnly && shell.why_unsupervised().is_some();
        recording.unrecorded = unrecorded;
        match shell.launch(request.launch(extra, None, context), &recording.snapshot).await {
            Ok(process) => Ok((process, recording)),
            Err(error) => {
                recording.end().await;
                Err(did_not_run(error))
            }
        }
    }
}

fn not_undoable(error: std::io::Error) -> Stopped {
    Stopped::error(format!("The command did not run, since it could not be undone: {error}."))
}

pub(super) fn shell_of(session: &Session) -> Outcome<&Shell> {
    session.executor.shell().ok_or_else(|| Stopped::denied("This session has no shell."))
}

pub(super) fn validate(arguments: &v1::BashArgs, interactive: bool) -> Result<(), String> {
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
    } else if interactive && arguments.background() {
        Err("An interactive command cannot set `background`.".to_owned())
    } else {
        Ok(())
    }
}

/// The decision on a command under `scopes`.
async fn decide(session: &Arc<Session>, request: &Request<'_>, scopes: Vec<Scope>) -> Decision {
    let script = if session.rights.needs_script(&scopes) { request.script(session).await } else { None };
    let decided = judge(session, request, script, move |rights, call| rights.decide_bash(call, &scopes)).await;
    decided.unwrap_or_else(|| Decision::Deny { message: "The command could not be judged.".to_owned() })
}

/// Puts a question about a command to the session's rights. It gives `None` if the policy panics.
async fn judge<T: Send + 'static>(
    session: &Arc<Session>,
    request: &Request<'_>,
    script: Option<Arc<Script>>,
    question: impl FnOnce(&Rights, BashCall<'_>) -> T + Send + 'static,
) -> Option<T> {
    /// Matching more bytes than this against long lists could hold up other sessions.
    const SHORT: usize = 512;
    let (session, arguments, access) = (Arc::clone(session), &request.arguments, request.access.clone());
    let (command, stdin) = (arguments.command.clone(), arguments.stdin().to_owned());
    let variables = request.variables.as_ref().and_then(Variables::hash);
    let size = command.len() + stdin.len() + script.as_deref().map_or(0, Script::size);
    let judge = move || {
        let (script, access) = (script.as_deref(), access.as_ref());
        question(&session.rights, BashCall { command: &command, script, stdin: &stdin, access, variables })
    };
    if size <= SHORT { Some(judge()) } else { tokio::task::spawn_blocking(judge).await.ok() }
}

pub(super) fn describe(arguments: &v1::BashArgs) -> (String, Value) {
    let access = arguments.access.as_ref().map(
        |access| json!({ "read": access.read, "write": access.write, "host": access.host, "socket": access.socket }),
    );
    let detail = json!({
        "command": digest(&arguments.command),
        "stdin": arguments.stdin.as_ref().map(digest),
        "background": arguments.background(),
        "access": access,
        "preview": arguments.preview,
        "apply": arguments.apply.as_ref().map(|id| &id[..id.floor_char_boundary(80)]),
    });
    (arguments.command.clone(), detail)
}
