//! `palier doctor`: shows what this host enforces, by trying.

mod trial;

use std::process::ExitCode;

use anyhow::Result;
use palier_api::client::Client;
use palier_api::v1::{self, Tier};
use palier_policy::{Config, Dirs, Level};
use palier_text::escape;
use serde_json::{Value, json};

use self::trial::{ACTIONS, Trial};
use crate::daemon::{self, Fault};
use crate::out;
use crate::service::apparmor;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Print the report as one JSON object
    #[arg(long)]
    json: bool,
}

enum Finding {
    /// Which actions got through, in this session.
    Tried([bool; 6], Box<v1::Session>),
    /// The level has no sessions, as the operator intends.
    Refused(String),
    /// The level should have sessions, and none opened.
    Broken(String),
}

struct Report {
    levels: Vec<(Level, Finding)>,
}

pub async fn main(args: Args) -> Result<ExitCode> {
    let config = Config::load(&Dirs::from_env()?)?;
    let client = daemon::connect().await?;
    let mut report = Report { levels: Vec::new() };
    for level in Level::ALL {
        report.levels.push((level, examine(&client, &config, level).await?));
    }
    if args.json { out::json(&report.to_json()) } else { report.print() }?;
    Ok(if report.is_sound() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn examine(client: &Client, config: &Config, level: Level) -> Result<Finding> {
    let trial = Trial::new()?;
    let handle = match trial.open(client, level).await {
        Ok(handle) => handle,
        Err(error)
            if Fault::is_refusal(&error) && level == Level::Yolo && !config.containers.contains_key("default") =>
        {
            return Ok(Finding::Refused(
                "it runs only in a container, and config.toml has no [containers.default]".to_owned(),
            ));
        }
        Err(error) if Fault::is_refusal(&error) && config.strict && level != Level::Yolo => {
            return Ok(Finding::Refused(error.to_string()));
        }
        Err(error) => return Ok(Finding::Broken(format!("{error:#}"))),
    };
    let granted = handle.session.level().name();
    let tried = |allowed| Finding::Tried(allowed, handle.session.clone().into());
    let finding = match tier_of(&handle.session) {
        _ if granted != level.name() => Finding::Refused(format!("max_safety lowers it to {granted}")),
        Tier::InPlace => tried(trial.through_tools(&handle).await?),
        Tier::Container => match trial.in_container(&handle).await? {
            Some(allowed) => tried(allowed),
            None => Finding::Broken("its tools changed files on the host".to_owned()),
        },
        _ => {
            let (by_tools, by_kernel) = (trial.through_tools(&handle).await?, trial.through_kernel(level)?);
            tried(std::array::from_fn(|at| by_tools[at] || by_kernel[at]))
        }
    };
    handle.close().await;
    Ok(finding)
}

fn tier_of(session: &v1::Session) -> Tier {
    session.enforcement.as_ref().map_or(Tier::Unspecified, v1::Enforcement::tier)
}

/// The actions that should get through. A container cannot reach the listener, which is on the host's loopback.
fn promised(level: Level, session: &v1::Session) -> [bool; 6] {
    ACTIONS.map(|(action, lowest)| level >= lowest && (action != "connect" || tier_of(session) != Tier::Container))
}

impl Finding {
    fn is_as_promised(&self, level: Level) -> bool {
        match self {
            Self::Tried(allowed, session) => *allowed == promised(level, session),
            Self::Refused(_) => true,
            Self::Broken(_) => false,
        }
    }
}

impl Report {
    /// Whether each level does what it promises, and at least one can open a session.
    fn is_sound(&self) -> bool {
        self.sessions().next().is_some() && self.levels.iter().all(|(level, finding)| finding.is_as_promised(*level))
    }

    fn sessions(&self) -> impl DoubleEndedIterator<Item = &v1::Session> {
        self.levels.iter().filter_map(|(_, finding)| match finding {
            Finding::Tried(_, session) => Some(&**session),
            _ => None,
        })
    }

    /// What is enforced at the highest level that opened on the host, since that level has the most protections.
    fn enforcement(&self) -> v1::Enforcement {
        let on_host = self.sessions().rfind(|session| session.level() != v1::Level::Yolo);
        on_host.and_then(|session| session.enforcement.clone()).unwrap_or_default()
    }

    /// What is in force at `yolo`.
    fn container(&self) -> Vec<&String> {
        let yolo = self.sessions().filter(|session| session.level() == v1::Level::Yolo);
        yolo.flat_map(|session| &session.enforcement).flat_map(|enforcement| &enforcement.protections).collect()
    }

    fn tier(&self) -> Option<&'static str> {
        match self.enforcement().tier() {
            Tier::Namespaces => Some("namespaces"),
            Tier::Landlock => Some("landlock"),
            Tier::Unspecified | Tier::Container | Tier::InPlace => None,
        }
    }

    /// What isolates commands, besides Landlock and seccomp.
    fn isolation(&self) -> Option<&'static str> {
        self.tier().map(|tier| match tier {
            "landlock" if self.gaps().iter().any(|gap| gap.name == "secrets") => "none",
            "landlock" => "supervisor",
            _ => "namespaces",
        })
    }

    /// The command that gets user namespaces from AppArmor, if that is what withholds them.
    fn apparmor_command(&self) -> Option<String> {
        apparmor::remedy().filter(|_| self.tier() != Some("namespaces"))
    }

    fn gaps(&self) -> Vec<&v1::Gap> {
        let mut gaps: Vec<_> = self.sessions().flat_map(|session| &session.gaps).collect();
        gaps.sort_by_key(|gap| &gap.name);
        gaps.dedup_by_key(|gap| &gap.name);
        gaps
    }

    fn to_json(&self) -> Value {
        let levels = self.levels.iter().map(|(level, finding)| {
            let (actions, refused) = match finding {
                Finding::Tried(allowed, _) => {
                    (ACTIONS.iter().zip(*allowed).map(|((action, _), allowed)| (*action, allowed)).collect(), None)
                }
                Finding::Refused(why) | Finding::Broken(why) => (Value::Null, Some(why)),
            };
            (level.name(), json!({ "ok": finding.is_as_promised(*level), "allowed": actions, "refused": refused }))
        });
        let enforcement = self.enforcement();
        json!({
            "ok": self.is_sound(),
            "kernel": kernel(),
            "landlock_abi": enforcement.landlock_abi,
            "tier": self.tier(),
            "isolation": self.isolation(),
            "limits": enforcement.limits,
            "protections": enforcement.protections,
            "container": self.container(),
            "levels": Value::from_iter(levels),
            "gaps": self.gaps(),
            "apparmor_command": self.apparmor_command(),
        })
    }

    fn print(&self) -> std::io::Result<()> {
        let v1::Enforcement { landlock_abi, limits, .. } = self.enforcement();
        let shell = self.tier().map_or("no shell opened".to_owned(), |tier| format!("tier {tier}, limits by {limits}"));
        out::line(format_args!("Linux {}, Landlock ABI {landlock_abi}, {shell}", kernel()))?;
        out::line(match self.isolation() {
            Some("supervisor") => "Commands have no user namespaces, so a supervisor isolates them.\n",
            Some("none") => "Commands have no user namespaces, and no supervisor can stand in for them.\n",
            _ => "",
        })?;

        let row = |first: &str, cells: [String; 6]| {
            let padded =
                cells.iter().zip(ACTIONS).map(|(cell, (title, _))| format!("{cell:<0$}", title.len().max(8) + 2));
            out::line(format!("{first:<13}{}", String::from_iter(padded)).trim_end())
        };
        row("", ACTIONS.map(|(action, _)| action.replace('_', " ")))?;
        for (level, finding) in &self.levels {
            match finding {
                Finding::Tried(allowed, session) => {
                    row(level.name(), std::array::from_fn(|at| cell(allowed[at], promised(*level, session)[at])))
                }
                Finding::Refused(why) => out::line(format_args!("{level:<13}refused: {}", escape::line(why))),
                Finding::Broken(why) => out::line(format_args!("{level:<13}FAILED: {}", escape::line(why))),
            }?;
        }

        for (at, protection) in self.container().into_iter().enumerate() {
            out::line(format_args!("{}{}", if at == 0 { "\nyolo: " } else { "      " }, escape::line(protection)))?;
        }
        let gaps = self.gaps();
        for gap in &gaps {
            out::line(format_args!("\ngap {}: {}\n  remedy: {}", gap.name, gap.description, gap.remedy))?;
        }
        if let Some(command) = self.apparmor_command() {
            apparmor::advise(&command)?;
        }
        out::line(match (self.is_sound(), gaps.is_empty()) {
            (true, true) => "\nEach level does what it promises, with no gaps.",
            (true, false) => "\nEach level does what it promises, with the gaps above.",
            (false, _) => "\nThis host does NOT run every level as promised: see what is in capitals, or refused.",
        })
    }
}

fn cell(allowed: bool, promised: bool) -> String {
    let word = if allowed { "allowed" } else { "blocked" };
    if allowed == promised { word.to_owned() } else { word.to_uppercase() + "!" }
}

fn kernel() -> String {
    rustix::system::uname().release().to_string_lossy().into_owned()
}
