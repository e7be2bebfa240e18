//! Git's global configuration.
//!
//! The copy is written afresh from the settings that are kept. Each included file gets a copy of its own under the same
//! condition, which git then judges in whichever repository a command is in.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use palier_workspace::git::config::{self, Setting};

use super::{is_listed, without_credentials};
use crate::survey::Survey;
use crate::{Env, File};

/// The copy of the user's global ignore file.
pub(crate) const IGNORE: &str = ".config/git/ignore";
/// The copy of the user's global attributes file.
pub(crate) const ATTRIBUTES: &str = ".config/git/attributes";

/// The most files that are copied, which also ends a loop of includes.
const MAX_FILES: usize = 16;

/// Sections that hold only preferences.
const SECTIONS: &str = "advice apply author blame branch checkout color column committer fetch grep index init log \
    pretty pull push rebase rerere safe status";

/// Single keys. Signing is not among them: it needs a key that commands cannot have.
const KEYS: &str = "user.name user.email user.useconfigonly commit.cleanup commit.verbose tag.sort \
    core.abbrev core.autocrlf core.commentchar core.eol core.quotepath core.safecrlf core.whitespace \
    diff.algorithm diff.colormoved diff.mnemonicprefix diff.noprefix diff.renames diff.submodule \
    merge.conflictstyle merge.ff submodule.recurse http.sslcainfo protocol.version \
    filter.lfs.clean filter.lfs.smudge filter.lfs.process filter.lfs.required";

pub(super) fn copy(survey: &mut Survey<'_>) {
    survey.plan.git = survey.which("git");
    let sources = match survey.path_var("GIT_CONFIG_GLOBAL") {
        Some(only) => vec![only],
        None => vec![survey.locate("", "$CONFIG/git/config"), survey.home.join(".gitconfig")],
    };
    let mut copier = Copier {
        ignore: survey.locate("", "$CONFIG/git/ignore"),
        attributes: survey.locate("", "$CONFIG/git/attributes"),
        files: 0,
        survey,
    };
    let mut settings = Vec::from_iter(sources.iter().flat_map(|source| copier.filter(source)));

    let Copier { ignore, attributes, .. } = copier;
    for (key, name, source) in [("excludesfile", IGNORE, ignore), ("attributesfile", ATTRIBUTES, attributes)] {
        let contents = survey.contents(&source).unwrap_or_default();
        settings.push(Setting::new("core", key, store(survey, name, contents).as_os_str().as_bytes()));
    }
    // A process that detached would be killed, half way through, when its command ends.
    settings.extend(["gc", "maintenance"].map(|section| Setting::new(section, "autodetach", b"false")));
    let global = store(survey, ".gitconfig", config::render(&settings));
    survey.set("GIT_CONFIG_GLOBAL", global);
}

/// Keeps a copy, and gives its path. Git's config can name programs, so where a rule may let `git status` run without
/// the yes that other commands need, it goes where no agent can write.
fn store(survey: &mut Survey<'_>, name: &str, bytes: Vec<u8>) -> PathBuf {
    let (dir, files) = match survey.input.asks {
        true => (survey.input.support, &mut survey.plan.files),
        false => (survey.input.home, &mut survey.plan.seeds),
    };
    files.push(File::data(name, bytes));
    dir.join(name)
}

struct Copier<'s, 'a> {
    survey: &'s mut Survey<'a>,
    ignore: PathBuf,
    attributes: PathBuf,
    files: usize,
}

impl Copier<'_, '_> {
    /// The settings for the copy of `source`.
    fn filter(&mut self, source: &Path) -> Vec<Setting> {
        let dir = source.parent().unwrap_or(source);
        let mut kept = Vec::new();
        for mut setting in self.read(source) {
            let name = String::from_utf8_lossy(&setting.name()).into_owned();
            let value = setting.value.as_deref().map(|value| String::from_utf8_lossy(value).into_owned());
            if [&name].into_iter().chain(&value).any(|text| without_credentials(text) != *text) {
                continue;
            }
            let path = config::locate(setting.path(), dir, Some(&self.survey.home)).unwrap_or_default();
            match &*name {
                "core.excludesfile" => self.ignore = path,
                "core.attributesfile" => self.attributes = path,
                _ if setting.is_include() => {
                    let Some(copy) = self.include(&path) else { continue };
                    setting.subsection = setting.subsection.map(|condition| self.anchor(condition, dir));
                    kept.push(Setting { value: Some(copy.as_os_str().as_bytes().into()), ..setting });
                }
                _ if is_kept(&setting.section, &name, value.as_deref()) => {
                    if name == "http.sslcainfo" {
                        self.survey.expose_certificates(&path);
                    }
                    kept.push(setting);
                }
                _ => {}
            }
        }
        kept
    }

    /// Copies an included file, and gives the copy's path.
    fn include(&mut self, source: &Path) -> Option<PathBuf> {
        self.files += 1;
        let name = (self.files < MAX_FILES).then(|| format!(".config/git/include-{}", self.files))?;
        let text = config::render(&self.filter(source));
        Some(store(self.survey, &name, text))
    }

    /// Spells out the start of the path in an include's condition, such as `gitdir:~/work/`. In the copy, `./` would no
    /// longer mean `dir`, nor `~/` the user's home.
    fn anchor(&self, mut condition: Vec<u8>, dir: &Path) -> Vec<u8> {
        if let Some(at) = condition.windows(3).position(|start| start == b":./" || start == b":~/") {
            let base = if condition[at + 1] == b'.' { dir } else { &self.survey.plan.real_home };
            condition.splice(at + 1..at + 2, base.as_os_str().as_bytes().iter().copied());
        }
        condition
    }

    /// The settings of one file, without those of its includes.
    fn read(&mut self, source: &Path) -> Vec<Setting> {
        self.survey.warn_if_distrusted(source, "its settings are not copied");
        config::parse(&self.survey.contents(source).unwrap_or_default()).unwrap_or_else(|| {
            let warning = format!("the settings in {source:?} are not copied: it is not a valid git config");
            self.survey.plan.warnings.push(warning);
            Vec::new()
        })
    }
}

fn is_kept(section: &str, key: &str, value: Option<&str>) -> bool {
    match section {
        // A shell alias can hold anything, and so can one that sets configuration.
        "alias" => value.is_some_and(|value| !value.starts_with(['!', '-'])),
        "url" => key.ends_with("insteadof"),
        _ => is_listed(SECTIONS, section) || is_listed(KEYS, key),
    }
}

/// The variables that add `settings` to those in `env`. Settings in the environment outrank the repository's own.
pub(crate) fn add_settings<const N: usize>(env: &Env, settings: [(&str, OsString); N]) -> Env {
    let first = env.get("GIT_CONFIG_COUNT").and_then(|count| count.to_str()?.parse::<u16>().ok()).unwrap_or(0);
    let first = usize::from(first);
    let mut added = Env::from([("GIT_CONFIG_COUNT".into(), (first + N).to_string().into())]);
    for (index, (key, value)) in (first..).zip(settings) {
        added.insert(format!("GIT_CONFIG_KEY_{index}"), key.into());
        added.insert(format!("GIT_CONFIG_VALUE_{index}"), value);
    }
    added
}
