//! Git's global configuration.
//!
//! Git itself parses each file, so there is no second opinion on its syntax. Each included file gets a copy of its own
//! under the same condition, which git then judges in whichever repository a command is in.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::{is_listed, without_credentials};
use crate::survey::Survey;
use crate::unconfined::SystemProgram;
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

/// A process that detached would be killed, half way through, when its command ends.
const OVERRIDES: &str = "[gc]\n\tautoDetach = false\n[maintenance]\n\tautoDetach = false\n";

pub(super) fn copy(survey: &mut Survey<'_>) {
    survey.plan.git = survey.which("git");
    let sources = match survey.path_var("GIT_CONFIG_GLOBAL") {
        Some(only) => vec![only],
        None => vec![survey.locate("", "$CONFIG/git/config"), survey.home.join(".gitconfig")],
    };
    let mut copier = Copier {
        ignore: survey.locate("", "$CONFIG/git/ignore"),
        attributes: survey.locate("", "$CONFIG/git/attributes"),
        git: SystemProgram::find(survey, "git"),
        files: 0,
        survey,
    };
    let mut config: String = sources.iter().map(|source| copier.filter(source)).collect();

    let Copier { ignore, attributes, .. } = copier;
    for (key, name, source) in [("core.excludesFile", IGNORE, ignore), ("core.attributesFile", ATTRIBUTES, attributes)]
    {
        let contents = survey.contents(&source).unwrap_or_default();
        config += &setting(key, Some(&store(survey, name, contents).to_string_lossy()));
    }
    let global = store(survey, ".gitconfig", (config + OVERRIDES).into());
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
    git: Option<SystemProgram>,
    files: usize,
}

impl Copier<'_, '_> {
    /// The text of the copy of `source`.
    fn filter(&mut self, source: &Path) -> String {
        let dir = source.parent().unwrap_or(source);
        let mut copy = String::new();
        for entry in self.list(source).unwrap_or_default().split_terminator('\0') {
            let (key, value) = entry.split_once('\n').map_or((entry, None), |(key, value)| (key, Some(value)));
            if without_credentials(entry) != entry {
                continue;
            }
            let section = key.split('.').next().unwrap_or_default();
            let path = self.path(dir, value.unwrap_or_default());
            match key {
                "core.excludesfile" => self.ignore = path,
                "core.attributesfile" => self.attributes = path,
                _ if matches!(section, "include" | "includeif") && key.ends_with(".path") => {
                    // In a condition, `./` means the directory of the file that holds it, and `~/` the user's home.
                    let key = key.replacen(":./", &format!(":{}/", dir.display()), 1);
                    let key = key.replacen(":~/", &format!(":{}/", self.survey.plan.real_home.display()), 1);
                    copy.extend(self.include(&path).map(|included| setting(&key, Some(&included))));
                }
                _ if is_kept(section, key, value) => {
                    if key == "http.sslcainfo" {
                        self.survey.expose(&path);
                    }
                    copy += &setting(key, value);
                }
                _ => {}
            }
        }
        copy
    }

    /// Copies an included file, and gives the copy's path.
    fn include(&mut self, source: &Path) -> Option<String> {
        self.files += 1;
        let name = (self.files < MAX_FILES).then(|| format!(".config/git/include-{}", self.files))?;
        let text = self.filter(source);
        Some(store(self.survey, &name, text.into()).to_string_lossy().into_owned())
    }

    fn path(&self, dir: &Path, value: &str) -> PathBuf {
        value.strip_prefix("~/").map_or_else(|| dir.join(value), |rest| self.survey.home.join(rest))
    }

    /// The entries of one file. Git runs outside any repository and reads no other file.
    fn list(&mut self, source: &Path) -> Option<String> {
        self.survey.warn_if_distrusted(source, "its settings are not copied");
        let file = self.survey.resolve(source).filter(|real| real.is_file())?;
        let listing = self.git.as_ref().and_then(|git| {
            git.output(|git| {
                git.args(["config", "--no-includes", "--null", "--list", "--file"]).arg(file);
                git.envs([("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_DIR", "/nonexistent")])
            })
        });
        if listing.is_none() && self.survey.plan.git.is_some() {
            self.survey.plan.warnings.push(format!(
                "the settings in {source:?} are not copied: that needs a git in /usr/bin or /usr/local/bin to read them"
            ));
        }
        Some(String::from_utf8_lossy(&listing?).into_owned())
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

/// One entry in git's syntax, under a header of its own.
fn setting(key: &str, value: Option<&str>) -> String {
    let quote = |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"));
    let (header, name) = key.rsplit_once('.').unwrap_or_default();
    let header = header.split_once('.').map_or(header.to_owned(), |(section, sub)| format!("{section} {}", quote(sub)));
    let value = value.map(|value| format!(" = {}", quote(value))).unwrap_or_default();
    format!("[{header}]\n\t{name}{value}\n")
}
