//! Whether the daemon runs in a disposable container, as `engine = "host"` claims.
//!
//! It guards against a config that has strayed from CI to a desktop. Variables are no evidence: they stray too.

use std::fs;
use std::path::{Path, PathBuf};

use palier_workers::mounts::{self, Mount};

/// What Docker, Podman and Kubernetes put in a container.
const MARKERS: [&str; 4] =
    [".dockerenv", "run/.containerenv", "run/secrets/kubernetes.io", "var/run/secrets/kubernetes.io"];
/// Files, each with the texts that it holds only in a container.
const SIGNS: [(&str, &[&str]); 2] = [
    ("proc/1/cgroup", &["/kubepods", "/docker/", "/docker-", "/libpod-", "/ecs/"]),
    ("etc/hosts", &["# Kubernetes-managed hosts file"]),
];
/// What marks a container that is made to share the user's home.
const SHARING: [(&str, &str); 6] = [
    ("usr/bin/distrobox-export", "a distrobox"),
    ("run/.distroboxenv", "a distrobox"),
    ("run/.toolboxenv", "a toolbox"),
    (".toolboxenv", "a toolbox"),
    (".flatpak-info", "a Flatpak"),
    ("run/host/etc", "a container that has the host's root at /run/host"),
];

/// Refuses unless the system under `root` is such a container.
pub fn check(root: &Path, homes: &[PathBuf]) -> Result<(), String> {
    let refuse = |why: String| {
        Err(format!("engine = \"host\" needs a disposable container, and {why}. Declare an `image` instead"))
    };
    let exists = |path: &str| root.join(path).symlink_metadata().is_ok();
    let read = |path: &str| fs::read(root.join(path)).unwrap_or_default();
    if let Some((_, what)) = SHARING.iter().find(|(marker, _)| exists(marker)) {
        return refuse(format!("this is {what}, which shares the real home"));
    }
    let has_sign = |(file, signs): &(&str, &[&str])| {
        let text = String::from_utf8_lossy(&read(file)).into_owned();
        signs.iter().any(|sign| text.contains(sign))
    };
    if !MARKERS.into_iter().any(exists) && !SIGNS.iter().any(has_sign) {
        return refuse("nothing shows that the daemon runs in one".to_owned());
    }
    let mut mounts = mounts::parse(&read("proc/self/mountinfo")).into_iter();
    match mounts.find(|mount| homes.iter().any(|home| is_real_home(mount, home))) {
        Some(Mount { point, .. }) => refuse(format!("{point:?} in this one is a real home, mounted from outside")),
        None => Ok(()),
    }
}

/// CI systems mount a scratch directory as the home. That is told from a person's by where it comes from.
fn is_real_home(Mount { root, point, .. }: &Mount, home: &Path) -> bool {
    let is_homes = |dir: &Path| dir.ends_with("home") || dir.ends_with("@home") || dir.ends_with("Users");
    let is_a_home = root.parent().is_some_and(is_homes) || root == Path::new("/root");
    // Where the homes have a file system of their own, each is at its top.
    let is_namesake = root.parent() == Some(Path::new("/")) && root.file_name() == home.file_name();
    let is_all_homes = point != home && is_homes(point) && is_homes(root);
    point == home && (is_a_home || is_namesake) || home.starts_with(point) && is_all_homes
}

#[cfg(test)]
mod tests {
    use super::*;

    fn checked(files: &[(&str, &str)]) -> Result<(), String> {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
            fs::write(root.path().join(path), text).unwrap();
        }
        check(root.path(), &["/home/ann b".into()])
    }

    #[test]
    fn only_a_container_with_a_home_of_its_own_passes() {
        let docker = (".dockerenv", "");
        let mounted = |root: &str, point: &str| {
            checked(&[docker, ("proc/self/mountinfo", &format!("9 1 8:1 {root} {point} rw - ext4 x rw\n"))])
        };
        assert!(checked(&[("proc/1/cgroup", "0::/init.scope\n")]).unwrap_err().contains("nothing shows"));
        assert_eq!(checked(&[docker]), Ok(()));
        assert_eq!(checked(&[("etc/hosts", "# Kubernetes-managed hosts file.\n")]), Ok(()));
        assert!(checked(&[docker, ("run/.toolboxenv", "")]).unwrap_err().contains("a toolbox"));
        assert!(checked(&[docker, ("usr/bin/distrobox-export", "")]).unwrap_err().contains("a distrobox"));
        let home = r"/home/ann\040b";
        assert_eq!(mounted("/home/runner/work/_temp/_github_home", home), Ok(()));
        assert_eq!(mounted("/var/lib/docker/volumes/v/_data", home), Ok(()));
        for (root, point) in [(home, home), (r"/ann\040b", home), ("/home/bob", home), ("/home", "/home")] {
            assert!(mounted(root, point).unwrap_err().contains("a real home"), "{root}");
        }
    }
}
