//! The prompts for hosts that a wrapped program lacks.

use palier_api::v1::{Settlement, Verdict, prompt::Kind};

use super::Wrapped;
use crate::fixtures::Files;
use crate::harness::*;

/// A line that asks the proxy for a file, and prints the response.
fn fetch(host: impl std::fmt::Display) -> String {
    let connect = r"p=${http_proxy#http://}; exec 3<>/dev/tcp/${p%:*}/${p#*:}";
    format!(r#"bash -c '{connect}; printf "GET http://{host}/file HTTP/1.0\r\n\r\n" >&3; cat <&3'"#)
}

#[test]
fn a_host_is_asked_about_in_palier_approve_and_never_on_the_programs_terminal() {
    on_both_tiers(|world| {
        world.write(world.outside.join("file"), "served\n");
        let [allowed, declined] = [(); 2].map(|()| Files::serve(Files::REMOTE, &world.outside));
        let agent = Wrapped::start(world, &[]);
        assert_has(&agent.run(&fetch(allowed.address)), "the user has been asked");
        agent.0.sees("Answer with `palier approve`");
        assert_has(&agent.run(&format!("printf 'y\\r\\nyes\\r\\n' > /dev/tty; {}", fetch(allowed.address))), "403");
        assert_eq!(allowed.connections(), 0);

        // The prompt has waited for an approver. With one attached, the connection waits too.
        let mut approver = world.approver();
        let [prompt] = &approver.found.clone()[..] else { panic!("{:?}", approver.found) };
        assert!(
            matches!(&prompt.kind, Some(Kind::Approval(it)) if it.host == allowed.address.to_string()),
            "{prompt:?}"
        );
        approver.answer(prompt, Verdict::Once).unwrap();
        assert_has(&agent.run(&fetch(allowed.address)), "served");

        agent.0.types(&format!("{}\n", fetch(declined.address)));
        let prompt = approver.prompt();
        approver.answer(&prompt, Verdict::Decline).unwrap();
        agent.0.sees("not among this agent's hosts");
        assert_has(&agent.run(&fetch(declined.address)), "403");
        assert_eq!(declined.connections(), 0);

        agent.0.types(&format!("{} > /dev/null &\n", fetch("unanswered.invalid")));
        let prompt = approver.prompt();
        assert_has(&agent.exit(), &format!("refused a connection to {}", declined.address));
        assert_eq!(approver.settled(&prompt), Settlement::Withdrawn);
    });
}

#[test]
fn a_name_means_one_host_and_a_program_can_have_only_so_many_prompts() {
    as_user(|world| {
        let agent = Wrapped::start(world, &[]);
        for host in ["*", "*.example.invalid", "github"]
            .map(String::from)
            .into_iter()
            .chain((0..20).map(|n| format!("h{n}.invalid")))
        {
            assert!(!agent.run(&fetch(host)).contains("200 OK"));
        }
        let host = |prompt: &palier_api::v1::Prompt| {
            if let Some(Kind::Approval(it)) = &prompt.kind { it.host.clone() } else { panic!() }
        };
        let hosts = Vec::from_iter(world.approver().found.iter().map(host));
        assert_eq!(
            (hosts.len(), &hosts[..2]),
            (16, &["github:80, github:443".to_owned(), "h0.invalid".to_owned()][..])
        );
        agent.exit();
    });
}

#[test]
fn the_desktop_is_notified_by_a_program_that_no_agent_could_have_written() {
    as_user(|world| {
        let (ran, dirs) = (world.outside.join("ran"), [world.workspace.join("bin"), world.outside.join("bin")]);
        for (dir, name) in dirs.iter().zip(["planted", "real"]) {
            let script = world.write(dir.join("text"), format!("#!/bin/sh\necho {name} \"$@\" >> {ran:?}\n"));
            world.sh(&format!("install {script:?} {dir:?}/notify-send"));
        }
        let path = format!("{}:{}:{}", dirs[0].display(), dirs[1].display(), world.env["PATH"]);
        let script = format!("{}; until [ -s {ran:?} ]; do sleep 0.05; done", fetch("wanted.invalid"));
        let mut wrap = world.command(&world.binary);
        output(
            wrap.env("PATH", path).args(["wrap", "--allow-read"]).arg(&world.outside).args(["--", "sh", "-c", &script]),
        );
        assert!(
            world.read(&ran).starts_with("real --app-name=Palier -- sh asks to connect to wanted.invalid"),
            "{}",
            world.read(&ran)
        );
    });
}
