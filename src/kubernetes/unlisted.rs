//! What a failed list means: that the objects are unknown, or that their kind does not exist.

use super::query::Query;
use super::{Error, Kubernetes, found};
use crate::model::kind::Kind;
use crate::model::live::Listing;

impl Kubernetes {
    pub(super) async fn unlisted(&self, query: &Query, error: &Error) -> Listing {
        Listing::Failed(match error {
            _ if error.is_not_found() => match self.unknown_reason(query).await {
                Ok(None) => return Listing::NotServed,
                Ok(Some(reason)) => reason,
                Err(error) => error.to_string(),
            },
            _ if error.is_unauthorized() => {
                format!("the credentials may not list them in the namespace {}", query.namespace)
            }
            _ => error.to_string(),
        })
    }

    /// None if discovery confirms that the kind does not exist. A 404 alone may come from a load balancer.
    async fn unknown_reason(&self, query: &Query) -> Result<Option<String>, Error> {
        let api = query.kind.api();
        let unexpected_404 = Some(format!("{} answers 404 for kinds that an API server has", self.server));
        let is_built_in = !api.group.ends_with(".x-k8s.io") && query.kind != Kind::RancherCluster;
        if is_built_in {
            return Ok(unexpected_404);
        }
        if let Some(served) = found(self.get_or_recall(&format!("/apis/{}", query.api_version)).await)? {
            let resources = served["resources"].as_array();
            return Ok(
                unexpected_404.filter(|_| resources.is_none_or(|all| all.iter().any(|one| one["name"] == api.plural)))
            );
        }
        let discovery = found(self.get_or_recall("/apis").await)?.unwrap_or_default();
        let Some(groups) = discovery["groups"].as_array() else { return Ok(unexpected_404) };
        // Another version may be served, and hold objects that we would then take for absent.
        let is_core = matches!(query.kind, Kind::Cluster | Kind::MachineDeployment | Kind::Machine);
        let has_another_version = is_core && groups.iter().any(|group| group["name"] == api.group);
        Ok(has_another_version.then(|| format!("the management cluster's Cluster API does not serve {}", api.version)))
    }
}
