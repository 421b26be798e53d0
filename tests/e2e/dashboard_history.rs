//! Chromium on a daemon that has no cluster: first empty, then with an imported year.

use spulse_tests::browser::Browser;
use spulse_tests::{Sandbox, demo, wait_for};

use crate::dashboard::{heading, tile};

#[test]
fn imported_history_can_be_explored_and_sent() {
    let (s, past) = (Sandbox::new(), demo::past::generate(6000));
    s.write("spulse.toml", past.settings);
    s.write("divisions.csv", past.hierarchy);
    s.start("spulse");
    let b = s.browser();
    b.open("/");
    for section in ["Now", "Scheduler", "Explorer", "Usage"] {
        assert_eq!(heading(&b), "No data yet");
        b.choose(section);
    }
    b.wait_text("JobCompType=jobcomp/spulse");
    b.wait_text("spulse import");

    s.write("year", past.sacct);
    s.run("spulse import --timezone UTC ../year");
    b.wait_text("Usage, ");
    b.open("/");
    assert_eq!(b.texts("//a[@aria-current='page']"), ["Usage"]);

    from_year_to_job(&s, &b);
    down_the_hierarchy(&b);
    let month = s.run("date -d \"$(date +%Y-%m-01) -1 day\" +%Y-%m");
    explore_and_download(&s, &b, &month);
    read_the_report(&s, &b, &month);
}

#[track_caller]
fn assert_jobs_ended(s: &Sandbox, b: &Browser, period: &str) {
    let report = s.json(&format!(
        "report --measure jobs_ended --from {period} --to {period}"
    ));
    assert_eq!(
        tile(b, "Jobs ended").replace(',', ""),
        report[0]["jobs_ended"].to_string(),
        "{}",
        b.text()
    );
}

fn from_year_to_job(s: &Sandbox, b: &Browser) {
    b.choose("12 months");
    // The year ends now, and has days with no job. So only columns with a bar count.
    for unit in ["month", "day"] {
        let column = format!("//section[h2='CPU-hours, by {unit}']//a[i][6]");
        let period = b
            .texts(&format!("{column}/@title"))
            .concat()
            .lines()
            .next()
            .unwrap()
            .to_owned();
        b.follow(&column);
        assert_jobs_ended(s, b, &period);
    }
    b.follow("//section[h2='CPU-hours, by hour']//a[i]");
    let [id, name] = [1, 2].map(|column| b.texts(&format!("//tbody/tr[1]/td[{column}]")).concat());
    b.choose(&id);
    assert_eq!(heading(b), format!("Job {id}"));
    b.wait_text(&name);
}

fn down_the_hierarchy(b: &Browser) {
    b.open("/usage?from=365d");
    b.choose("Science (synthetic)");
    let mut labs = b.texts("//section[h2='CPU-hours by lab']//dt");
    labs.sort();
    assert_eq!(labs, ["Astronomy", "Chemistry", "Particle physics"]);
    b.choose("Chemistry");
    b.follow("//section[h2='CPU-hours by account']//a");
    b.wait_text("CPU-hours by user");
    b.choose("The jobs behind these figures");
    let accounts = b.texts("//tbody/tr/td[4]");
    assert!(
        accounts[0].starts_with("chem") && accounts.iter().all(|each| *each == accounts[0]),
        "{accounts:?}"
    );
}

fn explore_and_download(s: &Sandbox, b: &Browser, month: &str) {
    b.choose("Explorer");
    b.click("//select[@name='measure']/option[@value='jobs_started']");
    b.click("//select[@name='by']/option[.='partition']");
    b.click("//select[@name='split']/option[.='qos']");
    b.fill("//input[@name='from']", month);
    b.choose("Chart");
    let shown: Vec<_> = b
        .texts("//tbody/tr/td")
        .chunks(3)
        .map(|row| row.join(","))
        .collect();
    b.click("//a[.='Download CSV']");
    let file = wait_for("the download", || {
        Some(s.read("downloads/spulse.csv")).filter(|text| !text.is_empty())
    });
    assert!(shown.len() > 6);
    assert_eq!(file.lines().skip(1).collect::<Vec<_>>(), shown);
    let asked = s.run(&format!(
        "spulse report --from {month} --by partition,qos --measure jobs_started --format csv"
    ));
    assert_eq!(file.trim_end(), asked);
}

fn read_the_report(s: &Sandbox, b: &Browser, month: &str) {
    b.open(&format!("/usage?from={month}"));
    let figures = b.texts("//dl[@class='tiles']//strong");
    s.run(&format!(
        "spulse report --from {month} --format html >../report.html"
    ));
    s.stop("spulse");
    b.open(&format!("file://{}/report.html", s.dir()));
    assert_eq!(b.texts("//dl[@class='tiles']//strong"), figures);
    assert_eq!(figures.len(), 6);
    assert_eq!(b.texts("//script | //form | //*[@href or @src]"), [""; 0]);
    assert!(
        b.eval("document.querySelector('figure .area').offsetHeight")
            .as_u64()
            > Some(50)
    );
}
