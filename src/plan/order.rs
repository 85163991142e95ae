//! Puts steps in an order in which they can run, and passes gates along it.

use std::collections::HashMap;

use crate::model::plan::{Gate, Step, StepId};

/// Keeps the given order except where a step must come after a later one. Each step gets the strictest gate of
/// those it comes after, and forgets the ones that are not in the plan, which are done.
pub fn settle(steps: Vec<Step>) -> Vec<Step> {
    let mut settled = Vec::with_capacity(steps.len());
    let positions: HashMap<StepId, usize> = steps.iter().enumerate().map(|(i, step)| (step.id.clone(), i)).collect();
    let mut unplaced: Vec<Option<Step>> = steps.into_iter().map(Some).collect();
    let mut gates: Vec<Gate> = vec![Gate::Ready; unplaced.len()];
    let mut stack = Vec::new();
    for start in 0..unplaced.len() {
        stack.extend(unplaced[start].take().map(|step| (start, step, 0)));
        while let Some((position, mut step, next)) = stack.pop() {
            if let Some(earlier) = step.after.get(next) {
                let earlier = positions.get(earlier).and_then(|&i| Some((i, unplaced[i].take()?, 0)));
                stack.push((position, step, next + 1));
                stack.extend(earlier);
                continue;
            }
            step.after.sort();
            step.after.dedup();
            step.after.retain(|id| positions.contains_key(id));
            for id in &step.after {
                step.gate.tighten(gates[positions[id]].clone());
            }
            gates[position] = step.gate.clone();
            settled.push(step);
        }
    }
    settled
}

/// Passes gates along without forgetting anything, for a part of a plan whose steps may come after others.
pub fn pass_gates(steps: &mut [Step]) {
    let gates: HashMap<StepId, Gate> = settle(steps.to_vec()).into_iter().map(|step| (step.id, step.gate)).collect();
    for step in steps {
        step.gate.tighten(gates.get(&step.id).cloned().unwrap_or_default());
    }
}
