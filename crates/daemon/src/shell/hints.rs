//! What probably blocked a command.
//!
//! The kernel does not report what it denies, so these hints are read from the output, and say "likely".

use std::path::{Path, PathBuf};

use palier_launcher::Reach;
use palier_policy::normalize;
use palier_sandbox::{Isolation, Network};
use palier_toolchains::exposes_credentials;
use palier_workspace::Masks;

use super::Shell;
use crate::command::{Finish, Reader};

/// Guesses, from the end of the command's output. At most one of each kind.
pub fn guesses(shell: &Shell, finish: &Finish, reader: Reader, cwd: &Path, stdout: &str, stderr: &str) -> Vec<String> {
    const LINES: usize = 200;
    /// Room for the longest path, and for what is said of it.
    const LINE_BYTES: usize = 5000;
    // Error messages on standard output count only if the command failed: it may merely be showing a log.
    let failed = finish.ending.as_ref().is_ok_and(|ending| ending.code != 0);
    let lines = stderr.lines().rev().take(LINES).chain(stdout.lines().rev().take(if failed { LINES } else { 0 }));
    let context = Context { shell, masks: &finish.snapshot.masks, cwd, reader };
    let (mut path, mut other, mut variable) = (None, None, None);
    for line in lines.map(|line| &line[..line.floor_char_boundary(LINE_BYTES)]) {
        let lower = line.to_ascii_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
        other = other.or_else(|| context.by_phrase(&says, finish.missing_hosts.is_empty()));
        path = path.or_else(|| context.by_path(line, &says));
        variable = variable.or_else(|| context.by_variable(line, &says).filter(|_| failed));
    }
    // A signer's complaints about its files would only distract from the one thing that helps.
    if other.as_deref() == Some(UNSIGNED) {
        let afterwards = reader.choose("tell the user, who can sign", "sign outside Palier");
        return vec![format!("{UNSIGNED}, and {afterwards} afterwards with `git commit --amend --no-edit -S`.")];
    }
    let variable = variable.filter(|_| !path.as_ref().is_some_and(|hint: &String| hint.contains("env_from")));
    other.into_iter().chain(path).chain(variable).collect()
}

const UNSIGNED: &str = "Git is set to sign, and signing keys are kept from commands. Go on unsigned with `git -c \
    commit.gpgsign=false -c tag.gpgsign=false ...`";

const UNSEARCHED: &str = "A directory there is unreadable or nested too deep to be checked, so it is hidden, which likely \
    blocked this. delete_path can remove a tree that is too deep.";

struct Context<'a> {
    shell: &'a Shell,
    masks: &'a Masks,
    cwd: &'a Path,
    reader: Reader,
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
                format!(
                    "Git's config likely blocked this: it is read-only to agents, since it can name programs that run \
             outside the sandbox. Use `git -c key=value` for one command, or {}.",
                    self.reader.leave_to_person("change it")
                )
            } else if says(&["failed to sign the data", "unable to sign the tag", "couldn't load public key"])
                || says(&["user.signingkey"]) && says(&["fatal"])
            {
                UNSIGNED.to_owned()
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
                        "The sandbox likely blocked this: commands reach only their own localhost and granted \
                         hosts. {}",
                        self.reader.remedy("hosts", "host", "HOST or localhost:PORT")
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

    /// A hidden `.env` reads as if it were empty, so all that shows is a program that misses a variable.
    fn by_variable(&self, line: &str, says: &impl Fn(&[&str]) -> bool) -> Option<String> {
        let spec = self.shell.spec();
        let is_dotenv = |file: &&PathBuf| {
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            name.starts_with(".env") || name.ends_with(".env")
        };
        let files = self.masks.hidden.iter().filter(is_dotenv).filter(|_| spec.isolation != Isolation::LandlockOnly);
        let is_near = |file: &Path| file.parent().is_some_and(|dir| self.cwd.starts_with(dir));
        let file = files.min_by_key(|file| (!is_near(file), !file.ends_with(".env")))?;
        let name = missing_variable(line, says)?;
        if spec.env_from.iter().any(|(_, names)| names.iter().any(|passed| passed == name)) {
            return None;
        }
        let file = file.strip_prefix(&spec.workspace.path).unwrap_or(file);
        Some(format!(
            "{file:?} is hidden as a secret and reads as empty, which likely caused this. The operator can pass single \
             values with env_from = {{ {file:?} = [{name:?}] }} under [palier] in the profile."
        ))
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
            let path = self.in_real_home(normalize(&self.cwd.join(word)));
            self.by_mask(&path, symptom).or_else(|| self.by_place(&path, symptom).filter(|_| word.contains(['/', '.'])))
        })
    }

    /// What fails in the commands' home is missing there, or is a link to the same place in the user's.
    fn in_real_home(&self, path: PathBuf) -> PathBuf {
        let spec = self.shell.spec();
        match (path.strip_prefix(spec.places.home()), spec.homes.last()) {
            (Ok(name), Some(real)) => real.join(name).components().collect(),
            _ => path,
        }
    }

    fn by_mask(&self, path: &Path, symptom: Symptom) -> Option<String> {
        let Masks { hidden, read_only, pinned, unsearched, .. } = self.masks;
        let among = |masks: &[PathBuf]| masks.iter().any(|mask| path.starts_with(mask));
        let is_pinned = symptom == Symptom::Unwritable && pinned.iter().any(|dir| dir == path);
        let no_grant = |step| format!("No grant lifts that: {}", self.reader.leave_to_person(step));
        let (what, advice) = match symptom {
            Symptom::Missing => return None,
            _ if among(unsearched) || is_pinned && unsearched.iter().any(|dir| dir.starts_with(path)) => {
                return Some(UNSEARCHED.to_owned());
            }
            _ if among(hidden) => ("is hidden as a secret", "[palier] env_from can pass single values".to_owned()),
            _ if among(read_only) => ("is protected", no_grant("change it")),
            _ if is_pinned => ("holds a protected file or a secret", no_grant("move it")),
            _ => return None,
        };
        Some(format!("{path:?} {what}, which likely blocked this. {advice}."))
    }

    fn by_place(&self, path: &Path, symptom: Symptom) -> Option<String> {
        let spec = self.shell.spec();
        let reach = |wanted| self.shell.exposed().iter().any(|had| had.reach == wanted && path.starts_with(&had.path));
        let tmp = if spec.isolation == Isolation::LandlockOnly { &spec.places.tmp } else { Path::new("/tmp") };
        let is_tmp = path.starts_with(tmp) && !spec.homes.iter().any(|home| path.starts_with(home));
        let is_own = reach(Reach::Write) || (is_tmp && symptom != Symptom::Unwritable) || path.starts_with("/proc");
        if is_own || (symptom == Symptom::Missing && reach(Reach::Read)) {
            return None;
        }
        Some(if path.starts_with(&spec.workspace.path) {
            "The profile's [palier] workspace = \"read-only\" likely blocked this.".to_owned()
        } else if exposes_credentials(&spec.homes, &spec.client_env, path) {
            format!(
                "{path:?} may hold keys or other credentials, which are kept from commands. That likely blocked this: \
                 do without them, or {}.",
                self.reader.leave_to_person("do this step")
            )
        } else if symptom == Symptom::Unwritable || reach(Reach::Read) {
            format!("Commands cannot write {path:?}, which likely blocked this. {}", self.grant("write", path))
        } else {
            let grant = self.grant("read", path);
            let is_in_home = spec.homes.iter().any(|home| path.starts_with(home));
            let home = if is_in_home { "Commands have a home of their own, and the user's " } else { "" };
            format!(
                "{home}{path:?} is outside the sandbox, which likely blocked this, if it exists. {grant} Writing there takes \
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
                && !exposes_credentials(&spec.homes, &spec.client_env, dir)
        };
        match path.parent().into_iter().chain([path]).find(is_narrow) {
            Some(target) if !target.exists() => {
                format!(
                    "Only what exists can be granted: use a place in the workspace, or {}.",
                    self.reader.leave_to_person(&format!("make {target:?}"))
                )
            }
            Some(target) => self.reader.remedy(key, key, &target.to_string_lossy()),
            None => "A whole home and Palier's own directories cannot be granted.".to_owned(),
        }
    }
}

/// The variable that `line` complains of lacking, or `NAME` if it complains of one and names none.
fn missing_variable<'l>(line: &'l str, says: &impl Fn(&[&str]) -> bool) -> Option<&'l str> {
    let lacks = [
        "not set",
        "unset",
        "be set",
        "not defined",
        "undefined",
        "not found",
        "missing",
        "required",
        "empty",
        "not present",
        "notpresent",
        "not provided",
        "not configured",
        "please set",
        "set the",
    ];
    let is_of_code = says(&["undefined reference", "undefined symbol", "undeclared", "nameerror", "referenceerror"]);
    let is_of_environment = says(&["environment variable", "env var", "environ[", "process.env", ".env", "dotenv"])
        && says(&lacks)
        || says(&["unbound variable", "parameter null or not set", "value: notpresent", "for settings"]);
    let is_name = |word: &&str| {
        word.len() > 2
            && word.starts_with(|c: char| c.is_ascii_uppercase())
            && !word.contains(|c: char| c.is_ascii_lowercase())
            && !["ERROR", "FATAL", "WARN", "WARNING", "INFO", "ERR", "FAIL", "FAILED", "ENV"].contains(word)
            && !word.starts_with("ERR_")
    };
    let mut names = line.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(is_name);
    let compound = names.clone().find(|name| name.contains('_'));
    if is_of_environment {
        compound.or(names.next()).or(Some("NAME"))
    } else if says(&["keyerror"]) {
        compound.or(names.next())
    } else {
        compound.filter(|_| says(&lacks) && !is_of_code)
    }
}

/// What an error message says of a path.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Symptom {
    Unwritable,
    Refused,
    Missing,
}
