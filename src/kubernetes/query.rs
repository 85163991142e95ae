//! What to list, and which of the objects to keep.

use super::versioned_path;
use crate::model::autoscaler::Container;
use crate::model::checkup::PROVIDER_LABEL;
use crate::model::kind::Kind;
use crate::model::live::LiveObject;
use crate::model::marks;

/// One list request.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Query {
    pub kind: Kind,
    pub api_version: String,
    /// Empty for all namespaces.
    pub namespace: String,
    /// A label selector.
    pub selector: Option<String>,
    /// Whether the objects keep every member, `managedFields` too.
    pub is_whole: bool,
    pub is_metadata_only: bool,
}

impl Query {
    pub fn new(kind: Kind, namespace: &str) -> Self {
        Self {
            kind,
            api_version: kind.api().api_version(),
            namespace: namespace.to_owned(),
            selector: None,
            is_whole: false,
            is_metadata_only: false,
        }
    }

    /// Its URL, with these further options.
    pub fn path(&self, options: &[(&str, &str)]) -> String {
        let selector = self.selector.as_deref().map(|selector| ("labelSelector", selector));
        let options =
            url::form_urlencoded::Serializer::new(String::new()).extend_pairs(selector).extend_pairs(options).finish();
        let separator = if options.is_empty() { "" } else { "?" };
        format!("{}{separator}{options}", versioned_path(self.kind, &self.api_version, &self.namespace))
    }

    /// Of other people's workloads, a lab's plan needs only autoscalers, providers, and what has a name that ours could want.
    pub fn keeps(&self, object: &LiveObject, lab: &str) -> bool {
        lab.is_empty()
            || !matches!(self.kind, Kind::Deployment | Kind::ServiceAccount | Kind::Role | Kind::RoleBinding)
            || object.key.name.ends_with("-autoscaler")
            || [marks::LAB, PROVIDER_LABEL].iter().any(|label| object.label(label).is_some())
            || Container::of(&object.body).is_some()
    }
}
