//! The proxy, lists of hosts, lent hosts and forwarded ports.

use palier_api::v1::Verdict;
use serde_json::json;

use super::probe::ECONNREFUSED;
use crate::fixtures::Files;
use crate::harness::*;

fn site(world: &World, ip: &str) -> Files {
    world.write(world.outside.join("page"), "served\n");
    Files::serve(ip, &world.outside)
}

/// Fetches the site's page with nothing but bash.
fn directly(site: &Files) -> String {
    let (ip, port) = (site.address.ip(), site.address.port());
    format!("exec 3<>/dev/tcp/{ip}/{port} && printf 'GET /page HTTP/1.0\\r\\n\\r\\n' >&3 && tail -n 1 <&3")
}

/// The same, through `$http_proxy`. It prints the whole response.
fn by_proxy(site: &Files) -> String {
    format!(
        r#"proxy=${{http_proxy#http://}}; proxy=${{proxy%/}}; at=${{proxy#*@}}; exec 3<>/dev/tcp/${{at%:*}}/${{at##*:}}
        printf '%s\r\n' 'GET {}/page HTTP/1.1' 'Host: {}' 'Connection: close' \
            "Proxy-Authorization: Basic $(printf %s "${{proxy%@*}}" | base64 -w0)" '' >&3; cat <&3"#,
        site.url(),
        site.address
    )
}

#[test]
fn a_listed_host_is_reached_through_the_proxy_and_no_other_is() {
    everywhere(|world| {
        let (listed, other) = (site(world, Files::REMOTE), site(world, Files::REMOTE));
        let session = world.open(&format!("{SHELL}hosts = [\"{}\"]", listed.address));
        let refused = session.bash(&by_proxy(&other));
        assert_has(refused.stdout(), " 403 ");
        assert_has(refused.stdout(), &format!("{} was refused", other.address));
        session.fails(&directly(&listed), ECONNREFUSED);

        // Another session's proxy is no way out. With namespaces, that address may be of its own.
        let proxy = session.run("echo $http_proxy");
        let borrowed = world.open(SHELL).bash(&format!("http_proxy={proxy}{}", by_proxy(&listed)));
        assert!(borrowed.stdout().contains(" 403 ") || borrowed.stderr().contains(ECONNREFUSED), "{borrowed:#?}");
        assert_eq!((listed.connections(), other.connections()), (0, 0));

        assert_has(&session.run(&by_proxy(&listed)), "\r\n\r\nserved\n");
        assert!(!session.has_gap("hosts"));
    });
}

#[test]
fn a_granted_port_of_localhost_is_reached_and_the_one_beside_it_is_not() {
    everywhere(|world| {
        let (granted, other) = (site(world, "127.0.0.1"), site(world, "127.0.0.1"));
        let session = world.open(&format!("{SHELL}hosts = [\"localhost:{}\"]", granted.address.port()));
        session.fails(&directly(&other), ECONNREFUSED);
        world.open(SHELL).fails(&directly(&granted), ECONNREFUSED);
        assert_eq!((granted.connections(), other.connections()), (0, 0));
        assert_eq!(session.run(&directly(&granted).replace("127.0.0.1", "localhost")), "served\n");
        eventually("the connection is in the log", || {
            world.log(&[]).iter().any(|entry| {
                let subject = entry["subject"].as_str().unwrap_or_default();
                subject.ends_with(&format!(":{}", granted.address.port())) && entry["outcome"] == "allowed"
            })
        });
    });
}

#[test]
fn a_lent_host_or_port_is_closed_again_after_its_command() {
    everywhere(|world| {
        let (remote, local) = (site(world, Files::REMOTE), site(world, "127.0.0.1"));
        let session = world.open(SHELL);
        for (site, command) in [(&remote, by_proxy(&remote)), (&local, directly(&local))] {
            let access = json!({ "host": site.address.to_string(), "reason": "a test" });
            let call = json!({ "command": command, "access": access });
            assert_has(world.approver().decide(&session, "bash", call, Verdict::Once).1.stdout(), "served\n");
        }
        assert_has(&session.run(&by_proxy(&remote)), " 403 ");
        session.fails(&directly(&local), ECONNREFUSED);
        assert_eq!((remote.connections(), local.connections()), (1, 1));
    });
}
