//! mise's settings, without which its shims do not know which version to run.

use std::env::join_paths;
use std::fs;

use toml::Value;

use super::{clean, is_listed, parse_toml, seed};
use crate::survey::Survey;

/// `[env]` and `[tasks]` are not among them.
const TABLES: &str = "tools alias tool_alias settings";
const SETTINGS: &str = "experimental idiomatic_version_file_enable_tools legacy_version_file disable_tools";

/// What mise looks for in each directory above the workspace. It stops at one that it cannot read.
const CONFIGS: [&str; 7] =
    ["mise.toml", "mise.local.toml", "mise", ".mise.toml", ".mise", ".config/mise.toml", ".config/mise"];

pub(super) fn copy(survey: &mut Survey<'_>) {
    if !survey.plan.env.contains_key("MISE_DATA_DIR") {
        return;
    }
    let usual = survey.locate("MISE_CONFIG_DIR", "$CONFIG/mise").join("config.toml");
    let mut config = parse_toml(survey, &survey.path_var("MISE_GLOBAL_CONFIG_FILE").unwrap_or(usual));
    config.retain(|key, _| is_listed(TABLES, key));
    if let Some(Value::Table(settings)) = config.get_mut("settings") {
        settings.retain(|key, _| is_listed(SETTINGS, key));
    }
    config.iter_mut().for_each(|(_, value)| clean(value, ""));
    seed(survey, ".config/mise/config.toml", config.to_string());

    // mise keeps a link to each directory whose config the user has trusted.
    let top = survey.input.checkout.unwrap_or(survey.input.workspace);
    let links = survey.resolve(&survey.locate("MISE_STATE_DIR", "$STATE/mise").join("trusted-configs"));
    let links = links.into_iter().flat_map(fs::read_dir).flatten().flatten();
    let trusted = links.filter_map(|link| fs::read_link(link.path()).ok()).filter(|dir| dir.starts_with(top));
    let above = top.ancestors().skip(1).flat_map(|dir| CONFIGS.map(|name| dir.join(name)));
    let unreadable = above.filter(|path| path.exists() && !top.starts_with(path));
    for (name, paths) in
        [("MISE_TRUSTED_CONFIG_PATHS", join_paths(trusted)), ("MISE_IGNORED_CONFIG_PATHS", join_paths(unreadable))]
    {
        if let Some(paths) = paths.ok().filter(|paths| !paths.is_empty()) {
            survey.set(name, paths);
        }
    }
}
