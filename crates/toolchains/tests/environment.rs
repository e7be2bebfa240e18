//! The variables and the shims.

use palier_toolchains::{Network, lease_env};

use crate::User;

#[test]
fn only_listed_and_granted_variables_pass() {
    let mut user = User::new();
    for name in
        ["AWS_SECRET_ACCESS_KEY", "LC_TOKEN", "SSH_AUTH_SOCK", "BASH_ENV", "CARGO_HOME", "https_proxy", "EDITOR"]
    {
        user.set(name, "hunter2");
    }
    for name in ["LANG", "LC_TIME", "GRANTED_URL"] {
        user.set(name, "kept");
    }
    user.write("ca.pem", "");
    user.set("SSL_CERT_FILE", "~/ca.pem");
    let env = user.plan().env;
    assert!(!format!("{env:?}").contains("hunter2"), "{env:?}");
    assert_eq!(env.values().filter(|value| *value == "kept").count(), 3);
    assert_eq!((&*env["HOME"], user.readable(&["ca.pem"]).len()), (user.at(User::PRIVATE).as_os_str(), 1));
}

#[test]
fn urls_lose_their_credentials_and_nothing_else() {
    let mut user = User::new();
    for (given, expected) in [
        ("https://me:pw@a.test/simple", "https://a.test/simple"),
        ("https://token@a.test https://me:p@w@b.test:8/", "https://a.test https://b.test:8/"),
        ("https://me:p/w@a.test/", "https://a.test/"),
        ("https://a.test,https://me:pw@b.test,direct", "https://a.test,https://b.test,direct"),
        ("https://a.test:8443/@scope/", "https://a.test:8443/@scope/"),
        ("ssh://git@a.test/x ssh://git:pw@a.test/x", "ssh://git@a.test/x ssh://a.test/x"),
    ] {
        user.set("PIP_INDEX_URL", given);
        assert_eq!(user.plan().env["PIP_INDEX_URL"], expected);
    }
    user.network = Network::Open;
    user.set("https_proxy", "me:pw@proxy.test:8080");
    assert_eq!(user.plan().env["https_proxy"], "http://proxy.test:8080");
}

#[test]
fn path_keeps_the_clients_order_between_the_shims_and_the_private_programs() {
    let mut user = User::new();
    user.set("PATH", "/b:/a:.");
    let [support, home] = [User::SUPPORT, User::PRIVATE].map(|dir| user.at(dir).display().to_string());
    let expected = format!("{support}/bin:/b:/a:.:{home}/go/bin:{home}/.cargo/bin:{home}/.local/bin");
    assert_eq!(user.plan().env["PATH"], &*expected);
}

#[test]
fn package_managers_are_offline_until_a_host_is_granted_or_lent() {
    let mut user = User::new();
    assert!(!user.plan().env.contains_key("CARGO_NET_OFFLINE"));
    user.network = Network::Off;
    let plan = user.plan();
    assert_eq!(plan.env["CARGO_NET_OFFLINE"], "true");
    let lent = lease_env(&plan.env, "127.0.0.1:3128".parse().unwrap(), "t0ken");
    assert_eq!(lent["CARGO_NET_OFFLINE"], "false");
    assert_eq!(lent["https_proxy"], "http://palier:t0ken@127.0.0.1:3128");
}

#[test]
fn sudo_and_the_editor_fail_and_say_what_to_do() {
    let user = User::new();
    let plan = user.plan();
    user.install(&plan.files);
    let said = user.run(&plan.env, "sudo true; echo $?");
    assert!(said.contains("sudo cannot work") && said.contains("yolo") && said.ends_with("\n1\n"), "{said}");
    let said = user.run(&plan.env, "$EDITOR file; echo $?");
    assert!(said.contains("git commit -m") && said.ends_with("\n1\n"), "{said}");
}
