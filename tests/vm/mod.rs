//! Debian's own kernels in QEMU, for what the machine under the tests may not have: an old Landlock, an old overlay
//! file system, cgroup v2 controllers to delegate, and another architecture. `make e2e` fetches the kernels.

mod power_cuts;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::harness::{assert_has, output, tests_named};

/// Each kernel, with its Landlock ABI.
const KERNELS: [(&str, u32); 2] = [("6.1", 2), ("6.12", 6)];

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

/// Runs the `chosen` tests on each kernel, with Yama at scope 1, and then the scenario.
fn on_older_kernels(chosen: &[String]) {
    let (scratch, suite) = (tempfile::tempdir().unwrap(), std::env::current_exe().unwrap());
    let root = scratch.path().join("root");
    for (kernel, _) in KERNELS {
        let modules = root.join("modules").join(kernel);
        fs::create_dir_all(&modules).unwrap();
        for module in MODULES.map(|name| format!("{name}.ko")) {
            fs::copy(tools().join(kernel).join(&module), modules.join(&module)).unwrap();
        }
    }
    fs::write(root.join("chosen"), chosen.join("\n")).unwrap();
    output(script("pack", &scratch).arg(env!("CARGO_BIN_EXE_palier")).arg(&suite).arg(system_call_tests()));

    let check = |kernel: &str, abi: u32| {
        let console = output(script("boot", &scratch).arg(tools().join(kernel)).arg("on"));
        println!("{console}");
        assert!(section(&console, "release").starts_with(&format!("{kernel}.")));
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
    };
    std::thread::scope(|scope| {
        for (kernel, abi) in KERNELS {
            std::thread::Builder::new().name(kernel.into()).spawn_scoped(scope, move || check(kernel, abi)).unwrap();
        }
    });
}

#[test]
#[ignore = "make vm"]
fn on_aarch64_the_kernel_holds_each_role() {
    let scratch = tempfile::tempdir().unwrap();
    let console = output(script("aarch64", &scratch).arg(tools()).arg(concat!(env!("CARGO_TARGET_TMPDIR"), "/cross")));
    println!("{console}");
    assert_has(section(&console, "release"), "arm64");
    assert_system_calls_passed(&console);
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

/// The executable of `crates/sandbox/tests/kernel.rs`.
fn system_call_tests() -> String {
    let build = ["test", "--locked", "--workspace", "--test", "kernel", "--no-run", "--message-format", "json"];
    let profile = ["--profile", if cfg!(debug_assertions) { "test" } else { "optimised" }];
    let messages =
        output(Command::new(env!("CARGO")).args(build).args(profile).current_dir(env!("CARGO_MANIFEST_DIR")));
    let mut messages = messages.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let built = messages.find(|message| message["target"]["name"] == "kernel").unwrap();
    built["executable"].as_str().unwrap().to_owned()
}
