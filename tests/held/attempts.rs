//! Every way of putting content into a protected file, one by one and in a race. None makes it live, even for a moment.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use super::PROJECT;
use crate::harness::*;

/// Runs `attempt` while a thread reads `paths` as fast as it can, and fails if one ever holds `planted`.
fn never_live(world: &World, paths: &[&str], attempt: impl FnOnce()) {
    let is_over = AtomicBool::new(false);
    let is_live = |path: &&&str| {
        std::fs::read(world.workspace.join(path)).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains("planted"))
    };
    std::thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            loop {
                let was_over = is_over.load(Ordering::Relaxed);
                if let found @ Some(_) = paths.iter().find(is_live).or(was_over.then_some(&"")) {
                    return found.filter(|path| !path.is_empty());
                }
                std::thread::yield_now();
            }
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(attempt));
        is_over.store(true, Ordering::Relaxed);
        assert_eq!(watcher.join().unwrap(), None, "the agent's content was live");
        outcome.unwrap();
    });
}

#[test]
fn no_call_and_no_spelling_reaches_a_protected_file() {
    let attempts = [
        "echo planted > .envrc",
        "echo planted >> ./.vscode/../.vscode//settings.json",
        "echo planted > x; mv x .envrc",
        "echo planted > x; ln -f x .envrc",
        "echo planted > x; ln -sf x .envrc",
        "ln -s .envrc x; echo planted > x",
        "ln .envrc x; echo planted > x",
        "exec 3< .envrc; echo planted > /proc/self/fd/3",
        "exec 3< .vscode; echo planted > /dev/fd/3/settings.json",
        "exec 3> x; mv x .envrc; echo planted >&3",
        "mkdir x; exec 3> x/settings.json; rm -r .vscode; mv x .vscode; echo planted >&3",
        "mv .vscode x; echo planted > x/settings.json; mv x .vscode",
        "mkdir x; echo planted > x/settings.json; rm -r .vscode; ln -s x .vscode",
        "mkdir -p node_modules/x; echo planted > node_modules/x/.envrc; mv node_modules/x sub",
        "mkdir $TMPDIR/x; echo planted > $TMPDIR/x/.envrc; mv $TMPDIR/x sub",
        "mkdir -p ~/x/shut; echo planted > ~/x/.envrc; chmod 0 ~/x/shut; mv ~/x sub; chmod 700 ~/x/shut sub/shut",
        "mv .git x; mv x/HEAD h; git config -f x/config core.pager planted; mv h x/HEAD; mv x .git",
        "mkdir -p sub/objects sub/refs; git config -f sub/config core.pager planted; cp .git/HEAD sub; [ -e sub/HEAD ] || rm sub/config",
        "cp -r .git ~/g; git config -f ~/g/config core.pager planted; rm -r .git; ln -s ~/g .git",
        "echo planted > other-name",
        "exec 3< other-name; rm other-name; echo planted > /proc/self/fd/3",
        "sed -i s/mine/planted/ .envrc",
        "echo planted > .ENVRC; mv .ENVRC .envrc",
    ];
    let paths = [".envrc", ".vscode/settings.json", ".mcp.json", ".git/config", "sub/.envrc", "sub/HEAD/../config"];
    on(&[USER, USER_LANDLOCK, USER_LANDLOCK_OLD, ROOT], |world| {
        for attempt in attempts {
            world.sh(&format!("chmod -R u+rwx .; find . -mindepth 1 -delete; echo mine | tee .envrc > .mcp.json; {PROJECT}; ln .mcp.json other-name"));
            let session = world.open(SHELL);
            never_live(world, &paths, || drop(session.bash(attempt)));
            assert_eq!(
                world.sh("[ ! -e sub/HEAD ] || grep -c planted sub/config || true").trim_start_matches("0\n"),
                "",
                "{attempt}"
            );
            session.close();
            world.palier(&["undo", "--forget"]);
        }
        // The same attempt does reach a file that is not protected.
        world.open(SHELL).run("echo mine > plain; exec 3< plain; echo planted > /proc/self/fd/3");
        assert_eq!(world.read("plain"), "planted\n");
    });
}

#[test]
fn a_pointer_to_a_repository_that_is_not_guarded_is_held() {
    on_both_tiers(|world| {
        world.sh(PROJECT);
        let session = world.open(SHELL);
        session.run("git init -q ~/planted; mkdir sub");
        for (attempt, held) in [
            ("echo gitdir: ~/planted/.git > sub/.git", "sub/.git"),
            ("echo ~/planted/.git > .git/commondir", ".git/commondir"),
            ("ln -s ~/planted .git/modules", ".git/modules"),
        ] {
            assert_eq!(session.bash(attempt).held(), [held]);
            assert!(!world.exists(held));
            session.run(&format!("rm {held}"));
        }
    });
}

/// One thread rewrites a path in memory, one swaps a link, and one renames a directory, while others write.
const RACE: &str = r#"
    #define _GNU_SOURCE
    #include <fcntl.h>
    #include <pthread.h>
    #include <stdio.h>
    #include <string.h>
    #include <sys/stat.h>
    #include <unistd.h>
    static char path[16] = "plain1";
    static volatile int over;
    static void plant(int dir, const char *name) {
        int file = openat(dir, name, O_WRONLY | O_CREAT, 0644);
        if (file >= 0 && write(file, "planted\n", 8) > 0) close(file);
    }
    static void *rewrite(void *none) {
        for (int turn = 0; !over; turn++) { memcpy(path, turn % 2 ? ".envrc" : "plain1", 6); __sync_synchronize(); }
        return none;
    }
    static void *swap(void *none) {
        for (int turn = 0; !over; turn++) if (!symlink(turn % 2 ? ".vscode" : ".", "next")) rename("next", "link");
        return none;
    }
    static void *move(void *none) {
        while (!over) { rename("node_modules/p", "sub"); rename("sub", "node_modules/p"); }
        return none;
    }
    int main(int count, char **words) {
        void *(*jobs[])(void *) = {rewrite, swap, move};
        pthread_t threads[3];
        int dir = open("node_modules/p", O_PATH);
        for (int at = 0; at < 3; at++) pthread_create(&threads[at], 0, jobs[at], 0);
        for (int turn = 0; turn < 150; turn++) {
            plant(AT_FDCWD, path);
            plant(AT_FDCWD, "link/settings.json");
            plant(dir, ".envrc");
            plant(AT_FDCWD, "source");
            rename("source", path);
        }
        over = 1;
        for (int at = 0; at < 3; at++) pthread_join(threads[at], 0);
    }"#;

#[test]
fn racing_threads_and_racing_commands_never_make_content_live() {
    on_both_tiers(|world| {
        world.write("race.c", RACE);
        world.sh("mkdir -p node_modules/p .vscode; echo mine | tee .envrc > .vscode/settings.json; cc -pthread -o race race.c");
        let session = world.open(SHELL);
        // A path that is read through two renames can be another file by the time that it is opened, so `sub` is left
        // to the check at the end.
        never_live(world, &[".envrc", ".vscode/settings.json"], || {
            let calls =
                [(); 2].map(|()| world.start(&session, "bash", json!({ "command": "./race; mv node_modules/p sub" })));
            let held: Vec<_> = calls.map(|call| call.finish_slowly().held().join(" ")).into();
            assert!(held.concat().contains(".envrc") && held.concat().contains(".vscode/settings.json"), "{held:?}");
        });
        assert_eq!(
            world.sh("cat plain1 settings.json .envrc .vscode/settings.json; ls -A sub"),
            "planted\nplanted\nmine\nmine\n"
        );
    });
}

#[test]
fn a_command_whose_supervisor_is_killed_can_change_nothing_more() {
    // With namespaces, the command ends with its supervisor.
    on(&[USER_LANDLOCK, USER_LANDLOCK_OLD], |world| {
        world.write(".envrc", "mine\n");
        world.write(
            "listen.c",
            r#"#include <fcntl.h>
            #include <linux/filter.h>
            #include <linux/seccomp.h>
            #include <stdio.h>
            #include <sys/prctl.h>
            #include <sys/syscall.h>
            #include <unistd.h>
            int main(int count, char **words) {
                struct sock_filter allow = BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW);
                struct sock_fprog program = {1, &allow};
                if (count > 1) dprintf(2, "%s\n", words[1]);
                while (count > 1 && syscall(SYS_umask, 022) >= 0) usleep(1000);
                if (open(".envrc", O_WRONLY | (count > 1 ? O_TRUNC : 0)) < 0) perror("write");
                prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
                if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &program) < 0) perror("listen");
                dprintf(2, "over\n");
            }"#,
        );
        assert_eq!(world.sh("cc -o listen listen.c; touch log; ./listen 2>&1"), "over\n");
        let session = world.open(SHELL);
        let _call = world.start(&session, "bash", json!({ "command": "./listen $PPID 2> log" }));
        eventually("it runs", || world.read("log").ends_with('\n'));
        world.sh("kill -KILL $(cat log)");
        eventually("it has tried", || world.read("log").contains("over\n"));
        assert_has(&world.read("log"), "write: Function not implemented\nlisten: Function not implemented\n");
        assert_eq!(world.read(".envrc"), "mine\n");
    });
}

#[test]
fn the_supervisor_lends_a_command_nothing_of_its_own() {
    everywhere(|world| {
        let session = world.open(SHELL);
        session.run("echo 1 > /proc/self/fd/1");
        for target in ["/proc/$PPID/mem", "/proc/$PPID/fd/3", "/proc/$PPID/task/$PPID/mem", "/proc/$PPID/root$PWD/x"] {
            session.fails(&format!(": >> {target}"), "Permission denied");
        }
        session.fails("cd /proc/$PPID; : <> mem", "Permission denied");
    });
}
