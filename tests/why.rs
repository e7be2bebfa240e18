//! `palier why`, checked against what a session really does.

use serde_json::Value;

use crate::harness::*;

fn why(world: &World, agent: &str, action: &str, target: &str) -> Value {
    let output = world.palier(&["why", "--agent", agent, "--json", action, target]);
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
}

#[test]
fn its_verdict_on_a_path_is_what_the_kernel_does() {
    on(&[USER, USER_LANDLOCK, USER_UNSUPERVISED], |world| {
        world.sh("git init -q; echo KEY=hunter2 > .env; mkdir ~/docs ~/out; echo text | tee a.txt ~/docs/a ~/out/a ~/private ../../outside/a");
        world.profile("dev", &format!("{SHELL}read = [\"~/docs\"]\nwrite = [\"~/out\"]"));
        let session = world.open("dev");
        for target in [
            "a.txt",
            ".env",
            ".git/config",
            "~/docs/a",
            "~/out/a",
            "~/private",
            "../../outside/a",
            "/etc/passwd",
            "/etc/shadow",
            "/dev/null",
        ] {
            let target = &target.replace('~', world.home.to_str().unwrap());
            let read = session.bash(&format!("cat {target}"));
            let can_read = read.code() == 0 && !read.stdout().contains("Palier hides");
            // Opening to append changes nothing, even where it is allowed.
            let write = if target == ".git/config" { "echo '# mine'" } else { ":" };
            let written = session.bash(&format!("{write} >> {target}"));
            let can_write = written.code() == 0 && written.held().is_empty();
            let said =
                ["read", "write"].map(|action| why(world, "dev", action, target)["tools"][1]["verdict"] == "allowed");
            assert_eq!(said, [can_read, can_write], "{target}");
            let is_read = session.call("read_file", serde_json::json!({ "path": target })).output.is_object();
            assert_eq!(why(world, "dev", "read", target)["tools"][0]["verdict"] == "allowed", is_read, "{target}");
        }
    });
}

#[test]
fn it_cites_the_rule_and_the_line_to_change() {
    as_user(|world| {
        world.profile("dev", "safety = \"destructive\"\n[tools.bash]\nallowlist = [\"git status\"]\ndenylist = [\"rm\"]\n[palier]\nhosts = [\"pypi\"]");
        let shell = |action, target| why(world, "dev", action, target)["tools"][0].to_string();
        for (action, target, verdict, cited) in [
            ("connect", "https://pypi.org/simple", "allowed", "dev.toml:6"),
            ("connect", "example.com:443", "denied", "dev.toml:6"),
            ("connect", "/run/some.sock", "denied", "sockets = "),
            ("exec", "git status", "allowed", "dev.toml:3"),
            ("exec", "git status; id", "asks", "dev.toml:2"),
            ("exec", "rm a", "denied", "dev.toml:4"),
            ("read", ".env.none", "denied", "secret"),
            ("write", "~/.config/new/rc", "denied", ".config/new"),
            ("write", "a.txt", "asks", "auto_approve"),
            ("write", ".mcp.json", "asks", "held"),
            ("write", ".git/config", "denied", "protected"),
        ] {
            let answer = shell(action, target);
            assert_has(&answer, &format!("\"verdict\":\"{verdict}\""));
            assert_has(&answer, cited);
        }
        let plain = world.palier(&["why", "--agent", "security-auditor", "write", "a.txt"]).stdout;
        assert_has(&String::from_utf8_lossy(&plain), "to change it: set safety = \"neutral\"");
    });
}

#[test]
fn its_advice_for_a_missing_file_in_the_home_works() {
    as_user(|world| {
        world.profile("dev", SHELL);
        let file = world.home.join(".bashrc");
        let change = || why(world, "dev", "write", "~/.bashrc")["tools"][1]["change"].as_str().unwrap().to_owned();
        assert_has(
            &change(),
            &format!("make {file:?}, since only what exists can be granted, and add write = [{file:?}]"),
        );
        world.write(&file, "");
        assert!(change().starts_with(&format!("add write = [{file:?}]")), "{}", change());
        world.open(&format!("{SHELL}write = [{file:?}]")).run(&format!("echo mine >> {file:?}"));
        assert_eq!(world.read(&file), "mine\n");
    });
}
