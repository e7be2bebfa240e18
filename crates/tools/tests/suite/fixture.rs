//! A scratch workspace, with room beside it for what must stay out of reach.

use std::{
    fmt::Debug,
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use palier_tools::*;
use palier_types::v1::{tool_result::Output, *};
use palier_types::{Batch, Hash, NoStore, UndoStore};
use palier_workspace::*;
use tempfile::TempDir;

pub const KEY: &str = "-----BEGIN OPENSSH PRIVATE KEY-----\nhunter2\n-----END OPENSSH PRIVATE KEY-----\n";

pub struct Fixture {
    _scratch: TempDir,
    /// The directory above the workspace.
    pub base: PathBuf,
    pub spec: WorkspaceSpec,
    pub workspace: Workspace,
}

impl Fixture {
    pub fn new() -> Self {
        let scratch = TempDir::new().unwrap();
        let base = scratch.path().canonicalize().unwrap();
        let path = base.join("ws");
        fs::create_dir(&path).unwrap();
        let spec = WorkspaceSpec { spelling: path.clone(), path, writable: true, ..Default::default() };
        Self { _scratch: scratch, base, workspace: Workspace::open(&spec).unwrap(), spec }
    }

    pub fn repository() -> Self {
        let mut fixture = Self::new();
        fixture.git("init -q");
        fixture.reopen(|_| {});
        fixture
    }

    pub fn reopen(&mut self, change: impl FnOnce(&mut WorkspaceSpec)) {
        change(&mut self.spec);
        self.workspace = Workspace::open(&self.spec).unwrap();
    }

    pub fn move_into(&mut self, dir: &str) {
        let path = self.at(dir).canonicalize().unwrap();
        self.reopen(|spec| (spec.path, spec.spelling) = (path.clone(), path));
    }

    pub fn at(&self, path: impl AsRef<Path>) -> PathBuf {
        self.spec.path.join(path)
    }

    fn with_parents(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = self.at(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn put(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        fs::write(self.with_parents(path), content).unwrap();
    }

    pub fn link(&self, path: &str, target: impl AsRef<Path>) {
        symlink(target, self.with_parents(path)).unwrap();
    }

    pub fn hard_link(&self, path: &str, existing: &str) {
        fs::hard_link(self.at(existing), self.with_parents(path)).unwrap();
    }

    pub fn fifo(&self, path: impl AsRef<Path>) {
        nix::unistd::mkfifo(&self.with_parents(path), nix::sys::stat::Mode::S_IRWXU).unwrap();
    }

    pub fn bytes(&self, path: &str) -> Vec<u8> {
        fs::read(self.at(path)).unwrap()
    }

    pub fn text(&self, path: &str) -> String {
        String::from_utf8(self.bytes(path)).unwrap()
    }

    pub fn has(&self, path: &str) -> bool {
        self.at(path).symlink_metadata().is_ok()
    }

    pub fn git(&self, arguments: &str) -> String {
        let output = Command::new("git")
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .args(["-c", "user.name=T", "-c", "user.email=t@example.com", "-c", "protocol.file.allow=always"])
            .args(arguments.split(' '))
            .current_dir(&self.spec.path)
            .output()
            .unwrap();
        assert!(output.status.success(), "git {arguments}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn commit(&self) {
        self.git("add -Af");
        self.git("commit -q --allow-empty -m change");
    }

    pub fn run(&self, call: FileCall) -> Result<Done, Failure> {
        run(&self.workspace, &call, &allow, &Sink, Clearance::Rule)
    }

    pub fn page(&self, path: &str, offset: u64, limit: Option<u64>) -> (ReadFileOutput, String) {
        match self
            .run(FileCall::ReadFile(ReadFileArgs {
                path: path.into(),
                offset: Some(offset),
                limit,
                ..Default::default()
            }))
            .unwrap()
        {
            Done { output: Output::ReadFile(page), note } => (page, note),
            other => panic!("{other:?}"),
        }
    }

    pub fn content(&self, path: &str) -> String {
        self.page(path, 0, None).0.content
    }

    pub fn search(&self, pattern: &str, change: impl FnOnce(&mut GrepArgs)) -> GrepOutput {
        let mut args = GrepArgs { pattern: pattern.into(), ..Default::default() };
        change(&mut args);
        match self.run(FileCall::Grep(args)).unwrap().output {
            Output::Grep(found) => found,
            other => panic!("{other:?}"),
        }
    }

    pub fn files_with(&self, pattern: &str, path: &str) -> Vec<String> {
        revealed(self.run(grep(pattern, path)))
    }

    /// Paths as they read from the workspace.
    pub fn relative(&self, paths: &[PathBuf]) -> Vec<String> {
        let spell = |path: &PathBuf| match path.strip_prefix(&self.spec.path) {
            Ok(inside) => name::escape(inside),
            Err(_) => format!("^/{}", name::escape(path.strip_prefix(&self.base).unwrap())),
        };
        paths.iter().map(spell).collect()
    }
}

pub fn run(
    workspace: &Workspace,
    call: &FileCall,
    rules: &dyn PathRules,
    store: &dyn UndoStore,
    clearance: Clearance,
) -> Result<Done, Failure> {
    Context::new(workspace, rules, store).run(call, clearance).0
}

pub fn plan(
    workspace: &Workspace,
    call: &FileCall,
    rules: &dyn PathRules,
    store: &dyn UndoStore,
) -> Result<Plan, Failure> {
    Context::new(workspace, rules, store).plan(call)
}

pub fn allow(_: &Path) -> Ruling {
    Ruling::Allow
}

pub fn read(path: &str) -> FileCall {
    FileCall::ReadFile(ReadFileArgs { path: path.into(), ..Default::default() })
}

pub fn grep(pattern: &str, path: &str) -> FileCall {
    FileCall::Grep(GrepArgs { pattern: pattern.into(), path: Some(path.into()), ..Default::default() })
}

pub fn list(path: &str, depth: u32) -> FileCall {
    FileCall::ListDir(ListDirArgs { path: Some(path.into()), depth: Some(depth) })
}

pub fn write(path: &str, content: &str) -> FileCall {
    FileCall::WriteFile(WriteFileArgs { path: path.into(), content: content.into(), encoding: None })
}

pub fn edit(path: &str, old: &str, new: &str) -> FileCall {
    FileCall::EditFile(EditFileArgs {
        path: path.into(),
        old_string: old.into(),
        new_string: new.into(),
        ..Default::default()
    })
}

pub fn edit_all(path: &str, old: &str, new: &str) -> FileCall {
    let FileCall::EditFile(args) = edit(path, old, new) else { unreachable!() };
    FileCall::EditFile(EditFileArgs { replace_all: Some(true), ..args })
}

pub fn delete(path: &str) -> FileCall {
    FileCall::DeletePath(DeletePathArgs { path: path.into(), recursive: Some(true) })
}

pub fn rename(from: &str, to: &str) -> FileCall {
    FileCall::MovePath(MovePathArgs { from: from.into(), to: to.into() })
}

/// The paths in the result of a search or a listing.
#[track_caller]
pub fn revealed(result: Result<Done, Failure>) -> Vec<String> {
    match result.unwrap().output {
        Output::Grep(found) => found.matches.into_iter().map(|found| found.path).collect(),
        Output::ListDir(listing) => listing.entries.into_iter().map(|entry| entry.name).collect(),
        other => panic!("{other:?}"),
    }
}

#[track_caller]
pub fn assert_denied<T: Debug>(result: Result<T, Failure>, words: &str) {
    assert!(matches!(&result, Err(Failure::Denied(_, message)) if message.contains(words)), "{result:?}");
}

#[track_caller]
pub fn assert_error<T: Debug>(result: Result<T, Failure>, words: &str) {
    assert!(matches!(&result, Err(Failure::Error(_, message)) if message.contains(words)), "{result:?}");
}

pub fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    "\u{feff}".encode_utf16().chain(text.encode_utf16()).flat_map(unit).collect()
}

/// Runs the calling test again under `unshare`, with a scratch directory of its own after the shell command
/// `prepare`. Says whether this is that second run.
pub fn is_rerun_under(unshare: &[&str], prepare: &str) -> bool {
    if std::env::var_os("PALIER_TEST_RERUN").is_some() {
        return true;
    }
    let scratch = TempDir::new().unwrap();
    let output = Command::new("unshare")
        .args(unshare)
        .args(["sh", "-c", &format!("{prepare} && exec \"$0\" --exact \"$1\"")])
        .arg(std::env::current_exe().unwrap())
        .arg(std::thread::current().name().unwrap())
        .env("PALIER_TEST_RERUN", "1")
        .env("TMPDIR", scratch.path())
        .output()
        .unwrap();
    let log = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && log.contains("1 passed"), "{log}");
    false
}

/// Whether file modes bind this process. Root runs the calling test again, without its capabilities.
pub fn is_unprivileged() -> bool {
    !nix::unistd::geteuid().is_root() || is_rerun_under(&["--map-user=1000", "--map-group=1000"], "true")
}

/// A store that takes everything, and keeps nothing.
pub struct Sink;

impl UndoStore for Sink {
    fn save(&self, _: Batch) -> io::Result<()> {
        Ok(())
    }

    fn load(&self, hash: Hash) -> io::Result<Vec<u8>> {
        NoStore.load(hash)
    }

    fn checkpoint(&self, after: &Path) -> io::Result<Vec<palier_types::Entry>> {
        NoStore.checkpoint(after)
    }

    fn is_disguised(&self, dir: &Path) -> io::Result<bool> {
        NoStore.is_disguised(dir)
    }
}

/// Fails unless a write has come back, to be held for a person's yes.
#[track_caller]
pub fn assert_held<T: Debug>(outcome: Result<T, Failure>) {
    assert!(matches!(outcome, Err(Failure::Held(_))), "{outcome:?}");
}
