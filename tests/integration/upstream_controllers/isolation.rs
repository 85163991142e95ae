//! The controllers listen on every address and dial what a manifest names, so they get a network with only loopback.

use std::any::type_name_of_val;
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::{env, fs};

use super::programs::folder;

const INSIDE: &str = "LABFORM_TEST_ISOLATED";

/// Runs the calling test again in new user and network namespaces, and `body` only there.
pub fn isolated(body: impl FnOnce()) {
    if env::var_os(INSIDE).is_some() {
        assert_only_loopback();
        let raised = Command::new("ip").args(["link", "set", "lo", "up"]).status();
        assert!(raised.expect("these tests need iproute2's `ip`").success());
        return body();
    }
    // Each test runs a dozen servers.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    let test = type_name_of_val(&body).split_once("::").unwrap().1.trim_end_matches("::{{closure}}");
    // The controllers' own definitions come last, and so win.
    let given = env::var_os("LABFORM_CRDS").unwrap_or_default();
    let crds = env::split_paths(&given).filter(|path| !path.as_os_str().is_empty()).chain([folder()]);
    let mut command = Command::new("unshare");
    command.args(["--user", "--map-root-user", "--net"]).arg(env::current_exe().unwrap());
    command.args(["--exact", test, "--ignored", "--nocapture"]).stderr(Stdio::inherit());
    command.env(INSIDE, "1").env("LABFORM_CRDS", env::join_paths(crds).unwrap());
    let output = command.output().expect("these tests need util-linux's `unshare`");
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && stdout.contains(" 1 passed"), "{stdout}");
}

pub fn assert_only_loopback() {
    let table = fs::read_to_string("/proc/self/net/dev").unwrap();
    let interfaces: Vec<_> = table.lines().filter_map(|line| Some(line.split_once(':')?.0.trim())).collect();
    // Some kernels put unconfigured tunnel devices in every namespace. Without a route they carry nothing.
    let is_tunnel = |name: &&str| ["tunl", "sit", "gre", "erspan", "ip_vti", "ip6"].iter().any(|t| name.starts_with(t));
    assert_eq!(interfaces.into_iter().filter(|name| !is_tunnel(name)).collect::<Vec<_>>(), ["lo"]);
    assert!(fs::read_to_string("/proc/self/net/route").unwrap().lines().count() <= 1, "this network has routes");
}
