//! Changes to `/etc`, which here is an overlay in the test's own mount namespace.

use palier_api::v1::Status;
use serde_json::json;

use super::with_own_mounts;
use crate::harness::*;

const OWN_ETC: &str = "mount -t tmpfs -o mode=755 run /run; mkdir /run/upper /run/work
                       mount -t overlay -o lowerdir=/etc,upperdir=/run/upper,workdir=/run/work etc /etc";

#[test]
#[ignore = "needs root"]
fn as_root_a_replaced_file_stays_readable_and_a_private_one_does_not_become_so() {
    let plain = "rm -f /etc/resolv.conf";
    let linked = "mkdir /run/net; ln -sf ../run/net/resolv.conf /etc/resolv.conf";
    for (layout, resolver) in [(plain, "/etc/resolv.conf"), (linked, "/run/net/resolv.conf")] {
        let prepare = format!(
            "{OWN_ETC}; {layout}; mkdir /etc/mixed; echo 0 | tee {resolver} /etc/mixed/public /etc/mixed/key
             chmod 600 /etc/mixed/key"
        );
        with_own_mounts(&[USER, USER_LANDLOCK, ROOT, ROOT_LANDLOCK], &prepare, |world, root| {
            let session = world.open(SHELL);
            for (path, file) in [("/etc/resolv.conf", resolver), ("/etc/mixed/public", "/etc/mixed/public")] {
                for version in ["0\n", "1\n", "2\n"] {
                    if version != "0\n" {
                        root.sh(&format!("printf {version:?} > {file}.new; mv {file}.new {file}"));
                    }
                    assert_eq!(session.run(&format!("cat {path}")), version);
                    let read = session.call("read_file", json!({ "path": path })).expect(Status::Ok);
                    assert_eq!(read.text("content"), version);
                }
            }
            root.sh("cd /etc; umask 077; echo 1 | tee mixed/new new-key; mv mixed/new mixed/key");
            for key in ["/etc/mixed/key", "/etc/new-key"] {
                session.fails(&format!("cat {key}"), "Permission denied");
            }
        });
    }
}

mod accounts {
    use super::*;

    /// systemd's user records stand in for LDAP: the name service knows them, and commands cannot reach them.
    #[test]
    #[ignore = "needs root and libnss-systemd"]
    fn as_root_a_user_who_is_not_in_etc_passwd_has_a_name() {
        let (uid, gid) = ordinary_user();
        let (uid, gid) = (uid.as_raw(), gid.as_raw());
        let prepare = format!(
            r#"sed -i '/^[^:]*:[^:]*:{uid}:/d' /etc/passwd; sed -i '/^[^:]*:[^:]*:{gid}:/d' /etc/group
            printf '%s: files systemd\n' passwd group > /etc/nsswitch.conf; mkdir /run/userdb; cd /run/userdb
            echo '{{"userName": "ann", "uid": {uid}, "gid": {gid}, "realName": "Ann Lee"}}' > ann.user
            echo '{{"groupName": "staff-ann", "gid": {gid}}}' > staff-ann.group
            ln -s ann.user {uid}.user; ln -s staff-ann.group {gid}.group"#
        );
        with_own_mounts(&[USER, USER_LANDLOCK, USER_LANDLOCK_UNSUPERVISED], OWN_ETC, |world, root| {
            // Only now, since the harness chooses its user from /etc/passwd.
            root.sh(&prepare);
            let (session, names) = (world.open(SHELL), "id -un; id -gn; id -u root; getent passwd ann | cut -d: -f5");
            assert_eq!(world.sh(names), "ann\nstaff-ann\n0\nAnn Lee\n");
            if !world.setup.listener {
                return assert_has(&session.info.warnings.concat(), "your account is not in /etc/passwd");
            }
            assert_eq!(session.run(names), world.sh(names));
            root.sh("cp -p /etc/passwd /etc/passwd+; mv /etc/passwd+ /etc/passwd");
            assert_eq!(session.run(names), world.sh(names));
            if world.setup.namespaces {
                let preview = session.call("bash", json!({ "command": names, "preview": true }));
                assert_eq!(preview.stdout(), world.sh(names));
            }
            session.fails("echo >> /etc/passwd", "Read-only file system");
        });
    }
}
