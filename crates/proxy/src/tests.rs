//! The proxy against servers on the loopback. Names go to a resolver of the tests' own, and never to the system's.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use palier_policy::Hosts;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::daemon::MAX_CONNECTIONS;
use crate::daemon::route::admit;
use crate::protocol::{Job, Opened, Purpose, Request, Target};
use crate::wire::Wire;
use crate::{Connection, Process, Proxy, Reason, Spawner, Upstream, confined};

struct Rig {
    proxy: Proxy,
    port: u16,
    seen: Arc<Mutex<Vec<Connection>>>,
    task: JoinHandle<()>,
}

impl Rig {
    async fn new(hosts: &[&str], env: &[(&str, &str)]) -> Self {
        let in_this_process: Spawner = Box::new(|socket| {
            tokio::spawn(confined::serve(socket, Vec::new()));
            Box::pin(async { Ok(Box::new(()) as Process) })
        });
        Self::with_worker(hosts, env, in_this_process).await
    }

    async fn with_worker(hosts: &[&str], env: &[(&str, &str)], spawn: Spawner) -> Self {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let log = Arc::clone(&seen);
        let observer = Arc::new(move |connection| log.lock().unwrap().push(connection));
        let upstream = Upstream::from_env(env.iter().copied());
        let mut proxy = Proxy::new(Hosts::parse(hosts).unwrap(), upstream, observer, spawn);
        Arc::get_mut(&mut proxy.router).unwrap().resolver = |name, port| {
            assert_ne!(name, "refused.test", "a refused name was looked up");
            if name == "slow.test" {
                return Box::pin(std::future::pending());
            }
            let found = (name == "inside.test").then(|| vec![SocketAddr::from(([127, 0, 0, 1], port))]);
            Box::pin(async { found.ok_or_else(|| io::Error::other("no such name")) })
        };
        let (listener, port) = listen().await;
        let serving = proxy.clone();
        Self { proxy, port, seen, task: tokio::spawn(async move { serving.serve(listener, |_| true).await }) }
    }

    async fn send(&self, request: &str) -> TcpStream {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port)).await.unwrap();
        stream.write_all(request.as_bytes()).await.unwrap();
        stream
    }

    /// The status of a `CONNECT`, and its connection.
    async fn connect(&self, authority: &str, token: Option<&str>) -> (u16, TcpStream) {
        let credentials = token.map(|token| BASE64_STANDARD.encode(format!("palier:{token}")));
        let header = credentials.map(|encoded| format!("Proxy-Authorization: Basic {encoded}\r\n")).unwrap_or_default();
        let mut stream = self.send(&format!("CONNECT {authority} HTTP/1.1\r\n{header}\r\n")).await;
        (head(&mut stream).await[9..12].parse().unwrap(), stream)
    }

    fn reasons(&self) -> Vec<Reason> {
        self.seen.lock().unwrap().iter().map(|connection| connection.reason.clone()).collect()
    }
}

async fn listen() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

async fn soon<T>(future: impl Future<Output = T>) -> T {
    timeout(Duration::from_secs(20), future).await.expect("it took too long")
}

async fn accept(listener: &TcpListener) -> TcpStream {
    soon(listener.accept()).await.unwrap().0
}

async fn is_untouched(listener: &TcpListener) -> bool {
    timeout(Duration::from_millis(50), listener.accept()).await.is_err()
}

async fn head(stream: &mut TcpStream) -> String {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(soon(stream.read_u8()).await.unwrap());
    }
    String::from_utf8(head).unwrap()
}

async fn rest(stream: &mut TcpStream) -> String {
    let mut rest = String::new();
    soon(stream.read_to_string(&mut rest)).await.unwrap();
    rest
}

#[tokio::test]
async fn a_tunnel_carries_early_bytes_and_a_half_close() {
    let (server, port) = listen().await;
    let rig = Rig::new(&[&format!("localhost:{port}")], &[]).await;
    let mut client = rig.send(&format!("CONNECT localhost:{port} HTTP/1.1\r\n\r\nearly")).await;
    assert!(head(&mut client).await.starts_with("HTTP/1.1 200"));
    client.shutdown().await.unwrap();
    let mut far = accept(&server).await;
    assert_eq!(rest(&mut far).await, "early");
    far.write_all(b"late").await.unwrap();
    drop(far);
    assert_eq!(rest(&mut client).await, "late");
    let expected = Connection { host: "localhost".into(), port, allowed: true, reason: Reason::Granted };
    assert_eq!(*rig.seen.lock().unwrap(), [expected]);
}

#[tokio::test]
async fn a_plain_request_arrives_with_the_judged_host_and_no_proxy_headers() {
    let (server, port) = listen().await;
    let rig = Rig::new(&[&format!("localhost:{port}")], &[]).await;
    let request = format!(
        "POST http://localhost:{port}/a?b=c HTTP/1.1\r\nHost: other.test\r\nProxy-Authorization: Basic eDp5\r\n\
         Connection: x-private\r\nX-Private: 1\r\nContent-Length: 2\r\n\r\nhi\
         GET http://refused.test/ HTTP/1.1\r\nConnection: close\r\n\r\n"
    );
    let mut client = rig.send(&request).await;
    let mut far = accept(&server).await;
    let arrived = head(&mut far).await.to_lowercase();
    let mut lines = Vec::from_iter(arrived.trim().lines());
    lines.sort_unstable();
    assert_eq!(lines, ["content-length: 2", &format!("host: localhost:{port}"), "post /a?b=c http/1.1"]);
    assert_eq!(far.read_u16().await.unwrap().to_be_bytes(), *b"hi");
    far.write_all(b"HTTP/1.1 201 Created\r\nContent-Length: 4\r\n\r\ndone").await.unwrap();

    let answers = rest(&mut client).await;
    assert!(answers.starts_with("HTTP/1.1 201") && answers.contains("doneHTTP/1.1 403"), "{answers}");
    assert!(answers.ends_with("needs \"refused.test\" in the profile's [palier] hosts.\n"), "{answers}");
}

#[tokio::test]
async fn another_port_of_a_granted_host_is_refused() {
    let ((_granted, port), (other, other_port)) = (listen().await, listen().await);
    let rig = Rig::new(&[&format!("localhost:{port}")], &[]).await;
    assert_eq!(rig.connect(&format!("127.0.0.1:{port}"), None).await.0, 200);
    assert_eq!(rig.connect(&format!("127.0.0.1:{other_port}"), None).await.0, 403);
    assert!(is_untouched(&other).await);
    assert_eq!(rig.seen.lock().unwrap()[1].missing_grant(), Some(format!("127.0.0.1:{other_port}")));
}

#[tokio::test]
async fn a_name_that_leads_to_the_loopback_needs_that_address_granted() {
    let (server, port) = listen().await;
    let name = format!("inside.test:{port}");
    let rig = Rig::new(&[&name], &[]).await;
    assert_eq!(rig.connect(&name, None).await.0, 403);
    assert!(is_untouched(&server).await);
    let grant = rig.seen.lock().unwrap()[0].missing_grant().unwrap();
    assert_eq!(Rig::new(&[&name, &grant], &[]).await.connect(&name, None).await.0, 200);
}

#[test]
fn only_public_or_granted_addresses_are_admitted() {
    let [public, private, granted] = ["203.0.113.7:443", "10.0.0.1:443", "10.0.0.2:443"].map(|a| a.parse().unwrap());
    let hosts = Hosts::parse(["example.test", "10.0.0.2"]).unwrap();
    assert_eq!(admit(&hosts, vec![private, public, granted]), Ok(vec![public, granted]));
    assert_eq!(admit(&hosts, vec![private]), Err(Reason::PrivateAddress(private)));
}

#[tokio::test]
async fn a_granted_host_that_fails_is_not_called_refused() {
    let rig = Rig::new(&["nowhere.test"], &[]).await;
    assert_eq!(rig.connect("nowhere.test:443", None).await.0, 502);
    let seen = rig.seen.lock().unwrap();
    assert!(seen[0].allowed && seen[0].missing_grant().is_none());
}

#[tokio::test]
async fn what_is_not_a_proxy_request_is_turned_away() {
    let rig = Rig::new(&["nowhere.test"], &[]).await;
    let long = format!("GET http://nowhere.test/ HTTP/1.1\r\nX: {}", "x".repeat(70_000));
    for (request, status) in [
        ("GET / HTTP/1.1\r\nHost: nowhere.test\r\n\r\n", "400"),
        ("GET https://nowhere.test/ HTTP/1.1\r\n\r\n", "400"),
        ("CONNECT nowhere.test HTTP/1.1\r\n\r\n", "400"),
        ("\x16\x03\x01\r\n\r\n", "400"),
        (&long, "431"),
    ] {
        assert_eq!(&head(&mut rig.send(request).await).await[9..12], status);
    }
    assert_eq!(rig.reasons(), []);
}

#[tokio::test]
async fn a_lease_serves_its_token_alone_and_takes_its_tunnels_with_it() {
    let (server, port) = listen().await;
    let target = format!("localhost:{port}");
    let rig = Rig::new(&[], &[]).await;
    let lease = rig.proxy.lend(Hosts::parse([&target]).unwrap()).unwrap();
    let other = rig.proxy.lend(Hosts::default()).unwrap();
    let token = lease.token().to_owned();

    assert_eq!(rig.connect(&target, None).await.0, 407);
    assert_eq!(rig.connect(&target, Some(other.token())).await.0, 403);
    assert_eq!(rig.connect("refused.test:443", Some(&token)).await.0, 403);
    assert!(is_untouched(&server).await);
    let (status, mut tunnel) = rig.connect(&target, Some(&token)).await;
    assert_eq!((status, rig.reasons().pop()), (200, Some(Reason::Lent)));

    drop(lease);
    assert_eq!(rest(&mut tunnel).await, "");
    assert_eq!(rig.connect(&target, Some(&token)).await.0, 403);
    assert_eq!(rig.connect(&target, None).await.0, 403);
}

#[tokio::test]
async fn dropping_the_proxy_ends_tunnels_and_requests() {
    let (server, port) = listen().await;
    let rig = Rig::new(&[&format!("localhost:{port}")], &[]).await;
    let _tunnel = rig.connect(&format!("localhost:{port}"), None).await;
    let _request = rig.send(&format!("GET http://localhost:{port}/ HTTP/1.1\r\n\r\n")).await;
    let (mut tunnel, mut request) = (accept(&server).await, accept(&server).await);
    head(&mut request).await;
    rig.task.abort();
    assert_eq!((rest(&mut tunnel).await, rest(&mut request).await), (String::new(), String::new()));
}

#[tokio::test]
async fn connections_over_the_limit_wait_for_a_place() {
    let rig = Rig::new(&[], &[]).await;
    let mut held = Vec::new();
    for _ in 0..MAX_CONNECTIONS {
        held.push(rig.send("").await);
    }
    let mut waiting = rig.send("GET http://refused.test/ HTTP/1.1\r\n\r\n").await;
    assert!(timeout(Duration::from_millis(100), waiting.read_u8()).await.is_err());
    held.pop();
    assert!(head(&mut waiting).await.starts_with("HTTP/1.1 403"));
}

#[tokio::test]
async fn a_forward_carries_plain_tcp_while_its_port_is_granted() {
    let ((server, port), (inside, inside_port)) = (listen().await, listen().await);
    let rig = Rig::new(&[], &[]).await;
    let proxy = rig.proxy.clone();
    tokio::spawn(async move { proxy.forward(inside, port, |_| true).await });
    let dial = async || TcpStream::connect(("127.0.0.1", inside_port)).await.unwrap();

    assert_eq!(rest(&mut dial().await).await, "");
    assert!(is_untouched(&server).await);
    let _lease = rig.proxy.lend(Hosts::parse([format!("localhost:{port}")]).unwrap()).unwrap();
    let mut client = dial().await;
    accept(&server).await.write_all(b"the server speaks first").await.unwrap();
    assert_eq!(rest(&mut client).await, "the server speaks first");
    assert_eq!(rig.reasons(), [Reason::NotGranted, Reason::Lent]);
}

#[tokio::test]
async fn the_users_proxy_gets_granted_requests_with_its_own_credentials() {
    let (upstream, port) = listen().await;
    let url = format!("http://me:p%40ss@127.0.0.1:{port}");
    let rig = Rig::new(&["far.test", "inside.test"], &[("HTTPS_PROXY", &url), ("all_proxy", &url)]).await;
    let credentials = BASE64_STANDARD.encode("me:p@ss");

    let mut client = rig.send("CONNECT far.test:443 HTTP/1.1\r\n\r\n").await;
    let mut far = accept(&upstream).await;
    let asked = head(&mut far).await;
    assert!(asked.starts_with("CONNECT far.test:443 ") && asked.contains(&credentials), "{asked}");
    far.write_all(b"HTTP/1.1 200 OK\r\n\r\nbanner").await.unwrap();
    drop(far);
    assert!(rest(&mut client).await.ends_with("\r\n\r\nbanner"));

    let _client = rig.send("GET http://far.test/x HTTP/1.1\r\n\r\n").await;
    let asked = head(&mut accept(&upstream).await).await;
    assert!(asked.starts_with("GET http://far.test/x ") && asked.contains(&credentials), "{asked}");

    let mut client = rig.send("CONNECT far.test:443 HTTP/1.1\r\n\r\n").await;
    let mut far = accept(&upstream).await;
    head(&mut far).await;
    far.write_all(b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n").await.unwrap();
    assert!(head(&mut client).await.starts_with("HTTP/1.1 502"));
    let failure = "the upstream proxy answered 407 Proxy Authentication Required";
    assert_eq!(rig.reasons().pop(), Some(Reason::Unreachable(failure.to_owned())));

    assert_eq!(rig.connect("refused.test:443", None).await.0, 403);
    assert_eq!(rig.connect("inside.test:443", None).await.0, 403);
    assert!(is_untouched(&upstream).await);
}

#[tokio::test]
async fn a_proxy_whose_url_cannot_be_read_is_not_gone_round() {
    let ((fallback, fallback_port), (server, port)) = (listen().await, listen().await);
    let (host, fallback_url) = (format!("inside.test:{port}"), format!("http://127.0.0.1:{fallback_port}"));
    let hosts = [&*host, &*format!("localhost:{port}")];
    let bad =
        ["http://me:hunter2 @localhost", "http://me:hunter2/x@localhost", "htp://localhost", "http://", "http://:1"];
    for url in bad.into_iter().chain(["http://localhost:99999", "http://[::1", "\"http://localhost\"", " "]) {
        for env in [&[("ALL_PROXY", url)][..], &[("https_proxy", url), ("all_proxy", &fallback_url)]] {
            let rig = Rig::new(&hosts, env).await;
            assert_eq!(rig.connect(&host, None).await.0, 502, "{url}");
            let cause =
                format!("the upstream proxy in {} is not of the form http://[USER:PASSWORD@]HOST[:PORT]", env[0].0);
            assert_eq!(rig.reasons(), [Reason::Unreachable(cause)], "{url}");
        }
    }
    assert!(is_untouched(&server).await && is_untouched(&fallback).await);
    for env in [[("all_proxy", bad[0]), ("no_proxy", ".test")], [("http_proxy", bad[0]), ("https_proxy", "")]] {
        assert_eq!(Rig::new(&hosts, &env).await.connect(&host, None).await.0, 200);
    }
}

#[tokio::test]
async fn no_proxy_and_the_loopback_go_direct_and_socks_is_not_gone_round() {
    let ((upstream, upstream_port), (_server, port)) = (listen().await, listen().await);
    let hosts = [&*format!("inside.test:{port}"), &*format!("localhost:{port}")];
    let url = format!("socks5://127.0.0.1:{upstream_port}");
    let rig = Rig::new(&hosts, &[("ALL_PROXY", &url)]).await;
    assert_eq!((rig.connect(hosts[0], None).await.0, rig.connect(hosts[1], None).await.0), (502, 200));
    let rig = Rig::new(&hosts, &[("ALL_PROXY", &url), ("NO_PROXY", "x.example, .test")]).await;
    assert_eq!(rig.connect(hosts[0], None).await.0, 200);
    assert!(is_untouched(&upstream).await);
}

#[tokio::test]
async fn a_slow_lookup_holds_up_no_other_and_is_recorded_when_its_client_leaves() {
    let (_server, port) = listen().await;
    let rig = Rig::new(&["slow.test", &format!("localhost:{port}")], &[]).await;
    let waiting = rig.send("CONNECT slow.test:443 HTTP/1.1\r\n\r\n").await;
    assert_eq!(rig.connect(&format!("localhost:{port}"), None).await.0, 200);
    drop(waiting);
    soon(async {
        while rig.reasons().len() < 2 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
    assert_eq!(rig.reasons(), [Reason::Granted, Reason::Unreachable("the command hung up first".to_owned())]);
}

#[tokio::test]
async fn a_host_or_a_password_of_any_length_is_refused_in_words() {
    let rig = Rig::new(&["nowhere.test"], &[]).await;
    let long = "x".repeat(20_000);
    assert_eq!(rig.connect(&format!("{long}.test:443"), Some(&long)).await.0, 403);
}

/// A test in the worker's place, which does not keep to the worker's rules.
struct FalseWorker {
    rig: Rig,
    client: TcpStream,
    requests: Wire,
    /// Its copy of the client's socket, which it never closes.
    _kept: Vec<std::os::fd::OwnedFd>,
}

impl FalseWorker {
    async fn new(hosts: &[&str]) -> Self {
        let (sender, mut started) = tokio::sync::mpsc::unbounded_channel();
        let spawn: Spawner = Box::new(move |socket| {
            sender.send(socket).unwrap();
            Box::pin(async { Ok(Box::new(()) as Process) })
        });
        let rig = Rig::with_worker(hosts, &[], spawn).await;
        let client = rig.send("").await;
        let mut jobs = Wire::new(soon(started.recv()).await.unwrap()).unwrap();
        let (_, mut files) = soon(jobs.receive::<Job>()).await.unwrap();
        Self { rig, client, requests: Wire::new(files.remove(0)).unwrap(), _kept: files }
    }

    async fn open(&mut self, host: &str, port: u16, token: Option<&str>) -> io::Result<Option<TcpStream>> {
        let target = Target { host: host.to_owned(), port, purpose: Purpose::Tunnel, token: token.map(Vec::from) };
        let (opened, mut files) = soon(self.requests.ask(|reply| Request::Open(target, reply))).await?;
        assert_eq!(files.len(), usize::from(matches!(opened, Opened::Connected(..))));
        Ok(files.pop().map(|socket| TcpStream::from_std(socket.into()).unwrap()))
    }
}

#[tokio::test]
async fn the_daemon_ends_a_lent_connection_that_the_worker_keeps() {
    let (server, port) = listen().await;
    let mut worker = FalseWorker::new(&[]).await;
    let lease = worker.rig.proxy.lend(Hosts::parse([format!("localhost:{port}")]).unwrap()).unwrap();
    let mut kept = worker.open("localhost", port, Some(lease.token())).await.unwrap().unwrap();
    kept.write_all(b"in time").await.unwrap();
    drop(lease);
    assert_eq!(rest(&mut accept(&server).await).await, "in time");
    assert_eq!(kept.write_all(b"late").await.unwrap_err().kind(), io::ErrorKind::BrokenPipe);
    assert_eq!(rest(&mut worker.client).await, "");
}

#[tokio::test]
async fn the_worker_has_one_connection_for_each_client() {
    let (server, port) = listen().await;
    let mut worker = FalseWorker::new(&[&format!("localhost:{port}")]).await;
    let mut first = worker.open("localhost", port, None).await.unwrap().unwrap();
    let mut second = worker.open("localhost", port, None).await.unwrap().unwrap();
    assert_eq!(rest(&mut accept(&server).await).await, "");
    assert_eq!(first.write_all(b"x").await.unwrap_err().kind(), io::ErrorKind::BrokenPipe);
    second.write_all(b"x").await.unwrap();
}

#[tokio::test]
async fn what_the_worker_says_is_bounded_and_cleaned_before_it_is_recorded() {
    let mut worker = FalseWorker::new(&[]).await;
    assert!(worker.open("a\x1b[2J\n.test", 443, None).await.unwrap().is_none());
    assert!(worker.open(&"x".repeat(2000), 443, None).await.is_err());
    assert_eq!(*worker.rig.seen.lock().unwrap(), [Connection::new("a?[2J?.test", 443, Reason::NotGranted)]);

    let mut worker = FalseWorker::new(&[]).await;
    assert!(worker.requests.ask(|reply| Request::UpstreamFailed("invented".to_owned(), reply)).await.is_err());
    assert_eq!(worker.rig.reasons(), []);
}
