//! `bash`: from a command to its result.

mod request;

use palier_api::v1::tool_result::Output;
use palier_api::v1::{self, call_event};
use palier_policy::{Access, Review};
use palier_store::{Kind, digest};
use palier_types::{name, words};
use palier_workspace::undo::BacklogPart;
use serde_json::{Value, json};

pub use self::request::Request;
use super::context::Call;
use super::held::record_guarded;
use crate::command::{Command, Console, Report};
use crate::executor::{CommandSpec, JobSlot};
use crate::history::CommandEffects;
use crate::outcome::{Done, Outcome, Stopped};

impl Call {
    pub async fn run_bash(&self, arguments: v1::BashArgs, console: Option<Console>) -> Outcome {
        // This is checked again before the command runs, but nobody should be asked about one that cannot.
        self.executor().check_directories().await?;
        let mut request = Request::new(&self.session, arguments, console)?;
        if let Some(asked) = &request.arguments.access {
            request.access = Some(self.resolve_access(asked).await?);
        }
        let job_slot = request.spec.is_job.then(|| self.executor().jobs.reserve()).transpose()?;
        let rule = self.check(request.decide(&self.session, self.session.scopes()).await)?;
        if request.arguments.preview() {
            return self.preview(&mut request).await;
        }
        if request.arguments.apply.is_some() {
            return self.apply(&request, rule).await;
        }
        let was_asked = rule.is_none();
        let by = match rule {
            Some(rule) => rule,
            None if self.reviews_effects_of(&request) => match self.review_effects(&mut request).await? {
                Ok(done) => return Ok(done),
                Err(difference) => {
                    let by = self.ask_to_run(&request, Some(difference)).await?;
                    let divider = b"palier: the above ran on a copy, and was dropped. It now runs for real.\n";
                    self.announce(call_event::Kind::Stderr(divider.to_vec())).await;
                    by
                }
            },
            None => self.ask_to_run(&request, None).await?,
        };
        self.commit(&by).await?;
        self.run_command(request, job_slot.map(|slot| (slot, was_asked))).await
    }

    /// A copy cannot stand in for a job or a wrapped program, or for a command that asks for more.
    fn reviews_effects_of(&self, Request { arguments, access, spec, .. }: &Request) -> bool {
        self.session.review == Review::Effects
            && arguments.preview.is_none()
            && !spec.is_job
            && !spec.is_wrapped
            && access.is_none()
    }

    /// Asks about the command itself. `difference` is why its run on a copy was dropped, if it had one.
    async fn ask_to_run(&self, request: &Request, difference: Option<String>) -> Outcome<String> {
        // The prompt says what undo leaves out, which only a whole checkpoint shows.
        if self.prompts.has_watchers() {
            self.executor().host()?.checkpoint(&self.origin(), BacklogPart::all()).await?;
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
        warnings.extend(request.variables());
        warnings.extend(self.access_warnings(request.access.as_ref()).await?);
        let is_spent = difference.is_some() && request.input.is_spent();
        warnings.extend(is_spent.then(|| "That run has taken the input so far, which this one will not get.".into()));
        let cwd = name::escape(&request.spec.cwd);
        let approval = v1::Approval { bash: Some(shown), cwd, warnings, ..Default::default() };
        self.ask_about(request, approval).await.map_err(|stopped| Stopped {
            message: [stopped.message].into_iter().chain(difference).collect::<Vec<_>>().join(" "),
            ..stopped
        })
    }

    /// Gets a person's yes for a command, or that of a grant which is given meanwhile, and says whose it is.
    pub async fn ask_about(&self, request: &Request, approval: v1::Approval) -> Outcome<String> {
        let offered = Self::usable_scopes(request.proposal(&self.session).await).await;
        self.approve(approval, offered, |scopes| request.decide(&self.session, scopes)).await
    }

    /// Runs a command that has been allowed, as a job if it has a slot. With that comes whether a person was asked.
    async fn run_command(&self, mut request: Request, job: Option<(JobSlot, bool)>) -> Outcome {
        request.spec.extra = self.extra_access(request.access.clone()).await?;
        let executor = self.executor();
        let asker = request.spec.is_wrapped.then(|| self.host_asker());
        if let Some(asker) = &asker {
            executor.host()?.shell()?.ask_about_hosts(asker);
        }
        let started = executor.start_command(request.spec.clone(), self.origin()).await?;
        self.announce(call_event::Kind::Started(v1::CallStarted {})).await;
        if let Some((slot, was_asked)) = job {
            return Ok(self.start_job(slot, started, request, was_asked));
        }
        let command = Command::new(self.cancelled.clone(), request.reader(), request.output);
        executor.run_command(started, &command, request.io(self.events.as_ref(), &self.cancelled)).await;
        drop(asker);
        record_guarded(&self.session.journal, &command, &self.event(Kind::Report));
        executor.continue_from(&command, &request.spec);
        let (mut output, mut notes) = self.report(&command, &request.spec).await?;
        let effects = command.finish.get().map(|finish| &finish.effects);
        if request.spec.is_wrapped {
            notes.splice(..0, effects.and_then(|effects| steps_note(effects, self.session.id())));
        } else if let Some(held) = effects.and_then(|effects| effects.held.as_ref()) {
            Box::pin(self.offer_after(held, &mut output, &mut notes)).await;
        }
        Ok(Done { output: Output::Bash(output), note: notes.join("\n") })
    }

    /// Takes a command's new output, and adds how it ended if it has. What a result has no room for goes to a file.
    pub async fn report(&self, command: &Command, spec: &CommandSpec) -> Outcome<(v1::BashOutput, Vec<String>)> {
        let Report { output, mut notes, uncut } = self.executor().report(command, spec).await?;
        for (stream, text) in uncut {
            notes.push(match self.executor().save_output(&format!("palier-{}.{stream}", self.id), text).await {
                Ok(path) => format!("The whole {stream} is in {path}, for read_file or grep."),
                Err(stopped) => format!("The whole {stream} could not be saved. {}", stopped.message),
            });
        }
        Ok((output, notes))
    }
}

/// What a person is told of a wrapped program's changes.
fn steps_note(CommandEffects { deltas, steps, .. }: &CommandEffects, session: &str) -> Option<String> {
    let (summary, count) = (words::summary(deltas), words::count(*steps, "step", "steps"));
    let all = format!("`palier diff {session}` shows that, and `palier undo {session}` takes it back");
    match steps {
        0 => None,
        1 => Some(format!("Recorded in {count}: {summary}.\n{all}.")),
        _ => Some(format!("Recorded in {count}: {summary}.\n{all}. `palier undo` goes back one step.")),
    }
}

/// What the audit log keeps of a call besides its command.
pub fn detail(arguments: &v1::BashArgs) -> Value {
    let access = arguments.access.as_ref().map(
        |access| json!({ "read": access.read, "write": access.write, "host": access.host, "socket": access.socket }),
    );
    let mut detail = json!({
        "command": digest(&arguments.command),
        "stdin": arguments.input().map(digest),
        "background": arguments.background(),
        "access": access,
        "preview": arguments.preview,
        "apply": arguments.apply.as_ref().map(|id| &id[..id.floor_char_boundary(80)]),
    });
    // A variable's value may be a token.
    let env = arguments.env.iter().take(100).map(|(name, value)| (format!("{name:.80}"), digest(value)));
    let cwd = arguments.cwd.as_ref().map(|cwd| format!("{cwd:.4096}"));
    let env = (!arguments.env.is_empty()).then(|| Value::from_iter(env));
    for (key, value) in [("cwd", json!(cwd)), ("env", json!(env)), ("tty", json!(arguments.tty))] {
        if !value.is_null() {
            detail[key] = value;
        }
    }
    detail
}

/// What the audit log keeps of a result.
pub fn summarize(output: &v1::BashOutput) -> Value {
    json!({
        "exit_code": output.exit_code,
        "timed_out": output.timed_out,
        "job_id": output.job_id,
        "changes": output.changes.len() as u64 + output.more_changes,
        "stdout": digest(&output.stdout),
        "stderr": digest(&output.stderr),
    })
}
