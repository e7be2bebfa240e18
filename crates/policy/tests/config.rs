use std::path::Path;
use std::time::Duration;

use palier_policy::{Access, Config, Level, TierChoice};

use crate::{dirs, write};

#[test]
fn an_absent_config_gives_the_defaults_and_a_present_one_is_read() {
    let root = tempfile::tempdir().unwrap();
    let dirs = dirs(root.path());
    assert_eq!(Config::load(&dirs).unwrap(), Config::default());
    let text = "max_safety = 'Neutral'\napproval_timeout = 2\nsession_idle_timeout = '1.5h'\ntier = 'landlock'\n\
                audit_max_size = '2GiB'\nallow_workspaces = ['~']\n[containers.ci]\nimage = 'debian'\nnetwork = false";
    write(&dirs.config_file(), text);
    let config = Config::load(&dirs).unwrap();
    assert_eq!((config.max_safety, config.tier), (Level::Neutral, TierChoice::Landlock));
    assert_eq!(config.approval_timeout, Duration::from_secs(2));
    assert_eq!(config.session_idle_timeout, Duration::from_secs(5400));
    assert_eq!((config.audit_max_size, config.allow_workspaces), (2 << 30, vec![dirs.home]));
    assert_eq!(config.containers["ci"].image, "debian");
    let text = "[containers.a]\nimage = 'x'\nmax_memory = '1G'\nmax_tmp = 9\nlimits = { max_processes = 5, max_cpu_seconds = 7 }";
    let limits = palier_policy::Limits {
        max_memory: Some(1 << 30),
        max_processes: Some(5),
        max_cpu_seconds: Some(7),
        max_tmp: Some(9),
    };
    assert_eq!(Config::parse(&self::dirs(Path::new("/base")), text.as_bytes()).unwrap().containers["a"].limits, limits);
}

#[test]
fn a_mistake_in_the_config_is_an_error_with_its_line() {
    for (text, cause) in [
        ("\nmax_saftey = 'safe'", ":2: `max_saftey` is not a known key. Did you mean `max_safety`?"),
        ("approval_timeout = 'soon'", ":1: `approval_timeout` must be a time"),
        ("[containers.a]\nimage = 'x'\nstrict = true", ":3: `containers.a.strict` is not a known key"),
        ("[containers.a]\nnetwork = true", ":1: `containers.a` needs an `image`"),
        ("[containers.a]\nimage = '--privileged'", ":2: `containers.a.image` must be the name of an image"),
        ("[containers.a]\nimage = 'x'\nengine = 'bin/podman'", ":3: `containers.a.engine` must be"),
        ("[containers.a]\nimage = 'x'\nnetwork = 'Host'", ":3: `containers.a.network` cannot be"),
        ("[containers.a]\nimage = 'x'\nnetwork = 'container:b'", ":3: `containers.a.network` must be"),
        ("[containers.a]\nimage = 'x'\nlimits = { max_memory = 'lots' }", "limits.max_memory` must be a size"),
        ("[containers.a]\nengine = 'host'\nnetwork = false", ":3: `containers.a.network` cannot be set"),
    ] {
        // A mistake in a container's table stops only the sessions that would run there.
        let parsed = Config::parse(&dirs(Path::new("/base")), text.as_bytes());
        let error = match text.starts_with("[containers.a]") {
            true => parsed.unwrap().containers["a"].fault.clone().unwrap(),
            false => parsed.unwrap_err().to_string(),
        };
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_workspace_that_reaches_too_far_must_be_declared() {
    let dirs = dirs(Path::new("/base"));
    assert_eq!(dirs.agent_socket(), Path::new("/base/run/palier/agent@palier.sock"));
    assert_eq!(dirs.check_workspace(&Config::default(), &dirs.home.join("project")), Ok(()));
    let inside = ["", ".config", ".config/palier/agents", ".local", ".vibe"].map(|path| dirs.home.join(path));
    for path in inside.into_iter().chain(["/", "/base", "/base/run"].map(Into::into)) {
        assert!(dirs.check_workspace(&Config::default(), &path).is_err(), "{path:?}");
        let config = Config { allow_workspaces: vec![path.clone()], ..Config::default() };
        assert_eq!(dirs.check_workspace(&config, &path), Ok(()));
    }
}

#[test]
fn no_grant_reaches_paliers_own_files_even_behind_a_link() {
    let root = tempfile::tempdir().unwrap();
    let base = root.path().canonicalize().unwrap();
    let dirs = dirs(&base);
    write(&base.join("dotfiles/palier/config.toml"), "");
    std::fs::create_dir(&dirs.home).unwrap();
    std::os::unix::fs::symlink(base.join("dotfiles"), dirs.home.join(".config")).unwrap();
    for (access, allowed) in [
        (Access::Read(dirs.home.join("data")), true),
        (Access::Read(dirs.home.join(".vibe")), true),
        (Access::Write(base.join("dotfiles/nvim")), true),
        (Access::Write(dirs.home.join(".vibe")), false),
        (Access::Write(base.join("dotfiles")), false),
        (Access::Read(dirs.home.clone()), false),
        (Access::Read(dirs.state.join("audit.db")), false),
        (Access::Socket(dirs.operator_socket()), false),
    ] {
        assert_eq!(dirs.check_grant(&access).is_ok(), allowed, "{access}");
    }
}
