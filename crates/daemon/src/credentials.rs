//! Finding the values of a session's credentials, and keeping them out of its commands' environment.

use std::io;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use palier_policy::{Credential, Env, Source, read_text};
use palier_proxy::Secret;
use tokio::io::AsyncReadExt;

use crate::pointers::trusted_command;
use crate::settings::SessionSettings;
use crate::task::unblock;

/// Long enough for a person to unlock a password manager.
const COMMAND_TIME: Duration = Duration::from_secs(60);
/// Few servers take a longer header.
const MAX_BYTES: usize = 16 << 10;
/// A shorter value may well be a part of another variable's by chance.
const TELLING: usize = 8;

/// Fills in `settings.secrets`. A credential with no value is left out, with a warning. A subagent has its `parent`'s values.
pub async fn find(settings: &mut SessionSettings, state: &Path, parent: Option<&[Secret]>) -> io::Result<()> {
    for credential in settings.rights.grants.credentials.clone() {
        let inherited = parent.map(|secrets| secrets.iter().find(|secret| secret.credential.name == credential.name));
        let value = match inherited {
            Some(secret) => {
                secret.map(|secret| secret.value.clone()).ok_or_else(|| "the parent has no value for it".to_owned())
            }
            None => value_of(&credential, &settings.env, state).await,
        };
        match value {
            Ok(value) => settings.secrets.push(Secret::new(credential, value)?),
            Err(why) => {
                settings.rights.warnings.push(format!("the credential {} cannot be used: {why}", credential.name))
            }
        }
    }
    let holds = |text: &str, secret: &Secret| secret.value.len() >= TELLING && text.contains(&secret.value);
    for secret in &settings.secrets {
        // People keep one token under several names, such as GH_TOKEN beside GITHUB_TOKEN.
        for other in settings.env.values_mut().filter(|other| holds(other, secret)) {
            *other = other.replace(&secret.value, &secret.placeholder);
        }
        settings.env.insert(secret.credential.variable.clone(), secret.placeholder.clone());
        for from in &mut settings.rights.grants.env_from {
            from.names.retain(|name| *name != secret.credential.variable);
        }
    }
    settings.env.retain(|_, text| !parent.into_iter().flatten().any(|secret| holds(text, secret)));
    Ok(())
}

async fn value_of(credential: &Credential, env: &Env, state: &Path) -> Result<String, String> {
    let text = match credential.source.clone() {
        Source::Env => {
            env.get(&credential.variable).cloned().ok_or_else(|| format!("{} is not set", credential.variable))
        }
        Source::File(path) => {
            unblock(move || read_text(&path).map_err(|why| format!("cannot read {path:?}: {why}"))).await
        }
        Source::Command(words) => {
            output_of(&words, env, state).await.map_err(|why| format!("its command {:?} failed: {why}", words[0]))
        }
    }?;
    match text.trim() {
        "" => Err("its value is empty".to_owned()),
        value if value.len() > MAX_BYTES => Err(format!("its value is over {MAX_BYTES} bytes")),
        value if value.contains(char::is_control) => Err("its value is not one line of text".to_owned()),
        value => Ok(value.to_owned()),
    }
}

/// What a program of the user's prints. Its errors are not passed on, since they may quote the value.
pub async fn output_of(words: &[String], env: &Env, state: &Path) -> io::Result<String> {
    let (words, env, state) = (words.to_vec(), env.clone(), state.to_owned());
    let mut command = tokio::process::Command::from(unblock(move || trusted_command(&state, &words, &env)).await?);
    let mut child =
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true).spawn()?;
    let run = async {
        let mut text = String::new();
        if let Some(stdout) = child.stdout.take() {
            stdout.take(2 * MAX_BYTES as u64).read_to_string(&mut text).await?;
        }
        let status = child.wait().await?;
        if status.success() { Ok(text) } else { Err(io::Error::other(status.to_string())) }
    };
    let late = |_| io::Error::other(format!("it did not end within {} s", COMMAND_TIME.as_secs()));
    tokio::time::timeout(COMMAND_TIME, run).await.map_err(late)?
}
