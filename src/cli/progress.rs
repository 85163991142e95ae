//! What `apply` shows while it runs: a line for each step that ends, and what it is waiting for meanwhile.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use super::output::{self, Format};
use crate::base::text::printable;
use crate::model::ledger::Outcome;
use crate::model::outcome::{Event, Listener};
use crate::model::plan::{Step, StepId};
use crate::report::{step_line, text};

#[derive(Clone)]
pub struct Progress {
    format: Format,
    /// Hidden unless stderr is a terminal.
    spinner: ProgressBar,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// The latest word from each long step; under no id, what is being waited for.
    activities: BTreeMap<Option<StepId>, String>,
    reported: HashSet<StepId>,
}

impl Progress {
    pub fn new(format: Format) -> Self {
        let style = ProgressStyle::with_template("  {spinner:.cyan} {elapsed:>4.dim} {wide_msg}")
            .unwrap_or_else(|_| ProgressStyle::default_spinner());
        Self { format, spinner: ProgressBar::new_spinner().with_style(style), state: Arc::default() }
    }

    pub fn listener(&self) -> Listener {
        let progress = self.clone();
        Arc::new(move |event| match event {
            Event::Progress(step, text) => progress.show(Some(step.id.clone()), format!("{step}: {text}")),
            Event::Waiting(reason) => progress.show(None, format!("waiting: {reason}")),
            Event::Done(step) => progress.report(step, &step_line(step), &Outcome::Done),
            Event::Failed(step, error) => progress.report(step, &step.to_string(), &Outcome::Failed(error.to_owned())),
        })
    }

    pub fn start(&self) {
        self.spinner.reset();
        self.spinner.enable_steady_tick(Duration::from_millis(100));
    }

    /// Takes back what was shown before the plan.
    pub fn clear(&self) {
        self.state().activities.clear();
        self.spinner.finish_and_clear();
        self.spinner.set_message("");
    }

    /// Clears the spinner, and reports the steps that have had no line yet.
    pub fn finish(&self, steps: &[(Step, Outcome)]) {
        self.spinner.finish_and_clear();
        for (step, outcome) in steps.iter().filter(|_| self.format == Format::Text) {
            let is_news =
                !self.state().reported.contains(&step.id) || !matches!(outcome, Outcome::Done | Outcome::Failed(_));
            if is_news {
                self.report(step, &step.to_string(), outcome);
            }
        }
    }

    /// For work that is no step of a plan.
    pub fn activity(&self, text: String) {
        self.show(None, text);
    }

    /// The end of such work.
    pub fn done(&self, line: &str) {
        self.print(line, &Outcome::Done);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn show(&self, source: Option<StepId>, activity: String) {
        let (mut state, activity) = (self.state(), printable(&activity));
        let is_new = state.activities.insert(source, activity.clone()).as_ref() != Some(&activity);
        if is_new && self.spinner.is_hidden() {
            output::note(&format!("          {activity}\n"));
        }
        self.spinner.set_message(state.activities.values().rev().cloned().collect::<Vec<_>>().join("; "));
    }

    fn report(&self, step: &Step, line: &str, outcome: &Outcome) {
        let mut state = self.state();
        state.reported.insert(step.id.clone());
        state.activities.retain(|source, _| source.as_ref().is_some_and(|id| *id != step.id));
        self.spinner.set_message(state.activities.values().next().cloned().unwrap_or_default());
        self.print(line, outcome);
    }

    fn print(&self, line: &str, outcome: &Outcome) {
        let line = text::outcome(line, outcome);
        self.spinner.suspend(|| match self.format {
            // A closed stdout is no reason to stop half-way through a change.
            Format::Text => output::print_styled(&line).unwrap_or(()),
            Format::Json => output::note(&line),
        });
    }
}
