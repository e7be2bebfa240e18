//! The Palier daemon: a broker between clients, people and confined workers.
//!
//! It takes typed requests, has the policy decide, asks a person, and passes descriptors. It holds no privilege, and
//! leaves reading and writing an agent's files to workers. Modules import only from those that come later in this list:
//!
//! | module | job |
//! |---|---|
//! | `lifetime`, `service`, `daemon` | The process, the two gRPC services, and the state that they share. |
//! | `listen`, `listener` | The Unix sockets, and the TCP ports with their workers. |
//! | `call` | One tool call: parse, decide, ask, log, run. |
//! | `session`, `prompts` | Open sessions with their grants, and the prompts that wait for a person. |
//! | `executor` | Runs an allowed call, on the host or in a container. |
//! | `shell`, `container`, `previews`, `homes` | The processes and files behind those two forms. |
//! | `clients`, `remote` | Who a client is, and what a remote one may have and ask for. |
//! | `command` | A running command's streams and timeout. |
//! | `history` | Checkpoints, undo and held files. |
//! | `store`, `parser`, `worker` | The daemon's ends of the workers. |

mod audit;
mod call;
mod clients;
mod command;
mod container;
mod credentials;
mod daemon;
mod directories;
mod empty_workspaces;
mod error;
mod executor;
mod history;
mod homes;
mod id;
mod idle_cache;
mod lifetime;
mod limits;
mod listen;
mod listener;
mod metrics;
mod outcome;
mod parser;
mod pointers;
mod previews;
mod probe;
mod prompts;
mod redact;
mod remote;
mod requests;
mod service;
mod session;
mod settings;
mod shell;
mod store;
mod sync;
mod task;
mod traces;
mod why;
mod worker;
mod wrap;

pub use crate::credentials::output_of;
pub use crate::error::Error;
pub use crate::lifetime::serve;
pub use crate::probe::probe;
pub use crate::shell::interception;
pub use crate::why::{Action, Explanation, explain};
