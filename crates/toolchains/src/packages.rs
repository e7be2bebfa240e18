//! The workspace's layer of system packages. A shim for `apt-get` fills it, and variables lead programs there.

use std::path::Path;

use crate::shims::script;
use crate::survey::Survey;

/// The workspace's layer.
#[derive(Clone, Copy, Debug)]
pub struct Packages<'a> {
    /// Its directory, which commands can write.
    pub dir: &'a Path,
    /// Whether the session can reach the distribution's mirrors.
    pub has_mirrors: bool,
}

/// It comes after `PATH` is set, since the layer's programs must not hide any other.
pub(crate) fn add(survey: &mut Survey<'_>) {
    if !Path::new("/usr/bin/apt-get").exists() {
        return;
    }
    let shims =
        ["bin/apt-get", "bin/apt", "bin/apt-cache"].map(|name| script(name, include_str!("../scripts/apt"), &[]));
    survey.plan.files.extend(shims);
    let Some(Packages { dir, has_mirrors }) = survey.input.packages else { return };
    survey.set("PALIER_SYSTEM", dir);
    append(survey, "PATH", dir, &["bin"]);
    // Build tools start afresh when these differ from the user's own, so they are set only where they may be needed.
    if !has_mirrors && dir.join("root").symlink_metadata().is_err() {
        return;
    }
    let (usr, triple) = (dir.join("root/usr"), format!("{}-linux-gnu", std::env::consts::ARCH));
    let (headers, libraries) = (["include", &format!("include/{triple}")], [&format!("lib/{triple}"), "lib"]);
    for name in ["C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"] {
        append(survey, name, &usr, &headers);
    }
    // With the last one, a library that a command has planted would run in an allowed `git status`.
    let for_loader = (!survey.input.asks).then_some("LD_LIBRARY_PATH");
    for name in ["LIBRARY_PATH", "LD_RUN_PATH"].into_iter().chain(for_loader) {
        append(survey, name, &usr, &libraries);
    }
    append(survey, "PKG_CONFIG_PATH", &usr, &[&format!("lib/{triple}/pkgconfig"), "share/pkgconfig"]);
    append(survey, "CMAKE_PREFIX_PATH", dir, &["root/usr"]);
}

/// Adds directories in `top` to the end of a search path.
fn append(survey: &mut Survey<'_>, name: &str, top: &Path, dirs: &[&str]) {
    let list = survey.plan.env.entry(name.to_owned()).or_default();
    for dir in dirs {
        list.push(if list.is_empty() { "" } else { ":" });
        list.push(top.join(dir));
    }
}
