//! System packages, in a layer of the workspace's own.

use crate::fixtures::Scripts;

#[test]
#[ignore = "make e2e"]
fn apt_installs_signed_packages_for_one_workspace_and_leaves_the_host_alone() {
    Scripts::copy("packages").run("bash", "apt.sh", |_| {});
}
