//! The Helm values of a HelmChartProxy, as the text that its provider runs through Go's text/template.

use serde_json::Value;

use crate::base::json::text;
use crate::base::yaml;

const ESCAPED_BRACES: &str = r#"{{ "{{" }}"#;

pub fn to_template(values: &Value) -> String {
    yaml::print(values).replace("{{", ESCAPED_BRACES)
}

/// None for somebody else's template that is not YAML until it is filled in.
pub fn of(proxy: &Value) -> Option<Value> {
    yaml::read(&text(&proxy["spec"]["valuesTemplate"]).replace(ESCAPED_BRACES, "{{")).ok()
}

/// Charts take a switch as a boolean or as text.
pub fn is_on(switch: &Value) -> bool {
    *switch == true || switch == "true"
}
