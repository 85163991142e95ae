//! `labform pause` and `labform resume`.

use jiff::Timestamp;

use super::lab::{self, Choice, hint};
use super::manifest::refuse;
use super::output::{self, Format};
use super::{Exit, Failure, connection, live, prompt};
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::inspect::health_checks::forecast;
use crate::kubernetes::{self, Kubernetes};
use crate::model::backup::RestoreMark;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::LiveObject;
use crate::model::marks;
use crate::model::pause::Pause;
use crate::model::status::PauseReport;
use crate::report;

/// A controller that writes the Cluster's status between our read and our write costs one.
const ATTEMPTS: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    /// A cluster that the lab builds
    cluster: String,
    #[command(flatten)]
    lab: lab::Args,
    /// The form of the report
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    connection: connection::Args,
}

#[derive(clap::Args)]
pub struct ResumeArgs {
    /// Do not ask, even if the health checks would replace machines. Needed for that without a terminal
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    common: Args,
}

pub async fn pause(args: &Args) -> Result<Exit, Failure> {
    let subject = match Subject::find(args).await {
        Ok(subject) => subject,
        Err(findings) => return refuse(args.output, None, &findings),
    };
    let mut report = subject.report();
    let outcome = subject.pause(&mut report).await;
    finish(args.output, &report, outcome)
}

pub async fn resume(args: &ResumeArgs) -> Result<Exit, Failure> {
    let subject = match Subject::find(&args.common).await {
        Ok(subject) => subject,
        Err(findings) => return refuse(args.common.output, None, &findings),
    };
    let mut report = subject.report();
    let outcome = subject.resume(args, &mut report).await;
    finish(args.common.output, &report, outcome)
}

fn finish(format: Format, report: &PauseReport, outcome: Result<(), Diagnostic>) -> Result<Exit, Failure> {
    match (format, &outcome) {
        (Format::Json, _) => output::print_json(&report::status::pause::json(report, outcome.as_ref().err()))?,
        (Format::Text, Ok(())) => output::print_styled(&report::status::pause::outcome(report))?,
        (Format::Text, Err(finding)) => output::note(&report::diagnostics::text(std::slice::from_ref(finding))),
    }
    Ok(if outcome.is_ok() { Exit::Done } else { Exit::Failed })
}

/// The Cluster that a command names.
struct Subject {
    kubernetes: Kubernetes,
    lab: String,
    key: ObjectKey,
}

impl Subject {
    async fn find(args: &Args) -> Result<Self, Vec<Diagnostic>> {
        let (choice, name) = (args.lab.choose()?, &args.cluster);
        let kubernetes = choice.connect(&args.connection).await?;
        let (lab, namespace, is_attached) = match &choice {
            Choice::Search(search) => {
                let found = search.cluster(&kubernetes, name).await.map_err(|finding| search.failure(finding))?;
                search.note(&found.lab, &found.namespace).inspect(|note| output::note(note));
                (found.lab, found.namespace, found.is_attached)
            }
            Choice::Manifest(loaded) => {
                let desired = &loaded.target.desired;
                let is_attached = desired.attached.iter().any(|attached| attached.cluster.name == *name);
                let names = desired.clusters.iter().map(|cluster| cluster.name.as_str());
                if !is_attached && !names.clone().any(|declared| declared == name) {
                    let message = format!("{} has no cluster `{name}`{}", loaded.file.display(), hint(name, names));
                    let fix = format!("for a cluster that has left the file, pass --lab {}", desired.lab);
                    return Err(vec![Diagnostic::error("cluster-not-found", &Path::root(), message).with_fix(fix)]);
                }
                (desired.lab.clone(), desired.namespace.clone(), is_attached)
            }
        };
        if is_attached {
            let message = format!("nothing was changed: {name} is attached, and something else builds it");
            let error = Diagnostic::error("not-ours", &Path::parse("attached").join(name), message);
            return Err(vec![error.with_fix("pause and resume it with the tool that owns it")]);
        }
        Ok(Self { kubernetes, lab, key: ObjectKey::new(Kind::Cluster, &namespace, name) })
    }

    fn report(&self) -> PauseReport {
        let ObjectKey { name, namespace, .. } = self.key.clone();
        PauseReport { lab: self.lab.clone(), namespace, cluster: name, ..PauseReport::default() }
    }

    fn path(&self) -> Path {
        Path::parse("clusters").join(&self.key.name)
    }

    /// Reads the Cluster, and notes its state in the report.
    async fn read(&self, report: &mut PauseReport) -> Result<LiveObject, Diagnostic> {
        let ObjectKey { name, namespace, .. } = &self.key;
        let found = self.kubernetes.object(&self.key).await.map_err(|error| {
            Diagnostic::error("kubernetes-unreadable", &self.path(), format!("cannot read the Cluster {name}: {error}"))
        })?;
        let Some(cluster) = found else {
            let message = format!("the namespace {namespace} at {} has no Cluster {name}", self.kubernetes.server());
            let error = Diagnostic::error("cluster-not-found", &self.path(), message);
            return Err(error.with_fix("check KUBECONFIG and --context"));
        };
        (report.paused, report.pause) = (Some(cluster.body["spec"]["paused"] == true), Pause::of(&cluster));
        if !cluster.belongs_to(&self.lab) || !cluster.is_built_cluster() {
            let message = format!("nothing was changed: the lab {} did not make the Cluster {name}", self.lab);
            return Err(Diagnostic::error("not-ours", &self.path(), message));
        }
        if RestoreMark::unfinished(&cluster).is_some() {
            let message = format!("nothing was changed: the restore of {name} has not finished, and keeps it paused");
            let error = Diagnostic::error("foreign-pause", &self.path(), message);
            return Err(error.with_fix("run `labform restore` again, which says what is in the way"));
        }
        if report.paused == Some(true) && report.pause.is_none() {
            let message = format!(
                "nothing was changed: something other than `labform pause` has paused {name}, such as a move or a restore"
            );
            let fix = format!(
                r#"when that is done, run: kubectl -n {namespace} patch clusters.cluster.x-k8s.io {name} --type merge -p '{{"spec":{{"paused":null}}}}'"#
            );
            return Err(Diagnostic::error("foreign-pause", &self.path(), message).with_fix(fix));
        }
        Ok(cluster)
    }

    /// Returns false if the Cluster has changed since it was read.
    async fn write(
        &self,
        cluster: &LiveObject,
        pause: Option<Pause>,
        report: &mut PauseReport,
    ) -> Result<bool, Diagnostic> {
        match self.kubernetes.set_pause(cluster, pause.as_ref()).await {
            Ok(()) => (report.changed, report.paused, report.pause) = (true, Some(pause.is_some()), pause),
            Err(error) if error.is_stale() => return Ok(false),
            Err(error) => return Err(self.write_failure(&error)),
        }
        Ok(true)
    }

    fn write_failure(&self, error: &kubernetes::Error) -> Diagnostic {
        let fix = match error.is_transient() {
            true => "the write may have arrived: run the command again",
            false => "use credentials that may patch Clusters",
        };
        let message = format!("cannot change the Cluster {}: {error}", self.key.name);
        Diagnostic::error("pause-failed", &self.path(), message).with_fix(fix)
    }

    fn changed_meanwhile(&self) -> Diagnostic {
        let message =
            format!("nothing was changed: something else has written to the Cluster {} meanwhile", self.key.name);
        Diagnostic::error("pause-failed", &self.path(), message).with_fix("run the command again")
    }

    async fn pause(&self, report: &mut PauseReport) -> Result<(), Diagnostic> {
        for _ in 0..ATTEMPTS {
            let cluster = self.read(report).await?;
            if report.pause.is_some() {
                return Ok(());
            }
            if cluster.is_terminating() {
                let message = format!("nothing was changed: the Cluster {} is being deleted", self.key.name);
                return Err(Diagnostic::error("cluster-terminating", &self.path(), message));
            }
            let generation = cluster.body["metadata"]["generation"].as_u64().unwrap_or(0).saturating_add(1);
            let at = Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default();
            if self.write(&cluster, Some(Pause { by: person(), at, generation }), report).await? {
                return Ok(());
            }
        }
        Err(self.changed_meanwhile())
    }

    async fn resume(&self, args: &ResumeArgs, report: &mut PauseReport) -> Result<(), Diagnostic> {
        let cluster = self.read(report).await?;
        let Some(pause) = report.pause.clone() else { return Ok(()) };
        if cluster.annotation(marks::PAUSED).is_some() {
            output::note(&format!(
                "The Cluster also has the annotation {}, which is not labform's and stays.\n",
                marks::PAUSED
            ));
        }

        let desired = &live::unknown_manifest(&self.lab, &self.key.namespace, true);
        let (live, nodes) = tokio::join!(
            live::observe(&self.kubernetes, &args.common.connection, desired),
            self.kubernetes.workload_nodes(&self.key)
        );
        let forecast = report.forecast.insert(forecast(&live, &cluster, &nodes, Timestamp::now()));
        let text = report::status::pause::forecast(&self.key.name, &pause, forecast);
        match args.common.output {
            Format::Text => output::print_styled(&text).unwrap_or(()),
            Format::Json => output::note(&text),
        }
        if !args.yes && (!forecast.replaces.is_empty() || forecast.unknown.is_some()) {
            let otherwise = "mend that and resume again, or pass --yes";
            prompt::confirm(&format!("Resume {}?", self.key.name), !forecast.replaces.is_empty(), otherwise).await?;
        }

        for _ in 0..ATTEMPTS {
            let cluster = self.read(report).await?;
            match report.pause.clone() {
                None => return Ok(()),
                Some(newer) if newer != pause => break,
                Some(_) if self.write(&cluster, None, report).await? => return Ok(()),
                Some(_) => {}
            }
        }
        Err(self.changed_meanwhile())
    }
}

/// For others to know whom to ask. Kubernetes often knows everybody by one administrator's name.
fn person() -> String {
    let user = std::env::var("USER").unwrap_or_else(|_| "somebody".into());
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname");
    host.map_or(user.clone(), |host| format!("{user} on {}", host.trim()))
}
