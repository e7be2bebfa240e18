//! The options that send a command to a remote daemon.

use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use palier_api::client::Server;

static CHOSEN: OnceLock<Args> = OnceLock::new();

// These are strings so that a variable which is set but empty is no error, and counts as unset.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Remote daemon")]
pub struct Args {
    /// Use the daemon at this address, in place of this machine's
    #[arg(long, global = true, env = "PALIER_SERVER", hide_env_values = true, value_name = "HOST:PORT")]
    server: Option<String>,
    /// The authority that vouches for that daemon, in PEM
    #[arg(long, global = true, env = "PALIER_CA", hide_env_values = true, value_name = "FILE")]
    ca: Option<String>,
    /// Your certificate, in PEM
    #[arg(long, global = true, env = "PALIER_CERTIFICATE", hide_env_values = true, value_name = "FILE")]
    certificate: Option<String>,
    /// Its key, in PEM
    #[arg(long, global = true, env = "PALIER_KEY", hide_env_values = true, value_name = "FILE")]
    key: Option<String>,
}

pub fn choose(args: Args) {
    CHOSEN.get_or_init(|| args);
}

fn given(option: &Option<String>) -> Option<&str> {
    option.as_deref().filter(|text| !text.is_empty())
}

pub fn is_chosen() -> bool {
    CHOSEN.get().is_some_and(|args| given(&args.server).is_some())
}

/// The remote daemon, if one is named.
pub fn server() -> Result<Option<Server>> {
    let Some((args, address)) = CHOSEN.get().and_then(|args| Some((args, given(&args.server)?))) else {
        return Ok(None);
    };
    let file = |option, name: &str| {
        let missing = || format!("a remote daemon needs --{name} or PALIER_{} too", name.to_uppercase());
        given(option).map(PathBuf::from).with_context(missing)
    };
    Ok(Some(Server {
        address: address.to_owned(),
        ca: file(&args.ca, "ca")?,
        certificate: file(&args.certificate, "certificate")?,
        key: file(&args.key, "key")?,
    }))
}

/// Stops a command whose answer would be mistaken for one about the remote daemon.
pub fn refuse(command: &str) -> Result<()> {
    ensure!(!is_chosen(), "`palier {command}` works only on this machine: leave out --server, and unset PALIER_SERVER");
    Ok(())
}
