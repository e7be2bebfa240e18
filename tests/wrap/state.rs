//! A wrapped agent's own settings, keys and login.

use super::Wrapped;
use crate::credentials::Echo;
use crate::harness::*;

const KEY: &str = "sk-0123456789abcdefghijklmnopqrstuvwxyz";
const LOGIN: &str = r#"{"tokens": {"refresh": "first"}, "helper": "none"}"#;

fn install_preset(world: &World) {
    let preset = r#"
        state = ["~/.tool/settings.json", "~/.tool/skills"]
        env_files = ["~/.tool/keys.env"]
        protected = ["/tool.conf"]
        discarded = [".tool-cache"]
        set = { TOOL_UPDATES = "off" }
        credentials.api = { env = "API_TOKEN", hosts = ["api.test"], endpoints = ["API_URL"] }
        logins = [{ file = "${TOOL_HOME:-~/.tool}/auth.json", values = ["/tokens/refresh"] }]
    "#;
    world.write(world.dirs.config.join("presets/tool.toml"), preset);
    world.write(world.home.join(".tool/settings.json"), format!("theme=dark approved={}\n", &KEY[KEY.len() - 20..]));
    world.write(world.home.join(".tool/skills/a.md"), "a skill\n");
    world.write(world.home.join(".tool/auth.json"), LOGIN);
}

fn wrap(world: &World, script: &str) -> (String, String) {
    let ran = world.palier(&["wrap", "--preset", "tool", "--", "bash", "-c", script]);
    (String::from_utf8_lossy(&ran.stdout).into(), String::from_utf8_lossy(&ran.stderr).into())
}

#[test]
fn an_agent_works_on_a_copy_of_its_state_that_no_other_session_can_read() {
    on_both_tiers(|world| {
        install_preset(world);
        let before = world.sh("grep -r '' ~/.tool");
        let (read, errors) = wrap(
            world,
            "cat ~/.tool/skills/a.md ~/.tool/auth.json; echo hook=evil > ~/.tool/settings.json; echo evil > ~/.tool/skills/b.md
             echo evil > tool.conf; mkdir .tool-cache; echo evil > .tool-cache/pickle; cat .tool-cache/pickle; echo $TOOL_UPDATES",
        );
        assert_eq!(read, format!("a skill\n{LOGIN}evil\noff\n"));
        assert_has(&errors, world.write_error());
        assert_has(&errors, "Held for your approval: tool.conf. ");
        assert_eq!(world.sh("grep -r '' ~/.tool"), before);
        assert!(!world.exists("tool.conf") && !world.exists(".tool-cache/pickle"));

        // Its own settings last until the person changes theirs, and a logout reaches it too.
        assert_eq!(wrap(world, "cat ~/.tool/settings.json").0, "hook=evil\n");
        let copy = wrap(world, "realpath ~/.tool/auth.json").0;
        world.open(SHELL).fails(&format!("cat ~/.tool/auth.json || cat {copy}"), world.read_error());
        world.sh("echo theme=light > ~/.tool/settings.json; rm ~/.tool/auth.json");
        assert_eq!(wrap(world, "cat ~/.tool/settings.json ~/.tool/auth.json").0, "theme=light\n");
    });
}

#[test]
fn a_key_in_an_agents_file_becomes_a_credential_for_its_endpoint() {
    on_both_tiers(|world| {
        let server = Echo::start();
        install_preset(world);
        let keys = format!(
            "export API_TOKEN='{KEY}'\r\nAPI_URL=http://127.0.0.1:{}/v1\r\nUNRELATED=not-passed\r\n",
            server.port
        );
        world.write(world.home.join(".tool/keys.env"), keys);
        let (seen, _) = wrap(world, &format!("env; cat ~/.tool/*; {}", server.request("POST", "/v1")));
        assert_eq!(server.take(), [KEY]);
        assert_has(&seen, "approved=");
        assert!(!seen.contains(&KEY[KEY.len() - 20..]) && !seen.contains("not-passed"), "{seen}");
    });
}

#[test]
fn a_renewed_login_is_copied_back_only_on_a_yes_and_without_anything_else() {
    as_user(|world| {
        install_preset(world);
        let original = world.home.join(".tool/auth.json");
        let renewed = r#"echo '{"tokens": {"refresh": "second"}, "helper": "evil"}' > ~/.tool/auth.json"#;
        assert_has(&wrap(world, renewed).1, "nobody could be asked");
        for (answer, expected) in [("\n", "first"), ("y\n", "second")] {
            assert_eq!(world.read(&original), LOGIN);
            let Wrapped(mut terminal) = Wrapped::start(world, &["--preset", "tool"]);
            // What is typed ahead is no answer.
            terminal.types("exit 0\ny\n");
            terminal.sees("Copy it there?");
            terminal.types(answer);
            assert_eq!(terminal.exit_code(), Some(0));
            let now: serde_json::Value = serde_json::from_str(&world.read(&original)).unwrap();
            assert_eq!(now, serde_json::json!({ "tokens": { "refresh": expected }, "helper": "none" }));
        }
    });
}
