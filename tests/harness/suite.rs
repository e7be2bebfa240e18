//! Running a part of this suite somewhere else: in a virtual machine or a container.

use std::path::PathBuf;
use std::process::Command;

/// Where `make e2e` has installed what the tests need.
pub fn tools() -> PathBuf {
    std::env::var_os("PALIER_TEST_TOOLS").expect("run this test through `make e2e`").into()
}

/// What a program prints. It must succeed.
#[track_caller]
pub fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout).replace('\r', "");
    assert!(
        output.status.success(),
        "{command:?}: {}\n{text}{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    text
}

/// The full names of the tests that start with one of `chosen`, and with none of `left_out`.
pub fn tests_named(chosen: &[&str], left_out: &[&str]) -> Vec<String> {
    let list = output(Command::new(std::env::current_exe().unwrap()).arg("--list"));
    let all = Vec::from_iter(list.lines().filter_map(|line| line.strip_suffix(": test")));
    for start in chosen.iter().chain(left_out) {
        assert!(all.iter().any(|name| name.starts_with(start)), "no test starts with {start}");
    }
    let is_in = |starts: &[&str], name: &str| starts.iter().any(|start| name.starts_with(start));
    all.into_iter().filter(|name| is_in(chosen, name) && !is_in(left_out, name)).map(str::to_owned).collect()
}
