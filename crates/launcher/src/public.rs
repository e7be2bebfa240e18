//! The parts of a directory that every user may read.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use palier_sandbox::{Access, Rules};

use crate::Result;

/// Allows what every user may read beneath `dir`. File permissions alone would give root, or a member of a group such
/// as `shadow`, much more.
///
/// Gives the directories that are only partly public, in which a new file will have no rule.
pub fn allow_public(dir: &Path, rules: &mut Rules) -> Result<Vec<PathBuf>> {
    let mut public = Vec::new();
    if find_public(dir, &mut public) {
        public = vec![dir.to_owned()];
    }
    rules.allow(dir, Access::List)?;
    for path in &public {
        // One that has gone since it was listed simply gets no rule.
        let _ = rules.allow(path, Access::Run);
    }
    let mixed = BTreeSet::from_iter(public.iter().filter_map(|part| part.parent()).filter(|it| it.starts_with(dir)));
    Ok(mixed.into_iter().map(Path::to_owned).collect())
}

/// Says whether all of `dir` is public. If it is not, adds its largest public parts to `found`.
fn find_public(dir: &Path, found: &mut Vec<PathBuf>) -> bool {
    let Ok(entries) = fs::read_dir(dir) else { return false };
    let (mut parts, mut whole) = (Vec::new(), true);
    for entry in entries.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink())) {
        let is_public = entry.metadata().is_ok_and(|metadata| match metadata.is_dir() {
            true => metadata.mode() & 0o005 == 0o005 && find_public(&entry.path(), found),
            false => metadata.mode() & 0o004 != 0,
        });
        parts.extend(is_public.then(|| entry.path()));
        whole &= is_public;
    }
    if !whole {
        found.append(&mut parts);
    }
    whole
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn only_the_parts_that_all_may_read_are_public() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path();
        let modes = [
            ("open/", 0o755),
            ("open/a", 0o644),
            ("mixed/", 0o755),
            ("mixed/b", 0o644),
            ("mixed/key", 0o640),
            ("shut/", 0o750),
            ("shut/c", 0o644),
        ];
        for (name, mode) in modes {
            if name.ends_with('/') { fs::create_dir(top.join(name)) } else { fs::write(top.join(name), "") }.unwrap();
            fs::set_permissions(top.join(name), fs::Permissions::from_mode(mode)).unwrap();
        }
        let mut found = Vec::new();
        assert!(!find_public(top, &mut found));
        found.sort();
        assert_eq!(found, [top.join("mixed/b"), top.join("open")]);
    }
}
