//! Opening a session. Any step that fails refuses it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use palier_api::v1;
use palier_policy::{Access, Additions, Config, Hosts, Level, Origin, Tool};
use palier_store::{Event, EventOutcome, Kind};
use palier_workspace::{WorkspaceSpec, limits::OUTPUT_BYTES};
use serde_json::json;
use tonic::Status;

use crate::audit::Journal;
use crate::clients::{Caller, Counted};
use crate::daemon::Daemon;
use crate::executor::Ready;
use crate::parser::Parser;
use crate::session::{Holder, Opening, Reserved, SavedGrants, Session};
use crate::settings::{SessionSettings, client_env};
use crate::task::unblock;
use crate::worker::{Worker, landlock_abi};
use crate::wrap::Wrap;
use crate::{credentials, id, limits, metrics, remote};

/// Opens the session that `request` describes, and records that, or the refusal.
pub async fn open(daemon: &Daemon, caller: &Caller, request: v1::OpenSessionRequest) -> Result<Arc<Session>, Status> {
    let (workspace, allowed) = (request.workspace.clone(), allowed(&request));
    let opened = try_open(daemon, caller, request).await;
    daemon.audit.record(match &opened {
        Ok(session) => {
            let v1::Session { tools, gaps, parent_id, .. } = &session.description;
            let gaps: Vec<_> = gaps.iter().map(|gap| &gap.name).collect();
            let mut detail =
                json!({ "safety": session.rights.level, "tools": tools, "gaps": gaps, "parent": parent_id });
            // With these, the log explains a call that the profile alone would not have allowed.
            let saved = session.grant_ids();
            let allowed = allowed.iter().flatten().map(Access::to_string).collect();
            for (key, list) in
                [("saved_grants", saved), ("allowed", allowed)].into_iter().filter(|(_, list)| !list.is_empty())
            {
                detail[key] = json!(list);
            }
            let v1::Session { client, labels, .. } = &session.description;
            if !client.is_empty() {
                detail["client"] = json!(client);
            }
            if !labels.is_empty() {
                detail["labels"] = json!(labels);
            }
            Event { outcome: EventOutcome::Opened.into(), detail, ..session.journal.event(Kind::Session) }
        }
        Err(refusal) => {
            metrics::refusal("session");
            Event {
                workspace,
                outcome: EventOutcome::Denied.into(),
                by: refusal.message().into(),
                detail: caller.identity().map(|identity| json!({ "client": identity.name })).unwrap_or_default(),
                ..Event::new(Kind::Session)
            }
        }
    });
    opened
}

async fn try_open(
    daemon: &Daemon,
    caller: &Caller,
    mut request: v1::OpenSessionRequest,
) -> Result<Arc<Session>, Status> {
    let slot = daemon.sessions.reserve()?;
    let find = |id| daemon.sessions.get_if(id, |parent| caller.acts_for(&parent.owner));
    let parent = Some(request.parent_id.as_str()).filter(|id| !id.is_empty()).map(find).transpose()?;
    let owner = parent.as_ref().map_or(caller, |parent| &parent.owner).clone();
    let labels = labels(parent.as_deref(), &request)?;
    let _ticket = owner.take(Counted::Sessions)?;
    let empty_workspace = match &parent {
        _ if !request.empty_workspace => parent.as_ref().and_then(|parent| parent.empty_workspace()),
        None if request.workspace.is_empty() => {
            let made = daemon.empty_workspaces.create().map_err(|error| {
                Status::failed_precondition(format!(
                    "cannot make a workspace in {:?}: {error}",
                    daemon.empty_workspaces.dir
                ))
            })?;
            request.workspace = made.path.to_string_lossy().into_owned();
            Some(Arc::new(made))
        }
        _ => return Err(Status::invalid_argument("`empty_workspace` goes with neither `workspace` nor `parent_id`")),
    };
    if parent.as_ref().is_some_and(|parent| parent.lineage().count() > limits::SUBAGENT_DEPTH) {
        return Err(Status::resource_exhausted(format!("subagents nest at most {} deep", limits::SUBAGENT_DEPTH)));
    }
    let idle_timeout = request.idle_timeout_seconds;
    if idle_timeout == Some(0) {
        return Err(Status::invalid_argument("`idle_timeout_seconds` must be at least 1"));
    }
    let max_output_bytes = request.max_output_bytes;
    if max_output_bytes.is_some_and(|bytes| !OUTPUT_BYTES.contains(&bytes)) {
        let (least, most) = OUTPUT_BYTES.into_inner();
        return Err(Status::invalid_argument(format!("`max_output_bytes` must be from {least} to {most}")));
    }
    // A file worker loads while the settings are read. A wrapped program opens its own files, and need not wait for one.
    let needs_worker = request.wrap.is_none();
    let (resolved, worker) = tokio::join!(biased; resolve(daemon, caller, request, parent.clone()), async { needs_worker.then(Worker::unassigned).transpose() });
    let (settings, workspace) = resolved?;
    let journal = Journal {
        audit: daemon.audit.clone(),
        session: id::new(id::Kind::Session),
        agent: settings.rights.name.clone(),
        workspace: settings.rights.workspace.display().to_string(),
        redactor: Arc::default(),
    };
    let parents = parent.as_ref().map(|parent| &parent.executor);
    // The parser starts meanwhile, so that the first command does not wait for it.
    let parser = Parser::new(landlock_abi().ok());
    let warm_up = async {
        if settings.rights.needs_script(&[]) {
            parser.parse("true").await;
        }
    };
    let (ready, ()) =
        tokio::join!(biased; daemon.executors.start(worker, &settings, workspace, &journal, parents), warm_up);
    let Ready { executor, review, enforcement, gaps, warnings } = ready?;

    let _reading = daemon.sessions.saved_grants.read().await;
    let saved = match (Holder::of(&settings), daemon.dirs.clone()) {
        (Some(holder), dirs) => unblock(move || SavedGrants(&dirs).of(&holder)).await,
        _ => Default::default(),
    };
    let rights = &settings.rights;
    let default_idle_timeout = u32::try_from(settings.config.session_idle_timeout.as_secs()).unwrap_or(u32::MAX).max(1);
    let wrapped = executor.host().and_then(|host| host.shell()).ok().filter(|_| settings.wrap.is_some());
    let description = v1::Session {
        id: journal.session.clone(),
        agent: rights.name.clone(),
        display_name: rights.display_name.clone(),
        level: level(rights.level).into(),
        workspace: journal.workspace.clone(),
        tools: rights.tools.iter().map(|tool| tool.name().to_owned()).collect(),
        system_prompt: rights.system_prompt.clone(),
        enforcement: Some(enforcement),
        gaps,
        warnings: rights.warnings.iter().cloned().chain(warnings).chain(saved.problems).collect(),
        parent_id: parent.as_ref().map(|parent| parent.id().to_owned()).unwrap_or_default(),
        opened_at_ms: id::epoch_ms(SystemTime::now()),
        idle_timeout_seconds: idle_timeout.unwrap_or(default_idle_timeout),
        wrap_home: wrapped.map(|shell| shell.spec().places.home().display().to_string()).unwrap_or_default(),
        client: owner.identity().map(|identity| identity.name.clone()).unwrap_or_default(),
        labels,
    };
    let session = Arc::new(Session::new(Opening {
        description,
        settings,
        parent,
        owner,
        reserved: Reserved { _ticket, empty_workspace },
        executor,
        parser,
        review,
        saved: saved.grants,
        max_output_bytes,
        journal,
    }));
    daemon.sessions.insert(Arc::clone(&session), slot)?;
    for &port in &session.rights.publish {
        // Another session of the same profile may have the number. `palier ports` shows where this one's is.
        if let Err(error) = session.publish(port, None, "the profile") {
            daemon.sessions.close(&session, "a port could not be published").await;
            return Err(Status::failed_precondition(format!("port {port} cannot be published: {error}")));
        }
    }
    Ok(session)
}

/// Reading profiles and settings can wait on a slow disk, so it happens off the daemon's one thread.
async fn resolve(
    daemon: &Daemon,
    caller: &Caller,
    mut request: v1::OpenSessionRequest,
    parent: Option<Arc<Session>>,
) -> Result<(SessionSettings, WorkspaceSpec), Status> {
    let listen = caller.identity().map(|_| daemon.listen().ok_or_else(Daemon::no_longer_listens)).transpose()?;
    let caveat = listen.as_ref().map(|listen| remote::restrict(listen, &mut request)).transpose()?.flatten();
    let author = if listen.is_some() { Origin::Untrusted } else { Origin::Inline };
    let is_named = !request.empty_workspace && (parent.is_none() || !request.workspace.is_empty());
    let is_parents = parent.as_ref().is_some_and(|parent| parent.description.workspace == request.workspace);
    let (confined_to, empties) = (listen.filter(|_| is_named && !is_parents), daemon.empty_workspaces.dir.clone());
    let mut added = Additions::default();
    added.accesses = allowed(&request)?;
    let wrap = request
        .wrap
        .as_ref()
        .map(|wrap| Wrap::parse(wrap, &mut added))
        .transpose()
        .map_err(Status::invalid_argument)?;
    let inherited = parent.as_ref().map(|parent| parent.secrets.clone());
    let source =
        request.profile.ok_or_else(|| Status::invalid_argument("a profile's name, path or text is required"))?;
    let env = client_env(request.environment.into_iter().collect())?;
    let spelling = match &parent {
        Some(parent) if request.workspace.is_empty() => parent.rights.workspace.clone(),
        _ => PathBuf::from(request.workspace),
    };
    let (dirs, last_good) = (daemon.dirs.clone(), daemon.fallback_config());
    let resolve = move || {
        // A session writes small files of its own, for which a full disk must have room.
        let _ = palier_store::Reserve::open(&dirs.state);
        let parent = parent.as_ref().map(|parent| (&parent.rights, parent.accesses.as_slice()));
        // Read afresh, so that a change applies to the next session.
        let (config, stale) = match Config::load_and_keep(&dirs) {
            Ok(config) => (config, None),
            Err(error) => (last_good.ok_or_else(|| Status::failed_precondition(error.to_string()))?, Some(error)),
        };
        let prepare = |listen| remote::prepare_workspace(listen, &spelling, &empties);
        let made = confined_to.as_ref().map_or(Ok(false), prepare)?.then(|| spelling.clone());
        let mut settings = SessionSettings::resolve(&dirs, config, (&source, author), added, spelling, env, parent)
            .inspect_err(|_| drop(made.map(std::fs::remove_dir)))?;
        if let Some(listen) = &confined_to {
            // Again, on the very path that the session will have.
            remote::check_workspace(listen, &settings.rights.workspace, &settings.spelling, &empties)?;
        }
        settings.rights.warnings.extend(caveat);
        wrap.map(|wrap| settings.set_wrap(wrap, parent.is_some())).transpose()?;
        settings.rights.warnings.extend(stale.map(|error| format!("the last good config is in force: {error}")));
        if settings.rights.tools.contains(Tool::Bash) || settings.rights.container.is_some() {
            let warnings = settings.note_writable(&dirs)?;
            settings.rights.warnings.extend(warnings.into_iter().filter(|_| settings.rights.container.is_none()));
        }
        let workspace = settings.workspace_spec();
        Ok::<_, Status>((settings, workspace))
    };
    let (mut settings, workspace) = unblock(resolve).await?;
    if settings.rights.tools.contains(Tool::Bash) {
        credentials::find(&mut settings, &palier_policy::real(&daemon.dirs.state), inherited.as_deref()).await?;
    }
    daemon.take_config(settings.config.clone());
    if let (Some(identity), Some(listen)) = (caller.identity(), &settings.config.listen) {
        identity.set_quota(listen.quota);
    }
    Ok((settings, workspace))
}

/// A new session's labels: its parent's, and its own.
fn labels(parent: Option<&Session>, request: &v1::OpenSessionRequest) -> Result<BTreeMap<String, String>, Status> {
    use limits::{LABEL_NAME_BYTES, LABEL_VALUE_BYTES, LABELS};
    let inherited = parent.into_iter().flat_map(|parent| parent.description.labels.clone());
    let labels = BTreeMap::from_iter(
        inherited.chain(request.labels.iter().take(LABELS + 1).map(|(a, b)| (a.clone(), b.clone()))),
    );
    let is_name = |name: &str| {
        (1..=LABEL_NAME_BYTES).contains(&name.len())
            && name.bytes().all(|c| c.is_ascii_alphanumeric() || b"._-/".contains(&c))
    };
    let is_value = |value: &str| value.len() <= LABEL_VALUE_BYTES && !value.contains(char::is_control);
    let problem = match labels.iter().find(|(name, value)| !is_name(name) || !is_value(value)) {
        Some((name, _)) if is_name(name) => {
            format!("the value of the label {name} must be one line of up to {LABEL_VALUE_BYTES} bytes")
        }
        Some((name, _)) => {
            format!("a label's name has up to {LABEL_NAME_BYTES} letters, digits and `._-/`, unlike {name:.80?}")
        }
        None if labels.len() > LABELS => format!("a session can have {LABELS} labels"),
        None => return Ok(labels),
    };
    Err(Status::invalid_argument(problem))
}

/// What a request adds to its profile's grants.
fn allowed(request: &v1::OpenSessionRequest) -> Result<Vec<Access>, Status> {
    /// As many as a list in a profile can have.
    const MOST: usize = 1024;
    let v1::OpenSessionRequest { allow_hosts, allow_read, allow_write, .. } = request;
    if [allow_hosts, allow_read, allow_write].iter().any(|list| list.len() > MOST) {
        return Err(Status::invalid_argument(format!("each --allow option can be given {MOST} times")));
    }
    let path = |text: &String| match text.starts_with('/') && text.len() < 4096 {
        true => Ok(PathBuf::from(text)),
        false => Err(format!("`allow_read` and `allow_write` take absolute paths, which {text:.80?} is not")),
    };
    let hosts = allow_hosts.iter().map(|host| Hosts::parse([host]).map(Access::Host));
    let hosts = hosts.map(|parsed| parsed.map_err(|error| format!("--allow-host: {error}")));
    let read = allow_read.iter().map(|text| path(text).map(Access::Read));
    let write = allow_write.iter().map(|text| path(text).map(Access::Write));
    hosts.chain(read).chain(write).collect::<Result<_, _>>().map_err(Status::invalid_argument)
}

fn level(level: Level) -> v1::Level {
    match level {
        Level::Safe => v1::Level::Safe,
        Level::Neutral => v1::Level::Neutral,
        Level::Destructive => v1::Level::Destructive,
        Level::Yolo => v1::Level::Yolo,
    }
}
