//! Palier's policy: what an agent's profile means, and whether a call may run.
//!
//! A [`Catalog`] finds a [`Profile`]. [`Rights::resolve`] combines it with the operator's [`Config`] and a parent's
//! rights. The resulting [`Rights`] answer each call with a [`Decision`].
//!
//! One principle runs through the crate: whatever is not understood leaves an agent with fewer rights, never more.
//! Nothing here enforces anything; the kernel does, from the rights worked out here.

mod catalog;
mod command;
mod config;
mod container;
mod credentials;
mod decision;
mod dirs;
mod document;
mod files;
mod hosts;
mod level;
mod limits;
mod listen;
mod paths;
mod pins;
mod profile;
mod refusal;
mod rights;
mod scope;
pub mod script;
mod spelling;
mod units;

pub use catalog::{Catalog, CatalogError, Listing};
pub use config::{Config, TierChoice};
pub use container::{Container, ContainerNetwork, Engine};
pub use credentials::{Credential, RequestFilter, Source, read_text};
pub use decision::Decision;
pub use dirs::{Dirs, NoHome};
pub use document::{FileError, Located, MAX_FILE_BYTES};
pub use files::{FileJudge, FileRules};
pub use hosts::{BadHost, Hosts, is_public};
pub use level::{Action, Class, Level, Tool, ToolSet};
pub use limits::Limits;
pub use listen::{Listen, Quota};
pub use paths::{Env, normalize, real};
pub use profile::{Additions, Origin, Profile, Review, WorkspaceMode};
pub use refusal::Refusal;
pub use rights::{BashCall, Context, EnvFrom, Grants, ResolveError, Rights, Summary};
pub use scope::{Access, Scope};
