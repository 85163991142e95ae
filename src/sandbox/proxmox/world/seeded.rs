//! Stands in for the scripts that labform gives a VM. It runs none of them, and leaves the files that they would.

use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::inside::{Exit, Inside, Verdict};
use crate::base::digest;

/// Long enough for a person to see the progress line.
const SETUP: Duration = Duration::from_millis(300);
const MANAGEMENT_STATUS: &str = "/var/lib/labform/status";

/// The rest of the line that begins with this text, in any of the ISOs.
fn line_after(media: &[Vec<u8>], start: &str) -> Option<String> {
    media.iter().find_map(|iso| Some(String::from_utf8_lossy(iso).split_once(start)?.1.lines().next()?.to_owned()))
}

impl Inside {
    /// `kubeconfig` is that of the sandbox's API server, which stands in for the management VM's.
    pub(super) fn read_seed(&mut self, media: &[Vec<u8>], kubeconfig: &str) {
        let earlier =
            self.verdict.take().filter(|verdict| verdict.at <= Instant::now() && !verdict.path.starts_with("/run/"));
        self.files.extend(earlier.map(|verdict| (verdict.path.to_owned(), verdict.text)));
        let seed = line_after(media, "instance-id: labform-").unwrap_or_default();
        let (path, id, stage) = match seed.split_once('-') {
            _ if self.files.get(MANAGEMENT_STATUS).is_some_and(|text| text.starts_with("done ")) => return,
            Some(("bake", id)) => ("/run/labform/status", id, "installing Kubernetes"),
            Some(("management", id)) => {
                self.files.entry("/etc/kubernetes/admin.conf".into()).or_insert_with(|| kubeconfig.to_owned());
                (MANAGEMENT_STATUS, id, "starting the control plane")
            }
            _ => return,
        };
        self.files.insert(path.into(), format!("running {id} {stage}\n"));
        let text = self.fails_with.as_ref().map_or(format!("done {id}\n"), |log| format!("failed {id} {stage}\n{log}"));
        let at = Instant::now() + self.setup_ms.map_or(SETUP, |millis| Duration::from_millis(millis.into()));
        self.verdict = Some(Verdict { at, path, text });
    }

    /// The two scripts of `up --git`: one writes a file, and one installs the binary on the CD.
    pub(super) fn run_script(&mut self, script: &str, argument: &str, input: &str, media: &[Vec<u8>]) -> Option<Exit> {
        if script.contains("base64 -d") {
            let text = String::from_utf8(STANDARD.decode(input).ok()?).ok()?;
            self.files.insert(argument.to_owned(), text);
            return Some(Exit::success(""));
        }
        script.contains("labform-watch.service").then(|| {
            if media.iter().all(|iso| digest::of_bytes(binary_on(iso).unwrap_or_default()) != argument) {
                return Exit::failure(format!("No CD has a file labform with the SHA-256 {argument}.\n"));
            }
            self.files.insert("/usr/local/bin/labform".into(), argument.to_owned());
            Exit::success("")
        })
    }
}

/// The first file in the root directory of an ISO 9660 image that is labelled LABFORM.
fn binary_on(iso: &[u8]) -> Option<&[u8]> {
    const SECTOR: usize = 2048;
    let extent = |record: &[u8]| {
        let number = |at: usize| Some(u32::from_le_bytes(record.get(at..at + 4)?.try_into().ok()?) as usize);
        iso.get(number(2)? * SECTOR..)?.get(..number(10)?)
    };
    let descriptor = iso.get(16 * SECTOR..).filter(|descriptor| descriptor.get(40..48) == Some(b"LABFORM "))?;
    let mut directory = extent(descriptor.get(156..)?)?;
    // Past the entries for itself and its parent.
    for _ in 0..2 {
        directory = directory.get(usize::from(*directory.first()?)..)?;
    }
    extent(directory)
}
