//! `palier profile`: what each profile allows. It reads the files itself, and needs no daemon.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use palier_policy::{Catalog, Config, Context, Dirs, Env, Listing, Origin, Profile, Rights, Summary, WorkspaceMode};
use palier_text::{escape, layout};
use serde_json::{Value, json};

use crate::{daemon, out};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// The workspace [default: the current directory]
    #[arg(short = 'C', long = "workspace", value_name = "DIR", global = true)]
    dir: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// List every profile, the broken and the shadowed included
    List,
    /// Show what an agent may do, and where its profile comes from
    Show {
        /// A profile's name, or the path of its file
        agent: String,
    },
    /// Check a profile, and print its effective level, tools and warnings
    Check {
        /// The path of a profile's file, or its name
        file: String,
    },
    /// Let a file grant and approve as your own profiles do, until it is edited
    Trust {
        /// A profile's name, or the path of its file
        agent: String,
    },
}

pub fn main(args: Args) -> Result<ExitCode> {
    let outcome = Setting::load(&args).and_then(|setting| match args.action.as_ref().unwrap_or(&Action::List) {
        Action::List => setting.list(),
        Action::Show { agent } => setting.print(&setting.describe(&setting.catalog.find(agent)?)?),
        Action::Check { file } => setting.print(&json!(setting.summarize(&setting.catalog.find(file)?)?)),
        Action::Trust { agent } => setting.trust(agent),
    });
    if let (Err(error), true) = (&outcome, args.json) {
        out::json(&json!({ "error": format!("{error:#}") }))?;
    }
    outcome.map(|()| ExitCode::SUCCESS)
}

/// The config, environment and workspace with which a session would be opened.
struct Setting {
    catalog: Catalog,
    config: Config,
    workspace: PathBuf,
    env: Env,
    json: bool,
}

impl Setting {
    fn load(args: &Args) -> Result<Self> {
        let (dirs, workspace) = (Dirs::from_env()?, daemon::workspace(args.dir.as_deref())?);
        let catalog = Catalog::new(&dirs, Some(&workspace));
        Ok(Self { catalog, config: Config::load(&dirs)?, workspace, env: daemon::environment(), json: args.json })
    }

    fn context(&self) -> Context<'_> {
        Context { config: &self.config, workspace: &self.workspace, env: &self.env, parent: None }
    }

    fn summarize(&self, profile: &Profile) -> Result<Summary> {
        Ok(Rights::summarize(profile, self.context())?)
    }

    fn describe(&self, profile: &Profile) -> Result<Value> {
        let Summary { name, safety, tools, warnings } = self.summarize(profile)?;
        let mut about = json!({
            "name": name,
            "display_name": profile.display_name,
            "description": profile.description,
            "origin": profile.origin.to_string(),
            "path": profile.path.as_ref().map(|path| path.to_string_lossy()),
            "safety": safety,
            "tools": tools,
        });
        // A profile that can have no session has no more to show, and a warning says why.
        if let Ok(Rights { grants, subagent, workspace_mode, system_prompt, .. }) =
            Rights::resolve(profile, self.context())
        {
            about["subagent"] = subagent.into();
            about["read_only"] = (workspace_mode == WorkspaceMode::ReadOnly).into();
            for (key, paths) in [("read", &grants.read), ("write", &grants.write), ("sockets", &grants.sockets)] {
                about[key] = paths.iter().map(|path| path.value.to_string_lossy()).collect();
            }
            about["hosts"] = grants.hosts.patterns().into();
            about["env"] =
                grants.env.keys().chain(grants.env_from.iter().flat_map(|from| &from.names)).cloned().collect();
            about["system_prompt"] = system_prompt.into();
        }
        about["warnings"] = warnings.into();
        Ok(about)
    }

    /// Shows the profile as pinned, so that the operator sees what they have just let it grant.
    fn trust(&self, agent: &str) -> Result<()> {
        let profile = self.catalog.trust(self.catalog.find(agent)?)?;
        match profile.origin {
            Origin::Pinned => out::note(format_args!("{} is trusted until it is edited", profile.file)),
            _ => out::note(format_args!("{} is already the operator's", profile.file)),
        }
        self.print(&self.describe(&profile)?)
    }

    fn list(&self) -> Result<()> {
        let entries: Vec<_> = self.catalog.list().into_iter().map(|listing| self.entry(listing)).collect();
        if self.json {
            return Ok(out::json(&entries.into())?);
        }
        let rows = entries.iter().map(|entry| {
            let remark = match (entry["error"].as_str(), entry["shadowed_by"].as_str()) {
                (Some(error), _) => format!("broken: {error}"),
                (None, Some(other)) => format!("shadowed by {other}"),
                (None, None) => layout::clip(&words(&entry["description"]), 80),
            };
            [words(&entry["name"]), words(&entry["safety"]), words(&entry["origin"]), remark]
        });
        Ok(out::table(["NAME", "SAFETY", "ORIGIN", "DESCRIPTION"], rows)?)
    }

    fn entry(&self, listing: Listing) -> Value {
        let described = listing.profile.map_err(Into::into).and_then(|profile| self.describe(&profile));
        let path = listing.path.as_ref().map(|path| path.to_string_lossy());
        let mut entry =
            described.unwrap_or_else(|error| json!({ "name": listing.name, "path": path, "error": error.to_string() }));
        entry["shadowed_by"] = listing.shadowed_by.into();
        entry
    }

    /// Prints JSON, or for a person a line for each key that is not empty.
    fn print(&self, about: &Value) -> Result<()> {
        if self.json {
            return Ok(out::json(about)?);
        }
        for (key, value) in about.as_object().into_iter().flatten() {
            let paragraphs = match value {
                Value::Array(warnings) if key == "warnings" => warnings.iter().map(words).collect(),
                other => vec![words(other)],
            };
            for paragraph in paragraphs.iter().filter(|paragraph| !paragraph.is_empty()) {
                let label = if key == "warnings" { "warning" } else { key };
                out::line(format_args!("{label:<15}{}", escape::block(paragraph).join(&format!("\n{:15}", ""))))?;
            }
        }
        Ok(())
    }
}

fn words(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(words).collect::<Vec<_>>().join(", "),
        Value::Bool(true) => "yes".to_owned(),
        _ => String::new(),
    }
}
