//! The index and its masks.

use std::{
    fs::{self, Permissions},
    os::unix::{fs::PermissionsExt, net::UnixListener},
};

use palier_workspace::{Index, tree::Tree};

use crate::fixture::*;

fn hidden(f: &Fixture, index: &mut Index) -> Vec<String> {
    f.relative(&index.refresh().1.hidden)
}

#[test]
fn masks_are_topmost_sorted_and_pinned() {
    let mut f = Fixture::repository();
    f.reopen(|spec| spec.secrets = vec!["/conf/store/".into()]);
    for path in ["a/.env", "conf/store/x", "b/c/.claude/.mcp.json", "node_modules/x/.vscode/y", "shared/rc"] {
        f.put(path, "x");
    }
    f.link(".envrc", "shared/rc");
    let _socket = UnixListener::bind(f.at("a/socket")).unwrap();
    let masks = Index::new(&f.workspace).refresh().1.clone();
    assert_eq!(f.relative(&masks.hidden), ["a/.env", "a/socket", "conf/store"]);
    assert_eq!(f.relative(&masks.read_only), [".envrc", ".git/config", ".git/hooks", "b/c/.claude", "shared/rc"]);
    assert_eq!(f.relative(&masks.pinned), [".git", "a", "b", "b/c", "conf", "shared"]);
}

#[test]
fn a_secret_cannot_be_moved_with_its_directory_unless_a_package_ships_it() {
    let f = Fixture::new();
    ["deploy/tls/server.key", "node_modules/x/test/key.pem"].iter().for_each(|path| f.put(path, KEY));
    let masks = Index::new(&f.workspace).refresh().1.clone();
    assert_eq!(f.relative(&masks.hidden), ["deploy/tls/server.key", "node_modules/x/test/key.pem"]);
    assert_eq!(f.relative(&masks.pinned), ["deploy", "deploy/tls"]);
}

#[test]
fn a_secret_stays_hidden_while_its_directory_is_shut_and_opened() {
    if !is_unprivileged() {
        return;
    }
    let f = Fixture::new();
    f.put("d/.env", "x");
    f.put("d/server.key", KEY);
    let (dir, mut index) = (f.at("d"), Index::new(&f.workspace));
    let chmod = |mode| fs::set_permissions(&dir, Permissions::from_mode(mode)).unwrap();
    std::thread::scope(|scope| {
        let job = scope.spawn(|| [0o000, 0o700].into_iter().cycle().take(40_000).for_each(chmod));
        loop {
            let masks = hidden(&f, &mut index);
            assert!(masks == ["d"] || masks == ["d/.env", "d/server.key"], "{masks:?}");
            if job.is_finished() {
                break;
            }
        }
    });
}

#[test]
fn the_rest_of_the_checkout_and_the_git_directories_are_covered() {
    let mut f = Fixture::repository();
    f.commit();
    f.git("worktree add -q ../linked");
    ["../linked/sub/a", "../linked/.env", ".env"].iter().for_each(|path| f.put(path, "x"));
    f.move_into("../linked/sub");
    let masks = Index::new(&f.workspace).refresh().1.clone();
    assert_eq!(f.relative(&masks.hidden), ["^/linked/.env"]);
    let controls = ["config", "hooks", "worktrees/linked/commondir", "worktrees/linked/gitdir"];
    assert_eq!(f.relative(&masks.read_only), controls.map(|name| format!("^/ws/.git/{name}")));
    assert_eq!(f.relative(&masks.pinned), ["^/ws/.git/worktrees", "^/ws/.git/worktrees/linked"]);
}

#[test]
fn the_generation_moves_with_the_masks_and_only_then() {
    for budget in [usize::MAX, 2] {
        let f = Fixture::repository();
        f.put(".env", "one");
        let mut index = Index::in_tree(&Tree::with_watch_budget(budget), &f.workspace);
        let first = index.refresh().0;
        assert_eq!(index.is_watching(), budget > 2);
        f.put("src/main.rs", "x");
        f.git("add src");
        assert_eq!(index.refresh().0, first);

        f.put("saved", "two");
        fs::rename(f.at("saved"), f.at(".env")).unwrap();
        assert!(index.refresh().0 > first);
        f.commit();
        assert!(hidden(&f, &mut index).is_empty());
        f.put(".env", "three");
        f.put("src/deploy", KEY);
        assert_eq!(hidden(&f, &mut index), [".env", "src/deploy"]);
    }
}

#[test]
fn a_secret_made_while_events_overflowed_is_found() {
    let f = Fixture::new();
    let mut index = Index::new(&f.workspace);
    index.refresh();
    let queue: usize = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap().trim().parse().unwrap();
    let files = ["a", "b"].map(|name| fs::File::create(f.at(name)).unwrap());
    files.iter().cycle().take(queue + 10).for_each(|file| file.set_len(1).unwrap());
    f.put(".env", "x");
    assert_eq!(hidden(&f, &mut index), [".env"]);
    assert!(index.is_watching());
}

#[test]
fn what_cannot_be_read_is_hidden() {
    if !is_unprivileged() {
        return;
    }
    let f = Fixture::new();
    f.put("d/.env", "x");
    let mut index = Index::new(&f.workspace);
    for (mode, mask) in [(0o700, "d/.env"), (0o000, "d"), (0o100, "d"), (0o400, "d"), (0o700, "d/.env")] {
        fs::set_permissions(f.at("d"), Permissions::from_mode(mode)).unwrap();
        assert_eq!(hidden(&f, &mut index), [mask], "{mode:o}");
        assert_eq!(hidden(&f, &mut Index::new(&f.workspace)), [mask], "{mode:o}");
    }
}

#[test]
fn what_lies_too_deep_is_hidden() {
    let f = Fixture::new();
    let deep = ("n".repeat(99) + "/").repeat(32) + ".env";
    f.put(&deep, "x");
    let masks = hidden(&f, &mut Index::new(&f.workspace));
    assert!(masks.len() == 1 && deep.starts_with(&masks[0]) && masks[0] != deep, "{masks:?}");
}

#[test]
fn granted_directories_are_covered_but_for_the_files_that_a_grant_names() {
    let mut f = Fixture::new();
    for path in [".env", "../r/.env", "../r/.envrc", "../r/named/.env", "../w/a/.env", "../w/.envrc", "../w/.mcp.json"]
    {
        f.put(path, "x");
    }
    let base = f.base.clone();
    let at = |paths: &[&str]| Vec::from_iter(paths.iter().map(|path| base.join(path)));
    let _sockets = ["r/socket", "r/granted"].map(|path| UnixListener::bind(base.join(path)).unwrap());
    f.reopen(|spec| {
        spec.read = at(&["r", "r/named", "r/named/.env", "w/.envrc", "ws/.env"]);
        spec.write = at(&["w", "w/.mcp.json"]);
        spec.sockets = at(&["r/granted"]);
    });
    assert_eq!(f.workspace.index_roots(), at(&["r", "w", "ws"]));
    let masks = Index::new(&f.workspace).refresh().1.clone();
    assert_eq!(masks.hidden, at(&["r/.env", "r/socket", "w/a/.env", "ws/.env"]));
    assert_eq!((masks.read_only, masks.pinned), (at(&["w/.envrc"]), at(&["w/a"])));
}
