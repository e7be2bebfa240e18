//! `palier ports`.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::time::Duration;

use serde_json::Value;

use super::*;
use crate::fixtures::{declare_container, free_port};

fn build_server(world: &World) {
    world.write("server.c", include_str!("echo_server.c"));
    world.sh("cc -o server server.c");
}

fn ports(world: &World, arguments: &str) -> Value {
    serde_json::from_str(&world.sh(&format!("{:?} ports --json {arguments}", world.binary))).unwrap()
}

/// Starts a server in the session, and waits until it is listed.
fn serve(world: &World, session: &Session<'_>, address: &str, port: u16) -> Value {
    session
        .call("bash", json!({ "command": format!("./server {address} {port}"), "background": true }))
        .expect(Status::Ok);
    let mut found = None;
    eventually("the server is listed", || {
        let all = ports(world, &format!("--session {}", session.info.id));
        found = all.as_array().unwrap().iter().find(|it| it["port"] == port && it["listening"] == true).cloned();
        found.is_some()
    });
    found.unwrap()
}

fn connect(port: &Value) -> std::io::Result<TcpStream> {
    let stream = TcpStream::connect(("127.0.0.1", port.as_u64().unwrap() as u16))?;
    stream.set_read_timeout(Some(Duration::from_secs(30))).map(|()| stream)
}

/// All that comes back on a connection which says nothing.
fn answer(port: &Value) -> String {
    let (mut stream, mut answer) = (connect(port).unwrap(), String::new());
    _ = stream.shutdown(Shutdown::Write).and_then(|()| stream.read_to_string(&mut answer));
    answer
}

/// The server speaks first, both sides take turns on one connection, and each ends its half: all that a WebSocket needs.
fn converse(port: &Value) {
    let (mut stream, mut heard) = (connect(port).unwrap(), [0; 6]);
    for turn in [b"hello\n", b"first\n", b"\0\xff\r\n\x04\x03"] {
        if turn != b"hello\n" {
            stream.write_all(turn).unwrap();
        }
        stream.read_exact(&mut heard).unwrap();
        assert_eq!(&heard, turn);
    }
    let (long, mut echoed, mut writer) = (vec![b'x'; 3 << 20], Vec::new(), stream.try_clone().unwrap());
    std::thread::scope(|scope| {
        scope.spawn(|| writer.write_all(&long).and(writer.shutdown(Shutdown::Write)).unwrap());
        stream.read_to_end(&mut echoed).unwrap();
    });
    assert!(echoed == [&long[..], b"bye\n"].concat());
}

fn publishing(world: &World, session: &Session<'_>) {
    let (port, host_port) = (free_port("127.0.0.1"), free_port("127.0.0.1"));
    let listed = serve(world, session, "0.0.0.0", port);
    assert_eq!((&listed["program"], &listed["session_id"]), (&json!("server"), &json!(session.info.id)));
    assert_eq!(listed["host_port"].is_null(), !session.has_gap("shared-ports"));
    converse(&ports(world, &format!("publish {port}"))["host_port"]);

    let published = &ports(world, &format!("publish {port} --host-port {host_port}"))["host_port"];
    assert_eq!((published, &ports(world, "")[0]["host_port"]), (&json!(host_port), &json!(host_port)));
    converse(published);
    let (mut open, mut rest) = (connect(published).unwrap(), Vec::new());
    open.read_exact(&mut [0; 6]).unwrap();
    assert!(world.palier(&["ports", "unpublish", &port.to_string()]).status.success());
    assert!(open.read_to_end(&mut rest).is_ok() && rest.is_empty());
    eventually("the port is closed", || connect(published).is_err());
}

#[test]
fn a_jobs_port_is_listed_published_and_taken_back_on_both_tiers() {
    on_both_tiers(|world| {
        build_server(world);
        publishing(world, &world.open(SHELL));
        let logged =
            world.log(&[]).into_iter().filter(|it| it["subject"].as_str().is_some_and(|it| it.starts_with("port ")));
        assert!(
            Vec::from_iter(logged.map(|event| event["outcome"].clone()))
                .ends_with(&[json!("granted"), json!("revoked")])
        );
    });
}

#[test]
fn so_is_one_in_a_container() {
    as_user(|world| {
        build_server(world);
        declare_container(world);
        publishing(world, &world.open("safety = 'yolo'"));
    });
}

#[test]
fn a_profile_publishes_ahead_of_time_and_a_taken_number_gives_way() {
    as_user(|world| {
        build_server(world);
        let port = free_port("127.0.0.1");
        let sessions = [(); 2].map(|()| world.open(&format!("{SHELL}publish = [{port}]\n")));
        let listed = ports(world, "");
        assert!(listed[0]["host_port"] == port && listed[1]["host_port"] != port && listed[0]["listening"] == false);
        assert_eq!(answer(&listed[0]["host_port"]), "");
        // Many dev servers listen on IPv6 alone.
        serve(world, &sessions[1], if TcpListener::bind("[::1]:0").is_ok() { "::1" } else { "127.0.0.2" }, port);
        assert_eq!([0, 1].map(|at| answer(&listed[at]["host_port"])), ["", "hello\nbye\n"]);
        sessions[1].close();
        assert!(connect(&listed[1]["host_port"]).is_err());
    });
}

#[test]
fn a_published_port_leads_to_the_sessions_own_commands_alone() {
    on_both_tiers(|world| {
        let host = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = host.local_addr().unwrap().port();
        let session = world.open(&format!("{SHELL}hosts = ['localhost:{port}']\n"));
        session.run("true");
        assert_eq!(ports(world, ""), json!([]));
        assert_eq!(
            answer(&ports(world, &format!("publish {port} --host-port {}", free_port("127.0.0.1")))["host_port"]),
            ""
        );
        host.set_nonblocking(true).unwrap();
        assert!(host.accept().is_err());
    });
}
