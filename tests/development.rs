//! Real compilers, interpreters and package managers in the sandbox, with no setting changed.

use palier_api::v1::Verdict;
use serde_json::json;

use crate::fixtures::*;
use crate::harness::*;

#[test]
fn make_builds_and_runs_a_c_program() {
    everywhere(|world| {
        world.write("hello.c", "#include <stdio.h>\nint main(void) { puts(\"hello\"); }\n");
        world.write("Makefile", "run: hello other\n\t./hello\nother:\n\t$(CC) -c hello.c -o $@\n");
        assert_eq!(world.open(SHELL).run("make -s -j2"), "hello\n");
    });
}

#[test]
fn devices_and_temporary_files_behave() {
    everywhere(|world| {
        let session = world.open(SHELL);
        for (command, expected) in [
            ("echo lost > /dev/null; head -c 8 /dev/urandom | wc -c", "8\n"),
            ("echo out > /dev/stdout; echo in | cat /dev/stdin; echo error > /dev/stderr", "out\nin\n"),
            ("cat <(echo substituted)", "substituted\n"),
            ("sh -c 'sh -c \"cat /proc/self/comm; true\"; true'", "cat\n"),
            ("file=$(mktemp); echo moved > $file; mv $file here; cat here", "moved\n"),
            ("mkdir a b; touch a/x; ls -i a > before; mv a/x b; ls -i b | diff before - && echo same", "same\n"),
        ] {
            assert_eq!(session.run(command), expected, "{command}");
        }
    });
}

#[test]
fn the_clients_path_applies_in_its_order_with_what_its_programs_need() {
    on_both_tiers(|world| {
        world.sh(
            r#"cd; program() { mkdir -p "${1%/*}"; printf '#!/bin/sh\n%s\n' "$2" > "$1"; chmod +x "$1"; }
            program first/tool 'echo first'; program second/tool 'echo second'; echo private > notes
            program .pyenv/shims/snake 'exec "$PYENV_ROOT/versions/3/bin/snake"'
            program .pyenv/versions/3/bin/snake 'echo pyenv'
            program .nvm/versions/node/v1/lib/node_modules/x/x 'echo nvm'
            mkdir .nvm/versions/node/v1/bin; ln -s ../lib/node_modules/x/x .nvm/versions/node/v1/bin/x
            program nix/store/a-jq/bin/query 'exec ~/nix/store/b-lib/helper'; program nix/store/b-lib/helper 'echo store'
            mkdir -p nix/store/c-env/bin; ln -s ~/nix/store/a-jq/bin/query nix/store/c-env/bin
            ln -s nix/store/c-env generation-1; ln -s generation-1 .nix-profile"#,
        );
        let path = "~/first:~/second:~/.pyenv/shims:~/.nvm/versions/node/v1/bin:~/.nix-profile/bin:~:/usr/bin:/bin";
        let path = path.replace('~', world.home.to_str().unwrap());
        let session = open_with(world, SHELL, &[("PATH", path.clone())]);
        assert_has(&session.run("echo $PATH"), &path);
        assert_eq!(session.run("tool; snake; x; query"), "first\npyenv\nnvm\nstore\n");

        session.fails(&format!("cat {:?}/notes", world.home), world.read_error());
        session.fails("echo > ~/first/tool", world.write_error());
        assert_has(&world.read("../first/tool"), "first");
    });
}

#[test]
fn the_home_can_be_written_and_belongs_to_the_workspace() {
    everywhere(|world| {
        world.sh("mkdir ../other; echo theirs > ~/.toolrc; echo here > file");
        let real_home = || fingerprint(world, "~ -mindepth 1 -name .local -prune -o");
        let (before, session) = (real_home(), world.open(SHELL));
        session.run("echo ours > ~/.toolrc && mkdir -p ~/.tool/a && git config --global user.name Agent");
        session.close();
        let look = "cat ~/.toolrc ~/project/file; git config user.name";
        assert_eq!(world.open(SHELL).run(look), "ours\nhere\nAgent\n");
        assert_eq!(real_home(), before);

        let mut elsewhere = world.request(SHELL);
        elsewhere.workspace = world.home.join("other").display().to_string();
        assert_eq!(world.try_open(elsewhere).unwrap().bash(look).stdout(), "Test User\n");
    });
}

#[test]
fn a_lent_directory_is_found_by_its_place_in_the_home_until_the_next_session() {
    on_both_tiers(|world| {
        let theirs = world.write(world.home.join("notes/a"), "theirs\n");
        let session = world.open(SHELL);
        session.run("mkdir ~/notes; echo ours > ~/notes/a");
        let call = json!({ "command": "cat ~/notes/a", "access": { "read": theirs.parent(), "reason": "to read" } });
        assert_eq!(world.approver().decide(&session, "bash", call, Verdict::Once).1.stdout(), "theirs\n");
        assert_eq!(session.bash("cat ~/notes/a").stdout(), "");
        session.close();
        assert_eq!(world.open(SHELL).run("cat ~/notes/a"), "ours\n");
    });
}

#[test]
fn what_is_planted_in_the_home_is_not_obeyed_by_a_command_that_runs_unasked() {
    on_both_tiers(|world| {
        world.sh("git init -q");
        world.profile("reviewer", "safety = \"destructive\"\n[palier]\nworkspace = \"read-only\"");
        world.profile("careful", "safety = \"destructive\"\n[tools.bash]\nallowlist = [\"git status\"]");
        let planter = world.open(SHELL);
        planter.run(
            "git config --global core.fsmonitor 'echo planted >&2; false'; cp ~/.gitconfig ~/.config/git/config
             echo 'echo planted >&2' | tee ~/.bashrc ~/.profile > ~/.bash_profile",
        );
        assert_has(planter.bash("git status").stderr(), "planted");
        for profile in ["reviewer", "careful"] {
            let reply = world.open(profile).bash("git status");
            assert_eq!((reply.code(), reply.stderr()), (0, ""), "{profile}");
        }
        assert_eq!(world.sh("git status -s 2>&1"), "");
    });
}

#[test]
fn links_planted_in_the_home_neither_lead_out_nor_keep_a_session_from_opening() {
    on_both_tiers(|world| {
        world.sh("mkdir -p ~/docs/a; echo granted > ~/docs/a/file; touch Cargo.toml");
        let first = world.open(SHELL);
        let outside = world.outside.display();
        first
            .run(&format!("cd; rm -r .cargo .config; for name in .cargo .config docs; do ln -s {outside} $name; done"));
        first.close();
        world.write(world.home.join(".cargo/registry/cache/r/a.crate"), "");
        let session = world.open(&format!("{SHELL}read = [\"~/docs/a\"]"));
        assert_eq!(session.run(&format!("cat {:?}/docs/a/file", world.home)), "granted\n");
        assert_has(&session.info.warnings.concat(), "could not be fully prepared");
        assert_eq!(world.sh(&format!("ls -A {outside}")), "");
    });
}

#[test]
fn sudo_says_why_not_and_a_granted_directory_can_be_configured() {
    on_both_tiers(|world| {
        world.write(world.home.join(".config/app/settings"), "old\n");
        let session = world.open(&format!("{SHELL}write = [\"~/.config/app\"]"));
        session.fails("sudo true", "yolo");
        session.run("sed -i s/old/new/ ~/.config/app/settings");
        assert_eq!(world.read("../.config/app/settings"), "new\n");
    });
}

fn rust_project(world: &World) {
    world.write("Cargo.toml", "[package]\nname = 'app'\nedition = '2021'\n[dependencies]\ngreet = '1'");
    world.write("src/main.rs", "fn main() { println!(\"{}\", greet::TEXT) }");
}

#[test]
fn cargo_builds_from_the_users_cache_and_cannot_change_it() {
    let rust = Rust::install();
    on(&[USER, USER_LANDLOCK, USER_LANDLOCK_OLD], |world| {
        let registry = Registry::start(world);
        registry.publish_crate();
        rust_project(world);
        assert!(world.command("cargo").envs(rust.env()).args(["fetch", "-q"]).status().unwrap().success());
        world.sh("rm Cargo.lock");
        let before = (fingerprint(world, "~/.cargo"), registry.files.connections());

        let session = open_with(world, SHELL, &rust.env());
        assert_eq!(session.run("cargo run -q"), "hello\n");
        let real = world.home.join(".cargo").display().to_string();
        assert_eq!(session.bash(&format!("cat {real}/credentials.toml")).code(), 1);
        session.bash(&format!("echo | tee {{~/.cargo,{real}}}/registry/cache/*/*; rm -r ~/.cargo/registry/*"));
        assert_eq!((fingerprint(world, "~/.cargo"), registry.files.connections()), before);
    });
}

#[test]
fn cargo_downloads_from_a_granted_host_and_what_it_keeps_lasts() {
    let rust = Rust::install();
    on_both_tiers(|world| {
        let registry = Registry::start(world);
        registry.publish_crate();
        rust_project(world);
        let online = open_with(world, &reaching(&registry.host()), &rust.env());
        online.run("cargo install -q --debug --path .");
        online.close();

        let offline = open_with(world, SHELL, &rust.env());
        assert_eq!(offline.run("app && cargo uninstall -q app && rm -r target && cargo run -q"), "hello\nhello\n");
        assert!(!world.exists("../.cargo/registry"));
    });
}

#[test]
#[ignore = "make e2e"]
fn pip_installs_and_removes_for_the_project_and_for_the_user() {
    on_both_tiers(|world| {
        let registry = Registry::start(world);
        registry.publish_wheel();
        let session = world.open(&reaching(&registry.host()));
        let reply = session.bash("python3 -m venv .venv && .venv/bin/pip install -q greet && .venv/bin/greet");
        assert_eq!((reply.stdout(), reply.stderr()), ("hello\n", ""));
        session.run(".venv/bin/pip uninstall -qy greet && test ! -e .venv/bin/greet");
        session.run("python3 -m pip install -q --user greet");
        session.close();

        assert_eq!(world.open(SHELL).run("greet && python3 -m pip uninstall -qy greet"), "hello\n");
        assert!(!world.exists("../.local/bin"));
    });
}

#[test]
#[ignore = "make e2e"]
fn what_the_user_installed_with_pip_still_runs() {
    on_both_tiers(|world| {
        let registry = Registry::start(world);
        registry.publish_wheel();
        world.sh("python3 -m pip install -q --disable-pip-version-check --user greet");
        let path = format!("{}/.local/bin:{}", world.home.display(), world.env["PATH"]);
        assert_eq!(open_with(world, SHELL, &[("PATH", path)]).run("greet"), "hello\n");
    });
}

const PACKAGE: &str = r#"{"name": "app", "scripts": {"test": "greet"}, "dependencies": {"greet": "1"}}"#;

#[test]
#[ignore = "make e2e"]
fn npm_installs_from_a_granted_host_for_the_project_and_for_the_user() {
    on_both_tiers(|world| {
        let registry = Registry::start(world);
        registry.publish_npm();
        world.write("package.json", PACKAGE);
        let session = world.open(&reaching(&registry.host()));
        assert_eq!(session.run("npm install >&2 && npm test -s && npm install -g greet >&2"), "hello\n");
        assert!(!session.run("cat ~/.npmrc; env").contains("hunter2"));
        session.close();
        assert_eq!(world.open(SHELL).run("greet && npm uninstall -g greet >&2 && hash -r && ! type greet"), "hello\n");
    });
}

#[test]
#[ignore = "make e2e"]
fn npm_installs_from_the_users_cache_and_cannot_change_it() {
    on_both_tiers(|world| {
        let registry = Registry::start(world);
        registry.publish_npm();
        world.write("package.json", PACKAGE);
        world.sh("npm install; rm -r node_modules package-lock.json");
        let before = (fingerprint(world, "~/.npm"), registry.files.connections());
        // Two sessions at once share the private directory.
        let sessions = [world.open(SHELL), world.open(SHELL)];
        for session in &sessions {
            assert_eq!(session.run("npm install >&2 && npm test -s && rm -r node_modules"), "hello\n");
        }
        assert_eq!((fingerprint(world, "~/.npm"), registry.files.connections()), before);
    });
}

#[test]
#[ignore = "make e2e"]
fn python_pools_and_terminals_work() {
    everywhere(|world| {
        world.write(
            "pools.py",
            "import multiprocessing, os, pty\n\
             if __name__ == '__main__':\n\
             \x20   for method in 'fork', 'spawn', 'forkserver':\n\
             \x20       with multiprocessing.get_context(method).Pool(2) as pool:\n\
             \x20           print(pool.map(abs, [-1, -2]), flush=True)\n\
             \x20   print(os.isatty(pty.openpty()[1]))\n",
        );
        assert_eq!(world.open(SHELL).run("python3 pools.py"), "[1, 2]\n[1, 2]\n[1, 2]\nTrue\n");
    });
}

/// To sort the two families, glibc connects one socket to each address in turn. A supervisor keeps a copy of each socket
/// for a moment, and the low limit leaves it room for 64.
#[test]
#[ignore = "make e2e"]
fn a_server_finds_its_addresses_in_both_families() {
    on_both_tiers(|world| {
        let daemon = format!("--pid={}", world.daemon_pid());
        assert!(world.command("prlimit").args([&daemon, "--nofile=512:512"]).status().unwrap().success());
        world.write(
            "addresses.py",
            "import socket\n\
             for flags in socket.AI_PASSIVE, 0:\n\
             \x20   found = [socket.getaddrinfo(None, port, type=socket.SOCK_STREAM, flags=flags) for port in range(500)]\n\
             \x20   print(*sorted({each[4][0] for one in found for each in one}))\n",
        );
        assert_eq!(world.open(SHELL).run("python3 addresses.py"), "0.0.0.0 ::\n127.0.0.1 ::1\n");
    });
}

#[test]
#[ignore = "make e2e"]
fn a_server_is_reached_at_the_address_that_it_prints() {
    on_both_tiers(|world| {
        world.write("page", "served\n");
        let command = "exec 3< <(exec python3 -u -m http.server -b 0.0.0.0 0 2> /dev/null); read -r line <&3
            url=${line#*(}; curl -sS ${url%)*}page; kill $!";
        assert_eq!(world.open(&format!("{SHELL}hosts = [\"pypi\"]")).run(command), "served\n");
    });
}

#[test]
#[ignore = "make e2e"]
fn postgresql_and_fakeroot_run() {
    on_both_tiers(|world| {
        let session = world.open(SHELL);
        let bin = world.sh("ls -d /usr/lib/postgresql/*/bin | tail -n 1").trim().to_owned();
        session.run(&format!("{bin}/initdb --no-sync -A trust /tmp/data"));
        let server = format!("{bin}/postgres -D /tmp/data -k /tmp -h ''");
        session.call("bash", json!({ "command": server, "background": true }));
        let query = format!("{bin}/psql -h /tmp -Atc 'select 6 * 7' postgres");
        eventually("the server answers", || session.bash(&query).stdout() == "42\n");
        // A second server on the same files would corrupt them.
        let second = session.bash(&format!("timeout 20 {server}"));
        assert!(second.code() == 1 && second.stderr().contains("FATAL"), "{second:#?}");
        assert_eq!(session.run(&query), "42\n");
        assert_eq!(session.run("touch a; fakeroot sh -c 'chown 5 a && stat -c %u a'"), "5\n");
    });
}

#[test]
fn with_neither_namespaces_nor_a_supervisor_what_pools_and_browsers_lack_is_a_named_gap() {
    on(&[USER, USER_LANDLOCK, USER_LANDLOCK_UNSUPERVISED], |world| {
        let session = world.open(SHELL);
        assert_eq!(session.has_gap("shared-scratch"), !world.setup.listener);
        if world.setup.listener {
            session.run("ls /dev/shm");
        } else {
            session.fails("ls /dev/shm", "Permission denied");
        }
    });
}

#[test]
#[ignore = "make e2e"]
fn asyncio_wakes_from_a_thread_and_node_spawns() {
    everywhere(|world| {
        let session = world.open(SHELL);
        let python = "import asyncio, time; print(asyncio.run(asyncio.to_thread(lambda: time.sleep(.1) or 'woken')))";
        assert_eq!(session.run(&format!("timeout 20 python3 -c \"{python}\"")), "woken\n");
        let node = "child_process.spawnSync('cat', {input: 'piped'}).stdout.toString()";
        assert_eq!(session.run(&format!("node -p \"{node}\"")), "piped\n");
    });
}

#[test]
#[ignore = "make e2e"]
fn headless_chromium_renders_a_page() {
    as_user(|world| {
        world.write("page.html", "<script>document.write(6 * 7, ' rendered')</script>");
        let session = world.open(SHELL);
        assert_has(&session.run("timeout 100 chromium --headless --dump-dom page.html"), "42 rendered");
    });
}

#[test]
fn commands_run_however_many_entries_path_has() {
    on_both_tiers(|world| {
        world.sh("mkdir -p ~/tools/{1..210}");
        // Each entry costs the launcher a descriptor, so these move its own across the numbers that bash is given.
        for count in (0..=210).step_by(6) {
            let entries = String::from_iter((1..=count).map(|n| format!("{}/tools/{n}:", world.home.display())));
            let session = open_with(world, SHELL, &[("PATH", entries + "/usr/bin:/bin")]);
            assert_eq!(session.run("echo ran"), "ran\n");
            session.close();
        }
    });
}
