//! The demo, as a newcomer runs it.

use crate::support::*;

#[test]
fn the_demo_converges_and_cleans_up() {
    let home = scratch();
    let mut command = Sandbox::with_servers(labform(&home, &["demo"]));
    let mut demo = Running::start(command.env("TMPDIR", &home));
    for chapter in ["bake 9000 on pve", "2 workers run on pve", "template 9001 is on pve2", "did you mean `memory`?"] {
        demo.wait_for_output(chapter);
    }
    demo.wait().exits(0).says("Every step converged.");
    assert_eq!(std::fs::read_dir(&home).unwrap().count(), 0);
}
