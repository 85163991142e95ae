//! The user data that turns a stock cloud image into a Kubernetes template.

use serde_json::json;

use super::{STATUS_SCRIPT, cloud_config, file, settings};
use crate::base::version::Version;

const FOLDER: &str = "/run/labform";
const REPORT_RESTART: &str = include_str!("../../../templates/bake/report-restart.sh");
const FILES: [(&str, &str); 6] = [
    ("status.sh", STATUS_SCRIPT),
    ("bake.sh", include_str!("../../../templates/bake/bake.sh")),
    ("containerd.service", include_str!("../../../templates/bake/containerd.service")),
    ("containerd.toml", include_str!("../../../templates/bake/containerd.toml")),
    ("modules.conf", include_str!("../../../templates/bake/modules.conf")),
    ("sysctl.conf", include_str!("../../../templates/bake/sysctl.conf")),
];

pub struct Recipe<'a> {
    pub kubernetes: &'a Version,
    pub packages: &'a [String],
    pub commands: &'a [String],
}

/// The VM reports under `id`, in `/run/labform/status`.
pub fn bake(recipe: &Recipe, id: &str) -> String {
    let (containerd, runc) = runtime(recipe.kubernetes);
    let kubernetes = recipe.kubernetes.to_string();
    let settings = settings(&[("id", id), ("kubernetes", &kubernetes), ("containerd", containerd), ("runc", runc)]);
    let packages: String = recipe.packages.iter().flat_map(|package| [package, "\n"]).collect();
    let own = [("settings", settings.as_str()), ("packages", &packages)].into_iter().chain(FILES);
    let commands = recipe.commands.iter().enumerate().map(|(n, command)| {
        let end = if command.ends_with('\n') { "" } else { "\n" };
        file(FOLDER, &format!("commands/{n}"), &format!("{command}{end}"))
    });
    cloud_config(&json!({
        // The image's default user is then never made.
        "users": [],
        "bootcmd": [["sh", "-c", REPORT_RESTART, "sh", id]],
        "write_files": commands.chain(own.map(|(name, content)| file(FOLDER, name, content))).collect::<Vec<_>>(),
        "runcmd": [format!("systemd-run --no-block --unit=labform-bake --property=After=cloud-final.service bash {FOLDER}/bake.sh")],
    }))
}

/// A release from a long-term line of containerd that suits this Kubernetes, and the runc that it was tested with.
fn runtime(kubernetes: &Version) -> (&'static str, &'static str) {
    match kubernetes.minor {
        ..=34 => ("2.0.11", "1.3.6"),
        35.. => ("2.3.4", "1.4.3"),
    }
}
