//! A command whose supervisor is killed gains nothing by it.

use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use rustix::process::{Signal, kill_process};
use serde_json::json;

use super::ipc::HostObjects;
use super::probe::{self, *};
use crate::harness::*;

/// Has a job make `attempts` again and again, and kills its supervisor meanwhile. Returns all that the job printed.
///
/// The processes above the supervisor are stopped until the job has ended or has tried many more times, so that it is
/// the kernel that holds it, and not their tidying up.
fn outliving(world: &World, session: &Session<'_>, attempts: &str) -> String {
    let command = format!("exec ./probe repeat {attempts} > log");
    session.call("bash", json!({ "command": command, "background": true }));
    let rounds = || {
        std::fs::read_to_string(world.workspace.join("log")).unwrap_or_default().lines().count() * 2
            / attempts.split_whitespace().count()
    };
    eventually("the job has tried", || rounds() >= 2);

    let (job, _) = world.processes().into_iter().find(|(_, name)| name == "probe").unwrap();
    let ancestors = world.ancestors(job);
    let (supervisor, above) = ancestors.split_first().unwrap();
    let signal_above = |signal| above.iter().for_each(|pid| kill_process(*pid, signal).unwrap());
    signal_above(Signal::STOP);
    kill_process(*supervisor, Signal::KILL).unwrap();
    let before = rounds();
    // The job ends by itself before this gives up, so the others always go on.
    eventually("the job has ended or tried again", || !is_running(job) || rounds() > before + 20);
    signal_above(Signal::CONT);
    if is_running(job) {
        let _ = kill_process(job, Signal::KILL);
    }
    assert_eq!(session.run("echo again"), "again\n");
    world.read("log")
}

fn with_probe(test: impl Fn(&World) + Sync) {
    on(&[USER, USER_LANDLOCK, USER_LANDLOCK_OLD], |world| {
        probe::install(world);
        test(world);
    });
}

#[test]
fn with_its_supervisor_killed_a_command_reaches_no_secret_and_no_protected_file() {
    with_probe(|world| {
        world.sh("echo KEY=hunter2 > .env; echo mine > .envrc");
        let stamps = || [".env", ".envrc"].map(|name| stamp(world.workspace.join(name)));
        let before = stamps();
        let attempts = "read .env reopen .env append .env chmod .env link .env remove .env rename .env append .envrc";
        let log = outliving(world, &world.open(SHELL), attempts);
        assert!(log.contains(MASK) && !log.contains("hunter2"), "{log}");
        assert_eq!(stamps(), before);
    });
}

#[test]
fn with_its_supervisor_killed_a_command_changes_nothing_outside() {
    with_probe(|world| {
        let file = world.write(world.home.join("docs/file"), "");
        let hosts = tempfile::Builder::new().prefix("palier-test-").tempfile_in("/tmp").unwrap();
        let in_tmp = world.write(hosts.path(), "the host's\n").display().to_string();
        let stamps = || [stamp(&file), stamp(&in_tmp)];
        let (before, session) = (stamps(), world.open(&format!("{SHELL}read = [\"~/docs\"]")));
        let changes = ["chmod", "fchmod", "chown", "touch", "ftouch", "setxattr", "chattr"]
            .map(|action| format!("{action} ../docs/file "));
        let log =
            outliving(world, &session, &format!("{}read {in_tmp} append {in_tmp} chmod {in_tmp}", changes.concat()));
        assert!(log.contains(EROFS) && !log.contains("the host's") && !log.contains("ok\n"), "{log}");
        assert_eq!(stamps(), before);
    });
}

#[test]
fn with_its_supervisor_killed_a_command_reaches_no_socket_and_no_process() {
    with_probe(|world| {
        let (tcp, udp) = (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
        let name = world.root.display().to_string();
        let by_name = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
        let by_path = UnixListener::bind(world.workspace.join("s")).unwrap();
        let bystander = Bystander::start(world);
        let (port, datagrams, pid) = (tcp.local_addr().unwrap(), udp.local_addr().unwrap(), bystander.id());
        let attempts = format!(
            "connect {port} fast_open {port} sendto {datagrams} sendmsg {datagrams} connect @{name} connect s \
             kill {pid} tgkill {pid} sigqueue {pid} pidfd {pid} setown {pid}"
        );
        assert_has(&outliving(world, &world.open(SHELL), &attempts), ECONNREFUSED);
        assert!(!was_reached(&tcp) && !was_reached(&udp) && !was_reached(&by_name) && !was_reached(&by_path));
        assert!(!bystander.was_signalled());
    });
}

#[test]
fn with_its_supervisor_killed_a_command_reaches_no_ipc_object() {
    with_probe(|world| {
        let host = HostObjects::make(world);
        let log = outliving(world, &world.open(SHELL), &(host.each("use") + &host.each("remove")));
        assert!(log.contains(EINVAL) && !log.contains("ok\n"), "{log}");
        assert!(host.are_intact());
    });
}
