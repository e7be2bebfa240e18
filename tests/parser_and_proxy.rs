//! What reads an agent's command lines and its HTTP runs outside the daemon, confined, and can die without harm.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use palier_api::v1::Status;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::fixtures::*;
use crate::harness::*;

const PARSER: &str = "palier-parser";
const PROXY: &str = "palier-proxy";
const DENIES_RM: &str = "safety = 'destructive'\n[tools.bash]\npermission = 'always'\ndenylist = ['rm']\n";

fn named(world: &World, name: &str) -> Vec<Pid> {
    world.processes().into_iter().filter(|(_, found)| found == name).map(|(pid, _)| pid).collect()
}

#[track_caller]
fn the_only(world: &World, name: &str) -> Pid {
    let found = named(world, name);
    assert_eq!(found.len(), 1, "{:?}", world.processes());
    found[0]
}

#[track_caller]
fn assert_confined(pid: Pid) {
    let status = fs::read_to_string(format!("/proc/{}/status", pid.as_raw_nonzero())).unwrap();
    for line in ["Seccomp:\t2\n", "NoNewPrivs:\t1\n", "CapEff:\t0000000000000000\n"] {
        assert_has(&status, line);
    }
}

fn kill(pid: Pid) {
    kill_process(pid, Signal::KILL).unwrap();
    eventually("the worker has ended", || !is_running(pid));
}

#[test]
fn only_a_session_with_lists_has_a_parser_and_it_is_its_own_and_confined() {
    on(&[USER, ROOT, USER_LANDLOCK_OLD], |world| {
        world.open(SHELL).run("true");
        assert_eq!(named(world, PARSER), []);

        let sessions = [world.open(DENIES_RM), world.open(DENIES_RM)];
        eventually("both parsers have started before any call", || named(world, PARSER).len() == 2);
        let parsers = named(world, PARSER);
        for session in &sessions {
            assert_eq!(session.run("echo rm"), "rm\n");
        }
        assert_eq!(named(world, PARSER), parsers);
        parsers.into_iter().for_each(assert_confined);

        sessions.iter().for_each(|session| drop(session.close()));
        eventually("the parsers have ended", || named(world, PARSER).is_empty());
    });
}

#[test]
fn a_parser_that_died_while_idle_is_replaced_unnoticed() {
    as_user(|world| {
        let session = world.open(DENIES_RM);
        session.run("touch kept");
        kill(the_only(world, PARSER));
        let reply = session.call("bash", json!({"command": "env 'r'm kept"}));
        assert_has(&reply.expect(Status::Denied).message, "denylist \"rm\"");
        assert_eq!(session.run("echo kept*"), "kept\n");
    });
}

#[test]
fn a_command_whose_parser_dies_or_hangs_does_not_run_and_holds_up_no_other_session() {
    as_user(|world| {
        let (session, other) = (world.open(DENIES_RM), world.open(SHELL));
        for is_killed in [true, false] {
            session.run("true");
            let parser = the_only(world, PARSER);
            kill_process(parser, Signal::STOP).unwrap();
            let call = world.start(&session, "bash", json!({"command": "touch made"}));
            other.run("sleep 0.5");
            assert!(call.is_waiting());
            if is_killed {
                kill(parser);
            }
            assert_has(&call.finish().expect(Status::Denied).message, "parser failed");
            assert!(!world.exists("made"));
            eventually("the parser has ended", || !is_running(parser));
        }
        session.run("touch made");
        assert!(world.exists("made"));
    });
}

/// A command that sends `request` to the proxy, and leaves the connection open as descriptor 3.
fn to_proxy(request: &str) -> String {
    let connect = "address=${http_proxy#http://}; exec 3<>/dev/tcp/${address%:*}/${address#*:}";
    format!(r"{connect} && printf '{request} HTTP/1.0\r\n\r\n' >&3")
}

/// A server with one page, a profile that reaches it, and a command that prints the page.
fn site(world: &World) -> (Files, String, String) {
    world.write(world.outside.join("page"), "served\n");
    let server = Files::serve(Files::REMOTE, &world.outside);
    let profile = reaching(&server.address.to_string());
    let fetch = to_proxy(&format!("GET {}/page", server.url())) + " && tail -n 1 <&3";
    (server, profile, fetch)
}

#[test]
fn only_a_session_that_connects_has_a_proxy_and_it_is_its_own_and_confined() {
    on(&[USER, ROOT, USER_OLD], |world| {
        let (_server, profile, fetch) = site(world);
        let sessions = [world.open(&profile), world.open(&profile)];
        sessions[0].run("true");
        assert_eq!(named(world, PROXY), []);
        for (session, proxies) in [(0, 1), (0, 1), (1, 2)] {
            assert_eq!(sessions[session].run(&fetch), "served\n");
            assert_eq!(named(world, PROXY).len(), proxies);
        }
        named(world, PROXY).into_iter().for_each(assert_confined);

        sessions.iter().for_each(|session| drop(session.close()));
        eventually("the proxies have ended", || named(world, PROXY).is_empty());
    });
}

#[test]
fn a_proxy_that_dies_takes_its_connections_with_it_and_is_replaced() {
    as_user(|world| {
        let server = TcpListener::bind((Files::REMOTE, 0)).unwrap();
        let address = server.local_addr().unwrap();
        let session = world.open(&reaching(&address.to_string()));
        let command = to_proxy(&format!("CONNECT {address}")) + " && echo hello >&3 && head -c 12 <&3 && cat <&3 >&2";
        for _ in 0..2 {
            let call = world.start(&session, "bash", json!({ "command": command }));
            server.set_nonblocking(true).unwrap();
            let mut accepted = None;
            eventually("the tunnel has reached the server", || {
                accepted = server.accept().ok();
                accepted.is_some()
            });
            let mut far = BufReader::new(accepted.unwrap().0);
            let mut said = String::new();
            far.read_line(&mut said).unwrap();
            assert_eq!(said, "hello\n");
            assert!(call.is_waiting());

            kill(the_only(world, PROXY));
            assert_eq!(far.read_to_string(&mut said).unwrap(), 0);
            let _ = far.get_mut().write_all(b"too late");
            let reply = call.finish();
            assert_eq!(reply.stdout(), "HTTP/1.0 200");
            assert!(!reply.stderr().contains("too late"), "{reply:#?}");
        }
        let refused = to_proxy(&format!("CONNECT {}:{}", Files::REMOTE, free_port(Files::REMOTE)));
        assert_eq!(session.run(&format!("{refused} && head -c 12 <&3")), "HTTP/1.0 403");
    });
}
