//! The demo, as a newcomer runs it.

use crate::support::*;

#[test]
fn the_demo_converges_and_cleans_up() {
    let home = scratch();
    let mut command = Sandbox::with_servers(labform(&home, &["demo"]));
    let mut demo = Running::start(command.env("TMPDIR", &home));
    for chapter in ["4 workers run on pv1-1", "template 9101 is on pv1-2", "did you mean `memory`?"] {
        demo.wait_for_output(chapter);
    }
    demo.wait().exits(0).says("Every step converged.");
    assert_eq!(std::fs::read_dir(&home).unwrap().count(), 0);
}
