//! What the agent and the person do, and how it is chosen.

use std::fmt;

use serde_json::{Value, json};

use super::snapshot::{Node, Snapshot, is_within};
use crate::harness::Random;

/// The workspace at the start. `data` is in `undo_exclude`, and `.env` is a secret.
pub const START: &str = "mkdir -p src/shut app/node_modules node_modules/p data ../backups
    for file in a b src/a src/b src/shut/a app/a app/node_modules/a node_modules/p/a data/a .env app/.env; do
        echo first $file > $file
    done
    chmod 555 src/shut; printf '%s\\n' node_modules /data '.env*' > .gitignore
    git config --global maintenance.auto false
    git init -q --template=; git add -A; git commit -qm first; git branch one";

/// With these, a seed always makes the same git objects.
pub const DATES: &str = "export GIT_{AUTHOR,COMMITTER}_DATE=2020-01-01T00:00Z";

const NAMES: [&str; 9] = ["a", "b", "c", "d", "e", "src", "node_modules", "data", ".env"];

#[derive(Clone)]
pub enum Step {
    Person(String),
    /// Tools with their arguments. Several have a session of their own, and are undone by its id.
    Agent(Vec<(&'static str, Value)>),
    /// A command that has done its work, but not ended, when the daemon and its workers are killed.
    Interrupted(String),
    /// Of the step with this number. With `kill`, that comes after so many events in the workspace.
    Undo {
        of: usize,
        force: bool,
        kill: Option<(Victims, usize)>,
    },
    Kill(Victims),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Victims {
    Daemon,
    Workers,
    All,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Person(script) => write!(f, "person: {script}"),
            Self::Agent(calls) => calls.iter().try_for_each(|(tool, arguments)| write!(f, "{tool} {arguments} ")),
            Self::Interrupted(script) => write!(f, "bash, then kill all: {script}"),
            Self::Undo { of, force, kill } => {
                write!(f, "undo {of}{}", if *force { " --force" } else { "" })?;
                kill.map_or(Ok(()), |(victims, events)| write!(f, ", killing {victims:?} after {events} events"))
            }
            Self::Kill(victims) => write!(f, "kill {victims:?}"),
        }
    }
}

/// Chooses one step. It mostly names what exists, so that few steps fail. Those that do are steps like any other.
pub struct Chooser<'a> {
    pub random: &'a mut Random,
    pub number: usize,
    pub workspace: &'a Snapshot,
    /// The numbers of the steps that can be undone, oldest first.
    pub undoable: Vec<usize>,
    pub has_small_disk: bool,
}

impl Chooser<'_> {
    pub fn step(&mut self) -> Step {
        match self.random.below(if self.has_small_disk { 46 } else { 40 }) {
            0..13 if !self.undoable.is_empty() => self.undo(),
            0..23 => Step::Agent(vec![self.bash()]),
            23..27 => Step::Agent(vec![self.file_tool()]),
            27..29 => Step::Agent(vec![self.bash(), self.file_tool(), self.bash()]),
            29..37 => Step::Person(self.script()),
            37 => Step::Person(format!("cp -al . ../backups/{}", self.number)),
            38 => Step::Interrupted(self.script()),
            39 => Step::Kill(self.victims()),
            40..43 => {
                let left = self.pick(&[0, 0, 8, 40, 200, 1000]);
                Step::Person(format!("cat /dev/zero >> ../filler; truncate -s -{left}K ../filler"))
            }
            _ => Step::Person("rm ../filler".to_owned()),
        }
    }

    fn undo(&mut self) -> Step {
        let back = if self.random.one_in(3) { self.random.below(self.undoable.len()) } else { 0 };
        Step::Undo {
            of: self.undoable[self.undoable.len() - 1 - back],
            force: self.random.one_in(4),
            kill: self.random.one_in(6).then(|| (self.victims(), 1 + self.random.below(6))),
        }
    }

    fn victims(&mut self) -> Victims {
        self.pick(&[Victims::Daemon, Victims::Workers, Victims::All, Victims::All])
    }

    fn bash(&mut self) -> (&'static str, Value) {
        ("bash", json!({ "command": self.script() }))
    }

    fn file_tool(&mut self) -> (&'static str, Value) {
        let text = format!("{} \n", self.word());
        match self.random.below(6) {
            0 => ("write_file", json!({ "path": self.existing(Node::is_file), "content": text })),
            1 => ("write_file", json!({ "path": format!("{}/a", self.fresh()), "content": text })),
            2 => {
                let path = self.existing(Node::is_file);
                ("edit_file", json!({ "path": path, "old_string": "\n", "new_string": text, "replace_all": true }))
            }
            3 => ("delete_path", json!({ "path": self.existing(|_| true), "recursive": true })),
            _ => ("move_path", json!({ "from": self.existing(|_| true), "to": self.fresh() })),
        }
    }

    fn script(&mut self) -> String {
        let count = self.pick(&[1, 1, 1, 2, 3]);
        let commands = (0..count).map(|_| if self.random.one_in(4) { self.git() } else { self.command() });
        commands.collect::<Vec<_>>().join("; ")
    }

    fn command(&mut self) -> String {
        let (file, dir) = (self.existing(Node::is_file), self.existing(Node::is_dir));
        let (any, other, fresh) = (self.existing(|_| true), self.existing(|_| true), self.fresh());
        let print = match self.random.one_in(5) {
            true => format!("printf '{} %s\\n' {{1..3000}}", self.word()),
            false => format!("echo {}", self.word()),
        };
        match self.random.below(20) {
            0 | 1 => format!("{print} > {file}"),
            2 | 3 => format!("{print} > {fresh}"),
            4 | 5 => format!("{print} >> {file}"),
            6 => format!("{print} > saved; mv -fT saved {file}"),
            7 => format!("mkdir -p {fresh}; {print} > {fresh}/a"),
            8 => format!("rm -rf {any}"),
            9 | 10 => format!("mv -fT {any} {fresh}"),
            11 => format!("mv -fT {dir} {fresh}"),
            12 => format!("mv -f {any} {other}"),
            13 => format!("ln -fT {file} {}", self.pick(&[&fresh, &other])),
            // No target has `..` in it, so no link leads out of the workspace, wherever it is moved.
            14 => format!("ln -sfT {any} {}", self.pick(&[&fresh, &other])),
            15 => format!("chmod {} {file}", self.pick(&[444, 600, 644, 755])),
            16 => format!("chmod {} {dir}", self.pick(&[555, 500, 700, 755])),
            17 => format!("chmod 755 {dir}; {print} > {dir}/a; chmod 555 {dir}"),
            18 => format!("rm -rf {any}; {}", self.pick(&[&format!("mkdir {any}"), &format!("{print} > {any}")])),
            _ => format!("cp -rT {any} {fresh}"),
        }
    }

    fn git(&mut self) -> String {
        let branch = self.pick(&["main", "one", "two"]);
        match self.random.below(12) {
            0 => "git add -A".to_owned(),
            1 | 2 => format!("git add -A; git commit -qm {}", self.word()),
            3 => format!("git commit -qm {}", self.word()),
            4 => format!("git switch -qc {branch} && git commit -q --allow-empty -m {}", self.word()),
            5 => format!("git switch -q {branch}"),
            6 => format!("git branch -D {branch}"),
            7 => format!("git stash {}", self.pick(&["-q", "-qu", "pop -q", "drop -q"])),
            8 => format!("git reset -q --hard {}", self.pick(&["HEAD", "HEAD^"])),
            9 => "git gc -q --prune=now".to_owned(),
            10 => "git reflog expire --expire=now --all; git prune".to_owned(),
            _ => format!("git branch {branch}"),
        }
    }

    /// A content that no other write has.
    fn word(&mut self) -> String {
        format!("{}.{}", self.number, self.random.below(1000))
    }

    fn existing(&mut self, is_wanted: fn(&Node) -> bool) -> String {
        let is_ours = |path: &str| !is_within(path, ".git") && path != ".gitignore";
        let found = self.workspace.0.iter().filter(|(path, node)| is_ours(path) && is_wanted(node));
        let paths: Vec<_> = found.map(|(path, _)| path.as_str()).collect();
        self.pick(if paths.is_empty() { &NAMES } else { &paths }).to_owned()
    }

    /// A place where there is probably nothing.
    fn fresh(&mut self) -> String {
        let name = self.pick(&NAMES);
        if self.random.one_in(2) { name.to_owned() } else { format!("{}/{name}", self.existing(Node::is_dir)) }
    }

    fn pick<T: Copy>(&mut self, all: &[T]) -> T {
        all[self.random.below(all.len())]
    }
}
