//! Who gets a connection, and as whom.

use std::io::{Read, Write};
use std::path::Path;
use std::time::{Duration, SystemTime};

use palier_api::client::Server;
use palier_api::v1;
use rcgen::{CertificateParams, DistinguishedName, ExtendedKeyUsagePurpose, KeyPair, SanType, date_time_ymd};
use rustix::process::{Signal, kill_process};
use serde_json::json;
use tonic::Code;

use super::{Authority, Fleet, assert_fault, authority, authority_params, named};
use crate::harness::{SHELL, as_user, assert_has, eventually};

#[test]
fn strangers_and_unfit_certificates_are_refused() {
    as_user(|world| {
        let fleet = Fleet::start(world, "");
        let changed = |change: fn(&mut CertificateParams)| {
            let mut params = named("ci");
            change(&mut params);
            params
        };
        for (params, by, words) in [
            (named("ci"), &authority("strangers"), "neither `client_ca` nor `operator_ca`"),
            (named("ci"), &authority("agents"), "neither `client_ca` nor `operator_ca`"),
            (named("ci"), &fleet.servers, "neither `client_ca` nor `operator_ca`"),
            (changed(|it| it.not_after = date_time_ymd(2001, 1, 1)), &fleet.agents, "it has expired"),
            (changed(|it| it.not_after = date_time_ymd(2001, 1, 1)), &fleet.operators, "it has expired"),
            (
                changed(|it| it.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth]),
                &fleet.agents,
                "for a client",
            ),
        ] {
            fleet.issue("bad", params, by);
            assert_has(&fleet.connect(&fleet.server("bad")).unwrap_err().to_string(), words);
        }
        eventually("all are counted", || {
            fleet.page("/metrics").contains("palier_refusals_total{reason=\"handshake\"} 6")
        });

        let mut plain = std::net::TcpStream::connect(fleet.address()).unwrap();
        plain.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").unwrap();
        let mut reply = Vec::new();
        plain.read_to_end(&mut reply).unwrap();
        assert_eq!((reply[0], reply.len()), (21, 7), "only a TLS alert");

        fleet.open(&fleet.agent("ci"), "shell");
        let distrusting = Server { ca: fleet.file("agents.pem"), ..fleet.server("ci") };
        assert_has(&fleet.connect(&distrusting).unwrap_err().to_string(), "UnknownIssuer");
    });
}

#[test]
fn the_identity_is_the_uri_or_the_common_name_or_the_dns_name() {
    as_user(|world| {
        let fleet = Fleet::start(world, "");
        let identity = |params: &CertificateParams| {
            fleet.issue("client", params.clone(), &fleet.agents);
            let client = fleet.connect(&fleet.server("client")).unwrap();
            fleet.try_open(&client, fleet.request("security-auditor")).map(|session| session.info.client)
        };
        let mut params = named("common");
        params.subject_alt_names = vec![
            SanType::DnsName("ci.example".try_into().unwrap()),
            SanType::URI("spiffe://example/ci".try_into().unwrap()),
        ];
        assert_eq!(identity(&params).unwrap(), "spiffe://example/ci");
        params.subject_alt_names.pop();
        assert_eq!(identity(&params).unwrap(), "common");
        params.distinguished_name = DistinguishedName::new();
        assert_eq!(identity(&params).unwrap(), "ci.example");
        assert_fault(identity(&named("two\nlines")), Code::Unauthenticated, "names nobody");
    });
}

#[test]
fn an_agent_is_no_operator_when_the_operators_authority_has_signed_its_own() {
    as_user(|world| {
        let mut fleet = Fleet::prepare(world, "");
        fleet.agents =
            Authority::signed_by(authority_params("agents"), KeyPair::generate().unwrap(), &fleet.operators).unwrap();
        world.write(fleet.file("agents.pem"), fleet.agents.pem());
        world.start_daemon();
        let list = |mut client: palier_api::client::Client| {
            world.block_on(client.operator.list_sessions(v1::ListSessionsRequest {}))
        };
        list(fleet.operator("on-call")).unwrap();
        assert_fault(list(fleet.agent("ci")), Code::PermissionDenied, "an agent's certificate");

        world.write(fleet.file("agents.pem"), authority("new agents").pem());
        eventually("it is reloaded", || world.daemon_log().contains("reloaded the certificates"));
        assert!(fleet.connect(&fleet.server("ci")).map_or(true, |client| list(client).is_err()));
        eventually("it is refused", || world.daemon_log().contains("nor itself in `operator_ca`"));
    });
}

#[test]
fn certificates_reload_and_no_session_drops() {
    as_user(|world| {
        let mut fleet = Fleet::start(world, "linger = \"1ms\"");
        let (kept, dropped) = (fleet.agent("kept"), fleet.agent("dropped"));
        let [session, other] = [&kept, &dropped].map(|client| fleet.open(client, "shell"));
        let hold = v1::HoldSessionRequest { session_id: session.info.id.clone() };
        let _hold = world.block_on(kept.agent.clone().hold_session(hold)).unwrap();
        let pending =
            world.start(&session, "bash", serde_json::json!({ "command": "until [ -e go ]; do sleep 0.1; done" }));

        world.write(fleet.file("daemon.key"), "half of a rotation");
        eventually("the mistake is logged", || {
            world.daemon_log().contains("kept the last good certificates: `key` holds no")
        });
        fleet.open(&fleet.agent("kept"), "security-auditor");

        (fleet.servers, fleet.agents) = (authority("new servers"), authority("new agents"));
        world.write(fleet.file("servers.pem"), fleet.servers.pem());
        world.write(fleet.file("agents.pem"), fleet.agents.pem());
        fleet.issue("kept", named("kept"), &fleet.agents);
        fleet.issue("daemon", CertificateParams::new(["127.0.0.1".to_owned()]).unwrap(), &fleet.servers);
        eventually("the new certificates serve", || fleet.connect(&fleet.server("kept")).is_ok());
        let refusal = || format!("{:?}", other.try_call("list_dir", serde_json::json!({})));
        eventually("the old authority counts no more", || refusal().contains("neither `client_ca` nor"));
        let request = v1::DescribeSessionRequest { session_id: session.info.id.clone() };
        let describe = async || kept.agent.clone().describe_session(request.clone()).await;
        world.block_on(palier_api::client::resending(&describe)).unwrap();
        session.run("touch go");
        assert_eq!(pending.finish().code(), 0);
    });
}

#[test]
fn a_connection_does_not_outlast_its_certificate() {
    as_user(|world| {
        let fleet = Fleet::start(world, "");
        let mut params = named("brief");
        params.not_after = (SystemTime::now() + Duration::from_secs(5)).into();
        fleet.issue("brief", params, &fleet.agents);
        let client = fleet.connect(&fleet.server("brief")).unwrap();
        let describe = || world.block_on(client.agent.clone().describe_session(v1::DescribeSessionRequest::default()));
        assert_fault(describe(), Code::NotFound, "no such session");
        eventually("it is refused", || format!("{:?}", describe()).contains("it has expired"));
    });
}

#[test]
fn an_operator_whose_authority_is_replaced_stops_getting_the_log() {
    as_user(|world| {
        let fleet = Fleet::start(world, "");
        let follow = v1::ReadLogRequest { follow: true, ..Default::default() };
        let mut log = world.block_on(fleet.operator("former").operator.read_log(follow)).unwrap().into_inner();
        world.write(fleet.file("operators.pem"), authority("new operators").pem());
        let next = world.block_on(async { tokio::time::timeout(Duration::from_secs(40), log.message()).await });
        next.expect("the stream is still open").unwrap_err();
    });
}

#[test]
fn the_listener_is_confined_and_is_replaced_if_it_dies() {
    as_user(|world| {
        let fleet = Fleet::start(world, "");
        let listeners = Vec::from_iter(world.processes().into_iter().filter(|(_, name)| name == "palier-listener"));
        assert_eq!(listeners.len(), 2);
        for (pid, _) in listeners {
            assert_has(&world.read(format!("/proc/{}/status", pid.as_raw_nonzero())), "Seccomp:\t2");
            kill_process(pid, Signal::KILL).unwrap();
            eventually("it is dead", || !crate::harness::is_running(pid));
        }
        fleet.open(&fleet.agent("ci"), "shell").run("true");
        assert_has(&fleet.page("/healthz"), "200 OK");
    });
}

#[test]
fn a_daemon_does_not_start_with_settings_that_would_let_the_wrong_people_in() {
    as_user(|world| {
        let fleet = Fleet::prepare(world, "");
        let good = fleet.config("");
        fleet.issue("other", named("other"), &fleet.servers);
        let exposed = world.write(fleet.work.join("project/daemon.key"), world.read(fleet.file("daemon.key")));
        let path = |name| fleet.file(name).display().to_string();
        for (config, words) in [
            (good.replace("operators.pem", "agents.pem"), "share a certificate"),
            (good.replace(&path("daemon.key"), exposed.to_str().unwrap()), "agents can reach it"),
            (good.replace(&path("daemon.key"), "/usr/bin/env"), "commands could read it there"),
            (good.replace("daemon.key", "other.key"), "`key` cannot be used with `certificate`"),
            (good.replace("agents.pem", "daemon.key"), "`client_ca` holds no certificate"),
            (good.replace("agents.pem", "missing.pem"), "missing.pem): No such file"),
            (good.replace("client_ca", "# client_ca"), "`listen` needs `client_ca`"),
            (good.replace("client_ca", "clients_ca"), "Did you mean `client_ca`?"),
            (good.replace("127.0.0.1:0", "7443"), "an IP address and a port"),
        ] {
            world.config(&config);
            let output = world.palier(&["serve"]);
            assert!(!output.status.success());
            assert_has(&String::from_utf8_lossy(&output.stderr), words);
        }

        // As an editor on Windows saves them.
        for name in ["daemon.pem", "daemon.key", "agents.pem", "servers.pem"] {
            world.write(fleet.file(name), format!("\u{feff}{}", world.read(fleet.file(name)).replace('\n', "\r\n")));
        }
        world.config(&good);
        world.start_daemon();
        fleet.open(&fleet.agent("ci"), "security-auditor");
    });
}

#[test]
fn no_grant_reads_the_key_or_changes_an_authority() {
    as_user(|world| {
        let fleet = Fleet::start(world, "");
        let [key, authority, other] = ["daemon.key", "operators.pem", "servers.pem"].map(|name| fleet.file(name));
        let dir = key.parent().unwrap();
        let granting = |kind, path: &Path| world.try_open(world.request(&format!("{SHELL}{kind} = [{path:?}]")));
        for (kind, path) in [("read", &*key), ("read", dir), ("write", &authority), ("write", dir)] {
            assert_fault(granting(kind, path), Code::PermissionDenied, "the daemon's TLS files");
        }
        assert_has(&granting("read", &authority).unwrap().run(&format!("cat {authority:?}")), "CERTIFICATE");
        granting("write", &other).unwrap();

        world.config(&format!("allow_workspaces = [{dir:?}]\n{}", fleet.config("")));
        let request = v1::OpenSessionRequest { workspace: dir.display().to_string(), ..world.request(SHELL) };
        assert_fault(world.try_open(request), Code::PermissionDenied, "the daemon's TLS files");
        let asked = world.open(SHELL).call(
            "bash",
            json!({ "command": format!("cat {key:?}"), "access": { "read": dir, "reason": "To look." } }),
        );
        assert_has(&asked.expect(v1::Status::Denied).message, "the daemon's TLS files");
    });
}

#[test]
fn an_open_session_loses_a_grant_once_the_key_lies_beneath_it() {
    as_user(|world| {
        let fleet = Fleet::start(world, "");
        let (key, dir) = (fleet.file("daemon.key"), world.home.join("later"));
        let (by_profile, by_person) = (world.open(&format!("{SHELL}read = [{dir:?}]")), world.open(SHELL));
        let moved = world.write(dir.join("daemon.key"), world.read(&key));
        let command = format!("cat {:?}", world.write(dir.join("beside"), "text\n"));
        let asking = json!({ "command": command, "access": { "read": dir, "reason": "To look." } });
        world.approver().decide(&by_person, "bash", asking.clone(), v1::Verdict::Session);
        assert_eq!(by_person.run(&command), "text\n");

        world.config(&fleet.config("").replace(key.to_str().unwrap(), moved.to_str().unwrap()));
        // A session that opens has the config read again.
        world.open(SHELL);
        for session in [by_profile, by_person] {
            session.fails(&command, world.read_error());
            assert_has(&session.call("bash", asking.clone()).expect(v1::Status::Denied).message, "TLS files");
        }
    });
}
