//! What a result says besides a command's output: what Palier did to it, and what probably blocked it.
//!
//! The kernel does not report what it denies, so hints about the output are read from the output, and say "likely".

use std::path::{Path, PathBuf};

use palier_policy::normalize;
use palier_sandbox::{Isolation, Network};
use palier_tools::{Fate, Masks, SetAside};
use palier_worker::shell::{Breach, Ending, Limits, Reach};

use super::{Finish, Shell, Stop};

/// Statements of fact: how the command was ended, and what was done about what it left.
///
/// `setter` begins the sentence that ends with the key of a limit.
pub fn facts(limits: &Limits, setter: &str, finish: &Finish) -> Vec<String> {
    let mut notes = Vec::new();
    if let Some(Stop::Timeout(timeout)) = finish.stop {
        notes.push(format!(
            "The command and all that it started were ended after {} s. Raise timeout_seconds, or use background.",
            timeout.as_secs()
        ));
    }
    if finish.stop == Some(Stop::Asked) {
        notes.push(
            "The command was ended early: it was stopped, its session closed, or the daemon is stopping.".to_owned(),
        );
    }
    if let Ok(ending) = &finish.ending {
        notes.extend(breach(ending, limits, setter));
        if !ending.leftovers.is_empty() && finish.stop.is_none() {
            let names = ending.leftovers.iter().take(5).map(String::as_str).collect::<Vec<_>>().join(", ");
            notes.push(format!(
                "The command left {} process(es) in the background ({names}), which were killed. To keep one running, \
                 start it with background = true.",
                ending.leftovers.len()
            ));
        }
    }
    notes.extend(set_aside(&finish.aftermath.set_aside));
    notes.extend_from_slice(&finish.aftermath.notes);
    notes.extend(finish.missing_hosts.iter().map(|host| {
        format!("The proxy refused a connection to {host} while this ran. {}", remedy("hosts", "host", host))
    }));
    notes
}

/// What was done about the protected files that a command made or changed.
pub fn set_aside(found: &Result<Vec<SetAside>, String>) -> Vec<String> {
    const SHOWN: usize = 20;
    let all = match found {
        Ok(all) => all,
        Err(why) => {
            return vec![format!("Warning: the workspace could not be checked for new protected files: {why}.")];
        }
    };
    // What is still in place comes first, so that decoys cannot push it out of sight.
    let (stuck, inert): (Vec<_>, Vec<_>) = all.iter().partition(|each| matches!(each.fate, Fate::Stuck(_)));
    let more = (all.len() > SHOWN).then(|| format!("The log lists {} more.", all.len() - SHOWN));
    stuck.into_iter().chain(inert).take(SHOWN).map(describe_set_aside).chain(more).collect()
}

fn breach(ending: &Ending, limits: &Limits, setter: &str) -> Option<String> {
    let by_rlimit = (ending.code == 128 + rustix::process::Signal::XCPU.as_raw()).then_some(Breach::Cpu);
    let (limit, key) = match ending.breach.or(by_rlimit)? {
        Breach::Memory => (format!("{} MiB of memory", limits.memory >> 20), "max_memory"),
        Breach::Processes => (format!("{} processes", limits.processes), "max_processes"),
        Breach::Cpu => (format!("{} s of CPU time", limits.cpu_seconds?), "max_cpu_seconds"),
        Breach::Tmp => (format!("{} MiB of temporary space", limits.tmp >> 20), "max_tmp"),
    };
    Some(format!("The command went over its limit of {limit}. {setter} {key}."))
}

fn describe_set_aside(SetAside { path, fate }: &SetAside) -> String {
    let what = match fate {
        Fate::Renamed(to) => format!("it was set aside as {to:?}"),
        Fate::Cleaned(to) => format!("only its harmless settings were kept, and the whole was set aside as {to:?}"),
        Fate::PutBack(id) => {
            format!("it was put back, and the change was set aside, where `palier diff {id}` shows it")
        }
        Fate::Stuck(why) => format!("WARNING: it could not be set aside ({why}). Tell the user to inspect it"),
    };
    let is = if matches!(fate, Fate::PutBack(_)) { "was changed" } else { "is new" };
    format!("{path:?} {is}, and is a protected file, which could run code outside the sandbox: {what}.")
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
                "Git's config likely blocked this: it is read-only to agents, since it can name programs that run \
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
                        "The sandbox likely blocked this: commands reach only their own localhost and granted hosts. {}",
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
        let symptom = if says(&["read-only file system", "erofs", "resource busy", "ebusy"]) {
            Symptom::Unwritable
        } else if says(&["permission denied", "eacces", "operation not permitted"]) {
            Symptom::Refused
        } else if says(&["no such file or directory", "enoent", "directory nonexistent"]) {
            Symptom::Missing
        } else {
            return None;
        };
        let is_separator = |c: char| c.is_whitespace() || "'\"`‘’():,".contains(c);
        let words = line.split(is_separator).filter(|word| !word.is_empty());
        // A message names the program first, so its last path is the likeliest subject.
        words.rev().find_map(|word| {
            let path = normalize(&self.cwd.join(word));
            self.by_mask(&path, symptom).or_else(|| self.by_place(&path, symptom).filter(|_| word.contains(['/', '.'])))
        })
    }

    fn by_mask(&self, path: &Path, symptom: Symptom) -> Option<String> {
        let Masks { hidden, read_only, pinned, .. } = self.masks;
        let among = |masks: &[PathBuf]| masks.iter().any(|mask| path.starts_with(mask));
        let is_pinned = symptom == Symptom::Unwritable && pinned.iter().any(|dir| dir == path);
        let (what, advice) = match symptom {
            Symptom::Missing => return None,
            _ if among(hidden) => ("is hidden as a secret", "[palier] env_from can pass single values"),
            _ if among(read_only) => ("is protected", "No grant lifts that: ask the user to change it"),
            _ if is_pinned => ("holds a protected file or a secret", "No grant lifts that: ask the user to move it"),
            _ => return None,
        };
        Some(format!("{path:?} {what}, which likely blocked this. {advice}."))
    }

    fn by_place(&self, path: &Path, symptom: Symptom) -> Option<String> {
        let spec = self.shell.spec();
        let reach = |wanted| self.shell.exposed().iter().any(|had| had.reach == wanted && path.starts_with(&had.path));
        let is_tmp = path.starts_with(&spec.places.tmp) && !spec.homes.iter().any(|home| path.starts_with(home));
        let is_own = reach(Reach::Write) || (is_tmp && symptom != Symptom::Unwritable) || path.starts_with("/proc");
        if is_own || (symptom == Symptom::Missing && reach(Reach::Read)) {
            return None;
        }
        Some(if path.starts_with(&spec.workspace.path) {
            "The profile's [palier] workspace = \"read-only\" likely blocked this.".to_owned()
        } else if symptom == Symptom::Unwritable || reach(Reach::Read) {
            format!("Commands cannot write {path:?}, which likely blocked this. {}", self.grant("write", path))
        } else {
            let grant = self.grant("read", path);
            format!(
                "{path:?} is outside the sandbox, which likely blocked this, if it exists. {grant} Writing there takes \
                 `write` in place of `read`."
            )
        })
    }

    /// How to get the directory of `path`, or else the path alone, unless even that would hand over too much.
    fn grant(&self, key: &str, path: &Path) -> String {
        let spec = self.shell.spec();
        let is_narrow = |dir: &&Path| {
            !spec.homes.iter().any(|home| home.starts_with(dir))
                && !spec.own_dirs.iter().any(|own| own.starts_with(dir) || dir.starts_with(own))
        };
        match path.parent().into_iter().chain([path]).find(is_narrow) {
            Some(target) => remedy(key, key, &target.to_string_lossy()),
            None => "A whole home and Palier's own directories cannot be granted.".to_owned(),
        }
    }
}

/// What an error message says of a path.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Symptom {
    Unwritable,
    Refused,
    Missing,
}

fn remedy(profile_key: &str, access_field: &str, target: &str) -> String {
    format!(
        "Ask for it with access = {{\"{access_field}\": {target:?}, \"reason\": \"...\"}}, or have the operator add \
         {profile_key} = [{target:?}] under [palier] in the profile."
    )
}
