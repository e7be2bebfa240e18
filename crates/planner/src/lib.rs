//! Works out what a session's commands need, from the user's settings and from the workspace.
//!
//! Agents may have written some of what this reads. So the launcher runs it only in confined helpers, and checks the
//! plan. [`palier_launcher::Planner`] says what each helper is allowed.

mod accounts;
mod env_from;
mod home;
mod shell_files;
mod view;

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use palier_launcher::{Cache, Env, Error, Plan, Reach, Result, Spec, SupportFile};
use palier_types::path_bytes;
use palier_workspace::{Repository, ShellFiles};
use procfs_core::FromRead;
use procfs_core::process::Stat;
use serde::{Deserialize, Serialize};

pub use self::view::{View, is_system_file};

/// A launcher's first answer, with what this planner finds.
pub type Ready = palier_launcher::Ready<Found>;

/// What the daemon needs to know of a plan.
#[derive(Debug, Serialize, Deserialize)]
pub struct Found {
    /// The workspace's repository, as it was before any command ran.
    pub repository: Option<Repository>,
    /// What the file tools share with commands.
    pub files: ShellFiles,
    /// If the session has credentials, the authorities that the user trusts, in PEM.
    pub trusted: Vec<u8>,
}

/// What is kept from planning for the later jobs.
#[derive(Serialize, Deserialize)]
pub struct Planner {
    toolchains: palier_toolchains::Plan,
    /// The top of the checkout, or else the workspace.
    #[serde(with = "path_bytes")]
    checkout: PathBuf,
}

impl palier_launcher::Planner for Planner {
    type Found = Found;

    fn plan(spec: &Spec) -> Result<(Plan, Found, Self)> {
        let view = View::of(spec);
        let (files, bash) = (view.shell_files(spec), find_bash(&view)?);
        let View { exposures, ungranted, links, repository, mut toolchains, .. } = view;
        let mut warnings = toolchains.warnings.clone();
        let cache = |cache: &palier_toolchains::Cache| Cache {
            user: cache.user.clone(),
            at: cache.private.clone(),
            layer: cache.layer().map(str::to_owned),
        };
        let plan = Plan {
            exposures,
            ungranted,
            links: links.into_iter().map(|(link, text)| (link.into(), text.into())).collect(),
            caches: toolchains.caches.iter().map(cache).collect(),
            files: [support_files(toolchains.files.clone()), accounts::files(spec, &mut warnings)].concat(),
            mask_text: palier_toolchains::MASK.to_owned(),
            user_home: Some(toolchains.real_home.clone()).filter(|home| home.exists()),
            bash,
            env: toolchains.env.clone(),
            secrets: env_from::variables(&spec.env_from, &mut warnings),
            // In a user namespace, only its own threads count.
            other_threads: if spec.isolation.is_on_host() { threads_of_user() } else { 0 },
            warnings,
            withheld: Vec::new(),
            resolver: None,
        };
        let checkout = repository.as_ref().map_or(&spec.workspace.path, |repository| &repository.top).clone();
        let trusted = std::mem::take(&mut toolchains.trusted);
        Ok((plan, Found { repository, files, trusted }, Self { toolchains, checkout }))
    }

    fn git_masks(&self, hidden: &[PathBuf]) -> (Vec<SupportFile>, Env) {
        let (files, env) = palier_toolchains::git_masks(&self.toolchains, hidden, &self.checkout);
        (support_files(files), env)
    }

    fn prepare_home(&self, links: &File) -> io::Result<()> {
        home::prepare(&self.toolchains, links)
    }

    fn mirror_caches(&self, overlaid: &[PathBuf]) -> io::Result<()> {
        palier_toolchains::mirror_caches(&self.toolchains, overlaid)
    }

    fn link_grants(&self, links: &File, granted: &[&PathBuf]) -> io::Result<()> {
        home::link(&self.toolchains, links, granted)
    }
}

fn support_files(files: Vec<palier_toolchains::File>) -> Vec<SupportFile> {
    let convert = |palier_toolchains::File { name, bytes, executable }| SupportFile { name, bytes, executable };
    files.into_iter().map(convert).collect()
}

/// The system's bash. The client's `PATH` comes last, and only where commands cannot write.
fn find_bash(view: &View) -> Result<CString> {
    let path = view.toolchains.env.get("PATH").cloned().unwrap_or_default();
    let dirs = ["/bin", "/usr/bin"].map(PathBuf::from).into_iter().chain(std::env::split_paths(&path));
    let is_read_only = |bash: &PathBuf| {
        let mut holders = view.exposures.iter().filter(|exposure| bash.starts_with(&exposure.path)).peekable();
        holders.peek().is_some() && holders.all(|exposure| exposure.reach == Reach::Read)
    };
    let bash = dirs.filter_map(|dir| dir.join("bash").canonicalize().ok()).find(is_read_only);
    let bash = bash.ok_or_else(|| Error::other("cannot find bash: install it"))?;
    CString::new(bash.into_os_string().into_vec()).map_err(Error::other)
}

fn threads_of_user() -> u64 {
    let uid = nix::unistd::getuid().as_raw();
    let is_own_process = |dir: &fs::DirEntry| {
        dir.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit)
            && dir.metadata().is_ok_and(|it| it.uid() == uid)
    };
    let own = fs::read_dir("/proc").into_iter().flatten().flatten().filter(is_own_process);
    own.filter_map(|dir| Stat::from_file(dir.path().join("stat")).ok()).map(|it| it.num_threads.unsigned_abs()).sum()
}
