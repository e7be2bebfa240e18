//! The file tools.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use palier_api::v1::tool_result::Output;
use palier_api::v1::{self, tool_call::Tool};
use rusqlite::Connection;
use serde_json::{Value, json};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::Result;
use crate::bare_server::{self, Duties};
use crate::floor::under_landlock;
use crate::race::{Dialogue, Runner, program, race, succeed, timed};
use crate::rig::{NEUTRAL, Rig, SAFE};

pub fn read_page() -> Tool {
    Tool::ReadFile(v1::ReadFileArgs { path: "page.txt".to_owned(), ..Default::default() })
}

pub fn read(rig: &Rig) -> Result {
    let workspace = rig.workspace(100)?;
    let (small, large) = (rig.open(SAFE, &workspace)?, rig.open(SAFE, &rig.workspace(50_000)?)?);
    let address = tonic::transport::Endpoint::try_from(format!("unix:{}", rig.dirs.agent_socket().display()))?;
    let mut health = HealthClient::new(rig.runtime.block_on(address.connect())?);
    let check = || Ok(rig.runtime.block_on(health.check(HealthCheckRequest::default())).map(drop)?);
    let runners = vec![
        timed("Palier", || rig.call(&small, read_page()).map(drop)),
        timed("Palier, 50,000 files", || rig.call(&large, read_page()).map(drop)),
        timed("its health check", check),
        timed("a bare server and worker", bare_server::reader(rig, &workspace, Duties::None)?),
        timed("the same with the log and the checks", bare_server::reader(rig, &workspace, Duties::LogAndChecks)?),
    ];
    race("`read_file`, 4 KiB", 50, 200, runners)
}

pub fn read_through_mcp(rig: &Rig) -> Result {
    let workspace = rig.workspace(100)?;
    let mut peer = Command::new(rig.tools.join("peers/node_modules/.bin/mcp-server-filesystem"));
    peer.arg(&workspace);
    let arguments = json!({ "path": workspace.join("page.txt") });
    let (mut read, mut server) =
        (bare_server::reader(rig, &workspace, Duties::LogAndChecks)?, initialize(&mut own_server(rig, &workspace))?);
    let ping = r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#;
    let runners = vec![
        reader_through_mcp("Palier", rig, &workspace)?,
        mcp("server-filesystem", &mut peer, json!({ "name": "read_text_file", "arguments": arguments }))?,
        timed("a `ping` to `palier mcp`, and the bare server with the log and the checks", || {
            match server.ask(ping)? {
                answer if answer.contains("result") => read(),
                answer => Err(answer.into()),
            }
        }),
    ];
    race("the same through MCP", 50, 100, runners)
}

pub fn reader_through_mcp<'a>(name: &'a str, rig: &Rig, workspace: &Path) -> Result<Runner<'a>> {
    let call = json!({ "name": "read_file", "arguments": { "path": workspace.join("page.txt") } });
    mcp(name, &mut own_server(rig, workspace), call)
}

fn own_server(rig: &Rig, workspace: &Path) -> Command {
    let mut server = rig.command(&rig.binary, workspace);
    server.args(["mcp", "--agent", "security-auditor"]);
    server
}

fn initialize(server: &mut Command) -> Result<Dialogue> {
    let mut server = Dialogue::start(server)?;
    let info = json!({ "name": "bench", "version": "1" });
    let client = json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": info });
    server.ask(json!({ "jsonrpc": "2.0", "id": 0, "method": "initialize", "params": client }))?;
    server.say(json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }))?;
    Ok(server)
}

fn mcp<'a>(name: &'a str, server: &mut Command, call: Value) -> Result<Runner<'a>> {
    let (mut server, mut id, last_line) = (initialize(server)?, 0, format!("{:063}", 64));
    Ok(timed(name, move || {
        id += 1;
        let answer =
            server.ask(format_args!(r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{call}}}"#))?;
        if answer.contains(&last_line) { Ok(()) } else { Err(answer.into()) }
    }))
}

pub fn edit(rig: &Rig) -> Result {
    let (small, large, empty) = (rig.workspace(100)?, rig.dir("directories")?, rig.dir("empty")?);
    (0..8000).try_for_each(|number| std::fs::create_dir_all(large.join(format!("{}/{number}", number / 100))))?;
    let page = std::fs::read_to_string(small.join("page.txt"))?;
    let plain = small.join("plain.txt");
    std::fs::write(&plain, &page)?;
    let write = || -> Result {
        let file = File::options().write(true).open(&plain)?;
        Ok(file.write_all_at(page.as_bytes(), 0).and_then(|()| file.sync_data())?)
    };
    let (session, database) = (rig.open(SAFE, &small)?, Connection::open(rig.dir("floor")?.join("floor.db"))?);
    database.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE contents (data)")?;
    let mut insert = database.prepare("INSERT INTO contents VALUES (?)")?;
    let runners = vec![
        editor("Palier", rig, &small, &page, 1_000_000)?,
        timed("a write and `fdatasync`", write),
        timed("the same, after `read_file` and a synced SQLite commit of the old content", || {
            rig.call(&session, read_page())?;
            insert.execute([&page])?;
            write()
        }),
    ];
    race("`edit_file`, 4 KiB", 20, 50, runners)?;
    let runners = vec![
        editor("Palier", rig, &large, &page, 2_000_000)?,
        editor("in an empty workspace", rig, &empty, &page, 3_000_000)?,
    ];
    race("the same among 8,000 directories", 20, 50, runners)
}

/// Each edit makes a content that the store has not seen.
pub fn editor<'a>(name: &'a str, rig: &'a Rig, workspace: &Path, page: &str, mut version: u32) -> Result<Runner<'a>> {
    std::fs::write(workspace.join("changed.txt"), page.replacen("00000000", &format!("v{version}"), 1))?;
    let session = rig.open(NEUTRAL, workspace)?;
    Ok(timed(name, move || {
        version += 1;
        let (old_string, new_string) = (format!("v{}", version - 1), format!("v{version}"));
        let edit = v1::EditFileArgs { path: "changed.txt".to_owned(), old_string, new_string, ..Default::default() };
        rig.call(&session, Tool::EditFile(edit)).map(drop)
    }))
}

pub fn open_and_read(rig: &Rig) -> Result {
    let workspace = rig.workspace(100)?;
    let peer = program("bubblewrap and `cat`", rig.bubblewrap(&workspace, &["cat", "page.txt"]));
    race("open a safe session and read a file", 20, 20, vec![opener("Palier", rig, workspace), peer])
}

/// Closing the session is not timed.
pub fn opener<'a>(name: &'a str, rig: &'a Rig, workspace: PathBuf) -> Runner<'a> {
    let open = move || {
        let start = Instant::now();
        let session = rig.open(SAFE, &workspace)?;
        rig.call(&session, read_page())?;
        let time = start.elapsed();
        rig.close(session).map(|()| time)
    };
    (name, Box::new(open))
}

pub fn grep(rig: &Rig) -> Result {
    const PATTERN: &str = r"\w+_suspend_noirq\(";
    let workspace = rig.workspace(50_000)?;
    let session = rig.open(SAFE, &workspace)?;
    let rg = || {
        let mut rg = rig.command(rig.tools.join("peers/bin/rg"), &workspace);
        rg.args(["-n", PATTERN, "."]);
        rg
    };
    let matches = succeed(&mut rg())?.lines().count();
    let search = || {
        let grep = v1::GrepArgs { pattern: PATTERN.to_owned(), max_matches: Some(10_000), ..Default::default() };
        match rig.call(&session, Tool::Grep(grep))? {
            Output::Grep(found) if found.matches.len() == matches => Ok(()),
            _ => Err("Palier and rg disagree".into()),
        }
    };
    let floor = under_landlock(&[&workspace, &rig.tools.join("peers")], rg())?;
    race("`grep`, 50,000 files", 20, 1, vec![timed("Palier", search), program("`rg`", rg()), floor])
}
