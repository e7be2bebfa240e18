//! Small programs that come first on `PATH`. They run confined, as part of a command: they help, and enforce nothing.

use std::path::Path;

use crate::File;
use crate::survey::Survey;

pub(crate) fn add(survey: &mut Survey<'_>) {
    let files = &mut survey.plan.files;
    files.extend(["bin/sudo", "bin/doas", "bin/su"].map(|name| script(name, include_str!("../scripts/sudo"), &[])));
    files.push(script("bin/palier-no-editor", include_str!("../scripts/no-editor"), &[]));
    files.push(script("bin/palier-connect", include_str!("../scripts/connect"), &[]));
}

/// A program made of `source`, with `variables` set right after its first line.
pub(crate) fn script(name: &str, source: &str, variables: &[(&str, &Path)]) -> File {
    let (interpreter, body) = source.split_once('\n').unwrap_or_default();
    let mut bytes = format!("{interpreter}\n").into_bytes();
    for (variable, value) in variables {
        bytes.extend([variable.as_bytes(), b"=", &quote(value), b"\n"].concat());
    }
    bytes.extend(body.as_bytes());
    File { name: name.into(), bytes, executable: true }
}

/// `path` as one word of the shell.
pub(crate) fn quote(path: &Path) -> Vec<u8> {
    let pieces = Vec::from_iter(path.as_os_str().as_encoded_bytes().split(|byte| *byte == b'\''));
    [b"'", &*pieces.join(&br"'\''"[..]), b"'"].concat()
}
