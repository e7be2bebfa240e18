//! Runs the examples in the README and the docs.
//!
//! A comment right before each `sh`, `console`, `python` or `ts` block marks it as `<!-- run -->` or as
//! `<!-- not run: REASON -->`. Nothing runs unless it is marked, since an example may install things or reach a host.
//!
//! Each block runs as an ordinary user with a new home and daemon, and must exit 0. It starts in `~/project`, a git
//! repository with `notes.txt`, `config.ini` and the files of `clients/python/tests/sample`. A Python block's OpenAI
//! clients reach a scripted model, which mends that sample. In a `console` block commands follow `$ `, and the other
//! lines must be printed, with `…` for any text.
//!
//! After `run` the comment can hold these, one to a line:
//!
//! | line | meaning |
//! |---|---|
//! | `given: COMMAND` | Runs first. `$PROTO` is the API's directory. |
//! | `skip: TEXT` | Leaves out the lines that start with it. |
//! | `replace: OLD => NEW` | Changes the code. |
//! | `approve` | Somebody says yes to each call, and takes each question's default. |
//! | `input: LINE` | Is on standard input. |
//! | `exits: CODE` | Is the exit code. |
//! | `prints: TEXT` | Is in the output, after the one before. |
//! | `then: COMMAND` | Must succeed afterwards. |

mod markdown;
mod picture;
mod run;
#[allow(dead_code, reason = "its `main` is not called here")]
#[path = "../../crates/api/examples/search.rs"]
mod search;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use markdown::{Example, Mark};
use run::Installation;

use crate::harness::*;

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");

/// The examples of each document.
fn documents() -> Vec<Vec<Example>> {
    let docs = fs::read_dir(Path::new(CHECKOUT).join("docs")).unwrap();
    let mut names: Vec<_> = docs.map(|entry| format!("docs/{}", entry.unwrap().file_name().display())).collect();
    names.extend(["README.md", "clients/python/README.md"].map(str::to_owned));
    names.retain(|name| name.ends_with(".md"));
    names.sort();
    let read = |name: &String| markdown::examples(name, &fs::read_to_string(Path::new(CHECKOUT).join(name)).unwrap());
    names.iter().map(|name| read(name).unwrap()).collect()
}

fn installation() -> Installation {
    let tools = PathBuf::from(std::env::var_os("PALIER_TEST_TOOLS").expect("run this test through `make e2e`"));
    Installation::new(Path::new(CHECKOUT), &tools)
}

/// What went wrong with each example that is marked to run.
fn failures(installation: &Installation, examples: impl IntoIterator<Item = Example>) -> Vec<String> {
    let failures = Mutex::new(Vec::new());
    for example in examples {
        let Mark::Run(plan) = &example.mark else { continue };
        println!("running {}", example.place);
        as_user(|world| {
            let failure = installation.run(world, &example, plan).err();
            failures.lock().unwrap().extend(failure.map(|failure| format!("{}: {failure}", example.place)));
        });
    }
    failures.into_inner().unwrap()
}

#[test]
fn every_example_is_run_or_says_why_not() {
    let unmarked = documents().into_iter().flatten().filter(|example| example.mark == Mark::None);
    let places: Vec<_> = unmarked.map(|example| example.place).collect();
    assert!(places.is_empty(), "put `<!-- run -->` or `<!-- not run: REASON -->` before {places:#?}\nSee {}", file!());
}

/// `PALIER_TEST_EXAMPLES=docs/cli.md` runs only those whose place starts so.
#[test]
#[ignore = "make e2e"]
fn the_examples_in_the_documents_run() {
    let only = std::env::var("PALIER_TEST_EXAMPLES").unwrap_or_default();
    let mut examples: Vec<_> = documents().into_iter().flatten().collect();
    examples.retain(|example| example.place.starts_with(&only));
    assert!(examples.iter().any(|example| matches!(example.mark, Mark::Run(_))), "there is nothing to run");
    let failures = failures(&installation(), examples);
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

#[test]
#[ignore = "make e2e"]
fn an_example_that_is_wrong_is_caught() {
    let installation = installation();
    for (mark, language, code, expected) in [
        ("", "console", "$ echo one \\\n  two three\none … three", None),
        ("", "console", "$ echo one\ntwo", Some("did not print")),
        ("", "sh", "false | cat\ntrue", Some("exit status: 1")),
        ("", "python", "import palier\npalier.Sesion", Some("AttributeError")),
        ("prints: b\nprints: a", "sh", "echo a b", Some("did not print \"a\"")),
        ("then: test -e made", "sh", "true", Some("`test -e made` failed")),
        ("skip: gone", "sh", "true", Some("no line starts")),
    ] {
        let text = format!("<!-- run {mark} -->\n```{language}\n{code}\n```\n");
        let failures = failures(&installation, markdown::examples("a.md", &text).unwrap());
        assert_eq!(failures.len(), usize::from(expected.is_some()), "{text}{failures:?}");
        assert_has(&failures.concat(), expected.unwrap_or_default());
    }
}

#[test]
fn the_rust_clients_example_finds_a_line_and_leaves_no_session() {
    as_user(|world| {
        world.write("config.ini", "user = me\npassword = example\n");
        let search = |pattern: &str| world.block_on(search::search(&world.dirs, &world.workspace, pattern.to_owned()));
        let found = search("pass").unwrap();
        assert_eq!(Vec::from_iter(found.iter().map(|one| (one.path.as_str(), one.line))), [("config.ini", 2)]);
        assert_has(&search("(").unwrap_err().to_string(), "unclosed group");
        eventually("the sessions close", || world.palier(&["sessions", "--json"]).stdout.trim_ascii() == b"[]");
    });
}
