//! Getting the release files, from a directory or from their publishers.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use futures::future::join_all;

use super::{Error, Release};
use crate::model::providers::Component;
use crate::source::download;

/// The largest of them has about 2 MiB.
const MAX_BYTES: usize = 16 << 20;
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(300);

/// All of them, or an error that names each file which is missing or unusable.
pub async fn load(components: &[&'static Component], from: Option<&Path>) -> Result<Vec<Release>, Error> {
    let one = async |component: &'static Component| {
        let content = match from {
            Some(directory) => read(&directory.join(component.file)),
            None => download(&component.url(), MAX_BYTES, DOWNLOAD_TIMEOUT).await,
        };
        Release::parse(component, &content?)
    };
    let (mut releases, mut problems, mut urls) = (Vec::new(), String::new(), String::new());
    for (component, outcome) in components.iter().zip(join_all(components.iter().copied().map(one)).await) {
        match outcome {
            Ok(release) => releases.push(release),
            Err(problem) => {
                problems += &format!("\n  {}: {problem}", component.file);
                urls += &format!("\n  {}", component.url());
            }
        }
    }
    if problems.is_empty() {
        return Ok(releases);
    }
    Err(Error::Files(match from {
        Some(directory) => {
            format!("cannot use the release files in {}:{problems}\nFetch these into it:{urls}", directory.display())
        }
        None => {
            let all: String = components.iter().map(|component| format!("\n  {}", component.url())).collect();
            format!("cannot download the release files:{problems}\nFetch these into a directory, for --from DIR:{all}")
        }
    }))
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    let mut content = Vec::new();
    let file = File::open(path).and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut content));
    if file.map_err(|error| error.to_string())? > MAX_BYTES {
        return Err(format!("it is larger than the limit of {} MiB", MAX_BYTES >> 20));
    }
    Ok(content)
}
