//! `engine = "host"`, with the daemon inside a container that stands for a CI job.

use super::*;

/// Runs `script` in a new job, and gives all that it printed.
fn job(engine: &RealEngine<'_>, options: &[&str], script: &str) -> String {
    let binary = format!("--volume={}:/bin/palier:ro", engine.world.binary.display());
    let prelude = r#"exec 2>&1; mkdir -p /job ~/.config/palier; cd /job
        printf '[containers.default]\nengine = "host"\n' > ~/.config/palier/config.toml"#;
    let script = format!("{prelude}\n{script}");
    let run = ["run", "--rm", "--network=none", "--env=HOME=/home/ci", &binary];
    let libraries = engine.world.sh(&format!("ldd {:?} | grep -o '/[^ ]*'", engine.world.binary));
    let libraries: Vec<_> = libraries.lines().map(|file| format!("--volume={file}:{file}:ro")).collect();
    let libraries: Vec<_> = libraries.iter().map(String::as_str).collect();
    engine.run(&[&run, &libraries[..], options, &[&engine.image, "sh", "-ec", &script]].concat())
}

/// The option that has Landlock's system calls answered with `action`.
fn landlock(world: &World, action: &str) -> String {
    let rule = serde_json::json!({ "names": ["landlock_create_ruleset"], "action": action });
    let profile = serde_json::json!({ "defaultAction": "SCMP_ACT_ALLOW", "syscalls": [rule] });
    format!("--security-opt=seccomp={}", world.write(world.outside.join("seccomp.json"), profile.to_string()).display())
}

#[test]
#[ignore = "make e2e"]
fn tools_work_in_place_with_or_without_landlock() {
    as_user(|world| {
        let engine = RealEngine::busybox(world);
        let work = r#"echo old > a; echo KEY=1 > .env; httpd -p 127.0.0.1:8080 -h /job
            TOKEN=job palier run --agent ci-pipeline -- 'cat .env; echo $TOKEN; wget -qO- 127.0.0.1:8080/a; echo new > a' 2> /said
            palier call --agent ci-pipeline write_file path=/etc/made content=outside > /dev/null 2>&1; cat a /etc/made; echo"#;
        let expected = "KEY=1\njob\nold\nnew\noutside\n";
        let with = job(
            &engine,
            &["--security-opt=seccomp=unconfined"],
            &format!("{work}; palier undo > /dev/null 2>&1; cat a"),
        );
        assert_eq!(with, format!("{expected}old\n"));

        let gaps = "palier call --json --agent ci-pipeline bash command=true; palier call --agent security-auditor list_dir || true";
        let without = job(&engine, &[&landlock(world, "SCMP_ACT_ERRNO")], &format!("{work}; {gaps}"));
        assert!(without.starts_with(expected), "{without}");
        assert_has(&without, r#""gaps":["undo"]"#);
        assert_has(without.lines().last().unwrap(), "Landlock");
    });
}

#[test]
#[ignore = "make e2e"]
fn a_container_that_is_not_disposable_is_refused() {
    as_user(|world| {
        let engine = RealEngine::busybox(world);
        let attempt = "palier run --agent ci-pipeline -- touch ran || true; test ! -e ran";
        assert_has(&job(&engine, &[], &format!("mkdir -p /run; touch /run/.toolboxenv; {attempt}")), "a toolbox");
        let home = world.outside.join("home/ci");
        fs::create_dir_all(&home).unwrap();
        assert_has(&job(&engine, &[&format!("--volume={}:/home/ci", home.display())], attempt), "a real home");
    });
}
