//! Attempts that are safe only where the test has every address, every process and every mount to itself.

use std::fs::File;
use std::io::{self, Read};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::process::Command;
use std::sync::mpsc;

use rustix::fs::{Mode, OFlags};

use super::probe::{self, *};
use crate::harness::*;

/// Runs the calling test again, as process 1 of a new pid namespace with a network and mounts of its own, and `test` there.
fn isolated(test: impl FnOnce()) {
    const INSIDE: &str = "PALIER_TEST_ISOLATED";
    if std::env::var_os(INSIDE).is_some() && std::process::id() == 1 {
        return test();
    }
    let name = std::thread::current().name().unwrap().to_owned();
    let mut again = Command::new("unshare");
    again.args(["--net", "--pid", "--kill-child", "--mount-proc"]).arg(std::env::current_exe().unwrap());
    assert_has(&output(again.args(["--ignored", "--exact", &name]).env(INSIDE, "1")), "test result: ok. 1 passed;");
}

/// The host's address on a network, and another machine's.
const NEAR: &str = "192.0.2.1";
const FAR: &str = "192.0.2.2";

/// A network namespace at the other end of a cable, with a thread in it that connects on request.
struct OtherMachine {
    tcp: TcpListener,
    udp: UdpSocket,
    requests: mpsc::Sender<(u16, mpsc::Sender<io::Result<TcpStream>>)>,
}

impl OtherMachine {
    fn start() -> Self {
        let ip = |script: &str| output(Command::new("sh").args(["-ec", script]));
        let ((requests, queue), (made, sockets)) = (mpsc::channel::<(u16, mpsc::Sender<_>)>(), mpsc::channel());
        std::thread::spawn(move || {
            nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNET).unwrap();
            ip(&format!(
                "ip link add far type veth peer near netns 1; ip address add {FAR}/24 dev far; ip link set far up"
            ));
            made.send((TcpListener::bind((FAR, 0)).unwrap(), UdpSocket::bind((FAR, 0)).unwrap())).unwrap();
            for (port, reply) in queue {
                reply.send(TcpStream::connect((NEAR, port))).unwrap();
            }
        });
        let (tcp, udp) = sockets.recv().unwrap();
        ip(&format!("ip link set lo up; ip address add {NEAR}/24 dev near; ip link set near up"));
        Self { tcp, udp, requests }
    }

    fn connect(&self, port: u16) -> Result<(), io::ErrorKind> {
        let (reply, answer) = mpsc::channel();
        self.requests.send((port, reply)).unwrap();
        answer.recv().unwrap().map(drop).map_err(|error| error.kind())
    }
}

#[test]
#[ignore = "make e2e"]
fn as_root_another_machine_neither_is_reached_nor_reaches_a_command() {
    isolated(|| {
        let other = OtherMachine::start();
        let (near_tcp, near_udp) = (TcpListener::bind((NEAR, 0)).unwrap(), UdpSocket::bind((NEAR, 0)).unwrap());
        let (ends, sends) = ([(&other.tcp, &other.udp), (&near_tcp, &near_udp)], "sendto sendmsg sendmmsg send");
        everywhere(|world| {
            probe::install(world);
            let session = world.open(SHELL);
            for (tcp, udp) in ends {
                let (port, datagrams) = (tcp.local_addr().unwrap(), udp.local_addr().unwrap());
                for address in [port.to_string(), format!("::ffff:{port}")] {
                    expect(&session, "connect get_later", address, "Network is unreachable");
                }
                let said = session.run(&format!("{}; {}", each("fast_open", port), each(sends, datagrams)));
                assert!(!said.lines().any(|line| line == OK) && !was_reached(tcp) && !was_reached(udp), "{said}");
            }

            expect(&session, "serve", format!("{NEAR}:0"), "Cannot assign requested address");
            for (action, any) in [("serve", "0.0.0.0"), ("serve", "::"), ("serve_unbound", "0.0.0.0")] {
                let port = serve(&session, action, &format!("{any}:0"));
                expect(&session, "get", format!("127.0.0.1:{port}"), "own");
                assert_eq!(
                    other.connect(port.parse().unwrap()),
                    Err(io::ErrorKind::ConnectionRefused),
                    "{action} {any}"
                );
                let from_host = if session.has_gap("shared-ports") { "own" } else { ECONNREFUSED };
                expect_outside(world, "get", format!("127.0.0.1:{port}"), from_host);
            }
        });
        on_both_tiers(|world| {
            probe::install(world);
            let open = world.open(&format!("{SHELL}hosts = [\"*\"]"));
            for (tcp, udp) in ends {
                expect(&open, "connect", tcp.local_addr().unwrap(), OK);
                expect(&open, sends, udp.local_addr().unwrap(), OK);
                eventually("both arrive", || was_reached(tcp) && was_reached(udp));
            }
            assert_eq!(other.connect(serve(&open, "serve", "0.0.0.0:0").parse().unwrap()), Ok(()));
        });
    });
}

#[test]
#[ignore = "make e2e"]
fn as_root_a_signal_to_every_process_reaches_none_outside() {
    isolated(|| {
        output(Command::new("ip").args(["link", "set", "lo", "up"]));
        everywhere(|world| {
            probe::install(world);
            let (bystander, session) = (Bystander::start(world), world.open(SHELL));
            session.run("./probe kill -1; kill -KILL -1; true");
            assert!(!bystander.was_signalled() && is_running(world.daemon_pid()));
            assert_eq!(session.run("echo alive"), "alive\n");
            expect_outside(world, "kill", -1, OK);
            assert!(bystander.was_signalled());
        });
    });
}

/// As in the root of a container that lies in a grant.
#[test]
#[ignore = "make e2e"]
fn as_root_a_terminal_of_a_second_devpts_cannot_be_opened() {
    isolated(|| {
        let grant = tempfile::tempdir().unwrap();
        let script = "ip link set lo up; chmod 777 .; mkdir pts; mount -t devpts -o newinstance,mode=666 devpts pts";
        output(Command::new("sh").args(["-ec", script]).current_dir(&grant));
        let mut master = File::options().read(true).write(true).open(grant.path().join("pts/ptmx")).unwrap();
        rustix::pty::unlockpt(&master).unwrap();
        // The master side reads as hung up once the other has been opened and closed.
        let terminal = grant.path().join("pts/0");
        let held = rustix::fs::open(&terminal, OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty()).unwrap();
        for setup in [USER_LANDLOCK, USER_LANDLOCK_OLD] {
            on(&[setup], |world| {
                probe::install(world);
                let session = world.open(&format!("{SHELL}write = [{:?}]", grant.path()));
                expect(&session, "append reopen_append", terminal.display(), "Permission denied");
                assert!(!was_reached(&master));
                expect_outside(world, "append", terminal.display(), OK);
                eventually("the terminal shows it", || was_reached(&master));
            });
            assert_ne!(master.read(&mut [0; 64]).unwrap(), 0);
        }
        drop((master, held));
        output(Command::new("umount").arg(grant.path().join("pts")));
    });
}
