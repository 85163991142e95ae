//! What `pause` and `resume` say.

use std::time::Duration;

use serde_json::{Value, json};

use crate::base::diagnostic::Diagnostic;
use crate::base::text::count;
use crate::base::units::format_duration;
use crate::model::pause::Pause;
use crate::model::status::{Forecast, PauseReport, Repair};
use crate::report::json::diagnostic;
use crate::report::style::{RED, YELLOW, paint};
use crate::report::table::{PLAIN, moment, place, table};

pub fn json(report: &PauseReport, failure: Option<&Diagnostic>) -> Value {
    let mut value = json!(report);
    value["version"] = json!(1);
    value["diagnostics"] = failure.into_iter().map(diagnostic).collect();
    value
}

pub fn outcome(report: &PauseReport) -> String {
    let name = &report.cluster;
    let text = match (&report.pause, report.changed) {
        (Some(_), true) => format!(
            "Paused {name}. Its machines keep running, and none is made, repaired or deleted until `labform resume {name}`."
        ),
        (Some(pause), false) => format!("{name} is already paused, {}.", origin(pause)),
        (None, true) => format!("Resumed {name}."),
        (None, false) => format!("{name} is not paused."),
    };
    paint(PLAIN, text) + "\n"
}

pub(super) fn origin(pause: &Pause) -> String {
    format!("by {} since {}", pause.by, moment(pause.at))
}

pub fn forecast(cluster: &str, pause: &Pause, forecast: &Forecast) -> String {
    let mut text = paint(PLAIN, format!("{cluster} is paused, {}.\n", origin(pause)));
    text += &match (forecast.replaces.len(), &forecast.unknown) {
        (0, Some(_)) => String::new(),
        (0, None) if forecast.nodes_read => "Its health checks would replace no machine.\n".to_owned(),
        (0, None) => {
            "Its health checks would replace no machine, as far as can be told without its Nodes.\n".to_owned()
        }
        (machines, _) => format!(
            "Time-outs keep running during a pause. Its health checks would replace {}, unless a brake holds them:\n{}",
            count(machines, "machine"),
            table(forecast.replaces.iter().map(repair).collect())
        ),
    };
    let unknown = forecast.unknown.iter();
    text.extend(
        unknown
            .map(|reason| paint(YELLOW, format!("What its health checks would do is not certain: {reason}.")) + "\n"),
    );
    text
}

fn repair(repair: &Repair) -> Vec<(anstyle::Style, String)> {
    let when = match repair.in_seconds {
        Some(0) => (RED, "at once".to_owned()),
        Some(seconds) => (YELLOW, format!("in {}", format_duration(Duration::from_secs(seconds)))),
        None => (YELLOW, "at its time-out".to_owned()),
    };
    let name = format!("{}{}", repair.machine, place(repair.vmid, repair.node.as_deref()));
    vec![(PLAIN, name), when, (PLAIN, repair.reason.clone())]
}
