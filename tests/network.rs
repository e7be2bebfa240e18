//! The private loopback, the proxy and forwarded ports, with real clients and servers.

use std::net::TcpStream;
use std::process::Stdio;

use palier_api::v1::{Status, Verdict};
use serde_json::json;

use crate::fixtures::*;
use crate::harness::*;

/// Fetches `/page` with nothing but bash.
fn fetch(ip: &str, port: u16) -> String {
    format!("exec 3<>/dev/tcp/{ip}/{port} && printf 'GET /page HTTP/1.0\\r\\n\\r\\n' >&3 && tail -n 1 <&3")
}

/// Runs `command` with `host` lent to it by a person. It must succeed.
#[track_caller]
fn run_with_host(world: &World, session: &Session<'_>, host: &str, command: &str) -> String {
    let arguments = json!({ "command": command, "access": { "host": host, "reason": "a test" } });
    let (_, reply) = world.approver().decide(session, "bash", arguments, Verdict::Once);
    let said = reply.message.replace("An undo would leave node_modules (can be rebuilt).", "");
    assert_eq!((reply.code(), &*said), (0, ""), "{reply:#?}");
    reply.stdout().to_owned()
}

fn site(world: &World, ip: &str) -> Files {
    world.write(world.outside.join("page"), "served\n");
    Files::serve(ip, &world.outside)
}

#[test]
fn a_listener_outside_is_reached_only_through_a_grant() {
    everywhere(|world| {
        let server = site(world, "127.0.0.1");
        let port = server.address.port();
        let reply = world.open(SHELL).bash(&fetch("127.0.0.1", port));
        assert_has(reply.stderr(), "Connection refused");
        assert_has(&reply.message, "hosts");
        assert_eq!(server.connections(), 0);
        let granted = world.open(&reaching(&format!("localhost:{port}")));
        assert_eq!(granted.run(&fetch("localhost", port)), "served\n");
    });
}

#[test]
fn git_clones_from_a_granted_host_and_a_refusal_is_explained_and_logged() {
    everywhere(|world| {
        let (granted, other) = (site(world, Files::REMOTE), site(world, Files::REMOTE));
        world.sh("cd ../../outside; git init -q r; cd r; git commit -qm first --allow-empty; git update-server-info");
        let session = world.open(&reaching(&granted.address.to_string()));
        assert_eq!(
            session.run(&format!("git clone -q {}/r/.git a; git -C a log --format=%s", granted.url())),
            "first\n"
        );

        let reply = session.fails(&format!("git clone -q {}/r/.git b", other.url()), "403");
        assert_has(&reply.message, &format!("hosts = [\"{}\"]", other.address));
        session.fails(&fetch(Files::REMOTE, granted.address.port()), "Connection refused");
        assert_eq!(other.connections(), 0);
        eventually("both are in the log", || {
            let log = String::from_utf8(world.palier(&["log", "--json"]).stdout).unwrap();
            [(&granted, "allowed"), (&other, "denied")].iter().all(|(server, outcome)| {
                log.contains(&format!(r#""subject":"{}","outcome":"{outcome}""#, server.address))
            })
        });
    });
}

#[test]
fn a_lent_host_serves_one_command() {
    on_both_tiers(|world| {
        let (remote, local) = (site(world, Files::REMOTE), site(world, "127.0.0.1"));
        world.sh("cd ../../outside; git init -q r; cd r; git commit -qm first --allow-empty; git update-server-info");
        let session = world.open(SHELL);
        let list = format!("git ls-remote --heads {}/r/.git", remote.url());
        assert_has(&run_with_host(world, &session, &remote.address.to_string(), &list), "refs/heads/main");
        session.fails(&list, "403");

        let get = fetch("127.0.0.1", local.address.port());
        assert_eq!(run_with_host(world, &session, &local.address.to_string(), &get), "served\n");
        session.fails(&get, "Connection refused");
        assert_eq!(local.connections(), 1);
    });
}

#[test]
#[ignore = "make e2e"]
fn package_managers_come_online_for_a_lent_host() {
    let rust = Rust::install();
    on_both_tiers(|world| {
        let registry = Registry::start(world);
        registry.publish_crate();
        registry.publish_npm();
        registry.publish_wheel();
        world.write("Cargo.toml", "[package]\nname = 'app'\n[dependencies]\ngreet = '1'");
        world.write("src/lib.rs", "");
        let session = open_with(world, SHELL, &rust.env());
        for command in ["cargo fetch", "npm install greet", "python3 -m pip download greet"] {
            let (before, reply) = (registry.files.connections(), session.bash(command));
            assert!(reply.code() != 0 && reply.message.contains("hosts"), "{reply:#?}");
            assert_eq!(registry.files.connections(), before);
            run_with_host(world, &session, &registry.host(), command);
        }
    });
}

#[test]
fn with_neither_namespaces_nor_a_supervisor_a_list_of_hosts_opens_nothing() {
    on(&[USER_LANDLOCK_UNSUPERVISED, Setup { abi: Some(2), ..USER_LANDLOCK_UNSUPERVISED }], |world| {
        let server = site(world, "127.0.0.1");
        let session = world.open(&format!("{SHELL}hosts = [\"localhost:{}\"]", server.address.port()));
        session.fails(&fetch("127.0.0.1", server.address.port()), "socket: ");
        assert_eq!(server.connections(), 0);
        assert!(session.has_gap("hosts") && session.has_gap("loopback"), "{session:#?}");
    });
}

#[test]
#[ignore = "make e2e"]
fn a_test_server_is_reached_by_its_own_session_alone() {
    everywhere(|world| {
        world.write("page", "served\n");
        let session = world.open(SHELL);
        let serve = |port| format!("python3 -m http.server -b 127.0.0.1 {port}");
        let get = |port| format!("curl -sS --retry 20 --retry-delay 1 --retry-connrefused localhost:{port}/page");
        let port = free_port("127.0.0.1");
        assert_eq!(session.run(&format!("{} >&2 & {}", serve(port), get(port))), "served\n");

        // The port is the test's own out here, and binding it in there shows that the two loopbacks are apart.
        let outside = site(world, "127.0.0.1");
        let port = if session.has_gap("shared-ports") { free_port("127.0.0.1") } else { outside.address.port() };
        session.call("bash", json!({ "command": serve(port), "background": true })).expect(Status::Ok);
        assert_eq!(session.run(&get(port)), "served\n");
        assert_eq!(outside.connections(), 0);
        world.open(SHELL).fails(&fetch("127.0.0.1", port), "Connection refused");
    });
}

#[test]
#[ignore = "make e2e"]
fn tls_goes_through_the_proxy_with_the_users_certificates() {
    on_both_tiers(|world| {
        let (ip, port) = (Files::REMOTE, free_port(Files::REMOTE));
        world.sh(&format!(
            "cd; echo served > page; openssl req -x509 -newkey ed25519 -nodes -keyout key -out ca.pem -subj /CN=test \
             -addext subjectAltName=IP:{ip}"
        ));
        let mut server = world.command("openssl");
        server.stderr(Stdio::null()).args([
            "s_server",
            "-WWW",
            "-cert",
            "ca.pem",
            "-key",
            "key",
            "-accept",
            &format!("{ip}:{port}"),
        ]);
        let _server = Process::start(server.current_dir(&world.home), || TcpStream::connect((ip, port)).is_ok());

        let env = [("SSL_CERT_FILE", format!("{}/ca.pem", world.home.display()))];
        let session = open_with(world, &reaching(&format!("{ip}:{port}")), &env);
        let url = format!("https://{ip}:{port}/page");
        assert_eq!(session.run(&format!("curl -sS {url}")), "served\n");
        let python = format!("import urllib.request as r; print(r.urlopen('{url}').read(6).decode())");
        assert_eq!(session.run(&format!("python3 -c \"{python}\"")), "served\n");
        open_with(world, SHELL, &env).fails(&format!("curl -sS {url}"), "403");
    });
}

#[test]
#[ignore = "make e2e"]
fn the_migrator_migrates_with_a_url_that_it_never_sees() {
    on_both_tiers(|world| {
        let port = free_port("127.0.0.1");
        let url = format!("postgresql://admin:hunter2@localhost:{port}/postgres");
        let bin = world.sh("ls -d /usr/lib/postgresql/*/bin | tail -n 1").trim().to_owned();
        world.sh(&format!("{bin}/initdb -N -D ~/db -U admin -A scram-sha-256 --pwfile <(echo hunter2)"));
        let mut server = world.command(format!("{bin}/postgres"));
        server.arg("-D").arg(world.home.join("db")).args(["-F", "-k", "", "-h", "127.0.0.1", "-p", &port.to_string()]);
        let is_ready = || world.command("pg_isready").args(["-qd", &url]).status().unwrap().success();
        let _server = Process::start(server.args(["-c", "log_min_messages=panic"]), is_ready);

        world.write(".env", format!("DATABASE_URL={url}\nOTHER=swordfish\n"));
        world.write("up.sql", "CREATE TABLE users (name text); INSERT INTO users VALUES ('first');");
        let host = format!("localhost:{port}");
        let session = world.open(&format!(
            "{}hosts = [{host:?}]\nenv_from = {{ \".env\" = [\"DATABASE_URL\"] }}\n[tools.bash]\npermission = \"always\"",
            include_str!("../crates/policy/builtin/db-migrator.toml")
        ));
        session.run("psql -v ON_ERROR_STOP=1 -f up.sql \"$DATABASE_URL\"");
        assert_eq!(world.sh(&format!("psql -Atc 'SELECT name FROM users' {url}")), "first\n");
        let seen = session.run("env") + &String::from_utf8_lossy(&world.palier(&["log", "--json"]).stdout);
        assert!(seen.contains("DATABASE_URL=") && !seen.contains("hunter2") && !seen.contains("swordfish"), "{seen}");
    });
}

/// An sshd that takes the user's key, and an agent that holds it. `forge` and `local` are its aliases.
fn forge(world: &World, port: u16) -> [Process; 2] {
    let (ip, outside) = (Files::REMOTE, world.outside.display());
    world.sh(&format!(
        "mkdir ~/.ssh; ssh-keygen -qt ed25519 -N '' -f ~/.ssh/id_ed25519; cd {outside}; git init -q --bare r.git
         ssh-keygen -qt ed25519 -N '' -f host; cp ~/.ssh/id_ed25519.pub authorized
         echo \"[{ip}]:{port},[localhost]:{port} $(cat host.pub)\" > ~/.ssh/known_hosts
         printf 'Host forge\\nHostName {ip}\\nHost local\\nHostName localhost\\nHost *\\nPort {port}\\n' > ~/.ssh/config"
    ));
    let config = format!(
        "Port {port}\nListenAddress {ip}\nListenAddress 127.0.0.1\nHostKey {outside}/host\nPidFile none\n\
         AuthorizedKeysFile {outside}/authorized\nStrictModes no\nPermitUserRC no\nSetEnv HOME={outside}\n"
    );
    let mut sshd = world.command("/usr/sbin/sshd");
    sshd.arg("-DE").arg(world.outside.join("log")).arg("-f").arg(world.write(world.outside.join("config"), config));
    let socket = world.outside.join("agent");
    let processes = [
        Process::start(&mut sshd, || TcpStream::connect((ip, port)).is_ok()),
        Process::start(world.command("ssh-agent").arg("-Da").arg(&socket), || socket.exists()),
    ];
    world.sh(&format!("SSH_AUTH_SOCK={outside}/agent ssh-add -q ~/.ssh/id_ed25519"));
    processes
}

#[test]
#[ignore = "make e2e"]
fn git_pushes_over_ssh_with_the_agent_and_no_key_file() {
    on_both_tiers(|world| {
        let port = free_port(Files::REMOTE);
        let _forge = forge(world, port);
        world.sh("git init -q; git commit -qm first --allow-empty");
        let outside = world.outside.display();
        let env = [("SSH_AUTH_SOCK", format!("{outside}/agent"))];
        let push = |host: &str| format!("git push -q {host}:{outside}/r.git main:{host}");
        let hosts = format!("hosts = [\"{}:{port}\", \"localhost:{port}\"]\n", Files::REMOTE);
        let agent = "sockets = [\"ssh-agent\"]\n";

        let hostless = open_with(world, &format!("{SHELL}{agent}"), &env);
        hostless.fails(&push("forge"), "[palier] hosts");
        let keyless = open_with(world, &format!("{SHELL}{hosts}"), &env);
        keyless.fails(&format!("SSH_AUTH_SOCK={outside}/agent ssh-add -l"), "No such file");
        assert_eq!(world.sh(&format!("git -C {outside}/r.git branch")), "");

        let session = open_with(world, &format!("{SHELL}{hosts}{agent}"), &env);
        session.run(&format!("{} && {}", push("forge"), push("local")));
        let again = format!("{}-lent", push("forge"));
        run_with_host(world, &hostless, &format!("{}:{port}", Files::REMOTE), &again);
        session.fails(&format!("cat {:?}/.ssh/id_ed25519", world.home), "No such file");
        assert_eq!(world.sh(&format!("git -C {outside}/r.git branch")), "  forge\n  forge-lent\n  local\n");
    });
}
