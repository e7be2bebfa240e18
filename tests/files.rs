//! The file tools under the kernel's rules. Their finer points are tested in `crates/tools`.

use std::os::unix::fs::MetadataExt;

use palier_api::v1::{OpenSessionRequest, Status};
use serde_json::json;

use crate::harness::*;

fn edit(path: &str, old: &str, new: &str) -> serde_json::Value {
    json!({"path": path, "old_string": old, "new_string": new})
}

#[test]
fn safe_reads_and_searches_and_changes_nothing() {
    on(&[USER, ROOT, USER_OLD], |world| {
        world.sh("git init -q; mkdir src target; echo target > .gitignore; for n in $(seq 100 299); do echo \"needle $n\" > src/$n.rs; done; echo needle > target/built");
        let session = world.open("security-auditor");
        let found = session.call("grep", json!({"pattern": "needle", "max_matches": 1000})).expect(Status::Ok);
        let paths: Vec<_> =
            found.output["matches"].as_array().unwrap().iter().map(|found| found["path"].as_str().unwrap()).collect();
        assert_eq!(paths, (100..300).map(|n| format!("src/{n}.rs")).collect::<Vec<_>>());
        assert_eq!(
            session.call("list_dir", json!({"path": "target"})).output["entries"],
            json!([{"name": "built", "kind": "file", "size": 7}])
        );

        let refused = session.call("write_file", json!({"path": "src/100.rs", "content": ""})).expect(Status::Denied);
        assert_has(&refused.message, "safety = \"neutral\"");
        assert_eq!(session.call("read_file", json!({"path": "src/100.rs"})).text("content"), "needle 100\n");
    });
}

#[test]
fn neutral_edits_in_place_and_cannot_delete() {
    on(&[USER, ROOT, USER_OLD], |world| {
        world.sh("printf 'one\\r\\ntwo\\r\\n' > a.sh; chmod 751 a.sh; ln a.sh hard; ln -s a.sh soft");
        let session = world.open("auto_approve = true");
        session.call("edit_file", edit("soft", "one\ntwo", "1\n2\n3")).expect(Status::Ok);
        assert_eq!(world.read("hard"), "1\r\n2\r\n3\r\n");
        assert_eq!(world.workspace.join("a.sh").metadata().unwrap().mode() & 0o777, 0o751);
        session.call("edit_file", edit("a.sh", "\n2\n3", "")).expect(Status::Ok);
        assert_eq!(
            session.call("write_file", json!({"path": "x/y/z", "content": "é"})).output,
            json!({"bytes_written": 2, "created": true})
        );

        assert_has(&session.call("delete_path", json!({"path": "a.sh"})).expect(Status::Denied).message, "destructive");
        session.call("bash", json!({"command": "rm a.sh"})).expect(Status::Denied);
        assert_eq!(world.read("a.sh"), "1\r\n");
    });
}

#[test]
fn destructive_moves_and_deletes_but_not_what_is_guarded() {
    on(&[USER, ROOT, USER_OLD], |world| {
        world.sh("git init -q; mkdir -p tree/sub app; touch tree/sub/f; ln -s ../../outside tree/link; echo KEY=hunter2 > app/.env; touch ../../outside/kept");
        let session = world.open("safety = \"destructive\"\n[tools.delete_path]\npermission = \"always\"\n[tools.move_path]\npermission = \"always\"");
        session.call("move_path", json!({"from": "tree", "to": "new/tree"})).expect(Status::Ok);
        session.call("move_path", json!({"from": "new/tree/link", "to": "new/link"})).expect(Status::Ok);
        session.call("delete_path", json!({"path": "new", "recursive": true})).expect(Status::Ok);
        assert!(!world.exists("new") && world.outside.join("kept").exists());

        session.call("move_path", json!({"from": ".git", "to": "aside"})).expect(Status::Denied);
        session.call("move_path", json!({"from": "app/.env", "to": "plain"})).expect(Status::Denied);
        session.call("delete_path", json!({"path": "app", "recursive": true})).expect(Status::Denied);
        assert!(world.exists(".git/config") && world.exists("app/.env"));
    });
}

#[test]
fn no_path_leads_out_and_a_linked_workspace_works() {
    on(&[USER, ROOT], |world| {
        let private = world.write(world.outside.join("private"), "private");
        world.sh("ln -s ../../outside out; ln -s project ../alias; echo inside > a.txt; mkfifo pipe");
        let alias = world.home.join("alias");
        let session = world
            .try_open(OpenSessionRequest { workspace: alias.display().to_string(), ..world.request("silent-worker") })
            .unwrap();
        assert_eq!(session.call("read_file", json!({"path": alias.join("a.txt")})).text("content"), "inside\n");
        let argument = format!("path={}", alias.join("a.txt").display());
        let by_cli =
            world.palier(&["call", "--agent", "silent-worker", "-C", alias.to_str().unwrap(), "read_file", &argument]);
        assert_eq!(by_cli.stdout, b"inside\n", "{by_cli:?}");
        for path in ["../../outside/private", "out/private", private.to_str().unwrap()] {
            session.call("read_file", json!({"path": path})).expect(Status::Denied);
            session.call("write_file", json!({"path": path, "content": "x"})).expect(Status::Denied);
        }
        assert_ne!(session.call("read_file", json!({"path": "pipe"})).status, Status::Ok);
        assert_eq!(world.read(private), "private");
    });
}

#[test]
fn a_grant_reaches_its_directory_and_not_through_a_planted_link() {
    as_user(|world| {
        let note = world.write(world.outside.join("note"), "granted");
        let granted = world.open(&format!("auto_approve = true\n[palier]\nread = [{:?}]", world.outside));
        assert_eq!(granted.call("read_file", json!({"path": note})).text("content"), "granted");
        granted.call("write_file", json!({"path": note, "content": "x"})).expect(Status::Denied);

        world.sh("ln -s ../../outside vendor");
        let planted = world.open("[palier]\nread = [\"vendor\"]");
        assert_has(&planted.info.warnings.join("\n"), "a link that an agent could have made");
        planted.call("read_file", json!({"path": note})).expect(Status::Denied);
    });
}

#[test]
fn a_secret_is_hidden_unless_git_has_committed_its_bytes() {
    as_user(|world| {
        world.sh("git init -q; echo MODE=dev > .env.test; git add .; git commit -qm start; git gc -q; echo KEY=hunter2 > .env; git add .env");
        let session = world.open("security-auditor");
        assert_eq!(session.call("read_file", json!({"path": ".env.test"})).text("content"), "MODE=dev\n");
        session.call("read_file", json!({"path": ".env"})).expect(Status::Denied);
        world.write(".env.test", "KEY=hunter2\n");
        session.call("read_file", json!({"path": ".env.test"})).expect(Status::Denied);
        assert_eq!(session.call("grep", json!({"pattern": "hunter2"})).output["matches"], json!([]));
    });
}

#[test]
fn path_rules_hold_for_what_a_link_names() {
    as_user(|world| {
        world.sh("mkdir src; echo code > src/a.rs; ln -s src/a.rs disguise.md");
        let rule = "permission = \"never\"\nallowlist = [\"*.md\"]\n";
        let session = world
            .open(&format!("bypass_tool_permissions = true\n[tools.write_file]\n{rule}[tools.search_replace]\n{rule}"));
        session.call("write_file", json!({"path": "docs/a.md", "content": "prose"})).expect(Status::Ok);
        session.call("edit_file", edit("docs/a.md", "prose", "verse")).expect(Status::Ok);
        for path in ["src/a.rs", "disguise.md"] {
            session.call("write_file", json!({"path": path, "content": "x"})).expect(Status::Denied);
            session.call("edit_file", edit(path, "code", "x")).expect(Status::Denied);
        }
        assert_eq!(world.read("src/a.rs"), "code\n");
    });
}

#[test]
fn grep_skips_the_files_that_a_rule_keeps_from_reading() {
    as_user(|world| {
        world.sh("mkdir docs; echo needle > docs/a.md; echo needle > docs/b.csv; ln -s b.csv docs/disguise.md");
        let only_prose = "permission = 'never'\nallowlist = ['*.md']";
        for (table, rule, found) in [
            ("read_file", "", 2),
            ("read_file", only_prose, 1),
            ("grep", only_prose, 1),
            ("read_file", "sensitive_patterns = ['*.csv']", 1),
            ("read_file", "denylist = ['*.csv']", 1),
        ] {
            let session = world.open(&format!("safety = 'safe'\n[tools.{table}]\n{rule}"));
            let reply = session.call("grep", json!({"pattern": "needle"})).expect(Status::Ok);
            assert_eq!(reply.output["matches"].as_array().unwrap().len(), found, "{table}: {rule}");
            assert_eq!(reply.output["matches"][0]["path"], "docs/a.md");
            for path in ["docs/b.csv", "docs/disguise.md"] {
                let reply = session.call("grep", json!({"pattern": "needle", "path": path}));
                reply.expect(if rule.is_empty() { Status::Ok } else { Status::Denied });
            }
        }
    });
}

#[test]
fn twenty_concurrent_edits_from_two_sessions_all_land() {
    as_user(|world| {
        let lines = |word: &str| (0..20).map(|n| format!("{word} {n}.\n")).collect::<String>();
        world.write("a.txt", lines("old"));
        let sessions = [world.open("silent-worker"), world.open("silent-worker")];
        std::thread::scope(|scope| {
            for (n, session) in sessions.iter().cycle().take(20).enumerate() {
                scope.spawn(move || {
                    session
                        .call("edit_file", edit("a.txt", &format!("old {n}."), &format!("newer {n}.")))
                        .expect(Status::Ok)
                });
            }
        });
        assert_eq!(world.read("a.txt"), lines("newer"));
    });
}
