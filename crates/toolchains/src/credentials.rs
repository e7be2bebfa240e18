//! Where keys, tokens and passwords are known to be kept.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::lists::is_listed;

/// What a plan exposes comes from an allow-list that leaves these out. This list stops a stray link or variable, and
/// keeps Palier from advising a grant.
pub(crate) const CREDENTIALS: &[&str] = &[
    ".age",
    ".ansible",
    ".authinfo",
    ".aws",
    ".azure",
    ".boto",
    ".bundle/config",
    ".cache/huggingface/stored_tokens",
    ".cache/huggingface/token",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".claude.json",
    ".claude/.credentials.json",
    ".codex/auth.json",
    ".composer/auth.json",
    ".config/age",
    ".config/chromium",
    ".config/composer/auth.json",
    ".config/containers/auth.json",
    ".config/doctl",
    ".config/gcloud",
    ".config/gh",
    ".config/git/credentials",
    ".config/github-copilot",
    ".config/glab-cli",
    ".config/go/env",
    ".config/google-chrome",
    ".config/helm/registry",
    ".config/hub",
    ".config/op",
    ".config/pip/pip.conf",
    ".config/pnpm/auth.ini",
    ".config/pnpm/rc",
    ".config/pypoetry/auth.toml",
    ".config/rclone",
    ".config/sops",
    ".config/uv/uv.toml",
    ".databrickscfg",
    ".docker/config.json",
    ".gem/credentials",
    ".gemini/oauth_creds.json",
    ".git-credentials",
    ".gitcookies",
    ".gnupg",
    ".gradle/gradle.properties",
    ".kaggle",
    ".kube",
    ".local/share/jupyter/runtime",
    ".local/share/keyrings",
    ".local/share/kwalletd",
    ".local/share/python_keyring",
    ".local/share/uv/credentials",
    ".m2/settings-security.xml",
    ".m2/settings.xml",
    ".minisign",
    ".mozilla",
    ".my.cnf",
    ".netrc",
    ".npmrc",
    ".nuget/NuGet",
    ".oci",
    ".password-store",
    ".pgpass",
    ".pip/pip.conf",
    ".pki",
    ".pulumi/credentials.json",
    ".pypirc",
    ".s3cfg",
    ".sigstore",
    ".ssh",
    ".terraform.d/credentials.tfrc.json",
    ".terraformrc",
    ".store-token",
    ".vibe/.env",
    ".yarnrc",
    ".yarnrc.yml",
];

/// The same outside a home.
const SYSTEM: [&str; 9] = [
    "/etc/gshadow",
    "/etc/krb5.keytab",
    "/etc/pki/tls/private",
    "/etc/shadow",
    "/etc/ssh",
    "/etc/ssl/private",
    "/run/credentials",
    "/run/secrets",
    "/var/run/secrets",
];

/// Variables that move a store.
const VARIABLES: &str = "GNUPGHOME KUBECONFIG DOCKER_CONFIG GH_CONFIG_DIR CLOUDSDK_CONFIG AZURE_CONFIG_DIR NETRC \
    AWS_SHARED_CREDENTIALS_FILE GOOGLE_APPLICATION_CREDENTIALS PASSWORD_STORE_DIR PGPASSFILE SOPS_AGE_KEY_FILE";

/// Words that give a store away, wherever it is.
const WORDS: &str = "auth credential credentials creds env gnupg gpg jks kdbx key keychain keyring keyrings keys \
    keystore netrc p12 passwd password passwords pem pfx secret secrets ssh token tokens ecdsa ed25519 rsa";

/// Whether a grant of `path` could expose credentials, for a user with these `homes` and this environment. It goes by
/// names, and errs towards yes.
pub fn exposes_credentials(homes: &[PathBuf], env: &BTreeMap<String, String>, path: &Path) -> bool {
    let in_homes = homes.iter().flat_map(|home| CREDENTIALS.iter().map(|name| home.join(name)));
    let named = env.iter().filter(|(name, _)| is_listed(VARIABLES, name)).map(|(_, value)| PathBuf::from(value));
    let stores = in_homes.chain(SYSTEM.map(PathBuf::from)).chain(named.filter(|store| store.is_absolute()));
    let overlaps = |store: &Path| path.starts_with(store) || store.starts_with(path);
    // A store may be a link into a checkout of dotfiles.
    let mut stores = stores.flat_map(|store| [store.canonicalize().ok(), Some(store)]).flatten();
    let names = path.iter().rev().take(2).map(|name| name.to_string_lossy().to_lowercase());
    let is_telling = |name: String| name.split(['.', '-', '_']).any(|word| is_listed(WORDS, word));
    // Whatever is in a home's own name is no sign.
    let depth = homes.iter().find_map(|home| path.strip_prefix(home).ok()).map_or(2, |rest| rest.iter().count());
    names.take(depth).any(is_telling) || stores.any(|store| overlaps(&store))
}
