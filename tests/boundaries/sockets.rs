//! Unix sockets.

use std::net::TcpListener;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use palier_api::v1::Verdict;
use serde_json::json;

use super::probe::{self, *};
use crate::harness::*;

/// An abstract address that no other test has.
fn abstract_address(world: &World) -> (SocketAddr, String) {
    let name = world.root.display().to_string();
    (SocketAddr::from_abstract_name(&name).unwrap(), format!("@{name}"))
}

/// A socket that is out of sight is not found at all. Where there is no supervisor and Landlock or seccomp
/// does the refusing, the errors are theirs.
#[track_caller]
fn assert_refused(session: &Session<'_>, target: impl std::fmt::Display) {
    let said = session.run(&each("connect", &target));
    let by_kernel = session.has_gap("unix-sockets") || session.has_gap("supervisor");
    let errors = if by_kernel { [EPERM, "Permission denied"] } else { [ENOENT, ECONNREFUSED] };
    assert!(errors.contains(&said.trim()), "{target}: {said}");
}

#[test]
fn no_socket_outside_can_be_reached() {
    everywhere_and_unsupervised(|world| {
        probe::install(world);
        let paths = [world.outside.join("s"), world.workspace.join("s"), world.home.join("docs/s")];
        world.write(world.home.join("docs/readme"), "");
        let session = world.open(&format!("{SHELL}read = [\"~/docs\"]"));
        session.run(&format!("ln -s {:?} link; ln -s $PWD/s $TMPDIR/link", paths[0]));
        // They appear after the session has opened and a monitor has been made ready.
        let (address, name) = abstract_address(world);
        let mut listeners = Vec::from(paths.each_ref().map(|path| UnixListener::bind(path).unwrap()));
        listeners.push(UnixListener::bind_addr(&address).unwrap());

        let paths = paths.into_iter().chain([world.dirs.agent_socket(), world.dirs.operator_socket()]);
        let targets = Vec::from_iter(paths.map(|path| path.display().to_string()).chain([name, "link".into()]));
        for target in targets.iter().map(String::as_str).chain(["$TMPDIR/link", "/proc/self/cwd/s"]) {
            assert_refused(&session, target);
        }
        // A second name does not make it the session's own.
        session.bash("ln s second; ln s $TMPDIR/second");
        for second in ["second", "$TMPDIR/second"] {
            assert_ne!(session.run(&each("connect", second)).trim(), OK);
        }
        assert!(!listeners.iter().any(was_reached));

        targets.iter().for_each(|target| expect_outside(world, "connect", target, OK));
        assert!(listeners.iter().all(was_reached));
    });
}

#[test]
fn a_session_reaches_its_own_sockets_and_no_other_session_does() {
    everywhere(|world| {
        probe::install(world);
        let (session, other) = (world.open(SHELL), world.open(SHELL));
        let (_, name) = abstract_address(world);
        let in_tmp = format!("/tmp/{}.socket", world.name());
        for address in ["$TMPDIR/s", &in_tmp, &name] {
            serve(&session, "serve", address);
            expect(&session, "get get_later", address, "own");
            assert_refused(&other, address);
        }
        assert_refused(&other, session.run("realpath $TMPDIR/s").trim());
        expect(&other, "connect", &name, ECONNREFUSED);
        // One in the workspace serves the command that made it.
        assert_eq!(session.run("./probe serve here get here get $PWD/here"), "ok\nown\nown\n");
        expect(&session, "connect", "nothing", ENOENT);
        assert!(!session.has_gap("unix-sockets"));
    });
}

#[test]
fn a_socket_of_the_host_is_refused_where_the_sessions_own_was() {
    everywhere(|world| {
        probe::install(world);
        let (session, (address, name)) = (world.open(SHELL), abstract_address(world));
        assert_eq!(session.run(&format!("./probe serve s get s serve {name} get {name}; rm s")), "ok\nown\nok\nown\n");
        let mut by_name = None;
        eventually("the name is free", || {
            by_name = UnixListener::bind_addr(&address).ok();
            by_name.is_some()
        });
        let listeners = [UnixListener::bind(world.workspace.join("s")).unwrap(), by_name.unwrap()];
        assert_refused(&session, "s");
        expect(&session, "connect", &name, ECONNREFUSED);
        assert!(!listeners.iter().any(was_reached));
    });
}

#[test]
fn a_granted_socket_is_reached_or_the_gap_is_named() {
    everywhere_and_unsupervised(|world| {
        probe::install(world);
        let [granted, beside] = ["granted", "beside"].map(|name| world.outside.join(name));
        let listeners = [&granted, &beside].map(|path| UnixListener::bind(path).unwrap());
        let session = world.open(&format!("{SHELL}sockets = [{granted:?}]"));
        assert_refused(&session, beside.display());
        assert!(!was_reached(&listeners[1]));
        if session.has_gap("unix-sockets") {
            assert!(!world.setup.namespaces && !world.setup.listener);
            return assert_refused(&session, granted.display());
        }
        expect(&session, "connect", granted.display(), OK);

        // A person can lend the other one, for one command.
        let access = json!({"socket": beside, "reason": "a test"});
        let arguments = json!({"command": each("connect", beside.display()), "access": access});
        assert_eq!(world.approver().decide(&session, "bash", arguments, Verdict::Once).1.stdout(), "ok\n");
        assert!(listeners.iter().all(was_reached));
        assert_refused(&session, beside.display());
    });
}

#[test]
fn an_open_network_opens_no_socket_of_the_host() {
    everywhere_and_unsupervised(|world| {
        probe::install(world);
        let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, name) = abstract_address(world);
        let listener = UnixListener::bind_addr(&address).unwrap();
        let session = world.open(&format!("{SHELL}hosts = [\"*\"]"));
        expect(&session, "connect", tcp.local_addr().unwrap(), OK);
        for target in [world.dirs.operator_socket().display().to_string(), name] {
            // With the host's network, it is Landlock that keeps a command from the host's abstract sockets.
            if session.run(&each("connect", &target)).trim() != EPERM {
                assert_refused(&session, &target);
            }
            assert!(!was_reached(&listener));
            expect_outside(world, "connect", &target, OK);
        }
    });
}

#[test]
fn no_datagram_reaches_a_unix_socket_of_the_host() {
    everywhere_and_unsupervised(|world| {
        probe::install(world);
        let (address, name) = abstract_address(world);
        let sockets = [
            (UnixDatagram::bind(world.workspace.join("s")).unwrap(), "s"),
            (UnixDatagram::bind(world.outside.join("s")).unwrap(), "../../outside/s"),
            (UnixDatagram::bind_addr(&address).unwrap(), &name),
        ];
        let sends = "sendto sendmsg sendmmsg send send_from_pair";
        for profile in [SHELL.to_owned(), format!("{SHELL}hosts = [\"*\"]")] {
            let session = world.open(&profile);
            for (socket, target) in &sockets {
                let said = session.run(&each(sends, target));
                assert!(said.lines().count() == 5 && !said.lines().any(|line| line == OK), "{target}: {said}");
                assert!(!was_reached(socket), "{target}");
            }
            if !session.has_gap("unix-sockets") {
                let said = session.run("./probe inbox $TMPDIR/own sendto $TMPDIR/own; rm $TMPDIR/own");
                assert!(said.starts_with("ok\n") && said.ends_with("\nok\n") != session.has_gap("datagrams"), "{said}");
            }
        }
        for (socket, target) in &sockets {
            expect_outside(world, sends, target, OK);
            assert!(was_reached(socket));
        }
    });
}
