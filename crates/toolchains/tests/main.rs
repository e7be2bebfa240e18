//! Plans for scratch homes. Nothing here is confined: the tests of the built binary cover that.

mod caches;
mod dotenv;
mod environment;
mod git;
mod home;
mod reads;
mod settings;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use palier_toolchains::{Env, File, Input, Network, Plan, lasting_dir, plan, prepare};
use tempfile::TempDir;

/// A user with a home, in which the workspace is `code/app`. Paths are given relative to that home.
struct User {
    _root: TempDir,
    home: PathBuf,
    env: BTreeMap<String, String>,
    network: Network,
    agent: Option<PathBuf>,
    checkout: Option<PathBuf>,
    granted: Vec<PathBuf>,
    asks: bool,
}

impl User {
    const STATE: &str = ".local/state/palier";
    const PRIVATE: &str = ".local/state/palier/private";
    const SUPPORT: &str = ".local/state/palier/it's support";

    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let home = root.path().canonicalize().unwrap().join("home");
        for dir in ["code/app", Self::PRIVATE, Self::SUPPORT, "../tmp"] {
            fs::create_dir_all(home.join(dir)).unwrap();
        }
        let mut user = Self {
            _root: root,
            home,
            env: BTreeMap::new(),
            network: Network::Hosts,
            agent: None,
            checkout: None,
            granted: Vec::new(),
            asks: true,
        };
        user.set("HOME", "~");
        user.set("PATH", "/usr/bin:/bin");
        user
    }

    /// Sets one of the client's variables, with `~` for the home.
    fn set(&mut self, name: &str, value: &str) {
        self.env.insert(name.into(), value.replace('~', self.home.to_str().unwrap()));
    }

    fn at(&self, path: &str) -> PathBuf {
        self.home.join(path)
    }

    fn write(&self, path: &str, text: &str) {
        put(&self.at(path), text.as_bytes(), 0o644);
    }

    fn program(&self, path: &str) {
        put(&self.at(path), b"#!/bin/sh\n", 0o755);
    }

    fn link(&self, path: &str, target: &str) {
        fs::create_dir_all(self.at(path).parent().unwrap()).unwrap();
        symlink(self.at(target), self.at(path)).unwrap();
    }

    fn was_workspace(&self, path: &str) {
        fs::create_dir_all(lasting_dir(&self.at(Self::STATE), &self.at(path))).unwrap();
    }

    fn plan(&self) -> Plan {
        plan(&Input {
            env: &self.env,
            extra_env: &|name| name.starts_with("GRANTED_"),
            homes: std::slice::from_ref(&self.home),
            never_expose: &[self.at(Self::STATE)],
            workspace: &self.at("code/app"),
            checkout: self.checkout.as_deref(),
            state: &self.at(Self::STATE),
            writable: &[self.at("granted")],
            granted: &self.granted,
            home: &self.at(Self::PRIVATE),
            asks: self.asks,
            has_mounts: false,
            read_only_git_dir: None,
            tmp: &self.home.with_file_name("tmp"),
            support: &self.at(Self::SUPPORT),
            network: self.network,
            proxy: (self.network != Network::Open).then(|| "127.0.0.1:3128".parse().unwrap()),
            ssh_agent: self.agent.as_deref(),
            credentials: None,
            packages: None,
            agent_state: Default::default(),
        })
    }

    /// Those of `paths` that the plan makes readable.
    fn readable<'a>(&self, paths: &[&'a str]) -> Vec<&'a str> {
        let read = Vec::from_iter(self.plan().read.iter().map(|path| path.canonicalize().unwrap()));
        let is_readable = |path: &&str| read.iter().any(|dir| self.at(path).canonicalize().unwrap().starts_with(dir));
        paths.iter().copied().filter(is_readable).collect()
    }

    fn install(&self, files: &[File]) {
        for file in files {
            put(&self.at(Self::SUPPORT).join(&file.name), &file.bytes, if file.executable { 0o755 } else { 0o644 });
        }
    }

    /// The plan, with its files in place.
    fn prepared(&self) -> Plan {
        let plan = self.plan();
        self.install(&plan.files);
        prepare(&plan, &[]).unwrap();
        plan
    }

    /// Runs `script` in the workspace, and gives all that it printed.
    fn run(&self, env: &Env, script: &str) -> String {
        let mut bash = Command::new("/bin/bash");
        bash.args(["-c", &format!("exec 2>&1; {script}")]).env_clear().envs(env).current_dir(self.at("code/app"));
        String::from_utf8(bash.output().unwrap().stdout).unwrap()
    }
}

/// Writes through a child process. A descriptor of ours could leak into another test's fork, and make a script busy.
fn put(path: &Path, bytes: &[u8], mode: u32) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let staged = tempfile::NamedTempFile::new().unwrap();
    fs::write(&staged, bytes).unwrap();
    assert!(Command::new("cp").arg(staged.path()).arg(path).status().unwrap().success());
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

/// The text of every support file.
fn support_text(plan: &Plan) -> String {
    plan.files.iter().map(|file| String::from_utf8_lossy(&file.bytes)).collect()
}
