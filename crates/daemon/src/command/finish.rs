//! How a command ended, and what the model is told of that.

use std::sync::Arc;
use std::time::Duration;

use palier_launcher::Limits;
use palier_supervisor::monitor::{Ending, ExceededLimit};
use palier_workers::workspace::Snapshot;

use super::Reader;
use crate::history::{CommandEffects, set_aside_notes};

/// Why Palier ended a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// It ran for this long.
    Timeout(Duration),
    /// Its call was cancelled, its job was stopped, or its session closed.
    Asked,
    /// The workspace or a granted directory was moved.
    Moved,
}

/// How a command ended.
pub struct Finish {
    /// What its monitor reported, or why there is no report.
    pub ending: Result<Ending, String>,
    pub stop: Option<Stop>,
    /// What it changed and planted.
    pub effects: CommandEffects,
    /// The hosts that the proxy refused while it ran.
    pub missing_hosts: Vec<String>,
    /// The masks that it ran under.
    pub snapshot: Arc<Snapshot>,
}

impl Finish {
    /// Statements of fact: how the command was ended, and what was done about what it left.
    ///
    /// `setter` begins the sentence that ends with the key of a limit.
    pub fn notes(&self, limits: &Limits, setter: &str, reader: Reader) -> Vec<String> {
        let mut notes = Vec::new();
        if let Some(Stop::Timeout(timeout)) = self.stop {
            notes.push(format!(
                "The command and all that it started were ended after {} s. {}",
                timeout.as_secs(),
                reader.choose("Raise timeout_seconds, or use background.", "Raise --timeout.")
            ));
        }
        if self.stop == Some(Stop::Asked) {
            notes.push(
                "The command was ended early: it was stopped, its session closed, or the daemon is stopping."
                    .to_owned(),
            );
        }
        if let Ok(ending) = &self.ending {
            notes.extend(exceeded_limit(ending, limits, setter));
            if !ending.leftovers.is_empty() && self.stop.is_none() {
                let names = ending.leftovers.iter().take(5).map(String::as_str).collect::<Vec<_>>().join(", ");
                notes.push(format!(
                    "The command left {} process(es) in the background ({names}), which were killed. {}",
                    ending.leftovers.len(),
                    reader.choose(
                        "To keep one running, start it with background = true.",
                        "End the line with `wait` to keep them."
                    )
                ));
            }
        }
        notes.extend(set_aside_notes(&self.effects.set_aside));
        notes.extend_from_slice(&self.effects.notes);
        notes.extend(self.missing_hosts.iter().map(|host| {
            format!("The proxy refused a connection to {host} while this ran. {}", reader.remedy("hosts", "host", host))
        }));
        let is_too_large = self.ending.as_ref().is_ok_and(|ending| ending.variables.too_large);
        notes.extend(
            is_too_large.then(|| "This command's variables were not kept: they come to over 64 KiB.".to_owned()),
        );
        notes
    }
}

fn exceeded_limit(ending: &Ending, limits: &Limits, setter: &str) -> Option<String> {
    let by_rlimit = (ending.code == 128 + rustix::process::Signal::XCPU.as_raw()).then_some(ExceededLimit::Cpu);
    let (limit, key) = match ending.exceeded_limit.or(by_rlimit)? {
        ExceededLimit::Memory => (format!("{} MiB of memory", limits.memory >> 20), "max_memory"),
        ExceededLimit::Processes => (format!("{} processes", limits.processes), "max_processes"),
        ExceededLimit::Cpu => (format!("{} s of CPU time", limits.cpu_seconds?), "max_cpu_seconds"),
        ExceededLimit::Tmp => (format!("{} MiB of temporary space", limits.tmp >> 20), "max_tmp"),
    };
    Some(format!("The command went over its limit of {limit}. {setter} {key}."))
}
