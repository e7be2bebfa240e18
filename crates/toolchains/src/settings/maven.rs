//! Maven's settings: the user's, and those of the installation.

use std::fmt::Write;
use std::path::Path;

use roxmltree::{Document, Node};

use super::{is_listed, parse, seed, without_credentials};
use crate::environment::PROXY_PASSWORD;
use crate::survey::Survey;
use crate::{File, shims};

/// The elements that say where artifacts come from, at any depth. `servers` and `proxies` are not among them.
const ELEMENTS: &str = "mirrors mirror id name url mirrorOf layout mirrorOfLayouts blocked \
    profiles profile activation activeByDefault jdk os family arch version property value file exists missing \
    repositories repository pluginRepositories pluginRepository releases snapshots enabled updatePolicy \
    checksumPolicy properties activeProfiles activeProfile pluginGroups pluginGroup";

pub(super) fn copy(survey: &mut Survey<'_>) {
    let users = filter(survey, &survey.home.join(".m2/settings.xml"));
    seed(survey, ".m2/settings.xml", format!("<settings>{users}</settings>\n"));

    let program = survey.which("mvn").and_then(|program| survey.resolve(&program));
    if let Some(real) = program.as_deref().filter(|real| survey.text(real).is_some_and(|it| !it.contains("MAVEN_ARGS")))
    {
        survey.plan.files.push(shims::script("bin/mvn", include_str!("../../scripts/mvn"), &[("real", real)]));
    }
    let installed = program.as_deref().and_then(|program| program.ancestors().nth(2));
    let mut global = installed.map(|top| filter(survey, &top.join("conf/settings.xml"))).unwrap_or_default();
    // Maven takes a proxy from its settings, not from Java's properties. In the global ones it survives a project's `-s`.
    if let Some(proxy) = survey.input.proxy {
        let _ = write!(
            global,
            "<proxies><proxy><id>palier</id><host>{}</host><port>{}</port><username>palier</username>\
             <password>${{env.{PROXY_PASSWORD}}}</password><nonProxyHosts>localhost|127.0.0.1</nonProxyHosts>\
             </proxy></proxies>",
            proxy.ip(),
            proxy.port()
        );
    }
    const NAME: &str = "maven-settings.xml";
    survey.plan.files.push(File::data(NAME, format!("<settings>{global}</settings>\n")));
    survey.set("MAVEN_ARGS", format!("-gs {}", survey.input.support.join(NAME).display()));
}

/// What may be copied from within a file's `<settings>`.
fn filter(survey: &mut Survey<'_>, file: &Path) -> String {
    let copy = |text: &str| {
        let document = Document::parse(text).ok()?;
        let urls = document.descendants().filter(|node| node.has_tag_name("url")).map(content);
        Some(children(document.root_element(), &String::from_iter(urls)))
    };
    parse(survey, file, "XML", copy).unwrap_or_default()
}

fn children(parent: Node<'_, '_>, urls: &str) -> String {
    let mut copy = String::new();
    for node in parent.children().filter(Node::is_element) {
        let name = node.tag_name().name();
        // People keep passwords in properties, so only those that a repository's address is made of are copied.
        let is_kept = match parent.has_tag_name("properties") {
            true => urls.contains(&format!("${{{name}}}")),
            false => is_listed(ELEMENTS, name),
        };
        if is_kept {
            let own = content(node).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
            let _ = write!(copy, "<{name}>{own}{}</{name}>", children(node, urls));
        }
    }
    copy
}

fn content(node: Node<'_, '_>) -> String {
    let text = String::from_iter(node.children().filter(Node::is_text).filter_map(|piece| piece.text()));
    without_credentials(text.trim())
}
