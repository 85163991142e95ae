//! Who may do what in the management cluster. An access review stores no object.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use http::Method;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SubjectAccessReview};
use serde_json::{Value, json};

use super::{Error, JSON, Kubernetes};
use crate::model::checkup::{Denied, HelmAccess, RANCHER_KINDS};
use crate::model::desired::Desired;
use crate::model::kind::Kind;
use crate::model::live::Known;
use crate::model::marks;

/// An API group, a resource, and the verbs.
type Needs = BTreeSet<(&'static str, &'static str, &'static [&'static str])>;

const MANAGE: &[&str] = &["list", "create", "patch", "delete"];

fn on(kinds: impl IntoIterator<Item = Kind>, verbs: &'static [&'static str]) -> Needs {
    kinds.into_iter().map(|kind| (kind.api().group, kind.api().plural, verbs)).collect()
}

impl Kubernetes {
    /// In the lab's namespace, and in each of its attached clusters'. Without a lab, the usual one is assumed.
    pub(super) async fn denied(
        &self,
        namespace: &str,
        lab: Option<&Desired>,
    ) -> (Known<Denied>, BTreeMap<String, Known<Denied>>) {
        let (name, attached) = lab.map_or(("", &[][..]), |lab| (&lab.lab, &lab.attached));
        let mut own = Needs::from([("coordination.k8s.io", "leases", &["get", "create", "update", "patch"][..])]);
        if attached.is_empty() || lab.is_some_and(|lab| lab.proxmox.is_some()) {
            own.extend(on(Kind::MANAGED, MANAGE).into_iter().chain(on(Kind::DERIVED, &["list"])));
        }
        let mut others: BTreeMap<&str, Needs> = BTreeMap::new();
        for attached in attached {
            own.extend(on([Kind::ConfigMap], MANAGE));
            let (theirs, ours): (Vec<_>, Vec<_>) = attached.kinds().into_iter().partition(|kind| kind.holds_pools());
            let there = others.entry(&attached.cluster.namespace).or_default();
            there.extend(on(theirs, &["list", "patch"]).into_iter().chain(on(ours, MANAGE)));
        }
        own.extend(others.remove(namespace).into_iter().flatten());
        let mut in_attached = BTreeMap::new();
        for (namespace, needs) in others {
            in_attached.insert(namespace.to_owned(), self.denied_in(namespace, name, needs).await);
        }
        (self.denied_in(namespace, name, own).await, in_attached)
    }

    async fn denied_in(&self, namespace: &str, lab: &str, needs: Needs) -> Known<Denied> {
        let ask = async |group: &str, resource: &str, verb: &'static str| {
            // A Role may grant this on the lab's own Lease only, so the review names it.
            let name = (resource == "leases" && verb != "create").then(|| marks::own_name(lab));
            let attributes =
                ResourceAttributes { namespace: Some(namespace.into()), name, ..right(group, resource, verb) };
            let name = format!("{resource}.{group}").trim_end_matches('.').to_owned();
            Ok::<_, Error>((!self.is_allowed(attributes).await?).then_some((verb, name)))
        };
        let mut denied = Vec::new();
        for (group, resource, verbs) in needs {
            let answers = try_join_all(verbs.iter().map(|verb| ask(group, resource, verb))).await;
            denied.extend(answers.map_err(|error| error.to_string())?.into_iter().flatten());
        }
        Ok(denied)
    }

    pub(super) async fn is_allowed(&self, attributes: ResourceAttributes) -> Result<bool, Error> {
        let mut review = SelfSubjectAccessReview::default();
        review.spec.resource_attributes = Some(attributes);
        let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
        review = self.typed(self.send(Method::POST, path, JSON, Some(&json!(review))).await?)?;
        Ok(review.status.is_some_and(|status| status.allowed))
    }

    /// None unless the lab has an add-on there. Without the provider's Deployment, its usual account is assumed.
    pub(super) async fn helm_on_rancher(
        &self,
        lab: Option<&Desired>,
        provider: Option<&Value>,
    ) -> Option<Result<HelmAccess, Error>> {
        let lab = lab?;
        let mut charts = lab.objects.iter().filter(|object| object.key.kind == Kind::HelmChartProxy);
        let ranchers: BTreeSet<_> =
            lab.attached.iter().filter(|it| it.cluster.is_rancher).map(|it| it.cluster.path()).collect();
        charts.find(|chart| ranchers.contains(&chart.path.truncated(2)))?;

        let text = |at: &str| provider?.pointer(at)?.as_str();
        let namespace = text("/metadata/namespace").unwrap_or("caaph-system");
        let name = text("/spec/template/spec/serviceAccountName").unwrap_or("caaph-controller-manager");
        let account = format!("{namespace}:{name}");
        let ask = async |resource: &str, verb: &str| {
            let mut review = SubjectAccessReview::default();
            review.spec.user = Some(format!("system:serviceaccount:{account}"));
            let groups =
                ["system:authenticated", "system:serviceaccounts", &format!("system:serviceaccounts:{namespace}")]
                    .map(str::to_owned);
            review.spec.groups = Some(groups.into());
            review.spec.resource_attributes = Some(right(RANCHER_KINDS.0, resource, verb));
            let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
            review = self.typed(self.send(Method::POST, path, JSON, Some(&json!(review))).await?)?;
            Ok::<_, Error>(review.status.is_some_and(|status| status.allowed))
        };
        let rights =
            RANCHER_KINDS.1.into_iter().flat_map(|resource| ["get", "list", "watch"].map(|verb| (resource, verb)));
        let answers = try_join_all(rights.map(|(resource, verb)| ask(resource, verb))).await;
        Some(answers.map(|answers| HelmAccess { account, is_allowed: !answers.contains(&false) }))
    }
}

fn right(group: &str, resource: &str, verb: &str) -> ResourceAttributes {
    let [group, resource, verb] = [group, resource, verb].map(|text| Some(text.to_owned()));
    ResourceAttributes { group, resource, verb, ..ResourceAttributes::default() }
}
