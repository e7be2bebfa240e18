//! Protected files, as the file tools and the index see them.

use palier_workspace::Index;

use crate::fixture::*;

/// A write to the file is held, and nothing else can change it.
#[track_caller]
fn assert_protected(f: &Fixture, path: &str) {
    [write(path, "x"), edit(path, "old", "x")].into_iter().for_each(|call| assert_held(f.run(call)));
    assert_fixed(f, path);
    assert_eq!(f.content(path), "old");
}

/// Not even a person's yes lets a file tool write it.
#[track_caller]
fn assert_closed(f: &Fixture, path: &str) {
    let before = f.content(path);
    [write(path, "x"), edit(path, "old", "x")].into_iter().for_each(|call| assert_denied(f.run(call), "is protected"));
    assert_fixed(f, path);
    assert_eq!(f.text(path), before);
}

#[track_caller]
fn assert_fixed(f: &Fixture, path: &str) {
    let before = f.content(path);
    for call in [delete(path), rename(path, "moved")] {
        assert_denied(f.run(call), "is protected");
    }
    assert_eq!(f.text(path), before);
    let masks = Index::new(&f.workspace).refresh().1.clone();
    assert!(masks.read_only.iter().any(|mask| f.at(path).starts_with(mask)), "{path}: {masks:?}");
}

#[test]
fn listed_names_are_protected_at_any_depth_and_in_any_case() {
    let mut f = Fixture::repository();
    f.reopen(|spec| spec.protected = vec!["/ci/*.yml".into()]);
    for path in
        [".mcp.json", "a/.envrc", ".vibe/agents/x.toml", "b/.VSCode/tasks.json", ".git/hooks/pre-commit", "ci/a.yml"]
    {
        assert_held(f.run(write(path, "x")));
        assert!(!f.has(path));
        f.put(path, "old");
        assert_protected(&f, path);
    }
    assert_closed(&f, ".git/config");
    for path in [".git/HEAD", ".git/commondir", ".GIT/x", "sub/.git", "node_modules/x/.git/config"] {
        assert_denied(f.run(write(path, "x")), "git's own");
    }
    for path in [".gitignore", "hooks/config", "ci/a.sh", "node_modules/x/.vscode/settings.json"] {
        f.run(write(path, "x")).unwrap();
    }
    f.run(delete("node_modules")).unwrap();
}

#[test]
fn a_workspace_beneath_a_protected_name_is_not_protected() {
    let mut f = Fixture::repository();
    f.put(".claude/worktrees/w/a", "old");
    f.move_into(".claude/worktrees/w");
    f.run(write("a", "new")).unwrap();
    assert!(!Index::new(&f.workspace).refresh().1.read_only.iter().any(|mask| f.at("a").starts_with(mask)));
}

#[test]
fn what_git_s_config_names_is_protected() {
    let mut f = Fixture::repository();
    let home = f.spec.path.clone();
    f.reopen(|spec| (spec.global_git.hooks, spec.home) = (vec!["~/global".into()], Some(home)));
    f.run(write("tools/hooks/pre-push", "old")).unwrap();
    f.git("config core.hooksPath tools/hooks");
    f.git("config includeIf.onbranch:other.path ../conf/first");
    f.put("conf/first", "[include]\n path = second\n path = first\n");
    f.put("conf/second", "[CORE]\n HooksPath = \"later/hooks\"\n");
    f.put("global/pre-commit", "old");
    f.git("init -q nested");
    f.git("-C nested config core.hooksPath scripts");
    f.put("nested/scripts/post-merge", "old");
    for path in ["tools/hooks/pre-push", "global/pre-commit", "nested/scripts/post-merge"] {
        assert_protected(&f, path);
    }
    ["conf/first", "conf/second"].iter().for_each(|path| assert_fixed(&f, path));
    for path in ["conf/first", "conf/second", "later/hooks/pre-commit"] {
        assert_held(f.run(write(path, "x")));
    }
    f.put("mine/hooks/pre-commit", "x");
    f.link("link", "mine");
    for call in [rename("mine", "later"), rename("link", "later"), rename("tools", "x")] {
        assert_denied(f.run(call), "is protected");
    }
    f.run(write("later/other", "x")).unwrap();
}

#[test]
fn links_carry_protection() {
    let f = Fixture::repository();
    ["scripts/check", "editor/real/tasks.json", ".envrc"].iter().for_each(|path| f.put(path, "old"));
    f.link(".git/hooks/pre-commit", "../../scripts/check");
    f.link("hop", "editor");
    f.link(".vscode", "hop/real");
    f.link(".mcp.json", "not-yet.json");
    f.hard_link("x/twin", ".envrc");
    f.hard_link("x/config-twin", ".git/config");
    ["scripts/check", "editor/real/tasks.json"].iter().for_each(|path| assert_protected(&f, path));
    ["x/twin", "x/config-twin"].iter().for_each(|path| assert_closed(&f, path));
    ["not-yet.json", ".vscode/new"].iter().for_each(|path| assert_held(f.run(write(path, "x"))));
    for call in [delete("hop"), delete(".vscode")] {
        assert_denied(f.run(call), "is protected");
    }
    f.run(write("hop/other", "x")).unwrap();
}

#[test]
fn no_move_takes_protection_away_or_gives_it() {
    let f = Fixture::new();
    ["d/e/.envrc", "plain/settings.json", "node_modules/x/.mcp.json"].iter().for_each(|path| f.put(path, "old"));
    for call in [
        rename("d", "x"),
        delete("d"),
        rename("plain", ".claude"),
        rename("plain", "y/.git"),
        rename("node_modules/x", "x"),
    ] {
        assert_denied(f.run(call), "is protected");
    }
    assert!(f.has("d/e/.envrc") && !f.has("x") && !f.has("y"));
}

#[test]
fn a_bare_repository_can_be_neither_changed_nor_built() {
    let f = Fixture::new();
    f.git("init -q --bare remote");
    assert_closed(&f, "remote/config");
    for (first, second) in [("a/config", "a/HEAD"), ("b/HEAD", "b/config")] {
        f.run(write(first, "x")).unwrap();
        assert_denied(f.run(write(second, "x")), "for a repository");
    }
}

#[test]
fn what_the_global_config_names_is_protected_whatever_the_condition() {
    let mut f = Fixture::new();
    f.link("../.gitconfig", "ws/dotfiles/main");
    f.put(
        "dotfiles/main",
        "[includeIf \"gitdir:/elsewhere/\"]\npath = ~/ws/work\n[include]\npath = fifo\npath = ws/new",
    );
    f.put("work", "[core]\nhooksPath = ~/ws/all-hooks\nhooksPath = own-hooks\n[include]\npath = work");
    f.fifo("../fifo");
    f.git("init -q nested");
    let existing = ["dotfiles/main", "work", "all-hooks/pre-commit", "nested/own-hooks/pre-push"];
    existing[2..].iter().for_each(|path| _ = f.run(write(path, "old")).unwrap());

    let global = palier_workspace::GlobalGit::read(&Default::default(), Some(&f.base));
    f.reopen(|spec| spec.global_git = global);
    let masks = Index::new(&f.workspace).refresh().1.clone();
    for path in existing {
        assert!(masks.read_only.iter().any(|mask| f.at(path).starts_with(mask)), "{path}");
    }
    for path in existing.into_iter().chain(["new"]) {
        assert_held(f.run(write(path, "planted")));
    }
    f.run(write("dotfiles/other", "new")).unwrap();
}
