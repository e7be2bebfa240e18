//! What a command cannot reach. Each protection holds, or the session names it as a gap.
//!
//! This suite also runs in Docker and on older kernels. A test that needs namespaces belongs in `mounts`.

mod files;
mod gaps;
mod hosts;
mod ipc;
mod isolated;
mod killed;
mod metadata;
mod mounts;
mod ports;
mod probe;
mod processes;
mod programs;
mod races;
mod scratch;
mod secrets;
mod sockets;
mod unsupervised;
