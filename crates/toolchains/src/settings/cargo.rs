//! Cargo's configuration.
//!
//! Cargo reads the one in `CARGO_HOME` and the one in each directory above the workspace, and stops if one exists and
//! cannot be read. Without namespaces a file cannot be made not to exist. So those above are exposed as they are, if
//! they hold no credential, and the user's is copied unless it is one of them: read twice, its lists would double.

use std::fs;
use std::path::{Path, PathBuf};

use toml::Table;

use super::{clean, is_listed, parse_toml, seed, sounds_secret, without_credentials};
use crate::survey::{Survey, read_regular};

const TABLES: &str = "alias build cargo-new doc future-incompat-report http net profile registries registry resolver \
    source target term unstable";

/// Keys that name a helper, a proxy or a directory that commands cannot use.
const UNUSABLE: &str = "build-dir credential-provider global-credential-providers proxy rustc-wrapper target-dir";

pub(super) fn copy(survey: &mut Survey<'_>) {
    let mut above = Vec::new();
    for file in survey.input.workspace.ancestors().skip(1).filter_map(|dir| config_in(&dir.join(".cargo"))) {
        // An agent may have written it, so nothing that it names is exposed.
        let Some(bytes) = survey.resolve_alone(&file).and_then(|real| read_regular(&real)) else { continue };
        let text = String::from_utf8_lossy(&bytes);
        let Ok(config) = text.parse::<Table>() else { continue };
        // It parses, but a link that another workspace's agent made could lead to any TOML file.
        let is_cargos = config.keys().all(|key| is_listed(TABLES, key) || is_listed("env install patch paths", key));
        if is_cargos && !holds_credential(&config) && !text_holds_credential(&text) {
            above.extend(survey.expose_alone(&file));
        } else {
            survey.plan.warnings.push(format!(
                "{} may hold a credential, so commands cannot read it, and without user namespaces cargo will stop \
                 at it: move tokens to credentials.toml, or grant the file in [palier] read",
                file.display()
            ));
        }
    }

    let own = config_in(&survey.locate("CARGO_HOME", ".cargo")).and_then(|file| survey.resolve(&file));
    let mut config = own.filter(|own| !above.contains(own)).map(|own| parse_toml(survey, &own)).unwrap_or_default();
    config.retain(|key, _| is_listed(TABLES, key));
    config.iter_mut().for_each(|(_, value)| clean(value, UNUSABLE));
    if let Some(bundle) = config.get("http").and_then(|http| http.get("cainfo")?.as_str()) {
        survey.expose_certificates(Path::new(bundle));
    }
    seed(survey, ".cargo/config.toml", config.to_string());
}

fn config_in(dir: &Path) -> Option<PathBuf> {
    ["config", "config.toml"].into_iter().map(|name| dir.join(name)).find(|file| fs::symlink_metadata(file).is_ok())
}

fn holds_credential(table: &Table) -> bool {
    table.iter().any(|(key, value)| sounds_secret(key) || value.as_table().is_some_and(holds_credential))
}

/// The whole file would be readable, with its comments and the passwords in its URLs.
fn text_holds_credential(text: &str) -> bool {
    let is_suspect = |line: &str| {
        without_credentials(line) != line || line.split_once('=').is_some_and(|(key, _)| sounds_secret(key))
    };
    text.lines().any(is_suspect)
}
