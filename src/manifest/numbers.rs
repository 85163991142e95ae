//! Bare numbers in Helm values that a chart would print otherwise than they are written.

use serde_json::Value;

use super::input::LONGEST_NAME;
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::base::text::clipped;
use crate::base::yaml::{Content, Node, Position};

/// More warnings would only repeat the advice.
const MOST_REPORTED: usize = 100;

type Found = Vec<(Diagnostic, Position)>;

pub fn find(tree: &Node) -> Found {
    let mut found = Vec::new();
    for section in ["clusters", "attached"] {
        for (name, cluster) in entry(tree, section).into_iter().flat_map(entries) {
            let addons = entry(cluster, "addons").into_iter().flat_map(entries);
            let addons = addons.map(|(addon, spec)| (vec!["addons", addon], spec));
            for (place, spec) in addons.chain(entry(cluster, "volumes").map(|spec| (vec!["volumes"], spec))) {
                let mut path = [section, name].into_iter().chain(place).chain(["values"]).map(str::to_owned).collect();
                entry(spec, "values").inspect(|values| visit(values, &mut path, &mut found));
            }
        }
    }
    found
}

fn entries(node: &Node) -> impl Iterator<Item = (&str, &Node)> {
    let entries = if let Content::Map(entries) = &node.content { &entries[..] } else { &[] };
    entries.iter().map(|entry| (&*entry.key, &entry.value))
}

fn entry<'a>(node: &'a Node, key: &str) -> Option<&'a Node> {
    entries(node).find(|(other, _)| *other == key).map(|(_, value)| value)
}

fn visit(node: &Node, path: &mut Vec<String>, found: &mut Found) {
    let mut descend = |segment: String, child: &Node| {
        path.push(segment);
        visit(child, path, found);
        path.pop();
    };
    match &node.content {
        Content::List(items) => items.iter().enumerate().for_each(|(i, item)| descend(i.to_string(), item)),
        Content::Map(_) => {
            entries(node).for_each(|(key, value)| descend(clipped(key, LONGEST_NAME).to_string(), value))
        }
        // Each alias leads to the same text.
        Content::Scalar { text, plain: true }
            if found.len() < MOST_REPORTED && found.iter().all(|(_, at)| *at != node.at) =>
        {
            let Value::Number(number) = node.to_json() else { return };
            let Some(printed) = number.as_f64().map(as_helm_prints).filter(|printed| *printed != **text) else {
                return;
            };
            let path = path.iter().fold(Path::root(), |path, segment| path.join(segment));
            // The number itself stays out of the message, since it may be a credential.
            let how = if printed.contains('e') {
                "with an exponent, as in 1e+06"
            } else {
                "in its shortest form, as in 1.2 for 1.20"
            };
            let warning = Diagnostic::warning("number-as-text", &path, format!("Helm prints this number {how}"));
            found.push((warning.with_fix("put it in quotes, unless the chart needs a number here"), node.at));
        }
        Content::Scalar { .. } | Content::Null => {}
    }
}

/// Helm reads every number as a float, and Go's templates print a float with `%v`.
fn as_helm_prints(number: f64) -> String {
    let scientific = format!("{number:e}");
    match scientific.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) if !(-4..6).contains(&exponent) => format!("{digits}e{exponent:+03}"),
        _ => number.to_string(),
    }
}
