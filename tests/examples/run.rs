//! Runs one example in a world of its own.

use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use palier_api::v1::watch_prompts_response::Kind as Change;
use palier_api::v1::{self, Verdict, prompt};
use tempfile::TempDir;
use tokio_stream::StreamExt;

use super::markdown::{Example, Language, Plan};
use crate::harness::World;

const SECONDS: &str = "180";

/// What examples need of the checkout and of the installed tools, where an ordinary user can reach it.
pub struct Installation(TempDir);

impl Installation {
    pub fn new(checkout: &Path, tools: &Path) -> Self {
        let installation = Self(tempfile::Builder::new().prefix("palier-examples-").tempdir_in("/tmp").unwrap());
        fs::set_permissions(installation.0.path(), fs::Permissions::from_mode(0o755)).unwrap();
        fs::create_dir(installation.path("bin")).unwrap();
        for (source, name) in [
            (tools.join("python-client"), "venv"),
            (tools.join("clients/node_modules"), "node_modules"),
            (tools.join("clients/bin/grpcurl"), "bin/grpcurl"),
            (env!("CARGO_BIN_EXE_palier").into(), "bin/palier"),
            (checkout.join("clients/python/src"), "python"),
            (checkout.join("clients/python/tests"), "tests"),
            (checkout.join("proto"), "proto"),
        ] {
            let source = source.canonicalize().unwrap_or_else(|error| panic!("{}: {error}", source.display()));
            // Hard links, where the file system allows them.
            let copy =
                |flags| Command::new("cp").arg(flags).arg(&source).arg(installation.path(name)).output().unwrap();
            assert!(copy("-alT").status.success() || copy("-aT").status.success(), "cannot copy {name}");
        }
        installation
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, world: &World) -> Command {
        let mut command = world.command("timeout");
        let path = format!("{}:{}", self.path("bin").display(), world.env["PATH"]);
        command.arg(SECONDS).env("PATH", path).env("PROTO", self.path("proto"));
        command
    }

    /// Runs a command of `given` or `then`.
    fn step(&self, world: &World, script: &str) -> Result<(), String> {
        let output = self.command(world).args(["bash", "-eo", "pipefail", "-c", script]).output().unwrap();
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        if output.status.success() { Ok(()) } else { Err(format!("`{script}` failed:\n{said}")) }
    }

    /// Says what went wrong, unless the example did as its plan says.
    pub fn run(&self, world: &World, example: &Example, plan: &Plan) -> Result<(), String> {
        world.write("notes.txt", "Fix teh total.\n");
        world.write("config.ini", "password = example\n");
        let sample = self.path("tests/sample");
        world.sh(&format!("cp {}/*.py . && git init -q && git add . && git commit -qm Start", sample.display()));
        symlink(self.path("node_modules"), world.root.join("node_modules")).unwrap();
        if plan.approve {
            approve_all(world);
        }
        plan.given.iter().try_for_each(|script| self.step(world, script))?;

        let (code, shown) = prepare(example, plan)?;
        let mut command = self.command(world);
        match example.language {
            Language::Shell | Language::Console => command.args(["bash", "-eo", "pipefail", "-c", &code]),
            Language::Python => {
                let python = self.path("venv/bin/python");
                command.env("PYTHONPATH", self.path("python"));
                command.arg(&python).arg(self.path("tests/scripted_model.py")).arg(&python).args(["-c", &code])
            }
            Language::TypeScript => {
                command.env("TMPDIR", &world.outside);
                command.arg(self.path("node_modules/.bin/tsx")).arg(world.write(world.root.join("example.mts"), code))
            }
        };
        let (input, log) = (world.write(world.root.join("input"), &plan.input), world.root.join("output"));
        let output = File::create(&log).unwrap();
        command.stdin(File::open(input).unwrap()).stdout(output.try_clone().unwrap()).stderr(output);
        let status = command.status().unwrap();

        let output = String::from_utf8_lossy(&fs::read(log).unwrap()).into_owned();
        if status.code() != Some(plan.exits) {
            return Err(format!("it ended with {status}:\n{output}"));
        }
        for expected in [&plan.prints, &shown] {
            expected.iter().try_fold(output.as_str(), |rest, part| match rest.split_once(part) {
                Some((_, after)) => Ok(after),
                None => Err(format!("it did not print {part:?} in its turn:\n{output}")),
            })?;
        }
        plan.then.iter().try_for_each(|script| self.step(world, script))
    }
}

/// The code to run, and the pieces of output that the block itself shows.
fn prepare(example: &Example, plan: &Plan) -> Result<(String, Vec<String>), String> {
    let mut code = example.code.clone();
    for (old, new) in &plan.replace {
        if !code.contains(old) {
            return Err(format!("there is no {old:?} to replace"));
        }
        code = code.replace(old, new);
    }
    let (mut lines, mut shown) = (Vec::<&str>::new(), Vec::new());
    for line in code.lines() {
        if example.language != Language::Console || lines.last().is_some_and(|last| last.ends_with('\\')) {
            lines.push(line);
        } else if let Some(command) = line.strip_prefix("$ ") {
            lines.push(command);
        } else {
            shown.extend(line.split('…').map(|piece| piece.trim().to_owned()));
        }
    }
    for start in &plan.skip {
        let before = lines.len();
        lines.retain(|line| !line.starts_with(start));
        if lines.len() == before {
            return Err(format!("no line starts with {start:?}"));
        }
    }
    Ok((lines.join("\n") + "\n", shown))
}

/// Attaches an approver that says yes to each call, and takes each question's default, until the world ends.
fn approve_all(world: &World) {
    let mut operator = world.client().operator;
    let mut changes = world.block_on(operator.watch_prompts(v1::WatchPromptsRequest::default())).unwrap().into_inner();
    assert!(matches!(world.block_on(changes.message()).unwrap().unwrap().kind, Some(Change::Attached(_))));
    world.runtime.spawn(async move {
        while let Some(Ok(change)) = changes.next().await {
            let Some(Change::Prompt(asked)) = change.kind else { continue };
            let choices = match asked.kind {
                Some(prompt::Kind::Questions(asked)) => {
                    vec![v1::Choice { options: vec![0], other: None }; asked.questions.len()]
                }
                _ => Vec::new(),
            };
            let (prompt_id, verdict) = (asked.id, Verdict::Once.into());
            let answer = v1::AnswerPromptRequest { prompt_id, verdict, choices, ..Default::default() };
            // If this fails the call has been withdrawn, or the example times out.
            let _ = operator.answer_prompt(answer).await;
        }
    });
}
