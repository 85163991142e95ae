//! Small ISO images, made in memory.

use std::io::Cursor;

use hadris_iso::read::PathSeparator;
use hadris_iso::write::options::{CreationFeatures, IsoFormatOptions};
use hadris_iso::write::{InputEntry, InputTree, IsoImageWriter};

use super::Error;

const SECTOR: usize = 2048;
/// More than the descriptors and directories of a few files take.
const OVERHEAD: usize = 128 * SECTOR;

/// Joliet and Rock Ridge keep the names as they are.
pub fn build(label: &str, files: impl IntoIterator<Item = (&'static str, Vec<u8>)>) -> Result<Vec<u8>, Error> {
    let mut size = OVERHEAD;
    let entries = files.into_iter().map(|(name, content)| {
        size += content.len().next_multiple_of(SECTOR);
        InputEntry::file(name, content)
    });
    let tree = InputTree::new(PathSeparator::ForwardSlash, entries.collect());
    let options = IsoFormatOptions {
        volume_name: label.to_owned(),
        system_id: None,
        volume_set_id: None,
        publisher_id: None,
        preparer_id: None,
        application_id: None,
        sector_size: SECTOR,
        path_separator: PathSeparator::ForwardSlash,
        strict_charset: false,
        features: CreationFeatures::extensions(),
    };
    let written = IsoImageWriter::create(Cursor::new(vec![0; size]), tree, options);
    written.map(Cursor::into_inner).map_err(|error| Error::Settings(format!("cannot make the ISO {label}: {error}")))
}
