//! Rules, plans and seals.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, path::Path};

use palier_tools::*;
use palier_workspace::*;

use crate::fixture::*;

fn rule_for(ending: &str, ruling: Ruling) -> impl PathRules {
    move |path: &Path| if path.ends_with(ending) { ruling.clone() } else { Ruling::Allow }
}

#[test]
fn a_denied_path_is_denied_by_either_name_and_in_any_tree() {
    let f = Fixture::new();
    f.put("d/private", "text");
    f.put("public", "text");
    f.link("alias", "d/private");
    f.link("e/private", "../public");
    let rules = rule_for("private", Ruling::Deny("by the rule".into()));
    let go = |call| run(&f.workspace, &call, &rules, &Sink, Clearance::Session);
    for call in [
        read("alias"),
        read("e/private"),
        grep("t", "alias"),
        delete("d"),
        rename("d", "x"),
        rename("public", "private"),
    ] {
        assert_denied(go(call), "by the rule");
    }
    assert_eq!(revealed(go(grep("text", "."))), ["public"]);
    assert_eq!(revealed(go(list(".", 3))), ["alias", "d", "e", "public"]);
}

#[test]
fn allowed_files_are_found_beneath_denied_directories() {
    let f = Fixture::new();
    ["d/a.md", "d/b.rs", "e/c.rs"].iter().for_each(|path| f.put(path, "text"));
    let only = |path: &Path| if path.ends_with("a.md") { Ruling::Allow } else { Ruling::Deny("only a.md".into()) };
    let go = |call| run(&f.workspace, &call, &only, &Sink, Clearance::Rule);
    assert_eq!(revealed(go(grep("text", "."))), ["d/a.md"]);
    assert_eq!(revealed(go(list(".", 2))), ["d/a.md"]);
    assert_denied(go(grep("text", "e")), "only a.md");
    assert_denied(go(list("e", 1)), "only a.md");
}

#[test]
fn every_tool_waits_for_a_yes_and_runs_with_one() {
    let rules = rule_for("d/a", Ruling::Ask);
    for call in [
        read("d/a"),
        grep("absent", "."),
        list(".", 2),
        write("d/a", "new"),
        edit("d/a", "old", "new"),
        delete("d"),
        rename("d", "e"),
    ] {
        for standing in [true, false] {
            let f = Fixture::new();
            f.put("d/a", "old");
            assert_eq!(run(&f.workspace, &call, &rules, &Sink, Clearance::Rule), Err(Failure::NeedsApproval));
            let seal = plan(&f.workspace, &call, &rules, &Sink).unwrap().seal;
            assert_eq!(f.text("d/a"), "old");
            run(
                &f.workspace,
                &call,
                &rules,
                &Sink,
                if standing { Clearance::Session } else { Clearance::Approved(seal) },
            )
            .unwrap();
        }
    }
}

#[test]
fn a_plan_shows_the_resolved_path_and_the_whole_change() {
    let f = Fixture::new();
    f.put("d/real", "1\n2\n3\n4\n5\n6");
    f.link("alias", "d/real");
    let shown = |call| plan(&f.workspace, &call, &allow, &Sink).unwrap();
    let edited = shown(edit("alias", "5", "five"));
    assert_eq!(edited.summary, "Edit d/real (1 replacement)");
    assert_eq!(
        edited.diff,
        "--- a/d/real\n+++ b/d/real\n@@ -2,5 +2,5 @@\n 2\n 3\n 4\n-5\n+five\n 6\n\\ No newline at end of file\n"
    );
    let created = shown(write("a\nb", "x\n"));
    assert_eq!(created.summary, r"Create a\nb (2 bytes)");
    assert_eq!(created.diff, "--- /dev/null\n+++ b/a\\nb\n@@ -0,0 +1,1 @@\n+x\n");
    assert_eq!(shown(delete("d")).summary, "Delete d (1 file, 1 directory, 11 bytes)");
}

#[test]
fn what_changed_while_a_person_looked_is_left_alone() {
    for (call, changed) in [
        (edit("d/a", "old", "new"), "d/a"),
        (write("d/a", "new"), "d/a"),
        (write("d/fresh", "new"), "d/fresh"),
        (delete("d"), "d/fresh"),
        (delete("d"), "d/a"),
        (rename("d", "e"), "d/fresh"),
    ] {
        let f = Fixture::new();
        f.put("d/a", "old");
        let seal = plan(&f.workspace, &call, &allow, &Sink).unwrap().seal;
        f.put(changed, "old, and the user's");
        assert_error(run(&f.workspace, &call, &allow, &Sink, Clearance::Approved(seal)), "changed while");
        assert_eq!(f.text(changed), "old, and the user's");
    }
}

#[test]
fn an_approval_does_not_follow_a_link_that_was_turned() {
    let f = Fixture::new();
    ["a", "b"].iter().for_each(|path| f.put(path, "same"));
    f.link("alias", "a");
    let seal = plan(&f.workspace, &write("alias", "new"), &allow, &Sink).unwrap().seal;
    f.run(delete("alias")).unwrap();
    f.link("alias", "b");
    assert_error(run(&f.workspace, &write("alias", "new"), &allow, &Sink, Clearance::Approved(seal)), "changed while");
    assert_eq!(f.text("b"), "same");
}

#[test]
fn what_crosses_to_the_daemon_survives_postcard() {
    let mut f = Fixture::new();
    let odd = f.at(OsStr::from_bytes(b"\xff"));
    f.put(odd.join(".env"), "x");
    f.reopen(|spec| (spec.path, spec.read, spec.home) = (odd.clone(), vec![odd.clone()], Some(odd.clone())));
    let sent = (
        f.spec.clone(),
        list(".", 1),
        f.run(list(".", 1)),
        f.run(read(".env")),
        plan(&f.workspace, &write("a", "b"), &allow, &Sink),
        Index::new(&f.workspace).refresh().1.clone(),
        SetAside { path: odd.clone(), fate: Fate::Cleaned(odd.clone()) },
        Repository { top: odd.clone(), git_dir: odd.clone(), alternates: vec![odd.clone()], common_dir: odd },
    );
    assert_eq!(postcard::from_bytes(&postcard::to_stdvec(&sent).unwrap()), Ok(sent));
}
