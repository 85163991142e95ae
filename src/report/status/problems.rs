//! Each mishap, with the lines to run or to write.

use crate::model::status::Problem;
use crate::report::style::{CYAN, DIM, RED, YELLOW, paint};
use crate::report::table::PLAIN;

pub fn text(problems: &[Problem]) -> String {
    problems.iter().map(block).collect::<Vec<_>>().join("\n")
}

fn block(problem: &Problem) -> String {
    let code = paint(if problem.urgent { RED } else { YELLOW }, problem.code);
    let mut text = format!("    {code}: {}\n", paint(PLAIN, &problem.detail));
    for (index, remedy) in problem.remedies.iter().enumerate() {
        text +=
            &format!("      {} {}\n", paint(DIM, if index == 0 { "fix:" } else { "    " }), paint(PLAIN, &remedy.text));
        text.extend(remedy.lines.iter().map(|line| format!("             {}\n", paint(CYAN, line))));
    }
    text
}
