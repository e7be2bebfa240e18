//! `apply_patch`.

use std::{
    fs, io,
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::atomic::{AtomicUsize, Ordering},
};

use palier_tools::{FileCall, patch_actions};
use palier_types::v1::{ApplyPatchArgs, ErrorCode};
use palier_types::{Batch, Entry, Hash, UndoStore};
use palier_workspace::{Clearance, Failure, diff};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

use crate::fixture::*;

fn patch(text: &str) -> FileCall {
    FileCall::ApplyPatch(ApplyPatchArgs { patch: text.into() })
}

fn codex(body: &str) -> FileCall {
    patch(&format!("*** Begin Patch\n{body}\n*** End Patch"))
}

/// What a patch for `f` makes of these bytes.
#[track_caller]
fn patched(old: impl AsRef<[u8]>, call: FileCall) -> Vec<u8> {
    let f = Fixture::new();
    f.put("f", old);
    f.run(call).unwrap();
    f.bytes("f")
}

const EVERY_KIND: &str = "*** Update File: a\n@@\n-one\n+1\n*** Add File: new/b\n+b\n*** Delete File: c\n\
                          *** Update File: d\n*** Move to: sub/e\n@@\n-four\n+4";

fn with_four_files() -> Fixture {
    let f = Fixture::new();
    [("a", "one\n"), ("c", "three\n"), ("d", "four\n"), ("z", "last\n")]
        .iter()
        .for_each(|(path, text)| f.put(path, text));
    f
}

#[track_caller]
fn assert_untouched(f: &Fixture) {
    assert_eq!(["a", "c", "d", "z"].map(|path| f.text(path)), ["one\n", "three\n", "four\n", "last\n"]);
    assert!(!f.has("new/b") && !f.has("sub/e"));
}

#[test]
fn what_git_prints_is_applied_as_git_would() {
    let f = Fixture::repository();
    let lines = String::from_iter((0..40).map(|number| format!("line {number}\n")));
    let files = [
        ("long", &*lines),
        ("moved", &lines),
        ("gone", "x\n-- y\n"),
        ("café \"q\"", "a"),
        ("crlf", "a\r\nb\r\n"),
        ("a/b c", "-- a\n"),
    ];
    files.iter().for_each(|(path, text)| f.put(path, text));
    f.put("void", "");
    f.commit();
    f.put("long", lines.replace("line 3\n", "").replace("line 30", "thirty\n++ more") + "end");
    f.put("to/here", lines.replace("line 9\n", "nine\n") + "of the moved file\n");
    [("café \"q\"", "a\nb\n"), ("crlf", "a\nB\r\n"), ("a/b c", "++ b\n"), ("new crlf", "x\r\n")]
        .iter()
        .for_each(|(path, text)| f.put(path, text));
    f.git("rm -q gone moved");
    f.commit();
    let wanted = f.git("rev-parse HEAD^{tree}");
    for printer in ["diff -M HEAD~ HEAD", "format-patch -1 --stdout", "show --no-renames -U0"] {
        let text = f.git(printer);
        f.git("read-tree -u --reset HEAD~");
        f.run(patch(&text)).unwrap_or_else(|failure| panic!("{failure}\n{text}"));
        f.git("add -A");
        assert_eq!(f.git("write-tree"), wanted, "{text}");
    }
    f.run(patch("diff --git a/e m b/e m\nnew file mode 100644\ndiff --git a/void b/void\ndeleted file mode 100644\n"))
        .unwrap();
    assert!(f.text("e m").is_empty() && !f.has("void"));
}

#[test]
fn codexs_format_adds_updates_moves_and_deletes() {
    let f = with_four_files();
    let done = f.run(codex(EVERY_KIND)).unwrap();
    assert_eq!(["a", "new/b", "sub/e"].map(|path| f.text(path)), ["1\n", "b\n", "4\n"], "{done:?}");
    assert!(!f.has("c") && !f.has("d"));
    f.run(codex("*** Delete File: z\n*** Add File: z\n+anew\n*** Update File: a\n-1\n+2\n*** Update File: a\n-2\n+3"))
        .unwrap();
    assert_eq!((f.text("z"), f.text("a")), ("anew\n".into(), "3\n".into()));

    let twins = "class A:\n  def f():\n    pass\nclass B:\n  def f():\n    pass\n";
    let in_second = patched(twins, codex("*** Update File: f\n@@ class B:\n@@   def f():\n-    pass\n+    go"));
    assert_eq!(in_second, b"class A:\n  def f():\n    pass\nclass B:\n  def f():\n    go\n");
    assert_eq!(patched("x\ny\nx\n", codex("*** Update File: f\n@@\n-x\n+z\n*** End of File")), b"x\ny\nz\n");
}

#[test]
fn a_hunk_goes_where_it_says_and_nowhere_else() {
    let unified = |hunks: &str| patch(&format!("--- f\n+++ f\n{hunks}"));
    assert_eq!(patched("x\n1\nm\n2\nx\n", unified("@@ -3 +3 @@\n-m\n+M\n@@ -1 +1 @@\n-x\n+X\n")), b"X\n1\nM\n2\nx\n");
    assert_eq!(patched("x\ny\nx\n\nz\n", unified("@@\n-x\n+X\n \n")), b"x\ny\nX\n\nz\n");
    assert_eq!(patched("a\nb", unified("@@\n b\n+c\n\\ No newline at end of file\n")), b"a\nb\nc");
    assert_eq!(patched("a\n", unified("@@\n-a\n+a\r\n")), b"a\r\n");
    let source = "def foo_bar():\n  return 1\ndef foo():\n  return 1\ndef last():\n  pass\n";
    assert_eq!(
        patched(source, unified("@@ def foo\n-  return 1\n")),
        b"def foo_bar():\n  return 1\ndef foo():\ndef last():\n  pass\n"
    );
    let f = Fixture::new();
    f.put("f", source);
    for hunks in ["@@\n def last():\n@@\n-def foo():\n", "@@\n-  pass\n@@\n-  return 1\n"] {
        assert_error(f.run(unified(hunks)), "hunk 2 does not fit");
    }
}

#[test]
fn a_models_slips_are_forgiven_where_only_one_thing_can_be_meant() {
    let old = "a\n\nb\nc\nd\n";
    for text in [
        "--- a/f\n+++ b/f\n@@ -40,9 +40,2 @@\n a\n\n-b\n+B\n c\n",
        "```diff\n--- f\n+++ f\n@@ ... @@\n-b\n+B\n```\nThat fixes it.",
        "\u{feff}--- f.orig\t2026-01-01\r\n+++ f\t2026-01-02\r\n@@ -3 +3 @@\r\n-b\r\n+B\r\n\r\n",
        "apply_patch <<'EOF'\n*** Begin Patch\n*** Update File: f\n-b  \n+B\n\n*** End Patch\nEOF\n",
        "--- f\n+++ f\n@@\n d\n+e\n@@\n-b\n+B\n--- f\n+++ f\n@@\n-e\n",
    ] {
        assert_eq!(patched(old, patch(text)), b"a\n\nB\nc\nd\n", "{text}");
    }
}

#[test]
fn a_file_keeps_its_line_endings_its_encoding_and_its_stray_bytes() {
    let change = || codex("*** Update File: f\n a\n-é\n+è\n+ê");
    assert_eq!(patched("a\r\né\r\nz\n", change()), "a\r\nè\r\nê\r\nz\n".as_bytes());
    assert_eq!(patched("\u{feff}a\r\né", change()), "\u{feff}a\r\nè\r\nê".as_bytes());
    assert_eq!(patched(utf16("a\r\né\r\n", u16::to_le_bytes), change()), utf16("a\r\nè\r\nê\r\n", u16::to_le_bytes));
    let latin = b"Le caf\xe9 et le th\xe9 de l'\xe9t\xe9\na\n\xe9\n";
    assert_eq!(patched(latin, change()), b"Le caf\xe9 et le th\xe9 de l'\xe9t\xe9\na\n\xe8\n\xea\n");
    assert_eq!(patched("a\r\nb", codex("*** Update File: f\n b\n+c")), b"a\r\nb\r\nc");
}

#[test]
fn a_patch_of_which_one_part_is_wrong_changes_nothing() {
    let f = with_four_files();
    f.put(".env", "TOKEN=1\n");
    f.put(".vscode/tasks.json", "{}\n");
    f.put("binary", b"\0\x01");
    f.link("alias", "a");
    for (last, code, words) in [
        ("*** Update File: z\n-lest\n+x", ErrorCode::Conflict, "hunk 1 does not fit z"),
        ("*** Update File: z\n@@ class Z\n-last\n+x", ErrorCode::Conflict, "class Z"),
        ("*** Update File: missing\n+x", ErrorCode::NotFound, "does not exist"),
        ("*** Add File: z\n+x", ErrorCode::AlreadyExists, "exists"),
        ("*** Update File: z\n*** Move to: binary", ErrorCode::AlreadyExists, "already exists"),
        ("*** Update File: binary\n+x", ErrorCode::BadContent, "binary"),
        ("*** Delete File: .vscode", ErrorCode::IsDirectory, "directory"),
        ("*** Update File: .env\n-TOKEN=1", ErrorCode::Secret, "secret"),
        ("*** Delete File: .env", ErrorCode::Secret, "secret"),
        ("*** Update File: .vscode/tasks.json\n+x", ErrorCode::Protected, "a patch of its own"),
        ("*** Add File: ../out\n+x", ErrorCode::OutsideWorkspace, "outside"),
        ("*** Update File: alias\n+x", ErrorCode::InvalidArgument, "two parts"),
        ("*** Add File: new/b/c\n+x", ErrorCode::InvalidArgument, "two parts"),
        ("*** Add File: r/HEAD\n+ref: refs/heads/a\n*** Add File: r/config\n+x", ErrorCode::Protected, "repository"),
        ("*** Add File: r/hooks/x\n+x\n*** Update File: z\n*** Move to: r/HEAD", ErrorCode::Protected, "repository"),
        ("*** Delete File: alias\n*** Add File: alias\n+x", ErrorCode::Unsupported, "link"),
        ("*** End Patch\n*** Update File: z\n-la\u{a0}st", ErrorCode::Conflict, r#"no line "la\u{a0}st""#),
        ("*** Update File: z\nlast\n+x", ErrorCode::InvalidArgument, "line 15"),
    ] {
        let (Failure::Error(given, message) | Failure::Denied(given, message)) =
            f.run(codex(&format!("{EVERY_KIND}\n{last}"))).unwrap_err()
        else {
            panic!("{last}")
        };
        assert!(given == code && message.contains(words), "{last}: {given:?} {message}");
        assert_untouched(&f);
    }
    for (text, words) in [
        ("*** Begin Patch\n*** Update File: a\n-one\n+1\n", "cut short"),
        ("--- a\n+++ a\n@@\n-one\nunmarked\n+1\n", "line 5"),
        ("--- a/a\n+++ /dev/null\n@@ -1 +0,0 @@\n-other\n", "does not fit"),
        ("diff --git a/a b/a\nold mode 100644\nnew mode 100755\n", "use bash"),
        ("--- a\n+++ a\n@@\n-one\ndiff = 1\n+1\n", "line 5"),
        ("diff --git a/n b/n\nnew file mode 100644\n--- /dev/null\n+++ b/n\n+lost\n", "no `@@`"),
        ("diff --git a/a b/a\ndeleted file mode 100644\n", "does not delete"),
        ("--- a\n+++ /dev/null\n@@\n-other\n--- /dev/null\n+++ a\n@@\n+new\n", "does not fit"),
        ("--- a\n+++ a\n@@\n-on\n", r#"it has "on" where line 1 is "one""#),
        ("please fix it", "changes no file"),
    ] {
        assert_error(f.run(patch(text)), words);
        assert_untouched(&f);
    }
    assert_held(f.run(codex("*** Update File: .vscode/tasks.json\n+x")));
}

/// A store that takes so many batches, and then no more.
struct Filling(AtomicUsize);

impl UndoStore for Filling {
    fn save(&self, _: Batch) -> io::Result<()> {
        let left = self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1));
        left.map(drop).map_err(|_| io::ErrorKind::StorageFull.into())
    }

    fn load(&self, hash: Hash) -> io::Result<Vec<u8>> {
        Sink.load(hash)
    }

    fn checkpoint(&self, after: &Path) -> io::Result<Vec<Entry>> {
        Sink.checkpoint(after)
    }

    fn is_disguised(&self, dir: &Path) -> io::Result<bool> {
        Sink.is_disguised(dir)
    }
}

#[test]
fn a_patch_that_fails_at_any_step_takes_back_those_before() {
    let call = codex(&format!("{EVERY_KIND}\n*** Delete File: z"));
    for steps in 0..6 {
        let f = with_four_files();
        fs::set_permissions(f.at("c"), PermissionsExt::from_mode(0o755)).unwrap();
        assert_error(run(&f.workspace, &call, &allow, &Filling(steps.into()), Clearance::Rule), "None of the patch");
        assert_untouched(&f);
        assert_eq!(f.at("c").metadata().unwrap().permissions().mode() & 0o700, 0o700);
    }
}

#[test]
fn a_person_is_shown_all_of_it_and_their_yes_is_for_those_files_as_they_were() {
    let (f, call) = (with_four_files(), codex(EVERY_KIND));
    let shown = plan(&f.workspace, &call, &allow, &Sink).unwrap();
    assert!(["Patch 3 files", "Delete c", "Move d to sub/e"].iter().all(|it| shown.summary.contains(it)), "{shown:?}");
    assert!(["-one\n+1\n", "+b\n", "-four\n+4\n"].iter().all(|it| shown.diff.contains(it)), "{shown:?}");
    assert_untouched(&f);
    f.put("d", "four\nand more\n");
    assert_error(run(&f.workspace, &call, &allow, &Sink, Clearance::Approved(shown.seal)), "awaited approval");
    assert_eq!(f.text("a"), "one\n");
}

const LINES: &[&str] = &["a\n", "a\n", "b\n", "\n", " a\n", "-- x\n", "++ y\n", "@@\n", "\\\n", "é\n"];
const PIECES: &[&str] = &[
    "*** Begin Patch",
    "*** End Patch",
    "*** Update File: f",
    "*** End of File",
    "--- f",
    "+++ f",
    "@@",
    "@@ a",
    "@@ -2,1 +0,0 @@",
    "@@ -9,0 +1 @@",
    "diff --git é",
    " a",
    "-a",
    "+a",
    "-b",
    "+é",
    "",
    "\\",
    "é",
];

fn text() -> impl Strategy<Value = String> {
    (vec(select(LINES), 0..25), select(&["", "", "a", "c"][..])).prop_map(|(lines, end)| lines.concat() + end)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_diff_of_two_texts_turns_one_into_the_other(old in text(), new in text()) {
        prop_assume!(old != new);
        let call = || patch(&diff::unified("f", Some(&old), Some(&new), usize::MAX));
        prop_assert_eq!(String::from_utf8(patched(&old, call())).unwrap(), &*new);
        if old.contains('\n') {
            prop_assert_eq!(String::from_utf8(patched(old.replace('\n', "\r\n"), call())).unwrap(), new.replace('\n', "\r\n"));
        }
    }

    #[test]
    fn any_patch_is_applied_or_refused_whole(old in text(), start in 0..2usize, pieces in vec(select(PIECES), 0..8)) {
        let frame = [("--- f\n+++ f\n@@\n", ""), ("*** Begin Patch\n*** Update File: f\n", "\n*** End Patch")][start];
        let (f, text) = (Fixture::new(), [frame.0, &pieces.join("\n"), frame.1].concat());
        f.put("f", &old);
        match f.run(patch(&text)) {
            Ok(_) => prop_assert!(patch_actions(&text).is_ok_and(|actions| actions.iter().all(|(_, path)| path == "f"))),
            Err(_) => prop_assert_eq!(f.text("f"), old),
        }
    }
}
