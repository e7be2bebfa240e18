//! What an agent needs in order to run wrapped, as data: its hosts, its state, its keys and its login.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use palier_api::v1;
use palier_policy::{Dirs, Env, read_text, real};
use serde::Deserialize;
use tonic::codegen::http::Uri;

use crate::daemon::utf8;

macro_rules! built_in {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../../presets/", $name, ".toml")))),*] };
}

const BUILT_IN: &[(&str, &str)] = built_in!["aider", "claude", "codex", "gemini", "opencode", "vibe"];

/// A preset's file. `docs/wrap.md` describes each key.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Preset {
    pub hosts: Vec<String>,
    refused: Vec<String>,
    pub state: Vec<String>,
    protected: Vec<String>,
    discarded: Vec<String>,
    pub env: Vec<String>,
    env_files: Vec<String>,
    set: Env,
    pub arguments: Vec<String>,
    pub callback_ports: Vec<u16>,
    pub credentials: BTreeMap<String, Credential>,
    pub logins: Vec<Login>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Credential {
    pub env: String,
    /// Prints the value, if the variable is not set.
    command: Vec<String>,
    hosts: Vec<String>,
    /// Variables that may hold the URL of another server.
    endpoints: Vec<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Login {
    pub file: String,
    /// JSON pointers to what changes when the login is renewed.
    pub values: Vec<String>,
}

impl Preset {
    /// The user's own preset of this name, or else the one that is built in.
    pub fn find(dirs: &Dirs, name: &str) -> Result<Option<Self>> {
        ensure!(!name.contains('/'), "a preset is chosen by its name, which {name:?} is not");
        let path = dirs.config.join("presets").join(format!("{name}.toml"));
        let text = match read_text(&real(&path)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                BUILT_IN.iter().find(|(known, _)| *known == name).map(|(_, text)| (*text).to_owned())
            }
            text => Some(text.with_context(|| format!("cannot read {}", path.display()))?),
        };
        text.map(|text| toml::from_str(&text))
            .transpose()
            .with_context(|| format!("{} is no valid preset", path.display()))
    }

    pub fn built_in() -> String {
        Vec::from_iter(BUILT_IN.iter().map(|(name, _)| *name)).join(", ")
    }

    /// Takes in `VARIABLE=HOST[,HOST]`, in place of a credential that has that variable.
    pub fn set_credential(&mut self, text: &str, env: &Env) -> Result<()> {
        // The text is not quoted, since someone may have put the token itself there.
        let (variable, hosts) =
            text.split_once('=').context("--credential takes VARIABLE=HOST, such as GH_TOKEN=api.github.com")?;
        let hosts = hosts.split(',').map(str::to_owned).collect();
        match self.credentials.values_mut().find(|credential| credential.env == variable) {
            Some(credential) => credential.hosts = hosts,
            None if !env.contains_key(variable) => bail!("--credential: {variable:.80} is not set"),
            None => {
                let credential = Credential { env: variable.to_owned(), hosts, ..Credential::default() };
                self.credentials.insert(variable.to_ascii_lowercase(), credential);
            }
        }
        Ok(())
    }

    /// What the daemon is asked for. It adds to `env`, and to the preset's own `hosts`.
    pub async fn resolve(&mut self, name: String, dirs: &Dirs, env: &mut Env) -> Result<v1::Wrap> {
        let mut from_files = Env::new();
        for file in &self.env_files {
            let text = read_text(&real(&place(file, dirs, env)?.0)).unwrap_or_default();
            from_files.extend(
                palier_toolchains::assignments(text.as_bytes()).into_iter().filter(|(name, _)| self.takes(name)),
            );
        }
        for (name, value) in from_files {
            env.entry(name).or_insert(value);
        }
        env.extend(self.set.clone());

        let mut wrap =
            v1::Wrap { name, env: self.env.iter().chain(self.set.keys()).cloned().collect(), ..v1::Wrap::default() };
        for (name, Credential { env: variable, command, hosts, endpoints }) in &self.credentials {
            let elsewhere = Vec::from_iter(endpoints.iter().filter_map(|name| host_of(env.get(name)?)));
            wrap.env.extend_from_slice(endpoints);
            self.hosts.extend_from_slice(&elsewhere);
            if !env.contains_key(variable)
                && !command.is_empty()
                && let Ok(value) = palier_daemon::output_of(command, env, &real(&dirs.state)).await
            {
                env.insert(variable.clone(), value);
            }
            if env.get(variable).is_some_and(|value| !value.trim().is_empty()) {
                let hosts = [&hosts[..], &elsewhere].concat();
                wrap.credentials.push(v1::WrapCredential { name: name.clone(), env: variable.clone(), hosts });
            }
        }
        for entry in self.state.iter().chain(self.logins.iter().map(|login| &login.file)) {
            let (source, name) = place(entry, dirs, env)?;
            wrap.state.push(v1::WrapState { source: utf8(&source)?, name: utf8(&name)? });
        }
        let publish = self.callback_ports.iter().copied().map(u32::from).collect();
        Ok(v1::Wrap {
            publish,
            protected: self.protected.clone(),
            discarded: self.discarded.clone(),
            refused_hosts: self.refused.clone(),
            ..wrap
        })
    }

    /// Whether the program is to get a variable of this name. No other is taken from a file.
    fn takes(&self, name: &str) -> bool {
        let matches = |pattern: &String| match pattern.split_once('*') {
            Some((start, end)) => name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
            None => name == pattern,
        };
        let of_credentials = self.credentials.values().flat_map(|it| it.endpoints.iter().chain([&it.env]));
        self.env.iter().chain(of_credentials).any(matches)
    }
}

/// Where an entry such as `${CODEX_HOME:-~/.codex}/auth.json` is, and its place in the program's home.
pub fn place(entry: &str, dirs: &Dirs, env: &Env) -> Result<(PathBuf, PathBuf)> {
    let parts = entry.strip_prefix("${").and_then(|rest| rest.split_once('}'));
    let (moved, usual) = match parts.and_then(|(inner, rest)| Some((inner.split_once(":-")?, rest))) {
        Some(((variable, default), rest)) => {
            let dir = env.get(variable).filter(|dir| dir.starts_with('/'));
            (dir.map(|dir| PathBuf::from(format!("{dir}{rest}"))), format!("{default}{rest}"))
        }
        None => (None, entry.to_owned()),
    };
    let name = Path::new(&usual).strip_prefix("~").or(Path::new(&usual).strip_prefix(&dirs.home));
    let name = name.ok().with_context(|| format!("{entry} is not in your home. --allow-read is for other paths"))?;
    Ok((moved.unwrap_or_else(|| dirs.home.join(name)), name.to_owned()))
}

/// The host and the port of a URL.
fn host_of(url: &str) -> Option<String> {
    let uri: Uri = url.trim().parse().ok()?;
    let port = uri.port_u16().unwrap_or(if uri.scheme_str()? == "http" { 80 } else { 443 });
    Some(format!("{}:{port}", uri.host()?))
}

#[cfg(test)]
mod tests {
    use palier_policy::Hosts;

    use super::*;

    #[test]
    fn the_presets_that_are_built_in_name_real_hosts_and_places_in_the_home() {
        let dirs =
            Dirs { home: "/home/u".into(), config: "/none".into(), state: "/none".into(), runtime: "/none".into() };
        for (name, _) in BUILT_IN {
            let preset = Preset::find(&dirs, name).unwrap().unwrap();
            let of_credentials = preset.credentials.values().flat_map(|credential| &credential.hosts);
            assert!(!Hosts::parse(preset.hosts.iter().chain(&preset.refused).chain(of_credentials)).unwrap().is_open());
            for entry in preset.state.iter().chain(&preset.env_files).chain(preset.logins.iter().map(|it| &it.file)) {
                let (source, place) = place(entry, &dirs, &Env::new()).unwrap();
                assert_eq!(source, dirs.home.join(place), "{name}: {entry}");
            }
        }
    }
}
