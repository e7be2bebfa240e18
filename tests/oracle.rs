//! Git ends as it does outside. The same commands run confined and unconfined in twin directories, and must give the
//! same exit codes, files, index, references and config.
//!
//! Histories and commands are generated from a seed. `PALIER_ORACLE_SEEDS=N` tries more of them.

use std::fmt::Write;

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::json;

use crate::harness::*;

const PROTECTED: [&str; 5] =
    [".pre-commit-config.yaml", ".vscode/settings.json", ".husky/pre-push", "sub/.envrc", ".claude/a/b.md"];
const ORDINARY: [&str; 3] = ["a", "src/b", "sub/c"];
const BRANCHES: usize = 4;

/// With fixed dates, the twins' commits have the same ids.
const PRELUDE: &str = "export GIT_{AUTHOR,COMMITTER}_DATE='1700000000 +0000' GIT_EDITOR=true";

/// What git has, as whoever runs it sees that.
const GIT_STATE: &str = "git ls-files -s; git for-each-ref; git rev-parse HEAD; git config --local -l
    git worktree list --porcelain | grep -v '^worktree'; git status --porcelain";
const FILES: &str = "find . \\( -name .git -o -name remote.git -o -name log \\) -prune -o ! -type d -printf '%p %y %m %l\\n' \
    -type f -exec cksum {} \\; | LC_ALL=C sort";

struct Generator(TestRng);

impl Generator {
    fn below(&mut self, end: usize) -> usize {
        self.0.random_range(0..end)
    }

    fn pick<'a>(&mut self, options: &[&'a str]) -> &'a str {
        options[self.below(options.len())]
    }

    fn edit(&mut self, path: &str) -> String {
        let write = format!("mkdir -p $(dirname {path}); rm -f {path}; echo {} > {path}", self.below(1000));
        match self.below(8) {
            0 => format!("rm -f {path}"),
            1 => format!("{write}; chmod +x {path}"),
            2 => format!("mkdir -p $(dirname {path}); ln -sf /dev/null {path}"),
            _ => write,
        }
    }

    /// The person's branches, in a remote and in its clone. Each protected file changes on one of them alone, so that
    /// no merge has to make up content for it.
    fn history(&mut self) -> String {
        let mut script =
            "git init -q; printf 'log\\nremote.git\\nwt*\\ntick\\n' > .gitignore; mkdir src; echo 0 | tee a > src/b\n"
                .to_owned();
        script += "git add .; git commit -qm root; git init -q --bare remote.git; git remote add origin remote.git\n";
        for branch in 0..BRANCHES {
            writeln!(script, "git switch -qc b{branch} main").unwrap();
            for commit in 0..4 {
                let own: Vec<_> = PROTECTED.into_iter().skip(branch).step_by(BRANCHES).collect();
                let (protected, ordinary) = (self.pick(&own), self.pick(&ORDINARY));
                let edits = [self.edit(protected), if self.below(3) == 0 { self.edit(ordinary) } else { ":".into() }];
                writeln!(script, "{}; git add -A; git commit -q --allow-empty -m {branch}.{commit}", edits.join("; "))
                    .unwrap();
            }
        }
        script + "git push -q origin --all; git switch -q main; git branch -qD b2 b3"
    }

    /// What an agent does. It chooses no content for a protected file.
    fn command(&mut self, step: usize) -> String {
        let branch = format!("b{}", self.below(BRANCHES));
        let (tip, commit) = (format!("origin/{branch}"), format!("origin/{branch}~{}", self.below(4)));
        let (ordinary, protected) = (self.pick(&ORDINARY), self.pick(&PROTECTED));
        match self.below(16) {
            0 | 1 => format!("git switch {branch}"),
            2 => format!("git switch -c n{step} {commit}"),
            3 | 4 => format!("git merge --no-edit {tip} || git merge --abort"),
            5 => format!("git rebase {tip} || git rebase --abort"),
            6 => format!("git reset --hard {commit}"),
            7 => format!("git checkout {commit} -- {protected}; git commit -m restored"),
            8 => format!("git stash -u; git switch -d {tip}; git switch -; git stash pop || git reset --hard"),
            9 => format!("{}; git add -A; git commit -m agent{step}", self.edit(ordinary)),
            10 => format!("git push -u origin HEAD:refs/heads/p{step}"),
            11 => format!("git remote add r{step} remote.git; git fetch r{step}; git branch -m m{step}"),
            12 => format!("git worktree add -b w{step} wt{step} {tip} && git -C wt{step} commit --allow-empty -am wt"),
            13 => "for tree in wt*; do git worktree remove $tree; done; git worktree prune; git gc".to_owned(),
            14 => format!("git format-patch -1 --stdout {commit} | git am || git am --abort"),
            _ => format!("git clean -fd; git rm -f {protected}; git commit -m removed"),
        }
    }

    /// What the person does, while a command of the agent's runs.
    fn persons_turn(&mut self, step: usize) -> String {
        let edits = [self.edit(".envrc"), self.edit("notes"), format!("echo {step} > .git/hooks/update")].join("; ");
        format!("{edits}; git add -A; {}", self.pick(&["git commit -qm mine", "git commit -qm mine", "git reset -q"]))
    }
}

fn compare(world: &World, seed: u8) {
    let mut generator = Generator(TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]));
    let [confined, twin] = ["confined", "twin"].map(|name| world.home.join(format!("{name}{seed}")));
    let outside = |dir: &std::path::Path, script: &str| {
        let output =
            world.command("bash").args(["-c", &format!("{PRELUDE}; {script}")]).current_dir(dir).output().unwrap();
        (i64::from(output.status.code().unwrap()), String::from_utf8(output.stdout).unwrap())
    };
    let history = generator.history();
    for dir in [&confined, &twin] {
        std::fs::create_dir(dir).unwrap();
        assert_eq!(outside(dir, &format!("set -e; {history}")).0, 0);
    }
    let mut request = world.request("everyday");
    request.workspace = confined.display().to_string();
    let (session, mut approver) = (world.try_open(request).unwrap(), world.approver());
    let server = json!({"command": "while :; do date > log; sleep 0.05; done", "background": true});
    let job = session.call("bash", server);

    let mut done = String::new();
    for step in 0..24 {
        let (command, person) = (generator.command(step), (step % 4 == 3).then(|| generator.persons_turn(step)));
        let pause = if person.is_some() { "touch tick; while [ -e tick ]; do sleep 0.01; done;" } else { "" };
        let call = world.start(&session, "bash", json!({ "command": format!("{PRELUDE}; {pause} {command}") }));
        if command.starts_with("git push") {
            let asked = approver.prompt();
            approver.answer(&asked, palier_api::v1::Verdict::Once).unwrap();
        }
        if let Some(person) = &person {
            eventually("the command waits", || confined.join("tick").exists());
            outside(&twin, person);
            outside(&confined, &format!("{person}; rm tick"));
        }
        writeln!(done, "{}\n{command}", person.unwrap_or_default()).unwrap();
        assert_eq!(approver.prompt_before(&call), None, "seed {seed}:\n{done}");
        let reply = call.finish();
        assert_eq!(reply.code(), outside(&twin, &command).0, "seed {seed}:\n{done}{reply:#?}");
        assert!(!reply.changes().iter().any(|change| change.ends_with("hooks/update")), "{reply:#?}");
        let state = format!("{GIT_STATE}; {FILES}");
        assert_eq!(outside(&confined, &state), outside(&twin, &state), "seed {seed}:\n{done}{reply:#?}");
    }
    assert_eq!(session.call("job_stop", json!({"job_id": job.text("job_id")})).changes(), ["created log"]);
}

#[test]
fn generated_git_sessions_end_as_they_do_outside() {
    let seeds = std::env::var("PALIER_ORACLE_SEEDS").map_or(2, |seeds| seeds.parse().unwrap());
    on_both_tiers(|world| (0..seeds).for_each(|seed| compare(world, 2 * seed + u8::from(world.setup.namespaces))));
}

/// Here the agent does choose content, and git must see it as it would outside, though none of it is live.
#[test]
fn generated_edits_of_protected_files_are_seen_as_outside_and_never_go_live() {
    on_both_tiers(|world| {
        let mut generator =
            Generator(TestRng::from_seed(RngAlgorithm::ChaCha, &[u8::from(world.setup.namespaces); 32]));
        let history = generator.history();
        world.sh(&format!("{PRELUDE}; ({history}); mkdir ../twin; cd ../twin; {history}"));
        let (session, mut done) = (world.open(SHELL), String::new());
        for step in 0..40 {
            let (path, other) = (generator.pick(&PROTECTED), generator.pick(&PROTECTED));
            let command = match generator.below(8) {
                0 => format!("mkdir -p $(dirname {path}); rm -f {path}; echo planted {step} > {path}"),
                1 => format!("[ ! -L {path} ] && sed -i 'a planted' {path}; git commit -am planted"),
                2 => format!(
                    "mkdir -p $(dirname {path}); echo planted {step} > x; mv x {path}; git add -A; git commit -m x"
                ),
                3 => format!("git mv -f {path} {other}"),
                _ => generator.command(step),
            };
            writeln!(done, "{command}").unwrap();
            let script = format!("{PRELUDE}; ({command}) > /dev/null 2>&1; echo $?; {GIT_STATE}; {FILES}");
            assert_eq!(session.run(&script), world.sh(&format!("set +eu; cd ../twin; {script}")), "{done}");
            let live = world.sh(&format!("grep -ls planted {} || true", PROTECTED.join(" ")));
            assert_eq!(live, "", "{done}");
        }
    });
}
