//! The commands' environment: an allow-list of the client's variables, and then Palier's own.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use crate::home::PROGRAMS;
use crate::lists::is_listed;
use crate::settings::without_credentials;
use crate::survey::Survey;
use crate::{Env, Network};

/// Variables that say how to behave, and hold no secret. The locale's pass too.
const PLAIN: &str = "LANG LANGUAGE TZ TERM COLORTERM NO_COLOR USER LOGNAME CI SOURCE_DATE_EPOCH \
    EMAIL GIT_AUTHOR_NAME GIT_AUTHOR_EMAIL GIT_COMMITTER_NAME GIT_COMMITTER_EMAIL \
    AR CC CXX CFLAGS CPPFLAGS CXXFLAGS LDFLAGS NIX_CFLAGS_COMPILE NIX_LDFLAGS \
    RUSTFLAGS RUSTDOCFLAGS RUSTUP_TOOLCHAIN RUST_BACKTRACE CARGO_BUILD_JOBS CARGO_INCREMENTAL \
    PYENV_VERSION RBENV_VERSION NODENV_VERSION CONDA_DEFAULT_ENV NODE_ENV \
    PYTHONDONTWRITEBYTECODE PYTHONUNBUFFERED PYTHONUTF8 PIP_DEFAULT_TIMEOUT PIP_TRUSTED_HOST \
    CGO_ENABLED GOFLAGS GOPRIVATE GONOPROXY GONOSUMDB GOSUMDB GOINSECURE GOTOOLCHAIN \
    UV_INDEX_STRATEGY UV_INSECURE_HOST UV_NATIVE_TLS UV_SYSTEM_CERTS UV_PYTHON_PREFERENCE YARN_UNSAFE_HTTP_WHITELIST";

/// Search paths, which pass as they are. What they name is readable only if something else makes it so.
const SEARCH_PATHS: &str = "CPATH LIBRARY_PATH LD_LIBRARY_PATH PKG_CONFIG_PATH PYTHONPATH NODE_PATH";

/// Where packages come from. These pass without the credentials in their URLs.
const REGISTRIES: &str = "PIP_INDEX_URL PIP_EXTRA_INDEX_URL PIP_FIND_LINKS UV_INDEX_URL UV_DEFAULT_INDEX \
    UV_INDEX UV_EXTRA_INDEX_URL UV_FIND_LINKS npm_config_registry NPM_CONFIG_REGISTRY pnpm_config_registry \
    YARN_NPM_REGISTRY_SERVER COREPACK_NPM_REGISTRY GOPROXY";

/// Variables that name public data, such as certificates to trust. What they name is made readable.
const PUBLIC_FILES: &str = "SSL_CERT_FILE SSL_CERT_DIR NIX_SSL_CERT_FILE CURL_CA_BUNDLE REQUESTS_CA_BUNDLE PIP_CERT \
    NODE_EXTRA_CA_CERTS GIT_SSL_CAINFO CARGO_HTTP_CAINFO AWS_CA_BUNDLE GRPC_DEFAULT_SSL_ROOTS_FILE_PATH \
    LOCALE_ARCHIVE TERMINFO TZDIR";

const PROXIES: [&str; 6] =
    ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY", "YARN_HTTP_PROXY", "YARN_HTTPS_PROXY"];

/// The proxy's password by itself, for Maven's settings to refer to.
pub(crate) const PROXY_PASSWORD: &str = "PALIER_PROXY_PASSWORD";

/// Places in the commands' home. The first are the defaults, which scripts expect to find named. The rest gather
/// user-level installs under one prefix, in place of a directory of the system's or one that is not on `PATH`.
const PLACES: &[(&str, &str)] = &[
    ("XDG_CACHE_HOME", ".cache"),
    ("XDG_CONFIG_HOME", ".config"),
    ("XDG_DATA_HOME", ".local/share"),
    ("XDG_STATE_HOME", ".local/state"),
    ("CARGO_HOME", ".cargo"),
    ("GOPATH", "go"),
    ("BUN_INSTALL", ".local"),
    ("CARGO_INSTALL_ROOT", ".local"),
    ("DENO_INSTALL_ROOT", ".local"),
    ("GEM_HOME", ".local"),
    ("npm_config_prefix", ".local"),
];

/// Nobody is there to type, so an editor must fail at once, and say how to do without it.
const EDITORS: [&str; 3] = ["EDITOR", "VISUAL", "GIT_EDITOR"];

const FIXED: &[(&str, &str)] = &[
    ("SHELL", "/bin/bash"),
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("MANPAGER", "cat"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("GIT_MERGE_AUTOEDIT", "no"),
    ("DEBIAN_FRONTEND", "noninteractive"),
    ("PIP_NO_INPUT", "1"),
    ("PIP_DISABLE_PIP_VERSION_CHECK", "1"),
    ("npm_config_update_notifier", "false"),
    ("COREPACK_ENABLE_DOWNLOAD_PROMPT", "0"),
    // The toolchains are read-only, so trying could only end in a stranger error.
    ("RUSTUP_AUTO_INSTALL", "0"),
    // In a user namespace, a `chown` to another user fails with an error that fakeroot does not expect.
    ("FAKEROOTDONTTRYCHOWN", "1"),
];

/// A variable, its value without a network, and its value with one.
const OFFLINE: [(&str, &str, &str); 5] = [
    ("CARGO_NET_OFFLINE", "true", "false"),
    ("npm_config_offline", "true", "false"),
    ("pnpm_config_offline", "true", "false"),
    ("UV_OFFLINE", "1", "0"),
    ("PIP_RETRIES", "0", "5"),
];

/// Takes from the client what is on the allow-list.
pub(crate) fn inherit(survey: &mut Survey<'_>) {
    let input = survey.input;
    for (name, value) in input.env {
        let is_in = |list: &str| is_listed(list, name);
        let is_proxy = ["http_proxy", "https_proxy", "all_proxy", "no_proxy"].contains(&&*name.to_ascii_lowercase());
        if is_in(PUBLIC_FILES) {
            value.split(':').for_each(|path| drop(survey.expose(Path::new(path))));
        }
        if is_in(PLAIN) || is_in(SEARCH_PATHS) || is_in(PUBLIC_FILES) || is_locale(name) || (input.extra_env)(name) {
            survey.set(name, value);
        } else if is_in(REGISTRIES) {
            survey.set(name, without_credentials(value));
        } else if is_proxy && input.network == Network::Open {
            // A proxy can be written without its scheme.
            let scheme = if value.contains('@') && !value.contains("://") { "http://" } else { "" };
            survey.set(name, without_credentials(&format!("{scheme}{value}")));
        }
    }
}

/// Goes by the categories, since ssh passes on anything that starts with `LC_` and people put tokens there.
fn is_locale(name: &str) -> bool {
    let categories = "ALL ADDRESS COLLATE CTYPE IDENTIFICATION MEASUREMENT MESSAGES MONETARY NAME NUMERIC PAPER \
        TELEPHONE TIME";
    name.strip_prefix("LC_").is_some_and(|category| is_listed(categories, category))
}

/// Sets Palier's own variables. They come last, since the client's values name places that commands cannot use.
pub(crate) fn redirect(survey: &mut Survey<'_>) {
    let input = survey.input;
    let mut path = input.support.join("bin").into_os_string();
    for entry in survey.path().map(PathBuf::from).chain(PROGRAMS.map(|dir| input.home.join(dir))) {
        path.push(":");
        path.push(entry);
    }
    survey.set("PATH", path);
    // An operator who declares the whole home a workspace wants `~` to mean that one.
    let works_on_home = survey.plan.real_home.starts_with(input.workspace);
    survey.set("HOME", if works_on_home { survey.home.clone() } else { input.home.to_owned() });
    for name in ["TMPDIR", "XDG_RUNTIME_DIR"] {
        survey.set(name, input.tmp);
    }
    for (name, place) in PLACES {
        survey.set(name, input.home.join(place));
    }
    for name in EDITORS {
        survey.set(name, "palier-no-editor");
    }
    for (name, value) in FIXED {
        survey.set(name, value);
    }
    match input.ssh_agent {
        Some(socket) => survey.set("SSH_AUTH_SOCK", socket),
        None => drop(survey.plan.env.remove("SSH_AUTH_SOCK")),
    }
    if input.network == Network::Off {
        OFFLINE.into_iter().for_each(|(name, offline, _)| survey.set(name, offline));
    }

    // Java reads neither HOME, TMPDIR nor the proxy variables.
    let mut java = format!("-Duser.home={} -Djava.io.tmpdir={}", input.home.display(), input.tmp.display());
    if let Some(proxy) = input.proxy {
        PROXIES.into_iter().for_each(|name| survey.set(name, format!("http://{proxy}")));
        // The sandbox's own loopback is where its test servers and the forwarded ports are. Many a server gives its
        // address as 0.0.0.0.
        for name in ["no_proxy", "NO_PROXY"] {
            survey.set(name, "localhost,127.0.0.1,::1,0.0.0.0");
        }
        survey.set("NODE_USE_ENV_PROXY", "1");
        for scheme in ["http", "https"] {
            java += &format!(" -D{scheme}.proxyHost={} -D{scheme}.proxyPort={}", proxy.ip(), proxy.port());
        }
    }
    survey.set("GRADLE_OPTS", &java);
    survey.set("MAVEN_OPTS", java);
}

/// What to lay over a session's `env` for a command that has been lent hosts, by the `proxy` that knows `token`.
pub fn lease_env(env: &Env, proxy: SocketAddr, token: &str) -> Env {
    let proxies = PROXIES.map(|name| (name, OsString::from(format!("http://palier:{token}@{proxy}"))));
    let offline = OFFLINE.into_iter().filter(|(name, ..)| env.contains_key(*name));
    let online = offline.map(|(name, _, online)| (name, online.into()));
    proxies
        .into_iter()
        .chain(online)
        .chain([(PROXY_PASSWORD, token.into())])
        .map(|(name, value)| (name.to_owned(), value))
        .collect()
}
