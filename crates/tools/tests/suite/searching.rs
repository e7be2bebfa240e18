//! `grep`.

use palier_tools::FileCall;
use palier_types::v1::GrepArgs;
use palier_workspace::limits::*;

use crate::fixture::*;

#[test]
fn matches_are_sorted_and_a_cut_keeps_the_first() {
    let f = Fixture::new();
    let mut paths: Vec<_> = (0..400).map(|n| format!("d{}{}f{n}", n % 13, ["/", ".", "_"][n % 3])).collect();
    paths.iter().for_each(|path| f.put(path, "hit\n"));
    paths.sort();
    for most in [1, 37, 100, 399, 400, 1000] {
        let found = f.search("hit", |args| args.max_matches = Some(most));
        assert_eq!(found.truncated, most < 400);
        assert!(found.matches.iter().map(|found| &found.path).eq(paths.iter().take(most as usize)));
    }
}

#[test]
fn ignore_files_hold_from_any_directory() {
    let mut f = Fixture::repository();
    f.put(".gitignore", "*.log\n/sub/build/\n");
    f.put("sub/.gitignore", "!kept.log\n");
    f.put(".git/info/exclude", "local\n");
    for path in [".hidden", ".git/x", "sub/a.log", "sub/kept.log", "sub/build/x", "sub/local"] {
        f.put(path, "needle");
    }
    assert_eq!(f.files_with("needle", "."), [".hidden", "sub/kept.log"]);
    assert_eq!(f.files_with("needle", "sub"), ["sub/kept.log"]);
    assert_eq!(f.files_with("needle", "sub/build"), ["sub/build/x"]);
    f.move_into("sub");
    assert_eq!(f.files_with("needle", "."), ["kept.log"]);
    assert_eq!(f.relative(&f.workspace.outside_reads()), ["^/ws/.gitignore", "^/ws/.git"]);
}

#[test]
fn no_pipe_is_opened_and_no_link_followed() {
    let f = Fixture::repository();
    std::fs::remove_file(f.at(".git/info/exclude")).unwrap();
    [".gitignore", "sub/.ignore", "pipe", ".git/info/exclude"].iter().for_each(|path| f.fifo(path));
    f.put("../outside/a", "needle");
    f.link("out", "../outside");
    f.link("out-file", "../outside/a");
    f.put("sub/a", "needle");
    assert_eq!(f.files_with("needle", "."), ["sub/a"]);
    assert_eq!(f.files_with("needle", "sub"), ["sub/a"]);
}

#[test]
fn a_match_in_a_huge_line_comes_in_a_window() {
    let f = Fixture::new();
    f.put("a", format!("{0}needle{0}", "€".repeat(1 << 20)));
    let text = f.search("needle", |_| {}).matches.remove(0).text;
    assert!(text.starts_with("…€") && text.contains("€needle€") && text.ends_with("€…"), "{text}");
    assert!(text.len() < MAX_WINDOW_BYTES + 16);
}

#[test]
fn a_file_that_is_read_in_pieces_has_true_line_numbers() {
    let f = Fixture::new();
    let hay = "hay\n".repeat(100_000);
    f.put("none", &hay);
    f.put("some", format!("{hay}needle\n{hay}needle\nend\n"));
    let found = f.search("needle", |args| args.context = Some(1));
    let shown: Vec<_> = found.matches.iter().map(|m| format!("{}:{} {}", m.path, m.line, m.after[0])).collect();
    assert_eq!(shown, ["some:100001 hay", "some:200002 end"]);
}

#[test]
fn each_match_has_its_own_context() {
    let f = Fixture::new();
    f.put("a", "1\nx2\nx3\n4\n5\n6\n7\n8\nx9\nx10\n");
    let found = f.search("x", |args| (args.context, args.max_matches) = (Some(2), Some(3)));
    let shown: Vec<_> =
        found.matches.iter().map(|m| format!("{} [{}] {}", m.before.join(","), m.line, m.after.join(","))).collect();
    assert_eq!(shown, ["1 [2] x3,4", "1,x2 [3] 4,5", "7,8 [9] x10"]);
}

#[test]
fn a_result_stays_small_whatever_is_asked_for() {
    let f = Fixture::new();
    f.put("a", format!("{}\n", "x".repeat(400)).repeat(5000));
    let found = f.search("x", |args| (args.context, args.max_matches) = (Some(MAX_CONTEXT), Some(MAX_MATCHES)));
    assert!(found.truncated && !found.matches.is_empty());
    assert!(postcard::to_stdvec(&found).unwrap().len() <= MAX_RESULT_BYTES);
}

#[test]
fn options_narrow_and_widen_the_search() {
    let f = Fixture::new();
    ["a.rs", "src/b.rs", "src/x/c.md"].iter().for_each(|path| f.put(path, "Call(x)"));
    for (path, glob, expected) in [
        (".", "*.rs", "a.rs src/b.rs"),
        (".", "!*.rs", "src/x/c.md"),
        (".", "!src", "a.rs"),
        (".", "./src/**/*.{rs,md}", "src/b.rs src/x/c.md"),
        ("src", "x/*", "src/x/c.md"),
        ("src", "src/*.rs", "src/b.rs"),
    ] {
        let found = f.search("Call", |args| (args.path, args.glob) = (Some(path.into()), Some(glob.into())));
        assert_eq!(found.matches.iter().map(|found| &*found.path).collect::<Vec<_>>().join(" "), expected);
    }
    assert_eq!(f.search("call(", |args| (args.fixed, args.ignore_case) = (Some(true), Some(true))).matches.len(), 3);
    assert_error(f.run(grep("call(", ".")), "`pattern`");
    assert_error(
        f.run(FileCall::Grep(GrepArgs { pattern: "x".into(), glob: Some("{a".into()), ..Default::default() })),
        "`glob`",
    );
}
