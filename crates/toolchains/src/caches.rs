//! The user's package caches, and where commands find them.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::survey::Survey;

/// One of the user's caches. Commands see its contents at `private`, by an overlay or by a mirror.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cache {
    /// The user's directory, canonical. It is never written.
    pub user: PathBuf,
    /// Its place in the commands' home.
    pub private: PathBuf,
    /// The name under which an overlay keeps what commands add.
    pub layer: &'static str,
    pub(crate) kind: &'static Kind,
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
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Kind {
    /// The variable that moves the user's root, its default, and the cache's path in it.
    user: (&'static str, &'static str, &'static str),
    layer: &'static str,
    /// Files that show that a workspace may want this cache.
    pub manifests: &'static [&'static str],
    /// Contents come before the index that names them, in case time runs out.
    pub parts: &'static [(&'static str, Mirror)],
}

const CARGO: &[&str] = &["Cargo.toml"];
const NODE: &[&str] = &["package.json"];
const PYTHON: &[&str] = &["pyproject.toml", "requirements.txt", "requirements-dev.txt", "setup.py", "Pipfile"];

/// Each names only the cache itself, since a tool's directory also holds its tokens and logs.
const KINDS: &[Kind] = &[
    Kind {
        user: ("CARGO_HOME", ".cargo", "registry"),
        layer: "cargo/registry",
        manifests: CARGO,
        parts: &[("cache", Mirror::Link), ("index", Mirror::Copy)],
    },
    Kind {
        user: ("CARGO_HOME", ".cargo", "git/db"),
        layer: "cargo/git/db",
        manifests: CARGO,
        parts: &[("", Mirror::Copy)],
    },
    Kind {
        user: ("npm_config_cache", ".npm", "_cacache"),
        layer: "cache/npm/_cacache",
        manifests: NODE,
        parts: &[("content-v2", Mirror::Link), ("index-v5", Mirror::Copy)],
    },
    Kind {
        user: ("COREPACK_HOME", "$CACHE/node/corepack", "v1"),
        layer: "cache/node/corepack/v1",
        manifests: NODE,
        parts: &[("pnpm", Mirror::LinkEntries), ("yarn", Mirror::LinkEntries)],
    },
    Kind {
        user: ("PLAYWRIGHT_BROWSERS_PATH", "$CACHE/ms-playwright", ""),
        layer: "cache/ms-playwright",
        manifests: &["package.json", "pyproject.toml", "requirements.txt"],
        parts: &[("", Mirror::LinkEntries)],
    },
    Kind {
        user: ("PIP_CACHE_DIR", "$CACHE/pip", ""),
        layer: "cache/pip",
        manifests: PYTHON,
        parts: &[("wheels", Mirror::Link), ("http-v2", Mirror::Link), ("http", Mirror::Link)],
    },
    // uv hard-links out of its cache and locks files all over it, so only an overlay can share it.
    Kind { user: ("UV_CACHE_DIR", "$CACHE/uv", ""), layer: "cache/uv", manifests: PYTHON, parts: &[] },
    Kind {
        user: ("GOPATH", "go", "pkg/mod/cache/download"),
        layer: "go/pkg/mod/cache/download",
        manifests: &["go.mod"],
        parts: &[("", Mirror::Link)],
    },
    Kind {
        user: ("MAVEN_USER_HOME", ".m2", "repository"),
        layer: "share/maven/repository",
        manifests: &["pom.xml"],
        parts: &[("", Mirror::Copy)],
    },
];

pub(crate) fn share(survey: &mut Survey<'_>) {
    for kind in KINDS {
        let (variable, default, within) = kind.user;
        let named = survey.locate(variable, default).join(within);
        // Links in the mirror name the canonical path, so that is the one to expose.
        if let Some(user) = survey.resolve(&named).filter(|real| real.is_dir()).and_then(|real| survey.expose(&real)) {
            let private = survey.input.home.join(kind.place());
            survey.plan.caches.push(Cache { user, private, layer: kind.layer, kind });
        }
    }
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
    static PLACES: LazyLock<Vec<PathBuf>> = LazyLock::new(|| KINDS.iter().map(Kind::place).collect());
    PLACES.iter().map(PathBuf::as_path)
}
