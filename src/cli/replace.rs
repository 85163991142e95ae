//! `labform replace`.
//!
//! It takes no Lease, so that a bad node can go while `watch` runs. Its writes have preconditions, and change nothing
//! that the manifest states, so no other writer undoes them.

use jiff::Timestamp;

use super::converge::{self, Run};
use super::lab::hint;
use super::manifest::{self, Loaded, fatal, refuse};
use super::progress::Progress;
use super::{Exit, Failure, connection, signals};
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::base::text::list;
use crate::model::capi::{Machine, MachineIndex};
use crate::model::desired::{Desired, Replacement};
use crate::model::live::Live;
use crate::reconcile::Mode;

#[derive(clap::Args)]
pub struct Args {
    /// A machine, a group or a control plane as `labform status` names it, or a path such as clusters.lab1.pools.workers
    #[arg(value_name = "MACHINE_OR_GROUP")]
    target: String,
    #[command(flatten)]
    manifest: manifest::Args,
    #[command(flatten)]
    converge: converge::Args,
    #[command(flatten)]
    connection: connection::Args,
}

pub async fn run(args: &Args) -> Result<Exit, Failure> {
    let (format, request) = (args.converge.output, Replacement { target: args.target.clone(), at: Timestamp::now() });
    let loaded = &match args.manifest.load() {
        Ok(loaded) => Loaded { target: loaded.target.replacing(request.clone()), ..loaded },
        Err(findings) => return refuse(format, None, &findings),
    };
    let (lab, progress) = (Some(loaded.target.desired.lab.as_str()), Progress::new(format));
    let mut reconciler = match args.connection.reconciler(&loaded.target.lab, progress.listener()).await {
        Ok(reconciler) => reconciler,
        Err(error) => return refuse(format, lab, &fatal("kubernetes-unconfigured", error)),
    };
    let shown = reconciler.plan_pass(&loaded.target, Mode::Thorough).await;
    if shown.plan.steps.is_empty() {
        let errors = shown.plan.diagnostics.iter().filter(|finding| finding.is_error()).cloned();
        let findings: Vec<_> = errors.chain([nothing_named(&request, &loaded.target.desired, &shown.live)]).collect();
        return refuse(format, lab, &findings);
    }
    let mut run = Run { args: &args.converge, loaded, revision: loaded.revision(), progress, reconciler };
    run.show(&shown.plan)?;
    if let Err(refusal) = run.ask(&shown.plan, "pass --yes").await {
        return refuse(format, lab, &[refusal]);
    }
    run.reconciler.write_without_lease();
    run.converge(shown, None, signals::termination()?).await
}

fn nothing_named(request: &Replacement, desired: &Desired, live: &Live) -> Diagnostic {
    let (name, index) = (&request.target, MachineIndex::new(live));
    let groups = || desired.groups().map(|(_, group)| group);
    let former_group = groups().filter(|group| name.starts_with(&format!("{}-", group.key.name)));
    // The nearest name to that of a machine that has gone is a healthy machine's, or its whole group's: suggest neither.
    let message = match former_group.max_by_key(|group| group.key.name.len()) {
        _ if groups().any(|group| index.of(&group.key).is_none()) => "the machines cannot be read".to_owned(),
        _ if groups().any(|group| request.names_group(group)) => format!("{name} has no machine to replace"),
        Some(group) => match index.seen(&group.key) {
            [] => format!("there is no machine `{name}`; {} has none", group.key.name),
            all => {
                format!("there is no machine `{name}`; {} has {}", group.key.name, list(all.iter().map(Machine::name)))
            }
        },
        None => {
            let mut names: Vec<String> = groups().map(|group| group.pool_path().to_string()).collect();
            names.dedup();
            names.extend(groups().map(|group| group.key.name.clone()));
            let hint = hint(name, names.iter().map(String::as_str));
            format!("the lab {} builds no machine or group `{name}`{hint}", desired.lab)
        }
    };
    Diagnostic::error("nothing-to-replace", &Path::root(), format!("nothing was changed: {message}"))
}
