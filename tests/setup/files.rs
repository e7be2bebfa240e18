//! What `palier setup vibe` does to the user's files.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::PathBuf;

use serde_json::Value;

use super::{install, setup};
use crate::harness::*;

const ORIGINAL: &str = r#"# Migrations for the shop.
system_prompt = "Write SQL that can be rolled back."
display_name = "Migrator"  # shown in the picker
safety = "destructive"
auto_approve = false
# The large one is better at SQL.
active_model = "large"
enabled_tools = ["read_file", "bash", "ask_user_question", "todo", "web_fetch"]

[tools.bash]
denylist = ["dropdb"]

# Keep this short.
[tools.todo]
max_todos = 5

[[mcp_servers]]
name = "docs"
transport = "stdio"
command = "docs-server"

[palier]
remember = false
"#;

/// Vibe's file for the agent `migrator`, and Palier's.
fn places(world: &World) -> [PathBuf; 2] {
    [world.home.join(".vibe"), world.dirs.config.clone()].map(|dir| dir.join("agents/migrator.toml"))
}

/// What Palier gives an agent, apart from where its profile is.
fn rights(world: &World, agent: &str) -> Value {
    let mut shown: Value = serde_json::from_slice(&world.palier(&["profile", "show", agent, "--json"]).stdout).unwrap();
    assert!(shown["tools"].is_array(), "{shown}");
    shown.as_object_mut().unwrap().retain(|key, _| !["path", "origin", "warnings"].contains(&key.as_str()));
    shown
}

#[track_caller]
fn refused(world: &World, agent: &str, cause: &str) {
    let everything = || world.sh("cd ..; find . ../outside -path ./.local -prune -o -type f -exec cksum {} + | sort");
    let before = everything();
    let output = world.palier(&["setup", "vibe", "--agent", agent, "--write"]);
    assert_eq!(output.status.code(), Some(1));
    assert_has(&String::from_utf8(output.stderr).unwrap(), cause);
    assert_eq!(everything(), before);
}

#[test]
fn the_original_becomes_the_profile_and_vibes_file_keeps_the_rest() {
    as_user(|world| {
        let [vibe, profile] = places(world);
        let config = world.write(world.home.join(".vibe/config.toml"), "theme = 'dark' # mine\n");
        world.write(&vibe, ORIGINAL);
        let before = rights(world, "migrator");

        let (printed, _) = setup(world, &["vibe", "--agent", "migrator"]);
        assert!(world.read(&vibe) == ORIGINAL && !profile.exists());
        let notes = install(world, "migrator");
        assert_eq!(
            [&vibe, &profile, &config].map(|file| world.read(file)),
            [&printed, ORIGINAL, "theme = 'dark' # mine\n"]
        );
        assert_eq!(rights(world, "migrator"), before);

        let kept = [
            "# Migrations for the shop.\n",
            "display_name = \"Migrator\"  # shown in the picker\n",
            "# The large one is better at SQL.\nactive_model = \"large\"\n",
            "# Keep this short.\n[tools.todo]\nmax_todos = 5\n",
            "command = \"docs-server\"",
            "Write SQL that can be rolled back.",
            "    \"ask_user_question\",\n    \"todo\",\n]",
            "palier_migrator_bash = { permission = \"always\" }",
            "tool_timeout_sec = 4200",
            "enabled_agents = [\"migrator\"]",
        ];
        kept.iter().for_each(|part| assert_has(&printed, part));
        for gone in ["\"bash\"", "\"read_file\"", "web_fetch", "dropdb", "remember", "migrator_ask_user_question"] {
            assert!(!printed.contains(gone), "{gone} is in {printed}");
        }
        ["cannot confine them: web_fetch", "Not confined", "palier approve"]
            .iter()
            .for_each(|part| assert_has(&notes, part));
    });
}

#[test]
fn a_repeat_changes_nothing_and_follows_edits_to_either_file() {
    as_user(|world| {
        let [vibe, profile] = places(world);
        world.write(&vibe, ORIGINAL);
        install(world, "migrator");
        let inodes = || [&vibe, &profile].map(|file| file.metadata().unwrap().ino());
        let before = inodes();
        for agent in ["migrator", vibe.to_str().unwrap(), profile.to_str().unwrap()] {
            assert_has(&install(world, agent), "is up to date");
            assert_eq!(inodes(), before);
        }

        let mine = [
            ("\"todo\",", "\"todo\", \"web_search\","),
            ("</palier>\n", "</palier>\nAnswer in French.\n"),
            ("tool_timeout_sec = 4200", "tool_timeout_sec = 9000 # slow builds"),
            ("env = { ", "env = { PGHOST = \"db\", "),
        ];
        world.write(&vibe, mine.iter().fold(world.read(&vibe), |text, (old, new)| text.replace(old, new)));
        world.write(&profile, ORIGINAL.replace("rolled back", "undone").replace("\"bash\"", "\"grep\""));
        assert_has(&install(world, "migrator"), "does not confine them: web_search");
        let now = world.read(&vibe);
        for part in ["Answer in French.", "9000 # slow builds", "PGHOST", "be undone", "\"palier_migrator_grep\""] {
            assert_has(&now, part);
        }
        assert!(!now.contains("rolled back") && !now.contains("\"palier_migrator_bash\""), "{now}");
    });
}

#[test]
fn a_built_in_profile_is_not_hidden_by_vibes_file() {
    as_user(|world| {
        for agent in ["db-migrator", "security-auditor", "silent-worker"] {
            let before = rights(world, agent);
            install(world, agent);
            assert_eq!(rights(world, agent), before);
            assert_has(&install(world, agent), "is up to date");
            // Palier reads that directory too. There the file must load, and give nothing that touches a file.
            let routed = rights(world, world.home.join(format!(".vibe/agents/{agent}.toml")).to_str().unwrap());
            assert!(routed["tools"].as_array().unwrap().iter().all(|tool| tool == "ask_user_question"), "{routed}");
        }
    });
}

#[test]
fn an_agent_with_no_tools_does_not_get_all_of_vibes() {
    as_user(|world| {
        world.profile("idle", "enabled_tools = [\"nothing\"]");
        assert_has(&setup(world, &["vibe", "--agent", "idle"]).0, "enabled_tools = [\n    \"palier_idle_none\",\n]");
    });
}

#[test]
fn a_file_as_people_save_it_gives_the_same_result() {
    as_user(|world| {
        let [vibe, profile] = places(world);
        let crlf = ORIGINAL.replace('\n', "\r\n");
        let utf16 = format!("\u{feff}{crlf}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let capital = ORIGINAL.replace("destructive", "Destructive");
        let forms: [Vec<u8>; 5] =
            [ORIGINAL.into(), capital.into(), format!("\u{feff}{ORIGINAL}").into(), crlf.into(), utf16];
        let results = forms.map(|bytes| {
            world.write(&vibe, &bytes);
            install(world, "migrator");
            assert_has(&install(world, "migrator"), "is up to date");
            assert_eq!(fs::read(&profile).unwrap(), bytes);
            fs::remove_file(&profile).unwrap();
            world.read(&vibe).replace("\r\n", "\n")
        });
        assert!(results.iter().all(|result| *result == results[0]));
    });
}

#[test]
fn a_link_and_its_files_mode_are_kept() {
    as_user(|world| {
        let [vibe, profile] = places(world);
        let real = world.write(world.home.join("dotfiles/migrator.toml"), ORIGINAL);
        world.sh("chmod 640 ../dotfiles/migrator.toml; mkdir -p ../.vibe/agents");
        symlink(&real, &vibe).unwrap();
        install(world, "migrator");
        assert!(vibe.is_symlink() && world.read(&real).contains("palier_migrator") && world.read(&profile) == ORIGINAL);
        assert_eq!([real, profile].map(|file| file.metadata().unwrap().mode() & 0o777), [0o640; 2]);
    });
}

#[test]
fn nothing_is_written_where_something_would_be_lost() {
    as_user(|world| {
        let [vibe, profile] = places(world);
        world.write(&vibe, "\n# a comment\nsafety = \n");
        refused(world, "migrator", "migrator.toml:3");
        world.write(&vibe, "agent_type = \"subagent\"\n");
        refused(world, "migrator", "is a subagent");
        world.write(&vibe, "mcp_servers = 3\n");
        refused(world, "migrator", "`mcp_servers`");

        world.write(&vibe, ORIGINAL);
        world.write("elsewhere/migrator.toml", "safety = \"safe\"\n");
        refused(world, "elsewhere/migrator.toml", "differ");
        world.write(&profile, "safety = \"safe\"\n");
        refused(world, "migrator", "differ");
        fs::remove_file(&profile).unwrap();
        world.sh("chmod 500 ../.config/palier/agents");
        refused(world, "migrator", "cannot write");
        world.sh("chmod 700 ../.config/palier/agents");

        // As a run leaves them that was stopped between its two files.
        world.write(&profile, ORIGINAL);
        install(world, "migrator");
        fs::remove_file(&profile).unwrap();
        refused(world, "migrator", "palier/agents/migrator.toml");
    });
}

#[test]
fn an_untrusted_file_gains_no_trust() {
    as_user(|world| {
        // The name of a built-in profile, which Palier would find first and Vibe would not.
        let vibe = world.write(".vibe/agents/db-migrator.toml", ORIGINAL);
        install(world, "db-migrator");
        assert_has(&install(world, "db-migrator"), "is up to date");
        assert_eq!(world.read(".palier/agents/db-migrator.toml"), ORIGINAL);
        assert_has(&world.read(vibe), "project/.palier/agents/db-migrator.toml");
        assert!(!world.dirs.config.exists() && !world.home.join(".vibe").exists());

        let found = world.write("found/migrator.toml", ORIGINAL);
        assert_has(&install(world, "found/migrator.toml"), "not trusted: active_model, mcp_servers");
        let [vibe, profile] = places(world);
        assert!(!world.read(&vibe).contains("docs-server") && !profile.exists());

        fs::remove_file(&vibe).unwrap();
        symlink(found, &vibe).unwrap();
        refused(world, "migrator", "leads into the workspace");

        world.write(".vibe/agents/other.toml", ORIGINAL);
        world.sh("rm -r .palier; ln -s ../../outside .palier");
        refused(world, "other", "symbolic link");
    });
}

#[test]
fn vibe_home_and_xdg_directories_are_followed() {
    as_user(|world| {
        let vibe = world.write(world.outside.join("vibe/agents/migrator.toml"), ORIGINAL);
        let mut command = world.command(&world.binary);
        command.env("VIBE_HOME", world.outside.join("vibe")).env("XDG_CONFIG_HOME", world.outside.join("config"));
        command.env("XDG_STATE_HOME", world.home.join(".local/state"));
        assert!(command.args(["setup", "vibe", "--agent", "migrator", "--write"]).output().unwrap().status.success());
        assert_eq!(world.read(world.outside.join("config/palier/agents/migrator.toml")), ORIGINAL);
        let written = world.read(vibe);
        assert!(written.contains("XDG_CONFIG_HOME") && !written.contains("XDG_STATE_HOME"), "{written}");
    });
}
