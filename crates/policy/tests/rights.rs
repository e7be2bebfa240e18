use std::path::Path;

use palier_policy::{Access, Config, Container, Decision, Level, Limits, Origin, Scope, Tool};

use crate::Verdict::{Allow, Ask, Deny};
use crate::{bash, child, file, operators, parse, parsed, resolve, untrusted, verdict, warns};

const GENEROUS: &str = "safety = 'destructive'\nauto_approve = true\n\
    [tools.bash]\nallowlist = ['ls']\ndenylist = ['rm']\n\
    [palier]\nread = ['~/data', '$UNSET/']\nwrite = ['../out']\nhosts = ['pypi']\nsockets = ['ssh-agent']\n\
    env = ['AWS_*']\nenv_from = { '.env' = ['URL', 'KEY'] }\nsecrets = ['*.db']\n\
    max_memory = '8G'\nmax_processes = 10\nmax_options = 9";

const DEFAULTS: Limits =
    Limits { max_memory: Some(1 << 30), max_processes: Some(100), max_cpu_seconds: None, max_tmp: None };

#[test]
fn the_operators_grants_are_expanded() {
    let rights = operators(GENEROUS);
    let grants = &rights.grants;
    assert_eq!(grants.read.len(), 1);
    assert_eq!(grants.line(&Access::Read("/users/me/data/x".into())), Some(7));
    assert!(grants.covers(&Access::Write("/projects/out".into())));
    assert!(grants.covers(&Access::Socket("/run/agent.sock".into())));
    assert_eq!(Vec::from_iter(grants.env.keys()), ["AWS_KEY", "AWS_REGION", "SSH_AUTH_SOCK"]);
    assert_eq!(grants.env_from[0].file, Path::new("/projects/app/.env"));
    assert_eq!((rights.limits(DEFAULTS).max_memory, rights.max_options), (Some(8 << 30), 9));
    assert!(warns(&rights, "$UNSET is not set") && warns(&rights, "covers only writes and edits"));
}

#[test]
fn an_untrusted_file_can_only_restrict() {
    let rights = untrusted(GENEROUS);
    assert!(rights.grants.is_empty() && warns(&rights, "palier profile trust"));
    assert_eq!([file(&rights, Tool::WriteFile, "a"), bash(&rights, "ls"), bash(&rights, "rm a")], [Ask, Ask, Deny]);
    assert_eq!(rights.limits(DEFAULTS), Limits { max_processes: Some(10), ..DEFAULTS });
    assert_eq!((rights.secrets, rights.max_options), (vec!["*.db".to_owned()], 5));
    let only_prose = untrusted(include_str!("wild/prose-only.toml"));
    assert_eq!(["a.md", "a.rs"].map(|path| file(&only_prose, Tool::WriteFile, path)), [Ask, Deny]);
}

#[test]
fn yolo_is_refused_with_the_reason_unless_it_is_capped() {
    let profile = parse(Origin::Operator, "safety = 'yolo'\nauto_approve = true");
    let mut config = Config::default();
    assert!(resolve(&profile, &config, None).unwrap_err().to_string().contains("[containers.default]"));
    config.containers.insert("ci".to_owned(), Container::default());
    assert!(resolve(&profile, &config, None).unwrap_err().to_string().contains("[containers.default]"));
    let choosing = parse(
        Origin::Operator,
        "safety = 'yolo'\n[tools.bash]\ndenylist = ['rm']\n[palier]\ncontainer = 'ci'\nhosts = ['*']",
    );
    let yolo = resolve(&choosing, &config, None).unwrap();
    assert!(yolo.container.is_some() && yolo.grants.is_empty() && warns(&yolo, "[tools.bash] is ignored"));
    assert_eq!([bash(&yolo, "rm a"), file(&yolo, Tool::DeletePath, "/usr")], [Allow, Allow]);
    let helper = child(&yolo, "safety = 'destructive'\n[tools.bash]\ndenylist = ['rm']");
    assert_eq!((&helper.container, ["ls", "rm a"].map(|line| bash(&helper, line))), (&yolo.container, [Allow, Deny]));
    config.max_safety = Level::Destructive;
    let capped = resolve(&profile, &config, None).unwrap();
    assert!(capped.level == Level::Destructive && warns(&capped, "max_safety") && bash(&capped, "ls") == Ask);
    assert_eq!(untrusted("safety = 'yolo'").level, Level::Destructive);
}

#[test]
fn a_refusal_says_what_would_allow_the_call_or_what_to_do_instead() {
    let rights = operators("disabled_tools = ['ask_user_question']");
    for (tool, advice) in [(Tool::DeletePath, "safety = \"destructive\""), (Tool::AskUserQuestion, "most cautious")] {
        assert!(matches!(rights.decide_tool(tool), Decision::Deny { message } if message.contains(advice)));
    }
}

#[test]
fn a_read_only_shell_runs_unasked_only_while_it_can_change_nothing() {
    let text = "safety = 'destructive'\n[palier]\nworkspace = 'read-only'\n";
    let rights = operators(text);
    assert!(rights.tools.iter().all(|tool| !tool.changes_files()));
    assert_eq!(bash(&rights, "git log"), Allow);
    let granted = [Scope::Access(Access::Write("/data".into()))];
    assert_eq!(verdict(rights.decide_bash(parsed("git log"), &granted)), Ask);
    assert_eq!(bash(&untrusted(text), "git log"), Ask);
    for more in ["hosts = ['npm']", "read = ['/data']", "[tools.bash]\npermission = 'ask'"] {
        assert_eq!(bash(&operators(&format!("{text}{more}")), "git log"), Ask, "{more}");
    }
    let builder = operators(&format!("{text}write = ['build']"));
    assert_eq!(["build/a", "src/a"].map(|path| file(&builder, Tool::WriteFile, path)), [Ask, Deny]);
}

#[test]
fn without_remember_nothing_is_offered_or_honoured() {
    let rights = operators("safety = 'destructive'\n[palier]\nremember = false");
    assert_eq!((rights.propose_tool(Tool::WriteFile), rights.propose_bash(parsed("ls"), &[])), (vec![], vec![]));
    let scopes = operators("").propose_tool(Tool::WriteFile);
    assert_eq!(verdict(operators("").decide_file(Tool::WriteFile, Path::new("a"), &scopes)), Allow);
    assert_eq!(verdict(rights.decide_file(Tool::WriteFile, Path::new("a"), &scopes)), Ask);
}

#[test]
fn a_subagent_has_its_parents_approvals_and_the_grants_that_both_have() {
    let rights = child(
        &operators(GENEROUS),
        "safety = 'yolo'\n[tools.bash]\npermission = 'always'\n[tools.edit]\npermission = 'ask'\n\
         [palier]\nread = ['~']\nhosts = ['*']\nenv = ['AWS_REGION']\nenv_from = { '.env' = ['URL', 'OTHER'] }",
    );
    assert!(rights.tools.contains(Tool::ReportAmbiguity) && !rights.tools.contains(Tool::AskUserQuestion));
    assert_eq!(["ls", "make", "rm a"].map(|line| bash(&rights, line)), [Allow, Ask, Deny]);
    assert_eq!([Tool::WriteFile, Tool::EditFile].map(|tool| file(&rights, tool, "a")), [Allow, Ask]);
    let grants = &rights.grants;
    assert_eq!(Vec::from_iter(grants.read.iter().map(|dir| &dir.value)), [Path::new("/users/me/data")]);
    assert_eq!(grants.hosts.to_string(), "files.pythonhosted.org, pypi.org");
    assert_eq!(Vec::from_iter(grants.env.keys()), ["AWS_REGION"]);
    assert_eq!(grants.env_from[0].names, ["URL"]);
    assert!(grants.write.is_empty() && grants.sockets.is_empty());
    assert_eq!(rights.secrets, ["*.db"]);
}
