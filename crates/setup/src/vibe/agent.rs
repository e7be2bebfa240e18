//! The edits to Vibe's agent file. Whatever is not named here stays as it is, comments included.

use palier_policy::Tool;
use toml_edit::{Array, ArrayOfTables, Item, Table, TableLike, Value};

use crate::files::Toml;
use crate::server::{STARTUP_SECONDS, Server, identifier};

const HEADING: &str = "# Palier runs this agent's tools. Its rules and its prompt are in the profile that `--agent` \
                       names\n\
                       # below: edit that file, then run `palier setup vibe --write` again.\n\n";

/// The keys that only the profile has. A copy in Vibe's file would invite edits that do nothing.
const PROFILE_KEYS: &[&str] =
    &["system_prompt", "auto_approve", "bypass_tool_permissions", "disabled_tools", "base_disabled", "palier"];

/// Vibe's own tools that touch neither the workspace nor the network.
const HARMLESS: &[&str] = &["todo", "skill"];
const ASK: &str = "ask_user_question";

/// What lies between these in `instructions` is written anew each time.
const MARKS: (&str, &str) = ("<palier>", "</palier>");

/// A key whose value has a type that cannot be edited.
type WrongType = &'static str;

pub struct Agent {
    pub file: Toml,
    /// The name of its MCP server, which Vibe puts before each tool's. Each agent has its own, so that one agent's
    /// permissions never cover another's tools.
    server: String,
}

fn server_name(agent: &str) -> String {
    identifier(&format!("palier_{agent}"), '_')
}

/// What the file gives `palier mcp` as `--agent`, if it starts that.
pub fn profile_of(file: &Toml, agent: &str) -> Option<String> {
    let servers = file.body.get("mcp_servers")?.clone().into_array_of_tables().ok()?;
    let server = servers.iter().find(|server| is_named(server, &server_name(agent)))?;
    let args = strings(server.get("args"));
    args.iter().skip_while(|arg| !matches!(arg.as_str(), "--agent" | "-a")).nth(1).cloned()
}

/// The glob that matches just this name.
fn literal(name: &str) -> String {
    name.chars().map(|c| if "*?[:".contains(c) { format!("[{c}]") } else { c.to_string() }).collect()
}

fn is_named(server: &Table, name: &str) -> bool {
    server.get("name").and_then(Item::as_str) == Some(name)
}

fn strings(list: Option<&Item>) -> Vec<String> {
    list.and_then(Item::as_array).into_iter().flatten().filter_map(Value::as_str).map(str::to_owned).collect()
}

impl Agent {
    pub fn new(file: Toml, name: &str) -> Self {
        Self { file, server: server_name(name) }
    }

    /// Drops the settings that only Vibe reads, and returns their names.
    pub fn keep_only_basics(&mut self) -> Vec<String> {
        const BASICS: &[&str] =
            &["display_name", "description", "safety", "agent_type", "instructions", "enabled_tools"];
        let mut dropped = Vec::new();
        self.file.body.retain(|key, _| {
            let keep = BASICS.contains(&key) || PROFILE_KEYS.contains(&key);
            dropped.extend((!keep && key != "tools").then(|| key.to_owned()));
            keep
        });
        dropped
    }

    /// Removes from the original file the settings that the profile now has. Returns the enabled tools that are lost.
    pub fn remove_profile_keys(&mut self, name: &str) -> Vec<String> {
        let body = &mut self.file.body;
        let (enabled, disabled) = (strings(body.get("enabled_tools")), strings(body.get("disabled_tools")));
        let names =
            |list: &[String], tool: &str| list.iter().any(|name| name == "*" || name.eq_ignore_ascii_case(tool));
        let kept =
            HARMLESS.iter().filter(|tool| (enabled.is_empty() || names(&enabled, tool)) && !names(&disabled, tool));
        let kept = Array::from_iter(kept.copied());

        body.retain(|key, _| !PROFILE_KEYS.contains(&key));
        set(body.as_table_mut(), "enabled_tools", kept);
        set(body.as_table_mut(), "instructions", "");
        // Vibe starts servers once. After a switch to another agent, that one would have this one's tools, or its own
        // unconfined ones, so none is offered.
        body.entry("enabled_agents").or_insert(Array::from_iter([literal(name)]).into());
        for key in ["safety", "agent_type"] {
            // Palier takes these in any letter case, and Vibe does not.
            let word = body.get(key).and_then(Item::as_str).map(|word| word.trim().to_ascii_lowercase());
            word.into_iter().for_each(|word| set(body.as_table_mut(), key, word));
        }
        if let Some(tools) = body.get_mut("tools").and_then(Item::as_table_like_mut) {
            let ours = tools.iter().map(|(name, _)| name.to_owned()).filter(|name| Tool::from_name(name).is_some());
            ours.collect::<Vec<_>>().iter().for_each(|name| drop(tools.remove(name)));
        }
        self.file.heading.insert_str(0, HEADING);
        let is_lost = |name: &String| {
            let is_pattern = name.starts_with("re:") || name.contains(['*', '?', '[']);
            !is_pattern && Tool::from_name(name).is_none() && !HARMLESS.contains(&name.as_str())
        };
        enabled.into_iter().filter(is_lost).collect()
    }

    /// Gives the agent the server's tools. Returns the other tools that the user has enabled, which are not confined.
    pub fn route(&mut self, server: &Server, prompt: &str) -> Result<Vec<String>, WrongType> {
        // Vibe has no elicitation, but it does have a dialog for questions.
        let served: Vec<_> = server.tools.iter().map(|tool| tool.name()).filter(|tool| *tool != ASK).collect();
        let unconfined = self.enable(&served, server.tools.contains(&Tool::AskUserQuestion));
        self.instruct(&served, prompt);
        set(self.file.body.as_table_mut(), "enable_background_processes", false);
        self.start(server, &served)?;
        self.leave_asking_to_palier(&served)?;
        Ok(unconfined)
    }

    fn enable(&mut self, served: &[&str], asks: bool) -> Vec<String> {
        let own = |tool: &str| format!("{}_{tool}", self.server);
        let is_managed =
            |name: &str| name == ASK || name == own("none") || Tool::all().any(|tool| name == own(tool.name()));
        let before = strings(self.file.body.get("enabled_tools"));
        let others: Vec<_> = before.iter().filter(|name| !is_managed(name)).cloned().collect();

        let mut names: Vec<_> = served.iter().map(|tool| own(tool)).collect();
        names.extend(asks.then(|| ASK.to_owned()).into_iter().chain(others.clone()));
        // To Vibe, an empty list means every tool.
        names.extend(names.is_empty().then(|| own("none")));
        if names != before {
            let mut list = Array::from_iter(&names);
            list.iter_mut().for_each(|name| name.decor_mut().set_prefix("\n    "));
            list.set_trailing_comma(true);
            list.set_trailing("\n");
            set(self.file.body.as_table_mut(), "enabled_tools", list);
        }
        others.into_iter().filter(|name| !HARMLESS.contains(&name.as_str())).collect()
    }

    /// Vibe shows the model its own tools even when it will refuse them, so the model must be told which to use.
    fn instruct(&mut self, served: &[&str], prompt: &str) {
        let (open, close) = MARKS;
        let tools = format!(
            "Your built-in file and shell tools are turned off, and calls to them are denied. Use these functions of \
             `tools.mcp_{}` in `run_typescript` instead: {}. You cannot open the file in which a result of over \
             16,000 characters is saved, so return less than that: read in pages, or filter in your code.",
            self.server,
            if served.is_empty() { "none".to_owned() } else { served.join(", ") }
        );
        let block = format!("{open}\n{}\n{close}", format!("{}\n\n{tools}", prompt.trim()).trim_start());
        let before = self.file.body.get("instructions").and_then(Item::as_str).unwrap_or_default();
        let parts = before.split_once(open).and_then(|(head, rest)| Some((head, rest.rsplit_once(close)?.1)));
        let text = match parts {
            Some((head, tail)) => format!("{head}{block}{tail}"),
            None => format!("{before}\n\n{block}\n").trim_start().to_owned(),
        };
        if text != before {
            set(self.file.body.as_table_mut(), "instructions", text);
        }
    }

    fn start(&mut self, server: &Server, served: &[&str]) -> Result<(), WrongType> {
        let body = &mut self.file.body;
        if let Some(inline) = body.get("mcp_servers").filter(|servers| servers.is_array()).cloned() {
            body.remove("mcp_servers");
            if !inline.as_array().is_some_and(Array::is_empty) {
                body.insert("mcp_servers", inline.into_array_of_tables().map_err(|_| "mcp_servers")?.into());
            }
        }
        let servers = body.entry("mcp_servers").or_insert(ArrayOfTables::new().into());
        let servers = servers.as_array_of_tables_mut().ok_or("mcp_servers")?;
        if !servers.iter().any(|entry| is_named(entry, &self.server)) {
            servers.push(Table::from_iter([("name", &self.server)]));
        }
        let entry = servers.iter_mut().find(|entry| is_named(entry, &self.server)).ok_or("mcp_servers")?;
        set(entry, "transport", "stdio");
        // As a list, since Vibe would split a string at its spaces.
        set(entry, "command", Array::from_iter([&server.command]));
        set(entry, "args", Array::from_iter(&server.args));
        // Vibe caches a server's tools for a day unless its entry changes, so the entry is made to change with them.
        set(entry, "prompt", format!("Confined tools: {}.", served.join(", ")));
        for (key, least) in [("startup_timeout_sec", STARTUP_SECONDS), ("tool_timeout_sec", server.timeout_seconds)] {
            let now = entry.get(key).and_then(|now| now.as_integer().or(now.as_float().map(|now| now as i64)));
            if now.is_none_or(|now| now < least) {
                set(entry, key, least);
            }
        }
        if !server.env.is_empty() {
            let env = entry.entry("env").or_insert(server.env_table().into()).as_table_like_mut().ok_or("env")?;
            server.env.iter().for_each(|(name, value)| set(env, name, value));
        }
        Ok(())
    }

    /// Has Vibe run Palier's tools without asking, or the user would be asked twice. A permission that they set stays.
    fn leave_asking_to_palier(&mut self, served: &[&str]) -> Result<(), WrongType> {
        let tools = self.file.body.entry("tools").or_insert_with(|| {
            let mut tools = Table::new();
            tools.set_implicit(true);
            tools.into()
        });
        let tools = tools.as_table_like_mut().ok_or("tools")?;
        for name in served.iter().map(|tool| format!("{}_{tool}", self.server)) {
            if !tools.contains_key(&name) {
                tools.insert(&name, toml_edit::InlineTable::from_iter([("permission", "always")]).into());
            }
        }
        Ok(())
    }
}

/// Sets a value, and keeps the comments around it.
fn set(table: &mut dyn TableLike, key: &str, value: impl Into<Value>) {
    let mut value = value.into();
    match table.get_mut(key).and_then(Item::as_value_mut) {
        Some(old) => {
            *value.decor_mut() = old.decor().clone();
            *old = value;
        }
        None => drop(table.insert(key, value.into())),
    }
}
