//! The launcher calls the planner and the monitor only where they are confined, and does not take a plan on trust.
//!
//! It has no test harness, since a launcher can be forked only from a process with one thread.

use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use palier_channel::Channel;
use palier_launcher::*;
use palier_sandbox::process::SingleThreaded;
use palier_sandbox::{Abi, Isolation, Network};
use serde::{Deserialize, Serialize};

/// Stands in for the planner, and tries what each job must not be able to do.
#[derive(Serialize, Deserialize)]
struct Trespasser {
    top: PathBuf,
}

/// Whether the caller can read outside, write outside, write the workspace and write the commands' home.
fn abilities(top: &Path) -> [bool; 4] {
    let writes = |name| fs::write(top.join(name), "").is_ok();
    let reads = File::open(top.join("outside/file")).map(std::mem::forget).is_ok();
    [reads, writes("outside/new"), writes("workspace/new"), writes("state/lasting/private/new")]
}

impl Planner for Trespasser {
    /// Its abilities, whether it can make a socket, and how many sockets it has.
    type Found = ([bool; 4], bool, usize);

    fn plan(spec: &Spec) -> Result<(Plan, Self::Found, Self)> {
        let top = spec.workspace.path.parent().unwrap().to_owned();
        let descriptors = (3..1024).flat_map(|number| fs::read_link(format!("/proc/self/fd/{number}")));
        let sockets = descriptors.filter(|target| target.to_string_lossy().starts_with("socket:")).count();
        let found = (abilities(&top), TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).is_ok(), sockets);
        Ok((plan_for(spec), found, Self { top }))
    }

    fn git_masks(&self, _: &[PathBuf]) -> (Vec<SupportFile>, Env) {
        (Vec::new(), Env::from([(format!("{:?}", abilities(&self.top)), "".into())]))
    }

    fn prepare_home(&self, _: &File) -> io::Result<()> {
        (abilities(&self.top) == [false, false, false, true]).then_some(()).ok_or(io::ErrorKind::Other.into())
    }

    fn mirror_caches(&self, _: &[PathBuf]) -> io::Result<()> {
        Err(io::Error::other("there are no caches"))
    }

    fn link_grants(&self, _: &File, _: &[&PathBuf]) -> io::Result<()> {
        Err(io::Error::other("there are no grants"))
    }
}

/// A plan with nothing added, unless the client's variables name a path to write or a file to provide.
fn plan_for(spec: &Spec) -> Plan {
    let extra = spec.client_env.get("write").map(|path| Exposure { path: path.into(), reach: Reach::Write });
    let mut exposures = Vec::from_iter(spec.provided().into_iter().chain(extra));
    exposures.sort();
    let file = |name: &String| SupportFile { name: name.into(), bytes: Vec::new(), executable: false };
    Plan { exposures, files: spec.client_env.get("file").map(file).into_iter().collect(), ..Plan::default() }
}

/// Stands in for a monitor that has no supervisor.
fn monitor(confined: Confined<'_>, _: &SingleThreaded, daemon: &Channel, _: Exec<'_>) -> Result<()> {
    let abilities = abilities(confined.spec.workspace.path.parent().unwrap());
    Ok(daemon.send(&Ok::<_, String>((abilities, Vec::from_iter(confined.git_env.into_keys()))))?)
}

fn spec_in(top: &Path, isolation: Isolation) -> Spec {
    let state = top.join("state");
    let tmp = if isolation == Isolation::Namespaces { "/tmp".into() } else { top.join("tmp") };
    Spec {
        abi: Abi::detect().unwrap(),
        isolation,
        network: Network::Closed,
        workspace: Exposure { path: top.join("workspace"), reach: Reach::Write },
        spelling: top.join("workspace"),
        grants: Vec::new(),
        grant_spellings: Vec::new(),
        client_env: Default::default(),
        granted_env: Vec::new(),
        has_hosts: false,
        has_mirrors: false,
        credentials: None,
        wrapped: None,
        asks: false,
        env_from: Vec::new(),
        account: Default::default(),
        homes: vec![top.join("users/ann")],
        own_dirs: vec![state.clone()],
        git_dir: Some(top.join("git")),
        trusted_git_dirs: Vec::new(),
        git_spellings: Vec::new(),
        places: Places {
            lasting: state.join("lasting"),
            home_holder: state.join("lasting"),
            session: state.join("sessions/one"),
            state,
            tmp,
            shm: None,
        },
        limits: Limits { memory: 1 << 30, memory_chosen: false, processes: 100, cpu_seconds: None, tmp: 1 << 20 },
        cgroup: None,
    }
}

type Started = std::result::Result<Ready<<Trespasser as Planner>::Found>, Unready>;

/// Forks a launcher, and runs `test` with its socket and its first answer.
fn with_launcher(spec: &Spec, test: impl FnOnce(&Channel, Started)) {
    let (ours, theirs) = Channel::pair().unwrap();
    let launch = || drop(serve::<Trespasser>(theirs.as_fd().try_clone_to_owned().unwrap().into(), spec, monitor));
    let launcher = SingleThreaded::check().unwrap().spawn(&[theirs.as_fd()], launch).unwrap();
    drop(theirs);
    test(&ours, ours.receive().unwrap().unwrap());
    drop(ours);
    nix::sys::wait::waitpid(launcher, None).unwrap();
    assert!(!spec.places.session.exists());
}

fn each_job_is_confined(spec: &Spec, top: &Path) {
    with_launcher(spec, |launcher, started| {
        let ready = started.unwrap();
        assert_eq!(ready.found, ([true, false, false, false], false, 1), "the planner");
        assert_eq!(ready.warnings, [""; 0], "the helper in the home");

        let (ours, theirs) = Channel::pair().unwrap();
        let masks = Masks { hidden: vec![top.join("workspace/.env")], ..Masks::default() };
        let request = Request::Monitor(Preparation { masks, ..Preparation::default() }.into());
        launcher.send_with(&request, &[theirs.as_fd()]).unwrap();
        drop(theirs);
        let answer: std::result::Result<([bool; 4], Vec<String>), String> = ours.receive().unwrap().unwrap();
        let (monitor, git_masks) = answer.unwrap();
        assert_eq!(monitor, [false, false, true, true], "the monitor");
        let has_masks = spec.isolation == Isolation::Namespaces;
        assert_eq!(git_masks, Vec::from_iter(has_masks.then(|| format!("{:?}", [false; 4]))), "the helper for git");
    });
    assert!(!top.join("outside/new").exists());
    assert_eq!(abilities(top), [true; 4], "unconfined");
    fs::remove_file(top.join("outside/new")).unwrap();
}

fn a_plan_that_oversteps_opens_no_session(spec: &Spec, top: &Path) {
    let outside = |name| top.join(name).to_str().unwrap().to_owned();
    for (name, value, why) in [
        ("write", outside("outside"), "which it may not"),
        ("file", outside("outside/new"), "is not in the support directory"),
        ("file", "../../../../outside/new".to_owned(), "is not in the support directory"),
    ] {
        with_launcher(&Spec { client_env: [(name.to_owned(), value)].into(), ..spec.clone() }, |_, started| {
            assert!(matches!(&started, Err(Unready::Failed(said)) if said.contains(why)), "{started:?}");
        });
        assert!(!top.join("outside/new").exists());
    }
}

fn a_plan_may_add_only_harmless_reads(spec: &Spec, top: &Path) {
    let passes = |change: &dyn Fn(&mut Plan)| {
        let mut plan = plan_for(spec);
        change(&mut plan);
        plan.check(spec).is_ok()
    };
    for (name, reach, is_allowed) in [
        ("users/ann/.rustup", Reach::Read, true),
        ("git", Reach::Write, true),
        ("users/ann/.rustup", Reach::Write, false),
        ("outside/socket", Reach::Socket, false),
        ("users/ann", Reach::Read, false),
        ("users", Reach::Read, false),
        ("outside/../users/ann", Reach::Read, false),
        ("state/undo.db", Reach::Read, false),
        ("/", Reach::Read, false),
    ] {
        let exposure = Exposure { path: top.join(name), reach };
        assert_eq!(passes(&|plan| plan.exposures.push(exposure.clone())), is_allowed, "{exposure:?}");
        assert_eq!(passes(&|plan| plan.ungranted.push(exposure.clone())), is_allowed, "{exposure:?} in a preview");
    }
    for (user, layer, is_allowed) in
        [("users/ann/.npm", "npm", true), ("users/ann", "npm", false), ("git", "../x", false)]
    {
        let cache = Cache { user: top.join(user), at: spec.places.home(), layer: Some(layer.to_owned()) };
        assert_eq!(passes(&|plan| plan.caches.push(cache.clone())), is_allowed, "{cache:?}");
    }
}

fn main() {
    for isolation in [Isolation::Namespaces, Isolation::LandlockOnly] {
        for test in [each_job_is_confined, a_plan_that_oversteps_opens_no_session, a_plan_may_add_only_harmless_reads] {
            let scratch = tempfile::tempdir().unwrap();
            let top = scratch.path().canonicalize().unwrap();
            ["workspace", "outside"].iter().for_each(|dir| fs::create_dir(top.join(dir)).unwrap());
            fs::write(top.join("outside/file"), "").unwrap();
            test(&spec_in(&top, isolation), &top);
        }
        println!("test confinement with {isolation:?} ... ok");
    }
}
