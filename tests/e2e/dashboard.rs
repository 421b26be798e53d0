//! Chromium on the dashboard of a real cluster.

use jiff::Timestamp;
use serde_json::json;
use spulse_tests::browser::{Browser, ENTER, TAB};
use spulse_tests::{Cluster, SLEEP, demo, quote, wait_eq, wait_until};

const HOSTILE: &str = r#""'></script><img src=x onerror=alert(1)>&amp;"#;

struct Jobs {
    running: u32,
    waiting: u32,
}

#[test]
fn every_view_of_a_real_cluster_works() {
    let c = demo::start(2000);
    let b = c.browser();
    c.user("bob").run("srun true");
    let running = c.running(
        "alice",
        &format!("-J {} -w cpu1 -n16 -t 30", quote(HOSTILE)),
    );
    let waiting = c
        .user("bob")
        .sbatch(&format!("-J patient -w cpu1 -n16 {SLEEP}"));
    c.running("carol", "-p gpu --gpus=2 -t 30");
    c.run(&format!(
        "scontrol update NodeName=cpu4 State=DRAIN Reason={}",
        quote(&format!("fan {HOSTILE}"))
    ));
    for (name, value) in [
        ("queue_running", 2.0),
        ("queue_pending", 1.0),
        ("nodes_drain", 1.0),
    ] {
        c.wait_metric(&format!("slurm_{name}"), &[], value);
    }
    let (jobs, moment) = (Jobs { running, waiting }, Timestamp::now().as_second() + 1);

    click_through(&b, &jobs);
    use_the_keyboard(&b, &jobs);
    fit_a_phone(&b, &jobs);
    wait_until("the moment to pass", || {
        Timestamp::now().as_second() > moment
    });
    follow_the_cluster(&c, &b, &jobs);
    go_back_in_time(&b, moment);
    admit_to_being_stale(&c, &b);
}

pub fn tile(b: &Browser, name: &str) -> String {
    b.texts(&format!("//div[dt='{name}']//strong")).concat()
}

pub fn heading(b: &Browser) -> String {
    b.texts("//h1").concat()
}

#[track_caller]
fn assert_hostile_text_is_text(b: &Browser) {
    b.wait_text(HOSTILE);
    assert_eq!(b.texts("//img | //body//script"), [""; 0]);
}

fn click_through(b: &Browser, jobs: &Jobs) {
    b.open("/");
    assert_eq!(heading(b), "demo");
    let figures = ["Running jobs", "Waiting jobs", "Nodes"].map(|name| tile(b, name));
    assert_eq!(figures, ["2", "1", "8"]);
    assert!(
        tile(b, "GPUs allocated").starts_with("25") && tile(b, "Cost an hour").starts_with("25.9"),
        "{}",
        b.text()
    );
    assert_eq!(
        b.texts("//div[contains(@class, 'map')]/a[@class='off']"),
        ["cloud1", "cloud2"]
    );
    assert!(
        b.texts("//a[@class='drain']/@title")
            .concat()
            .ends_with(HOSTILE)
    );

    b.choose("cpu4");
    assert_eq!(heading(b), "Node cpu4");
    assert_hostile_text_is_text(b);
    b.choose("Now");
    b.choose("1 down or drained");
    assert_hostile_text_is_text(b);
    b.choose("cpu1");
    assert_hostile_text_is_text(b);
    b.choose(&jobs.running.to_string());
    assert_eq!(heading(b), format!("Job {}", jobs.running));
    assert_hostile_text_is_text(b);

    b.choose("Now");
    b.choose("batch");
    assert_hostile_text_is_text(b);
    b.choose("Now");
    b.follow("//section[h2='Waiting jobs by user']//a[.='bob']");
    assert_eq!(b.texts("//tbody/tr/td[2]"), ["patient"]);
    b.choose(&jobs.waiting.to_string());
    b.wait_text("Why it waits");

    b.choose("Scheduler");
    assert_eq!(heading(b), "The scheduler of demo");
    b.follow("//nav[@aria-label='Period']/a[1]");
    b.wait_text("RPCs by user");
    b.choose("Usage");
    b.wait_text("(synthetic)");
    b.choose("Explorer");
    b.click("//select[@name='by']/option[.='name']");
    b.fill("//input[@name='where']", "cluster=demo");
    b.choose("Chart");
    assert_hostile_text_is_text(b);
    b.follow("//tbody//a[contains(., 'onerror')]");
    assert_eq!(b.texts("//tbody/tr/td[1]"), [jobs.running.to_string()]);
    assert_hostile_text_is_text(b);
}

/// Presses Tab until the focus is on something that has this text or label, and shows that it has the focus.
#[track_caller]
fn tab_to(b: &Browser, name: &str) {
    let reached = (0..100).any(|_| {
        b.press(TAB);
        b.eval("document.activeElement.ariaLabel ?? document.activeElement.textContent") == name
    });
    assert!(reached, "Tab does not reach {name}");
    assert_ne!(
        b.eval("getComputedStyle(document.activeElement).outlineStyle"),
        "none"
    );
}

fn use_the_keyboard(b: &Browser, jobs: &Jobs) {
    b.open("/usage");
    tab_to(b, "Now");
    b.leave_by(|| b.press(ENTER));
    tab_to(b, "Skip to the content");
    b.press(ENTER);
    tab_to(b, "cpu2");
    b.leave_by(|| b.press(ENTER));
    assert_eq!(heading(b), "Node cpu2");
    tab_to(b, "Find a job or node");
    b.leave_by(|| b.press(format!("{}{ENTER}", jobs.waiting)));
    assert_eq!(heading(b), format!("Job {}", jobs.waiting));
}

fn fit_a_phone(b: &Browser, jobs: &Jobs) {
    let theme = |name| {
        b.devtools(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": name}]}),
        );
        b.eval("getComputedStyle(document.body).color")
    };
    assert_ne!(theme("light"), theme("dark"));
    let phone = json!({"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": false});
    b.devtools("Emulation.setDeviceMetricsOverride", phone);
    let (running, waiting) = (
        format!("job?id={}", jobs.running),
        format!("job?id={}", jobs.waiting),
    );
    let pages = "now scheduler jobs nodes node?name=cpu4 usage usage?from=365d attempts explore?by=name explore";
    let too_wide = pages
        .split(' ')
        .chain([&*running, &*waiting])
        .filter(|page| {
            b.open(&format!("/{page}"));
            b.eval("document.documentElement.scrollWidth > document.documentElement.clientWidth")
                == true
        });
    assert_eq!(too_wide.collect::<Vec<_>>(), [""; 0]);
    b.devtools("Emulation.clearDeviceMetricsOverride", json!({}));
}

fn follow_the_cluster(c: &Cluster, b: &Browser, jobs: &Jobs) {
    b.open("/");
    tab_to(b, "cpu2");
    c.run(&format!("scancel {} {}", jobs.waiting, jobs.running));
    wait_eq(
        "the page to update",
        || [tile(b, "Running jobs"), tile(b, "Waiting jobs")],
        ["1", "0"],
    );
    // The legend, which comes before the map, then has a link fewer.
    wait_until("cpu1 to show as idle", || {
        b.texts("//a[@class='idle']").contains(&"cpu1".into())
    });
    assert_eq!(b.eval("document.activeElement.textContent"), "cpu2");
}

fn go_back_in_time(b: &Browser, moment: i64) {
    let time = Timestamp::from_second(moment).unwrap().strftime("%FT%T");
    // What has to be typed into this field depends on the browser's language.
    b.eval(&format!(
        "document.querySelector('[name=at]').value = '{time}'"
    ));
    b.choose("Show");
    assert_eq!(
        [tile(b, "Running jobs"), tile(b, "Waiting jobs")],
        ["2", "1"]
    );
    b.choose("batch");
    b.wait_text("patient");
    b.choose("Back to now");
    b.wait_text("No jobs.");
}

fn admit_to_being_stale(c: &Cluster, b: &Browser) {
    let stale = || b.text().to_lowercase().contains("stale");
    b.open("/");
    wait_until("a page with no warning", || !stale());
    c.stop("spulse");
    b.wait_text("Stale: the daemon does not answer");
    c.stop("slurmctld");
    c.start("spulse");
    b.wait_text("STALE: the controller is silent");
    let complaints = b.complaints();
    assert!(
        !complaints.is_empty()
            && complaints
                .iter()
                .all(|text| text.contains("Failed to load")),
        "{complaints:?}"
    );
    c.start("slurmctld");
    wait_until("the warnings to go", || !stale());
    b.assert_clean();
}
