//! The user's package caches, and where commands find them.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use palier_types::path_bytes;
use serde::{Deserialize, Serialize};

use crate::File;
use crate::settings::without_credentials;
use crate::survey::Survey;

/// One of the user's caches. Commands see its contents at `private`, by an overlay or by a mirror.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cache {
    /// The user's directory, canonical. It is never written.
    #[serde(with = "path_bytes")]
    pub user: PathBuf,
    /// Where commands find it: in their home, or for pnpm at the path of the user's.
    #[serde(with = "path_bytes")]
    pub private: PathBuf,
    /// Its place in [`KINDS`], or nothing for pnpm's store.
    kind: Option<usize>,
}

impl Cache {
    /// The name under which an overlay keeps what commands add, unless it must have none.
    pub fn layer(&self) -> Option<&'static str> {
        self.kind().layer
    }

    pub(crate) fn kind(&self) -> &'static Kind {
        self.kind.and_then(|index| KINDS.get(index)).unwrap_or(&PNPM)
    }
}

/// How a part of a cache is mirrored where there is no overlay.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mirror {
    /// Its files never change, or are replaced by a rename, so a link to each will do.
    Link,
    /// Its files are rewritten in place.
    Copy,
    /// Each of its entries is a finished tree, and gets one link.
    LinkEntries,
    /// The same, for a tool that will not take a link for a directory. Each file gets one.
    LinkTrees,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Kind {
    /// The variable that moves the user's root, its default, and the cache's path in it.
    user: (&'static str, &'static str, &'static str),
    layer: Option<&'static str>,
    /// Files that show that a workspace may want this cache.
    pub manifests: &'static [&'static str],
    /// Contents come before the index that names them, in case time runs out. A final `*` stands for a version.
    pub parts: &'static [(&'static str, Mirror)],
}

const CARGO: &[&str] = &["Cargo.toml"];
const NODE: &[&str] = &["package.json"];
const PYTHON: &[&str] = &["pyproject.toml", "requirements.txt", "requirements-dev.txt", "setup.py", "Pipfile"];

/// Each names only the cache itself, since a tool's directory also holds its tokens and logs.
const KINDS: &[Kind] = &[
    Kind {
        user: ("CARGO_HOME", ".cargo", "registry"),
        layer: Some("cargo/registry"),
        manifests: CARGO,
        parts: &[("cache", Mirror::Link), ("index", Mirror::Copy)],
    },
    Kind {
        user: ("CARGO_HOME", ".cargo", "git/db"),
        layer: Some("cargo/git/db"),
        manifests: CARGO,
        parts: &[("", Mirror::Copy)],
    },
    Kind {
        user: ("npm_config_cache", ".npm", "_cacache"),
        layer: Some("cache/npm/_cacache"),
        manifests: NODE,
        parts: &[("content-v2", Mirror::Link), ("index-v5", Mirror::Copy)],
    },
    Kind {
        user: ("COREPACK_HOME", "$CACHE/node/corepack", "v1"),
        layer: Some("cache/node/corepack/v1"),
        manifests: NODE,
        parts: &[("pnpm", Mirror::LinkEntries), ("yarn", Mirror::LinkEntries)],
    },
    Kind {
        user: ("PLAYWRIGHT_BROWSERS_PATH", "$CACHE/ms-playwright", ""),
        layer: Some("cache/ms-playwright"),
        manifests: &["package.json", "pyproject.toml", "requirements.txt"],
        parts: &[("", Mirror::LinkEntries)],
    },
    Kind {
        user: ("PIP_CACHE_DIR", "$CACHE/pip", ""),
        layer: Some("cache/pip"),
        manifests: PYTHON,
        parts: &[("wheels", Mirror::Link), ("http-v2", Mirror::Link), ("http", Mirror::Link)],
    },
    Kind {
        user: ("UV_CACHE_DIR", "$CACHE/uv", ""),
        layer: Some("cache/uv"),
        manifests: PYTHON,
        parts: &[
            ("archive-v*", Mirror::LinkTrees),
            ("wheels-v*", Mirror::Copy),
            ("simple-v*", Mirror::Link),
            ("flat-index-v*", Mirror::Link),
            ("sdists-v*", Mirror::Copy),
            ("git-v*", Mirror::Copy),
        ],
    },
    // Yarn's `.pnp.cjs` names each archive by its path. Outside, one that only an overlay shows would be missing.
    Kind {
        user: ("YARN_GLOBAL_FOLDER", ".yarn/berry", "cache"),
        layer: None,
        manifests: &["yarn.lock"],
        parts: &[("", Mirror::Link)],
    },
    Kind { user: ("", "$CACHE/pnpm", ""), layer: Some("cache/pnpm"), manifests: NODE, parts: &[] },
    Kind {
        user: ("GOPATH", "go", "pkg/mod/cache/download"),
        layer: Some("go/pkg/mod/cache/download"),
        manifests: &["go.mod"],
        parts: &[("", Mirror::Link)],
    },
    Kind {
        user: ("MAVEN_USER_HOME", ".m2", "repository"),
        layer: Some("share/maven/repository"),
        manifests: &["pom.xml"],
        parts: &[("", Mirror::Copy)],
    },
];

/// Where in the commands' home pnpm has its store, if none is mounted at the path of the user's.
pub(crate) const PNPM_STORE: &str = ".local/share/pnpm/store";

/// pnpm hard-links out of its store, and would take a link there for the file. So only an overlay can share it.
const PNPM: Kind = Kind { user: ("", "", PNPM_STORE), layer: Some("pnpm-store"), manifests: &[], parts: &[] };

pub(crate) fn share(survey: &mut Survey<'_>) {
    share_pre_commit(survey);
    for (index, kind) in KINDS.iter().enumerate() {
        let (variable, default, within) = kind.user;
        // Yarn moves only if that variable is set.
        let is_moved = default == ".yarn/berry" && survey.path_var("XDG_DATA_HOME").is_some();
        let default = if is_moved { "$DATA/yarn/berry" } else { default };
        let named = survey.locate(variable, default).join(within);
        // Links in the mirror name the canonical path, so that is the one to expose.
        if let Some(user) = survey.resolve(&named).filter(|real| real.is_dir()).and_then(|real| survey.expose(&real)) {
            let private = survey.input.home.join(kind.place());
            survey.plan.caches.push(Cache { user, private, kind: Some(index) });
        }
    }
}

/// Puts an overlay at the path of pnpm's `store`, which need not exist yet, and says whether that can be done.
pub(crate) fn share_pnpm_store(survey: &mut Survey<'_>, store: &Path) -> bool {
    let (user, private) = match survey.resolve(store).filter(|real| real.is_dir()) {
        _ if !survey.input.has_mounts => return false,
        Some(real) if survey.expose(store).is_some() => (real.clone(), real),
        None if survey.is_free(store) => {
            survey.plan.files.push(File::data("empty-store/.keep", ""));
            (survey.input.support.join("empty-store"), store.to_owned())
        }
        _ => return false,
    };
    survey.plan.caches.push(Cache { user, private, kind: None });
    true
}

/// pre-commit's database names each hook's clone by its full path, so with a copy of it the user's are used where they
/// are. The rest of that directory stays hidden: it holds patches of uncommitted work in other projects.
fn share_pre_commit(survey: &mut Survey<'_>) {
    let top = survey.input.checkout.unwrap_or(survey.input.workspace);
    let dir = survey.locate("PRE_COMMIT_HOME", "$CACHE/pre-commit");
    let is_wanted = [top, survey.input.workspace].iter().any(|dir| dir.join(".pre-commit-config.yaml").exists());
    let Some(database) = is_wanted.then(|| survey.contents(&dir.join("db.db"))).flatten() else { return };
    let text = String::from_utf8_lossy(&database);
    if without_credentials(&text) != text {
        let warning = format!("{dir:?} is not shared, since the URL of a repository in it holds a credential");
        return survey.plan.warnings.push(warning);
    }
    for entry in fs::read_dir(&dir).into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(b"repo") && entry.file_type().is_ok_and(|it| it.is_dir()) {
            survey.expose(&entry.path());
        }
    }
    survey.plan.seeds.push(File::data(".cache/pre-commit/db.db", database));
}

impl Kind {
    /// Where in a home its tool looks, if no variable is set.
    fn place(&self) -> PathBuf {
        let (_, default, within) = self.user;
        Path::new(&default.replace("$CACHE", ".cache")).join(within).components().collect()
    }
}

/// The places of all kinds of cache, relative to the commands' home.
pub(crate) fn places() -> impl Iterator<Item = &'static Path> {
    static PLACES: LazyLock<Vec<PathBuf>> = LazyLock::new(|| KINDS.iter().chain([&PNPM]).map(Kind::place).collect());
    PLACES.iter().map(PathBuf::as_path)
}
