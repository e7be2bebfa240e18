use palier_policy::{Hosts, is_public};

fn hosts(patterns: &[&str]) -> Hosts {
    Hosts::parse(patterns).unwrap()
}

#[test]
fn a_pattern_covers_its_hosts_and_ports_and_no_others() {
    let set = hosts(&["Example.com", "*.corp.test:8443", "pypi", "localhost:5432", "[2001:db8::1]:22"]);
    for (host, port, allowed) in [
        ("example.com", 80, true),
        ("EXAMPLE.com.", 443, true),
        ("example.com", 22, false),
        ("www.example.com", 443, false),
        ("a.b.corp.test", 8443, true),
        ("corp.test", 8443, false),
        ("evilcorp.test", 8443, false),
        ("evil.test/.corp.test", 8443, false),
        ("files.pythonhosted.org", 443, true),
        ("127.0.0.1", 5432, true),
        ("localhost", 5433, false),
        ("[2001:db8:0::1]", 22, true),
    ] {
        assert_eq!(set.allows(host, port), allowed, "{host}:{port}");
    }
    assert_eq!(set.forwards(), [5432]);
    assert_eq!(Hosts::parse(set.patterns()).unwrap(), set);
    assert!(hosts(&["*"]).allows("anything.test", 1) && hosts(&[]).is_empty());
}

#[test]
fn a_pattern_that_could_be_misread_is_refused() {
    for pattern in ["", "a b", "a.test:0", "a.test:99999", "a.*.test", "*.", "*:22", "0x7f.1", "2130706433", "a@b.test"]
    {
        assert!(Hosts::parse([pattern]).is_err(), "{pattern}");
    }
}

#[test]
fn an_address_that_is_not_public_needs_its_own_grant() {
    let private = "127.0.0.2 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 224.0.0.1 255.255.255.255 \
                   :: ::1 fe80::1 fd00::1 ff02::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 2002:7f00:1::";
    for address in private.split_whitespace() {
        assert!(!is_public(address.parse().unwrap()), "{address}");
    }
    for address in ["203.0.113.1", "100.128.0.1", "2001:db8::1", "::ffff:203.0.113.1", "64:ff9b::cb00:7101"] {
        assert!(is_public(address.parse().unwrap()), "{address}");
    }
    let set = hosts(&["db.test:5432", "10.0.0.5:5432"]);
    let allows = |address: &str| set.allows_address(address.parse().unwrap());
    assert!(allows("10.0.0.5:5432") && allows("[::ffff:10.0.0.5]:5432") && allows("203.0.113.1:5432"));
    assert!(!allows("10.0.0.6:5432") && !allows("10.0.0.5:22") && !allows("127.0.0.1:5432"));
}

#[test]
fn an_intersection_keeps_the_narrower_of_each_pair() {
    let (wide, narrow) = (hosts(&["*.a.test", "b.test"]), hosts(&["x.a.test:443", "*.y.a.test", "c.test"]));
    assert_eq!(wide.intersection(&narrow), hosts(&["x.a.test:443", "*.y.a.test"]));
    assert_eq!(hosts(&["*"]).intersection(&narrow), narrow);
}
