//! What a monitor does once the launcher has confined it.
//!
//! It runs one command at a time, watches its limits, and ends whatever is left of it: see [`monitor`]. Where the kernel
//! allows, it is also the command's **supervisor**. That intercepts each call by which the command would change a file,
//! and carries it out in its place.
//!
//! So it knows which changes are the command's (`claims`). What the command writes to a protected file lands in a draft
//! (`drafts`), which goes live only if the daemon finds it to be the person's own, and is otherwise held. The command
//! sees its drafts as if they were live (`view`).
//!
//! Where there are no namespaces, it also does their work (`emulation`).
//!
//! A monitor is under the same Landlock rules and mounts as its commands, so it can change no file for a command that the
//! command could not have changed. It never lets the kernel carry out a change with arguments that it has looked at, since
//! another thread could have rewritten them.

mod caller;
pub mod calls;
mod changes;
mod claims;
mod copy_up;
mod drafts;
mod emulation;
pub mod monitor;
mod new_secrets;
mod open;
mod protocol;
mod renames;
mod resolve;
mod settle;
mod steps;
mod supervisor;
mod sys;
mod view;

pub use self::calls::Interception;
pub use self::protocol::{CommandContext, Intent, Question, Refusal, Stored};
use self::supervisor::Supervisor;
use self::sys::{errno_of, os, wait_for};
