//! `write_file`, `edit_file`, `delete_path` and `move_path`.

use std::{
    fs::{self, File, Permissions},
    os::unix::fs::PermissionsExt,
    thread,
};

use palier_tools::*;
use palier_types::v1::{tool_result::Output, *};
use palier_workspace::{limits::*, *};

use crate::fixture::*;

#[test]
fn line_endings_survive_an_edit() {
    let f = Fixture::new();
    for (before, old, new, after) in [
        ("a\nb\nc\n", "b", "X", "a\nX\nc\n"),
        ("a\r\nb\r\nc\r\n", "b", "X", "a\r\nX\r\nc\r\n"),
        ("a\r\nb\nc\r\nd", "d", "X", "a\r\nb\nc\r\nX"),
        ("a\r\nb\r\nc\r\n", "a\nb", "1\n2\n3", "1\r\n2\r\n3\r\nc\r\n"),
        ("a\r\nb", "b", "1\n2", "a\r\n1\r\n2"),
        ("a\r\nb\r\n", "\nb", "", "a\r\n"),
        ("a\r\nb\nc\r\n", "a\nb\nc", "1\n2\n3", "1\r\n2\n3\r\n"),
        ("a\r\nb\r\n", "a\r\nb", "1\r\n2", "1\r\n2\r\n"),
    ] {
        f.put("a", before);
        f.run(edit("a", old, new)).unwrap();
        assert_eq!(f.text("a"), after);
    }
}

#[test]
fn a_file_is_read_found_edited_and_overwritten_in_its_own_encoding() {
    let encodings: [fn(&str) -> Vec<u8>; 4] = [
        |text| text.chars().map(|c| c as u8).collect(),
        |text| format!("\u{feff}{text}").into(),
        |text| utf16(text, u16::to_le_bytes),
        |text| utf16(text, u16::to_be_bytes),
    ];
    let f = Fixture::new();
    for encode in encodings {
        f.put("a", encode("café\r\nnaïve\r\n"));
        assert_eq!(f.content("a"), "café\r\nnaïve\r\n");
        for pattern in ["^café$", "^caf.$"] {
            assert_eq!(f.search(pattern, |_| {}).matches[0].text, "café");
        }
        f.run(edit("a", "naïve", "déjà\nvu")).unwrap();
        assert_eq!(f.bytes("a"), encode("café\r\ndéjà\r\nvu\r\n"));
        f.run(write("a", "été")).unwrap();
        assert_eq!(f.bytes("a"), encode("été"));
    }
}

#[test]
fn every_legacy_byte_survives_and_a_foreign_character_changes_nothing() {
    let f = Fixture::new();
    let high: Vec<u8> = (0x80..=0xff).collect();
    f.put("a", [b"word ", &high[..]].concat());
    f.run(edit("a", "word", "text")).unwrap();
    assert_error(f.run(edit("a", "text", "→")), "U+2192");
    assert_error(f.run(write("a", "→")), "windows-1252");
    assert_eq!(f.bytes("a"), [b"text ", &high[..]].concat());
}

#[test]
fn a_search_that_misses_says_how() {
    let f = Fixture::new();
    let text = "same\n\tlet\u{a0}x = 1;\nsame\naaa\n";
    f.put("a", text);
    assert_error(f.run(edit("a", "    let x = 1;", "y")), "line 2 differs from it only in whitespace");
    assert_error(f.run(edit("a", "same", "y")), "2 times in a, at lines 1, 3");
    assert_error(f.run(edit("a", "aa", "y")), "at lines 4, 4");
    assert_error(f.run(edit("a", "other", "y")), "not found");
    assert_eq!(f.text("a"), text);
    f.run(edit("a", &f.page("a", 1, Some(1)).0.content, "")).unwrap();
    let Output::EditFile(done) = f.run(edit_all("a", "same", "x")).unwrap().output else { panic!() };
    assert_eq!((done.replacements, &*f.text("a")), (2, "x\nx\naaa\n"));
}

#[test]
fn an_edit_keeps_the_mode_and_the_links() {
    let f = Fixture::new();
    f.put("script", "a long line");
    fs::set_permissions(f.at("script"), Permissions::from_mode(0o751)).unwrap();
    f.hard_link("twin", "script");
    f.link("alias", "script");
    f.run(edit("alias", "long ", "")).unwrap();
    assert_eq!(f.text("twin"), "a line");
    assert!(f.at("alias").is_symlink());
    assert_eq!(f.at("script").metadata().unwrap().permissions().mode() & 0o777, 0o751);
}

#[test]
fn a_full_disk_leaves_the_old_bytes_and_no_new_file() {
    if !is_rerun_under(&["-Urm"], "mount -t tmpfs -o size=256k none \"$TMPDIR\"") {
        return;
    }
    let f = Fixture::new();
    let big = "x".repeat(1 << 20);
    f.run(write("a", "old bytes")).unwrap();
    assert_error(f.run(write("a", &big)), "no space left");
    assert_error(f.run(edit("a", "old", &big)), "no space left");
    assert_error(f.run(write("dir/new", &big)), "no space left");
    assert_eq!(f.text("a"), "old bytes");
    assert!(!f.has("dir"));
}

#[test]
fn concurrent_edits_from_several_workspaces_all_land() {
    let f = Fixture::new();
    f.put("a", (0..20).map(|n| format!("<{n}>\n")).collect::<String>());
    thread::scope(|scope| {
        for n in 0..20 {
            let own = Workspace::open(&f.spec).unwrap();
            scope.spawn(move || {
                run(&own, &edit("a", &format!("<{n}>"), &format!("done {n}")), &allow, &Sink, Clearance::Rule).unwrap();
                run(&own, &write("made/by/all", "same"), &allow, &Sink, Clearance::Rule).unwrap();
            });
        }
    });
    assert_eq!(f.text("a"), (0..20).map(|n| format!("done {n}\n")).collect::<String>());
    assert_eq!(f.text("made/by/all"), "same");
}

#[test]
fn a_lock_that_is_never_released_fails_the_edit() {
    let f = Fixture::new();
    f.put("a", "old");
    let holder = File::open(f.at("a")).unwrap();
    holder.lock().unwrap();
    assert_error(f.run(edit("a", "old", "new")), "locked");
    assert_eq!(f.text("a"), "old");
}

#[test]
fn the_kernel_s_refusal_is_a_denial() {
    if is_unprivileged() {
        let f = Fixture::new();
        f.put("a", "old");
        fs::set_permissions(f.at("a"), Permissions::from_mode(0o444)).unwrap();
        assert_denied(f.run(write("a", "new")), "permission denied");
        assert_eq!(f.content("a"), "old");
    }
}

#[test]
fn a_long_diff_is_cut_in_the_result_and_whole_in_the_plan() {
    let f = Fixture::new();
    f.put("a", "old\n".repeat(30_000));
    let call = edit_all("a", "old", "new");
    assert_eq!(plan(&f.workspace, &call, &allow, &Sink).unwrap().diff.matches("+new\n").count(), 30_000);
    let Done { output: Output::EditFile(done), note } = f.run(call).unwrap() else { panic!() };
    assert!(done.diff.len() <= MAX_DIFF_BYTES && note.contains("cut short"));
    assert_error(f.run(edit_all("a", "new", &"x".repeat(1 << 20))), "would be larger");
}

#[test]
fn deleting_takes_the_tree_and_not_what_it_links_to() {
    let f = Fixture::new();
    f.put("d/e/file", "");
    f.put("../outside/file", "kept");
    f.link("d/out", "../../outside");
    assert_error(f.run(FileCall::DeletePath(DeletePathArgs { path: "d".into(), recursive: None })), "`recursive`");
    assert_eq!(f.run(delete("d/")).unwrap().output, Output::DeletePath(DeletePathOutput { deleted: 4 }));
    assert!(!f.has("d"));
    assert_eq!(f.text("../outside/file"), "kept");
    assert_denied(f.run(delete(".")), "is the workspace");
}

#[test]
fn moving_makes_parents_and_replaces_nothing() {
    let f = Fixture::new();
    f.put("d/a", "a");
    f.put("b", "b");
    assert_error(f.run(rename("d/a", "b")), "already exists");
    assert_error(f.run(rename("d", "d/x/y")), "inside it");
    f.run(rename("d", "x/y")).unwrap();
    assert_eq!((f.text("x/y/a"), f.text("b"), f.has("x/y/x")), ("a".into(), "b".into(), false));
}

#[test]
fn a_bad_argument_is_named() {
    let grep_with = |args| FileCall::Grep(GrepArgs { pattern: "x".into(), ..args });
    for (call, argument) in [
        (read(""), "path"),
        (read("a\0b"), "path"),
        (read(&"a/".repeat(MAX_PATH_BYTES)), "path"),
        (write("a", &"x".repeat(MAX_FILE_BYTES + 1)), "content"),
        (edit("a", "", "x"), "old_string"),
        (edit("a", "x", "x"), "new_string"),
        (grep(&"x".repeat(MAX_PATTERN_BYTES + 1), "."), "pattern"),
        (grep_with(GrepArgs { context: Some(MAX_CONTEXT + 1), ..Default::default() }), "context"),
        (grep_with(GrepArgs { max_matches: Some(0), ..Default::default() }), "max_matches"),
        (list(".", MAX_DEPTH + 1), "depth"),
        (rename("a", ""), "to"),
    ] {
        assert!(call.validate().unwrap_err().to_string().starts_with(&format!("`{argument}` ")));
    }
}
