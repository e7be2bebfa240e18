//! The finer points of decisions: where one rule ends, and what is said about it.

use std::path::Path;

use palier_policy::{Access, BashCall, Config, Container, Decision, Hosts, Limits, Origin, Rights, Scope, Tool};

use crate::Verdict::{Allow, Ask, Deny};
use crate::commands::{expect, with_rules};
use crate::{bash, child, file, operators, parse, parsed, resolve, verdict, warns};

fn allow(rule: &str) -> Decision {
    Decision::Allow { rule: rule.to_owned() }
}

fn hosts(patterns: &str) -> Hosts {
    Hosts::parse(patterns.split_whitespace()).unwrap()
}

fn prefix(words: &str) -> Scope {
    Scope::Prefix(words.split(' ').map(str::to_owned).collect())
}

fn yolo(more: &str) -> Rights {
    let mut config = Config::default();
    config.containers.insert("default".to_owned(), Container::default());
    resolve(&parse(Origin::Operator, &format!("safety = 'yolo'\n{more}")), &config, None).unwrap()
}

#[test]
fn a_line_is_parsed_exactly_when_a_list_or_a_grant_could_change_the_decision() {
    for list in ["allowlist", "denylist", "sensitive_patterns", "[palier]\nask_before"] {
        assert!(with_rules(&format!("{list} = ['ls']")).needs_script(&[]), "{list}");
    }
    let (plain, granted) = (with_rules("permission = 'ask'"), [prefix("ls")]);
    assert!(plain.needs_script(&granted));
    assert!(!plain.needs_script(&[]) && !plain.needs_script(&[Scope::Tool(Tool::Bash)]));
    assert!(!with_rules("[palier]\nremember = false").needs_script(&granted));
    assert!(!operators("[tools.bash]\ndenylist = ['rm']").needs_script(&[]));

    let contained = yolo("[palier]\nask_before = ['git push']");
    assert!(!contained.needs_script(&granted));
    let helper = child(&contained, "safety = 'destructive'\n[tools.bash]\ndenylist = ['rm']");
    assert!(helper.needs_script(&[]));
    assert_eq!(verdict(helper.decide_bash(BashCall { command: "rm a", ..BashCall::default() }, &[])), Deny);
}

#[test]
fn unlisted_commands_are_allowed_only_by_a_yes_to_all() {
    assert!(with_rules("permission = 'always'\ndenylist = ['rm']").allows_unlisted_commands());
    assert!(!with_rules("allowlist = ['ls']").allows_unlisted_commands());
}

#[test]
fn never_with_an_allowlist_allows_what_is_listed() {
    let rights = with_rules("permission = 'never'\nallowlist = ['ls', 'git log']");
    expect(&rights, Allow, &["ls", "git log | ls"]);
    expect(&rights, Deny, &["git", "ls; make"]);
}

#[test]
fn a_line_too_costly_to_compare_with_the_whole_deny_list_is_asked_about() {
    let entries = Vec::from_iter((0..1000).map(|number| format!("'tool-{number}'"))).join(",");
    let rights = with_rules(&format!("permission = 'always'\ndenylist = [{entries}]"));
    assert_eq!([bash(&rights, "make"), bash(&rights, "tool-999")], [Allow, Deny]);
    let costly = format!("{}/make", "d".repeat(120_000));
    assert_eq!([bash(&rights, &costly), bash(&rights, &format!("tool-0; {costly}"))], [Ask, Deny]);

    // Arguments cost nothing under an entry for another program.
    let long = format!("make {}", "a".repeat(120_000));
    let entries = entries.replace("tool-", "make tool-");
    let for_make = with_rules(&format!("permission = 'always'\ndenylist = [{entries}]"));
    assert_eq!([bash(&rights, &long), bash(&for_make, &long)], [Allow, Ask]);
}

#[test]
fn an_allowlist_entry_that_can_allow_nothing_gets_a_warning() {
    let warned = ["ls", "ls*"].map(|entry| warns(&with_rules(&format!("allowlist = ['{entry}']")), "allows nothing"));
    assert_eq!(warned, [false, true]);
}

#[test]
fn an_entry_that_restricts_ends_where_its_form_says() {
    let rights = with_rules(
        "permission = 'always'\ndenylist = ['git push*', 'chmod -Rf', 'npm cache clean', 'kill --signal']\n\
         denylist_standalone = ['python']",
    );
    expect(&rights, Deny, &["git push", "/usr/bin/git push x", "/bin/python"]);
    #[rustfmt::skip]
    expect(&rights, Ask, &[
        "git $verb", "git pushed$x", "ls | xargs git", "chmod -fR x", "chmod $x", "kill --signal=9 1", "npm -g cache clean",
        "npm --prefix x cache clean", "npm cache $x",
    ]);
    #[rustfmt::skip]
    expect(&rights, Allow, &[
        "git", "git log $x", "ls | xargs git log", "chmod -R x", "chmod --Rf x", "kill 1", "npm cache", "npm cache ls",
        "npm run cache clean", "npm -g x y cache clean", "node", "python -V",
    ]);
}

#[test]
fn ask_before_finds_fragments_and_options() {
    let rights = with_rules("permission = 'always'\n[palier]\nask_before = ['| sh', 'rm -rf', 'git push']");
    expect(&rights, Ask, &["cat x |sh", "rm -f -r x", "git -C . push"]);
    expect(&rights, Allow, &["cat x", "rm -r x", "git --no-pager stash push"]);
    let cargo = with_rules("permission = 'always'\n[palier]\nask_before = ['cargo publish']");
    expect(&cargo, Ask, &["cargo --color always publish", "cargo +nightly publish"]);
    expect(&cargo, Allow, &["cargo --color=always run publish", "cargo +nightly run publish"]);
    assert!(rights.singles_out(parsed("git push")) && !rights.singles_out(parsed("git log")));
}

#[test]
fn two_allowances_name_each_rule_once() {
    assert_eq!([allow("a").and(allow("a")), allow("a").and(allow("b"))], [allow("a"), allow("a; b")]);
    let exact = Scope::Command { command: "make secret".to_owned(), stdin: None };
    let decide = |line, scope| with_rules("").decide_bash(parsed(line), &[scope]);
    assert_eq!(decide("make secret", exact), allow("session grant: this exact command"));
    assert_eq!(decide("ls -l", prefix("ls")), allow("session grant: commands that start with `ls`"));
}

#[test]
fn a_denial_quotes_its_entry() {
    let denial = with_rules("denylist = ['git push']").decide_bash(parsed("git push"), &[]);
    assert!(matches!(denial, Decision::Deny { message } if message.contains("denylist \"git push\" (agent.toml:3)")));
}

#[test]
fn a_sensitive_file_is_asked_about_by_its_own_tool() {
    let rights = operators(
        "safety = 'destructive'\n[tools.read_file]\nsensitive_patterns = ['*.csv']\n\
         [tools.write_file]\nsensitive_patterns = ['*.lock']",
    );
    assert_eq!([file(&rights, Tool::ReadFile, "a.csv"), file(&rights, Tool::MovePath, "a.lock")], [Ask, Ask]);
}

#[test]
fn a_read_only_workspace_does_not_freeze_reading_or_a_grant_outside() {
    let rights = operators("auto_approve = true\n[palier]\nworkspace = 'read-only'\nwrite = ['/out']");
    assert_eq!([file(&rights, Tool::ReadFile, "a"), file(&rights, Tool::WriteFile, "/out/a")], [Allow, Allow]);
    assert_eq!(file(&rights, Tool::WriteFile, "a"), Deny);
}

#[test]
fn a_set_of_hosts_covers_only_what_it_allows() {
    for (wide, narrow) in [("*", "a.test"), ("a.test b.test", "a.test:443"), ("*.a.test", "x.a.test"), ("a.test", "")] {
        assert!(hosts(wide).covers(&hosts(narrow)) && !hosts(narrow).covers(&hosts(wide)), "{wide}");
    }
    assert_eq!(["*", "a.test", ""].map(|set| hosts(set).is_open()), [true, false, false]);
    assert_eq!(["*", "a.test", ""].map(|set| hosts(set).is_empty()), [false, false, true]);
    assert_eq!(hosts("a.test").union(&hosts("*")), hosts("* a.test"));
    assert_eq!(hosts("a.test b.test").union(&hosts("b.test")), hosts("a.test b.test"));
    assert_eq!(hosts("fd00::1"), hosts("[fd00::1]"));
    for set in ["a.test:80", "a.test a.test:22", "go:80 go:443"] {
        assert_eq!(Hosts::parse(hosts(set).patterns()).unwrap(), hosts(set));
    }
}

#[test]
fn special_ranges_and_embedded_addresses_are_not_public() {
    let is_public = |address: &str| palier_policy::is_public(address.parse().unwrap());
    for address in ["192.0.0.8", "198.19.0.1", "2001:0:1::1", "64:ff9b::c0a8:101", "2002:c000:8::"] {
        assert!(!is_public(address), "{address}");
    }
    assert!(is_public("2002:cb00:7101::") && is_public("64:ff9b::c000:201"));
}

#[test]
fn an_access_needs_a_grant_of_its_own_kind_and_place() {
    let socket = |path: &str| Access::Socket(path.into());
    let pairs = [
        (Access::Write("/data".into()), Access::Read("/data/a".into()), Access::Write("/other".into())),
        (Access::Host(hosts("*.a.test")), Access::Host(hosts("x.a.test")), Access::Host(hosts("b.test"))),
        (socket("/run/a"), socket("/run/a"), socket("/run/a/b")),
    ];
    let always = "safety = 'destructive'\n[tools.bash]\npermission = 'always'";
    for (granted, covered, other) in pairs {
        let decide = |rights: &Rights, scopes: &[Scope]| {
            let call = |access| BashCall { access: Some(access), ..parsed("ls") };
            [&covered, &other].map(|access| verdict(rights.decide_bash(call(access), scopes)))
        };
        assert_eq!(decide(&operators(always), &[]), [Ask, Ask]);
        assert_eq!(decide(&operators(always), &[Scope::Access(granted.clone())]), [Allow, Ask]);
        let mut profile = parse(Origin::Operator, always);
        profile.added.accesses.push(granted);
        assert_eq!(decide(&resolve(&profile, &Config::default(), None).unwrap(), &[]), [Allow, Ask]);
    }
}

#[test]
fn a_person_is_told_what_a_grant_covers() {
    let shown = ["*", "a.test"].map(|set| Scope::Access(Access::Host(hosts(set))).to_string());
    assert_eq!(shown, ["the whole network", "connecting to a.test"]);
}

#[test]
fn kept_variables_are_offered_only_where_they_stand_in_the_way() {
    let hash = blake3::hash(b"PATH=.");
    let call = BashCall { variables: Some(hash), ..parsed("ls") };
    let listed = with_rules("allowlist = ['ls']");
    assert_eq!(listed.propose_bash(call, &[]), [Scope::Variables(hash)]);
    assert_eq!(verdict(listed.decide_bash(call, &[Scope::Variables(hash)])), Allow);
    assert_eq!(with_rules("permission = 'always'").propose_bash(call, &[]), []);
}

#[test]
fn a_subagent_writes_only_where_its_parent_does() {
    let writes = |parent: &str, own: &str| {
        let rights = child(&operators(&format!("[palier]\n{parent}")), &format!("[palier]\n{own}"));
        Vec::from_iter(rights.grants.write.into_iter().map(|dir| dir.value))
    };
    let (builder, build) = ("workspace = 'read-only'\nwrite = ['build', '/out']", Path::new("/projects/app/build"));
    assert_eq!(writes(builder, ""), [build]);
    assert_eq!(writes("", builder), [build]);
    assert_eq!(writes(builder, "workspace = 'read-only'\nwrite = ['src']"), [""; 0].map(Path::new));
    assert_eq!(writes("write = ['build']", ""), [""; 0].map(Path::new));
    assert_eq!(writes("write = ['/a', '/b']", "write = ['/a/x', '/b', '/c']"), ["/a/x", "/b"].map(Path::new));
}

#[test]
fn variables_pass_only_with_their_own_grant_and_are_never_printed() {
    let rights = operators("[palier]\nsockets = ['/run/other.sock']\nenv = ['HOME']\nenv_from = { 'a' = ['KEY'] }");
    assert_eq!(Vec::from_iter(rights.grants.env.keys()), ["HOME"]);
    let printed = format!("{:?}", rights.grants);
    assert!(printed.contains("HOME") && !printed.contains("/users/me"), "{printed}");
    assert_eq!(child(&rights, "[palier]\nenv_from = { 'b' = ['KEY'] }").grants.env_from, []);
}

#[test]
fn a_profile_cannot_raise_the_limits_of_its_container() {
    let declared = Limits { max_memory: Some(1 << 30), max_processes: Some(100), ..Limits::default() };
    let rights = yolo("[palier]\nmax_memory = '8G'\nmax_processes = 10");
    assert_eq!(rights.limits_within(declared), Limits { max_processes: Some(10), ..declared });
}

#[test]
fn a_missing_tool_is_refused_for_its_real_reason() {
    let said = |profile, tool| match operators(profile).decide_tool(tool) {
        Decision::Deny { message } => message,
        other => panic!("{other:?}"),
    };
    let read_only = "disabled_tools = ['grep']\n[palier]\nworkspace = 'read-only'";
    for (profile, tool, reason) in [
        ("safety = 'safe'", Tool::WriteFile, "safe agents cannot change files"),
        ("safety = 'safe'", Tool::Bash, "safe agents cannot run commands"),
        ("", Tool::DeletePath, "neutral agents cannot delete"),
        ("", Tool::MovePath, "neutral agents cannot move or rename"),
        ("", Tool::ReportAmbiguity, "Only a subagent"),
        (read_only, Tool::WriteFile, "its workspace is read-only"),
        (read_only, Tool::Grep, "does not have grep"),
        ("disabled_tools = ['write_file']", Tool::WriteFile, "does not have write_file"),
    ] {
        assert!(said(profile, tool).contains(reason), "{}", said(profile, tool));
    }
}
