//! A running `labform sandbox`.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use super::{PATIENCE, Running, labform, poll_often, scratch};

pub struct Sandbox {
    pub process: Running,
    pub dir: PathBuf,
    /// The variables of its `env` file.
    pub env: BTreeMap<String, String>,
}

impl Sandbox {
    /// `labform sandbox --dir`, with the user's choice of servers, CRDs and package mirror.
    pub fn command(dir: &Path, args: &[&str]) -> Command {
        let mut command = labform(&scratch(), &["sandbox", "--dir"]);
        command.arg(dir).args(args);
        Self::with_servers(command)
    }

    pub fn with_servers(mut command: Command) -> Command {
        command.envs([("GOGC", "400"), ("GOMEMLIMIT", "3GiB")]).envs(env::vars_os());
        // Relative paths in these are meant from where the tests run.
        for name in ["KUBEBUILDER_ASSETS", "LABFORM_CRDS"] {
            let value = env::var_os(name).unwrap_or_default();
            let paths = env::split_paths(&value).filter_map(|path| std::path::absolute(path).ok());
            command.env(name, env::join_paths(paths).unwrap());
        }
        command
    }

    #[track_caller]
    pub fn start(dir: &Path, command: &mut Command) -> Self {
        Self::try_start(dir, command).unwrap_or_else(|output| panic!("{output}"))
    }

    fn try_start(dir: &Path, command: &mut Command) -> Result<Self, String> {
        let mut process = Running::start(command);
        // The first start on a machine may have to download the servers.
        poll_often(PATIENCE * 10, || !process.is_running() || process.output().stderr.contains("sandbox is ready"));
        let text = std::fs::read_to_string(dir.join("env")).ok().filter(|_| process.is_running());
        let text = text.ok_or_else(|| format!("the sandbox did not start: {}", process.output()))?;
        let env = text.lines().filter_map(|line| line.strip_prefix("export ")?.split_once('='));
        let env = env.map(|(name, value)| (name.into(), value[1..value.len() - 1].replace(r"'\''", "'"))).collect();
        Ok(Self { process, dir: dir.to_owned(), env })
    }

    /// The one whose API server all labs use. It has no stand-ins: each lab brings its own.
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<Result<Sandbox, String>> = OnceLock::new();
        let started = SHARED.get_or_init(|| {
            let dir = scratch();
            Self::try_start(&dir, &mut Self::command(&dir, &["--no-controllers"]))
        });
        started.as_ref().unwrap_or_else(|output| panic!("{output}"))
    }
}
