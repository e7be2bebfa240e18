//! ssh, with the user's agent and known hosts, and no key file.
//!
//! ssh takes its home from the password database, and refuses a system configuration that seems to belong to nobody, as
//! root's files do in a user namespace. `-F` avoids both, and only a wrapper can pass it.

use std::fmt::Write;

use super::is_listed;
use crate::survey::Survey;
use crate::{File, shims};

/// The settings that say which host a name stands for.
const KEYS: &str = "host hostname user port hostkeyalias";

pub(super) fn copy(survey: &mut Survey<'_>) {
    let support = survey.input.support;
    let mut config = format!(
        "BatchMode yes\nIdentityFile none\nStrictHostKeyChecking yes\nUpdateHostKeys no\nConnectTimeout 30\n\
         UserKnownHostsFile \"{}\"\n",
        support.join("ssh/known_hosts").display()
    );
    // Where the user logs in is not for a session that cannot.
    if survey.input.ssh_agent.is_some() {
        let known_hosts = survey.contents(&survey.home.join(".ssh/known_hosts"));
        survey.plan.files.push(File::data("ssh/known_hosts", known_hosts.unwrap_or_default()));
        config += &aliases(&survey.text(&survey.home.join(".ssh/config")).unwrap_or_default());
    }
    if survey.input.proxy.is_some() {
        config += "Match host *,!localhost,!127.0.0.1,!::1\nProxyCommand palier-connect %h %p\n";
    }
    survey.plan.files.push(File::data("ssh/config", config));

    for name in ["ssh", "scp", "sftp"] {
        if let Some(real) = survey.which(name) {
            let variables = [("real", &*real), ("config", &support.join("ssh/config"))];
            survey.plan.files.push(shims::script(
                &format!("bin/{name}"),
                include_str!("../../scripts/ssh"),
                &variables,
            ));
        }
    }
}

/// The user's `Host` blocks. `Match` blocks are left out whole, since they can run programs.
fn aliases(config: &str) -> String {
    let mut copy = String::new();
    let mut in_match = false;
    for line in config.lines().map(str::trim) {
        let key = line.split([' ', '\t', '=']).next().unwrap_or_default().to_ascii_lowercase();
        in_match = key == "match" || (in_match && key != "host");
        if !in_match && is_listed(KEYS, &key) {
            let _ = writeln!(copy, "{}", line.split(" #").next().unwrap_or_default());
        }
    }
    copy
}
