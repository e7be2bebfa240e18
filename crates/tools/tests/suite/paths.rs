//! Staying inside the roots.

use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use crate::fixture::*;

#[test]
fn no_spelling_and_no_link_leads_out() {
    let f = Fixture::new();
    f.put("../ws-sibling/a", "outside");
    f.put("d/a", "inside");
    f.link("relative", "../ws-sibling");
    f.link("absolute", f.base.join("ws-sibling"));
    f.link("d/up", "..");
    let absolute = f.base.join("ws-sibling").display().to_string();
    for dir in [
        "../ws-sibling",
        "d/../../ws-sibling",
        "d/up/../ws-sibling",
        "no/../../ws-sibling",
        "relative",
        "absolute",
        &absolute,
    ] {
        let path = &format!("{dir}/a");
        let calls = [read(path), grep("o", dir), list(dir, 1), write(path, "x"), edit(path, "o", "x"), delete(path)];
        for call in calls.into_iter().chain([rename(path, "b"), rename("d/a", &format!("{dir}/b"))]) {
            assert_denied(f.run(call), "outside the workspace");
        }
    }
    f.link("dangling", "../made");
    assert_denied(f.run(write("dangling", "x")), "outside the workspace");
    assert_denied(f.run(list("..", 1)), "outside the workspace");
    assert_eq!((f.text("../ws-sibling/a"), f.has("../made")), ("outside".into(), false));
}

#[test]
fn links_and_spellings_that_stay_inside_work() {
    let mut f = Fixture::new();
    f.put("d/a", "inside");
    f.link("../via/alias", "../ws");
    let spelling = f.base.join("via/alias");
    f.reopen(|spec| spec.spelling = spelling.clone());
    f.link("absolute", f.at("d"));
    f.link("spelled", spelling.join("d/a"));
    let [spelled, canonical] = [spelling.join("d/a"), f.at("d/a")].map(|path| path.display().to_string());
    for path in ["./d//a", "d/../d/a", "../ws/d/a", "absolute/a", "spelled", &spelled, &canonical] {
        assert_eq!(f.content(path), "inside", "{path}");
    }
    f.link("loop", "loop");
    assert_error(f.run(read("loop")), "symbolic links");
}

#[test]
fn a_grant_gives_what_it_names_and_no_more() {
    let mut f = Fixture::new();
    ["../docs/a", "../out/a", "../one/file", "../one/other", "own"].iter().for_each(|path| f.put(path, "old"));
    let [docs, out, file, absent] = ["docs", "out", "one/file", "absent"].map(|path| f.base.join(path));
    f.reopen(|spec| (spec.read, spec.write, spec.writable) = (vec![docs.clone(), absent], vec![out, file], false));

    let shown = f.files_with("old", docs.to_str().unwrap());
    assert_eq!(shown, [docs.join("a").display().to_string()]);
    assert_denied(f.run(write(&shown[0], "new")), "read-only");
    assert_denied(f.run(write("own", "new")), "read-only");
    assert_denied(f.run(read("../one/other")), "outside");
    assert_denied(f.run(delete("../one/file")), "granted path");
    assert_held(f.run(write("../out/.envrc", "new")));
    f.run(write("../out/a", "new")).unwrap();
    f.run(edit("../one/file", "old", "new")).unwrap();
    assert_eq!(
        ["../docs/a", "own", "../out/a", "../one/file"].map(|path| f.content(path)),
        ["old", "old", "new", "new"]
    );
}

#[test]
fn a_directory_swapped_for_a_link_during_a_call_leads_nowhere() {
    let f = Fixture::new();
    f.put("../outside/a", "outside");
    f.put("real/a", "inside");
    f.link("link", "../outside");
    let done = AtomicBool::new(false);
    let leaks = thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                for name in ["real", "link"] {
                    fs::rename(f.at(name), f.at("d")).unwrap();
                    fs::rename(f.at("d"), f.at(name)).unwrap();
                }
            }
        });
        let leaks =
            (0..3000).filter(|_| f.run(read("d/a")).is_ok_and(|done| format!("{done:?}").contains("outside"))).count();
        done.store(true, Ordering::Relaxed);
        leaks
    });
    assert_eq!(leaks, 0);
}
