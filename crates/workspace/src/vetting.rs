//! The question of whether something may go live in a protected file, and its answer.

use std::path::PathBuf;

use palier_types::{Content, Held, path_bytes};
use serde::{Deserialize, Serialize};

use crate::Role;
use crate::git::config;

/// What an agent has written to a protected file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Proposal {
    #[serde(with = "path_bytes")]
    pub path: PathBuf,
    pub role: Role,
    /// What it would replace.
    pub live: Option<Content>,
    pub content: Content,
}

/// What a held file comes to, now that `live` is at its path. Nothing, if that is a conflict.
pub fn held_over(held: &Held, live: Option<&Content>) -> Option<Content> {
    match (&held.live, &held.content, live) {
        (base, content, _) if base.as_ref() == live => Some(content.clone()),
        (Some(base), content, Some(Content::File { bytes, mode })) if held.path.ends_with(".git/config") => {
            Some(Content::File { bytes: config::rebase(base.bytes()?, content.bytes()?, bytes)?.into(), mode: *mode })
        }
        _ => None,
    }
}

/// What may go live of a [`Proposal`] without a person's yes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Verdict {
    /// Its content, or of a git config the harmless part, or nothing.
    pub live: Option<Content>,
    /// What is protected from then on, because it leads there.
    #[serde(with = "path_bytes::list")]
    pub targets: Vec<PathBuf>,
    /// The files at and beneath those that were not protected so far. No command may have another way to write one.
    #[serde(with = "path_bytes::list")]
    pub files: Vec<PathBuf>,
}

impl Verdict {
    pub fn allowing(content: Content) -> Self {
        Self { live: Some(content), ..Self::default() }
    }
}
