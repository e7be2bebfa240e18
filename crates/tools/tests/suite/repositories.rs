//! Which repository a workspace belongs to.

use palier_workspace::Repository;

use crate::fixture::*;

fn discover(f: &Fixture, dir: &str) -> Option<String> {
    let found = Repository::discover(&f.at(dir).canonicalize().unwrap(), &f.spec.never_expose, &[])?;
    Some(f.relative(&[found.top, found.git_dir, found.common_dir]).join(" "))
}

#[test]
fn a_git_file_counts_only_if_its_target_points_back() {
    let f = Fixture::repository();
    f.commit();
    f.git("worktree add -q ../linked");
    assert_eq!(discover(&f, "../linked").unwrap(), "^/linked .git/worktrees/linked .git");
    f.put("../copy/.git", f.bytes("../linked/.git"));
    f.put("../claim/.git", "gitdir: ../ws/.git\n");
    f.link("../symlink/.git", "../ws/.git");
    // A git directory in the workspace points wherever the agent likes.
    f.put("../forged/.git", "gitdir: own\n");
    f.put("../forged/own/gitdir", "../.git\n");
    f.put("../forged/own/commondir", "../../ws/.git\n");
    for dir in ["../copy", "../claim", "../symlink", "../forged"] {
        assert_eq!(discover(&f, dir), None, "{dir}");
    }
}

#[test]
fn a_submodule_is_found_by_its_worktree_setting() {
    let f = Fixture::repository();
    f.git("init -q ../library");
    f.git("-C ../library commit -q --allow-empty -m first");
    f.git("submodule -q add ../library sub");
    assert_eq!(discover(&f, "sub").unwrap(), "sub .git/modules/sub .git/modules/sub");
}

#[test]
fn an_enclosing_repository_counts_unless_it_holds_the_home() {
    let mut f = Fixture::repository();
    f.put("home/project/a", "");
    assert_eq!(discover(&f, "home/project").unwrap(), " .git .git");
    f.spec.never_expose = vec![f.at("home")];
    assert_eq!(discover(&f, "home/project"), None);
}

#[test]
#[ignore = "needs root"]
fn as_root_an_enclosing_repository_of_another_user_does_not_count() {
    let mut f = Fixture::repository();
    f.put("sub/a", "x");
    f.move_into("sub");
    assert!(f.workspace.repository().is_some());
    std::os::unix::fs::chown(f.at("../.git"), Some(4242), None).expect("only root can give a file away");
    f.reopen(|_| {});
    assert_eq!(f.workspace.repository(), None);
}
