//! Colours, and the bars that show capacity.

use std::fmt::Display;

use anstyle::{AnsiColor, Style};

use crate::base::text::printable;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();
pub const RED: Style = AnsiColor::Red.on_default();
pub const CYAN: Style = AnsiColor::Cyan.on_default();

/// The text may be anybody's: its control characters are spelled out.
pub fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{}{style:#}", printable(&text.to_string()))
}

/// Full only when nothing is left, and empty only when nothing is used.
pub fn bar(used: u64, total: u64) -> String {
    const WIDTH: u128 = 12;
    let filled = match used {
        0 => 0,
        _ if used >= total => WIDTH,
        _ => (u128::from(used) * WIDTH).div_ceil(total.into()).min(WIDTH - 1),
    };
    "█".repeat(filled as usize) + &"░".repeat((WIDTH - filled) as usize)
}
