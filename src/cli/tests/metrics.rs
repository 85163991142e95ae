//! `docs/reference/metrics.md`, from what `/metrics` answers before the first revision, and the lab's gauges.

use super::{code_list, table};
use crate::model::outcome::WatchState;
use crate::report::metrics::GAUGES;
use crate::watch::Metrics;

pub fn page() -> String {
    let text = Metrics::default().text(&WatchState::default(), None);
    let mut of_process = Vec::new();
    for family in text.split("# HELP ").skip(1) {
        let mut lines = family.lines();
        let (name, help) = lines.next().unwrap().split_once(' ').unwrap();
        let kind = lines.next().unwrap().rsplit(' ').next().unwrap();
        let labels = lines.filter_map(|line| line.split_once('{')?.1.split_once("\"}")?.0.split_once("=\""));
        let mut labels: Vec<_> = labels.collect();
        labels.sort_unstable();
        let by = match (kind, labels.first()) {
            ("histogram", _) | (_, None) => String::new(),
            ("info", Some((label, _))) => format!(", as the label `{label}`"),
            (_, Some((label, _))) => format!(". By `{label}`: {}", code_list(labels.iter().map(|label| label.1))),
        };
        let suffix = match kind {
            "counter" => "_total",
            "info" => "_info",
            _ => "",
        };
        of_process.push([format!("`{name}{suffix}`"), kind.to_owned(), format!("{}{by}", help.trim_end_matches('.'))]);
    }
    let of_lab = GAUGES.map(|(name, help)| [format!("`labform_{name}`"), "gauge".to_owned(), help.to_owned()]);
    let head = ["Name", "Type", "Meaning"];
    format!("\n## Of the process\n{}\n## Of the lab\n{}", table(head, of_process), table(head, of_lab))
}
