//! What a result says besides a command's output: what Palier did to it, and what probably blocked it.
//!
//! The kernel does not report what it denies, so hints about the output are read from the output, and say "likely".

use std::path::{Path, PathBuf};

use palier_sandbox::{Isolation, Network};
use palier_tools::{Fate, Masks, SetAside};
use palier_worker::shell::{Breach, Ending, Reach, Spec};

use super::{Finish, Shell, Stop};

/// Statements of fact: how the command was ended, and what was done about what it left.
pub fn facts(shell: &Shell, finish: &Finish) -> Vec<String> {
    let mut notes = Vec::new();
    if let Some(Stop::Timeout(timeout)) = finish.stop {
        notes.push(format!(
            "The command and all that it started were ended after {} s. Raise timeout_seconds, or use background.",
            timeout.as_secs()
        ));
    }
    if let Ok(ending) = &finish.ending {
        notes.extend(breach(ending, shell.spec()));
        if !ending.leftovers.is_empty() && finish.stop.is_none() {
            let names = ending.leftovers.iter().take(5).map(String::as_str).collect::<Vec<_>>().join(", ");
            notes.push(format!(
                "The command left {} process(es) in the background ({names}), which were killed. To keep one running, \
                 start it with background = true.",
                ending.leftovers.len()
            ));
        }
    }
    match &finish.set_aside {
        Ok(set_aside) => {
            const SHOWN: usize = 20;
            // What is still in place comes first, so that decoys cannot push it out of sight.
            let (stuck, inert): (Vec<_>, Vec<_>) =
                set_aside.iter().partition(|each| matches!(each.fate, Fate::Stuck(_)));
            notes.extend(stuck.into_iter().chain(inert).take(SHOWN).map(describe_set_aside));
            notes.extend((set_aside.len() > SHOWN).then(|| format!("The log lists {} more.", set_aside.len() - SHOWN)));
        }
        Err(why) => notes.push(format!("Warning: the workspace could not be checked for new protected files: {why}.")),
    }
    notes.extend(finish.missing_hosts.iter().map(|host| {
        format!("The proxy refused a connection to {host} while this ran. {}", remedy("hosts", "host", host))
    }));
    notes
}

fn breach(ending: &Ending, spec: &Spec) -> Option<String> {
    let limits = &spec.limits;
    let by_rlimit = (ending.code == 128 + rustix::process::Signal::XCPU.as_raw()).then_some(Breach::Cpu);
    let (limit, key) = match ending.breach.or(by_rlimit)? {
        Breach::Memory => (format!("{} MiB of memory", limits.memory >> 20), "max_memory"),
        Breach::Processes => (format!("{} processes", limits.processes), "max_processes"),
        Breach::Cpu => (format!("{} s of CPU time", limits.cpu_seconds?), "max_cpu_seconds"),
        Breach::Tmp => (format!("{} MiB of temporary space", limits.tmp >> 20), "max_tmp"),
    };
    Some(format!("The command went over its limit of {limit}. The profile sets that with [palier] {key}."))
}

fn describe_set_aside(SetAside { path, fate }: &SetAside) -> String {
    let what = match fate {
        Fate::Renamed(to) => format!("it was set aside as {to:?}"),
        Fate::Cleaned(to) => format!("only its harmless settings were kept, and the whole was set aside as {to:?}"),
        Fate::Stuck(why) => format!("WARNING: it could not be set aside ({why}). Tell the user to inspect it"),
    };
    format!("{path:?} is new, and is a protected file, which could run code outside the sandbox: {what}.")
}

/// Guesses, from the end of the command's output. At most one of each kind.
pub fn guesses(shell: &Shell, finish: &Finish, cwd: &Path, stdout: &str, stderr: &str) -> Vec<String> {
    const LINES: usize = 200;
    // Error messages on standard output count only if the command failed: it may merely be showing a log.
    let failed = finish.ending.as_ref().is_ok_and(|ending| ending.code != 0);
    let lines = stderr.lines().rev().take(LINES).chain(stdout.lines().rev().take(if failed { LINES } else { 0 }));
    let context = Context { shell, masks: &finish.snapshot.masks, cwd };
    let (mut path, mut other) = (None, None);
    for line in lines.map(|line| &line[..line.floor_char_boundary(2048)]) {
        let lower = line.to_ascii_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
        other = other.or_else(|| context.by_phrase(&says, finish.missing_hosts.is_empty()));
        path = path.or_else(|| context.by_path(line, &says));
    }
    other.into_iter().chain(path).collect()
}

struct Context<'a> {
    shell: &'a Shell,
    masks: &'a Masks,
    cwd: &'a Path,
}

impl Context<'_> {
    fn by_phrase(&self, says: &impl Fn(&[&str]) -> bool, network_unexplained: bool) -> Option<String> {
        let spec = self.shell.spec();
        let bare = spec.isolation == Isolation::LandlockOnly;
        let no_route = [
            "network is unreachable",
            "could not resolve",
            "name resolution",
            "name or service not known",
            "enetunreach",
            "eai_again",
            "connection refused",
            "econnrefused",
            "failed to connect",
            "couldn't connect",
            "socket: operation not permitted",
            "offline",
            "enotcached",
        ];
        Some(
            if says(&[
                "could not write config file",
                "could not lock config file",
                "unable to write upstream branch config",
            ]) {
                "Git's config is likely what blocked this: it is read-only to agents, since it can name programs that run \
             outside the sandbox. Use `git -c key=value` for one command, or ask the user to change it."
                .to_owned()
            } else if says(&[
                "no new privileges",
                "sudo: effective uid is not 0",
                "must be setuid",
                "must be owned by uid 0",
            ]) {
                "No command can gain privileges in the sandbox. Install into the project or the user's prefix instead; \
             system packages need safety = \"yolo\"."
                    .to_owned()
            } else if spec.network == Network::Closed && network_unexplained && says(&no_route) {
                match bare {
                    true => {
                        "The sandbox likely blocked this: commands have no network here, not even localhost. [palier] \
                         hosts = [\"*\"] in the profile would open all of it."
                            .to_owned()
                    }
                    false => format!(
                        "The sandbox likely blocked this: commands have their own localhost, and reach only granted hosts. {}",
                        remedy("hosts", "host", "HOST or localhost:PORT")
                    ),
                }
            } else if says(&["no space left on device"]) {
                format!(
                    "If the temporary directory is what filled up, its limit is {} MiB, from [palier] max_tmp.",
                    spec.limits.tmp >> 20
                )
            } else if says(&[
                "memoryerror",
                "cannot allocate",
                "out of memory",
                "memory exhausted",
                "memory allocation of",
                "bad_alloc",
            ]) {
                format!(
                    "The command likely reached its memory limit of {} MiB, from [palier] max_memory.",
                    spec.limits.memory >> 20
                )
            } else if says(&[
                "fork: retry",
                "fork: resource temporarily",
                "can't start new thread",
                "cannot fork",
                "blockingioerror: [errno 11]",
            ]) {
                format!(
                    "The command likely reached its limit of {} processes, from [palier] max_processes.",
                    spec.limits.processes
                )
            } else {
                return None;
            },
        )
    }

    fn by_path(&self, line: &str, says: &impl Fn(&[&str]) -> bool) -> Option<String> {
        let unwritable = says(&["read-only file system", "erofs", "resource busy", "ebusy"]);
        let refused = says(&["permission denied", "eacces", "operation not permitted"]);
        if !unwritable && !refused && !says(&["no such file or directory", "enoent", "directory nonexistent"]) {
            return None;
        }
        let words = line.split(|c: char| c.is_whitespace() || "'\"`‘’():,".contains(c)).filter(|word| !word.is_empty());
        // A message names the program first, so its last path is the likeliest subject.
        words.rev().map(|word| (word, normalize(&self.cwd.join(word)))).find_map(|(word, path)| {
            let masked = |masks: &[PathBuf]| (unwritable || refused) && masks.iter().any(|mask| path.starts_with(mask));
            let reach = |wanted| self.shell.exposed().iter().any(|had| had.reach == wanted && path.starts_with(&had.path));
            let spec = self.shell.spec();
            let is_tmp = path.starts_with(&spec.places.tmp) && !spec.homes.iter().any(|home| path.starts_with(home));
            let dir = path.parent().unwrap_or(&path).display().to_string();
            if masked(&self.masks.hidden) {
                Some(format!("{path:?} is hidden from agents as a secret, which likely blocked this. [palier] env_from can pass single values."))
            } else if masked(&self.masks.read_only) || (unwritable && self.masks.pinned.contains(&path)) {
                Some(format!("{path:?} is protected, or holds a protected file or a secret, which likely blocked this. No grant lifts that: ask the user to change it."))
            } else if reach(Reach::Write) || (is_tmp && !unwritable) || path.starts_with("/proc") || !(word.contains('/') || word.contains('.')) {
                None
            } else if path.starts_with(&spec.workspace.path) {
                (unwritable || refused).then(|| "The workspace is read-only to this agent, which likely blocked this: its profile has [palier] workspace = \"read-only\".".to_owned())
            } else if unwritable || (refused && reach(Reach::Read)) {
                Some(format!("{path:?} is outside the places that commands can write, which likely blocked this. {}", remedy("write", "write", &dir)))
            } else if reach(Reach::Read) {
                None
            } else {
                Some(format!(
                    "{path:?} is outside the sandbox, which likely blocked this, if it exists. To read it: {} Writing takes \
                     `write` in the same way, and a Unix socket `sockets`.",
                    remedy("read", "read", &dir)
                ))
            }
        })
    }
}

fn remedy(profile_key: &str, access_field: &str, target: &str) -> String {
    format!(
        "Ask for it with access = {{\"{access_field}\": {target:?}, \"reason\": \"...\"}}, or have the operator add \
         {profile_key} = [{target:?}] under [palier] in the profile."
    )
}

/// Resolves `.` and `..` by spelling alone.
fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in path.components() {
        match part {
            std::path::Component::ParentDir => _ = normal.pop(),
            _ => normal.push(part),
        }
    }
    normal
}
