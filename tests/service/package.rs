//! `make install`, `make deb`, and what they deliver.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use super::{assert_failed, succeeded};
use crate::harness::*;

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");

/// Runs a target with the binary under test, so that nothing is built.
fn make(target: &str, variables: &[(&str, &Path)]) -> Output {
    let mut make = Command::new("make");
    make.args(["-C", CHECKOUT, target, concat!("BINARY=", env!("CARGO_BIN_EXE_palier"))]).env_remove("MAKEFLAGS");
    make.args(variables.iter().map(|(name, value)| format!("{name}={}", value.display())));
    make.env("DPKG_DEB_COMPRESSOR_TYPE", "none").output().unwrap()
}

/// Makes the package in `dir`, and returns its path.
pub fn deb(dir: &Path) -> PathBuf {
    succeeded(make("deb", &[("DEB_DIR", dir)]));
    dir.read_dir().unwrap().next().unwrap().unwrap().path()
}

/// Compiles a profile with AppArmor 4, and loads nothing. Returns the patterns that it found, as regular expressions.
pub fn parse_apparmor(profile: &str) -> String {
    let root = format!("{}/apparmor", std::env::var("PALIER_TEST_TOOLS").expect("run this test through `make e2e`"));
    let mut parser = Command::new(format!("{root}/usr/lib64/ld-linux-x86-64.so.2"));
    parser.args([
        "--library-path",
        &format!("{root}/usr/lib/x86_64-linux-gnu"),
        &format!("{root}/usr/sbin/apparmor_parser"),
    ]);
    parser.args(["--skip-kernel-load", "--skip-cache", "--config-file=/dev/null", "--dump=rule-exprs"]);
    parser.args([format!("--base={root}/etc/apparmor.d"), format!("--kernel-features={root}/etc/apparmor.d/abi/4.0")]);
    let mut parser = parser.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    parser.stdin.take().unwrap().write_all(profile.as_bytes()).unwrap();
    succeeded(parser.wait_with_output().unwrap())
}

#[test]
#[ignore = "make e2e"]
fn make_install_honours_prefix_and_destdir_and_uninstall_leaves_no_file() {
    let scratch = tempfile::tempdir().unwrap();
    let stage = scratch.path().join("a stage");
    let place = [("DESTDIR", stage.as_path()), ("PREFIX", Path::new("/opt/palier"))];
    succeeded(make("install", &place));
    let root = stage.join("opt/palier");
    let read = |path| std::fs::read_to_string(root.join(path)).unwrap();
    assert_has(&succeeded(Command::new(root.join("bin/palier")).arg("--version").output().unwrap()), "palier");
    for unit in ["lib/systemd/user/palier.service", "lib/systemd/system/palier@.service"] {
        assert_has(&read(unit), "\nExecStart=/opt/palier/bin/palier serve\n");
    }
    assert_has(&parse_apparmor(&read("share/palier/apparmor/palier")), "/opt/palier/bin/palier");

    succeeded(make("uninstall", &place));
    assert_eq!(succeeded(Command::new("find").arg(&stage).args(["!", "-type", "d"]).output().unwrap()), "");
    assert_failed(make("install", &[place[0], ("PREFIX", Path::new("/opt/a|b"))]), "PREFIX");
}

#[test]
fn every_public_command_has_a_manual_page_and_is_completed() {
    as_user(|world| {
        succeeded(world.palier(&["manual", "share"]));
        let help = succeeded(world.palier(&["--help"]));
        let listed = help
            .lines()
            .skip_while(|line| *line != "Commands:")
            .skip(1)
            .map_while(|line| line.split_whitespace().next());
        let commands: Vec<_> = listed.filter(|name| *name != "help").collect();
        assert!(commands.contains(&"service"), "{help}");

        let completed = world
            .sh("source share/bash-completion/completions/palier; COMP_WORDS=(palier ''); COMP_CWORD=1
             _palier palier '' palier; printf '%s\\n' \"${COMPREPLY[@]}\"");
        for name in commands {
            assert_has(&world.read(format!("share/man/man1/palier-{name}.1")), ".SH SYNOPSIS");
            assert!(completed.lines().any(|word| word == name), "{name} is not in {completed}");
        }
        assert!(!completed.contains("manual") && !world.exists("share/man/man1/palier-manual.1"));
        assert!(
            world.exists("share/zsh/site-functions/_palier")
                && world.exists("share/fish/vendor_completions.d/palier.fish")
        );
    });
}

#[test]
fn with_no_user_manager_service_install_says_so_and_writes_nothing() {
    as_user(|world| {
        assert_failed(world.palier(&["service", "install"]), "no systemd user manager");
        assert!(!world.home.join(".config/systemd").exists());
    });
}
