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

/// The tests of this suite that also run on those kernels: each whose name starts with one of these.
const CHOSEN: &[&str] = &[
    "attributes::",
    "boundaries::",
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
    "boundaries::files::a_link_left_in_the_private_directory",
    "boundaries::unsupervised::a_planted_file_is_set_aside_while_its_job_runs",
    "boundaries::secrets::env_from",
    "boundaries::files::of_etc",
    "planted::a_planted_git",
    "planted::a_protected_file_made_in_a_writable_grant",
    "planted::a_writable_grant",
    "planted::what_the_global_git_config_names",
];

#[test]
#[ignore = "make e2e"]
fn on_older_kernels_each_protection_holds_or_is_a_named_gap() {
    let (scratch, suite) = (tempfile::tempdir().unwrap(), std::env::current_exe().unwrap());
    let (root, chosen) = (scratch.path().join("root"), tests_named(CHOSEN, LEFT_OUT));
    for (kernel, _) in KERNELS {
        fs::create_dir_all(root.join("modules")).unwrap();
        fs::copy(tools().join(kernel).join("overlay.ko"), root.join(format!("modules/overlay-{kernel}.ko"))).unwrap();
    }
    fs::write(root.join("chosen"), chosen.join("\n")).unwrap();
    output(script("pack", &scratch).arg(env!("CARGO_BIN_EXE_palier")).arg(&suite).arg(system_call_tests()));

    let check = |kernel: &str, abi: u32| {
        let console = output(script("boot", &scratch).arg(tools().join(kernel)).arg("on"));
        println!("{console}");
        assert!(section(&console, "release").starts_with(&format!("{kernel}.")));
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
    };
    std::thread::scope(|scope| {
        for (kernel, abi) in KERNELS {
            std::thread::Builder::new().name(kernel.into()).spawn_scoped(scope, move || check(kernel, abi)).unwrap();
        }
    });
}

#[test]
#[ignore = "make e2e"]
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
    let messages = output(Command::new(env!("CARGO")).args(build).current_dir(env!("CARGO_MANIFEST_DIR")));
    let mut messages = messages.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let built = messages.find(|message| message["target"]["name"] == "kernel").unwrap();
    built["executable"].as_str().unwrap().to_owned()
}
