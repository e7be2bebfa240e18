//! `glob`.

use std::{
    fs::File,
    path::Path,
    time::{Duration, SystemTime},
};

use palier_tools::FileCall;
use palier_types::v1::{GlobArgs, GlobOutput, tool_result::Output};
use palier_workspace::{Clearance, Done, Ruling, limits::MAX_PATHS};

use crate::fixture::*;

fn glob(pattern: &str, path: &str) -> FileCall {
    FileCall::Glob(GlobArgs { pattern: pattern.into(), path: Some(path.into()) })
}

fn found(done: Done) -> GlobOutput {
    let Output::Glob(found) = done.output else { panic!("{done:?}") };
    found
}

/// Each file is newer than the one before.
fn put_in_turn(f: &Fixture, paths: impl IntoIterator<Item: AsRef<Path>>) {
    for (path, second) in paths.into_iter().zip(1..) {
        f.put(&path, "");
        File::open(f.at(path)).unwrap().set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(second)).unwrap();
    }
}

#[test]
fn files_come_newest_first_and_ignored_ones_not_at_all() {
    let f = Fixture::repository();
    f.put(".gitignore", "built/\n*.gen.ts\n");
    put_in_turn(&f, ["src/b.ts", "top.ts", "built/x.ts", "src/deep/c.tsx", "src/a.ts", "src/z.gen.ts", "src/a.rs"]);
    f.link("out", &f.base);
    let paths = |pattern: &str, path| found(f.run(glob(pattern, path)).unwrap()).paths;
    assert_eq!(paths("*.ts", ""), ["src/a.ts", "top.ts", "src/b.ts"]);
    assert_eq!(paths("src/**/*.{ts,tsx}", ""), ["src/a.ts", "src/deep/c.tsx", "src/b.ts"]);
    assert_eq!(paths("./*.ts", ""), ["top.ts"]);
    assert_eq!(paths("**/*", "src/deep"), ["src/deep/c.tsx"]);
    assert_eq!(paths(&format!("{}/src/*.rs", f.spec.path.display()), ""), ["src/a.rs"]);
    assert!(paths("HEAD", "").is_empty());
    assert_error(f.run(glob("/elsewhere/*", "")), "as `path`");
    assert_denied(f.run(glob("*", "out")), "outside the workspace");

    let rules = |path: &Path| if path.ends_with("a.ts") { Ruling::Deny("no".into()) } else { Ruling::Allow };
    let allowed = run(&f.workspace, &glob("*.ts", ""), &rules, &Sink, Clearance::Rule);
    assert_eq!(found(allowed.unwrap()).paths, ["top.ts", "src/b.ts"]);
}

#[test]
fn of_too_many_files_the_newest_are_given() {
    let f = Fixture::new();
    let names = Vec::from_iter((0..MAX_PATHS + 50).map(|number| format!("d{}/{number}", number % 7)));
    put_in_turn(&f, &names);
    let done = f.run(glob("*", "")).unwrap();
    assert!(done.note.contains(&format!("{MAX_PATHS} of {}", names.len())), "{}", done.note);
    assert_eq!(found(done), GlobOutput { paths: names.into_iter().rev().take(MAX_PATHS).collect(), truncated: true });
}
