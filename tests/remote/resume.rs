//! Broken connections, and daemons that stop or die.

use std::sync::{Arc, Mutex};

use palier_api::client::{Call, Client, Server};
use palier_api::v1::{self, call_event::Kind as Event};
use rustix::process::{Signal, kill_process};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tonic::Code;

use super::{Fleet, assert_fault, bash};
use crate::harness::{Session, World, as_user, assert_has, eventually};

const COUNT_AND_WAIT: &str = "echo ran >> runs; until [ -e go ]; do sleep 0.1; done; echo done";

/// Stands between a client and the daemon.
struct Relay {
    target: Arc<Mutex<std::net::SocketAddr>>,
    connections: Arc<Mutex<JoinSet<()>>>,
    client: Client,
}

impl Relay {
    fn start(fleet: &Fleet<'_>) -> Self {
        let listener = fleet.world.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let (target, connections) = (Arc::new(Mutex::new(fleet.address())), Arc::<Mutex<JoinSet<()>>>::default());
        let shared = (Arc::clone(&target), Arc::clone(&connections));
        fleet.world.runtime.spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                let target = *shared.0.lock().unwrap();
                shared.1.lock().unwrap().spawn(async move {
                    if let Ok(mut daemon) = TcpStream::connect(target).await {
                        let _ = tokio::io::copy_bidirectional(&mut client, &mut daemon).await;
                    }
                });
            }
        });
        fleet.agent("ci");
        Self { target, connections, client: fleet.connect(&Server { address, ..fleet.server("ci") }).unwrap() }
    }

    fn cut(&self) {
        self.connections.lock().unwrap().abort_all();
    }
}

fn start(fleet: &Fleet<'_>, session: &Session<'_>) -> Call {
    let call = fleet.world.block_on(session.client.call(&session.info, bash(COUNT_AND_WAIT))).unwrap();
    eventually("it runs", || fleet.world.exists(fleet.work.join("project/runs")));
    call
}

fn finish(world: &World, mut call: Call) -> Result<String, tonic::Status> {
    loop {
        if let Event::Result(result) = world.block_on(call.next())? {
            let Some(v1::tool_result::Output::Bash(output)) = result.output else { panic!("{result:?}") };
            return Ok(output.stdout);
        }
    }
}

#[test]
fn a_call_and_its_held_session_survive_a_broken_connection() {
    as_user(|world| {
        let fleet = Fleet::start(world, "max_calls = 1\nlinger = \"3s\"");
        let relay = Relay::start(&fleet);
        let session = fleet.open(&relay.client, "shell");
        let _hold = world.block_on(relay.client.hold(&session.info)).unwrap();
        let call = start(&fleet, &session);
        relay.cut();
        let result = std::thread::scope(|scope| {
            let result = scope.spawn(|| finish(world, call));
            std::thread::sleep(std::time::Duration::from_secs(1));
            relay.cut();
            world.write(fleet.work.join("project/go"), "");
            result.join().unwrap()
        });
        assert_eq!(result.unwrap(), "done\n");
        assert_eq!(world.read(fleet.work.join("project/runs")), "ran\n");
        session.run("sleep 4");
        assert_eq!(world.log(&["--outcome", "closed"]).len(), 0);
    });
}

#[test]
fn a_request_id_runs_once_and_can_be_cancelled() {
    as_user(|world| {
        let session = world.open(crate::harness::SHELL);
        let (agent, session_id) = (&session.client.agent, || session.info.id.clone());
        let invoke = |id: &str, command: &str| {
            let call = Some(v1::ToolCall { tool: Some(bash(command)) });
            let (mut agent, request) = (agent.clone(), v1::InvokeRequest { session_id: session_id(), call });
            let mut request = tonic::Request::new(request);
            request.metadata_mut().insert(palier_api::REQUEST_ID, id.parse().unwrap());
            world.runtime.spawn(async move { agent.invoke(request).await.map(|it| it.into_inner().result.unwrap()) })
        };
        let wait = |task: tokio::task::JoinHandle<Result<v1::ToolResult, tonic::Status>>| world.block_on(task).unwrap();
        let cancel = |id: &str| {
            let request = v1::CancelCallRequest { session_id: session_id(), request_id: id.into() };
            world.block_on(agent.clone().cancel_call(request)).unwrap();
        };
        let copies = [(); 8].map(|()| invoke("a", "echo ran >> runs")).map(wait);
        let later = wait(invoke("a", "echo ran >> runs")).unwrap();
        assert!(copies.iter().all(|copy| *copy.as_ref().unwrap() == later));
        assert_fault(wait(invoke("a", "echo other >> runs")), Code::InvalidArgument, "another call");
        cancel("early");
        assert_fault(wait(invoke("early", "echo early >> runs")), Code::FailedPrecondition, "cancelled");
        assert_eq!(world.read("runs"), "ran\n");

        let sleeping = invoke("b", "sleep 600");
        eventually("it runs", || world.count("sleep") == 1);
        cancel("b");
        wait(sleeping).unwrap();
        assert_eq!(world.count("sleep"), 0);
    });
}

#[test]
fn dropping_a_remote_call_ends_its_command_and_a_hold_only_lingers() {
    as_user(|world| {
        let fleet = Fleet::start(world, "linger = \"1s\"");
        let session = fleet.open(&fleet.agent("ci"), "shell");
        let call = start(&fleet, &session);
        world.block_on(async { drop(call) });
        eventually("it has ended", || world.log(&[]).iter().any(|event| event["kind"] == "result"));

        let hold = || {
            let request = v1::HoldSessionRequest { session_id: session.info.id.clone() };
            world.block_on(session.client.agent.clone().hold_session(request))
        };
        let (first, second) = (hold().unwrap(), hold().unwrap());
        drop(first);
        session.run("sleep 2");
        drop(second);
        eventually("it closes", || !world.log(&["--outcome", "closed"]).is_empty());
    });
}

#[test]
fn a_killed_daemon_gives_a_clear_error_and_the_call_is_not_run_again() {
    as_user(|world| {
        let fleet = Fleet::start(world, "");
        let relay = Relay::start(&fleet);
        let session = fleet.open(&relay.client, "shell");
        let call = start(&fleet, &session);
        world.stop_daemon(Signal::KILL);
        world.start_daemon();
        *relay.target.lock().unwrap() = fleet.address();
        assert_fault(finish(world, call), Code::Unavailable, "may have run");
        assert_eq!(world.read(fleet.work.join("project/runs")), "ran\n");
    });
}

#[test]
fn a_daemon_that_is_told_to_stop_lets_running_calls_finish() {
    as_user(|world| {
        let fleet = Fleet::start(world, "");
        let session = fleet.open(&fleet.agent("ci"), "shell");
        let (call, pid) = (start(&fleet, &session), world.daemon_pid());
        kill_process(pid, Signal::TERM).unwrap();
        eventually("it says so", || fleet.page("/healthz").contains("503"));
        assert_fault(session.try_call("list_dir", serde_json::json!({})), Code::Unavailable, "stopping");
        assert_fault(fleet.try_open(&session.client, fleet.request("shell")), Code::Unavailable, "stopping");
        world.write(fleet.work.join("project/go"), "");
        assert_eq!(finish(world, call).unwrap(), "done\n");
        eventually("it has stopped", || !crate::harness::is_running(pid));
        assert_has(&world.daemon_log(), "stopped reason=\"SIGTERM\"");
    });
}

#[test]
fn a_call_that_outlasts_the_drain_is_ended() {
    as_user(|world| {
        let fleet = Fleet::start(world, "drain_timeout = \"1s\"");
        let session = fleet.open(&fleet.agent("ci"), "shell");
        let mut call = start(&fleet, &session);
        world.stop_daemon(Signal::TERM);
        let result =
            std::iter::repeat_with(|| world.block_on(call.next()).unwrap()).find(|it| matches!(it, Event::Result(_)));
        assert!(!format!("{result:?}").contains("done\\n"), "{result:?}");
        assert_eq!(world.log(&["--outcome", "closed"])[0]["by"], "the daemon stopped");
    });
}
