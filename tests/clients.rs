//! Stock gRPC clients connect with no special option. `make e2e` installs them, and names where in `PALIER_TEST_TOOLS`.

use std::path::PathBuf;
use std::process::Command;

use crate::harness::*;

/// Runs `test` as whoever runs the suite, since the clients lie in the checkout.
fn with_clients(test: impl Fn(&World, PathBuf) + Sync) {
    let tools = PathBuf::from(std::env::var_os("PALIER_TEST_TOOLS").expect("run this test through `make e2e`"));
    on(&[if is_root() { ROOT } else { USER }], |world| test(world, tools.clone()));
}

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
#[ignore = "make e2e"]
fn stubs_from_protoc_work_on_stock_grpcio() {
    const PROGRAM: &str = r#"
import grpc, os, sys
from palier.v1 import agent_pb2 as pb, agent_pb2_grpc as rpc
agent = rpc.AgentServiceStub(grpc.insecure_channel("unix:" + sys.argv[1]))
session = agent.OpenSession(pb.OpenSessionRequest(profile_name="security-auditor", workspace=os.getcwd())).session
call = pb.ToolCall(json=pb.JsonCall(name="grep", arguments='{"pattern": "password"}'))
print(agent.Invoke(pb.InvokeRequest(session_id=session.id, call=call)).result.json)
"#;
    with_clients(|world, tools| {
        world.write("config.ini", "password = example\n");
        let python = || world.command(tools.join("python-client/bin/python"));
        let proto = concat!(env!("CARGO_MANIFEST_DIR"), "/proto");
        let sources = ["agent", "changes", "session", "tools"].map(|name| format!("palier/v1/{name}.proto"));
        let protoc = ["-m", "grpc_tools.protoc", "-I", proto, "--python_out=.", "--grpc_python_out=."];
        output(python().args(protoc).args(sources));
        assert_has(&output(python().args(["-c", PROGRAM]).arg(world.dirs.agent_socket())), "password = example");
    });
}

#[test]
#[ignore = "make e2e"]
fn grpcurl_finds_the_api_by_reflection() {
    with_clients(|world, tools| {
        let call = |socket: PathBuf, data: &str, what: &str| {
            let mut command = world.command(tools.join("clients/bin/grpcurl"));
            command.arg("-plaintext").args(if data.is_empty() { vec![] } else { vec!["-d", data] });
            output(command.arg(format!("unix:{}", socket.display())).arg(what))
        };
        let services = call(world.dirs.agent_socket(), "", "list");
        assert!(services.contains("AgentService") && !services.contains("OperatorService"), "{services}");
        assert_has(&call(world.dirs.agent_socket(), "", "grpc.health.v1.Health/Check"), "SERVING");

        let open = serde_json::json!({"profile_name": "security-auditor", "workspace": world.workspace}).to_string();
        assert_has(&call(world.dirs.agent_socket(), &open, "palier.v1.AgentService/OpenSession"), "LEVEL_SAFE");
        assert_has(
            &call(world.dirs.operator_socket(), "", "palier.v1.OperatorService/ListSessions"),
            "security-auditor",
        );
    });
}
