//! The hosts of a spread control plane, as its machine template records them. Clusters store this: never change its form.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::marks;
use crate::base::json::whole_number;

/// It is kept with the machine template, so that a machine gets a VM template of the version that it was made for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostList {
    pub kubernetes: String,
    pub hosts: BTreeMap<String, Host>,
}

/// What a machine on one host is cloned from, and onto.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Host {
    pub vmid: u32,
    pub storage: String,
}

impl HostList {
    /// Of a machine template. None unless its machines wait for labform to place them.
    pub fn of(template: &Value) -> Option<Self> {
        serde_json::from_str(template["metadata"]["annotations"][marks::HOSTS].as_str()?).ok()
    }
}

/// The VM templates that a machine template's machines are cloned from.
pub fn cloned_vmids(template: &Value) -> impl Iterator<Item = u32> + use<> {
    let own = whole_number(&template["spec"]["template"]["spec"]["templateID"]).and_then(|vmid| vmid.try_into().ok());
    own.into_iter()
        .chain(HostList::of(template).into_iter().flat_map(|list| list.hosts.into_values()).map(|host| host.vmid))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_stored_form_is_frozen() {
        let stored = r#"{"kubernetes":"v1.35.2","hosts":{"a":{"vmid":9001,"storage":"zfs"}}}"#;
        let template = json!({"metadata": {"annotations": {"labform.dev/hosts": stored}}});
        assert_eq!(serde_json::to_string(&HostList::of(&template).unwrap()).unwrap(), stored);
        assert_eq!(Vec::from_iter(cloned_vmids(&template)), [9001]);
    }
}
