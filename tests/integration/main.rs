//! Tests that drive the built `labform` binary from outside, against a real API server. See `support`.

mod autoscaler;
mod one_writer;
mod sandbox;
mod scheduling;
mod simulator;
mod stand_ins;
mod support;
