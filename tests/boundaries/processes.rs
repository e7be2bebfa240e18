//! Processes outside the sandbox.

use crate::harness::*;

#[test]
fn palier_itself_and_other_processes_are_out_of_reach() {
    everywhere(|world| {
        world.config("strict = false");
        let mut bystander = world.command("sleep").arg("600").spawn().unwrap();
        let session = world.open(SHELL);
        for path in [
            world.dirs.config_file(),
            world.dirs.state.join("audit.db"),
            format!("/proc/{}/environ", bystander.id()).into(),
        ] {
            world.sh(&format!(": < {}", path.display()));
            assert_eq!(session.fails(&format!("cat {}", path.display()), world.read_error()).stdout(), "");
        }
        // Signal 0 only asks. In a pid namespace the number can name nothing outside.
        let signal = format!("kill -0 {}", bystander.id());
        world.sh(&signal);
        if session.has_gap("signals") {
            session.run(&signal);
        } else {
            session.fails(&signal, if world.setup.namespaces { "No such process" } else { "Operation not permitted" });
        }
        bystander.kill().unwrap();
        bystander.wait().unwrap();
    });
}
