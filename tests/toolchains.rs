//! Toolchains from outside the distribution, used on both sides of the sandbox.

use std::path::PathBuf;

use palier_api::v1::Verdict;
use serde_json::json;

use crate::fixtures::*;
use crate::harness::*;

/// A user whose `PATH` starts with some of the directories that `make e2e` has installed.
struct User<'a> {
    world: &'a World,
    path: String,
}

const CONDA: &str = "conda/bin";

/// Runs `test` on each tier, with `dirs` on `PATH`. One that starts with `~` is in the user's home.
fn using(dirs: &[&str], test: impl Fn(&World, &User<'_>) + Sync) {
    let tools = PathBuf::from(std::env::var_os("PALIER_TEST_TOOLS").expect("run `make e2e`"));
    let installed = tools.join("toolchains").canonicalize().unwrap();
    on_both_tiers(|world| {
        let place = |dir: &&str| dir.strip_prefix("~/").map_or(installed.join(dir), |rest| world.home.join(rest));
        let path = String::from_iter(dirs.iter().map(|dir| format!("{}:", place(dir).display())));
        test(world, &User { world, path: path + &world.env["PATH"] });
    });
}

impl<'a> User<'a> {
    #[track_caller]
    fn sh(&self, script: &str) -> String {
        self.world.sh(&format!("PATH={:?}; {script}", self.path))
    }

    #[track_caller]
    fn open(&self, profile: &str) -> Session<'a> {
        let session = open_with(self.world, profile, &[("PATH", self.path.clone())]);
        assert_eq!(session.bash("env | grep hunter2; grep -rlIs hunter2 ~ $(dirname ${PATH%%:*})").stdout(), "");
        session
    }
}

#[test]
#[ignore = "make e2e"]
fn a_node_modules_from_pnpm_works_on_both_sides() {
    for (pnpm, starts_inside) in [(10, true), (10, false), (12, true), (12, false)] {
        using(&[&format!("pnpm-{pnpm}/node_modules/.bin")], |world, user| {
            let registry = Registry::start(world);
            registry.publish_npm();
            world.write("package.json", "{}");
            world.write(world.home.join(".config/pnpm/config.yaml"), "updateNotifier: false\n");
            let session = std::cell::LazyCell::new(|| user.open(&reaching(&registry.host())));
            for (index, name) in ["one", "two", "three"].into_iter().enumerate() {
                registry.add_npm_package(name);
                let script = format!("pnpm install >&2 && pnpm add {name} >&2 && pnpm exec one");
                let real_home = || fingerprint(world, "~ -name project -prune -o -name state -prune -o -type f");
                if (index % 2 == 0) == starts_inside {
                    let before = real_home();
                    assert_eq!(session.run(&script), "hello\n");
                    assert_eq!(real_home(), before);
                } else {
                    assert_eq!(user.sh(&script), "hello\n");
                }
            }
            assert_eq!(session.run("pnpm add -g greet >&2 && greet"), "hello\n");
        });
    }
}

#[test]
#[ignore = "make e2e"]
fn npm_prints_no_warning() {
    for dirs in [&[][..], &[CONDA]] {
        using(dirs, |world, user| {
            let registry = Registry::start(world);
            registry.publish_npm();
            world.write("package.json", "{}");
            quietly(&user.open(&reaching(&registry.host())), "npm install greet && npx greet");
            quietly(&user.open(SHELL), "rm -r node_modules && npm ci && npm config set fund false");
        });
    }
}

/// Runs `command` with a yes to its request for `host`.
fn with_lent_host(world: &World, user: &User<'_>, host: &str, command: &str) -> Reply {
    let call = json!({ "command": command, "access": { "host": host, "reason": "to fetch" } });
    let (_, reply) = world.approver().decide(&user.open(SHELL), "bash", call, Verdict::Once);
    assert_eq!(reply.code(), 0, "{reply:#?}");
    reply
}

#[test]
#[ignore = "make e2e"]
fn yarn_installs_from_the_users_registry_and_from_their_cache() {
    using(&["pnpm-10/node_modules/.bin"], |world, user| {
        let registry = Registry::start(world);
        registry.publish_for_yarn();
        world.write("package.json", "{}");
        let session = user.open(&reaching(&registry.host()));
        assert_eq!(quietly(&session, "yarn add greet > log && yarn greet || cat log"), "hello\n");
        assert_eq!(user.sh("yarn greet"), "hello\n");

        registry.add_npm_package("theirs");
        user.sh("yarn add theirs");
        assert_eq!(
            quietly(&user.open(SHELL), "yarn theirs && yarn install > log && yarn theirs || cat log"),
            "hello\nhello\n"
        );
        registry.add_npm_package("lent");
        with_lent_host(world, user, &registry.host(), "yarn add lent");
    });
}

#[test]
#[ignore = "make e2e"]
fn classic_yarn_passes_over_the_settings_that_it_cannot_read() {
    using(&["pnpm-12/node_modules/.bin"], |world, user| {
        let registry = Registry::start(world);
        registry.publish_for_yarn();
        world.write("package.json", "{}");
        world.write(".yarnrc", "disable-self-update-check true\n");
        let session = user.open(&reaching(&registry.host()));
        assert_eq!(session.run("yarn -v | cut -c1; yarn -s add greet && yarn -s greet"), "1\nhello\n");
    });
}

#[test]
#[ignore = "make e2e"]
fn uv_installs_from_the_users_index_and_from_their_cache() {
    using(&[CONDA], |world, user| {
        let registry = Registry::start(world);
        registry.publish_for_uv();
        let install = "uv venv -q && uv pip install greet 2> log && ! grep -i warn log && .venv/bin/greet; rm -r .venv";
        let online = user.open(&reaching(&registry.host()));
        assert_eq!(quietly(&online, &format!("{install}; uv cache clean -q")), "hello\n");
        online.close();

        world.write("requirements.txt", "");
        user.sh(install);
        let before = (fingerprint(world, "~/.cache"), registry.files.connections());
        let offline = user.open(SHELL);
        assert_eq!(quietly(&offline, install), "hello\n", "{}", world.read("log"));
        offline.bash("uv cache prune; uv cache clean");
        assert_eq!((fingerprint(world, "~/.cache"), registry.files.connections()), before);
    });
}

/// Puts a copy of the system's Python where a manager would, in `parent`. `name` may use `$version`.
fn install_python(world: &World, parent: &str, name: &str) -> String {
    let script = format!(
        r#"version=$(/usr/bin/python3 -V | cut -c8-); mkdir -p {parent}/{name}/{{bin,lib}}; cd {parent}/{name}
        cp /usr/bin/python3 bin/python${{version%.*}}; cp -r /usr/lib/python${{version%.*}} lib
        ln -s python${{version%.*}} bin/python3; ln -s python3 bin/python; printf %s $version"#
    );
    world.sh(&script)
}

const PREFIX: &str = "-c 'import os, sys; print(os.path.realpath(sys.base_prefix + \"/lib\"))'";

#[test]
#[ignore = "make e2e"]
fn a_python_that_uv_manages_is_used_on_both_sides() {
    using(&[CONDA], |world, user| {
        install_python(world, "~/.local/share/uv/python", "cpython-$version-linux-$(uname -m)-gnu");
        world.write("pyproject.toml", "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3'");
        let run = format!("uv run -q python {PREFIX}");
        let (managed, session) = (user.sh(&run), user.open(SHELL));
        assert_has(&managed, "share/uv/python/cpython");
        assert_eq!(quietly(&session, &run), managed);
        assert_eq!(quietly(&session, &format!("rm -r .venv; {run}; mkdir $(uv python dir)/another")), managed);
        session.close();
        user.open(SHELL).close();
        assert_eq!(user.sh(&format!(".venv/bin/python {PREFIX}; {run}")), managed.repeat(2));
    });
}

#[test]
#[ignore = "make e2e"]
fn a_python_that_mise_manages_runs_by_its_shim() {
    using(&["~/.local/share/mise/shims", CONDA], |world, user| {
        let version = install_python(world, "~/.local/share/mise/installs/python", "$version");
        let global = format!("[tools]\npython = '{version}'\n[env]\nTOKEN = 'hunter2'\n");
        world.write(world.home.join(".config/mise/config.toml"), global);
        world.write("mise.toml", "[env]\nSTAGE = 'test'\n");
        let managed = user.sh(&format!("export MISE_OFFLINE=1; mise trust; mise reshim; python {PREFIX}"));
        assert_has(&managed, "share/mise/installs");
        let script = format!("python {PREFIX}; mise exec -- printenv STAGE");
        assert_eq!(quietly(&user.open(SHELL), &script), managed + "test\n");
    });
}

#[test]
#[ignore = "make e2e"]
fn programs_find_what_their_prefix_has_in_share() {
    using(&[CONDA], |world, user| {
        world.write("CMakeLists.txt", "cmake_minimum_required(VERSION 3.20)\nproject(app NONE)\n");
        user.sh("python -m ipykernel install --user --name theirs; cd ~/.local/share/jupyter; echo hunter2 > token");
        let session = user.open(SHELL);
        quietly(&session, "cmake -B build");
        let zone = "import zoneinfo; print(zoneinfo.ZoneInfo('Europe/Paris'))";
        assert_eq!(quietly(&session, &format!("python -c \"{zone}\"")), "Europe/Paris\n");
        let list = "python -m ipykernel install --user --name ours > log; jupyter kernelspec list | awk '{print $1}'";
        assert_eq!(quietly(&session, &format!("{list} | sort")), "Available\nours\npython3\ntheirs\n");
    });
}

#[test]
#[ignore = "make e2e"]
fn pre_commit_runs_the_hooks_that_the_user_has_installed() {
    using(&[CONDA], |world, user| {
        let hooks = world.outside.display();
        let rev = user.sh(&format!(
            r#"git init -q; git init -q {hooks}; cd {hooks}; printf '#!/bin/sh\necho checked' > check; chmod +x check
            echo '[{{id: check, name: check, entry: check, language: script, verbose: true}}]' > .pre-commit-hooks.yaml
            git add .; git commit -qm hooks; git rev-parse HEAD"#
        ));
        let config = format!("repos: [{{repo: {hooks}, rev: '{}', hooks: [{{id: check}}]}}]", rev.trim());
        world.write(".pre-commit-config.yaml", config);
        user.sh("git add .; pre-commit run -a; echo hunter2 > ~/.cache/pre-commit/patch1");
        let (before, session) = (fingerprint(world, "~/.cache"), user.open(SHELL));
        assert_has(&quietly(&session, "pre-commit run -a"), "checked");
        let read_patch = format!("cat {:?}/.cache/pre-commit/patch1", world.home);
        assert_eq!(world.sh(&read_patch), "hunter2\n");
        session.fails(&read_patch, world.read_error());
        session.bash("pre-commit clean");
        assert_eq!(fingerprint(world, "~/.cache"), before);
    });
}

#[test]
#[ignore = "make e2e"]
fn go_fetches_from_the_proxy_that_go_env_names() {
    using(&[CONDA], |world, user| {
        let registry = Registry::start(world);
        registry.publish_go();
        world.write("go.mod", "module app\ngo 1.21\nrequire example.com/greet v1.0.0\n");
        // Go takes a proxy for any loopback address to be a mistake.
        let session = user.open(&format!("{SHELL}hosts = [\"*\"]"));
        let fetched = quietly(&session, "go mod download && ls ~/go/pkg/mod/example.com && go clean -modcache");
        assert_eq!(fetched, "greet@v1.0.0\n");
    });
}

#[test]
#[ignore = "make e2e"]
fn maven_fetches_from_the_users_mirror() {
    for (dirs, version) in [(&[CONDA][..], "Apache Maven 3.9"), (&[], "Apache Maven 3")] {
        using(dirs, |world, user| {
            let registry = Registry::start(world);
            registry.publish_pom();
            let parent = "<parent><groupId>test</groupId><artifactId>greet</artifactId><version>1</version></parent>";
            let pom =
                format!("<project><modelVersion>4.0.0</modelVersion>{parent}<artifactId>app</artifactId></project>");
            world.write("pom.xml", pom);
            let fetch = "mvn -B validate && rm -r ~/.m2/repository/test";
            let said = user.open(&reaching(&registry.host())).run(&format!("mvn -v; {fetch}"));
            assert_has(&said, version);
            assert_has(&said, "Downloaded from own");
            assert_has(with_lent_host(world, user, &registry.host(), fetch).stdout(), "Downloaded from own");
        });
    }
}
