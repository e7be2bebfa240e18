//! A client that sends more than it takes.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, ChildStdout, Stdio};

use serde_json::{Value, json};

use super::host::{HANDSHAKE, Host, assert_status};
use crate::harness::*;

fn request(id: impl Into<Value>, tool: &str, arguments: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": id.into(), "method": "tools/call", "params": { "name": tool, "arguments": arguments } })
}

fn write(input: &mut ChildStdin, message: Value) {
    input.write_all(format!("{message}\n").as_bytes()).unwrap();
}

/// A server whose output nobody reads yet, and a file named `page` of which a pipe holds few copies.
fn start(world: &World) -> (Child, ChildStdin, BufReader<ChildStdout>) {
    world.write("page", "x".repeat(8 << 10));
    world.profile("dev", SHELL);
    let mut server = Host::command(world, "dev").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, output) = (server.stdin.take().unwrap(), BufReader::new(server.stdout.take().unwrap()));
    let hello =
        json!({ "protocolVersion": HANDSHAKE, "capabilities": {}, "clientInfo": { "name": "a", "version": "1" } });
    write(&mut input, json!({ "jsonrpc": "2.0", "id": "hello", "method": "initialize", "params": hello }));
    (server, input, output)
}

fn reads(world: &World) -> usize {
    world.log(&[]).iter().filter(|event| event["kind"] == "result" && event["tool"] == "read_file").count()
}

#[test]
fn what_a_client_leaves_waiting_does_not_run_once_it_is_gone() {
    as_user(|world| {
        let (mut server, mut input, output) = start(world);
        (0..300).for_each(|id| write(&mut input, request(id, "read_file", json!({ "path": "page" }))));
        write(&mut input, request("waiting", "bash", json!({ "command": "touch ran" })));
        eventually("the first reads have run", || reads(world) >= 128);
        drop((input, output));
        server.wait().unwrap();
        assert!(reads(world) < 160 && !world.exists("ran"));
    });
}

#[test]
fn requests_wait_while_replies_are_unread_and_cancellations_pass_them() {
    const READS: usize = 300;
    as_user(|world| {
        let (mut server, mut input, output) = start(world);
        let mut send = |message: Value| write(&mut input, message);
        send(request("running", "bash", json!({ "command": "sleep 600" })));
        eventually("the command runs", || world.count("sleep") == 1);

        (0..READS).for_each(|id| send(request(id, "read_file", json!({ "path": "page" }))));
        send(request("waiting", "bash", json!({ "command": "touch ran" })));
        for id in ["waiting", "running"] {
            send(json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": id } }));
        }
        eventually("the cancellation is heard", || world.count("sleep") == 0);
        eventually("the first reads have run", || reads(world) >= 128);
        // The pipe has taken a few replies.
        assert!(reads(world) < 160, "{}", reads(world));

        // The requests that wait are served even though the input ends.
        drop(input);
        let replies = output.lines().skip(1).map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
        let statuses = Vec::from_iter(replies.map(|reply| reply["result"]["structuredContent"]["status"].clone()));
        assert_eq!(statuses, vec![json!("ok"); READS]);
        assert!(server.wait().unwrap().success() && !world.exists("ran"));
    });
}

#[test]
fn an_answer_gets_through_when_every_call_waits_for_one_and_the_queue_is_full() {
    as_user(|world| {
        let mut host = Host::asking(world, "deployer", HANDSHAKE);
        let dialogs =
            Vec::from_iter((0..128).map(|_| host.provoke("ask_user_question", json!({ "question": "Which?" }))));
        let large = json!({ "path": "a", "content": "x".repeat(1 << 20) });
        let too_many = Vec::from_iter((0..20).map(|_| host.start_call("unknown", large.clone())));
        let refusal = host.receive(|message| message["id"] == too_many[19]);
        assert_has(refusal["error"]["message"].as_str().unwrap(), "Too many requests");
        assert_eq!(host.accept(&dialogs[0], json!({ "answer_1": "this" }))["output"]["answers"][0]["answer"], "this");
        assert_status(&host.finish(&too_many[0]), "error", "no tool named");
    });
}
