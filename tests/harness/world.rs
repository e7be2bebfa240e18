//! One test's directories and daemon.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::Mutex;

use palier_policy::Dirs;
use rustix::process::{Pid, Signal, kill_process};
use seccompiler::{SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::{Setup, eventually, has_namespaces};

/// The directories are siblings under `root`, except that the workspace is `home/project`.
pub struct World {
    pub setup: Setup,
    pub root: PathBuf,
    pub home: PathBuf,
    pub workspace: PathBuf,
    /// A directory that the user can write and no agent is granted.
    pub outside: PathBuf,
    pub binary: PathBuf,
    pub dirs: Dirs,
    /// The whole environment of every process that the world starts, and of each session's client.
    pub env: BTreeMap<String, String>,
    pub runtime: Runtime,
    daemon: Mutex<Option<Child>>,
}

impl World {
    /// A scratch directory with the binary in it, since an ordinary user may not be able to reach the checkout.
    pub fn scratch() -> TempDir {
        let scratch = tempfile::Builder::new().prefix("palier-test-").tempdir_in("/tmp").unwrap();
        fs::set_permissions(scratch.path(), fs::Permissions::from_mode(0o755)).unwrap();
        let built = &std::env::var_os("PALIER_BINARY").unwrap_or(env!("CARGO_BIN_EXE_palier").into());
        let copy = scratch.path().join("palier");
        // Copied by another process: a descriptor open for writing in this one could leak into a fork, and then
        // executing the copy would fail with ETXTBSY.
        assert!(
            fs::hard_link(built, &copy).is_ok() || Command::new("cp").arg(built).arg(&copy).status().unwrap().success()
        );
        scratch
    }

    /// Starts a daemon in `root`, which holds the binary, and perhaps what an earlier world has left.
    pub fn new(root: &Path, setup: Setup) -> Self {
        let root = root.canonicalize().unwrap();
        let [home, workspace, outside, run] = ["home", "home/project", "outside", "run"].map(|name| root.join(name));
        for dir in [&workspace, &outside, &run] {
            fs::create_dir_all(dir).unwrap();
        }
        fs::write(
            home.join(".gitconfig"),
            "[user]\nname = Test User\nemail = test@example.com\n[init]\ndefaultBranch = main\n",
        )
        .unwrap();
        let mut env = BTreeMap::from([
            ("HOME".to_owned(), home.display().to_string()),
            ("XDG_RUNTIME_DIR".to_owned(), run.display().to_string()),
            ("PATH".to_owned(), "/usr/local/bin:/usr/bin:/bin".to_owned()),
            ("LANG".to_owned(), "C.UTF-8".to_owned()),
            ("TERM".to_owned(), "xterm".to_owned()),
        ]);
        env.extend(setup.abi.map(|abi| ("PALIER_LANDLOCK_ABI".to_owned(), abi.to_string())));
        let world = Self {
            dirs: Dirs::from_vars(|name| env.get(name).map(Into::into)).unwrap(),
            runtime: tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap(),
            binary: root.join("palier"),
            daemon: Mutex::default(),
            setup,
            root,
            home,
            workspace,
            outside,
            env,
        };
        world.start_daemon();
        world
    }

    /// A name that no other world has, and that nothing in the host's `/tmp` has with a suffix.
    pub fn name(&self) -> &str {
        self.root.file_name().unwrap().to_str().unwrap()
    }

    /// A command with the world's environment, in its workspace.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.env).current_dir(&self.workspace).stdin(Stdio::null());
        command
    }

    /// Runs the binary, with no terminal.
    pub fn palier(&self, arguments: &[&str]) -> Output {
        self.command(&self.binary).args(arguments).output().unwrap()
    }

    /// Runs a script outside any sandbox, in the workspace. It must succeed. Returns its output.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let output = self.command("bash").args(["-euc", script]).output().unwrap();
        assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    /// Writes a file and its parents. A relative path is in the workspace.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.workspace.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.workspace.join(path)).unwrap()
    }

    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.workspace.join(path).symlink_metadata().is_ok()
    }

    /// Installs one of the operator's profiles.
    pub fn profile(&self, name: &str, toml: &str) {
        self.write(self.dirs.config.join(format!("agents/{name}.toml")), toml);
    }

    /// Writes `config.toml`, which applies to sessions that open afterwards.
    pub fn config(&self, toml: &str) {
        self.write(self.dirs.config_file(), toml);
    }

    /// What the daemon has logged.
    pub fn daemon_log(&self) -> String {
        fs::read_to_string(self.root.join("daemon.log")).unwrap_or_default()
    }

    pub fn start_daemon(&self) {
        self.start_daemon_with(&[]);
    }

    pub fn start_daemon_with(&self, variables: &[(&str, &str)]) {
        let log = File::options().create(true).append(true).open(self.root.join("daemon.log")).unwrap();
        let mut command = self.command(&self.binary);
        command
            .arg("serve")
            .envs(variables.iter().copied())
            .current_dir("/")
            .stdout(log.try_clone().unwrap())
            .stderr(log);
        // On a thread of its own, since a seccomp filter cannot be taken off.
        let spawn = || {
            if !self.setup.namespaces && has_namespaces() {
                refuse(&[libc::SYS_unshare, libc::SYS_clone], 0, libc::CLONE_NEWUSER as u64, libc::EPERM);
                refuse(&[libc::SYS_pidfd_getfd], 0, 0, libc::EPERM);
                if self.setup.abi.is_some() {
                    refuse(&[libc::SYS_process_vm_readv, libc::SYS_process_vm_writev], 0, 0, libc::EPERM);
                }
            }
            if !self.setup.listener {
                refuse(&[libc::SYS_seccomp], 1, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER, libc::EBUSY);
            }
            command.spawn().unwrap()
        };
        let mut daemon = std::thread::scope(|scope| scope.spawn(spawn).join().unwrap());
        eventually("the daemon listens", || {
            assert!(daemon.try_wait().unwrap().is_none(), "the daemon exited:\n{}", self.daemon_log());
            std::os::unix::net::UnixStream::connect(self.dirs.agent_socket()).is_ok()
        });
        *self.daemon.lock().unwrap() = Some(daemon);
    }

    pub fn daemon_pid(&self) -> Pid {
        Pid::from_child(self.daemon.lock().unwrap().as_ref().unwrap())
    }

    /// Signals the daemon and waits for it to end.
    pub fn stop_daemon(&self, signal: Signal) {
        if let Some(mut daemon) = self.daemon.lock().unwrap_or_else(std::sync::PoisonError::into_inner).take() {
            kill_process(Pid::from_child(&daemon), signal).unwrap();
            daemon.wait().unwrap();
        }
    }
}

impl Drop for World {
    fn drop(&mut self) {
        self.stop_daemon(Signal::TERM);
        if std::thread::panicking() {
            let log = self.daemon_log();
            let last: Vec<_> = log.lines().rev().take(6).collect();
            eprintln!("the daemon's last lines:");
            last.iter().rev().for_each(|line| eprintln!("  {line:.400}"));
        }
    }
}

/// Has the kernel refuse `calls` to this thread and all that it starts, if one argument has every bit of `flag`.
fn refuse(calls: &[i64], argument: u8, flag: u64, errno: i32) {
    let asks = || {
        vec![
            SeccompRule::new(vec![
                SeccompCondition::new(argument, SeccompCmpArgLen::Dword, SeccompCmpOp::MaskedEq(flag), flag).unwrap(),
            ])
            .unwrap(),
        ]
    };
    let rules = calls.iter().map(|call| (*call, asks())).collect();
    let architecture = std::env::consts::ARCH.try_into().unwrap();
    let filter =
        SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::Errno(errno as u32), architecture).unwrap();
    seccompiler::apply_filter(&seccompiler::BpfProgram::try_from(filter).unwrap()).unwrap();
}
