//! Which versions upstream tests together. Another pair is a warning and never a refusal, since upstream moves on.

use super::desired::Cluster;
use crate::base::diagnostic::Diagnostic;
use crate::base::version::Version;

/// Frozen for format version 1: upgrading labform must not upgrade anybody's CNI.
pub const CILIUM_VERSION: &str = "1.19.5";

/// The release that `up` and `providers install` install.
pub const INSTALLED_CLUSTER_API: &str = "v1.12.11";

/// The newest minor version of Kubernetes that a Cluster API which CAPMOX supports can run.
pub const NEWEST_KUBERNETES: u32 = 36;

/// A minor version of Cluster API, with minor versions of Kubernetes.
struct Release {
    minor: u32,
    oldest_workload: u32,
    oldest_management: u32,
    /// A patch version, and the newest Kubernetes from that one on. In rising order.
    newest: &'static [(u32, u32)],
}

const RELEASES: [Release; 4] = [
    Release { minor: 11, oldest_workload: 28, oldest_management: 30, newest: &[(0, 33), (1, 34)] },
    Release { minor: 12, oldest_workload: 29, oldest_management: 31, newest: &[(0, 34), (1, 35), (8, 36)] },
    Release { minor: 13, oldest_workload: 30, oldest_management: 32, newest: &[(0, 35), (1, 36)] },
    Release { minor: 14, oldest_workload: 31, oldest_management: 33, newest: &[(0, 36), (1, 37)] },
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Workload,
    Management,
}

/// A message and a fix, if this Cluster API is not tested with this Kubernetes. None for a release that we do not know.
pub fn untested(cluster_api: &Version, kubernetes: &Version, purpose: Purpose) -> Option<(String, String)> {
    let release = RELEASES.iter().find(|release| cluster_api.major == 1 && release.minor == cluster_api.minor)?;
    let (what, oldest) = match purpose {
        Purpose::Workload => ("clusters", release.oldest_workload),
        Purpose::Management => ("management clusters", release.oldest_management),
    };
    let (_, newest) = release.newest.iter().rfind(|(patch, _)| *patch <= cluster_api.patch)?;
    let minor = kubernetes.minor;
    if (oldest..=*newest).contains(&minor) {
        return None;
    }
    let later = RELEASES.iter().filter(|later| later.minor >= release.minor);
    let mut later = later.flat_map(|later| later.newest.iter().map(|&(patch, newest)| (later.minor, patch, newest)));
    let fix = match later.find(|(.., newest)| *newest >= minor).filter(|_| minor <= NEWEST_KUBERNETES) {
        _ if minor < oldest => format!("upgrade Kubernetes to 1.{oldest} or newer"),
        Some((first, patch, _)) => {
            format!("upgrade Cluster API to v1.{first}.{patch} or newer, or use Kubernetes 1.{newest}")
        }
        None => format!("use Kubernetes 1.{newest}, or check that your Cluster API and CAPMOX support 1.{minor}"),
    };
    let message = format!(
        "Cluster API {cluster_api} is tested with {what} of Kubernetes 1.{oldest} to 1.{newest}, not 1.{minor}"
    );
    Some((message, fix))
}

pub fn check_cluster(cluster_api: &Version, cluster: &Cluster) -> Option<Diagnostic> {
    let (message, fix) = untested(cluster_api, &cluster.control_plane.version, Purpose::Workload)?;
    let message = format!("{}: {message}", cluster.name);
    Some(Diagnostic::warning("untested-version", &cluster.path.join("template"), message).with_fix(fix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pair_is_judged_by_the_patch_release_and_the_purpose() {
        for (cluster_api, minor, purpose, fix) in [
            ("1.12.7", 35, Purpose::Workload, None),
            ("1.12.7", 36, Purpose::Workload, Some("upgrade Cluster API to v1.12.8 or newer")),
            ("1.12.8", 36, Purpose::Workload, None),
            ("1.11.3", 35, Purpose::Workload, Some("upgrade Cluster API to v1.12.1 or newer")),
            ("1.12.9", 37, Purpose::Management, Some("use Kubernetes 1.36, or check")),
            ("1.12.9", 30, Purpose::Workload, None),
            ("1.12.9", 30, Purpose::Management, Some("upgrade Kubernetes to 1.31")),
            ("1.14.1", 30, Purpose::Workload, Some("upgrade Kubernetes to 1.31")),
            ("1.14.1", 37, Purpose::Workload, None),
            ("1.15.0", 50, Purpose::Workload, None),
        ] {
            let found = untested(&cluster_api.parse().unwrap(), &format!("1.{minor}.0").parse().unwrap(), purpose);
            let found = found.map(|(_, found)| found);
            assert_eq!(found.is_some(), fix.is_some(), "{cluster_api} with {minor}");
            assert!(found.iter().zip(fix).all(|(found, fix)| found.starts_with(fix)), "{found:?}");
        }
    }
}
