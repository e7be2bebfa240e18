//! The parsers and matchers that Palier wrote, each as a function of arbitrary bytes that panics on a fault.
//!
//! `make fuzz` drives these with libFuzzer, and `make test` with the inputs that are kept beside this file.

use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use palier_api::v1::tool_call;
use palier_channel::Channel;
use palier_parser::parse;
use palier_policy::{BashCall, Config, Context, Decision, Dirs, Env, Hosts, Level, Origin, Profile, Rights, Tool};
use palier_proxy::{Connection, Process, Proxy, Spawner, Upstream};
use palier_supervisor::calls::{self, Buffer, Interpreter, MessageHeader, SocketAddress, Syscall, TimeFormat};
use palier_tools::FileCall;
use palier_workers::container::tunnel;
use palier_workers::store_client::{Message, Question};
use palier_workspace::undo::Replayed;
use palier_workspace::{Done, Failure, name};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

type Target = fn(&[u8]);

pub const TARGETS: [(&str, Target); 7] = [
    ("frames", frames),
    ("tunnel", tunnel),
    ("arguments", arguments),
    ("profiles", profiles),
    ("commands", commands),
    ("proxy", proxy),
    ("notifications", notifications),
];

/// What a worker sends. The first byte says which answer the daemon is waiting for.
fn frames(bytes: &[u8]) {
    let Some((kind, body)) = bytes.split_first().filter(|(_, body)| body.len() < 60_000) else { return };
    let (mut worker, daemon) = UnixStream::pair().unwrap();
    let length = if kind & 0x80 == 0 { (body.len() as u32).to_le_bytes().to_vec() } else { Vec::new() };
    worker.write_all(&[&length, body].concat()).unwrap();
    drop(worker);
    let daemon = Channel::from(OwnedFd::from(daemon));
    match kind % 8 {
        5 => drop(daemon.receive::<palier_workers::container::Report>()),
        7 => drop(daemon.receive::<palier_supervisor::Question>()),
        0 => drop(daemon.receive::<Message<Result<palier_workers::workspace::MasksUpdate, String>>>()),
        1 => drop(daemon.receive::<Result<palier_supervisor::monitor::Ending, String>>()),
        2 => drop(daemon.receive::<Result<palier_planner::Ready, palier_launcher::Unready>>()),
        3 => drop(daemon.receive::<Message<Result<Replayed, String>>>()),
        _ => match daemon.receive::<Message<Result<Result<Done, Failure>, String>>>() {
            Ok(Some(Message::Answer(Ok(Ok(done))))) => drop(palier_api::json::output(&done.output)),
            Ok(Some(Message::Question(Question::Save(batch, _)))) => {
                let deltas = palier_types::compose(batch.deltas);
                let said = palier_types::words::lasting("/w".as_ref(), &deltas).unwrap_or_default();
                assert!(!(said + &palier_types::words::summary(&deltas)).contains(char::is_control));
            }
            _ => {}
        },
    }
}

/// What a container sends on its engine's output, while it has one task.
fn tunnel(bytes: &[u8]) {
    let [(mut container, wire), (asker, tasks), (_answers, socket)] = [(); 3].map(|()| UnixStream::pair().unwrap());
    let asker = Channel::from(OwnedFd::from(asker));
    asker.send_with(tunnel::Shape::Plain, &[socket.as_fd()]).unwrap();
    container.write_all(&bytes[..bytes.len().min(60_000)]).unwrap();
    container.shutdown(std::net::Shutdown::Write).unwrap();
    let _ = tunnel::serve(&OwnedFd::from(tasks).into(), wire.into());
}

/// A tool's name, a space, and its JSON arguments.
fn arguments(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let (tool, json) = text.split_once(' ').unwrap_or_default();
    let path = name::unescape(json);
    assert_eq!(name::unescape(&name::escape(&path)), path);
    let call = match palier_api::json::parse_call(tool, json) {
        Ok(tool_call::Tool::ReadFile(arguments)) => FileCall::ReadFile(arguments),
        Ok(tool_call::Tool::Grep(arguments)) => FileCall::Grep(arguments),
        Ok(tool_call::Tool::EditFile(arguments)) => FileCall::EditFile(arguments),
        Ok(tool_call::Tool::MovePath(arguments)) => FileCall::MovePath(arguments),
        Ok(_) => return,
        Err(error) => return assert!(error.len() < 2000 && !error.contains(char::is_control), "{error}"),
    };
    let _ = call.validate();
}

fn resolve(origin: Origin, text: &[u8]) -> Option<Rights> {
    let profile = Profile::parse("agent", origin, Some("agent.toml".into()), text).ok()?;
    let env = Env::from([("HOME".to_owned(), "/users/me".to_owned())]);
    Rights::resolve(&profile, Context { config: &Config::default(), workspace: "/w".as_ref(), env: &env, parent: None })
        .ok()
}

/// Whatever a file in the workspace says, it grants nothing and approves nothing.
fn profiles(bytes: &[u8]) {
    let dirs = Dirs::from_vars(|name| ["HOME", "XDG_RUNTIME_DIR"].contains(&name).then(|| "/users/me".into())).unwrap();
    let _ = (Config::parse(&dirs, bytes), resolve(Origin::Operator, bytes));
    let Some(rights) = resolve(Origin::Untrusted, bytes) else { return };
    assert!(rights.grants.is_empty() && rights.level < Level::Yolo && rights.review == palier_policy::Review::Commands);
    let writes = [Tool::WriteFile, Tool::DeletePath].map(|tool| rights.decide_file(tool, Path::new("a"), &[]));
    assert!(!writes.into_iter().chain([rights.decide_bash(BashCall::new("ls", &parse("ls")), &[])]).any(is_allowed));
}

fn is_allowed(decision: Decision) -> bool {
    matches!(decision, Decision::Allow { .. })
}

/// A line that is allowed is whole: a command that follows it is seen. And "for this session" covers what was asked.
fn commands(bytes: &[u8]) {
    static RIGHTS: LazyLock<Rights> = LazyLock::new(|| {
        let profile = "safety = 'destructive'\n[tools.bash]\nallowlist = ['echo', 'git log']\ndenylist = ['rm']";
        resolve(Origin::Operator, profile.as_bytes()).unwrap()
    });
    let line = String::from_utf8_lossy(bytes);
    let script = parse(&line);
    let call = BashCall::new(&line, &script);
    // A parser that has been taken over can describe a line as anything at all.
    if let Ok(forged) = postcard::from_bytes(bytes) {
        let _ = RIGHTS.decide_bash(BashCall::new(&line, &forged), &[]);
    }
    match RIGHTS.decide_bash(call, &[]) {
        Decision::Allow { .. } => {
            let longer = format!("{line}\n\nother");
            assert!(!is_allowed(RIGHTS.decide_bash(BashCall::new(&longer, &parse(&longer)), &[])))
        }
        Decision::Ask => {
            let scopes = RIGHTS.propose_bash(call, &[]);
            assert!(scopes.is_empty() || is_allowed(RIGHTS.decide_bash(call, &scopes)), "{scopes:?}");
        }
        Decision::Deny { .. } => {}
    }
}

/// What a command sends to a proxy that has no hosts, and so never connects anywhere.
fn proxy(bytes: &[u8]) {
    static SERVED: LazyLock<(tokio::runtime::Runtime, std::net::SocketAddr)> = LazyLock::new(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        let observe = |connection: Connection| {
            let granted = Hosts::parse(["example.com", "*.example.org"]).unwrap();
            let host = connection.host.trim_end_matches('.').to_ascii_lowercase();
            let is_named = host == "example.com" || host.ends_with(".example.org");
            assert!(!connection.allowed && (is_named || !granted.allows(&connection.host, connection.port)));
            assert!(!connection.to_string().contains(char::is_control));
        };
        let in_this_process: Spawner = Box::new(|socket| {
            tokio::spawn(palier_proxy::confined::serve(socket, Vec::new()));
            Box::pin(async { Ok(Box::new(()) as Process) })
        });
        let proxy = Proxy::new(Hosts::default(), Upstream::from_env(&Env::new()), Arc::new(observe), in_this_process);
        runtime.spawn(async move { proxy.serve(listener, |_| true).await });
        (runtime, address)
    });
    let answer = SERVED.0.block_on(async {
        let mut stream = tokio::net::TcpStream::connect(SERVED.1).await.unwrap();
        let _ = stream.write_all(&[bytes, b"\r\n\r\n"].concat()).await;
        let mut answer = [0; 12];
        let read = tokio::time::timeout(std::time::Duration::from_millis(20), stream.read_exact(&mut answer)).await;
        // With a reset, the port is free at once.
        stream.set_zero_linger().unwrap();
        matches!(read, Ok(Ok(_))).then_some(answer)
    });
    assert!(answer.is_none_or(|status| status[9] != b'2'), "{answer:?}");
}

/// A call that a supervisor has intercepted: two bytes of its number, its six registers, and the memory that they name.
fn notifications(bytes: &[u8]) {
    let Some((number, rest)) = bytes.split_first_chunk() else { return };
    let Some((registers, memory)) = rest.split_first_chunk::<48>() else { return };
    let arguments: [u64; 6] = std::array::from_fn(|index| u64::from_le_bytes(registers.as_chunks().0[index]));
    let number = (u16::from_le_bytes(*number) % 512).into();
    // What is taken for a read may be left to the kernel, so it must be unable to change a file.
    if let Syscall::Read(_, calls::Read::Open { flags }) = calls::decode(number, arguments) {
        assert_eq!(flags & (libc::O_ACCMODE | libc::O_CREAT | libc::O_TRUNC | libc::O_PATH), 0);
    }
    match SocketAddress::parse(memory) {
        Ok(SocketAddress::Path(path)) => {
            let path = path.as_os_str().as_encoded_bytes();
            assert!((1..=108).contains(&path.len()) && !path.contains(&0) && memory[2..].starts_with(path));
        }
        Ok(SocketAddress::Abstract(name)) => assert_eq!((memory[2], &memory[3..]), (0, &*name)),
        Ok(SocketAddress::Internet(address)) => assert_eq!(address.port().to_be_bytes(), memory[2..4]),
        _ => {}
    }
    for format in [TimeFormat::Seconds, TimeFormat::Microseconds, TimeFormat::Nanoseconds] {
        assert!(format.parse(memory).is_err() || memory.len() >= format.size());
    }
    if let Some(Interpreter { program, .. }) = Interpreter::parse(memory) {
        assert!(!program.is_empty() && !program.as_encoded_bytes().iter().any(|byte| b" \t\n\0".contains(byte)));
    }
    assert_eq!(MessageHeader::parse(memory).is_ok(), memory.len() >= 32);
    assert_eq!(Buffer::parse_list(memory).len(), memory.len() / Buffer::BYTES);
}
