use std::path::Path;

use palier_policy::{Config, Context, Decision, FileRules, Origin, Rights, Scope, Tool};

use crate::Verdict::{Allow, Ask, Deny};
use crate::{file, operators, parse, verdict};

#[test]
fn who_is_asked_follows_the_level_and_an_explicit_ask_is_honoured() {
    let rights = operators("safety = 'destructive'\nauto_approve = true\n[tools.edit]\npermission = 'ask'");
    let tools = [Tool::ReadFile, Tool::WriteFile, Tool::EditFile, Tool::DeletePath];
    assert_eq!(tools.map(|tool| file(&rights, tool, "a")), [Allow, Allow, Ask, Ask]);
    assert_eq!(tools.map(|tool| file(&operators(""), tool, "a")), [Allow, Ask, Ask, Deny]);
    assert_eq!(file(&operators("[tools.read]\npermission = 'ask'"), Tool::ReadFile, "a"), Ask);
    assert_eq!(file(&operators("auto_approve = false\nbypass_tool_permissions = true"), Tool::WriteFile, "a"), Ask);
}

#[test]
fn a_deny_rule_is_read_widely_and_beats_every_yes() {
    let rights = operators(
        "[tools.write_file]\npermission = 'always'\nallowlist = ['*']\ndenylist = ['*.lock', 'vendor', '~/notes/*']",
    );
    let decide = |path| verdict(rights.decide_file(Tool::WriteFile, Path::new(path), &[Scope::Tool(Tool::WriteFile)]));
    for path in ["a/b.lock", "a\nb.lock", "vendor/x", "a/vendor/x", "src/../vendor/x", "/users/me/notes/a"] {
        assert_eq!(decide(path), Deny, "{path}");
    }
    assert_eq!(decide("vendored/x"), Allow);
}

#[test]
fn an_allow_rule_is_read_narrowly_and_cited() {
    let rights = operators("[tools.write_file]\nallowlist = ['docs/*']\nsensitive_patterns = ['*/index.md']");
    let rule = "[tools.write_file] allowlist \"docs/*\" (agent.toml:2)".to_owned();
    assert_eq!(rights.decide_file(Tool::WriteFile, Path::new("docs/a.md"), &[]), Decision::Allow { rule });
    for path in ["src/docs/a.md", "docs/../a.md", "docs/index.md"] {
        assert_eq!(file(&rights, Tool::WriteFile, path), Ask, "{path}");
    }
}

#[test]
fn neither_grep_nor_a_move_gets_around_a_rule_in_the_worker() {
    let rights = operators(
        "safety = 'destructive'\n[tools.read_file]\ndenylist = ['*.key']\nsensitive_patterns = ['*.csv']\n\
         [tools.write_file]\ndenylist = ['*.lock']",
    );
    let sent: FileRules = postcard::from_bytes(&postcard::to_stdvec(rights.file_rules()).unwrap()).unwrap();
    let judge = sent.compile().unwrap();
    let passes = |tool| {
        ["/p/a.txt", "/p/a.key", "/p/a.csv", "/p/a.lock"].map(|p| verdict(judge.decide(tool, Path::new(p))) != Deny)
    };
    assert_eq!(passes(Tool::Grep), [true, false, false, true]);
    assert_eq!(passes(Tool::MovePath), [true, false, false, false]);
    assert_eq!(
        verdict(rights.decide_file(Tool::MovePath, Path::new("a.txt"), &[]).and(rights.decide_file(
            Tool::MovePath,
            Path::new("a.lock"),
            &[]
        ))),
        Deny
    );
}

#[test]
fn a_list_of_the_only_readable_files_still_lets_grep_enter_directories() {
    let rights = operators("[tools.read_file]\npermission = 'never'\nallowlist = ['*.md']");
    assert_eq!(file(&rights, Tool::Grep, "docs"), Allow);
    let judge = rights.file_rules().compile().unwrap();
    assert_eq!(verdict(judge.decide(Tool::Grep, Path::new("/p/a.md"))), Allow);
    assert_eq!(verdict(judge.decide(Tool::Grep, Path::new("/p/a.rs"))), Deny);
}

#[test]
fn a_denial_spelled_through_a_link_matches_the_real_path() {
    let root = tempfile::tempdir().unwrap();
    let (real, link) = (root.path().canonicalize().unwrap().join("real [1]"), root.path().join("link"));
    std::fs::create_dir(&real).unwrap();
    std::os::unix::fs::symlink(&real, &link).unwrap();
    let profile = parse(Origin::Operator, &format!("[tools.read]\ndenylist = ['{}/a/*', 'b']", link.display()));
    let context = Context { config: &Config::default(), workspace: &real, env: &crate::env(), parent: None };
    let rights = Rights::resolve(&profile, context).unwrap();
    assert_eq!(["a/x", "b", "c"].map(|path| file(&rights, Tool::ReadFile, path)), [Deny, Deny, Allow]);
}

#[test]
fn a_denial_with_an_unset_variable_stops_the_session() {
    let profile = parse(Origin::Operator, "[tools.read]\ndenylist = ['$VAULT/*']");
    let error = crate::resolve(&profile, &Config::default(), None).unwrap_err().to_string();
    assert!(error.starts_with("agent.toml:2:") && error.contains("$VAULT is not set"), "{error}");
}
