//! A real Docker engine, which `make e2e` fetches: Palier in its containers, and its containers in `yolo` sessions.

use std::path::Path;
use std::process::Command;

use crate::harness::*;

/// The tests of this suite that also run in the container: each whose name starts with one of these.
const CHOSEN: &[&str] = &["boundaries::", "oracle::"];

/// Except these, which need namespaces.
const LEFT_OUT: &[&str] = &["boundaries::isolated::", "boundaries::mounts::"];

/// Shows what the container is like, and then runs the tests that its arguments name. As process 1, it also reaps orphans.
const INSIDE: &str = r#"grep -E '^(Uid|CapEff|Seccomp):' /proc/self/status; unshare --user true 2>&1
    /e2e-tests --include-ignored --exact "$@" 2>&1; exit $?"#;

fn script(name: &str, dir: impl AsRef<Path>) -> Command {
    let mut command = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/docker").join(name));
    command.current_dir(dir);
    command
}

/// The Landlock tier where most people meet it: Docker's default seccomp profile refuses user namespaces and
/// `pidfd_getfd`.
#[test]
#[ignore = "make docker"]
fn as_root_starts_docker_where_an_ordinary_user_passes_the_boundary_tests() {
    let (scratch, chosen) = (tempfile::tempdir().unwrap(), tests_named(CHOSEN, LEFT_OUT));
    output(script("pack", &scratch).arg(env!("CARGO_BIN_EXE_palier")).arg(std::env::current_exe().unwrap()));

    let mut run = script("engine", &scratch);
    let import_and_run = r#"tar -c -C root . | docker import - suite > /dev/null && docker run --rm "$@""#;
    run.arg(tools().join("docker")).args(["sh", "-c", import_and_run, "sh"]);
    // None of these touches the container's seccomp profile or its capabilities.
    run.args(["--user=user", "--network=none", "--sysctl=net.ipv6.conf.all.disable_ipv6=0"]);
    let sysroot = output(Command::new("rustc").args(["--print", "sysroot"]));
    let (sysroot, toolchains) = (sysroot.trim(), tools().join("toolchains").canonicalize().unwrap());
    run.args(["/usr", sysroot, env!("CARGO")].map(|path| format!("--volume={path}:{path}:ro")));
    run.arg(format!("--volume={}:/tools/toolchains:ro", toolchains.display()));
    run.args([&format!("--env=PATH=/usr/bin:{sysroot}/bin"), "--env=PALIER_TEST_TOOLS=/tools"]);
    let said = output(run.args(["suite", "sh", "-c", INSIDE, "sh"]).args(&chosen));
    println!("{said}");
    for expected in [
        "Uid:\t1000\t",
        "CapEff:\t0000000000000000\n",
        "Seccomp:\t2\n",
        "unshare failed: Operation not permitted",
        "ignored, this host refuses user namespaces",
        &format!("test result: ok. {} passed;", chosen.len()),
    ] {
        assert_has(&said, expected);
    }
}

#[test]
#[ignore = "make e2e"]
fn as_root_starts_docker_where_every_tool_works_in_a_yolo_session() {
    pass_with_docker("yolo::tools::every_tool_works");
}

#[test]
#[ignore = "make docker"]
fn as_root_starts_docker_where_all_yolo_tests_pass() {
    pass_with_docker("yolo::");
}

/// Runs the tests that have `filter` in their names, with `engine = "docker"`.
fn pass_with_docker(filter: &str) {
    let (scratch, suite) = (tempfile::tempdir().unwrap(), std::env::current_exe().unwrap());
    // Those that are ignored are those that need a real engine.
    let chosen = ["--ignored", filter];
    let count = output(Command::new(&suite).args(chosen).arg("--list")).matches(": test\n").count();
    let mut run = script("engine", &scratch);
    // They share the engine, and each counts its containers.
    run.arg(tools().join("docker")).arg(suite).args(chosen).arg("--test-threads=1").env("PALIER_TEST_DOCKER", "1");
    let said = output(&mut run);
    println!("{said}");
    assert!(count > 0);
    assert_has(&said, &format!("test result: ok. {count} passed;"));
}
