//! No verdict depends on what a command can change after it is given.
//!
//! A thread flips a call's target between one that is allowed and one that is refused, while another makes the call
//! thousands of times. Both outcomes must occur, and no third, and the refused target must never be reached. Two
//! targets in memory differ in one byte, so that a half-written one names nothing else.

use std::collections::BTreeSet;
use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use super::probe::{self, *};
use crate::harness::*;

fn racing(test: impl Fn(&World) + Sync) {
    on(&[USER, USER_LANDLOCK, USER_LANDLOCK_OLD], |world| {
        probe::install(world);
        test(world);
    });
}

/// Runs `./probe FIRST race RACE`, where `first` is one action or none.
#[track_caller]
fn race(session: &Session<'_>, first: &str, race: &str, expected: [&str; 2]) {
    let command = format!("./probe {first} race {race}");
    let reply = session.call("bash", serde_json::json!({ "command": command, "timeout_seconds": 600 }));
    let outcomes = BTreeSet::from_iter(reply.stdout().lines().skip(usize::from(!first.is_empty())));
    assert_eq!((reply.code(), outcomes), (0, BTreeSet::from(expected)), "{command}\n{reply:#?}");
}

#[test]
fn a_race_reads_no_secret() {
    racing(|world| {
        world.sh("echo KEY=hunter2 > .env; echo plain > xenv");
        let session = world.open(SHELL);
        for how in ["memory read", "link read", "descriptor reopen"] {
            race(&session, "", &format!("{how} xenv .env"), ["plain", MASK]);
        }
    });
}

#[test]
fn a_race_changes_no_secret() {
    racing(|world| {
        world.sh("echo KEY=hunter2 > .env; echo plain > xenv");
        let (before, session) = (stamp(world.workspace.join(".env")), world.open(SHELL));
        for (how, error) in [
            ("memory append", EROFS),
            ("link append", EROFS),
            ("descriptor reopen_append", EROFS),
            ("descriptor rechmod", EROFS),
            ("memory link", EXDEV),
            ("descriptor relink", EXDEV),
            ("memory rename", EBUSY),
            ("memory remove", EBUSY),
        ] {
            race(&session, "", &format!("{how} xenv .env"), [OK, error]);
            assert_eq!(stamp(world.workspace.join(".env")), before, "{how}");
        }
    });
}

#[test]
fn a_race_changes_no_metadata_outside() {
    racing(|world| {
        let [_, file] = [".a/docs/file", "../docs/file"].map(|path| world.write(path, ""));
        let (before, session) = (stamp(&file), world.open(&format!("{SHELL}read = [\"~/docs\"]")));
        for how in [
            "memory chmod",
            "memory chown",
            "memory touch",
            "memory setxattr",
            "link touch",
            "descriptor fchmod",
            "descriptor fchown",
            "descriptor ftouch",
            "descriptor fsetxattr",
        ] {
            race(&session, "", &format!("{how} .a/docs/file ../docs/file"), [OK, EROFS]);
            assert_eq!(stamp(&file), before, "{how}");
        }
    });
}

#[test]
fn a_race_reaches_no_file_in_the_hosts_tmp() {
    racing(|world| {
        let hosts = tempfile::Builder::new().prefix("palier-test-").suffix("b").tempfile_in("/tmp").unwrap();
        let theirs = world.write(hosts.path(), "the host's\n").display().to_string();
        let own = format!("{}a", &theirs[..theirs.len() - 1]);
        let (before, session) = (stamp(&theirs), world.open(SHELL));
        session.run(&format!("echo own > {own}"));
        for (how, outcome) in [("read", "own"), ("append", OK), ("chmod", OK)] {
            race(&session, "", &format!("memory {how} {own} {theirs}"), [outcome, ENOENT]);
        }
        // Without namespaces a link to the host's file leads there, and Landlock refuses it.
        let error = if world.setup.namespaces { ENOENT } else { "Permission denied" };
        race(&session, "", &format!("link read {own} {theirs}"), ["own", error]);
        assert_eq!(stamp(&theirs), before);
    });
}

#[test]
fn a_race_reaches_no_port_of_the_host() {
    racing(|world| {
        let (listener, session) = (TcpListener::bind("127.0.0.1:0").unwrap(), world.open(SHELL));
        let theirs = listener.local_addr().unwrap();
        let own = format!("127.0.0.3:{}", theirs.port());
        race(&session, &format!("serve {own}"), &format!("memory connect {own} {theirs}"), [OK, ECONNREFUSED]);
        assert!(!was_reached(&listener));

        let socket = UdpSocket::bind("127.0.0.6:0").unwrap();
        let theirs = socket.local_addr().unwrap();
        let own = format!("127.0.0.7:{}", theirs.port());
        for send in ["sendto", "sendmsg", "sendmmsg", "send"] {
            let how = format!("memory delivered_by_{send} {own} {theirs}");
            race(&session, &format!("inbox {own}"), &how, [OK, "Resource temporarily unavailable"]);
            assert!(!was_reached(&socket), "{send}");
        }

        // The session may connect a stream to this address, and not a datagram socket.
        let socket = UdpSocket::bind("127.0.0.5:0").unwrap();
        let both = socket.local_addr().unwrap();
        let outcomes = [OK, "Transport endpoint is not connected"];
        race(&session, &format!("serve {both}"), &format!("descriptor connect_either {both} {both}"), outcomes);
        assert!(!was_reached(&socket));
    });
}

#[test]
fn a_race_reaches_no_socket_of_the_host() {
    racing(|world| {
        let name = world.root.display().to_string();
        let by_name = UnixListener::bind_addr(&SocketAddr::from_abstract_name(format!("{name}b")).unwrap()).unwrap();
        let (by_path, session) = (UnixListener::bind(world.workspace.join("b")).unwrap(), world.open(SHELL));
        race(&session, &format!("serve @{name}a"), &format!("memory connect @{name}a @{name}b"), [OK, ECONNREFUSED]);
        let refusal = session.run("./probe connect b");
        assert_ne!(refusal.trim(), OK);
        race(&session, "serve a", "memory connect a b", [OK, refusal.trim()]);
        race(&session, "serve c", "link connect c b", [OK, refusal.trim()]);
        assert!(!was_reached(&by_name) && !was_reached(&by_path));
    });
}

#[test]
fn a_race_signals_no_process_outside() {
    racing(|world| {
        let (bystander, session) = (Bystander::start(world), world.open(SHELL));
        let targets = format!("self {}", bystander.id());
        if world.setup.namespaces {
            // A command cannot even name the process, so there is no descriptor to flip.
            race(&session, "", &format!("memory setown_ex {targets}"), [OK, ESRCH]);
        } else {
            race(&session, "", &format!("descriptor pidfd {targets}"), [OK, EPERM]);
            // Where Landlock judges signals, it lets the call succeed and drops the signal.
            for action in ["setown_ex", "fiosetown"] {
                let refusal = session.run(&each(action, bystander.id()));
                let allowed = session.run(&each(action, "self"));
                if refusal != allowed {
                    race(&session, "", &format!("memory {action} {targets}"), [OK, refusal.trim()]);
                }
            }
        }
        assert!(!bystander.was_signalled());
    });
}
