//! Refusing the `engine_args` that would bring in a socket of the host's, or undo what Palier sets.
//!
//! This goes by where sockets come to be. What is there now, whoever mounts it, the container init finds from inside.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use palier_policy::real;

const TO_THE_HOST: &str = "it opens a way to the host's sockets";
const PALIERS: &str = "Palier sets that";

/// Each option that is refused whatever its value, and why.
const REFUSED: [(&[&str], &str); 3] = [
    (
        &[
            "privileged",
            "use-api-socket",
            "volumes-from",
            "preserve-fd",
            "preserve-fds",
            "pod",
            "pod-id-file",
            "sdnotify",
        ],
        TO_THE_HOST,
    ),
    (&["network", "net"], "the `network` key chooses that"),
    (
        &[
            "attach",
            "detach",
            "detach-keys",
            "entrypoint",
            "interactive",
            "name",
            "restart",
            "rm",
            "rootfs",
            "tty",
            "user",
            "workdir",
        ],
        PALIERS,
    ),
];
/// The short options that are understood. Others could hide one of these behind them, as in `-itv`.
const SHORT: [(char, &str); 7] = [
    ('v', "volume"),
    ('e', "env"),
    ('m', "memory"),
    ('p', "publish"),
    ('h', "hostname"),
    ('l', "label"),
    ('c', "cpu-shares"),
];
/// Where programs make sockets. Neither these nor what holds them can be mounted.
const SOCKET_DIRS: [&str; 6] = ["/tmp", "/var/tmp", "/dev/shm", "/var/lib", "/run", "/proc"];

/// Gives the host's paths that are mounted writable. No mount may hold any of `private`, or lie in any of `own`.
pub fn check(arguments: &[String], private: &[PathBuf], own: &[PathBuf]) -> Result<Vec<PathBuf>, String> {
    let mut shared = Vec::new();
    let mut rest = arguments.iter().peekable();
    while let Some(argument) = rest.next() {
        let refuse = |why: &str| format!("engine_args cannot have {argument:?}: {why}");
        let (option, attached) = split(argument).map_err(refuse)?;
        let value =
            attached.or_else(|| rest.next_if(|next| !next.starts_with('-')).map(String::as_str)).unwrap_or_default();
        if let Some((_, why)) = REFUSED.iter().find(|(options, _)| options.contains(&option)) {
            return Err(refuse(why));
        }
        let mount = match option {
            "pid" | "ipc" if !["private", "none"].contains(&value) => return Err(refuse(TO_THE_HOST)),
            "volume" => volume(value),
            "mount" => mount(value).map_err(refuse)?,
            _ => None,
        };
        if let Some((source, is_writable)) = mount {
            let source = real(&Path::new("/").join(source));
            objection(&source, private, own)
                .map_or(Ok(()), |why| Err(format!("engine_args cannot mount {source:?}: {why}")))?;
            shared.extend(is_writable.then_some(source));
        }
    }
    Ok(shared)
}

/// An option's long name, and the value that is attached to it.
fn split(argument: &str) -> Result<(&str, Option<&str>), &'static str> {
    if let Some(long) = argument.strip_prefix("--").filter(|long| !long.is_empty()) {
        return Ok(long.split_once('=').map_or((long, None), |(option, value)| (option, Some(value))));
    }
    let short = argument.strip_prefix('-').ok_or("it is no option. The image goes in `image`")?;
    let known = SHORT.iter().find_map(|(letter, option)| Some((*option, short.strip_prefix(*letter)?)));
    let (option, value) = known.ok_or("write the option's long form")?;
    Ok((option, Some(value.strip_prefix('=').unwrap_or(value)).filter(|value| !value.is_empty())))
}

/// The host's path in `SOURCE:TARGET:OPTIONS`, and whether it can be written. A name is one of the engine's volumes.
fn volume(value: &str) -> Option<(&str, bool)> {
    let (source, rest) = value.split_once(':').filter(|(source, _)| source.contains('/') || source.starts_with('.'))?;
    let options = rest.split_once(':').map_or("", |(_, options)| options);
    Some((source, !options.split(',').any(|option| ["ro", "O"].contains(&option))))
}

/// The same for `type=bind,source=SOURCE,…`.
fn mount(value: &str) -> Result<Option<(&str, bool)>, &'static str> {
    let fields: Vec<_> = value.split(',').map(|field| field.split_once('=').unwrap_or((field, "true"))).collect();
    let get = |keys: &[&str]| {
        let mut matching = fields.iter().filter(|(key, _)| keys.iter().any(|known| key.eq_ignore_ascii_case(known)));
        matching.next_back().map(|(_, value)| *value)
    };
    match get(&["type"]).unwrap_or("volume").to_ascii_lowercase().as_str() {
        _ if value.contains('"') || get(&["volume-opt"]).is_some() => Err("what it mounts cannot be told"),
        "bind" => {
            let source = get(&["source", "src"]).ok_or("it has no source")?;
            Ok(Some((source, !matches!(get(&["readonly", "ro"]), Some("true" | "1")))))
        }
        "volume" | "tmpfs" | "image" => Ok(None),
        _ => Err("what it mounts cannot be told"),
    }
}

fn objection(source: &Path, private: &[PathBuf], own: &[PathBuf]) -> Option<&'static str> {
    let is_transient = source.starts_with("/run") || source.starts_with("/proc");
    if source.metadata().is_ok_and(|found| found.file_type().is_socket()) {
        Some("it is a socket, and none of the host's may be mounted")
    } else if is_transient || SOCKET_DIRS.iter().any(|dir| Path::new(dir).starts_with(source)) {
        Some("the host's programs make their sockets there")
    } else if private.iter().any(|dir| dir.starts_with(source)) || own.iter().any(|dir| source.starts_with(dir)) {
        Some("it would show the home, the real workspace or Palier's own files")
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn checked(line: &str) -> Result<Vec<PathBuf>, String> {
        let own = [PathBuf::from("/users/me/.config/palier")];
        check(&Vec::from_iter(line.split(' ').map(str::to_owned)), &["/users/me/project".into()], &own)
    }

    #[test]
    fn ordinary_options_pass_and_writable_mounts_are_named() {
        let line = "--cap-add SYS_PTRACE --gpus=all -e A=b -eB=c -v cache:/cache -v /data/a:/a:ro,z \
                    --volume=/data/b:/b \
                    --mount type=bind,src=/data/c,dst=/c,readonly --mount=type=bind,source=/data/d,target=/d,ro=false";
        assert_eq!(checked(line).unwrap(), [Path::new("/data/b"), Path::new("/data/d")]);
    }

    #[test]
    fn a_way_to_the_host_is_refused_in_any_spelling() {
        for (line, why) in [
            ("-v /run/made-up.sock:/s", "sockets there"),
            ("-v/run/made-up:/s:ro", "sockets there"),
            ("-v=/data/../tmp:/t", "sockets there"),
            ("--volume .:/host", "sockets there"),
            ("--mount type=bind,src=/data,Source=/run/made-up,dst=/s", "sockets there"),
            ("--mount type=bind,\"src=/run\",dst=/s", "cannot be told"),
            ("--mount type=glob,src=/r*", "cannot be told"),
            ("--mount dst=/s,volume-opt=device=/run", "cannot be told"),
            ("-v /users/me:/me", "the home"),
            ("-v /users/me/.config/palier/agents:/a", "Palier's own"),
            ("-itv /data:/data", "long form"),
            ("--privileged", "host's sockets"),
            ("--pid host", "host's sockets"),
            ("--net=host", "`network` key"),
            ("--tty", "Palier sets"),
            ("--cpus=1 debian", "no option"),
            ("--", "long form"),
        ] {
            assert!(checked(line).unwrap_err().contains(why), "{line}");
        }
    }
}
