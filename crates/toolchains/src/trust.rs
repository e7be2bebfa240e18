//! Has commands trust the session's own certificate authority, and has git send the placeholders of credentials.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::File;
use crate::settings::add_settings;
use crate::survey::Survey;

/// Where distributions keep the authorities that they trust.
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// Each of these names all that its programs trust.
const BUNDLE_VARIABLES: &str = "SSL_CERT_FILE NIX_SSL_CERT_FILE CURL_CA_BUNDLE REQUESTS_CA_BUNDLE PIP_CERT GIT_SSL_CAINFO \
    CARGO_HTTP_CAINFO AWS_CA_BUNDLE GRPC_DEFAULT_SSL_ROOTS_FILE_PATH npm_config_cafile";
/// This one adds to what Node trusts. Node reads it at each start, so it is kept short.
const NODE_VARIABLE: &str = "NODE_EXTRA_CA_CERTS";

const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
const END: &str = "-----END CERTIFICATE-----";

/// What commands need of a session's credentials.
#[derive(Clone, Copy, Debug)]
pub struct Credentials<'a> {
    /// The certificate of the session's authority, in PEM.
    pub authority: &'a str,
    /// Each start of a URL, such as `https://example.com`, with the placeholder that is the password there.
    pub passwords: &'a [(String, String)],
}

/// It comes after the settings, which may name certificates, and after the options for Java.
pub(crate) fn add(survey: &mut Survey<'_>) {
    let Some(Credentials { authority, passwords }) = survey.input.credentials else { return };
    let system = SYSTEM_BUNDLES.iter().map(PathBuf::from).find(|bundle| bundle.exists());
    let named = BUNDLE_VARIABLES.split_whitespace().chain([NODE_VARIABLE]).filter_map(|name| survey.path_var(name));
    let sources = system.into_iter().chain(named).chain(survey.certificates.iter().cloned());
    let sources = BTreeSet::from_iter(sources.filter_map(|path| survey.resolve(&path)));
    let texts = Vec::from_iter(sources.iter().filter_map(|path| survey.text(path)));
    let trusted = BTreeSet::from_iter(texts.iter().flat_map(|text| certificates(text)));
    survey.plan.trusted = pem(trusted.iter().copied()).into_bytes();

    let all = || certificates(authority).chain(trusted.iter().copied());
    let for_node = survey.path_var(NODE_VARIABLE).and_then(|path| survey.text(&path)).unwrap_or_default();
    let for_node = pem(certificates(authority).chain(certificates(&for_node)));
    let [bundle, for_node, for_java] =
        [("bundle.pem", pem(all()).into_bytes()), ("node.pem", for_node.into_bytes()), ("java.jks", key_store(all()))]
            .map(|(name, bytes)| {
                let name = Path::new("certificates").join(name);
                survey.plan.files.push(File::data(&name, bytes));
                survey.input.support.join(name)
            });
    BUNDLE_VARIABLES.split_whitespace().for_each(|name| survey.set(name, &bundle));
    survey.set(NODE_VARIABLE, for_node);
    // With GnuTLS, wget reads none of those.
    let for_wget = Path::new("certificates/wgetrc");
    survey.plan.files.push(File::data(for_wget, format!("ca_certificate = {}\n", bundle.display()).into_bytes()));
    survey.set("WGETRC", survey.input.support.join(for_wget));
    for name in ["GRADLE_OPTS", "MAVEN_OPTS"] {
        let options = survey.plan.env.entry(name.to_owned()).or_default();
        options.push(format!(" -Djavax.net.ssl.trustStore={}", for_java.display()));
    }

    for (url, placeholder) in passwords {
        let helper = format!("!f() {{ echo password={placeholder}; }}; f");
        // GitHub wants this name with a token. Other forges take any, and one in the remote's URL comes first.
        let keys = ["helper", "username"].map(|key| format!("credential.{url}.{key}"));
        let added = add_settings(&survey.plan.env, [(&keys[0], helper.into()), (&keys[1], "x-access-token".into())]);
        survey.plan.env.extend(added);
    }
}

/// The base64 of each certificate in a text. A private key beside them is left out.
fn certificates(text: &str) -> impl Iterator<Item = &str> {
    text.split(BEGIN).skip(1).filter_map(|rest| Some(rest.split_once(END)?.0.trim()))
}

fn pem<'a>(certificates: impl Iterator<Item = &'a str>) -> String {
    certificates.map(|base64| format!("{BEGIN}\n{base64}\n{END}\n")).collect()
}

/// A JKS file. It lacks the final checksum, which Java reads only if it is given a password.
fn key_store<'a>(certificates: impl Iterator<Item = &'a str>) -> Vec<u8> {
    const MAGIC_AND_VERSION: [u8; 8] = [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2];
    const TRUSTED_CERTIFICATE: [u8; 4] = [0, 0, 0, 2];
    let decoded =
        certificates.filter_map(|text| BASE64_STANDARD.decode(String::from_iter(text.split_ascii_whitespace())).ok());
    let decoded = Vec::from_iter(decoded);
    let string = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let mut store = [&MAGIC_AND_VERSION[..], &(decoded.len() as u32).to_be_bytes()].concat();
    for (alias, der) in decoded.iter().enumerate() {
        let (date, length) = ([0; 8], (der.len() as u32).to_be_bytes());
        store.extend(
            [&TRUSTED_CERTIFICATE[..], &string(&alias.to_string()), &date, &string("X.509"), &length, der].concat(),
        );
    }
    store
}
