//! A `[containers.NAME]` table: where `yolo` sessions run.

use std::path::Path;

use crate::document::{FileError, Item, values};
use crate::limits::Limits;

const KEYS: &[&str] = &["image", "engine", "engine_args", "network", "limits"];
const LIMITS: &[&str] = &["max_memory", "max_processes", "max_cpu_seconds", "max_tmp"];

/// A container that the operator has declared.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Container {
    /// The name of its table.
    pub name: String,
    /// The image to start. Empty for [`Engine::Host`].
    pub image: String,
    /// What starts it.
    pub engine: Engine,
    /// More arguments for the engine's `run`.
    pub engine_args: Vec<String>,
    /// What it is connected to.
    pub network: ContainerNetwork,
    /// What it may use.
    pub limits: Limits,
    /// What is wrong with the table. That refuses the sessions which would use it, and no others.
    pub fault: Option<String>,
}

/// What starts a container.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Engine {
    /// Podman if it is installed, else Docker.
    #[default]
    Any,
    /// `podman`, `docker`, or the absolute path of either.
    Program(String),
    /// Nothing: the daemon already runs in the container that is meant.
    Host,
}

/// What a container is connected to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ContainerNetwork {
    /// Its own loopback alone.
    #[default]
    Off,
    /// The engine's default network.
    Default,
    /// One of the engine's networks.
    Named(String),
}

impl Container {
    pub(crate) fn read(table: &Item<'_>) -> Self {
        let faulty =
            |error: FileError| Self { name: table.key.to_owned(), fault: Some(error.to_string()), ..Self::default() };
        Self::parse(table).unwrap_or_else(faulty)
    }

    fn parse(table: &Item<'_>) -> Result<Self, FileError> {
        let mut container = Self { name: table.key.to_owned(), ..Self::default() };
        let items = table.table()?;
        for item in &items {
            match item.key {
                "image" => container.image = image(item)?,
                "engine" => container.engine = engine(item)?,
                "engine_args" => container.engine_args = values(item.strings()?),
                "network" => container.network = network(item)?,
                "limits" => item.table()?.iter().try_for_each(|limit| set_limit(&mut container.limits, limit))?,
                key if LIMITS.contains(&key) => set_limit(&mut container.limits, item)?,
                _ => return Err(item.unknown(&[KEYS, LIMITS].concat())),
            }
        }
        if container.engine != Engine::Host {
            return if container.image.is_empty() { Err(table.error("needs an `image`")) } else { Ok(container) };
        }
        // With no container to start, nothing would enforce these settings, so they are errors.
        let is_unenforceable = |item: &&Item<'_>| match item.key {
            "image" | "engine_args" | "max_tmp" => true,
            "network" => container.network != ContainerNetwork::Default,
            "limits" => item.children().iter().any(|limit| limit.key.ends_with("tmp")),
            _ => false,
        };
        match items.iter().find(is_unenforceable) {
            Some(item) => Err(item.error(
                "cannot be set like this with engine = \"host\", which uses the job's own image, network and disk",
            )),
            None => Ok(Self { network: ContainerNetwork::Default, ..container }),
        }
    }
}

fn image(item: &Item<'_>) -> Result<String, FileError> {
    let image = item.string()?.trim();
    match image.starts_with('-') || image.contains(|c: char| c.is_whitespace() || c.is_control()) {
        true => Err(item.error("must be the name of an image, such as \"docker.io/library/debian:stable\"")),
        false => Ok(image.to_owned()),
    }
}

fn engine(item: &Item<'_>) -> Result<Engine, FileError> {
    let text = item.string()?.trim();
    match text.to_ascii_lowercase().as_str() {
        "host" => Ok(Engine::Host),
        name @ ("podman" | "docker") => Ok(Engine::Program(name.to_owned())),
        _ if Path::new(text).is_absolute() && !text.contains(char::is_control) => Ok(Engine::Program(text.to_owned())),
        _ => Err(item.error("must be \"podman\", \"docker\", the absolute path of either, or \"host\"")),
    }
}

fn network(item: &Item<'_>) -> Result<ContainerNetwork, FileError> {
    let unfit = || item.error("must be true, false, or the name of one of the engine's networks");
    let name = match item.boolean() {
        Ok(is_on) => return Ok(if is_on { ContainerNetwork::Default } else { ContainerNetwork::Off }),
        Err(_) => item.string().map_err(|_| unfit())?.trim(),
    };
    let is_name = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
    match name.to_ascii_lowercase().as_str() {
        "none" | "off" | "false" => Ok(ContainerNetwork::Off),
        "on" | "true" => Ok(ContainerNetwork::Default),
        "host" => Err(item.error("cannot be \"host\", which shares the host's sockets. Use network = true")),
        _ if is_name => Ok(ContainerNetwork::Named(name.to_owned())),
        _ => Err(unfit()),
    }
}

fn set_limit(limits: &mut Limits, item: &Item<'_>) -> Result<(), FileError> {
    match item.key.strip_prefix("max_").unwrap_or(item.key) {
        "memory" => limits.max_memory = Some(item.size()?),
        "processes" => limits.max_processes = Some(item.number(1)?),
        "cpu_seconds" => limits.max_cpu_seconds = Some(item.number(1)?),
        "tmp" => limits.max_tmp = Some(item.size()?),
        _ => return Err(item.unknown(LIMITS)),
    }
    Ok(())
}
