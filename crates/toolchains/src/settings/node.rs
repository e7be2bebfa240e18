//! The settings of npm, pnpm and Yarn.

use std::fmt::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::unistd::{AccessFlags, faccessat};
use yaml_rust2::yaml::Hash;
use yaml_rust2::{Yaml, YamlEmitter, YamlLoader};

use super::{is_listed, parse, seed, without_credentials};
use crate::survey::Survey;
use crate::{File, caches, shims};

const NPM_KEYS: &str = "registry cafile strict-ssl audit fund engine-strict ignore-scripts legacy-peer-deps \
    min-release-age save-exact save-prefix init-author-name init-author-email init-license";

/// pnpm also refuses a `node_modules` that was laid out under other values of these.
const PNPM_KEYS: &str = "registry hoist hoistPattern nodeLinker publicHoistPattern shamefullyHoist \
    virtualStoreDirMaxLength autoInstallPeers ignoreScripts minimumReleaseAge saveExact savePrefix";

const YARN_KEYS: &str = "npmRegistryServer npmPublishRegistry npmAuditRegistry npmScopes unsafeHttpWhitelist \
    httpsCaFilePath enableStrictSsl httpRetry httpTimeout defaultSemverRangePrefix enableGlobalCache enableScripts \
    enableTelemetry nodeLinker npmMinimalAgeGate";

pub(super) fn copy(survey: &mut Survey<'_>) {
    let source = survey.path_var("NPM_CONFIG_USERCONFIG");
    let source = source.unwrap_or_else(|| survey.locate("npm_config_userconfig", ".npmrc"));
    let npmrc = survey.text(&source).unwrap_or_default();
    npm(survey, &npmrc);
    pnpm(survey, &npmrc);
    yarn(survey);
    preload(survey);
}

fn entries(npmrc: &str) -> impl Iterator<Item = (&str, &str)> {
    npmrc.lines().filter_map(|line| line.split_once('=')).map(|(key, value)| (key.trim(), value.trim()))
}

fn npm(survey: &mut Survey<'_>, npmrc: &str) {
    let mut copy = String::new();
    for (key, value) in entries(npmrc) {
        if is_listed(NPM_KEYS, key) || (key.starts_with('@') && key.ends_with(":registry")) {
            let _ = writeln!(copy, "{key}={}", without_credentials(value));
        }
        if key == "cafile" {
            survey.expose_certificates(Path::new(value));
        }
    }
    seed(survey, ".npmrc", copy);
}

/// Up to version 10 pnpm reads `rc` and `.npmrc`, and from then on `config.yaml`.
///
/// A `node_modules` names the store that it came from, and pnpm refuses it with any other. So commands get a store at
/// the path of the user's. Where that cannot be mounted, a wrapper corrects the name.
fn pnpm(survey: &mut Survey<'_>, npmrc: &str) {
    let rc = survey.text(&survey.locate("", "$CONFIG/pnpm/rc")).unwrap_or_default();
    let mut config = parse_yaml(survey, &survey.locate("", "$CONFIG/pnpm/config.yaml"));
    let older = || entries(&rc).chain(entries(npmrc));
    let chosen = config.get(&text("storeDir")).and_then(Yaml::as_str);
    let chosen = chosen.or_else(|| older().find(|(key, _)| *key == "store-dir").map(|(_, value)| value));
    let chosen = chosen.map(|dir| survey.home.join(dir.strip_prefix("~/").unwrap_or(dir)));
    let named = survey.path_var("pnpm_config_store_dir").or_else(|| survey.path_var("npm_config_store_dir"));
    let theirs = named.or(chosen).unwrap_or_else(|| default_store(survey));

    let (ours, programs) = (survey.input.home.join(caches::PNPM_STORE), survey.input.home.join(".local/bin"));
    let is_mounted = caches::share_pnpm_store(survey, &theirs);
    if !is_mounted {
        let installed = Some(programs.join("pnpm")).filter(|program| program.symlink_metadata().is_ok());
        if let Some(real) = survey.which("pnpm").or(installed) {
            let variables = [("real", &*real), ("ours", &ours), ("theirs", &theirs)];
            survey.plan.files.push(shims::script("bin/pnpm", include_str!("../../scripts/pnpm"), &variables));
        }
    }

    let store = if is_mounted { &theirs } else { &ours };
    let mut copy = format!("store-dir={}\nglobal-bin-dir={}\n", store.display(), programs.display());
    let is_kept = |key: &str| is_listed(&PNPM_KEYS.to_lowercase(), &key.trim_end_matches("[]").replace('-', ""));
    for (key, value) in entries(npmrc).chain(entries(&rc)).filter(|(key, _)| is_kept(key)) {
        let _ = writeln!(copy, "{key}={}", without_credentials(value));
    }
    seed(survey, ".config/pnpm/rc", copy);
    keep(&mut config, PNPM_KEYS);
    for (key, dir) in [("storeDir", store), ("globalBinDir", &programs)] {
        config.insert(text(key), text(&dir.to_string_lossy()));
    }
    seed(survey, ".config/pnpm/config.yaml", render(config));
}

/// pnpm wants its store on the project's file system. If the home is not, it takes the topmost directory that it can.
fn default_store(survey: &Survey<'_>) -> PathBuf {
    let usual = survey.locate("PNPM_HOME", "$DATA/pnpm").join("store");
    let device = |path: &Path| path.ancestors().find_map(|dir| dir.metadata().ok()).map(|found| found.dev());
    let workspace = survey.input.workspace;
    // Not by `access`, which the planner's seccomp filter refuses.
    let is_writable = |dir: &Path| faccessat(AT_FDCWD, dir, AccessFlags::W_OK, AtFlags::empty()).is_ok();
    let can_link = |dir: &&Path| device(dir) == device(workspace) && is_writable(dir);
    let top = workspace.ancestors().skip(1).filter(can_link).last();
    // Others may be able to write that directory, and to leave a link in it.
    let beside = top.map(|top| top.join(".pnpm-store")).filter(|store| !store.is_symlink());
    beside.filter(|_| device(&usual) != device(workspace)).unwrap_or(usual)
}

fn yarn(survey: &mut Survey<'_>) {
    let mut config = parse_yaml(survey, &survey.home.join(".yarnrc.yml"));
    keep(&mut config, YARN_KEYS);
    if let Some(Yaml::Hash(scopes)) = config.get_mut(&text("npmScopes")) {
        scopes.values_mut().filter_map(Yaml::as_mut_hash).for_each(|scope| keep(scope, YARN_KEYS));
    }
    if let Some(Yaml::String(bundle)) = config.get_mut(&text("httpsCaFilePath")) {
        let path = survey.home.join(&*bundle);
        survey.expose_certificates(&path);
        *bundle = path.to_string_lossy().into_owned();
    }
    config.insert(text("globalFolder"), text(&survey.input.home.join(".yarn/berry").to_string_lossy()));
    // Yarn does not read `no_proxy`.
    let direct = Yaml::Hash(["httpProxy", "httpsProxy"].map(|key| (text(key), text(""))).into_iter().collect());
    let hosts = ["localhost", "127.0.0.1"].map(|host| (text(host), direct.clone()));
    config.insert(text("networkSettings"), Yaml::Hash(hosts.into_iter().collect()));
    seed(survey, ".yarnrc.yml", render(config));
}

/// Has Node load a script first, where there is a proxy to warn of, or settings that Yarn would stop at.
fn preload(survey: &mut Survey<'_>) {
    const NAME: &str = "preload.cjs";
    let top = survey.input.checkout.unwrap_or(survey.input.workspace);
    let has_settings = |dir: &Path| [".npmrc", ".yarnrc", ".yarnrc.yml"].iter().any(|name| dir.join(name).exists());
    if survey.input.proxy.is_some() || !survey.input.has_mounts && top.ancestors().skip(1).any(has_settings) {
        survey.plan.files.push(File::data(NAME, include_str!("../../scripts/preload.cjs")));
        let mut options = survey.plan.env.remove("NODE_OPTIONS").unwrap_or_default();
        options.push(format!(" --require {:?}", survey.input.support.join(NAME)));
        survey.set("NODE_OPTIONS", options);
    }
}

fn text(text: &str) -> Yaml {
    Yaml::String(text.to_owned())
}

fn parse_yaml(survey: &mut Survey<'_>, file: &Path) -> Hash {
    let first = |text: &str| match YamlLoader::load_from_str(text).ok()?.into_iter().next() {
        None | Some(Yaml::Null | Yaml::BadValue) => Some(Hash::new()),
        Some(document) => document.into_hash(),
    };
    parse(survey, file, "YAML", first).unwrap_or_default()
}

/// Leaves only `keys`, without the credentials in their URLs.
fn keep(map: &mut Hash, keys: &str) {
    map.retain(|key, _| key.as_str().is_some_and(|key| is_listed(keys, key)));
    for value in map.values_mut() {
        if let Yaml::String(url) = value {
            *url = without_credentials(url);
        }
    }
}

fn render(map: Hash) -> String {
    let mut text = String::new();
    let _ = YamlEmitter::new(&mut text).dump(&Yaml::Hash(map));
    text + "\n"
}
