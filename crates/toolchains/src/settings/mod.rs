//! Copies of the user's settings. Each is built from an allow-list, so a key that is not known is not copied.

mod cargo;
mod git;
mod ssh;

use std::fmt::Write;
use std::path::Path;

pub(crate) use git::{ATTRIBUTES, IGNORE};

use crate::File;
use crate::installs::pythons;
use crate::survey::Survey;

const NPM_KEYS: &str = "registry cafile strict-ssl audit fund engine-strict ignore-scripts legacy-peer-deps \
    min-release-age save-exact save-prefix init-author-name init-author-email init-license";

const PIP_KEYS: &str = "index-url extra-index-url find-links no-index trusted-host cert timeout require-virtualenv \
    require-hashes only-binary no-binary prefer-binary break-system-packages";

pub(crate) fn copy(survey: &mut Survey<'_>) {
    git::copy(survey);
    ssh::copy(survey);
    cargo::copy(survey);
    npm(survey);
    pip(survey);
    python_user_site(survey);
}

/// Puts a file in the commands' home. With nothing to say, it still replaces what the user has since removed.
fn seed(survey: &mut Survey<'_>, name: &str, text: String) {
    survey.plan.seeds.push(File::data(name, text));
}

fn npm(survey: &mut Survey<'_>) {
    let source = survey.path_var("NPM_CONFIG_USERCONFIG");
    let source = source.unwrap_or_else(|| survey.locate("npm_config_userconfig", ".npmrc"));
    let mut copy = String::new();
    for (key, value) in survey.text(&source).unwrap_or_default().lines().filter_map(|line| line.split_once('=')) {
        let (key, value) = (key.trim(), value.trim());
        if is_listed(NPM_KEYS, key) || (key.starts_with('@') && key.ends_with(":registry")) {
            let _ = writeln!(copy, "{key}={}", without_credentials(value));
        }
        if key == "cafile" {
            survey.expose(Path::new(value));
        }
    }
    seed(survey, ".npmrc", copy);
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
                survey.expose(Path::new(value.trim()));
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
fn python_user_site(survey: &mut Survey<'_>) {
    let lib = survey.locate("PYTHONUSERBASE", ".local").join("lib");
    for python in survey.resolve(&lib).map(|lib| pythons(&lib)).unwrap_or_default() {
        let site = lib.join(&python).join("site-packages");
        if survey.expose(&site).is_some() {
            let name = format!(".local/lib/{python}/site-packages/palier-user-site.pth");
            survey.plan.seeds.push(File::data(name, format!("{}\n", site.display())));
        }
    }
}

/// Whether `key` is one of the words of `list`.
pub(crate) fn is_listed(list: &str, key: &str) -> bool {
    list.split(' ').any(|listed| listed == key)
}

/// `text` with the user and password taken out of every URL. Over ssh a user name is no secret, and is needed.
pub(crate) fn without_credentials(text: &str) -> String {
    let mut pieces = text.split("://");
    let mut clean = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        // A password can hold a slash that should have been escaped, so look past it unless a port comes first.
        let url = piece.split(char::is_whitespace).next().unwrap_or_default();
        let authority = url.split('/').next().unwrap_or_default();
        let is_cut_short = !authority.ends_with(']')
            && authority.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_err());
        let end = authority.rfind('@').or_else(|| url.find('@').filter(|_| is_cut_short));
        let end = end.filter(|end| !clean.ends_with("ssh") || piece[..*end].contains(':'));
        clean = clean + "://" + end.map_or(piece, |end| &piece[end + 1..]);
    }
    clean
}
