//! Landlock's versions, and the rights and scopes that `kernel.rs` does not reach with its one directory.

mod child;

use std::fs::{self, File};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use palier_sandbox::{Abi, Access, Filter, Isolation, Network, Role, Rules};
use rustix::thread::{capabilities, no_new_privs};

const PRIVATE: Role = Role::Command(Isolation::Namespaces, Network::Closed);

/// Runs `test` under `rules` alone, with no seccomp filter.
fn under(rules: &Rules, role: Role, test: impl FnOnce()) {
    let ruleset = rules.compile(&Filter::new(Abi::detect().unwrap(), role).unwrap()).unwrap();
    child::in_child(|| {
        ruleset.enforce().unwrap();
        assert!(no_new_privs().unwrap() && capabilities(None).unwrap().permitted.is_empty());
        test();
        Vec::new()
    });
}

fn errno<T>(outcome: std::io::Result<T>) -> Option<i32> {
    outcome.err().and_then(|error| error.raw_os_error())
}

/// The other tests go through every version by these functions, so they would test nothing if these were wrong.
#[test]
fn a_version_can_be_lowered_but_never_below_the_oldest() {
    let newest = Abi::detect().unwrap();
    assert_eq!([0, 2].map(|version| newest.capped(version).number()), [2, 2]);
    assert_eq!(newest.capped(u32::MAX), newest);
    assert_eq!(newest.to_string(), newest.number().to_string());
}

#[test]
fn a_rule_on_a_device_or_a_file_gives_only_its_own_rights() {
    let (file, mut rules) = (tempfile::NamedTempFile::new().unwrap(), Rules::default());
    rules.allow("/dev/null".as_ref(), Access::Device).unwrap();
    rules.allow(&file.path().canonicalize().unwrap(), Access::Read).unwrap();
    under(&rules, PRIVATE, || {
        File::options().read(true).write(true).open("/dev/null").unwrap();
        fs::read(&file).unwrap();
        assert_eq!([errno(File::open("/dev/zero")), errno(fs::write(&file, "x"))], [Some(libc::EACCES); 2]);
    });
}

#[test]
fn abstract_sockets_outside_are_out_of_reach_unless_the_network_is_private() {
    let address = SocketAddr::from_abstract_name(format!("palier-landlock-test-{}", std::process::id())).unwrap();
    let _listener = UnixListener::bind_addr(&address).unwrap();
    let shared = Abi::detect().unwrap().has_scopes().then_some(libc::EPERM);
    for (role, expected) in [(PRIVATE, None), (Role::Command(Isolation::Namespaces, Network::Open), shared)] {
        under(&Rules::default(), role, || assert_eq!(errno(UnixStream::connect_addr(&address)), expected));
    }
}
