//! The parser: finds the commands in one session's command lines, and the paths in its patches. It can open nothing.

use std::convert::Infallible;

use palier_channel::{Channel, Reply};
use palier_policy::script::Script;
use palier_sandbox::{Abi, Role, Rules, Step};
use palier_tools::{PatchActions, patch_actions};
use palier_workspace::Failure;
use serde::{Deserialize, Serialize};

use crate::confinement::confine_if_possible;
use crate::{Result, report_ready};

/// What the daemon asks of the parser.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Describes a command line.
    Parse(String, Reply<Script>),
    /// Says what a patch would do to which paths.
    Patch(String, Reply<std::result::Result<PatchActions, Failure>>),
}

pub(crate) fn serve(channel: &Channel, abi: Option<Abi>) -> Result<()> {
    nix::sys::prctl::set_name(c"palier-parser").step("name the process")?;
    let confined = confine_if_possible(abi, &Rules::default(), Role::Parser);
    report_ready(channel, confined.map_err(Into::into))?;
    while let Some(request) = channel.receive()? {
        match request {
            Request::Parse(line, reply) => channel.reply(reply, Ok::<_, Infallible>(palier_parser::parse(&line)))?,
            Request::Patch(patch, reply) => channel.reply(reply, Ok::<_, Infallible>(patch_actions(&patch)))?,
        }
    }
    Ok(())
}
