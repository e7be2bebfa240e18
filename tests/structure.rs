//! The daemon's modules import only from the layers below their own.

use std::path::Path;

/// From the top, as `crates/daemon/src/lib.rs` describes them.
const LAYERS: [&str; 15] = [
    "lifetime why probe",
    "service",
    "daemon listen listener",
    "call",
    "session prompts",
    "executor",
    "shell container previews empty_workspaces",
    "homes clients requests credentials",
    "command",
    "settings",
    "history remote wrap",
    "store parser",
    "worker audit",
    "directories error id idle_cache limits metrics outcome pointers redact traces",
    "sync task",
];

fn layer(module: &str) -> usize {
    let layer = LAYERS.iter().position(|modules| modules.split(' ').any(|known| known == module));
    layer.unwrap_or_else(|| panic!("give the daemon's module {module} a layer"))
}

fn sources(path: &Path) -> String {
    match path.read_dir() {
        Ok(entries) => entries.map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => std::fs::read_to_string(path).unwrap(),
    }
}

#[test]
fn a_call_flows_one_way() {
    let import = regex::Regex::new(r"\bcrate::(?:(\w+)|\{([^}]*)\})").unwrap();
    let mut imports = 0;
    for entry in Path::new(env!("CARGO_MANIFEST_DIR")).join("crates/daemon/src").read_dir().unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap();
        let code = sources(&path);
        for line in code.lines().filter(|line| module != "lib" && !line.trim_start().starts_with("//")) {
            for found in import.captures_iter(line) {
                for target in found.get(1).or(found.get(2)).unwrap().as_str().split(", ") {
                    assert!(target == module || layer(target) > layer(module), "{module} imports {target}");
                    imports += 1;
                }
            }
        }
    }
    assert!(imports > 100);
}
