//! A daemon that serves remote clients, on a loopback port.

mod access;
mod certificates;
mod command_line;
mod limits;
mod monitoring;
mod resume;

use std::net::SocketAddr;
use std::path::PathBuf;

use palier_api::client::{Client, RemoteError, Server};
use palier_api::v1;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustix::process::Signal;

use crate::harness::{SHELL, Session, World};

type Authority = CertifiedIssuer<'static, KeyPair>;

fn named(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

fn authority_params(name: &str) -> CertificateParams {
    let mut params = named(name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

fn authority(name: &str) -> Authority {
    Authority::self_signed(authority_params(name), KeyPair::generate().unwrap()).unwrap()
}

/// A world's daemon, restarted with `[listen]` and `[metrics]`. It has the profile `shell`.
struct Fleet<'a> {
    world: &'a World,
    servers: Authority,
    agents: Authority,
    operators: Authority,
    /// Where clients may name workspaces.
    work: PathBuf,
}

impl<'a> Fleet<'a> {
    /// `more` has more keys of `[listen]`.
    fn start(world: &'a World, more: &str) -> Self {
        let fleet = Self::prepare(world, more);
        world.start_daemon();
        fleet
    }

    /// The same, with the daemon stopped.
    fn prepare(world: &'a World, more: &str) -> Self {
        world.stop_daemon(Signal::TERM);
        let [servers, agents, operators] = ["servers", "agents", "operators"].map(authority);
        let fleet = Self { world, servers, agents, operators, work: world.root.join("work") };
        std::fs::create_dir(&fleet.work).unwrap();
        for (name, authority) in
            [("servers", &fleet.servers), ("agents", &fleet.agents), ("operators", &fleet.operators)]
        {
            world.write(fleet.file(&format!("{name}.pem")), authority.pem());
        }
        fleet.issue("daemon", CertificateParams::new(["127.0.0.1".to_owned()]).unwrap(), &fleet.servers);
        world.profile("shell", SHELL);
        world.config(&fleet.config(more));
        fleet
    }

    fn config(&self, more: &str) -> String {
        let [certificate, key, agents, operators] =
            ["daemon.pem", "daemon.key", "agents.pem", "operators.pem"].map(|name| self.file(name));
        format!(
            "[metrics]\naddress = \"127.0.0.1:0\"\n[listen]\naddress = \"127.0.0.1:0\"\ncertificate = {certificate:?}\n\
             key = {key:?}\nclient_ca = {agents:?}\noperator_ca = {operators:?}\nworkspaces = [{:?}]\n{more}",
            self.work
        )
    }

    fn file(&self, name: &str) -> PathBuf {
        self.world.root.join("tls").join(name)
    }

    /// Writes `FILE.pem` and `FILE.key`.
    fn issue(&self, file: &str, params: CertificateParams, by: &Authority) {
        let key = KeyPair::generate().unwrap();
        self.world.write(self.file(&format!("{file}.pem")), params.signed_by(&key, by).unwrap().pem() + &by.pem());
        self.world.write(self.file(&format!("{file}.key")), key.serialize_pem());
    }

    /// The address on the daemon's last line that has `words`.
    fn logged_address(&self, words: &str) -> SocketAddr {
        let log = self.world.daemon_log();
        let line = log.lines().rfind(|line| line.contains(words)).unwrap_or_else(|| panic!("{log}"));
        regex::Regex::new(r"127\.0\.0\.1:\d+").unwrap().find(line).unwrap().as_str().parse().unwrap()
    }

    fn address(&self) -> SocketAddr {
        self.logged_address("listening for remote clients")
    }

    /// How the holder of `FILE.pem` reaches the daemon.
    fn server(&self, file: &str) -> Server {
        let [certificate, key] = ["pem", "key"].map(|ending| self.file(&format!("{file}.{ending}")));
        Server { address: self.address().to_string(), ca: self.file("servers.pem"), certificate, key }
    }

    fn connect(&self, server: &Server) -> Result<Client, RemoteError> {
        self.world.block_on(Client::connect_to(server))
    }

    fn agent(&self, name: &str) -> Client {
        self.issue(name, named(name), &self.agents);
        self.connect(&self.server(name)).unwrap()
    }

    fn operator(&self, name: &str) -> Client {
        self.issue(name, named(name), &self.operators);
        self.connect(&self.server(name)).unwrap()
    }

    /// A request for `profile` in the workspace `project`.
    fn request(&self, profile: &str) -> v1::OpenSessionRequest {
        let workspace = self.work.join("project").display().to_string();
        v1::OpenSessionRequest { workspace, environment: Default::default(), ..self.world.request(profile) }
    }

    fn try_open(&self, client: &Client, request: v1::OpenSessionRequest) -> Result<Session<'a>, tonic::Status> {
        self.world.try_open_with(client.clone(), request)
    }

    #[track_caller]
    fn open(&self, client: &Client, profile: &str) -> Session<'a> {
        self.try_open(client, self.request(profile)).unwrap()
    }

    /// A page of the metrics port, with its status line and headers.
    fn page(&self, path: &str) -> String {
        use std::io::{Read, Write};
        let mut stream = std::net::TcpStream::connect(self.logged_address("serving metrics")).unwrap();
        write!(stream, "GET {path} HTTP/1.1\r\nHost: palier\r\n\r\n").unwrap();
        let mut page = String::new();
        stream.read_to_string(&mut page).unwrap();
        page
    }
}

#[track_caller]
fn assert_fault<T: std::fmt::Debug>(outcome: Result<T, tonic::Status>, code: tonic::Code, words: &str) {
    let fault = outcome.unwrap_err();
    assert!(fault.code() == code && fault.message().contains(words), "expected {code:?} and {words:?}: {fault:?}");
}

fn bash(command: &str) -> v1::tool_call::Tool {
    v1::tool_call::Tool::Bash(v1::BashArgs { command: command.to_owned(), ..Default::default() })
}
