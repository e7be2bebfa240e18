//! The package under real systemd. One test has all the steps, since the image and the package are slow to make.

use super::machine::{Machine, User};
use super::package::{deb, parse_apparmor};
use crate::fixtures::Podman;
use crate::harness::assert_has;

#[test]
#[ignore = "make e2e"]
fn the_package_works_under_systemd_and_in_a_ci_image() {
    let (podman, packages) = (Podman::new(), tempfile::tempdir().unwrap());
    let (image, package) = std::thread::scope(|scope| {
        let package = scope.spawn(|| deb(packages.path()));
        (podman.import_debian(), package.join().unwrap())
    });
    let machine = Machine::boot(&podman, &image, &package);
    let ann = machine.log_in(machine.add_user("ann"));
    let unit = ann.with("unit() { systemctl --user \"$@\" palier.service; }; show() { unit show --value -p $1; }");

    the_units_verify(&machine, &ann);
    the_socket_starts_the_daemon(&unit);
    the_daemon_comes_back_after_a_kill_and_its_workers_clean_up(&unit);
    the_watchdog_replaces_a_daemon_that_hangs(&unit);
    a_bad_config_is_survived(&unit);
    a_stop_answers_running_calls(&unit);
    a_binary_in_an_awkward_place_takes_over_from_a_running_daemon(&unit);
    the_apparmor_command_names_that_binary(&machine);
    the_system_unit_serves_a_user_with_or_without_a_login(&machine);
    removing_the_package_stops_the_system_units(&machine);
    the_containerfile_makes_a_working_image(&podman, &image, packages.path().to_str().unwrap());
}

/// A directory whose name has syntax of the shell, of systemd and of AppArmor.
const AWKWARD: &str = r#"awkward=~/$'a b\'"$HOME%h*{x,y}\\é;#'"#;

fn the_units_verify(machine: &Machine, ann: &User) {
    let verify = "systemd-analyze verify --man=no";
    assert_eq!(machine.root().run(&format!("{verify} palier@ann.socket palier@ann.service")), "");
    assert_eq!(ann.run(&format!("{verify} --user palier.socket palier.service")), "");
    machine.root().run("test -z \"$(dpkg --verify palier)\"; zgrep -q SYNOPSIS /usr/share/man/man1/palier-call.1.gz");
}

fn each_level_works(user: &User) {
    user.run("rm -f *; echo needle > haystack");
    assert_has(&user.run("palier call --agent security-auditor grep pattern=needle"), "haystack");
    user.fails("palier call --json --agent security-auditor write_file path=a content=b", "denied");
    user.run("palier call --agent silent-worker write_file path=note content=written");
    assert_eq!(user.run("palier run --agent shell -- sh -c 'rm haystack; cat *'"), "written");
    assert_has(&user.run("palier doctor"), "tier namespaces");
}

fn the_socket_starts_the_daemon(ann: &User) {
    ann.run("systemctl --user enable --now palier.socket");
    assert_eq!(ann.run("show ActiveState"), "inactive");
    assert_eq!(ann.run("cd $XDG_RUNTIME_DIR/palier; stat -c %a . *@palier.sock"), "700\n600\n600");
    each_level_works(ann);
    assert_eq!(ann.run("show ActiveState; show StatusText; pgrep -cx palier"), "active\nServing\n1");
    ann.until("journalctl --user -u palier -p info..info -o cat | grep '^serving'");
}

fn the_daemon_comes_back_after_a_kill_and_its_workers_clean_up(ann: &User) {
    let (first, session) = (ann.run("show MainPID"), ann.run("palier sessions open --agent shell"));
    ann.run(&format!(
        "palier run --session {session} -- sh -c 'echo {{}} > .mcp.json; sleep 600' &> /dev/null &
         until palier diff --list | grep -q held; do sleep 0.01; done; kill -KILL {first}"
    ));
    ann.until(&format!("unit is-active && [ $(show MainPID) != {first} ]"));
    assert_eq!(ann.run("ls -A | grep -c mcp || true; pgrep -cx sleep || true"), "0\n0");
    assert_eq!(ann.run("palier apply &> /dev/null; cat .mcp.json; rm .mcp.json"), "{}");
    ann.fails(&format!("palier call --session {session} list_dir"), "the daemon restarted");
    assert_eq!(ann.run("palier run --agent shell -- echo back"), "back");
}

fn the_watchdog_replaces_a_daemon_that_hangs(ann: &User) {
    let drop_in = "~/.config/systemd/user/palier.service.d";
    ann.run(&format!("mkdir {drop_in}; printf '[Service]\\nWatchdogSec=2\\n' > {drop_in}/short.conf"));
    let first = ann.run("systemctl --user daemon-reload; unit restart; show MainPID");
    ann.run("palier sessions open --agent shell; kill -STOP $(show MainPID)");
    ann.until(&format!("unit is-active && [ $(show MainPID) != {first} ]"));
    ann.until("journalctl --user -u palier -o cat | grep 'Watchdog timeout'");
    ann.until("journalctl --user -u palier -o cat | grep 'status=151'");
    ann.run(&format!("rm -r {drop_in}; systemctl --user daemon-reload; unit restart"));
}

fn a_bad_config_is_survived(ann: &User) {
    let first = ann.run("echo 'max_safety = 3' > ~/.config/palier/config.toml; unit reload; show MainPID");
    ann.until("show StatusText | grep 'last good config.*config.toml:1'");
    ann.until("journalctl --user -u palier -p err -o cat | grep config.toml:1");
    assert_eq!(ann.run("show MainPID"), first);

    ann.run("unit stop");
    for _ in 0..3 {
        ann.fails("palier sessions", "the daemon cannot start");
    }
    ann.run("rm ~/.config/palier/config.toml");
    ann.until("palier sessions");
    assert_eq!(ann.run("show ActiveState"), "active");
}

fn a_stop_answers_running_calls(ann: &User) {
    let reply = ann.run(
        "palier call --json --agent shell bash command='touch started; sleep 600' &
         until [ -e started ]; do sleep 0.01; done
         systemctl --user stop palier.socket palier.service; wait",
    );
    assert_has(&reply, r#""exit_code":143"#);
    assert_eq!(ann.run("show Result; ls $XDG_RUNTIME_DIR/palier; pgrep -c 'palier|sleep' || true"), "success\n0");
}

fn a_binary_in_an_awkward_place_takes_over_from_a_running_daemon(ann: &User) {
    assert_has(&ann.run("palier service uninstall"), "removed");
    assert_has(&ann.run("palier service uninstall"), "not installed");
    let moved = ann
        .with(AWKWARD)
        .with("export XDG_CONFIG_HOME=~/'my config' XDG_STATE_HOME=$awkward/state PATH=$awkward:$PATH");
    moved.run("mkdir \"$awkward\"; cp /usr/bin/palier \"$awkward\"; cp -r ~/.config ~/'my config'");
    moved.run("palier sessions open --agent shell");
    moved.fails("palier service install", "--force");
    assert_has(&moved.run("palier sessions"), "shell");

    for _ in 0..2 {
        assert_has(&moved.run("palier service install --force"), "The service is running");
        moved.run("[ \"$(readlink /proc/$(show MainPID)/exe)\" = \"$awkward/palier\" ]; systemctl --user is-enabled palier.socket");
        moved.until("[ $(pgrep -cx palier) = 1 ]");
    }
    assert_eq!(moved.run("systemd-analyze verify --man=no --user palier.service"), "");
    assert_has(&moved.run("palier run --agent shell -- echo moved; palier log"), "echo moved");
    moved.run("palier service uninstall");
    assert_eq!(
        ann.run("find ~/.config/systemd ~/'my config/systemd' -name 'palier.*'; ls $XDG_RUNTIME_DIR/palier"),
        ""
    );

    let own = "~/.config/systemd/user/palier.service";
    ann.run(&format!("mkdir -p ~/.config/systemd/user; echo mine > {own}"));
    ann.fails("palier service install", "not written by Palier");
    assert_eq!(ann.run(&format!("cat {own}; rm {own}")), "mine");
    assert_has(&ann.run("palier service install"), "/usr/lib/systemd/user/palier.service");
    ann.run("palier service uninstall; ! systemctl --user is-enabled palier.socket");
}

/// This kernel need not have AppArmor. Its setting is imitated in a private mount namespace, inside the container.
fn the_apparmor_command_names_that_binary(machine: &Machine) {
    let script = format!(
        r#"{AWKWARD}; PATH=$awkward:$PATH; export XDG_RUNTIME_DIR=/run/user/$UID; cd ~/project
        echo 'tier = "landlock"' > ~/.config/palier/config.toml
        command=$(palier service install | grep sudo)
        [ "$command" = "$(palier doctor | grep sudo)" ]
        palier service uninstall > /dev/null
        sudo() {{ if [ $1 = tee ]; then cat; else echo \# $*; fi; }}
        eval "$command""#
    );
    let restricted =
        "mount -t tmpfs none /proc/sys/kernel; echo 1 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns";
    let as_ann = "HOME=~ann setpriv --reuid=ann --regid=ann --init-groups bash -euo pipefail -c \"$0\"";
    let quote = |text: &str| shlex::try_quote(text).unwrap().into_owned();
    let outer = quote(&format!("{restricted}; {as_ann}"));
    let profile =
        machine.root().run(&format!("unshare --mount --propagation private bash -ec {outer} {}", quote(&script)));
    assert_has(&profile, "# apparmor_parser -r /etc/apparmor.d/palier-home-ann-a-b");
    assert_has(&parse_apparmor(&(profile + "\n")), r#"->   /home/ann/a b'"\$HOME%h\*\{x,y\}\\é;#/palier"#);
}

fn the_system_unit_serves_a_user_with_or_without_a_login(machine: &Machine) {
    let (root, bob) = (machine.root(), machine.add_user("bob"));
    root.run("systemctl enable --now palier@bob.socket");
    assert_eq!(root.run("cd /run/palier/bob; stat -c '%a %U' . *@palier.sock"), "700 bob\n600 bob\n600 bob");
    each_level_works(&bob);
    let session = bob.run("palier sessions open --agent shell");
    assert_eq!(
        root.run("ps -o user= -p $(systemctl show --value -p MainPID palier@bob); pgrep -cxu bob palier"),
        "bob\n1"
    );

    let bob = machine.log_in(bob);
    assert_has(&bob.run("palier sessions"), &session);
    bob.fails("palier service install", "palier@bob.socket");
    root.run("systemctl restart palier@bob.socket");
    assert_eq!(bob.run("palier run --agent shell -- echo again"), "again");
}

fn removing_the_package_stops_the_system_units(machine: &Machine) {
    let root = machine.root();
    root.run("dpkg --purge palier");
    assert_eq!(root.run("ls /run/palier; find /usr /etc -name '*palier*'; pgrep -cu bob palier || true"), "0");
}

fn the_containerfile_makes_a_working_image(podman: &Podman, base: &str, context: &str) {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/Containerfile");
    let base = format!("--build-arg=BASE={base}");
    podman.run(&[
        "build",
        "--network=none",
        "--pull=never",
        "--layers=false",
        &base,
        "--file",
        file,
        "--tag=ci",
        context,
    ]);
    let job =
        "mkdir /job; cd /job; TOKEN=given palier run --agent ci-pipeline -- 'echo $TOKEN > /usr/made'; cat /usr/made";
    assert_eq!(podman.run(&["run", "--rm", "--network=none", "localhost/ci", "sh", "-ec", job]), "given\n");
}
