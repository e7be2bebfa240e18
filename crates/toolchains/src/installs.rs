//! Finds the user's toolchains: what is on `PATH`, what those programs need, and what version managers keep.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::home::UV_PYTHONS;
use crate::survey::{Survey, is_binary_or_script, is_system};

/// The most entries looked at in one directory of `PATH`.
const MAX_ENTRIES: usize = 4096;

/// A version manager's variable, its default place, and the parts that hold toolchains. No other part is exposed:
/// several keep logs, settings or tokens beside them.
const MANAGERS: &[(&str, &str, &[&str])] = &[
    ("RUSTUP_HOME", ".rustup", &["toolchains", "settings.toml", "update-hashes"]),
    ("PYENV_ROOT", ".pyenv", &["bin", "libexec", "plugins", "pyenv.d", "shims", "version", "versions"]),
    ("RBENV_ROOT", ".rbenv", &["bin", "libexec", "plugins", "rbenv.d", "shims", "version", "versions"]),
    ("NODENV_ROOT", ".nodenv", &["bin", "libexec", "plugins", "nodenv.d", "shims", "version", "versions"]),
    ("GOENV_ROOT", ".goenv", &["bin", "libexec", "plugins", "shims", "version", "versions"]),
    ("NVM_DIR", ".nvm", &["alias", "nvm-exec", "nvm.sh", "versions"]),
    ("FNM_DIR", "$DATA/fnm", &["aliases", "node-versions"]),
    ("VOLTA_HOME", ".volta", &["bin", "layout.v3", "layout.v4", "tools"]),
    ("ASDF_DATA_DIR", ".asdf", &["bin", "installs", "lib", "plugins", "shims", "version.txt"]),
    ("MISE_DATA_DIR", "$DATA/mise", &["installs", "plugins", "shims"]),
    ("SDKMAN_DIR", ".sdkman", &["candidates"]),
    ("ELAN_HOME", ".elan", &["bin", "settings.toml", "toolchains"]),
    ("GHCUP_INSTALL_BASE_PREFIX", "", &[".ghcup/bin", ".ghcup/ghc", ".ghcup/hls"]),
];

/// Variables that name one installed toolchain.
const PREFIXES: [&str; 6] = ["CONDA_PREFIX", "DOTNET_ROOT", "GOROOT", "JAVA_HOME", "M2_HOME", "VIRTUAL_ENV"];

/// What marks the parent of a `bin` directory as the prefix of a toolchain, and not some directory of the user's.
const PREFIX_MARKERS: [&str; 13] = [
    "bin/m2.conf",
    "bin/gradle",
    "conda-meta",
    "host/fxr",
    "lib/clang",
    "lib/erlang",
    "lib/gcc",
    "lib/modules",
    "lib/node_modules",
    "lib/ruby",
    "lib/rustlib",
    "pkg/tool",
    "pyvenv.cfg",
];

/// What marks a prefix as well, unless it is a home or `~/.local`, where these lie among the user's own data.
const SHARE_MARKERS: [&str; 4] = ["share/aclocal", "share/doc", "share/licenses", "share/man"];

/// The parts of a prefix that its programs need. Of `etc`, only what packages put there is among them.
const PREFIX_PARTS: [&str; 12] = [
    "bin",
    "include",
    "lib",
    "lib64",
    "libexec",
    "pyvenv.cfg",
    "sbin",
    "etc/fonts",
    "etc/jupyter/jupyter_notebook_config.d",
    "etc/jupyter/jupyter_server_config.d",
    "etc/jupyter/nbconfig",
    "etc/conda/activate.d",
];

/// What `pip install --user` and `ipykernel install --user` leave for Jupyter. Its tokens lie beside these.
const JUPYTER_PARTS: [&str; 5] = ["kernels", "lab", "labextensions", "nbconvert", "nbextensions"];

/// Further parts, for a prefix that has the first.
const SPECIAL_PARTS: &[&[&str]] = &[
    &["conda-meta", "compiler_compat", "fonts", "ssl", "x86_64-conda-linux-gnu", "aarch64-conda-linux-gnu"],
    &["pkg/tool", "pkg/include", "src", "go.env", "VERSION"],
    &["lib/modules", "conf", "jmods", "release"],
    &["bin/m2.conf", "boot", "conf/logging", "conf/toolchains.xml"],
    &["host/fxr", "dotnet", "packs", "sdk", "sdk-manifests", "shared", "templates"],
];

const HOMEBREW_PARTS: [&str; 8] =
    ["Cellar", "include", "lib", "opt", "share", "etc/ca-certificates", "etc/openssl@3/cert.pem", "etc/ld.so.cache"];

/// Files that choose a toolchain, which tools look for in every directory above the workspace.
const VERSION_FILES: [&str; 7] = [
    ".node-version",
    ".nvmrc",
    ".python-version",
    ".ruby-version",
    ".tool-versions",
    "rust-toolchain",
    "rust-toolchain.toml",
];

pub(crate) fn expose(survey: &mut Survey<'_>) {
    for (variable, default, parts) in MANAGERS {
        let root = survey.locate(variable, default);
        // People move these parts to other disks, and leave links.
        if parts.iter().filter_map(|part| survey.expose(&root.join(part))).count() > 0 {
            survey.set(variable, root);
        }
    }
    // At the usual place, links in the commands' home lead uv to these, and it can install more beside them.
    let pythons = survey.locate("UV_PYTHON_INSTALL_DIR", "$DATA/uv/python");
    if survey.expose(&pythons).is_some() && pythons != survey.home.join(UV_PYTHONS) {
        survey.set("UV_PYTHON_INSTALL_DIR", pythons);
    }
    expose_parts(survey, &survey.locate("JUPYTER_DATA_DIR", "$DATA/jupyter"), &JUPYTER_PARTS);

    let mut search = Search { survey, seen: BTreeSet::new() };
    for entry in search.survey.path() {
        search.path_entry(entry);
    }
    for variable in PREFIXES {
        if let Some(prefix) = search.survey.path_var(variable) {
            search.prefix(&prefix);
            search.survey.set(variable, prefix);
        }
    }

    for dir in survey.input.workspace.ancestors().skip(1).chain([survey.home.clone().as_path()]) {
        // Another workspace may lie above this one, and a link that its agent made could lead anywhere.
        let is_plain = |file: &PathBuf| fs::symlink_metadata(file).is_ok_and(|found| found.is_file());
        for file in VERSION_FILES.iter().map(|name| dir.join(name)).filter(is_plain) {
            survey.expose_alone(&file);
        }
    }
}

/// Exposes those of `parts` that stay inside `prefix`. Whoever made the prefix could have made a link to anywhere.
fn expose_parts(survey: &mut Survey<'_>, prefix: &Path, parts: &[&str]) {
    let Some(top) = survey.resolve(prefix) else { return };
    for part in parts.iter().map(|part| prefix.join(part)) {
        if survey.resolve(&part).is_some_and(|real| real.starts_with(&top) && real != top) {
            survey.expose(&part);
        }
    }
}

struct Search<'s, 'a> {
    survey: &'s mut Survey<'a>,
    /// The directories whose needs are known. Hundreds of links can lead to one.
    seen: BTreeSet<PathBuf>,
}

impl Search<'_, '_> {
    fn path_entry(&mut self, entry: &Path) {
        let Some(real) = self.survey.expose_alone(entry) else {
            if self.survey.resolve_alone(entry).is_some() {
                self.survey.plan.warnings.push(format!(
                    "{} is on PATH, but holds too much else to be readable: move its programs to a directory of \
                     their own",
                    entry.display()
                ));
            }
            return;
        };
        if self.survey.resolve(entry).is_none() {
            return self.survey.warn_if_distrusted(entry, "what its programs need is not made readable");
        }
        // The distribution's links stay in the distribution's directories, and there are thousands.
        if is_system(&real) && !real.starts_with("/usr/local") {
            return;
        }
        self.needs(&real);
        let entries = fs::read_dir(&real).into_iter().flatten().flatten().take(MAX_ENTRIES);
        for link in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())) {
            self.program(&link.path());
        }
    }

    /// Exposes what a link leads to, but only if that is a program.
    fn program(&mut self, link: &Path) {
        if let Some(real) = self.survey.resolve(link).filter(|real| is_binary_or_script(real))
            && self.survey.may_expose(&real)
            && let Some(dir) = real.parent()
        {
            self.needs(dir);
            // Naming the link's own target has any further links on the way recreated.
            let first_hop = fs::read_link(link).ok().filter(|target| target.is_absolute());
            self.survey.expose(first_hop.as_deref().unwrap_or(link));
        }
    }

    /// Exposes what the programs in `dir` need to run, as far as their place tells.
    fn needs(&mut self, dir: &Path) {
        if is_system(dir) || !self.seen.insert(dir.to_owned()) {
            return;
        }
        let outermost = |name: &str| dir.ancestors().filter(|above| above.ends_with(name)).last();
        if let Some(store) = outermost("nix/store").or_else(|| outermost("gnu/store")) {
            self.survey.expose(store);
        } else if let Some(prefix) = outermost("Cellar").and_then(Path::parent) {
            expose_parts(self.survey, prefix, &HOMEBREW_PARTS);
        } else if let Some(modules) = outermost("node_modules") {
            self.survey.expose(modules);
        } else if let Some(prefix) = dir.parent().filter(|_| dir.ends_with("bin")) {
            self.prefix(prefix);
        }
    }

    fn prefix(&mut self, prefix: &Path) {
        let Some(real) = self.survey.resolve(prefix).filter(|real| !is_system(real)) else { return };
        let has = |part: &str| real.join(part).exists();
        let stands_alone = self.survey.may_expose(&real);
        let is_marked = PREFIX_MARKERS.into_iter().any(has) || stands_alone && SHARE_MARKERS.into_iter().any(has);
        if !is_marked && pythons(&real.join("lib")).is_empty() {
            return;
        }
        if stands_alone {
            expose_parts(self.survey, prefix, &["share"]);
        }
        expose_parts(self.survey, prefix, &PREFIX_PARTS);
        for parts in SPECIAL_PARTS.iter().filter(|parts| has(parts[0])) {
            expose_parts(self.survey, prefix, parts);
        }
        if has("pyvenv.cfg") {
            self.program(&real.join("bin/python"));
        }
    }
}

/// The names in `lib` such as `python3.13`.
pub(crate) fn pythons(lib: &Path) -> Vec<String> {
    let entries = fs::read_dir(lib).into_iter().flatten().flatten().take(MAX_ENTRIES);
    entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .filter(|name| name.starts_with("python3."))
        .collect()
}
