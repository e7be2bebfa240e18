//! Carries variables from one command to the next, for `keep_variables`.
//!
//! Only what commands changed is kept. The rest of the environment is made afresh for each command, since parts of it,
//! such as the proxy's password, are good for that command alone.

mod listing;

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;

use palier_launcher::Env;
use serde::{Deserialize, Serialize};

/// The most that a session keeps. A prompt shows all of it.
const MAX_BYTES: usize = 64 << 10;

/// Palier's variables that differ from one command to the next, and that commands build on. Where one's value is part
/// of a kept value, as after `PATH=.venv/bin:$PATH`, a [`reference`] to it is kept in its place.
const REFERABLE: [&str; 2] = ["PATH", "https_proxy"];

/// The function with which a Python environment is left, under a name that no variable can have.
const DEACTIVATE: &str = "deactivate()";

/// Holds the definition of `deactivate`. It came from a command, so it is evaluated only if the function is called.
const DEFINITION: &str = "PALIER_DEACTIVATE";

/// Has a shell write its state to descriptor 200 as it exits: its directory, its variables and `deactivate`, each ended
/// by a NUL. An `activate` script saves what it replaces in variables named `_OLD_*`, and does not export them.
const EXIT_TRAP: &str = r#"trap '{ builtin pwd; builtin printf "\0"; builtin declare -px;
    builtin declare -p PWD "${!_OLD_@}"; builtin printf "\0"; builtin declare -f deactivate || :;
    builtin printf "\0"; } 2>&- >&200' EXIT"#;

/// What a command has made of one name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Value {
    Unset,
    Exported(Vec<u8>),
    Unexported(Vec<u8>),
    Function(Vec<u8>),
}

impl Value {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Unset => &[],
            Self::Exported(bytes) | Self::Unexported(bytes) | Self::Function(bytes) => bytes,
        }
    }

    fn map(&self, change: impl Fn(&[u8]) -> Vec<u8>) -> Self {
        match self {
            Self::Exported(bytes) => Self::Exported(change(bytes)),
            Self::Unexported(bytes) => Self::Unexported(change(bytes)),
            Self::Unset | Self::Function(_) => self.clone(),
        }
    }
}

/// How a session's commands have left their variables, where that differs from what Palier sets.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Variables(BTreeMap<String, Value>);

/// What one command did to the [`Variables`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct VariableChanges {
    /// `None` is for a name that is again as Palier sets it.
    changed: Vec<(String, Option<Value>)>,
    /// Whether `changed` was emptied, because there was more than can be kept.
    pub too_large: bool,
}

impl Variables {
    /// Takes in one command's changes, so that commands that overlap do not undo each other's.
    pub fn update(&mut self, changes: &VariableChanges) {
        for (name, value) in &changes.changed {
            match value {
                Some(value) => self.0.insert(name.clone(), value.clone()),
                None => self.0.remove(name),
            };
        }
    }

    /// These with `env` laid over them, for one command.
    pub fn with(mut self, env: &BTreeMap<String, String>) -> Self {
        self.0.extend(env.iter().map(|(name, value)| (name.clone(), Value::Exported(value.clone().into_bytes()))));
        self
    }

    /// Identifies the whole set, unless it is empty.
    pub fn hash(&self) -> Option<blake3::Hash> {
        (!self.0.is_empty()).then(|| blake3::hash(&postcard::to_stdvec(self).expect("a map of bytes serializes")))
    }

    /// One line for each name, for a person to read.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(name, value)| {
            let spell_out = |bytes: Vec<u8>, other| replace(&bytes, &reference(other), format!("${other}").as_bytes());
            let text = REFERABLE.into_iter().fold(value.bytes().to_vec(), spell_out);
            match value {
                Value::Unset => format!("unset {name}"),
                Value::Exported(_) => format!("export {name}={}", String::from_utf8_lossy(&text)),
                Value::Unexported(_) => format!("{name}={}", String::from_utf8_lossy(&text)),
                Value::Function(_) => format!("the function {name}"),
            }
        })
    }
}

/// The variables that Palier gives a monitor's commands.
pub struct Environment {
    pub all: Env,
    /// The names that Palier sets for these very commands, and that no kept variable overrides.
    pub fixed: BTreeSet<String>,
}

impl Environment {
    /// Shell code that restores `kept`, and has the shell report its variables when it exits.
    pub fn restore(&self, kept: &Variables) -> Vec<u8> {
        let mut code = b"{ ".to_vec();
        for (name, value) in self.resolve(kept) {
            let (before, after) = match value {
                Value::Unset => (format!("unset -v {name} "), String::new()),
                // With `command`, a failure does not end a shell that a kept variable has put in POSIX mode.
                Value::Exported(_) => (format!("command export {name}="), String::new()),
                Value::Unexported(_) => (format!("command declare +x {name}="), String::new()),
                Value::Function(_) => (
                    format!("{DEFINITION}="),
                    format!(r#"; deactivate() {{ unset -f deactivate; eval -- "${DEFINITION}"; deactivate "$@"; }}"#),
                ),
            };
            let quoted = [b"'", &*replace(value.bytes(), b"'", br"'\''"), b"'"].concat();
            let quoted = if value == Value::Unset { &[][..] } else { &quoted };
            code.extend([before.as_bytes(), quoted, after.as_bytes(), b"; "].concat());
        }
        code.extend([EXIT_TRAP.as_bytes(), b"; } 2>&-"].concat());
        code
    }

    /// What a command that began with `kept` has changed, going by the `note` that its shell wrote.
    pub fn changes(&self, kept: &Variables, note: &[u8]) -> VariableChanges {
        // A command that replaces the shell or its trap leaves no note, and so changes nothing.
        let [_, variables, function, []] = note.split(|byte| *byte == 0).collect::<Vec<_>>()[..] else {
            return VariableChanges { too_large: note.len() > MAX_BYTES, ..VariableChanges::default() };
        };
        let own =
            |name: &str| self.all.get(name).map_or(Value::Unset, |value| Value::Exported(value.as_bytes().into()));
        let before = self.resolve(kept);
        let mut after: BTreeMap<_, _> = listing::parse(variables).collect();
        if find(function, DEFINITION.as_bytes()).is_some() {
            after.extend(before.get_key_value(DEACTIVATE).map(|(name, value)| (name.clone(), value.clone())));
        } else if !function.is_empty() {
            after.insert(DEACTIVATE.to_owned(), Value::Function(function.to_vec()));
        }
        // What `activate` saved is of use to `deactivate` alone, which does not unset all of it.
        after.retain(|_, value| !function.is_empty() || !matches!(value, Value::Unexported(_)));

        let names: BTreeSet<_> = self.all.keys().chain(before.keys()).chain(after.keys()).collect();
        let change = |name: &String| {
            let (own, value) = (own(name), after.get(name).unwrap_or(&Value::Unset));
            let portable = || value.map(|bytes| self.referables().fold(bytes.to_vec(), refer));
            (value != before.get(name).unwrap_or(&own)).then(|| (name.clone(), (*value != own).then(portable)))
        };
        let changed = names.into_iter().filter(|name| self.can_keep(name)).filter_map(change).collect();
        let (changes, mut next) = (VariableChanges { changed, too_large: false }, kept.clone());
        next.update(&changes);
        match next.0.iter().map(|(name, value)| name.len() + value.bytes().len()).sum::<usize>() <= MAX_BYTES {
            true => changes,
            false => VariableChanges { too_large: true, ..VariableChanges::default() },
        }
    }

    /// The kept values as they are for these commands.
    fn resolve(&self, kept: &Variables) -> BTreeMap<String, Value> {
        let fill_in = |bytes: Vec<u8>, (name, value)| replace(&bytes, &reference(name), value);
        let usable = kept.0.iter().filter(|(name, _)| self.can_keep(name));
        usable
            .map(|(name, value)| (name.clone(), value.map(|bytes| self.referables().fold(bytes.to_vec(), fill_in))))
            .collect()
    }

    fn referables(&self) -> impl Iterator<Item = (&str, &[u8])> {
        REFERABLE.into_iter().map(|name| (name, self.all.get(name).map_or(&[][..], |value| value.as_bytes())))
    }

    fn can_keep(&self, name: &str) -> bool {
        name == DEACTIVATE || can_set(name) && !self.fixed.contains(name)
    }
}

/// Whether this names a variable that a command can be given.
pub fn can_set(name: &str) -> bool {
    /// A new shell sets these itself.
    const THE_SHELLS: [&str; 12] =
        ["_", "BASHOPTS", "IFS", "OLDPWD", "OPTIND", "PS1", "PS2", "PS4", "PWD", "REPLY", "SHELLOPTS", "SHLVL"];
    let is_name = !name.starts_with(|c: char| c.is_ascii_digit())
        && !name.is_empty()
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_name && name != DEFINITION && !THE_SHELLS.contains(&name)
}

/// Stands for a variable's value inside another. No real value holds a NUL.
fn reference(name: &str) -> Vec<u8> {
    format!("\0{name}\0").into_bytes()
}

fn refer(bytes: Vec<u8>, (name, value): (&str, &[u8])) -> Vec<u8> {
    replace(&bytes, value, &reference(name))
}

fn find(bytes: &[u8], part: &[u8]) -> Option<usize> {
    memchr::memmem::find(bytes, part).filter(|_| !part.is_empty())
}

fn replace(mut bytes: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let mut replaced = Vec::new();
    while let Some(at) = find(bytes, old) {
        replaced.extend([&bytes[..at], new].concat());
        bytes = &bytes[at + old.len()..];
    }
    [&replaced, bytes].concat()
}
