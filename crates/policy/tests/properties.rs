use palier_policy::{Access, Config, Level, Limits, Origin, Profile, Tool, WorkspaceMode};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;

use crate::{Verdict, WORKSPACE, bash, file, operators, parse, resolve};

fn profile() -> impl Strategy<Value = Profile> {
    let some = |entries: &'static [&'static str]| subsequence(entries, 0..=2);
    let tools = || some(&["*", "re:.*", "bash", "edit", "*_path", "job_*", "ask_user_question", "grep"]);
    let permission = || select(&["", "permission = 'always'", "permission = 'ask'", "permission = 'never'"][..]);
    let paths = || some(&["/data", "/data/a", "build", ".", "/projects"]);
    let top = (select(&Level::ALL[..]), any::<bool>(), tools(), tools()).prop_map(|(level, auto, on, off)| {
        format!(
            "safety = '{level}'\nauto_approve = {auto}\nenabled_tools = {on:?}\ndisabled_tools = {:?}\n",
            &off[off.len().min(1)..]
        )
    });
    let table = |tool, entries| {
        (permission(), some(entries), some(entries)).prop_map(move |(permission, allow, deny)| {
            format!("[tools.{tool}]\n{permission}\nallowlist = {allow:?}\ndenylist = {deny:?}\n")
        })
    };
    let hosts = some(&["*", "*.a.test", "x.a.test", "b.test:22"]);
    let palier = (paths(), paths(), hosts, select(&["read-only", "read-write"][..]), 1..200u64).prop_map(
        |(read, write, hosts, mode, max)| {
            format!(
                "[palier]\nread = {read:?}\nwrite = {write:?}\nhosts = {hosts:?}\n\
                 workspace = '{mode}'\nmax_processes = {max}"
            )
        },
    );
    let tables = (table("bash", &["ls", "git", "git log"]), table("write_file", &["*.md", "build/*", "*.rs"]));
    (select(&[Origin::Operator, Origin::Untrusted][..]), top, tables, palier)
        .prop_map(|(origin, top, (bash, write), palier)| parse(origin, &format!("{top}{bash}{write}{palier}")))
}

fn shell_noise() -> impl Strategy<Value = String> {
    #[rustfmt::skip]
    const PIECES: &[&str] = &[
        " ", " ", "a", "b", ";", "&&", "|", "\n", "'", "\"", "\\", "#", "$", "`", "(", ")", "{", "}", "=", "==", "=~",
        "[", "]", "!", "-", "2>&1", "é", "\t", "\\\n",
    ];
    prop::collection::vec(select(PIECES), 0..7).prop_map(|pieces| format!("a {}b", pieces.concat()))
}

/// A commit whose message is a here-document, with noise in it and around it.
fn noisy_commit() -> impl Strategy<Value = String> {
    #[rustfmt::skip]
    const PIECES: &[&str] = &[
        "\n", "\n", " ", "\t", "b", "E", "E\n", ")", ")\"", "'", "\"", "\\", "`b`", "$(b)", "#", "; b",
        " && b", " | b", "é",
    ];
    let noise = |most| prop::collection::vec(select(PIECES), 0..=most).prop_map(|pieces| pieces.concat());
    let opening = select(&["<<'E'", "<<\"E\"", "<<E", "<<-'E'", "<<\\E"][..]);
    (any::<bool>(), opening, noise(1), noise(6), noise(1)).prop_map(|(substituted, opening, beside, body, after)| {
        match substituted {
            true => format!("git commit -m \"$(cat {opening}{beside}\n{body}\nE\n)\"{after}"),
            false => format!("git commit -F - {opening}{beside}\n{body}\nE\n{after}"),
        }
    })
}

/// The commands that bash would look for if it ran `line`, other than those that it has as functions.
fn other_commands(functions: &str, line: &str) -> String {
    let script =
        format!("exec 3>&1; PATH=/dev/null; {functions}; command_not_found_handle() {{ echo \"$1\" >&3; }}\n{line}");
    String::from_utf8_lossy(&std::process::Command::new("bash").args(["-c", &script]).output().unwrap().stdout).into()
}

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn no_profile_yields_a_tool_above_its_level(profile in profile(), max_safety in select(&Level::ALL[..3])) {
        let rights = resolve(&profile, &Config { max_safety, ..Config::default() }, None).unwrap();
        prop_assert!(rights.tools.iter().all(|tool| tool.level() <= profile.level.min(max_safety)));
        if profile.origin == Origin::Untrusted {
            prop_assert!(rights.grants.is_empty());
            prop_assert!(bash(&rights, "ls").max(file(&rights, Tool::WriteFile, "a.md")) < Verdict::Allow);
        }
    }

    #[test]
    fn a_child_never_exceeds_its_parent(parent in profile(), child in profile()) {
        let config = Config { max_safety: Level::Destructive, ..Config::default() };
        let parent = resolve(&parent, &config, None).unwrap();
        let child = resolve(&child, &config, Some(&parent)).unwrap();
        prop_assert!(child.level <= parent.level && child.workspace_mode <= parent.workspace_mode);
        prop_assert!(child.tools.iter().all(|tool| parent.tools.contains(tool) || tool == Tool::ReportAmbiguity));
        prop_assert!(parent.grants.hosts.covers(&child.grants.hosts));
        let defaults = Limits { max_processes: Some(100), ..Limits::default() };
        prop_assert!(child.limits(defaults).max_processes <= parent.limits(defaults).max_processes);
        for dir in &child.grants.read {
            prop_assert!(parent.grants.covers(&Access::Read(dir.value.clone())));
        }
        for dir in &child.grants.write {
            let in_workspace = parent.workspace_mode == WorkspaceMode::ReadWrite && dir.value.starts_with(WORKSPACE);
            prop_assert!(in_workspace || parent.grants.covers(&Access::Write(dir.value.clone())));
        }
        for line in ["ls", "git log", "git push", "ls; git log", "ls > a", "$x"] {
            prop_assert!(bash(&child, line) <= bash(&parent, line), "{line}");
        }
        for path in ["a.md", "a.rs", "build/a", "/data/a"] {
            for tool in [Tool::WriteFile, Tool::MovePath] {
                prop_assert!(file(&child, tool, path) <= file(&parent, tool, path), "{tool} {path}");
            }
        }
    }
}

proptest! {
    #![proptest_config(seeded(1500))]

    /// Bash itself is the judge. With an empty `PATH`, every command but `a` ends up in the handler.
    #[test]
    fn a_line_allowed_by_a_rule_for_one_command_runs_no_other(line in shell_noise()) {
        let rights = operators("safety = 'destructive'\n[tools.bash]\nallowlist = ['a']");
        if bash(&rights, &line) == Verdict::Allow {
            prop_assert_eq!(other_commands("a() { :; }", &line), "");
        }
    }

    #[test]
    fn nothing_runs_from_the_message_of_an_allowed_commit(line in noisy_commit()) {
        let rights = operators("safety = 'destructive'\n[tools.bash]\nallowlist = ['git commit']");
        if bash(&rights, &line) == Verdict::Allow {
            prop_assert_eq!(other_commands("git() { :; }; cat() { :; }", &line), "");
        }
    }
}
