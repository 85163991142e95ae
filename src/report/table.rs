//! The layout and the phrases that `status`, `pause`, `resume` and `restore` share.

use anstyle::Style;
use jiff::Timestamp;

use crate::base::text::count;
use crate::report::style::paint;

pub const PLAIN: Style = Style::new();

pub type Cell = (Style, String);

/// A cell may hold a live object's text, and `format!` panics at a width above 65,535.
const WIDEST_COLUMN: usize = 100;

/// Each column is as wide as its widest cell. The last cell of a row may run on.
pub fn table(rows: Vec<Vec<Cell>>) -> String {
    let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
    let width = |column: usize| {
        let cells = rows.iter().filter(|row| column + 1 < row.len()).map(|row| row[column].1.chars().count());
        cells.max().unwrap_or(0).min(WIDEST_COLUMN)
    };
    let widths: Vec<usize> = (0..columns).map(width).collect();
    let line = |row: &Vec<Cell>| {
        let cells = row.iter().zip(&widths).enumerate().map(|(i, ((style, text), width))| {
            paint(*style, format!("{text:0$}", if i + 1 < row.len() { *width } else { 0 }))
        });
        format!("    {}\n", cells.collect::<Vec<_>>().join("  "))
    };
    rows.iter().map(line).collect()
}

pub fn date(at: Timestamp) -> String {
    at.strftime("%Y-%m-%d").to_string()
}

pub fn moment(at: Timestamp) -> String {
    at.strftime("%Y-%m-%d %H:%M UTC").to_string()
}

/// "2026-03-01 14:05 UTC, 3 days ago".
pub fn moment_and_age(at: Timestamp, now: Timestamp) -> String {
    let age = match now.duration_since(at).as_mins() {
        ..0 => return moment(at),
        0 => "less than a minute".to_owned(),
        minutes @ ..120 => count(minutes, "minute"),
        minutes @ ..2880 => count(minutes / 60, "hour"),
        minutes => count(minutes / 1440, "day"),
    };
    format!("{}, {age} ago", moment(at))
}

/// What follows a machine's name.
pub fn place(vmid: Option<u32>, node: Option<&str>) -> String {
    vmid.zip(node).map(|(vmid, node)| format!(" (VM {vmid} on {node})")).unwrap_or_default()
}
