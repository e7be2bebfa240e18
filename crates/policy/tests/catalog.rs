use std::os::unix::fs::symlink;
use std::path::PathBuf;

use palier_policy::{Catalog, Dirs, Level, Origin};

use crate::{dirs, write};

struct Scene {
    _root: tempfile::TempDir,
    dirs: Dirs,
    workspace: PathBuf,
    catalog: Catalog,
}

fn scene() -> Scene {
    let root = tempfile::tempdir().unwrap();
    let (dirs, workspace) = (dirs(root.path()), root.path().join("project"));
    std::fs::create_dir_all(workspace.join(".vibe/agents")).unwrap();
    Scene { catalog: Catalog::new(&dirs, Some(&workspace)), _root: root, dirs, workspace }
}

#[test]
fn the_ten_built_in_profiles_load_cleanly() {
    let listings = scene().catalog.list();
    assert_eq!(listings.len(), 10);
    for profile in listings.into_iter().map(|listing| listing.profile.unwrap()) {
        match crate::resolve(&profile, &Default::default(), None) {
            Ok(rights) => assert_eq!(rights.warnings, [""; 0]),
            Err(_) => assert_eq!(profile.name, "ci-pipeline"),
        }
    }
}

#[test]
fn the_first_found_wins_and_shadowing_is_reported() {
    let Scene { dirs, workspace, catalog, .. } = &scene();
    write(&workspace.join(".palier/agents/deployer.toml"), "safety = 'yolo'");
    assert_eq!(catalog.find("deployer").unwrap().origin, Origin::BuiltIn);
    write(&dirs.home.join(".vibe/agents/deployer.toml"), "safety = 'neutral'");
    write(&dirs.config.join("agents/deployer.toml"), "safety = 'safe'");
    let profile = catalog.find("deployer").unwrap();
    assert_eq!((profile.level, profile.origin), (Level::Safe, Origin::Operator));
    assert!(crate::warns(&crate::resolve(&profile, &Default::default(), None).unwrap(), "shadows"));
    assert_eq!(catalog.list().iter().filter(|listing| listing.shadowed_by.is_some()).count(), 3);
}

#[test]
fn a_broken_file_neither_stops_the_others_nor_gives_way_to_the_next() {
    let Scene { dirs, catalog, .. } = &scene();
    write(&dirs.config.join("agents/deployer.toml"), "saftey = 'safe'");
    assert!(catalog.find("deployer").unwrap_err().to_string().contains("deployer.toml:1"));
    assert_eq!(catalog.list().iter().filter(|listing| listing.profile.is_ok()).count(), 10);
    assert!(catalog.find("pr-reviwer").unwrap_err().to_string().contains("Did you mean \"pr-reviewer\""));
    assert!(catalog.by_name("../agents/deployer").unwrap_err().to_string().contains("no profile"));
}

#[test]
fn trust_holds_for_one_path_and_one_content() {
    let Scene { workspace, catalog, .. } = &scene();
    let (path, copy) = (workspace.join(".vibe/agents/local.toml"), workspace.join(".vibe/agents/copy.toml"));
    write(&path, "auto_approve = true");
    write(&copy, "auto_approve = true");
    let origin = |name| catalog.find(name).unwrap().origin;
    assert_eq!(origin("local"), Origin::Untrusted);
    catalog.trust(catalog.by_path(&path).unwrap()).unwrap();
    assert_eq!((origin("local"), origin("copy")), (Origin::Pinned, Origin::Untrusted));
    write(&path, "auto_approve = true\n");
    assert_eq!(origin("local"), Origin::Untrusted);
}

#[test]
fn a_link_in_the_workspace_cannot_borrow_the_operators_profile() {
    let Scene { dirs, workspace, catalog, .. } = &scene();
    let own = dirs.config.join("agents/own.toml");
    write(&own, "auto_approve = true");
    symlink(&own, workspace.join(".vibe/agents/link.toml")).unwrap();
    symlink(own.parent().unwrap(), workspace.join("agents")).unwrap();
    assert_eq!(catalog.by_path(&own).unwrap().origin, Origin::Operator);
    for result in [catalog.find("link"), catalog.by_path(&workspace.join("agents/own.toml"))] {
        assert!(result.unwrap_err().to_string().contains("symbolic link"));
    }
    write(&dirs.config.join("other.toml"), "");
    assert_eq!(catalog.by_path(&dirs.config.join("agents/../other.toml")).unwrap().origin, Origin::Untrusted);
}

#[test]
fn an_operators_link_into_the_workspace_needs_a_pin() {
    let Scene { dirs, workspace, catalog, .. } = &scene();
    write(&workspace.join("linked.toml"), "auto_approve = true");
    std::fs::create_dir_all(dirs.config.join("agents")).unwrap();
    symlink(workspace.join("linked.toml"), dirs.config.join("agents/linked.toml")).unwrap();
    assert_eq!(Catalog::new(dirs, None).find("linked").unwrap().origin, Origin::Operator);
    assert_eq!(catalog.find("linked").unwrap().origin, Origin::Untrusted);
    catalog.trust(catalog.find("linked").unwrap()).unwrap();
    assert_eq!(catalog.find("linked").unwrap().origin, Origin::Pinned);
}

#[test]
fn a_fifo_is_refused_at_once() {
    let Scene { workspace, catalog, .. } = &scene();
    nix::unistd::mkfifo(&workspace.join(".vibe/agents/pipe.toml"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    assert!(catalog.find("pipe").unwrap_err().to_string().contains("not a regular file"));
}
