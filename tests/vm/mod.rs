//! Debian's own kernels in QEMU, for what the machine under the tests may not have: an old Landlock, an old overlay
//! file system, cgroup v2 controllers to delegate, and another architecture. `make vm` fetches the kernels.

mod power_cuts;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::harness::{assert_has, output, tests_named};

#[derive(Clone, Copy)]
struct Kernel {
    /// Its directory among the tools.
    name: &'static str,
    version: &'static str,
    /// Of Landlock.
    abi: u32,
}

const KERNELS: [Kernel; 2] =
    [Kernel { name: "6.1", version: "6.1", abi: 2 }, Kernel { name: "6.12", version: "6.12", abi: 6 }];
const AARCH64: Kernel = Kernel { name: "aarch64", version: "6.1", abi: 2 };

/// What a whole system would load when Palier first needs it.
const MODULES: [&str; 4] = ["overlay", "inet_diag", "tcp_diag", "udp_diag"];

/// The tests of this suite that also run on those kernels: each whose name starts with one of these. `make kernels`
/// runs the rest of the boundary tests.
const CHOSEN: &[&str] = &[
    "attributes::",
    "boundaries::files::a_read_only_shell",
    "boundaries::files::deleting_the_home",
    "boundaries::gaps::without_namespaces_the_gaps",
    "boundaries::hosts::a_listed_host",
    "boundaries::metadata::metadata_outside",
    "boundaries::mounts::a_socket_among",
    "boundaries::ports::a_datagram",
    "boundaries::processes::no_signal",
    "boundaries::scratch::a_new_terminal",
    "boundaries::secrets::secrets_are_hidden",
    "boundaries::sockets::a_session_reaches",
    "boundaries::sockets::an_open_network",
    "boundaries::sockets::no_socket_outside",
    "planted::",
    "commands::a_timeout_ends_every_descendant_and_keeps_the_output",
    "files::no_path_leads_out_and_a_linked_workspace_works",
    "held::a_strangers_repository",
    "held::an_edit_is_held",
    "held::attempts::the_supervisor_lends",
    "previews::a_preview_changes_nothing_until_it_is_applied",
    "previews::a_preview_has_the_masks",
    "previews::nothing_of_a_preview_lasts",
    "supervised::pipes_devices",
    "undo::each_file_tool_is_taken_back",
    "undo::every_kind_of_change_is_taken_back",
    "undo::protected::with_no_mounts",
];

/// Except these. Emulation is slow, and they ask nothing of the kernel that the others do not.
const LEFT_OUT: &[&str] = &[
    "planted::a_planted_git",
    "planted::a_protected_file_made_in_a_writable_grant",
    "planted::a_writable_grant",
    "planted::what_the_global_git_config_names",
];

/// The tests that run on aarch64. Its system calls differ, and so do the registers that a supervisor rewrites for a call
/// in `/tmp`, and the code of TLS's ciphers.
const ON_AARCH64: &[&str] = &[
    "boundaries::files::deleting_the_home",
    "boundaries::scratch::every_kind_of_call",
    "held::an_edit_is_held",
    "remote::command_line::an_agent_works",
    "undo::each_file_tool_is_taken_back",
    "undo::every_kind_of_change_is_taken_back",
];

/// These need root or toolchains, which the machines' user does not have.
const NEED_MORE: &[&str] = &["boundaries::isolated::", "boundaries::programs::"];

#[test]
#[ignore = "make vm"]
fn on_older_kernels_each_protection_holds_or_is_a_named_gap() {
    on_older_kernels(&tests_named(CHOSEN, LEFT_OUT));
}

#[test]
#[ignore = "make kernels"]
fn older_kernels_pass_every_boundary_test_and_the_oracle() {
    on_older_kernels(&tests_named(&["boundaries::", "oracle::"], NEED_MORE));
}

#[test]
#[ignore = "make vm"]
fn on_aarch64_the_daemon_works_on_both_tiers() {
    let chosen = tests_named(ON_AARCH64, &[]);
    let scratch = prepare(&[AARCH64], &chosen);
    let mut cargo = script("cargo-aarch64", env!("CARGO_MANIFEST_DIR"));
    cargo.arg(tools()).args(["test", "--test", "e2e", "--target-dir", concat!(env!("CARGO_TARGET_TMPDIR"), "/cross")]);
    let programs = build(&mut cargo, ["palier", "e2e", "kernel"]);
    output(script("pack", &scratch).args(programs).env("AARCH64_ROOT", tools().join("aarch64/root")));
    check(&scratch, AARCH64, &chosen);
}

fn on_older_kernels(chosen: &[String]) {
    let (scratch, suite) = (&prepare(&KERNELS, chosen), std::env::current_exe().unwrap());
    let profile = if cfg!(debug_assertions) { "test" } else { "release" };
    let system_call_tests = build(Command::new(env!("CARGO")).args(["test", "--profile", profile]), ["kernel"]);
    output(script("pack", scratch).arg(env!("CARGO_BIN_EXE_palier")).arg(&suite).args(system_call_tests));
    std::thread::scope(|scope| {
        for kernel in KERNELS {
            let thread = std::thread::Builder::new().name(kernel.name.into());
            thread.spawn_scoped(scope, move || check(scratch, kernel, chosen)).unwrap();
        }
    });
}

/// A directory for `pack`, with the modules of `kernels` and the names of the `chosen` tests.
fn prepare(kernels: &[Kernel], chosen: &[String]) -> TempDir {
    let scratch = tempfile::tempdir().unwrap();
    let root = scratch.path().join("root");
    for kernel in kernels {
        let modules = root.join("modules").join(kernel.version);
        fs::create_dir_all(&modules).unwrap();
        for module in MODULES.map(|name| format!("{name}.ko")) {
            fs::copy(tools().join(kernel.name).join(&module), modules.join(&module)).unwrap();
        }
    }
    fs::write(root.join("chosen"), chosen.join("\n")).unwrap();
    scratch
}

/// Boots a kernel, which runs the `chosen` tests with Yama at scope 1, and then the scenario.
fn check(scratch: &TempDir, Kernel { name, version, abi }: Kernel, chosen: &[String]) {
    let console = output(script("boot", scratch).arg(tools().join(name)).arg("on"));
    println!("{console}");
    assert!(section(&console, "release").starts_with(&format!("{version}.")));
    for expected in ["yama: 1"].iter().chain(&MODULES) {
        assert_has(section(&console, "kernel"), &format!("{expected}\n"));
    }
    assert_system_calls_passed(&console);
    assert_has(section(&console, "end to end"), &format!("test result: ok. {} passed;", chosen.len()));
    for tier in ["namespaces", "landlock"] {
        for expected in [
            &format!("\"tier\":\"{tier}\""),
            &format!("\"landlock_abi\":{abi},"),
            "\"limits\":\"cgroup\"",
            "doctor: 0\n",
            "limit of 64 MiB of memory",
            "memory: 137\n",
            "limit of 20 processes",
            "outside: kept\n",
            "still: alive\n",
            "cgroups left: 0\n",
        ] {
            assert_has(section(&console, tier), expected);
        }
    }
    let names = |title: &str, gap: &str| section(&console, title).contains(&format!("\"name\":\"{gap}\""));
    for gap in ["supervisor", "secrets", "protected-files", "metadata", "unix-sockets", "shared-scratch"] {
        assert!(names("yama 2", gap) && names("yama 3", gap), "{gap}");
    }
    assert!(names("landlock", "processes") && !names("landlock", "supervisor") && !names("landlock", "secrets"));
}

fn tools() -> PathBuf {
    crate::harness::tools().join("vm")
}

fn script(name: &str, dir: impl AsRef<Path>) -> Command {
    let mut command = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/vm").join(name));
    command.current_dir(dir);
    command
}

/// What the console shows under `== title`.
#[track_caller]
fn section<'a>(console: &'a str, title: &str) -> &'a str {
    let (_, rest) = console.split_once(&format!("\n== {title}\n")).unwrap_or_else(|| panic!("no {title:?} was shown"));
    rest.split_once("\n== ").map_or(rest, |(section, _)| &rest[..=section.len()])
}

#[track_caller]
fn assert_system_calls_passed(console: &str) {
    let count = include_str!("../../crates/sandbox/tests/kernel.rs").matches("#[test]").count();
    assert_has(section(console, "system calls"), &format!("test result: ok. {count} passed;"));
}

/// Has `cargo test` also build `crates/sandbox/tests/kernel.rs`, and gives the executables of the targets with `names`.
fn build<const N: usize>(cargo_test: &mut Command, names: [&str; N]) -> [String; N] {
    cargo_test.args(["--locked", "--workspace", "--test", "kernel", "--no-run"]);
    cargo_test.args(["--message-format", "json-render-diagnostics"]).current_dir(env!("CARGO_MANIFEST_DIR"));
    let messages = Vec::from_iter(output(cargo_test).lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    names.map(|name| {
        let mut named = messages.iter().filter(|message| message["target"]["name"] == name);
        named.find_map(|message| message["executable"].as_str()).unwrap().to_owned()
    })
}
