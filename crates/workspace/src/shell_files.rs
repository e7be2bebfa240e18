//! What a session's file tools share with its commands: their `/tmp`, their home, the system and the toolchains.

use std::path::Path;

use crate::{
    ShellFiles, ShellHandles, Workspace, sys,
    workspace::{Root, Shell},
};

impl Workspace {
    /// Lets the tools reach a session's `files`. Without `handles`, only those that are read.
    pub fn with_shell(mut self, files: &ShellFiles, handles: Option<ShellHandles>) -> Self {
        let mut roots: Vec<_> = files.read.iter().filter_map(|path| Root::open(path, path, false).ok()).collect();
        if let Some(ShellHandles { tmp, home }) = handles {
            // Each is a root so that it cannot be deleted, which would take the mount away from the commands.
            let caches = files
                .caches
                .iter()
                .filter_map(|cache| Some((cache, sys::descend(&home, cache.strip_prefix(&files.home).ok()?).ok()?)));
            let scratch = Vec::from_iter(caches).into_iter().chain([(&files.tmp, tmp), (&files.home, home)]);
            roots.extend(scratch.map(|(path, handle)| Root {
                path: path.clone(),
                spelling: path.clone(),
                writable: true,
                handle: Some(handle),
            }));
        }
        // The workspace and the grants have rules of their own, for all that they hold.
        roots.retain(|root| !self.is_own(&root.path));
        self.shell = Shell { roots, files: Some(files.clone()) };
        self
    }

    /// Whether a resolved path lies in the workspace or a grant.
    pub fn is_own(&self, path: &Path) -> bool {
        self.roots.iter().any(|root| path.starts_with(&root.path))
    }

    /// Whether a resolved path lies in the commands' `/tmp` or home.
    pub fn is_scratch(&self, path: &Path) -> bool {
        // A toolchain may be mounted under /tmp, and the home may lie there.
        let holders = self.shell.roots.iter().filter(|root| path.starts_with(&root.path));
        holders.max_by_key(|root| root.path.as_os_str().len()).is_some_and(|root| root.writable) && !self.is_own(path)
    }

    /// Whether the tools may change what is at a resolved path.
    pub fn is_writable(&self, path: &Path) -> bool {
        self.roots.iter().any(|root| root.writable && path.starts_with(&root.path)) || self.is_scratch(path)
    }

    /// Whether a way down from one of the commands' places ends before this entry.
    pub fn is_excluded(&self, path: &Path) -> bool {
        self.shell.files.iter().flat_map(|files| &files.excluded).any(|top| top == path)
            && !path.parent().is_some_and(|dir| self.is_own(dir))
    }

    /// Whether a resolved path is a root or holds one.
    pub fn holds_root(&self, path: &Path) -> bool {
        self.roots.iter().chain(&self.shell.roots).any(|root| root.path.starts_with(path))
    }

    /// What to add to the refusal of a path that leads outside.
    pub fn other_places(&self, typed: &str) -> &'static str {
        match &self.shell.files {
            None => " Only an agent with `bash` also has a /tmp, a home of its own and the system's files.",
            Some(files)
                if files.tmp != Path::new("/tmp")
                    && files.aliases.is_empty()
                    && Path::new(typed).starts_with("/tmp") =>
            {
                " On this host a session has no /tmp: start the path with $TMPDIR."
            }
            Some(_) => "",
        }
    }
}
