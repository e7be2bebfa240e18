//! What a request for a wrapped program adds to a session.

use std::path::{Component, Path, PathBuf};

use palier_api::v1;
use palier_policy::{Additions, Credential, Hosts};
use palier_workspace::Patterns;

/// As many as a list in a profile can have.
const MAX_ENTRIES: usize = 1024;

/// A wrapped program's settings, besides what it adds to its profile.
#[derive(Clone)]
pub struct Wrap {
    pub name: String,
    /// Each of the user's files or directories, with its place in the program's home.
    pub state: Vec<(PathBuf, PathBuf)>,
    /// The hosts about which nobody is asked.
    pub refused: Hosts,
    /// The protected files whose new contents are dropped.
    pub discarded: Patterns,
}

impl Wrap {
    /// Checks a request, and adds its grants to `added`.
    pub fn parse(request: &v1::Wrap, added: &mut Additions) -> Result<Self, String> {
        let v1::Wrap { name, state, env, credentials, publish, protected, refused_hosts, discarded } = request;
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
        if !is_plain || !(1..=64).contains(&name.len()) {
            return Err("`wrap.name` must be up to 64 letters, digits, dots, dashes and underscores".to_owned());
        }
        if [
            state.len(),
            env.len(),
            credentials.len(),
            publish.len(),
            protected.len(),
            refused_hosts.len(),
            discarded.len(),
        ]
        .into_iter()
        .max()
            > Some(MAX_ENTRIES)
        {
            return Err(format!("each list in `wrap` can have {MAX_ENTRIES} entries"));
        }
        env.iter().try_for_each(|pattern| added.pass_env(pattern)).map_err(|why| format!("`env` {why}"))?;
        protected
            .iter()
            .chain(discarded)
            .try_for_each(|pattern| added.protect(pattern))
            .map_err(|why| format!("`protected` {why}"))?;
        for v1::WrapCredential { name, env, hosts } in credentials {
            let hosts = Hosts::parse(hosts).map_err(|error| format!("has a bad host: {error}"));
            let credential = hosts.and_then(|hosts| Credential::from_env(name, env, hosts));
            added.credentials.push(credential.map_err(|why| format!("the credential {name:.80?} {why}"))?);
        }
        for port in publish {
            let number = u16::try_from(*port).ok().filter(|number| *number > 0);
            added.publish.push(number.ok_or_else(|| format!("`publish` has {port}, which is no port"))?);
        }
        let entry = |v1::WrapState { source, name }: &v1::WrapState| {
            let is_inside =
                !name.is_empty() && Path::new(name).components().all(|it| matches!(it, Component::Normal(_)));
            let entry = (is_inside && source.starts_with('/')).then(|| (source.into(), name.into()));
            entry.ok_or_else(|| {
                format!("`state` needs an absolute path and a place in the home, not {source:.200?} and {name:.200?}")
            })
        };
        let refused = Hosts::parse(refused_hosts).map_err(|error| format!("`refused_hosts`: {error}"))?;
        let discarded = Patterns::new(discarded).map_err(|error| format!("`discarded`: {error}"))?;
        Ok(Self { name: name.clone(), discarded, state: state.iter().map(entry).collect::<Result<_, _>>()?, refused })
    }
}
