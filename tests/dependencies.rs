//! Crates that must not be built into others.

use std::process::Command;

/// The names of the crates that building `package` by itself links, down to `depth`.
fn dependencies(package: &str, depth: u8) -> Vec<String> {
    let output = Command::new(env!("CARGO"))
        .args(["tree", "--offline", "--edges", "normal", "--prefix", "none", "--package", package])
        .args(["--depth", &depth.to_string()])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let lines = String::from_utf8(output.stdout).unwrap();
    lines.lines().filter_map(|line| line.split(' ').next()).map(str::to_owned).collect()
}

fn links(package: &str, dependency: &str, depth: u8) -> bool {
    dependencies(package, depth).iter().any(|name| name == dependency)
}

#[test]
fn the_client_and_the_policy_are_built_without_tree_sitter() {
    assert!(links("palier-parser", "tree-sitter", u8::MAX));
    assert!(!links("palier-api", "tree-sitter", u8::MAX));
    assert!(!links("palier-policy", "tree-sitter", u8::MAX));
}

#[test]
fn the_tools_are_built_without_tonic() {
    assert!(links("palier-daemon", "tonic", u8::MAX));
    assert!(!links("palier-tools", "tonic", u8::MAX));
}

/// Rust lets a crate name only its direct dependencies.
#[test]
fn the_daemon_cannot_call_the_parser() {
    assert!(links("palier-workers", "palier-parser", 1));
    assert!(!links("palier-daemon", "palier-parser", 1) && !links("palier-daemon", "tree-sitter", 1));
}
