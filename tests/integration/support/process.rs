//! Running labform, and making sure that nothing outlives the test binary.

use std::fmt;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use rustix::process::Pid;
pub use rustix::process::Signal;
use serde_json::Value;

use super::subnets::Subnets;
use super::{PATIENCE, poll, poll_often};

/// Two shells that wait on pipes which close when this process ends, however it ends. The anchor keeps a process group
/// in being for our children. The janitor then kills that group and deletes the temporary folders.
struct Janitor {
    root: PathBuf,
    anchor: Child,
    _janitor: Child,
}

static JANITOR: LazyLock<Janitor> = LazyLock::new(|| {
    let root = tempfile::Builder::new().prefix("labform-test-").tempdir().unwrap().keep();
    let shell = |script: &str, args: &[&str]| {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", script, "sh"]).args(args).process_group(0).stdin(Stdio::piped()).stderr(Stdio::null());
        command.spawn().unwrap()
    };
    let anchor = shell("read -r line", &[]);
    // A server that is still dying may add a file during the first attempt.
    let script = r#"read -r line; kill -s KILL -- "-$1"; rm -rf "$2" || { sleep 1; rm -rf "$2"; }"#;
    let janitor = shell(script, &[&anchor.id().to_string(), root.to_str().unwrap()]);
    Janitor { root, anchor, _janitor: janitor }
});

/// A new empty folder, which goes when the test binary ends.
pub fn scratch() -> PathBuf {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    let path = JANITOR.root.join(NEXT.fetch_add(1, Ordering::Relaxed).to_string());
    fs::create_dir(&path).unwrap();
    path
}

/// The built binary, in a folder that is also its home, with nothing of the user's environment but `PATH`.
pub fn labform(directory: &Path, args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_labform"));
    command.args(args).current_dir(directory).stdin(Stdio::null()).env_clear();
    command
        .env("HOME", directory)
        .env("TMPDIR", &JANITOR.root)
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command
}

/// A process with its output captured. Dropping it kills it.
pub struct Running {
    child: Child,
    description: String,
    logs: PathBuf,
    subnets: Option<Arc<Subnets>>,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let logs = scratch();
        command.stdout(File::create(logs.join("stdout")).unwrap()).stderr(File::create(logs.join("stderr")).unwrap());
        let child = command.process_group(JANITOR.anchor.id().try_into().unwrap()).spawn().unwrap();
        let program = Path::new(command.get_program()).file_name().into_iter();
        let words: Vec<_> = program.chain(command.get_args()).map(|word| word.to_string_lossy()).collect();
        Self { child, description: words.join(" "), logs, subnets: None }
    }

    /// Shows addresses in the output as the test wrote them.
    pub(super) fn translated(mut self, subnets: &Arc<Subnets>) -> Self {
        self.subnets = Some(subnets.clone());
        self
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// What it has printed so far, and its exit status if it has ended.
    pub fn output(&mut self) -> Output {
        let code = self.child.try_wait().unwrap().and_then(|status| status.code());
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| {
            let text = String::from_utf8_lossy(&fs::read(self.logs.join(name)).unwrap()).into_owned();
            self.subnets.as_ref().map(|subnets| subnets.to_test(&text)).unwrap_or(text)
        });
        Output { description: self.description.clone(), code: code.unwrap_or(-1), stdout, stderr }
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Waits until stdout or stderr holds the text, and returns the first line that does.
    #[track_caller]
    pub fn wait_for_output(&mut self, text: &str) -> String {
        let line = poll(PATIENCE, || {
            let (running, output) = (self.is_running(), self.output());
            let line = output.stdout.lines().chain(output.stderr.lines()).find(|line| line.contains(text));
            (line.is_some() || !running).then(|| line.map(str::to_owned))
        });
        let Some(line) = line.flatten() else { panic!("{text:?} never came from {}", self.output()) };
        line
    }

    pub fn signal(&mut self, signal: Signal) {
        assert!(self.is_running(), "too late for a signal: {}", self.output());
        rustix::process::kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    #[track_caller]
    pub fn wait(&mut self) -> Output {
        let ended = poll_often(PATIENCE * 2, || !self.is_running());
        assert!(ended.is_some(), "still running: {}", self.output());
        self.output()
    }

    /// Sends the signal and waits for the end.
    #[track_caller]
    pub fn stop(&mut self, signal: Signal) -> Output {
        self.signal(signal);
        self.wait()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if std::thread::panicking() && self.is_running() {
            let mut output = self.output();
            // A controller logs thousands of lines.
            output.stderr.drain(..output.stderr.rmatch_indices('\n').nth(100).map_or(0, |(at, _)| at));
            eprintln!("still running: {output}");
        }
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

/// Prints in full, for the message of an assertion.
pub struct Output {
    description: String,
    /// -1 while the process runs, and when a signal ended it.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn json(&self) -> Value {
        let Ok(value) = serde_json::from_str(&self.stdout) else { panic!("stdout is not JSON: {self}") };
        value
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.code == code, "expected exit status {code} from {self}");
        self
    }

    /// Asserts that stdout or stderr holds the text.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stdout.contains(text) || self.stderr.contains(text), "expected {text:?} from {self}");
        self
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { description, code, stdout, stderr } = self;
        write!(f, "`{description}`, status {code}\n--- stdout\n{stdout}--- stderr\n{stderr}")
    }
}
