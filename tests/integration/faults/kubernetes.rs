//! The API server, and the way to it.

use super::proxy::{Fault, Proxy};
use super::second_server::SecondServer;
use super::trial::Trial;
use crate::support::*;

/// One `apply`, in which the first request of each method and path meets one of these faults, in turn.
fn apply_with(faults: &'static [Fault]) {
    let trial = Trial::new();
    let (proxy, mut faults) = (Proxy::start(&trial.lab), faults.iter().copied().cycle());
    proxy.spoil(move |seen| (seen.repeats == 0).then(|| faults.next().unwrap()));
    let output = trial.lab.launch(&mut proxy.command(&trial.lab, &["apply", "--yes"])).wait().exits(0);
    assert!(!output.stdout.contains("failed"), "{output}");
    for request in ["GET /apis/cluster", "PATCH /apis/cluster", "DELETE /apis/cluster", "PUT /apis/coordination"] {
        assert!(proxy.spoiled().iter().any(|line| line.starts_with(request)), "no {request} in {:#?}", proxy.spoiled());
    }
    trial.ends_as_planned();
}

#[test]
#[ignore = "slow"]
fn apply_outlasts_requests_that_are_refused_or_cut_before_they_arrive() {
    apply_with(&[Fault::Refuse(429), Fault::Refuse(500), Fault::CutBefore]);
}

#[test]
#[ignore = "slow"]
fn apply_outlasts_replies_that_are_wrong_or_lost_after_the_write() {
    apply_with(&[Fault::Misreport(500), Fault::CutAfter, Fault::CutMidway, Fault::Misreport(504)]);
}

#[test]
#[ignore = "slow"]
fn an_apply_whose_write_keeps_failing_says_why_and_the_next_goes_on() {
    let trial = Trial::new();
    let proxy = Proxy::start(&trial.lab);
    proxy.spoil(|seen| (seen.is_write() && seen.line.contains("/lab1-rolled?")).then_some(Fault::Refuse(500)));
    let output = trial.lab.launch(&mut proxy.command(&trial.lab, &["apply", "--yes"])).wait();
    output.exits(1).says("trying again: scripted").says("failed  update MachineDeployment lab1-rolled");
    assert_eq!((proxy.spoiled().len(), trial.steady_max()), (7, "5".into()));
    trial.lab.apply();
    trial.ends_as_planned();
}

#[test]
fn an_apply_does_not_wait_to_retry_a_step_that_has_become_another() {
    let lab = TestLab::with(ONE_NODE).no_controllers().start();
    lab.apply();
    lab.edit("max: 6", "max: 5");
    let proxy = Proxy::start(&lab);
    proxy.spoil(|seen| (seen.is_write() && seen.line.contains("/machinedeployments/")).then_some(Fault::CutBefore));
    let mut apply = lab.launch(&mut proxy.command(&lab, &["apply", "--yes"]));
    apply.wait_for_output("trying again");
    lab.drift();
    apply.wait().exits(3).says("is not as the plan showed it");
}

#[test]
#[ignore = "slow"]
fn a_server_that_accepts_connections_and_never_speaks_is_given_up() {
    let lab = TestLab::with(ONE_NODE).no_controllers().start();
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let kubeconfig = lab.kubeconfig_for(&format!("https://{}", silent.local_addr().unwrap()));
    lab.launch(lab.command(&["plan"]).env("KUBECONFIG", kubeconfig)).wait().exits(1).says("deadline has elapsed");
}

#[test]
#[ignore = "slow"]
fn watch_converges_while_a_third_of_all_requests_fail() {
    let trial = Trial::new();
    let (proxy, mut dice) = (Proxy::start(&trial.lab), fastrand::Rng::with_seed(seed()));
    let faults = [
        Fault::Refuse(429),
        Fault::Refuse(500),
        Fault::Misreport(500),
        Fault::CutBefore,
        Fault::CutAfter,
        Fault::CutMidway,
    ];
    proxy.spoil(move |_| faults.get(dice.usize(..faults.len() * 3)).copied());
    let mut watch = trial.lab.launch(&mut proxy.command(&trial.lab, &["watch"]));
    trial.ends_as_planned();
    trial.drift_is_repaired();
    assert!(proxy.spoiled().len() > 50);
    watch.stop(Signal::TERM).exits(0);
}

#[test]
#[ignore = "slow"]
fn watch_lists_again_when_its_watches_have_expired_and_deletes_nothing_on_a_404() {
    let trial = Trial::new();
    let proxy = Proxy::start(&trial.lab);
    // As from a load balancer whose backend is gone, or a server that has yet to load its CRDs.
    proxy.spoil(|seen| {
        (seen.line.contains("/machines") || seen.line.contains("/machinesets")).then_some(Fault::Refuse(404))
    });
    let mut watch = trial.lab.launch(&mut proxy.command(&trial.lab, &["watch"]));
    eventually("the harmless step has run", || trial.steady_max() == "5");
    watch.wait_for_output("answers 404 for kinds that an API server has");
    // Until then the file's stillness holds the deletion anyway.
    trial.lab.wait_for_renewal();
    assert!(trial.lab.kube.get("MachineDeployment", "lab1-spent")["metadata"]["deletionTimestamp"].is_null());
    proxy.spoil(|_| None);
    trial.ends_as_planned();
    watch.wait_for_output("converged");

    proxy.spoil(|seen| seen.is_watch().then_some(Fault::CutBefore));
    proxy.cut_connections();
    eventually("it tries to watch again", || proxy.spoiled().iter().any(|line| line.contains("/machinedeployments?")));
    trial.lab.wait_for_renewal();
    trial.drift();
    trial.lab.wait_for_renewal();
    assert_eq!(trial.steady_max(), "99", "nothing but a watch tells it of drift");

    let mut expired = std::collections::HashSet::new();
    proxy.spoil(move |seen| {
        (seen.is_watch() && expired.insert(seen.line.split('?').next()?.to_owned())).then_some(Fault::Expire)
    });
    trial.ends_as_planned();
    assert!(proxy.expiries() > 0, "the server did not say that a watch had expired");
    trial.drift_is_repaired();
}

#[test]
#[ignore = "slow"]
fn watch_goes_on_after_the_api_server_is_killed_in_the_middle_of_a_change() {
    let (trial, mut server) = (Trial::new(), SecondServer::new());
    let lab = &trial.lab;
    // The change cannot end before the kill.
    let leaving = lab.wait_for_machines("lab1-rolled", 1).remove(0);
    lab.block_drain(&leaving, true);
    let mut watch = lab.launch(lab.command(&["watch"]).env("KUBECONFIG", lab.kubeconfig_for(&server.url)));
    watch.wait_for_output("cannot reach the API server");
    server.start();
    watch.wait_for_output("update MachineDeployment lab1-rolled");
    server.kill();
    watch.wait_for_output("cannot renew the Lease");
    lab.block_drain(&leaving, false);
    trial.drift();
    server.start();
    trial.ends_as_planned();
    trial.drift_is_repaired();
    watch.stop(Signal::TERM).exits(0);
}
