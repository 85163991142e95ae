//! An object before and after a step, as a unified diff.

use similar::TextDiff;

use crate::base::yaml;
use crate::model::plan::Step;

pub fn unified(step: &Step) -> Option<String> {
    let comparison = step.comparison.as_ref()?;
    let [before, after] =
        [&comparison.before, &comparison.after].map(|side| side.as_ref().map(yaml::print).unwrap_or_default());
    let name = format!("{}/{}", step.kind, step.name);
    let diff = TextDiff::from_lines(&before, &after)
        .unified_diff()
        .header(&format!("live/{name}"), &format!("planned/{name}"))
        .to_string();
    (!diff.is_empty()).then_some(diff)
}
