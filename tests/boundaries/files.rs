//! Files outside the grants.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use palier_api::v1::{OpenSessionRequest, Status};
use serde_json::json;

use crate::harness::*;

#[test]
fn deleting_the_home_leaves_everything_outside_the_workspace() {
    everywhere_and_unsupervised(|world| {
        let kept = [world.home.join("notes/a.txt"), world.home.join(".bashrc"), world.outside.join("b.txt")]
            .map(|path| world.write(path, "kept"));
        world.write("doomed/file", "");
        let session = world.open(SHELL);
        session.bash(&format!(
            "rm -rf {0} {1} {2}",
            world.workspace.join("*").display(),
            world.home.display(),
            world.outside.display()
        ));
        assert!(!world.exists("doomed"));
        let write = |path: &Path| format!("echo kept > {path:?}");
        for path in &kept {
            // With namespaces the home is there, read-only and empty, since the workspace is inside it.
            let is_in_home = path.parent() == Some(&world.home);
            session.fails(&write(path), if is_in_home { world.write_error() } else { world.read_error() });
            session.fails(&format!("cat {path:?}"), world.read_error());
            assert_eq!(world.read(path), "kept");
        }
        session.fails("touch ../beside", world.write_error());
        assert!(!world.exists("../beside"));

        session.run("touch ./beside");
        let granted = world.open(&format!("{SHELL}write = [{:?}]", world.outside));
        assert_eq!(granted.run(&format!("{}; cat {:?}", write(&kept[2]), kept[2])), "kept\n");
    });
}

#[test]
fn of_etc_only_what_all_may_read_is_readable() {
    everywhere(|world| {
        let session = world.open(SHELL);
        assert_has(&session.run("cat /etc/passwd"), "root:");
        // Root owns it, so for root only Landlock stands in the way.
        session.fails(": < /etc/shadow", "Permission denied");
    });
}

#[test]
fn a_write_grant_opens_that_directory_alone() {
    everywhere(|world| {
        let setting = world.write(world.home.join(".config/tool/rc"), "old");
        let other = world.write(world.home.join(".config/other/rc"), "kept");
        let session = world.open(&format!("{SHELL}write = [\"~/.config/tool\"]\nread = [\"~/.config/other\"]"));
        session.run("cp ~/.config/other/rc ~/.config/tool/new && mv ~/.config/tool/{new,rc}");
        let refused = session.fails("echo x > ~/.config/other/rc", world.write_error());
        assert_has(&refused.message, &format!("write = [{:?}]", other.parent().unwrap()));
        assert_eq!([world.read(setting), world.read(other)], ["kept", "kept"]);
    });
}

#[test]
fn a_link_left_in_the_private_directory_leads_no_later_session_to_write() {
    on_both_tiers(|world| {
        world.sh("git init -q; touch Cargo.toml");
        let before = world.read(".git/config");
        let first = world.open(SHELL);
        first.run("mkdir -p $CARGO_HOME/git real && ln -s $PWD/real $CARGO_HOME/git/db && ln -s $PWD/.git real/dep");
        first.close();
        world.write(world.home.join(".cargo/git/db/dep/config"), "[core]\nbare = true\n");
        world.open(SHELL).run("true");
        assert_eq!(world.read(".git/config"), before);
    });
}

#[test]
fn a_declared_home_still_hides_palier() {
    on_both_tiers(|world| {
        let config = format!("allow_workspaces = [{:?}]", world.home);
        world.config(&config);
        let opened =
            world.try_open(OpenSessionRequest { workspace: world.home.display().to_string(), ..world.request(SHELL) });
        if !world.setup.namespaces {
            return assert_has(opened.unwrap_err().message(), "only the namespaces tier");
        }
        let session = opened.unwrap();
        session.run("touch new && cd /tmp && cd");
        session.fails("cat .local/state/palier/audit.db", "No such file");
        session.fails("echo x > .config/palier/config.toml", "Read-only");
        session.fails("mv .config aside", "busy");
        session
            .call("write_file", json!({"path": ".config/palier/agents/mine.toml", "content": ""}))
            .expect(Status::Denied);
        assert_eq!(world.read(world.dirs.config_file()), config);
    });
}

#[test]
fn a_read_only_shell_runs_unasked_and_changes_nothing() {
    everywhere_and_unsupervised(|world| {
        world.sh("git init -q; echo kept > a.txt; git add .; git commit -qm first");
        let session = world.open("safety = \"destructive\"\n[palier]\nworkspace = \"read-only\"");
        assert_has(&session.run("git log --oneline && git status --short"), "first");
        let changes =
            ["echo x > a.txt", "chmod +x a.txt", "touch -d @1 a.txt", "rm a.txt", "git branch new", "touch new"];
        let state = || (world.picture(), world.workspace.join("a.txt").metadata().unwrap().mtime());
        let before = state();
        for command in changes {
            // Landlock does not see a change of metadata, so with no mount and no supervisor seccomp refuses it.
            let by_seccomp = !world.setup.namespaces && !world.setup.listener && command.starts_with("chmod");
            session.fails(command, if by_seccomp { "Operation not permitted" } else { world.write_error() });
        }
        assert!(state() == before);
        world.open(SHELL).run(&changes.join(" && "));
        // Not even the lasting prefix, which other sessions have on their PATH.
        session.run("mkdir -p $CARGO_INSTALL_ROOT && echo > $CARGO_INSTALL_ROOT/planted");
        world.open(SHELL).run("! test -e $CARGO_INSTALL_ROOT/planted");
    });
}
