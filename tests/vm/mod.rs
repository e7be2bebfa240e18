//! Debian's own kernel in QEMU, for what the machine under the tests may not have: an old Landlock, and cgroup v2
//! controllers to delegate. `make e2e` fetches the kernel.

use std::process::Command;

use crate::harness::assert_has;

#[test]
#[ignore = "make e2e"]
fn a_stock_kernel_keeps_the_levels_and_limits_commands_by_cgroup() {
    let tools = std::env::var("PALIER_TEST_TOOLS").expect("run this test through `make e2e`");
    let scratch = tempfile::tempdir().unwrap();
    let output = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/vm/boot"))
        .args([env!("CARGO_BIN_EXE_palier"), &format!("{tools}/vmlinuz")])
        .current_dir(&scratch)
        .output()
        .unwrap();
    let console = String::from_utf8_lossy(&output.stdout).replace('\r', "") + &String::from_utf8_lossy(&output.stderr);
    for tier in ["namespaces", "landlock"] {
        let section = console.split(&format!("== {tier}\n")).nth(1).unwrap_or(&console).split("\n== ").next().unwrap();
        for expected in [
            &format!("\"tier\":\"{tier}\""),
            "\"limits\":\"cgroup\"",
            "doctor: 0\n",
            "limit of 64 MiB of memory",
            "memory: 137\n",
            "limit of 20 processes",
            "outside: kept\n",
            "still: alive\n",
            "cgroups left: 0\n",
        ] {
            assert_has(section, expected);
        }
    }
}
