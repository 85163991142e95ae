//! What the steps of one cluster's add-ons are for, and what they wait for. The cluster may be built or attached.

use std::borrow::Cow;
use std::collections::HashMap;

use crate::base::json::text;
use crate::model::addon::why_not_ready;
use crate::model::desired::Object;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::{LiveObject, Presence};
use crate::model::plan::{Action, Blocker, Fact, Need, Purpose, Step, StepId};
use crate::plan::facts::{Scope, path_of};

pub fn complete(scope: &Scope, objects: &[Cow<Object>], leftovers: &[&LiveObject], steps: &mut [Step]) {
    let addons = objects.iter().filter(|object| object.key.kind == Kind::HelmChartProxy || !object.after.is_empty());
    let addons: HashMap<&ObjectKey, &Object> = addons.map(|object| (&object.key, &**object)).collect();
    for step in steps.iter_mut().filter(|step| step.apply().is_some()) {
        let Some(&object) = step.key().and_then(|key| addons.get(key)) else { continue };
        let (spec, is_chart) = (&object.body["spec"], object.key.kind == Kind::HelmChartProxy);
        if step.action == Action::Create {
            object.after.iter().for_each(|awaited| wait_for(scope, awaited, step));
        }
        if is_chart && step.action == Action::Create {
            let (chart, version) = (text(&spec["chartName"]), text(&spec["version"]));
            step.purpose = Purpose::InstallChart { chart: chart.into(), version: version.into() };
            for leaving in leftovers.iter().filter(|live| live.text("/spec/chartName") == Some(chart)) {
                follow(scope, leaving, object, step);
            }
        } else if is_chart
            && step.purpose == Purpose::Converge
            && scope.find(&object.key).and_then(LiveObject::recorded_path).is_some_and(|path| path != object.path)
        {
            step.purpose = Purpose::KeepRelease(text(&spec["releaseName"]).into());
        }
    }
}

fn wait_for(scope: &Scope, awaited: &ObjectKey, step: &mut Step) {
    let presence = scope.live.get(awaited);
    let is_ready = scope.live.is_offline() || presence.present().is_some_and(|live| why_not_ready(live).is_none());
    step.block((!is_ready).then(|| Need::AddonReady(awaited.name.clone())));
    if let Presence::Unknown(reason) = presence {
        step.block(Blocker::unknown(Fact::Object(awaited.clone()), reason));
    }
    step.after.extend(StepId::applying(awaited));
}

/// Two releases of one chart claim the same cluster-wide objects, and uninstalling the old one deletes them.
fn follow(scope: &Scope, leaving: &LiveObject, new: &Object, step: &mut Step) {
    let path = path_of(leaving);
    if !leaving.is_terminating() && !scope.desired.is_removed(&path) {
        let release = text(&leaving.body["spec"]["releaseName"]).into();
        let takes_release = matches!(new.path.segments(), [_, _, section, _] if section == "addons");
        step.block(Blocker::SecondCopy { release, path, takes_release });
    }
    step.block(Need::Gone(leaving.key.clone()));
    step.after.push(StepId::deleting(&leaving.key));
}
