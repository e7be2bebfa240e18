//! The threat model names a test for each threat. None of those may be renamed or removed unnoticed.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use regex::Regex;

#[test]
fn each_threat_has_tests_that_exist() {
    let top = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut tests = HashSet::new();
    let definition = Regex::new(r"#\[(?:tokio::)?test[^\n]*\n(?:\s*#\[[^\n]*\n)*\s*(?:async )?fn (\w+)").unwrap();
    for dir in ["tests", "crates"] {
        collect(&top.join(dir), &definition, &mut tests);
    }

    let document = fs::read_to_string(top.join("docs/threat-model.md")).unwrap();
    let tables: Vec<_> = document
        .split("\n\n")
        .filter(|block| block.lines().next().is_some_and(|it| it.ends_with("| tests |")))
        .collect();
    assert!(!tables.is_empty());
    for row in tables.iter().flat_map(|table| table.lines().skip(2)) {
        let cell = row.rsplit('|').nth(1).unwrap();
        for name in cell.split(',').map(|name| name.trim().trim_matches('`')) {
            assert!(tests.contains(name), "there is no test {name:?}, which docs/threat-model.md names in:\n{row}");
        }
    }
}

/// Adds the name of each test beneath `path`.
fn collect(path: &Path, definition: &Regex, tests: &mut HashSet<String>) {
    if path.is_dir() {
        fs::read_dir(path).unwrap().for_each(|entry| collect(&entry.unwrap().path(), definition, tests));
    } else if path.extension().is_some_and(|extension| extension == "rs") {
        tests.extend(definition.captures_iter(&fs::read_to_string(path).unwrap()).map(|found| found[1].to_owned()));
    }
}
