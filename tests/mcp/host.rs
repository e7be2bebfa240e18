//! An MCP host, of either kind: one that shakes hands, or one that says who it is in each request.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Output, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::World;

pub const HANDSHAKE: &str = "2025-06-18";
pub const STATELESS: &str = "2026-07-28";

pub struct Host {
    pub process: Child,
    /// The answer to its first request.
    pub greeting: Value,
    lines: Receiver<String>,
    /// What has come, and nobody has asked for yet.
    pub inbox: Vec<Value>,
    /// What each request carries.
    meta: Value,
    sent: u64,
}

impl Host {
    /// A host with no elicitation.
    pub fn plain(world: &World, agent: &str) -> Self {
        Self::start(&mut Self::command(world, agent), HANDSHAKE, json!({}))
    }

    pub fn asking(world: &World, agent: &str, version: &str) -> Self {
        Self::start(&mut Self::command(world, agent), version, json!({ "elicitation": {} }))
    }

    pub fn command(world: &World, agent: &str) -> Command {
        let mut command = world.command(&world.binary);
        command.args(["mcp", "--agent", agent]);
        command
    }

    pub fn start(command: &mut Command, version: &str, capabilities: Value) -> Self {
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (stdout, (sender, lines)) = (BufReader::new(process.stdout.take().unwrap()), channel());
        std::thread::spawn(move || stdout.lines().try_for_each(|line| sender.send(line.unwrap())));
        let mut host = Self { process, greeting: Value::Null, lines, inbox: Vec::new(), meta: json!({}), sent: 0 };
        let client = json!({ "name": "test-host", "version": "1" });
        host.greeting = if version == STATELESS {
            host.meta = json!({
                "io.modelcontextprotocol/protocolVersion": version,
                "io.modelcontextprotocol/clientInfo": client,
                "io.modelcontextprotocol/clientCapabilities": capabilities,
            });
            host.request("server/discover", json!({}))
        } else {
            let hello = json!({ "protocolVersion": version, "capabilities": capabilities, "clientInfo": client });
            host.request("initialize", hello)
        };
        host
    }

    pub fn write(&mut self, line: &str) {
        writeln!(self.process.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    pub fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.write(&message.to_string());
    }

    /// Sends a request, whose id is also its progress token.
    fn begin(&mut self, method: &str, mut params: Value) -> Value {
        self.sent += 1;
        let id = json!(format!("request-{}", self.sent));
        params["_meta"] = self.meta.clone();
        params["_meta"]["progressToken"] = id.clone();
        self.send(json!({ "id": id, "method": method, "params": params }));
        id
    }

    /// The first message that passes `test`. Every line of the server's output must be a message.
    #[track_caller]
    pub fn receive(&mut self, test: impl Fn(&Value) -> bool) -> Value {
        loop {
            if let Some(at) = self.inbox.iter().position(&test) {
                return self.inbox.remove(at);
            }
            let Ok(line) = self.lines.recv_timeout(Duration::from_secs(30)) else {
                panic!("nothing came but {:#?}", self.inbox)
            };
            let message: Value = serde_json::from_str(&line).expect(&line);
            assert_eq!(message["jsonrpc"], "2.0");
            self.inbox.push(message);
        }
    }

    #[track_caller]
    pub fn expect(&mut self, method: &str) -> Value {
        self.receive(|message| message["method"] == method)
    }

    #[track_caller]
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.begin(method, params);
        self.receive(|message| message["id"] == id)
    }

    pub fn tools(&mut self) -> Vec<String> {
        let listed = self.request("tools/list", json!({}));
        let tools = listed["result"]["tools"].as_array().unwrap_or_else(|| panic!("{listed}"));
        tools.iter().map(|tool| tool["name"].as_str().unwrap().to_owned()).collect()
    }

    /// Starts a call, and gives its request's id.
    pub fn start_call(&mut self, tool: &str, arguments: Value) -> Value {
        self.begin("tools/call", json!({ "name": tool, "arguments": arguments }))
    }

    /// A call's result, which must be whole both as text and as structured content.
    #[track_caller]
    pub fn finish(&mut self, id: &Value) -> Value {
        let response = self.receive(|message| message["id"] == *id);
        let (result, whole) = (&response["result"], &response["result"]["structuredContent"]);
        let text = result["content"][0]["text"].as_str().unwrap_or_else(|| panic!("{response}"));
        assert_eq!(serde_json::from_str::<Value>(text).unwrap(), *whole);
        let keys = ["status", "call_id", "message", "gaps", "output", "error_code"];
        assert_eq!(
            Vec::from_iter(whole.as_object().unwrap().keys()),
            keys[..if whole["status"] == "ok" { 5 } else { 6 }]
        );
        assert_eq!(result["isError"], whole["status"] != "ok");
        whole.clone()
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        let id = self.start_call(tool, arguments);
        self.finish(&id)
    }

    /// Starts a call that must lead to an elicitation.
    #[track_caller]
    pub fn provoke(&mut self, tool: &str, arguments: Value) -> Dialog {
        let call = self.start_call(tool, arguments.clone());
        let came = self.receive(|message| message["method"] == "elicitation/create" || message["id"] == call);
        let Some(result) = came.get("result") else {
            return Dialog { form: came["params"].clone(), call, id: came["id"].clone(), repeat: None };
        };
        assert_eq!(result["resultType"], "input_required", "{result}");
        let (key, request) = result["inputRequests"].as_object().unwrap().iter().next().unwrap();
        assert_eq!(request["method"], "elicitation/create");
        let repeat = json!({ "name": tool, "arguments": arguments, "requestState": result["requestState"] });
        Dialog { form: request["params"].clone(), call, id: key.as_str().into(), repeat: Some(repeat) }
    }

    /// Replies to an elicitation, and gives the call's result.
    #[track_caller]
    pub fn reply(&mut self, dialog: &Dialog, result: Value) -> Value {
        let id = match dialog.repeat.clone() {
            Some(mut repeat) => {
                repeat["inputResponses"][dialog.id.as_str().unwrap()] = result;
                self.begin("tools/call", repeat)
            }
            None => {
                self.send(json!({ "id": dialog.id, "result": result }));
                dialog.call.clone()
            }
        };
        self.finish(&id)
    }

    #[track_caller]
    pub fn accept(&mut self, dialog: &Dialog, content: Value) -> Value {
        self.reply(dialog, json!({ "action": "accept", "content": content }))
    }

    pub fn cancel(&mut self, id: &Value) {
        self.send(json!({ "method": "notifications/cancelled", "params": { "requestId": id } }));
    }

    /// Closes the server's input, and waits for it to end.
    pub fn leave(mut self) -> Output {
        drop(self.process.stdin.take());
        self.process.wait_with_output().unwrap()
    }
}

/// An elicitation that waits for its reply.
pub struct Dialog {
    pub form: Value,
    /// The id of the call's request.
    pub call: Value,
    pub id: Value,
    /// The request to repeat, if the elicitation came in a result.
    repeat: Option<Value>,
}

impl Dialog {
    pub fn message(&self) -> &str {
        self.form["message"].as_str().unwrap()
    }

    pub fn field(&self, name: &str) -> &Value {
        &self.form["requestedSchema"]["properties"][name]
    }
}

/// Fails the test unless a result has this status, and `part` in its message.
#[track_caller]
pub fn assert_status(result: &Value, status: &str, part: &str) {
    assert!(result["status"] == status && result["message"].as_str().unwrap().contains(part), "{result:#}");
}
