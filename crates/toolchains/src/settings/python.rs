//! The settings of pip and uv, and the user's own packages.

use std::fmt::Write;
use std::path::Path;

use toml::{Table, Value};

use super::{clean, is_listed, parse_toml, seed, without_credentials};
use crate::File;
use crate::installs::pythons;
use crate::survey::Survey;

const PIP_KEYS: &str = "index-url extra-index-url find-links no-index trusted-host cert timeout require-virtualenv \
    require-hashes only-binary no-binary prefer-binary break-system-packages";

/// At the top, under `[pip]`, and in each `[[index]]`.
const UV_KEYS: &str = "index name url default explicit format pip index-url extra-index-url find-links no-index \
    index-strategy allow-insecure-host native-tls system-certs exclude-newer prerelease resolution compile-bytecode \
    python-preference python-downloads python-install-mirror require-hashes";

pub(super) fn copy(survey: &mut Survey<'_>) {
    pip(survey);
    uv(survey);
    user_site(survey);
}

/// Takes one of the user's files: the one whose settings would win.
fn pip(survey: &mut Survey<'_>) {
    let sources = [survey.locate("PIP_CONFIG_FILE", "$CONFIG/pip/pip.conf"), survey.home.join(".pip/pip.conf")];
    let text = sources.iter().find_map(|source| survey.text(source)).unwrap_or_default();
    let mut copy = String::new();
    // An indented line goes on with the value before it.
    let mut keeping = false;
    for line in text.lines().filter(|line| !line.trim().is_empty() && !line.trim().starts_with(['#', ';'])) {
        if !line.starts_with([' ', '\t']) {
            let (key, value) = line.split_once(['=', ':']).unwrap_or((line, ""));
            let key = key.trim().to_lowercase().replace('_', "-");
            keeping = line.starts_with('[') || is_listed(PIP_KEYS, &key);
            if key == "cert" {
                survey.expose_certificates(Path::new(value.trim()));
            }
        } else if line.split_once('=').is_some_and(|(key, _)| !key.contains('/')) {
            // Or it is an indented setting, which may be a password.
            continue;
        }
        if keeping {
            let _ = writeln!(copy, "{}", without_credentials(line));
        }
    }
    seed(survey, ".config/pip/pip.conf", copy);
}

/// A `.pth` file brings in what the user installed with `pip install --user`, behind the agent's own packages.
fn user_site(survey: &mut Survey<'_>) {
    let lib = survey.locate("PYTHONUSERBASE", ".local").join("lib");
    for python in survey.resolve(&lib).map(|lib| pythons(&lib)).unwrap_or_default() {
        let site = lib.join(&python).join("site-packages");
        if survey.expose(&site).is_some() {
            let name = format!(".local/lib/{python}/site-packages/palier-user-site.pth");
            survey.plan.seeds.push(File::data(name, format!("{}\n", site.display())));
        }
    }
}

fn uv(survey: &mut Survey<'_>) {
    let mut config = parse_toml(survey, &survey.locate("UV_CONFIG_FILE", "$CONFIG/uv/uv.toml"));
    keep_uvs(&mut config);
    config.iter_mut().for_each(|(_, value)| clean(value, ""));
    // A hard link cannot leave the cache's mount, nor be made to a file of the user's, and uv would warn each time.
    config.insert("link-mode".into(), "copy".into());
    seed(survey, ".config/uv/uv.toml", config.to_string());
    // The version that `uv python pin --global` chose.
    survey.expose(&survey.locate("", "$CONFIG/uv/.python-version"));
}

fn keep_uvs(table: &mut Table) {
    table.retain(|key, _| is_listed(UV_KEYS, key));
    for (_, value) in table.iter_mut() {
        match value {
            Value::Table(table) => keep_uvs(table),
            Value::Array(items) => items.iter_mut().filter_map(Value::as_table_mut).for_each(keep_uvs),
            _ => {}
        }
    }
}
