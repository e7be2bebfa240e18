//! The daemon as a service.

use crate::fixtures::Podman;

#[test]
#[ignore = "make e2e"]
fn the_debian_image_has_systemd() {
    let podman = Podman::new();
    let image = podman.import_debian();
    assert!(podman.run(&["run", "--rm", "--network=none", &image, "systemctl", "--version"]).starts_with("systemd"));
}
