//! A name for a user whose account comes from LDAP, SSSD or systemd-homed.
//!
//! Commands cannot reach those services, and programs such as ssh and git fail for a user who has no name.

use std::path::Path;

use palier_launcher::{ACCOUNT_FILES, Spec, SupportFile};
use palier_sandbox::Isolation;

/// Copies of `/etc/passwd` and `/etc/group` with the user's lines added, where those are missing.
pub fn files(spec: &Spec, warnings: &mut Vec<String>) -> Vec<SupportFile> {
    let id_in = |line: &[u8]| line.split(|byte| *byte == b':').nth(2).map(<[u8]>::to_vec);
    let completed = |(name, line): (&str, &Option<String>)| {
        let (line, listed) = (line.as_ref()?.as_bytes(), std::fs::read(Path::new("/").join(name)).ok()?);
        let is_missing = !listed.split(|byte| *byte == b'\n').any(|other| id_in(other) == id_in(line));
        let bytes = [listed.trim_ascii_end(), b"\n", line, b"\n"].concat();
        is_missing.then(|| SupportFile { name: name.into(), bytes, executable: false })
    };
    let files = Vec::from_iter(ACCOUNT_FILES.into_iter().zip(&spec.account).filter_map(completed));
    if spec.isolation == Isolation::LandlockOnly && files.iter().any(|file| file.name == Path::new(ACCOUNT_FILES[0])) {
        warnings.push(
            "your account is not in /etc/passwd, so programs that look up your name, such as ssh and whoami, may fail: \
             Palier can add it for commands only with user namespaces or a supervisor"
                .to_owned(),
        );
    }
    files
}
