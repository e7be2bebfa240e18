use palier_policy::{Level, MAX_FILE_BYTES, Origin, Profile, Tool};

use crate::{Verdict, file, operators, refusal, warns};

macro_rules! wild {
    ($name:literal) => {
        include_str!(concat!("wild/", $name, ".toml"))
    };
}

#[test]
fn wild_files_that_would_give_more_than_meant_are_refused() {
    for (text, start, cause) in [
        (wild!("misspelt"), "agent.toml:2:", "Did you mean `safety`"),
        (wild!("unknown-level"), "agent.toml:2:", r#""safe", "neutral", "destructive", "yolo""#),
    ] {
        let error = refusal(text);
        assert!(error.starts_with(start) && error.contains(cause), "{error}");
    }
}

#[test]
fn wild_files_that_vibe_loads_are_loaded_with_a_warning() {
    let flat = operators(wild!("flat-allowlist"));
    assert!(flat.tools.names() == ["read_file", "grep"] && warns(&flat, "write enabled_tools at the top"));
    let nested = operators(wild!("nested"));
    assert_eq!((nested.level, nested.tools.names()), (Level::Safe, vec!["read_file"]));
    assert!(warns(&nested, "belong at the top"));
    let table = operators("system_prompt = 'a'\n[instructions]\nrole = 'b'\nsteps = ['c', 'd']\nturns = 3");
    assert!(table.system_prompt == "a\n\nb\n\nc\n\nd" && warns(&table, "agent.toml:2: the text in [instructions]"));
    assert_eq!(operators("[tools]\nallowlist = []").tools.names(), [""; 0]);
    assert_eq!(operators("[tools]\nallowlist = ['grep', 'ls']\ndenylist = ['ls']").tools.names(), ["grep"]);
}

#[test]
fn a_misplaced_key_gives_no_more_than_either_reading() {
    let settings = [
        "",
        "safety = 'safe'",
        "safety = 'destructive'",
        "safety = 'smart'",
        "auto_approve = true",
        "auto_approve = false",
        "enabled_tools = ['grep', 'write_file']",
        "enabled_tools = ['read_file', 'write_file', 'bash']",
        "enabled_tools = []",
        "disabled_tools = ['write_file']",
    ];
    let key = |setting: &'static str| setting.split(' ').next();
    for (top, nested) in settings.iter().flat_map(|top| settings.map(|nested| (*top, nested))) {
        let vibes = operators(top);
        let authors = operators(&format!("{nested}\n{}", if key(top) == key(nested) { "" } else { top }));
        for text in [format!("{top}\n[agent]\nname = 'a'\n{nested}"), format!("agent = {{ {nested} }}\n{top}")] {
            let taken = operators(&text);
            assert_eq!(taken.level, vibes.level.min(authors.level), "{text}");
            assert_eq!(taken.tools, vibes.tools.filter(|tool| authors.tools.contains(tool)), "{text}");
            let writes = |rights| file(rights, Tool::WriteFile, "a");
            assert_eq!(writes(&taken), writes(&vibes).min(writes(&authors)), "{text}");
        }
    }
}

#[test]
fn a_bash_table_with_no_effect_is_warned_of() {
    const TABLE: &str = "[tools.bash]\nallowlist = ['ls']";
    for (text, cause) in [
        (TABLE.to_owned(), "agent.toml:1: [tools.bash] has no effect: a neutral agent has no bash"),
        (format!("safety = 'destructive'\nenabled_tools = ['grep']\n{TABLE}"), "enabled_tools does not name bash"),
        (format!("safety = 'destructive'\ndisabled_tools = ['bash']\n{TABLE}"), "disabled_tools takes bash away"),
        ("safety = 'destructive'\n[tools.bash]\ndefault_timeout = 5".to_owned(), "no permission and no list"),
    ] {
        assert!(warns(&operators(&text), cause), "{text}");
    }
    for text in [&format!("safety = 'destructive'\n{TABLE}"), "[tools.bash]\npermission = 'never'"] {
        assert_eq!(operators(text).warnings, [""; 0]);
    }
}

#[test]
fn a_file_with_no_safety_is_neutral_and_foreign_tools_are_no_error() {
    let rights = operators(wild!("no-safety"));
    assert_eq!((rights.level, rights.tools.names()), (Level::Neutral, vec!["read_file", "grep", "edit_file"]));
    assert!(rights.warnings.len() == 1 && warns(&rights, "excludes bash"), "{:?}", rights.warnings);
}

#[test]
fn an_old_name_disables_the_tool() {
    let tools = operators(wild!("old-names")).tools;
    assert!(!tools.contains(Tool::EditFile) && tools.contains(Tool::WriteFile));
}

#[test]
fn never_with_an_allowlist_means_only_these() {
    let rights = operators(wild!("prose-only"));
    for tool in [Tool::WriteFile, Tool::EditFile] {
        assert_eq!(file(&rights, tool, "docs/a.md"), Verdict::Allow);
        assert_eq!(file(&rights, tool, "src/a.rs"), Verdict::Deny);
    }
}

#[test]
fn safe_with_bash_is_told_how_to_get_a_read_only_shell() {
    let rights = operators(wild!("safe-with-bash"));
    assert_eq!(rights.tools.names(), ["read_file", "grep", "report_ambiguity"]);
    assert!(warns(&rights, "excludes edit_file, bash") && warns(&rights, "workspace = \"read-only\""));
}

#[test]
fn encodings_line_endings_case_and_spaces_change_nothing() {
    let text = "safety = \" Safe \"\r\nenabled_tools = [\" GREP \"]\r\nsystem_prompt = \"\"\"é\r\nb\"\"\"\r\n";
    let marked = format!("\u{feff}{text}");
    let little: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big: Vec<u8> = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
    for bytes in [text.as_bytes(), marked.as_bytes(), &little, &big] {
        let profile = Profile::parse("a", Origin::Operator, None, bytes).unwrap();
        let rights = crate::resolve(&profile, &Default::default(), None).unwrap();
        assert_eq!((rights.level, rights.tools.names(), &*rights.system_prompt), (Level::Safe, vec!["grep"], "é\nb"));
    }
}

#[test]
fn vibes_own_settings_load() {
    let keys = include_str!("vibe-settings.txt").split_whitespace();
    let text: String = keys.map(|key| format!("{key} = 1\n")).collect();
    assert!(text.lines().count() > 80);
    assert_eq!(operators(&text).warnings, [""; 0]);
    let servers = "disabled_tools = ['task', 'todo', 'skill', 'web_*', 'bash_*', 'git_bash', 'lsp']\n\
                   [[mcp_servers]]\nname = 'x'\ndisabled_tools = ['y']\n\
                   [tools.web_fetch]\npermission = 'never'\n[tools.bash]\ndefault_timeout = 5";
    assert_eq!(operators(servers).tools, operators("").tools);
}

#[test]
fn a_restriction_that_cannot_be_understood_refuses_the_file() {
    for (text, cause) in [
        ("Safety = 'safe'", "`safety`"),
        ("enabledTools = ['grep']", "`enabled_tools`"),
        ("allowed_tools = ['grep']", "`enabled_tools`"),
        ("disable_tools = ['bash']", "`disabled_tools`"),
        ("safety = 1", "must be one of"),
        ("agent_type = 'sub'", "must be one of"),
        ("auto_approve = 'false'", "true or false"),
        ("enabled_tools = 'grep'", "list of strings"),
        ("enabled_tools = ['']", "empty"),
        ("tools = ['grep']", "enabled_tools"),
        ("disabled_tools = ['wirte_file']", "\"write_file\""),
        ("disabled_tools = ['wirte_*']", "\"write_file\""),
        ("disabled_tools = ['shell']", "\"bash\""),
        ("disabled_tools = ['bash, grep']", "\"bash\""),
        ("disabled_tools = ['re:(']", "regular expression"),
        ("disabled_tools = ['[a']", "glob"),
        ("workspace = 'read-only'", "[palier]"),
        ("denylist = ['rm']", "[tools.bash]"),
        ("[bash]\npermission = 'never'", "[tools.bash]"),
        ("[tools.bsah]\npermission = 'never'", "[tools.bash]"),
        ("[tools.'*']\npermission = 'never'", "no pattern"),
        ("[tools.bash]\npermision = 'never'", "`permission`"),
        ("[tools.bash]\nblacklist = ['rm']", "`denylist`"),
        ("[tools.bash]\npermission = 'no'", "must be one of"),
        ("[tools.bash]\nsafety = 'safe'", "at the top"),
        ("[agent]\nsaftey = 'safe'", "`safety`"),
        ("[agent]\nsafety = 'high'", "must be one of"),
        ("[agent.tools.bash]\npermission = 'never'", "Take `agent.` out"),
        ("[instructions]\ncontent = 'a'\nsafety = 'safe'", "at the top"),
        ("[tools]\nbash = false", "enabled_tools"),
        ("[tools]\ndenylist = ['shell']", "\"bash\""),
        ("[[models]]\nsafety = 'safe'", "at the top"),
        ("[tools.read]\ndenylist = ['[']", "glob"),
        ("[paleir]\nremember = false", "`palier`"),
        ("[palier]\nsecret = ['a']", "`secrets`"),
        ("[palier]\nsecrets = ['!.env']", "only add"),
        ("[palier]\nhosts = ['https://example.com']", "a host such as"),
        ("[palier]\nmax_memory = 'lots'", "a size"),
        ("[palier]\nmax_processes = -1", "whole number"),
    ] {
        let error = refusal(text);
        assert!(error.contains(cause), "{text}: {error}");
    }
}

#[test]
fn tool_patterns_are_globs_or_full_matches() {
    let tools = |list| operators(&format!("safety = 'destructive'\n{list}")).tools.names();
    assert_eq!(tools("enabled_tools = ['*_FILE']"), ["read_file", "write_file", "edit_file"]);
    assert_eq!(tools("enabled_tools = ['re:GREP|ls|file']"), ["grep", "list_dir"]);
    assert_eq!(tools("enabled_tools = ['bash']"), ["bash", "job_output", "job_input", "job_stop"]);
    assert_eq!(tools("enabled_tools = ['search_*', 'job_stop']"), [""; 0]);
    assert_eq!(tools("enabled_tools = []").len(), 14);
    assert_eq!(tools("base_disabled = ['re:.*_.*']\n[tools.bash]\npermission = 'never'"), ["grep"]);
}

#[test]
fn settings_with_no_exact_counterpart_load_with_a_warning() {
    let rights = operators("safety = 'smart'\nenabled_tools = ['gerp']");
    assert_eq!(rights.level, Level::Neutral);
    assert!(warns(&rights, "smart") && warns(&rights, "Did you mean \"grep\""));
}

#[test]
fn hostile_text_is_refused_without_being_repeated() {
    let error = refusal("# comment\nTOKEN=hunter2\n");
    assert!(error.starts_with("agent.toml:2:") && !error.contains("hunter2"), "{error}");
    assert!(!refusal("safety = \"\\u001b[2J\"").contains('\u{1b}'));
    assert!(refusal(&"#".repeat(MAX_FILE_BYTES + 1)).contains("256 KiB"));
    assert!(refusal(&format!("a = {}", "[".repeat(100_000))).contains("not valid TOML"));
    assert!(refusal(&format!("{}safety = 1", "a.".repeat(100_000))).contains("not valid TOML"));
}
