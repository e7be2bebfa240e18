//! What Palier adds to a call, as ratios to a baseline that is measured in turn with it. Run it with `make bench`.

use std::collections::HashMap;
use std::error::Error;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use palier_api::client::Client;
use palier_api::v1::open_session_request::Profile;
use palier_api::v1::tool_call::Tool;
use palier_api::v1::{self, Status};
use palier_policy::Dirs;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const PROFILE: &str = "safety = \"destructive\"\n[tools.bash]\npermission = \"always\"";
const ROUNDS: usize = 500;
/// With `.git/config` and `.git/hooks`, these make 20 masks.
const SECRETS: usize = 18;

struct Daemon(Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = rustix::process::kill_process(rustix::process::Pid::from_child(&self.0), rustix::process::Signal::TERM);
        let _ = self.0.wait();
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let root = scratch.path().canonicalize()?;
    let env = [
        ("HOME", root.join("home")),
        ("XDG_RUNTIME_DIR", root.join("run")),
        ("PATH", "/usr/bin:/bin".into()),
        ("SHELL", "/bin/bash".into()),
        ("LANG", "C.UTF-8".into()),
    ];
    let env: HashMap<_, _> = env.iter().map(|(name, path)| (name.to_string(), path.display().to_string())).collect();
    let dirs = Dirs::from_vars(|name| env.get(name).map(Into::into))?;
    fs::create_dir_all(&dirs.config)?;
    let log = fs::File::create(root.join("daemon.log"))?;
    let _daemon =
        Daemon(Command::new(env!("CARGO_BIN_EXE_palier")).arg("serve").env_clear().envs(&env).stderr(log).spawn()?);
    thread::sleep(Duration::from_millis(500));
    let mut client = Client::connect(&dirs).await?;

    println!("{:<52} {:>9} {:>9} {:>9} {:>6}", "bash running `true`", "median", "p99", "plain", "ratio");
    for files in [100, 50_000] {
        let workspace = root.join(files.to_string());
        populate(&workspace, files)?;
        for tier in ["namespaces", "landlock"] {
            fs::write(dirs.config_file(), format!("tier = {tier:?}"))?;
            let request = v1::OpenSessionRequest {
                profile: Some(Profile::ProfileToml(PROFILE.to_owned())),
                workspace: workspace.display().to_string(),
                environment: env.clone(),
                ..Default::default()
            };
            let session_id = client.agent.open_session(request).await?.into_inner().session.ok_or("no session")?.id;
            for (pace, pause) in [("5 ms apart", Duration::from_millis(5)), ("back to back", Duration::ZERO)] {
                let (confined, plain) = measure(&mut client, &session_id, &env, pause).await?;
                let (median, p99, plain) =
                    (percentile(&confined, 50), percentile(&confined, 99), percentile(&plain, 50));
                let name = format!("{tier}, {files} files, {pace}");
                println!("{name:<52} {median:>6.0} µs {p99:>6.0} µs {plain:>6.0} µs {:>6.2}", median / plain);
            }
            client.agent.close_session(v1::CloseSessionRequest { session_id }).await?;
        }
    }
    Ok(())
}

fn populate(workspace: &Path, files: usize) -> Result<()> {
    for number in 0..files {
        let dir = workspace.join(format!("src/{}", number / 25));
        fs::create_dir_all(&dir)?;
        fs::write(dir.join(format!("{number}.rs")), "fn main() {}\n")?;
    }
    for number in 0..SECRETS {
        fs::write(workspace.join(format!(".env.{number}")), "KEY=value\n")?;
    }
    Command::new("git")
        .args(["init", "-q"])
        .arg(workspace)
        .status()?
        .success()
        .then_some(())
        .ok_or("git init failed".into())
}

/// Sorted times in microseconds, through Palier and without it. They alternate in blocks, so that drift hits both,
/// and so that the work which Palier does between two calls is not hidden behind a plain spawn.
async fn measure(
    client: &mut Client,
    session: &str,
    env: &HashMap<String, String>,
    pause: Duration,
) -> Result<(Vec<f64>, Vec<f64>)> {
    const BLOCK: usize = 50;
    let call = Tool::Bash(v1::BashArgs { command: "true".to_owned(), ..Default::default() });
    let (mut confined, mut plain) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS / BLOCK {
        for _ in 0..BLOCK {
            thread::sleep(pause);
            let start = Instant::now();
            let result = client.invoke(session, call.clone()).await?;
            confined.push(start.elapsed().as_secs_f64() * 1e6);
            if result.status() != Status::Ok {
                return Err(result.message.into());
            }
        }
        thread::sleep(Duration::from_millis(20));
        for _ in 0..BLOCK {
            thread::sleep(pause);
            let start = Instant::now();
            Command::new("/bin/bash").args(["-c", "true"]).env_clear().envs(env).stdin(Stdio::null()).output()?;
            plain.push(start.elapsed().as_secs_f64() * 1e6);
        }
    }
    confined.sort_by(f64::total_cmp);
    plain.sort_by(f64::total_cmp);
    Ok((confined, plain))
}

fn percentile(sorted: &[f64], percent: usize) -> f64 {
    sorted[sorted.len() * percent / 100]
}
