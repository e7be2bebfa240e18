//! `bash`, and the tools that tend its jobs.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use palier_api::v1::tool_result::Output;
use palier_api::v1::{self, call_event};
use palier_policy::{Access, BashCall, Decision, Hosts, Scope};
use palier_store::{Event, Kind, digest};
use palier_tools::{Fate, SetAside, name};
use serde_json::{Value, json};

use super::{Call, Console, Done, Outcome, Stopped};
use crate::session::{Session, check_grant};
use crate::shell::{Command, Input, Launch, Process, Shell, Stop, hints};
use crate::{id, limits, lock};

impl Call {
    pub(super) async fn run_bash(&self, arguments: v1::BashArgs, console: Option<Console>) -> Outcome {
        let shell = shell_of(&self.session)?;
        validate(&arguments, console.is_some()).map_err(Stopped::error)?;
        let access = arguments.access.as_ref().map(|request| self.resolve_access(shell, request)).transpose()?;
        // Read once, so that the command runs where its prompt said it would.
        let cwd = lock(&shell.cwd).clone();
        if arguments.background() {
            make_room_for_job(shell)?;
        }
        let by = self.clear_command(&arguments, access.as_ref(), &cwd).await?;
        self.commit(&by)?;

        let default_timeout = (!arguments.background() && console.is_none()).then_some(limits::DEFAULT_TIMEOUT_SECONDS);
        let timeout = arguments.timeout_seconds.or(default_timeout).map(|seconds| Duration::from_secs(seconds.into()));
        let background = arguments.background();
        let (live, terminal) = console.map_or((None, None), |console| (Some(console.input), console.terminal));
        let has_input = live.is_some() || arguments.stdin.is_some();
        let input = Input { text: arguments.stdin.unwrap_or_default(), live };
        let launch = Launch {
            command: arguments.command,
            cwd: cwd.clone(),
            extra: self.extra_access(access),
            has_input,
            terminal,
        };
        let process =
            shell.launch(launch).await.map_err(|error| Stopped::error(format!("The command did not run: {error}.")))?;
        self.announce(call_event::Kind::Started(v1::CallStarted {})).await;

        if background {
            return Ok(self.start_job(shell, process, input, timeout));
        }
        let command = Command::new(self.cancelled.clone());
        command.run(shell, process, input, timeout, self.events.as_ref()).await;
        record_set_aside(&self.session, &command, &self.event(Kind::Report));
        match command.finish.get().map(|finish| &finish.ending) {
            Some(Ok(ending)) => *lock(&shell.cwd) = ending.cwd.clone().unwrap_or_else(|| cwd.clone()),
            _ => lock(&shell.cwd).clone_from(&shell.spec().workspace.path),
        }
        report(shell, &command, &cwd, None)
    }

    /// Gets a rule's or a person's yes, and says whose it is.
    async fn clear_command(&self, arguments: &v1::BashArgs, access: Option<&Access>, cwd: &Path) -> Outcome<String> {
        let scopes = self.session.scopes();
        let judge = |scopes| judge(&self.session, arguments, access, scopes);
        let (decision, proposed) = judge(scopes).await;
        if let Some(rule) = self.check(decision)? {
            return Ok(rule);
        }
        // The person sees the access as it was resolved, not as it was spelled.
        let mut shown = arguments.clone();
        if let (Some(request), Some(access)) = (&mut shown.access, access) {
            match access {
                Access::Read(path) => request.read = Some(name::escape(path)),
                Access::Write(path) => request.write = Some(name::escape(path)),
                Access::Socket(path) => request.socket = Some(name::escape(path)),
                Access::Host(hosts) => request.host = Some(hosts.to_string()),
            }
        }
        let warnings = self.lasting_effects(access);
        let approval = v1::Approval { bash: Some(shown), cwd: name::escape(cwd), warnings, ..v1::Approval::default() };
        self.approve(approval, proposed, |scopes| async move { judge(scopes).await.0 }).await
    }

    /// What a command gets beyond its profile. A parent's grants reach a subagent only when it asks for them.
    fn extra_access(&self, requested: Option<Access>) -> Vec<Access> {
        let granted = self
            .session
            .own_scopes()
            .into_iter()
            .filter_map(|scope| if let Scope::Access(access) = scope { Some(access) } else { None });
        granted.chain(requested).collect()
    }

    fn lasting_effects(&self, requested: Option<&Access>) -> Vec<String> {
        let grants = &self.session.rights.grants;
        let from_profile = (!grants.hosts.is_empty()).then(|| Access::Host(grants.hosts.clone()));
        let from_profile =
            from_profile.into_iter().chain(grants.sockets.iter().map(|socket| Access::Socket(socket.value.clone())));
        let all = from_profile.chain(self.extra_access(requested.cloned()));
        let outward = all.filter(|access| matches!(access, Access::Host(_) | Access::Socket(_)));
        outward
            .map(|access| format!("This command is allowed {access}. What it does there may be irreversible."))
            .collect()
    }

    fn resolve_access(&self, shell: &Shell, request: &v1::AccessRequest) -> Outcome<Access> {
        let path = |field: &str, text: &str| {
            let home = shell.spec().client_env.get("HOME").filter(|_| text == "~" || text.starts_with("~/"));
            let spelled = name::unescape(&home.map_or_else(|| text.to_owned(), |home| format!("{home}{}", &text[1..])));
            (self.session.rights.workspace.join(spelled).canonicalize()).map_err(|error| {
                Stopped::error(format!("`access.{field}` cannot be granted: {error}. Name a path that exists."))
            })
        };
        let access = match (&request.read, &request.write, &request.host, &request.socket) {
            _ if request.reason.trim().is_empty() => {
                return Err(Stopped::error("`access.reason` must say why the command needs it."));
            }
            (Some(read), None, None, None) => Access::Read(path("read", read)?),
            (None, Some(write), None, None) => Access::Write(path("write", write)?),
            (None, None, None, Some(socket)) => Access::Socket(path("socket", socket)?),
            (None, None, Some(host), None) => {
                Access::Host(Hosts::parse([host]).map_err(|error| Stopped::error(format!("`access.host`: {error}")))?)
            }
            _ => return Err(Stopped::error("`access` needs exactly one of `read`, `write`, `host` and `socket`.")),
        };
        let refusal = match &access {
            _ if self.session.rights.grants.covers(&access) => None,
            Access::Host(hosts) if hosts.is_open() => {
                Some("only a profile can open the whole network. Name one host".to_owned())
            }
            Access::Host(_) if !shell.has_private_network() => {
                Some("without namespaces, one host cannot be told from another".to_owned())
            }
            Access::Socket(_) if self.session.description.gaps.iter().any(|gap| gap.name == "unix-sockets") => {
                Some("commands cannot use Unix sockets on this host".to_owned())
            }
            _ => check_grant(&self.daemon.dirs, &access).err(),
        };
        match refusal {
            Some(why) => Err(self.refuse(v1::Status::Denied, "Palier", format!("Nothing was run: {why}."))),
            None => Ok(access),
        }
    }

    /// Lets a command run on after its call has returned, until it ends, is stopped, or its session closes.
    fn start_job(&self, shell: &Shell, process: Process, input: Input, timeout: Option<Duration>) -> Done {
        let (job_id, command) = (id::new('j'), Arc::new(Command::job(self.session.closing.child_token())));
        lock(&shell.jobs).push((job_id.clone(), Arc::clone(&command)));
        let (session, event) = (Arc::clone(&self.session), self.event(Kind::Result));
        self.session.tasks.spawn(async move {
            let Some(shell) = &session.shell else { return };
            command.run(shell, process, input, timeout, None).await;
            let code = command.finish.get().and_then(|finish| finish.ending.as_ref().ok()).map(|ending| ending.code);
            let event = Event { time: SystemTime::now(), ..event };
            record_set_aside(&session, &command, &event);
            session.journal().audit.record(Event {
                outcome: "ok".into(),
                detail: json!({ "job_ended": true, "exit_code": code }),
                ..event
            });
        });
        let cwd = name::escape(&lock(&shell.cwd));
        let output = v1::BashOutput { job_id: Some(job_id), running: true, cwd, ..v1::BashOutput::default() };
        Done {
            output: Output::Bash(output),
            note: "The job is running. Read it with job_output, and end it with job_stop.".to_owned(),
        }
    }

    pub(super) async fn job_output(&self, arguments: v1::JobOutputArgs) -> Outcome {
        let (shell, job) = find_job(&self.session, &arguments.job_id)?;
        let wait = Duration::from_secs(arguments.wait_seconds().min(limits::TIMEOUT_SECONDS).into());
        let _ = self.unless_cancelled(tokio::time::timeout(wait, job.done.cancelled())).await?;
        report(shell, &job, &shell.spec().workspace.path, Some(arguments.job_id))
    }

    pub(super) async fn job_stop(&self, arguments: v1::JobStopArgs) -> Outcome {
        let (shell, job) = find_job(&self.session, &arguments.job_id)?;
        job.stop.cancel();
        self.unless_cancelled(job.done.cancelled()).await?;
        report(shell, &job, &shell.spec().workspace.path, Some(arguments.job_id))
    }
}

fn shell_of(session: &Session) -> Outcome<&Shell> {
    session.shell.as_ref().ok_or_else(|| Stopped::denied("This session has no shell."))
}

fn validate(arguments: &v1::BashArgs, interactive: bool) -> Result<(), String> {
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
    } else if arguments.preview() || arguments.apply.is_some() {
        Err("This build has no previews.".to_owned())
    } else if interactive && arguments.background() {
        Err("An interactive command cannot set `background`.".to_owned())
    } else {
        Ok(())
    }
}

/// The decision on a command, and what "for this session" would add if a person must be asked.
async fn judge(
    session: &Arc<Session>,
    arguments: &v1::BashArgs,
    access: Option<&Access>,
    scopes: Vec<Scope>,
) -> (Decision, Vec<Scope>) {
    /// Parsing a line longer than this may take long enough to hold up other sessions.
    const SHORT: usize = 256;
    let (session, access) = (Arc::clone(session), access.cloned());
    let (command, stdin) = (arguments.command.clone(), arguments.stdin().to_owned());
    let judge = move || {
        let call = BashCall { command: &command, stdin: &stdin, access: access.as_ref() };
        let decision = session.rights.decide_bash(call, &scopes);
        let proposed = if decision == Decision::Ask { session.rights.propose_bash(call, &scopes) } else { Vec::new() };
        (decision, proposed)
    };
    if arguments.command.len() <= SHORT {
        return judge();
    }
    let failed = |_| (Decision::Deny { message: "The command could not be judged.".to_owned() }, Vec::new());
    tokio::task::spawn_blocking(judge).await.unwrap_or_else(failed)
}

fn make_room_for_job(shell: &Shell) -> Outcome<()> {
    let mut jobs = lock(&shell.jobs);
    if jobs.len() >= limits::JOBS {
        let oldest_ended = jobs.iter().position(|(_, job)| job.done.is_cancelled());
        let full =
            || Stopped::error(format!("{} jobs are running, which is the limit. End one with job_stop.", limits::JOBS));
        jobs.remove(oldest_ended.ok_or_else(full)?);
    }
    Ok(())
}

fn find_job<'a>(session: &'a Session, job_id: &str) -> Outcome<(&'a Shell, Arc<Command>)> {
    let shell = shell_of(session)?;
    let job = lock(&shell.jobs).iter().find(|(id, _)| id == job_id).map(|(_, job)| Arc::clone(job));
    Ok((
        shell,
        job.ok_or_else(|| Stopped::error("`job_id` names no job of this session. A job ends with its session."))?,
    ))
}

/// Takes a command's new output, and adds how it ended if it has.
fn report(shell: &Shell, command: &Command, cwd: &Path, job_id: Option<String>) -> Outcome {
    let finish = command.finish.get();
    let running = finish.is_none();
    let ((stdout, stdout_dropped), (stderr, stderr_dropped)) =
        (lock(&command.stdout).take(running), lock(&command.stderr).take(running));
    let notes = finish
        .map(|finish| [hints::facts(shell, finish), hints::guesses(shell, finish, cwd, &stdout, &stderr)].concat());
    let note = notes.unwrap_or_default().join("\n");
    let exit_code = match finish.map(|finish| &finish.ending) {
        Some(Err(why)) => return Err(Stopped::error(format!("{why}\n{note}").trim_end())),
        Some(Ok(ending)) => Some(ending.code),
        None => None,
    };
    let dropped_bytes = stdout_dropped + stderr_dropped;
    let output = v1::BashOutput {
        stdout,
        stderr,
        exit_code,
        timed_out: finish.is_some_and(|finish| matches!(finish.stop, Some(Stop::Timeout(_)))),
        truncated: dropped_bytes > 0,
        dropped_bytes,
        job_id,
        running,
        cwd: name::escape(&lock(&shell.cwd)),
        ..v1::BashOutput::default()
    };
    Ok(Done { output: Output::Bash(output), note })
}

/// The model is told what was set aside, but the operator must not depend on the model to hear of it.
fn record_set_aside(session: &Session, command: &Command, call: &Event) {
    let record = |subject: String, outcome: &str, by: &str| {
        let event = Event { kind: Kind::Report, subject, outcome: outcome.into(), by: by.into(), ..call.clone() };
        session.journal().audit.record(event);
    };
    match command.finish.get().map(|finish| &finish.set_aside) {
        Some(Ok(set_aside)) => {
            for SetAside { path, fate } in set_aside {
                let outcome = if matches!(fate, Fate::Stuck(_)) { "error" } else { "set_aside" };
                record(name::escape(path), outcome, "it is a new protected file");
            }
        }
        Some(Err(why)) => record("new protected files could not be looked for".to_owned(), "error", why),
        None => {}
    }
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
    });
    (arguments.command.clone(), detail)
}

pub(super) fn summarize(output: &v1::BashOutput) -> Value {
    json!({
        "exit_code": output.exit_code,
        "timed_out": output.timed_out,
        "job_id": output.job_id,
        "stdout": digest(&output.stdout),
        "stderr": digest(&output.stderr),
    })
}
