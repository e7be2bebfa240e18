//! `palier why` for an agent that runs in a container, where the question is what of the host it has.

use palier_policy::{Container, ContainerNetwork, Dirs, Engine, Tool};
use palier_tools::FileCall;
use palier_types::{NoStore, name};
use palier_workspace::{Failure, Ruling, Workspace};

use super::{Action, Explanation, is_socket, lacking, locate, says};
use crate::settings::SessionSettings;

pub fn explain(
    dirs: &Dirs,
    settings: &SessionSettings,
    declared: &Container,
    action: Action,
    target: &str,
) -> Vec<Explanation> {
    let (verdict, rule, change) = answer(dirs, settings, declared, action, target);
    let file_tool = match action {
        Action::Read => Some(Tool::ReadFile),
        Action::Write => Some(Tool::WriteFile),
        Action::Exec | Action::Connect => None,
    };
    let each = |tool| lacking(settings, tool).unwrap_or_else(|| says(tool, verdict, &rule, change.clone()));
    file_tool.into_iter().chain([Tool::Bash]).map(each).collect()
}

fn answer(
    dirs: &Dirs,
    settings: &SessionSettings,
    declared: &Container,
    action: Action,
    target: &str,
) -> (&'static str, String, Option<String>) {
    let (table, workspace) = (format!("[containers.{}]", declared.name), &settings.rights.workspace);
    let path = locate(dirs, workspace, target);
    let is_secret = || {
        let read = FileCall::ReadFile(palier_api::v1::ReadFileArgs { path: name::escape(&path), ..Default::default() });
        Workspace::open(&settings.workspace_spec()).is_ok_and(|workspace| {
            let planned =
                palier_tools::Context::new(&workspace, &|_: &std::path::Path| Ruling::Allow, &NoStore).plan(&read);
            matches!(planned, Err(Failure::Denied(..)))
        })
    };
    let allowed = |rule: String| ("allowed", rule, None);
    match action {
        _ if declared.engine == Engine::Host => {
            allowed(format!("{table} has engine = \"host\", so tools do all that the daemon's user can"))
        }
        Action::Exec => {
            allowed(format!("any command runs unasked, as root in {table}, with the programs of {}", declared.image))
        }
        Action::Connect if is_socket(target) => {
            ("denied", "no socket of the host's is ever mounted in a container".to_owned(), None)
        }
        Action::Connect if declared.network == ContainerNetwork::Off => {
            let change = format!("set network = true under {table} in {}", dirs.config_file().display());
            ("denied", format!("{table} has no network but its own loopback"), Some(change))
        }
        Action::Connect => allowed(format!("{table} has a network, on which localhost is the container itself")),
        _ if !path.starts_with(workspace) => {
            allowed(format!("that path is the container's own in {table}, not the host's"))
        }
        Action::Read if is_secret() => {
            ("denied", "it is a secret, and is not copied into the container".to_owned(), None)
        }
        Action::Read => allowed(format!("it is in the copy of the workspace that {table} gets")),
        Action::Write => allowed(format!(
            "it is in the copy of the workspace that {table} gets. The host's changes only by `palier apply`"
        )),
    }
}
