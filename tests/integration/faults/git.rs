//! A remote that is away, and a clone that has no room.

use std::fs;
use std::process::Command;

use super::trial::Trial;
use crate::support::*;

struct Followed {
    repository: Repository,
    forge: Forge,
    watch: Running,
}

/// A trial whose watcher has converged on the commit before the change. `wrap` may put another program before it.
fn followed(wrap: impl FnOnce(Command) -> Command) -> (Trial, Followed) {
    Trial::prepared(|lab| {
        let repository = Repository::create();
        lab.ship(&repository, "Start");
        let forge = Forge::serve(&repository);
        let mut watch = lab.launch(&mut wrap(lab.command(&["watch", "--git", &forge.url, "--interval", "1s"])));
        watch.wait_for_output("converged");
        Followed { repository, forge, watch }
    })
}

#[test]
#[ignore = "slow"]
fn while_the_remote_is_away_the_last_commit_stays_enforced() {
    let (trial, Followed { repository, forge, mut watch }) = followed(|command| command);
    forge.set_away(true);
    watch.wait_for_output("cannot read the source");
    trial.lab.ship(&repository, "Change");
    trial.drift_is_repaired();
    assert_eq!(trial.steady_max(), "4");
    forge.set_away(false);
    trial.ends_as_planned();
}

#[test]
#[ignore = "needs `unshare` and user namespaces, to mount a small tmpfs"]
fn while_the_disk_under_the_clone_is_full_the_last_commit_stays_enforced() {
    let disk = scratch();
    let (trial, Followed { repository, forge: _forge, mut watch }) = followed(|labform| {
        let mut command = Command::new("unshare");
        let script = r#"mount -t tmpfs -o size=1m none "$TMPDIR" && exec "$@""#;
        command.args(["--map-root-user", "--mount", "sh", "-c", script, "sh"]);
        command.arg(labform.get_program()).args(labform.get_args()).current_dir(labform.get_current_dir().unwrap());
        command.env_clear().envs(labform.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.env("TMPDIR", &disk);
        command
    });
    let filler = format!("/proc/{}/root{}/filler", watch.id(), disk.display());
    let fill = || {
        let error = fs::write(&filler, vec![0; 2 << 20]).unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
    };
    fill();
    // Too large for the room that making the clone again frees.
    let mut dice = fastrand::Rng::with_seed(seed());
    let ballast: String = std::iter::repeat_with(|| dice.alphanumeric()).take(200_000).collect();
    repository.commit("Change", &[("lab.yaml", &trial.lab.manifest()), ("ballast", &ballast)]);
    repository.push();
    let line = watch.wait_for_output("cannot read the source");
    assert!(line.contains("No space left on device"), "{line}");
    trial.drift_is_repaired();
    assert_eq!(trial.steady_max(), "4");
    fs::remove_file(&filler).unwrap();
    trial.ends_as_planned();
}
