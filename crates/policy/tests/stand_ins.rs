//! `glob`, `apply_patch`, `job_input` and `bash`'s settings can do other tools' work, and get around none of their rules.

use palier_policy::{Action, Scope};

use super::Verdict::*;
use super::*;

const DESTRUCTIVE: &str = "safety = 'destructive'\n";

fn patch(rights: &Rights, like: Tool, path: &str, scopes: &[Scope]) -> Verdict {
    verdict(rights.decide_file(Action { tool: Tool::ApplyPatch, like }, Path::new(path), scopes))
}

#[test]
fn disabling_a_tool_disables_its_stand_in_unless_that_is_named() {
    let has = |text: &str, tool| operators(&format!("{DESTRUCTIVE}{text}")).tools.contains(tool);
    assert!(has("", Tool::ApplyPatch) && has("", Tool::Glob));
    for text in [
        "disabled_tools = ['write_file']",
        "[tools.search_replace]\npermission = 'never'",
        "enabled_tools = ['edit_file']",
    ] {
        assert!(!has(text, Tool::ApplyPatch), "{text}");
    }
    assert!(!has("disabled_tools = ['ls']", Tool::Glob));
    assert!(has("enabled_tools = ['apply_patch']\ndisabled_tools = ['write_file']", Tool::ApplyPatch));
    assert!(has("enabled_tools = ['bash']", Tool::JobInput) && !has("disabled_tools = ['bash']", Tool::JobInput));
}

#[test]
fn each_part_of_a_patch_is_held_to_the_rules_of_the_tool_that_would_do_it() {
    let rights = operators(&format!(
        "auto_approve = true\n{DESTRUCTIVE}[tools.write_file]\ndenylist = ['a']\n[tools.edit_file]\ndenylist = ['b']\n\
         sensitive_patterns = ['s']\n[tools.delete_path]\ndenylist = ['c']\nallowlist = ['tmp/*']\n\
         [tools.read_file]\ndenylist = ['d']\n[tools.apply_patch]\ndenylist = ['e']\npermission = 'always'"
    ));
    let all = [Scope::Tool(Tool::ApplyPatch)];
    let each = |like| ["a", "b", "c", "d", "e", "s", "x", "tmp/x"].map(|path| patch(&rights, like, path, &all));
    assert_eq!(each(Tool::WriteFile), [Deny, Deny, Allow, Allow, Deny, Allow, Allow, Allow]);
    assert_eq!(each(Tool::EditFile), [Deny, Deny, Allow, Allow, Deny, Ask, Allow, Allow]);
    assert_eq!(each(Tool::DeletePath), [Deny, Deny, Deny, Ask, Deny, Ask, Ask, Allow]);
    assert_eq!(each(Tool::MovePath), [Deny, Deny, Deny, Deny, Deny, Ask, Ask, Ask]);

    let asking = operators(
        "safety = 'neutral'\n[tools.apply_patch]\npermission = 'always'\n[tools.edit_file]\npermission = 'ask'",
    );
    assert_eq!([Tool::WriteFile, Tool::EditFile].map(|like| patch(&asking, like, "x", &[])), [Allow, Ask]);
}

#[test]
fn glob_is_held_to_the_rules_for_listing_and_reading() {
    let rights =
        operators("[tools.ls]\ndenylist = ['a']\nsensitive_patterns = ['s']\n[tools.read_file]\ndenylist = ['b']");
    let judge = rights.file_rules().compile().unwrap();
    let each = ["a/x", "b", "s", "x"].map(|path| verdict(judge.decide(Tool::Glob, &Path::new(WORKSPACE).join(path))));
    assert_eq!(each, [Deny, Deny, Ask, Allow]);
}

#[test]
fn an_allow_rule_is_not_stretched_by_variables_or_keys() {
    let listing = operators(&format!("{DESTRUCTIVE}[tools.bash]\nallowlist = ['git log']"));
    let always = operators(&format!("{DESTRUCTIVE}[tools.bash]\npermission = 'always'"));
    let script = palier_parser::parse("git log");
    let plain = BashCall::new("git log", &script);
    let calls = [
        plain,
        BashCall { variables: Some(blake3::hash(b"GIT_PAGER")), ..plain },
        BashCall { is_typed_into: true, ..plain },
    ];
    assert_eq!(calls.map(|call| verdict(listing.decide_bash(call, &[]))), [Allow, Ask, Ask]);
    assert_eq!(calls.map(|call| verdict(always.decide_bash(call, &[]))), [Allow; 3]);
}

#[test]
fn what_is_typed_into_a_job_needs_a_yes_as_a_command_does() {
    let typed = |tables: &str, text: &str, was_asked, scopes: &[Scope]| {
        let rights = operators(&format!("{DESTRUCTIVE}{tables}"));
        verdict(rights.decide_input(BashCall::new(text, &palier_parser::parse(text)), was_asked, scopes))
    };
    let (always, granted) = ("[tools.bash]\npermission = 'always'\ndenylist = ['rm']\n", [Scope::Tool(Tool::JobInput)]);
    assert_eq!([false, true].map(|was_asked| typed(always, "y\n", was_asked, &[])), [Allow, Ask]);
    assert_eq!(typed("[tools.bash]\npermission = 'always'", "print(6 * 7)\n", false, &[]), Allow);
    assert_eq!(typed(always, "x\x7frm x\n", false, &[]), Ask);
    assert_eq!(typed(always, "$hidden -r x\n", false, &[]), Ask);
    assert_eq!(typed(always, "print(6 * 7)\n", true, &granted), Allow);
    assert_eq!(typed(always, "ls; rm -r x\n", false, &granted), Deny);
    assert_eq!(typed("[tools.bash]\nallowlist = ['less', 'ls']", "ls\n", false, &[]), Ask);
    assert_eq!(typed("[tools.job_input]\npermission = 'always'", "y\n", true, &[]), Allow);
    assert_eq!(typed(&format!("{always}[palier]\nask_before = ['git push']"), "git push\n", false, &granted), Ask);
}

#[test]
fn only_the_operators_profile_publishes_ports() {
    let text = "[palier]\npublish = [3000, 5173]";
    assert_eq!(operators(text).publish, [3000, 5173]);
    assert!(untrusted(text).publish.is_empty() && untrusted(text).warnings[0].contains("palier.publish"));
    for list in ["[0]", "[65536]", "['3000']", "3000"] {
        assert!(refusal(&format!("[palier]\npublish = {list}")).contains("port numbers"), "{list}");
    }
}
