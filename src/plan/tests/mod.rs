//! The planner against an in-memory lab.
