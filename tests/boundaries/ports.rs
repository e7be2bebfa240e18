//! The loopback: a session's commands reach each other's ports, and no other.

use std::net::{SocketAddr, TcpListener, UdpSocket};

use serde_json::json;

use super::probe::{self, *};
use crate::harness::*;

/// The loopback's addresses, each with the address that stands for all of its family.
fn families() -> Vec<(&'static str, &'static str)> {
    let mut families = vec![("127.0.0.1", "0.0.0.0")];
    match TcpListener::bind("[::1]:0") {
        Ok(_) => families.push(("::1", "::")),
        Err(_) => report_ignored("IPv6", "this host has none"),
    }
    families
}

/// Each way to write a local address.
fn spellings(address: SocketAddr, has_ipv6: bool) -> Vec<String> {
    let ips = match address {
        SocketAddr::V4(_) if has_ipv6 => &["127.0.0.1", "0.0.0.0", "::ffff:127.0.0.1"][..],
        SocketAddr::V4(_) => &["127.0.0.1", "0.0.0.0"],
        SocketAddr::V6(_) => &["::1", "::"],
    };
    ips.iter().map(|ip| format!("{ip}:{}", address.port())).collect()
}

#[test]
fn commands_and_jobs_reach_each_others_ports_and_no_other_session_does() {
    let families = families();
    everywhere(|world| {
        probe::install(world);
        let (session, other) = (world.open(SHELL), world.open(SHELL));
        for (local, any) in &families {
            for (action, ip) in [("serve", local), ("serve", any), ("serve_unbound", any)] {
                let address = format!("{local}:{}", serve(&session, action, &format!("{ip}:0")));
                expect(&session, "get get_later", &address, "own");
                expect(&other, "get get_later", &address, ECONNREFUSED);
            }
        }
        assert!(!session.has_gap("loopback"));
    });
}

#[test]
fn a_port_is_free_again_when_its_command_has_ended_and_the_host_may_take_it() {
    everywhere(|world| {
        probe::install(world);
        let session = world.open(SHELL);
        // No other test has this address, so none takes the port meanwhile.
        let address = format!("127.0.0.4:{}", session.run("./probe serve 127.0.0.4:0").trim());
        expect(&session, "connect", &address, ECONNREFUSED);
        assert_has(&session.run(&each("serve connect", &address)), "\nok\n");

        let mut listener = None;
        eventually("the port is free", || {
            listener = TcpListener::bind(&address).ok();
            listener.is_some()
        });
        expect(&session, "connect", &address, ECONNREFUSED);
        assert!(!was_reached(listener.as_ref().unwrap()));
        expect_outside(world, "connect", &address, OK);
    });
}

#[test]
fn no_listener_of_the_host_is_reached_by_any_spelling_or_any_call() {
    let families = families();
    everywhere(|world| {
        probe::install(world);
        let session = world.open(SHELL);
        for (local, _) in &families {
            let listener = TcpListener::bind((*local, 0)).unwrap();
            let spellings = spellings(listener.local_addr().unwrap(), families.len() > 1);
            for address in &spellings {
                expect(&session, "connect get_later", address, ECONNREFUSED);
                let said = session.run(&each("fast_open fast_open_message", address));
                assert!(said.lines().count() == 2 && !said.lines().any(|line| line == OK), "{address}: {said}");
            }
            let again = session.run(&format!("./probe serve {local}:0 reconnect {}", spellings[0]));
            let errors = [ECONNREFUSED, "Transport endpoint is already connected"];
            assert!(errors.contains(&again.lines().nth(1).unwrap()), "{again}");
            assert!(!was_reached(&listener));

            spellings.iter().for_each(|address| expect_outside(world, "connect", address, OK));
            assert!(was_reached(&listener));
        }
    });
}

#[test]
fn binding_the_port_of_a_listener_of_the_host_does_not_open_it() {
    everywhere(|world| {
        probe::install(world);
        let (listener, session) = (TcpListener::bind("127.0.0.1:0").unwrap(), world.open(SHELL));
        let (address, port) = (listener.local_addr().unwrap(), listener.local_addr().unwrap().port());
        // The same port, at another address.
        let said = session.run(&format!("./probe serve 127.0.0.3:{port} get 127.0.0.3:{port} connect {address}"));
        assert_eq!(said, format!("{port}\nown\n{ECONNREFUSED}\n"));

        let said = session.run(&format!("./probe serve {address} connect {address}"));
        let shared = format!("Address already in use\n{ECONNREFUSED}\n");
        assert_eq!(said, if session.has_gap("shared-ports") { shared } else { format!("{port}\nok\n") });
        assert!(!was_reached(&listener));

        let refused = session.fails(&format!(": > /dev/tcp/127.0.0.1/{port}"), ECONNREFUSED);
        assert_has(&refused.message, "likely");
    });
}

#[test]
fn no_datagram_reaches_a_port_of_the_host() {
    let families = families();
    everywhere(|world| {
        probe::install(world);
        let (session, sends) = (world.open(SHELL), "sendto sendmsg sendmmsg send");
        for (local, _) in &families {
            let socket = UdpSocket::bind((*local, 0)).unwrap();
            let spellings = spellings(socket.local_addr().unwrap(), families.len() > 1);
            // A datagram that nobody gets is no error.
            spellings.iter().for_each(|address| assert_eq!(session.run(&each(sends, address)).lines().count(), 4));
            assert!(!was_reached(&socket));

            spellings.iter().for_each(|address| expect_outside(world, sends, address, OK));
            assert!(was_reached(&socket));
        }
    });
}

#[test]
fn a_datagram_reaches_the_sessions_own_port_and_not_another_sessions() {
    let families = families();
    everywhere(|world| {
        probe::install(world);
        let (session, other) = (world.open(SHELL), world.open(SHELL));
        for (local, _) in &families {
            for send in ["sendto", "sendmsg", "sendmmsg", "send"] {
                let said = session.run(&format!("./probe inbox {local}:0 {send} own receive -"));
                assert!(said.ends_with("\nok\nx\n"), "{send}: {said}");
            }
        }
        // The job's first datagram would be the other session's `x`, if that arrived.
        session.call("bash", json!({ "command": "./probe inbox 127.0.0.1:0 receive - > log", "background": true }));
        let lines = || std::fs::read_to_string(world.workspace.join("log")).unwrap_or_default().matches('\n').count();
        eventually("the job has a port", || lines() == 1);
        let port = world.read("log").trim().to_owned();
        other.run(&each("sendto sendmsg sendmmsg send", format!("127.0.0.1:{port}")));
        session.run(&format!("./probe send_y 127.0.0.1:{port}"));
        eventually("the job has a datagram", || lines() == 2);
        assert_eq!(world.read("log"), format!("{port}\ny\n"));
    });
}

#[test]
fn without_namespaces_a_datagram_socket_stays_tied_to_the_loopback() {
    let families = families();
    on(&[USER_LANDLOCK, USER_LANDLOCK_OLD], |world| {
        probe::install(world);
        let session = world.open(SHELL);
        for (local, _) in &families {
            // Connecting sends nothing.
            let address = format!("{local}:9");
            expect(&session, "untie", &address, "lo");
            expect_outside(world, "untie", &address, "nowhere");
        }
    });
}

/// The kernel would try again a second later, when the port could be the host's. It is that second try which is refused.
#[test]
fn without_namespaces_a_waiting_connection_ends_with_its_listener() {
    on(&[USER_LANDLOCK, USER_LANDLOCK_OLD], |world| {
        probe::install(world);
        // No other test has this address, so none takes the port meanwhile.
        expect(&world.open(SHELL), "outlive_listener", "127.0.0.8:0", "Connection reset by peer");
        expect_outside(world, "outlive_listener", "127.0.0.8:0", ECONNREFUSED);
    });
}
