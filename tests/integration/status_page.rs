//! The status page.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::json;

use crate::faults::proxy::{Fault, Proxy};
use crate::support::{Browser, HOMELAB, ON_2, Repository, Signal, Site, TestLab, eventually};

const MARKUP: &str = r#"<img src=x onerror="window.hacked=1"><script>window.hacked=1</script> &amp; <b>bold</b>"#;

#[test]
#[ignore = "slow"]
fn the_page_follows_machines_while_watch_asks_kubernetes_for_nothing_but_its_lease() {
    let lab = TestLab::start(HOMELAB);
    let mut watch = lab.spawn(&["watch", "--listen", "0"]);
    let site = Site::of(&mut watch);
    let shows = |ready: usize| {
        eventually("the page counts the machines", || site.get("/").1.contains(&format!(r#"id="ready">{ready}<"#)))
    };
    watch.wait_for_output("converged");
    lab.kube.scale("MachineDeployment", "lab1-workers-pv1-2", 2);
    shows(3);

    // A replacement changes none of the lab's own objects.
    let requests_during_a_replacement = || {
        let old = lab.wait_for_machines("lab1-workers-pv1-2", 2).remove(0);
        lab.wait_for_renewal();
        assert!(site.get("/").1.contains(&old));
        let mark = lab.mark();
        lab.kube.delete("Machine", &old);
        eventually("the old machine is gone from the page", || !site.get("/").1.contains(&old));
        assert!(!site.get("/").1.contains("without a Machine"), "the last look at Proxmox still has its VM");
        shows(3);
        let mut requests = lab.requests_since(mark);
        requests.retain(|request| !request.path.contains("/leases/") && request.verb != "watch");
        requests
    };
    // Once a minute, the poll of Proxmox finds new VMs, and that does bring a pass.
    if !requests_during_a_replacement().is_empty() {
        assert_eq!(requests_during_a_replacement(), []);
    }
    assert!(!site.get("/").1.contains(lab.env("PROXMOX_SECRET")));

    // A machine that cannot go keeps the rollout under way.
    lab.kube.patch(
        "Machine",
        &lab.wait_for_machines("lab1-workers-pv1-2", 2)[0],
        json!({"metadata": {"finalizers": ["example.org/keep"]}}),
    );
    lab.edit("memory: 2Gi", "memory: 3Gi");
    eventually("the page tells of the rollout", || site.get("/").1.contains("rolling out: "));
}

#[test]
fn the_page_and_the_metrics_tell_of_certificates_near_their_end() {
    let lab = TestLab::running(HOMELAB, &[]);
    let machine = lab.wait_for_machines("lab1-control-plane", 1).remove(0);
    let mut watch = lab.spawn(&["watch", "--listen", "0"]);
    let site = Site::of(&mut watch);
    let metric = r#"labform_certificates_expiry_timestamp_seconds{cluster="lab1"} "#;
    eventually("the metric is there", || site.get("/metrics").1.contains(metric));
    assert!(!site.get("/").1.contains("certificates-expiring"));

    let at = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(45 * 24);
    let annotations = json!({"machine.cluster.x-k8s.io/certificates-expiry": at.strftime("%FT%TZ").to_string()});
    lab.kube.patch("Machine", &machine, json!({"metadata": {"annotations": annotations}}));
    eventually("the metric follows", || site.get("/metrics").1.contains(&format!("{metric}{}\n", at.as_second())));
    let page = site.get("/").1;
    assert!(
        page.contains("certificates-expiring")
            && page.contains("<code>labform replace clusters.lab1.controlPlane</code>")
    );
}

#[test]
#[ignore = "slow"]
fn a_writer_and_a_standby_tell_what_status_does_and_an_outage_is_not_blamed_on_the_revision() {
    let lab = TestLab::running(HOMELAB, &[(ON_2, 2)]);
    let config = json!({"name": "lost", "tags": format!("labform.{}.lab1", lab.name()), "memory": "3072"});
    lab.pve.control("PUT", "/guests/700", json!({"node": "pv1-2", "config": config}));
    let mut writer = lab.spawn(&["watch", "--listen", "0"]);
    let site = Site::of(&mut writer);
    writer.wait_for_output("converged");
    let mut standby = lab.spawn(&["watch", "--listen", "0"]);
    let status = lab.run(&["status", "-o", "json"]).json();
    assert_eq!(json!(["usedMib", "fullScaleMib"].map(|key| &status["hosts"][1][key])), json!([7 << 10, 29 << 10]));
    for site in [&site, &Site::of(&mut standby)] {
        eventually("it has looked at Proxmox", || site.get("/").1.contains("VM 700 on pv1-2"));
        let page = site.get("/").1;
        for phrase in ["<b>7</b> of 64 GiB", "29 GiB at full scale", "3 of 20 addresses", "add-on cilium"] {
            assert!(page.contains(phrase), "{phrase}");
        }
        assert_eq!(site.metric(r#"labform_addon_ready{cluster="lab1",addon="cilium"}"#), 1.0);
        assert_eq!(site.metric(r#"labform_autoscaler_running{cluster="lab1"}"#), 0.0);
    }
    standby.stop(Signal::TERM);

    lab.pve.control("POST", "/faults", json!({"times": 0, "do": "reset"}));
    // To make it again takes a fresh look at Proxmox.
    lab.kube.delete("MachineHealthCheck", ON_2);
    eventually("the page tells of the outage", || site.get("/").1.contains("Proxmox cannot be read"));
    writer.wait_for_output("failed");
    let page = site.get("/").1;
    assert!(!page.contains("failed") && !page.contains("No VMs"), "{page}");
    writer.stop(Signal::TERM);
    assert_eq!(lab.run(&["status", "-o", "json"]).json()["applied"]["history"][0]["fate"], "converged");
}

#[test]
fn while_the_api_server_is_away_machines_are_unknown_and_not_as_they_were() {
    let lab = TestLab::running(HOMELAB, &[]);
    let proxy = Proxy::start(&lab);
    let mut watch = lab.launch(&mut proxy.command(&lab, &["watch", "--listen", "0"]));
    let site = Site::of(&mut watch);
    let shows = |ready: &str| {
        eventually(&format!("{ready} machines are ready"), || {
            site.get("/").1.contains(&format!(r#"id="ready">{ready}<"#))
        })
    };
    shows("1");
    proxy.spoil(|_| Some(Fault::CutBefore));
    proxy.cut_connections();
    shows("?");
    assert!(site.get("/").1.contains("cannot reach the API server"));
    assert_eq!(site.metric(r#"labform_readable{server="kubernetes"}"#), 0.0);
    proxy.spoil(|_| None);
    shows("1");
}

#[test]
fn callers_that_stall_keep_nobody_waiting() {
    let lab = TestLab::with(HOMELAB).no_controllers().start();
    let mut watch = lab.launch(lab.command(&["watch", "--listen", "0"]).env("LABFORM_WEBHOOK_SECRET", "secret"));
    let site = Site::of(&mut watch);
    let beginnings = ["", "GET /healthz HTTP/1.1\r\nHost", "POST /webhook HTTP/1.1\r\nContent-Length: 9\r\n\r\n{"];
    for beginning in beginnings {
        let stall = |_| {
            let mut stream = TcpStream::connect(site.url.trim_start_matches("http://")).unwrap();
            stream.write_all(beginning.as_bytes()).unwrap();
            stream
        };
        let mut stalled: Vec<TcpStream> = (0..260).map(stall).collect();
        assert_eq!(["/healthz", "/metrics", "/"].map(|path| site.get(path).0), [200; 3]);
        stalled[0].set_read_timeout(Some(Duration::from_secs(10))).unwrap();
        assert_eq!(stalled[0].read(&mut [0]).unwrap_or(0), 0, "the oldest has made room");
        // Had the answers waited for the others to time out, this one would be closed too.
        stalled[100].set_nonblocking(true).unwrap();
        assert_eq!(stalled[100].read(&mut [0]).map_err(|error| error.kind()), Err(std::io::ErrorKind::WouldBlock));
    }
}

#[test]
#[ignore = "needs Chromium"]
fn in_a_browser_the_page_updates_by_itself_shows_markup_as_text_and_fits_a_phone() {
    let (lab, repository) = (TestLab::start(HOMELAB), Repository::create());
    lab.ship(&repository, MARKUP);
    let mut watch = lab.spawn(&["watch", "--git", repository.url(), "--listen", "0"]);
    let site = Site::of(&mut watch);
    watch.wait_for_output("converged");
    let mut browser = Browser::open(&site.url);
    eventually("the page is drawn", || browser.texts(".pill") == ["converged"]);
    assert_eq!(browser.texts("#subject"), [MARKUP]);
    assert_eq!(browser.texts(".host h3"), ["pv1-1", "pv1-2"]);
    browser.evaluate("window.firstLoad = true");

    lab.kube.scale("MachineDeployment", "lab1-workers-pv1-2", 2);
    eventually("the workers show on their host", || browser.texts(".host:last-child .vms .ready").len() == 2);
    assert_eq!(browser.texts("tbody tr:last-child .figure"), ["0", "2", "12"]);
    assert_eq!(browser.texts(".host:last-child .amounts span"), ["4 of 64 GiB", "26 GiB at full scale"]);
    browser.evaluate("getSelection().selectAllChildren(document.getElementById('subject'))");
    lab.append("<i>key</i>: 1");
    lab.ship(&repository, &format!("{MARKUP} {}", "long".repeat(40)));
    eventually("the page says why it stands still", || browser.texts("#stale").concat().contains("text is selected"));
    assert_eq!(browser.evaluate("getSelection().toString()"), MARKUP);
    browser.evaluate("getSelection().removeAllRanges()");
    eventually("the refusal shows", || browser.texts(".notice.bad pre").concat().contains("<i>key</i>: 1"));
    assert_eq!(browser.evaluate("document.getElementById('stale').hidden"), true);
    assert!(browser.texts(".enforced")[0].ends_with(&format!("\"{MARKUP}\" is still enforced.")));
    let facts = "[window.firstLoad, 'hacked' in window, document.querySelectorAll('main img, main script').length]";
    assert_eq!(browser.evaluate(facts), json!([true, false, 1]), "one load, no script run, and only the logo");

    let backgrounds = ["light", "dark"].map(|scheme| {
        browser.call(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
        browser.evaluate("getComputedStyle(document.body).backgroundColor")
    });
    assert_ne!(backgrounds[0], backgrounds[1]);
    let phone = json!({"width": 360, "height": 740, "deviceScaleFactor": 2, "mobile": true});
    browser.call("Emulation.setDeviceMetricsOverride", phone);
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth"), 360);

    watch.stop(Signal::TERM);
    let has_time =
        "/^labform does not answer.* as of \\d+:\\d+/.test(document.querySelector('#stale:not([hidden])').innerText)";
    eventually("the page says since when it is stale", || browser.evaluate(has_time) == true);
    let own = format!("{}/", site.url);
    assert!(browser.requests.len() > 2);
    assert!(browser.requests.iter().all(|url| *url == own || url.starts_with("data:")), "{:?}", browser.requests);
}
