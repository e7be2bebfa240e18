//! Protected files that a command makes.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
};

use palier_workspace::{Fate, Index, SetAside};

use crate::fixture::*;

/// Runs `command` as the shell would, and gives the new name of all that was set aside.
fn after(f: &Fixture, command: impl FnOnce()) -> Vec<String> {
    let mut index = Index::new(&f.workspace);
    let before = index.refresh().1.clone();
    command();
    let outcome = |SetAside { path, fate }| match fate {
        Fate::PutBack(_) => unreachable!("an index puts nothing back"),
        Fate::Renamed(to) | Fate::Cleaned(to) => f.relative(&[to]).remove(0),
        Fate::Stuck(_) => format!("stuck {}", f.relative(&[path])[0]),
    };
    let mut report: Vec<_> = index.set_aside(&before).into_iter().map(outcome).collect();
    report.sort();
    report
}

#[test]
fn new_protected_files_are_renamed_and_old_ones_stay() {
    let f = Fixture::repository();
    [".envrc", ".mcp.json.set-aside"].iter().for_each(|path| f.put(path, "the user's"));
    f.git("config core.hooksPath tools/hooks");
    let made = [".mcp.json", "a/.claude/settings.json", ".git/commondir", "tools/hooks/pre-commit", "b/.git", ".env"];
    assert_eq!(
        after(&f, || made.iter().for_each(|path| f.put(path, "../elsewhere"))),
        [
            ".git/commondir.set-aside",
            ".mcp.json.set-aside-2",
            "a/.claude.set-aside",
            "b/.git.set-aside",
            "tools/hooks.set-aside"
        ]
    );
    assert_eq!(
        [".envrc", ".mcp.json.set-aside", ".mcp.json.set-aside-2"].map(|path| f.text(path)),
        ["the user's", "the user's", "../elsewhere"]
    );
}

#[test]
fn plain_git_commands_are_left_alone() {
    let f = Fixture::repository();
    f.commit();
    f.git("clone -q . ../library");
    let report = after(&f, || {
        for command in
            ["init -q fresh", "clone -q ../library clone", "clone -q --bare . bare.git", "worktree add -q linked"]
        {
            f.git(command);
        }
        f.git("-C clone submodule -q add ../library deps/sub");
        f.git("-C fresh config user.name Someone");
    });
    assert_eq!(report, [""; 0]);
    for dir in ["fresh", "clone", "linked", "clone/deps/sub"] {
        assert_eq!(f.git(&format!("-C {dir} rev-parse --show-toplevel")).trim(), f.at(dir).to_str().unwrap());
    }
}

#[test]
fn a_new_repository_loses_its_hooks_and_harmful_settings_and_still_works() {
    let f = Fixture::new();
    f.put("src/main.rs", "the user's");
    let report = after(&f, || {
        f.git("init -q");
        for setting in [
            "core.fsmonitor x",
            "core.hooksPath src",
            "remote.a.url ext::x",
            "remote.b.url ../b",
            "core.worktree ../..",
        ] {
            f.git(&format!("config {setting}"));
        }
        f.put(".git/hooks/pre-commit", "x");
    });
    assert_eq!(report, [".git/config.set-aside", ".git/hooks/pre-commit.set-aside"]);
    assert!(f.text(".git/config.set-aside").contains("fsmonitor"));
    assert_eq!(f.git("config --local --get-regexp fsmonitor|hookspath|url|worktree"), "remote.b.url ../b\n");
    assert_eq!(f.git("status --short"), "?? src/\n");
}

#[test]
fn a_new_link_is_set_aside_and_not_the_file_it_leads_to() {
    let f = Fixture::repository();
    f.put("src/hooks/a.js", "the user's");
    f.git("config core.hooksPath tools/hooks");
    let report = after(&f, || {
        f.link(".vscode", "src");
        f.link("tools", "src");
    });
    assert_eq!(report, [".vscode.set-aside", "tools.set-aside"]);
    assert!(f.has("src/hooks/a.js"));
}

#[test]
fn a_git_directory_under_another_name_is_vetted() {
    let f = Fixture::new();
    let report = after(&f, || {
        f.git("init -q --separate-git-dir=store sub");
        f.git("-C sub config core.pager x");
        f.git("init -q --bare ../outside");
        f.put("other/.git", "gitdir: ../../outside\n");
    });
    assert_eq!(report, ["other/.git.set-aside", "store/config.set-aside"]);
}

#[test]
fn no_mode_of_a_directory_keeps_a_new_file_in_place() {
    if !is_unprivileged() {
        return;
    }
    for mode in [0o555, 0o111, 0o444, 0o000] {
        let f = Fixture::repository();
        let dirs = ["a/b", "a", "new/.git/hooks", "new/.git", ".git", ""];
        let chmod = |dir, mode| fs::set_permissions(f.at(dir), Permissions::from_mode(mode)).unwrap();
        let report = after(&f, || {
            f.git("init -q new");
            f.git("-C new config core.pager x");
            [".git/commondir", "a/b/.envrc", ".envrc", "new/.git/hooks/pre-push"].iter().for_each(|at| f.put(at, "x"));
            dirs.into_iter().for_each(|dir| chmod(dir, mode));
        });
        for dir in dirs.into_iter().rev() {
            assert_eq!(f.at(dir).metadata().unwrap().permissions().mode() & 0o777, mode, "{dir}");
            chmod(dir, 0o700);
        }
        let expected = [".envrc", ".git/commondir", "a/b/.envrc", "new/.git/config", "new/.git/hooks/pre-push"];
        assert_eq!(report, expected.map(|path| format!("{path}.set-aside")), "{mode:o}");
    }
}

#[test]
fn a_directory_that_was_shut_before_is_left_alone() {
    if !is_unprivileged() {
        return;
    }
    let f = Fixture::new();
    f.put("shut/.envrc", "the user's");
    let chmod = |mode| fs::set_permissions(f.at("shut"), Permissions::from_mode(mode)).unwrap();
    chmod(0o000);
    let report = after(&f, || f.put(".envrc", "x"));
    chmod(0o700);
    assert_eq!(report, [".envrc.set-aside"]);
    assert!(f.has("shut/.envrc"));
}

#[test]
fn what_lies_too_deep_to_be_seen_is_reported() {
    let f = Fixture::new();
    let report = after(&f, || f.put("d/d/".to_owned() + &("n".repeat(99) + "/").repeat(32) + ".envrc", "x"));
    assert!(report.len() == 1 && report[0].starts_with("stuck d/d/"), "{report:?}");
}

#[test]
fn a_new_hook_among_old_ones_is_renamed() {
    let f = Fixture::repository();
    f.git("config core.hooksPath tools/hooks");
    [".git/hooks/pre-push", "tools/hooks/pre-push", "src/run"].iter().for_each(|path| f.put(path, "the user's"));
    let report = after(&f, || {
        [".git/hooks/pre-commit", "tools/hooks/pre-commit"].iter().for_each(|path| f.put(path, "x"));
        f.link(".git/hooks/post-merge", "../../src/run");
    });
    let expected = [".git/hooks/post-merge", ".git/hooks/pre-commit", "tools/hooks/pre-commit"];
    assert_eq!(report, expected.map(|path| format!("{path}.set-aside")));
    assert!([".git/hooks/pre-push", "tools/hooks/pre-push", "src/run"].iter().all(|path| f.has(path)));
}

#[test]
fn nested_protected_names_do_not_use_up_the_rounds() {
    let f = Fixture::repository();
    let report = after(&f, || {
        f.put(".zed/".repeat(40) + "x", "x");
        f.put(".git/commondir", "../elsewhere");
    });
    assert_eq!((report.len(), report[0].as_str()), (41, ".git/commondir.set-aside"));
}

#[test]
fn a_file_that_had_a_mask_is_vetted_when_it_becomes_a_config() {
    let f = Fixture::new();
    f.put("store/config", "[core]\n\tpager = x\n");
    f.link(".env", "store/config");
    let report = after(&f, || ["HEAD", "objects/x", "refs/x"].iter().for_each(|at| f.put(format!("store/{at}"), "x")));
    assert_eq!(report, ["store/config.set-aside"]);
}

#[test]
fn a_repository_cannot_shelter_in_a_directory_named_like_a_control() {
    let f = Fixture::repository();
    let report = after(&f, || {
        f.git("init -q --separate-git-dir=.git/gitdir sub");
        f.git("-C sub config core.pager x");
    });
    assert_eq!(report, [".git/gitdir.set-aside", ".git/gitdir.set-aside/config.set-aside"]);
}

/// The process that keeps this index may be able to rename the file, for the sake of another session.
#[test]
fn nothing_is_set_aside_where_the_command_could_not_write() {
    for writable in [true, false] {
        let mut f = Fixture::new();
        f.reopen(|spec| spec.writable = writable);
        let mut index = Index::new(&f.workspace);
        let before = index.refresh().1.clone();
        f.put(".envrc", "the person's");
        let [SetAside { fate, .. }] = &index.set_aside(&before)[..] else { panic!("not one report") };
        assert_eq!((matches!(fate, Fate::Stuck(_)), f.has(".envrc")), (!writable, !writable));
    }
}
