//! Tokens that commands use and never see. `clients.py` has the real clients, and TLS.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use palier_api::v1::OpenSessionRequest;
use serde_json::json;

use crate::fixtures::{Rust, Scripts, free_port, open_with};
use crate::harness::*;

const VALUE: &str = "real-value-4f9a1c77";

/// A server on the loopback that repeats each request's `Authorization`, and notes it.
pub struct Echo {
    pub port: u16,
    seen: Arc<Mutex<Vec<String>>>,
}

impl Echo {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (port, seen) = (listener.local_addr().unwrap().port(), Arc::<Mutex<Vec<String>>>::default());
        let noted = Arc::clone(&seen);
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let head = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
                let Some(value) =
                    Vec::from_iter(head).iter().find_map(|it| it.strip_prefix("Authorization: ").map(String::from))
                else {
                    continue;
                };
                noted.lock().unwrap().push(value.clone());
                let _ = write!(
                    stream,
                    "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{value}",
                    value.len()
                );
            }
        });
        Self { port, seen }
    }

    /// The values that it has been sent since this was last asked.
    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.seen.lock().unwrap())
    }

    /// A command that sends `$API_TOKEN`, and prints the response.
    pub fn request(&self, method: &str, path: &str) -> String {
        let head = format!(
            r"{method} {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nAuthorization: $API_TOKEN\r\n\r\n"
        );
        format!("exec 3<>/dev/tcp/127.0.0.1/{}; printf \"{head}\" >&3; cat <&3", self.port)
    }

    fn profile(&self, keys: &str) -> String {
        format!("{SHELL}env = [\"*_TOKEN\"]\n[palier.credentials.api]\nhosts = [\"localhost:{}\"]\n{keys}\n", self.port)
    }
}

#[test]
fn a_value_from_a_variable_a_file_or_a_command_reaches_its_host_and_nothing_else() {
    on_both_tiers(|world| {
        let server = Echo::start();
        world.write("token.txt", format!("\u{feff}{VALUE}\r\n"));
        for source in ["env = \"API_TOKEN\"", "file = \"token.txt\"", "command = [\"printenv\", \"TWIN_TOKEN\"]"] {
            let mut env = vec![("TWIN_TOKEN", VALUE.to_owned())];
            env.extend(source.starts_with("env").then(|| ("API_TOKEN", VALUE.to_owned())));
            let session = open_with(world, &server.profile(source), &env);
            assert!(!session.info.warnings.concat().contains("credential"), "{:?}", session.info.warnings);
            let response = session.run(&server.request("GET", "/"));
            assert_eq!(server.take(), [VALUE]);
            assert!(response.ends_with(&"*".repeat(VALUE.len())), "{response}");
            let shown = session.run(if source.starts_with("file") { "env; cat token.txt" } else { "env" });
            assert_has(&shown, "TWIN_TOKEN=palier-");
            assert!(!shown.contains(VALUE), "{shown}");
        }
        let uses = || Vec::from_iter(world.log(&[]).into_iter().filter(|event| event["kind"] == "credential"));
        eventually("each use is logged", || uses().len() == 3);
        assert_eq!(
            [&uses()[0]["subject"], &uses()[0]["outcome"]],
            [&json!(format!("GET localhost:{}/", server.port)), &json!("allowed")]
        );
        assert!(!format!("{:?}{}", world.log(&[]), world.daemon_log()).contains(VALUE));
    });
}

#[test]
fn env_from_does_not_put_the_value_in_place_of_the_placeholder() {
    as_user(|world| {
        world.write(".env", format!("API_TOKEN={VALUE}\nPORT=81\n"));
        let passed = "env_from = { \".env\" = [\"API_TOKEN\", \"PORT\"] }";
        let profile = format!("{SHELL}{passed}\n[palier.credentials.api]\nenv = \"API_TOKEN\"\nhosts = [\"a.test\"]");
        let session = open_with(world, &profile, &[("API_TOKEN", VALUE.to_owned())]);
        assert_eq!(session.run("echo ${API_TOKEN:0:7} $PORT"), "palier- 81\n");
    });
}

#[test]
fn a_subagent_has_at_most_its_parents_methods_and_paths_and_never_the_value() {
    as_user(|world| {
        let server = Echo::start();
        let env =
            [("API_TOKEN", VALUE.to_owned()), ("TWIN_TOKEN", VALUE.to_owned()), ("OTHER", "another-secret".to_owned())];
        let parent = open_with(world, &server.profile("env = \"API_TOKEN\"\nmethods = [\"get\"]"), &env);
        let child = |profile: &str| {
            let mut request = OpenSessionRequest { parent_id: parent.info.id.clone(), ..world.request(profile) };
            request.environment.extend(env.clone().map(|(name, value)| (name.to_owned(), value)));
            world.try_open(request).unwrap()
        };
        let wide =
            child(&server.profile(
                "command = [\"printenv\", \"OTHER\"]\nmethods = [\"GET\", \"DELETE\"]\npaths = [\"/issues/*\"]",
            ));
        assert_has(&wide.run(&server.request("GET", "/issues/1")), "200 OK");
        assert_eq!(server.take(), [VALUE]);
        for (method, path) in [("DELETE", "/issues/1"), ("GET", "/keys"), ("GET", "/issues/../keys")] {
            let reply = wide.bash(&server.request(method, path));
            assert_has(reply.stdout(), "403 Forbidden");
            assert_has(&reply.message, "[palier.credentials.api]");
        }
        assert_eq!(server.take(), [""; 0]);
        assert_eq!(child(&format!("{SHELL}env = [\"*_TOKEN\"]")).run("echo \"[$API_TOKEN$TWIN_TOKEN]\""), "[]\n");
    });
}

#[test]
fn neither_a_profile_nor_a_program_in_the_workspace_is_run_for_a_value() {
    as_user(|world| {
        let (server, mark) = (Echo::start(), world.outside.join("ran"));
        world.write(".palier/agents/planted.toml", server.profile(&format!("command = [\"touch\", {mark:?}]")));
        assert_has(&world.open("planted").info.warnings.join("\n"), "palier.credentials");

        world.write(".venv/bin/printenv", format!("#!/bin/sh\ntouch {mark:?}\n"));
        world.sh("chmod +x .venv/bin/printenv");
        let env =
            [("PATH", format!("{}/.venv/bin:/usr/bin:/bin", world.workspace.display())), ("KEPT", VALUE.to_owned())];
        open_with(world, &server.profile("command = [\"printenv\", \"KEPT\"]"), &env).run(&server.request("GET", "/"));
        assert_eq!(server.take(), [VALUE]);
        let session = open_with(
            world,
            &server.profile(&format!("command = [\"{}/.venv/bin/printenv\"]", world.workspace.display())),
            &env,
        );
        assert_has(&session.info.warnings.join("\n"), "lies where an agent could write");
        let script = format!("command = [\"sh\", \"{}/.venv/bin/printenv\"]", world.workspace.display());
        assert_has(&world.open(&server.profile(&script)).info.warnings.join("\n"), "lies where an agent could write");
        assert!(!mark.exists());
    });
}

#[test]
fn a_credential_that_is_wrong_or_has_no_value_is_named_with_the_cause() {
    as_user(|world| {
        let table = |keys: &str| format!("{SHELL}[palier.credentials.api]\n{keys}\n");
        for (keys, cause) in [
            ("env = \"A\"", "needs `hosts`"),
            ("env = \"A\"\nhosts = [\"*\"]", "cannot be \"*\""),
            ("hosts = [\"a.test\"]", "needs `env`, `file` or `command`"),
            ("file = \"a\"\ncommand = [\"a\"]\nhosts = [\"a.test\"]", "not both"),
            ("env = \"A\"\nhosts = [\"a.test\"]\nmethod = [\"GET\"]", "Did you mean `methods`"),
            ("env = \"A\"\nhosts = [\"a.test\"]\npaths = []", "must not be empty"),
            ("env = \"A\"\nhosts = [\"a.test\"]\npaths = [\"repos/*\"]", "must start with /"),
        ] {
            assert_has(world.try_open(world.request(&table(keys))).unwrap_err().message(), cause);
        }
        world.write("two-lines", "a\nb\n");
        for (keys, cause) in [
            ("env = \"UNSET\"", "UNSET is not set"),
            ("file = \"two-lines\"", "not one line"),
            ("command = [\"false\"]", "exit status: 1"),
        ] {
            assert_has(&world.open(&table(&format!("{keys}\nhosts = [\"a.test\"]"))).info.warnings.join("\n"), cause);
        }
    });
}

#[test]
#[ignore = "make e2e"]
fn no_command_can_listen_in_place_of_a_local_service_that_is_sent_a_value() {
    on_both_tiers(|world| {
        let [port, other] = [(); 2].map(|()| free_port("127.0.0.1"));
        let profile = format!("{SHELL}[palier.credentials.api]\nenv = \"API_TOKEN\"\nhosts = [\"localhost:{port}\"]");
        let session = open_with(world, &profile, &[("API_TOKEN", VALUE.to_owned())]);
        let listen =
            |port| format!("/usr/bin/python3 -c 'import socket; socket.create_server((\"127.0.0.1\", {port}))'");
        session.run(&listen(other));
        session.fails(&listen(port), "Address already in use");
    });
}

#[test]
#[ignore = "make e2e"]
fn curl_git_gh_pip_uv_npm_and_cargo_use_credentials_over_tls() {
    let (scripts, rust) = (Scripts::copy("credentials"), Rust::install());
    scripts.link_tool("toolchains");
    scripts.run("/usr/bin/python3", "clients.py", |command| _ = command.arg(scripts.path("")).envs(rust.env()));
}
