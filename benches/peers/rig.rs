//! A scratch home with a daemon, and workspaces to measure in.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use palier_api::client::Client;
use palier_api::v1::open_session_request::Profile;
use palier_api::v1::tool_call::Tool;
use palier_api::v1::tool_result::Output;
use palier_api::v1::{self, Status};
use palier_policy::Dirs;
use rustix::process::{Pid, Signal, kill_process};
use tokio::runtime::Runtime;

use crate::Result;
use crate::race::succeed;

pub const SAFE: &str = "safety = \"safe\"";
pub const NEUTRAL: &str = "safety = \"neutral\"\nauto_approve = true";
pub const SHELL: &str = "safety = \"destructive\"\n[tools.bash]\npermission = \"always\"";
/// Changing the workspace's own mode waits until every file in it is stored.
pub const WHOLE_CHECKPOINT: &str = "chmod u+w .";

/// With `.git/config` and `.git/hooks`, these make 20 masks.
const SECRETS: usize = 18;

pub struct Rig {
    pub daemon: Child,
    pub runtime: Runtime,
    pub client: Client,
    pub dirs: Dirs,
    pub env: HashMap<String, String>,
    /// Where `make bench` has installed the peers.
    pub tools: PathBuf,
    pub binary: PathBuf,
    scratch: tempfile::TempDir,
}

impl Rig {
    pub fn new() -> Result<Self> {
        Self::with_binary(std::env::var_os("PALIER_BINARY").unwrap_or(env!("CARGO_BIN_EXE_palier").into()).into())
    }

    pub fn with_binary(binary: PathBuf) -> Result<Self> {
        let tools = PathBuf::from(std::env::var_os("PALIER_TEST_TOOLS").ok_or("run this through `make bench`")?);
        // Not in /tmp, which may be in memory, where a sync costs nothing.
        let scratch = tempfile::tempdir_in(Path::new("/var/tmp").canonicalize()?)?;
        let at = |name: &str| scratch.path().join(name).display().to_string();
        let fixed = [("PATH", "/usr/local/bin:/usr/bin:/bin"), ("SHELL", "/bin/bash"), ("LANG", "C.UTF-8")];
        let mut env: HashMap<_, _> = fixed.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        env.extend([("HOME".to_owned(), at("home")), ("XDG_RUNTIME_DIR".to_owned(), at("run"))]);
        let dirs = Dirs::from_vars(|name| env.get(name).map(Into::into))?;
        fs::create_dir_all(&dirs.config)?;
        let log = fs::File::create(at("daemon.log"))?;
        let daemon = Command::new(&binary).arg("serve").env_clear().envs(&env).stderr(log).spawn()?;
        for _ in 0..60 {
            std::thread::sleep(Duration::from_millis(500));
            if dirs.agent_socket().exists() {
                break;
            }
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let client = runtime.block_on(Client::connect(&dirs))?;
        Ok(Self { daemon, runtime, client, dirs, env, tools, binary, scratch })
    }

    pub fn command(&self, program: impl AsRef<OsStr>, dir: &Path) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.env).current_dir(dir).stdin(Stdio::null());
        command
    }

    pub fn bash(&self, script: &str, dir: &Path) -> Command {
        let mut command = self.command("/bin/bash", dir);
        command.args(["-c", script]);
        command
    }

    pub fn dir(&self, name: &str) -> Result<PathBuf> {
        let dir = self.scratch.path().join(name);
        fs::create_dir_all(&dir)?;
        Ok(dir)
    }

    /// A git repository with the first `files` of the Linux kernel's C sources, a `page.txt` of 4 KiB and secrets.
    pub fn workspace(&self, files: usize) -> Result<PathBuf> {
        // A large one takes a minute to make, so it is kept.
        let dir = if files > 1000 { self.tools.join(format!("workspace-{files}")) } else { self.dir("workspace")? };
        if dir.join(format!(".env.{SECRETS}")).exists() {
            return Ok(dir);
        }
        fs::create_dir_all(&dir)?;
        let script = format!(
            "set -e; cd {source:?}
             find . -name '*.[ch]' -type f | LC_ALL=C sort | head -{files} | xargs cp --parents -t {dir:?}; cd {dir:?}
             for n in $(seq 64); do printf '%063d\\n' $n; done > page.txt
             git init -q; git -c core.bigFileThreshold=1 -c core.compression=1 add -A
             git -c user.name=B -c user.email=b@example.com -c gc.auto=0 commit -qm Import
             for n in $(seq {SECRETS}); do echo KEY=value > .env.$n; done; sync; sleep 1; git status",
            source = self.tools.join("linux-source"),
        );
        succeed(&mut self.bash(&script, &dir)).map(|_| dir)
    }

    pub fn open(&self, profile: &str, workspace: &Path) -> Result<String> {
        self.open_with(profile, workspace, self.env.clone())
    }

    pub fn open_with(&self, profile: &str, workspace: &Path, environment: HashMap<String, String>) -> Result<String> {
        let (profile, workspace) = (Some(Profile::ProfileToml(profile.to_owned())), workspace.display().to_string());
        let request = v1::OpenSessionRequest { profile, workspace, environment, ..Default::default() };
        let opened = self.runtime.block_on(self.client.clone().agent.open_session(request))?;
        Ok(opened.into_inner().session.ok_or("no session")?.id)
    }

    /// A session on the tier that has no namespaces.
    pub fn open_bare(&self, profile: &str, workspace: &Path, environment: HashMap<String, String>) -> Result<String> {
        fs::write(self.dirs.config_file(), "tier = \"landlock\"")?;
        let session = self.open_with(profile, workspace, environment);
        fs::remove_file(self.dirs.config_file())?;
        session
    }

    pub fn close(&self, session_id: String) -> Result {
        self.runtime.block_on(self.client.clone().agent.close_session(v1::CloseSessionRequest { session_id }))?;
        Ok(())
    }

    /// Makes a call, which must succeed.
    pub fn call(&self, session: &str, tool: Tool) -> Result<Output> {
        let result = self.runtime.block_on(self.client.clone().invoke(session, tool))?;
        match (result.status(), result.output) {
            (_, Some(Output::Bash(ran))) if ran.exit_code != Some(0) => Err(ran.stderr.into()),
            (Status::Ok, Some(output)) => Ok(output),
            _ => Err(result.message.into()),
        }
    }

    pub fn run(&self, session: &str, command: &str) -> Result {
        let bash = v1::BashArgs { command: command.to_owned(), timeout_seconds: Some(3600), ..Default::default() };
        self.call(session, Tool::Bash(bash)).map(drop)
    }

    /// Bubblewrap as the sandboxes that are built on it use it: new namespaces, a read-only system, the workspace.
    pub fn bubblewrap(&self, workspace: &Path, program: &[&str]) -> Command {
        let mut command = self.command("bwrap", workspace);
        command.args("--unshare-all --die-with-parent --new-session --ro-bind / / --dev /dev --proc /proc".split(' '));
        command.args(["--tmpfs", "/tmp", "--bind"]).args([workspace, workspace]).args(program);
        command
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        let _ = kill_process(Pid::from_child(&self.daemon), Signal::TERM);
        let _ = self.daemon.wait();
    }
}
