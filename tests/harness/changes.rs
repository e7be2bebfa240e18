//! The operator's view of changes, and snapshots of a workspace to compare.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{Reply, World};

/// Each path of a tree, with its mode and its content or its target.
pub type Picture = BTreeMap<PathBuf, (u32, Vec<u8>)>;

impl World {
    /// The whole workspace. Git's index is left out, since git rewrites it at will.
    pub fn picture(&self) -> Picture {
        fn visit(top: &Path, relative: PathBuf, picture: &mut Picture) {
            let path = top.join(&relative);
            let metadata = path.symlink_metadata().unwrap();
            let content = match metadata.file_type() {
                kind if kind.is_symlink() => fs::read_link(&path).unwrap().into_os_string().into_encoded_bytes(),
                kind if kind.is_file() && !path.ends_with(".git/index") => fs::read(&path).unwrap_or_default(),
                _ => Vec::new(),
            };
            for entry in metadata.is_dir().then(|| fs::read_dir(&path).ok()).flatten().into_iter().flatten() {
                visit(top, relative.join(entry.unwrap().file_name()), picture);
            }
            picture.insert(relative, (metadata.mode(), content));
        }
        let mut picture = Picture::new();
        visit(&self.workspace, PathBuf::new(), &mut picture);
        picture
    }

    /// Fails the test unless the workspace is as in `picture`.
    #[track_caller]
    pub fn assert_is(&self, picture: &Picture) {
        let now = self.picture();
        let differing: Vec<_> =
            now.keys().chain(picture.keys()).filter(|path| now.get(*path) != picture.get(*path)).collect();
        assert!(differing.is_empty(), "these differ: {differing:?}");
    }

    /// Runs `palier diff`, `undo` or `apply` with `--json`. Its exit code must agree with what it prints.
    #[track_caller]
    pub fn changes(&self, line: &str) -> Value {
        let mut words: Vec<_> = line.split(' ').collect();
        words.insert(1, "--json");
        let output = self.palier(&words);
        let said: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        assert_eq!(output.status.success(), said.get("status").is_none_or(|status| status == "ok"), "{said:#}");
        said
    }

    /// Runs `palier undo` or `apply`, which must succeed, and gives the id under which that is recorded.
    #[track_caller]
    pub fn replays(&self, line: &str) -> String {
        let said = self.changes(line);
        assert_eq!(said["status"], "ok", "{said:#}");
        said["changes"]["id"].as_str().unwrap().to_owned()
    }
}

impl Reply {
    /// The protected files that the call wrote and that are now held.
    pub fn held(&self) -> Vec<&str> {
        self.output["held"].as_array().unwrap().iter().map(|path| path.as_str().unwrap()).collect()
    }

    /// The `changes`, each as its kind and its path.
    pub fn changes(&self) -> Vec<String> {
        listed(&self.output)
    }
}

pub fn listed(holder: &Value) -> Vec<String> {
    let changes = holder["changes"].as_array().unwrap_or_else(|| panic!("no changes in {holder:#}"));
    changes.iter().map(|it| format!("{} {}", it["kind"].as_str().unwrap(), it["path"].as_str().unwrap())).collect()
}
