//! Tells a setting that is none of Palier's business from a restriction that was misspelt or misplaced.
//!
//! Vibe has some ninety settings and gains more, so unknown keys must load. But to ignore `saftey = "safe"` is to give
//! the agent more than its author meant.

use super::{GRANTING_KEYS, PALIER_KEYS};
use crate::document::{FileError, Item};
use crate::level::Tool;
use crate::spelling;

/// The top-level keys that can take rights away.
const TOP: &[&str] = &[
    "safety",
    "agent_type",
    "enabled_tools",
    "disabled_tools",
    "auto_approve",
    "bypass_tool_permissions",
    "tools",
    "palier",
];

const TOP_SYNONYMS: &[(&str, &str)] = &[
    ("safety_level", "safety"),
    ("level", "safety"),
    ("max_safety", "safety"),
    ("read_only", "safety"),
    ("allowed_tools", "enabled_tools"),
    ("allow_tools", "enabled_tools"),
    ("tools_enabled", "enabled_tools"),
    ("disallowed_tools", "disabled_tools"),
    ("denied_tools", "disabled_tools"),
    ("deny_tools", "disabled_tools"),
    ("blocked_tools", "disabled_tools"),
    ("excluded_tools", "disabled_tools"),
    ("exclude_tools", "disabled_tools"),
    ("tools_disabled", "disabled_tools"),
    ("subagent", "agent_type"),
];

const RULE: &[&str] = &["permission", "allowlist", "denylist", "denylist_standalone", "sensitive_patterns"];

const RULE_SYNONYMS: &[(&str, &str)] = &[
    ("allow", "allowlist"),
    ("allowed", "allowlist"),
    ("whitelist", "allowlist"),
    ("deny", "denylist"),
    ("denied", "denylist"),
    ("blacklist", "denylist"),
    ("blocklist", "denylist"),
    ("enabled", "permission"),
    ("disabled", "permission"),
];

/// What other agents call Palier's tools.
const TOOL_SYNONYMS: &[(&str, &str)] = &[
    ("shell", "bash"),
    ("sh", "bash"),
    ("terminal", "bash"),
    ("run_command", "bash"),
    ("write", "write_file"),
    ("delete", "delete_path"),
    ("delete_file", "delete_path"),
    ("move", "move_path"),
    ("move_file", "move_path"),
    ("list_directory", "list_dir"),
    ("ask_user", "ask_user_question"),
];

/// Checks a top-level key that Palier does not read.
pub(super) fn check_foreign_key(item: &Item<'_>) -> Result<(), FileError> {
    if let Some(meant) = spelling::meant(item.key, TOP, TOP_SYNONYMS) {
        return Err(near_miss(item, meant));
    }
    if spelling::nearest(item.key, RULE.iter().copied()).is_some() || Tool::from_name(item.key).is_some() {
        return Err(item.error("would be ignored here. A tool's rules belong in a table such as [tools.bash]"));
    }
    check_misplaced_restriction(item)?;
    // Each of Vibe's servers and connectors has tool lists of its own.
    let has_tool_lists = matches!(item.key, "mcp_servers" | "connectors");
    item.children().iter().filter(|child| !(has_tool_lists && child.key.ends_with("_tools"))).try_for_each(check_nested)
}

/// Checks a key of a `[tools.X]` table that Palier does not read.
pub(super) fn check_rule_key(item: &Item<'_>) -> Result<(), FileError> {
    match spelling::meant(item.key, RULE, RULE_SYNONYMS) {
        Some(meant) => Err(near_miss(item, meant)),
        None => check_misplaced_restriction(item).and_then(|()| check_nested(item)),
    }
}

/// Refuses a top-level key inside a table, where TOML puts every key that follows the table's header.
pub(super) fn check_nested(item: &Item<'_>) -> Result<(), FileError> {
    let tool_rules = item.key == "tools" && item.children().iter().any(|child| Tool::from_name(child.key).is_some());
    if tool_rules || (item.key != "tools" && TOP.contains(&item.key)) {
        return Err(item.error("would be ignored here. Such keys belong at the top of the file, before any [table]"));
    }
    item.children().iter().try_for_each(check_nested)
}

fn check_misplaced_restriction(item: &Item<'_>) -> Result<(), FileError> {
    match is_restriction(item.key) {
        true => Err(item.error("would be ignored here. It belongs in the [palier] table")),
        false => Ok(()),
    }
}

/// Whether `key` is one of `[palier]` that takes rights away, and so must not be ignored in another place.
fn is_restriction(key: &str) -> bool {
    PALIER_KEYS.contains(&key) && !GRANTING_KEYS.contains(&key) && !["review", "keep_variables"].contains(&key)
}

fn near_miss(item: &Item<'_>, meant: &str) -> FileError {
    item.error(format!("is not a key, and ignoring it could give more rights than meant. Did you mean `{meant}`?"))
}

/// The tool that `pattern`, which matches none, was probably meant to match.
pub(super) fn tool_meant(pattern: &str) -> Option<&'static str> {
    let names: Vec<_> = Tool::all().flat_map(|tool| tool.names().iter().copied()).collect();
    let stem = pattern.trim_start_matches("re:").trim_matches(['*', '.', '^', '$', '_']).to_ascii_lowercase();
    let meant = if stem.len() == pattern.len() {
        // Several names in one string, such as "bash, write_file".
        let listed = || stem.split([',', ' ', '|', '(']).find_map(Tool::from_name).map(Tool::name);
        spelling::meant(&stem, &names, TOOL_SYNONYMS).or_else(listed)?
    } else {
        // `bash_*` is spelled well and names other tools of Vibe's; `wirte_*` is not.
        let first_word = |name: &'static str| name.split('_').next().unwrap_or(name);
        let near = |word| word != stem && spelling::nearest(&stem, [word]).is_some();
        names.into_iter().find(|name| near(name) || near(first_word(name)))?
    };
    Tool::from_name(meant).map(Tool::name)
}
