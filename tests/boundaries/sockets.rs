//! Unix sockets.

use std::io::ErrorKind;
use std::net::TcpListener;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use palier_api::v1::Verdict;
use serde_json::json;

use crate::harness::*;

/// Builds `./dial PATH`, which connects to a Unix socket, or to an abstract one if the path starts with `@`.
fn build_dial(world: &World) {
    world.write(
        "dial.c",
        r#"#include <stddef.h>
        #include <stdio.h>
        #include <string.h>
        #include <sys/socket.h>
        #include <sys/un.h>
        int main(int count, char **words) {
            struct sockaddr_un to = {AF_UNIX};
            strcpy(to.sun_path, words[1]);
            if (words[1][0] == '@') to.sun_path[0] = 0;
            int fd = socket(AF_UNIX, SOCK_STREAM, 0);
            if (fd >= 0 && !connect(fd, (void *)&to, offsetof(struct sockaddr_un, sun_path) + strlen(words[1]))) return 0;
            perror("cannot connect");
            return 1;
        }"#,
    );
    world.sh("cc -o dial dial.c");
}

#[test]
fn no_socket_outside_can_be_reached() {
    everywhere(|world| {
        build_dial(world);
        let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
        let name = world.root.display().to_string();
        let paths = [world.outside.join("s"), world.workspace.join("s"), world.home.join("docs/s")];
        world.write(world.home.join("docs/readme"), "");
        let session = world.open(&format!("{SHELL}read = [\"~/docs\"]"));
        session.run("true");
        // They appear after the session has opened and a monitor has been made ready.
        let mut listeners = Vec::from(paths.each_ref().map(|path| UnixListener::bind(path).unwrap()));
        listeners.push(UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap());

        let targets = paths.iter().cloned().chain([
            world.dirs.agent_socket(),
            world.dirs.operator_socket(),
            format!("@{name}").into(),
        ]);
        let commands: Vec<_> = targets.map(|target| format!("./dial {}", target.display())).collect();
        for command in &commands {
            session.fails(command, "cannot connect");
        }
        let dial_tcp = format!(": > /dev/tcp/127.0.0.1/{}", tcp.local_addr().unwrap().port());
        assert_has(
            &session
                .fails(
                    &dial_tcp,
                    if world.setup.namespaces { "Connection refused" } else { "socket: Operation not permitted" },
                )
                .message,
            "likely",
        );

        tcp.set_nonblocking(true).unwrap();
        assert_eq!(tcp.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
        for listener in &listeners {
            listener.set_nonblocking(true).unwrap();
            assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
        }
        world.sh(&format!("{}; {dial_tcp}", commands.join("; ")));
    });
}

#[test]
fn a_granted_socket_is_reached_or_the_gap_is_named() {
    everywhere(|world| {
        build_dial(world);
        let [granted, beside] = ["granted", "beside"].map(|name| world.outside.join(name));
        let _listeners = [&granted, &beside].map(|path| UnixListener::bind(path).unwrap());
        let session = world.open(&format!("{SHELL}sockets = [{granted:?}]"));
        let reached = session.bash(&format!("./dial {}", granted.display())).code() == 0;
        assert_eq!(reached, !session.has_gap("unix-sockets"));
        let dial_beside = format!("./dial {}", beside.display());
        if reached {
            // A person can lend the other one, for one command.
            let arguments = json!({"command": dial_beside, "access": {"socket": beside, "reason": "a test"}});
            assert_eq!(world.approver().decide(&session, "bash", arguments, Verdict::Once).1.code(), 0);
        }
        session.fails(&dial_beside, "cannot connect");
        world.sh(&dial_beside);
    });
}

#[test]
fn an_open_network_opens_no_socket_of_the_host() {
    everywhere(|world| {
        build_dial(world);
        let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
        let name = world.root.display().to_string();
        let _listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
        let session = world.open(&format!("{SHELL}hosts = [\"*\"]"));
        session.run(&format!(": > /dev/tcp/127.0.0.1/{}", tcp.local_addr().unwrap().port()));
        for target in [format!("@{name}"), world.dirs.operator_socket().display().to_string()] {
            session.fails(&format!("./dial {target}"), "cannot connect");
            world.sh(&format!("./dial {target}"));
        }
    });
}
