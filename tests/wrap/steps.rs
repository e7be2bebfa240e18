//! A wrapped program's changes, in steps.

use super::Wrapped;
use crate::harness::*;

/// Waits until so many steps have ended. The one that is under way has no log of claims until it changes something.
fn wait_for_steps(world: &World, count: usize) {
    eventually("the step has ended", || world.dirs.state.join("claims").read_dir().unwrap().count() == 0);
    let sets = world.changes("diff --list");
    assert_eq!(sets.as_array().unwrap().iter().filter(|set| set["tool"] == "bash").count(), count, "{sets:#}");
}

#[test]
fn steps_are_undone_one_by_one_and_the_persons_edits_stay() {
    on_both_tiers(|world| {
        world.sh("git init -q; echo 1 > a; echo 1 > mine; git add .; git commit -qm first");
        let agent = Wrapped::start(world, &[]);
        agent.run("echo 2 > a; echo b > b");
        wait_for_steps(world, 1);
        // The agent then builds on what the person has saved while it was idle.
        world.sh("echo person > mine; echo person > new");
        let between = world.picture();
        agent.run("echo agent >> mine; rm a; git add -A; git commit -qm second");
        wait_for_steps(world, 2);
        agent.run("mkdir .vscode; echo '{}' > .vscode/tasks.json; echo c > c");
        let said = agent.exit();
        for part in ["deleted   a", "created   c", "Recorded in 3 steps", "Held for your approval: .vscode/tasks.json"]
        {
            assert_has(&said, part);
        }
        assert!(!said.contains("new\n") && !world.exists(".vscode/tasks.json"), "{said}");

        world.replays("undo");
        assert_eq!(world.sh("ls; cat mine"), "b\nmine\nnew\nperson\nagent\n");
        world.replays("undo");
        world.assert_is(&between);
        world.replays("undo");
        assert_eq!(world.sh("git fsck 2>&1; ls; cat a mine"), "a\nmine\nnew\n1\nperson\n");
    });
}

#[test]
fn a_step_can_be_undone_while_the_program_runs_on() {
    on_both_tiers(|world| {
        world.write("a", "1\n");
        let agent = Wrapped::start(world, &[]);
        agent.run("echo wrong > a");
        wait_for_steps(world, 1);
        world.replays("undo");
        assert_eq!(agent.run("cat a; echo right > a"), "1\n");
        agent.exit();
        world.replays("undo");
        assert_eq!(world.read("a"), "1\n");
    });
}

#[test]
fn a_file_that_stays_open_across_steps_is_undone_with_them() {
    on_both_tiers(|world| {
        let ran = world.palier(&[
            "wrap",
            "--",
            "sh",
            "-c",
            "exec 3> log; for n in 1 2; do echo $n >&3; echo > $n; sleep 1.5; done; echo 3 >&3",
        ]);
        let said = String::from_utf8_lossy(&ran.stderr).into_owned();
        assert_eq!(world.read("log"), "1\n2\n3\n");
        world.replays(&format!("undo {}", said.split("`palier undo ").nth(1).unwrap().split('`').next().unwrap()));
        assert_eq!(world.sh("ls"), "");
    });
}
