//! The Landlock tier where most people meet it: as an ordinary user in a Docker container with the default seccomp
//! profile, which refuses user namespaces and `pidfd_getfd`. `make e2e` fetches the engine.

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

#[test]
#[ignore = "make e2e"]
fn as_root_starts_docker_where_an_ordinary_user_passes_the_boundary_tests() {
    let (scratch, chosen) = (tempfile::tempdir().unwrap(), tests_named(CHOSEN, LEFT_OUT));
    let script = |name: &str| {
        let mut command = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/docker").join(name));
        command.current_dir(&scratch);
        command
    };
    output(script("pack").arg(env!("CARGO_BIN_EXE_palier")).arg(std::env::current_exe().unwrap()));

    let mut run = script("engine");
    run.arg(tools().join("docker"));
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
