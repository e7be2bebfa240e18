//! Carrying a renewed login back to the user's own file.
//!
//! A refresh token is often good only once, so an agent that renews its login in the sandbox ends the one outside. But an
//! account can also bring settings and hooks, and nothing shows whose a token is. So a person decides.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use palier_policy::{Dirs, Env, read_text, real};
use serde_json::Value;

use super::preset::{Login, place};
use crate::out;
use crate::terminal::{self, Keyboard};

/// A login as the user had it when the program started.
pub struct Original {
    path: PathBuf,
    /// Its place in the program's home.
    name: PathBuf,
    pointers: Vec<String>,
    content: Value,
}

pub fn read(logins: &[Login], dirs: &Dirs, env: &Env) -> Vec<Original> {
    let read = |Login { file, values }: &Login| {
        let (path, name) = place(file, dirs, env).map(|(path, name)| (real(&path), name)).ok()?;
        Some(Original { content: json_at(&path)?, path, name, pointers: values.clone() })
    };
    logins.iter().filter_map(read).collect()
}

/// It follows no link, since the program may have left one.
fn json_at(path: &Path) -> Option<Value> {
    serde_json::from_str(&read_text(path).ok()?).ok()
}

/// Call it only once the program and all that it started have ended, since it asks on their terminal.
pub async fn offer_renewed(logins: &[Original], home: &Path) {
    for login in logins {
        if let Some(renewed) = json_at(&home.join(&login.name)).and_then(|copy| login.renewed_by(&copy))
            && let Err(error) = login.offer(&renewed).await
        {
            out::note(format_args!(
                "{} still has the login from before the program renewed it: {error}",
                login.path.display()
            ));
        }
    }
}

impl Original {
    /// The login with the values that `copy` has at its pointers, if any differs. Nothing else is taken.
    fn renewed_by(&self, copy: &Value) -> Option<Value> {
        let mut renewed = self.content.clone();
        for pointer in &self.pointers {
            if let Some((old, new)) = renewed.pointer_mut(pointer).zip(copy.pointer(pointer))
                && (old.is_string() && new.is_string() || old.is_number() && new.is_number())
            {
                *old = new.clone();
            }
        }
        Some(renewed).filter(|renewed| *renewed != self.content)
    }

    async fn offer(&self, renewed: &Value) -> Result<()> {
        let mut terminal =
            terminal::interactive().context("nobody could be asked. The next `palier wrap` here asks again")?;
        let mut keyboard = Keyboard::new(&terminal)?;
        keyboard.discard()?;
        write!(
            terminal,
            "palier: The program has renewed its login, so the one in {} may no longer work.\n  Say no if you distrust this \
             run: a login could be another account's, with that account's hooks.\n  Copy it there? [y/N] ",
            self.path.display()
        )?;
        let answer = keyboard.line().await.unwrap_or_default();
        ensure!(["y", "yes"].contains(&&*answer.trim().to_lowercase()), "you did not say yes");
        ensure!(json_at(&self.path).as_ref() == Some(&self.content), "it has changed meanwhile");
        let mut file = tempfile::NamedTempFile::new_in(self.path.parent().unwrap_or(&self.path))?;
        serde_json::to_writer_pretty(&mut file, renewed)?;
        file.as_file().sync_data()?;
        Ok(file.persist(&self.path).map(drop)?)
    }
}
