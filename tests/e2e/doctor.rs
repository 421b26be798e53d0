//! `spulse doctor`, on installations that are sound and on ones broken in each way that it knows.

use std::fs;

use serde_json::Value;
use spulse_tests::{Cluster, Sandbox, artifacts, wait_until};

const DOCTOR: &str =
    "SANDBOX_HOST=slurmctld spulse doctor --config $SANDBOX/spulse.toml --format json";

/// Each finding as "level check: detail. Fix: fix". The command must fail exactly when one is an error.
#[track_caller]
fn findings(sandbox: &Sandbox) -> Vec<String> {
    findings_of(sandbox, DOCTOR)
}

#[track_caller]
fn findings_of(sandbox: &Sandbox, command: &str) -> Vec<String> {
    let output = sandbox.try_run(command);
    let rows: Vec<Value> =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    assert_eq!(
        output.status.success(),
        rows.iter().all(|row| row["level"] != "error"),
        "{output:?}"
    );
    let line = |row: &Value| {
        let [level, check, detail, fix] =
            ["level", "check", "detail", "fix"].map(|key| row[key].as_str().unwrap());
        assert_eq!(fix.is_empty(), level == "ok", "{row}");
        format!("{level} {check}: {detail}. Fix: {fix}").replace(sandbox.dir(), "")
    };
    rows.iter().map(line).collect()
}

#[track_caller]
fn assert_finds(sandbox: &Sandbox, patterns: &[&str]) {
    assert_has(&findings(sandbox), patterns);
}

/// Some finding has each pattern's parts, which `*` separates.
#[track_caller]
fn assert_has(found: &[String], patterns: &[&str]) {
    for pattern in patterns {
        let fits = |line: &String| pattern.split('*').all(|part| line.contains(part));
        assert!(found.iter().any(fits), "no {pattern:?} in {found:#?}");
    }
}

fn append(sandbox: &Sandbox, file: &str, lines: &str) {
    sandbox.write(
        file,
        format!(
            "{}\n{}\n",
            sandbox.read(file),
            lines.replace("$SANDBOX", sandbox.dir())
        ),
    );
}

#[test]
fn doctor_passes_a_sound_cluster_and_names_a_node_that_never_reports() {
    let c = Cluster::builder()
        .nodes("n", 2, "")
        .spank()
        .stopped("n1")
        .stopped("n2")
        .start();
    c.start("n1");
    wait_until("doctor to hear of the controller and n1", || {
        let found = findings(&c).join("\n");
        found.contains("ok controller: test is reporting") && !found.contains("n1")
    });

    // This slurmd starts without the plugin.
    let plugstack = c.read("plugstack.conf");
    c.write("plugstack.conf", "");
    c.start("n2");
    c.run("scontrol update NodeName=n2 State=DRAIN Reason=test");
    c.wait_node("n2", "drained");
    c.write("plugstack.conf", plugstack);
    wait_until("n2 to be missed", || {
        findings(&c)
            .iter()
            .any(|line| line.contains("have never reported: n2."))
    });
    assert_finds(
        &c,
        &["warning nodes*never reported: n2*slurmd needs a restart"],
    );
    c.restart("n2");
    wait_until("every check to pass", || {
        findings(&c).iter().all(|line| line.starts_with("ok"))
    });
    assert_finds(
        &c,
        &[
            "ok plugin*will load in this Slurm",
            "ok nodes*reporting: 2",
            "ok disk*the spool /spool",
        ],
    );

    let as_alice = c
        .user("alice")
        .run("spulse doctor --config $SANDBOX/spulse.toml");
    assert!(
        as_alice.contains("only to root") && !as_alice.contains("reporting"),
        "{as_alice}"
    );

    // The switch that removing the package sets.
    c.write("plugins/disable", "");
    wait_until("the plugin to stop", || {
        findings(&c)
            .iter()
            .any(|line| line.contains("controller of test is blind"))
    });
    assert_finds(
        &c,
        &[
            "warning plugin*switched off*rm /plugins/disable",
            "error plugin*slurmctld*Remove /plugins/disable",
        ],
    );
}

#[test]
fn doctor_tells_before_slurmctld_starts_whether_the_plugin_will_load() {
    let c = Cluster::builder().build();
    assert_finds(
        &c,
        &[
            "ok plugin*will load",
            "error daemon*systemctl enable --now spulse",
        ],
    );
    c.start("spulse");
    assert_finds(
        &c,
        &[
            "ok daemon",
            "warning controller*restart slurmctld",
            "warning plugstack.conf*optional /usr/lib/",
        ],
    );
    // As `make install` leaves it, under the program's own prefix.
    c.write("lib/spulse/libspulse.so", "");
    assert_finds(
        &c,
        &["warning plugstack.conf*optional /lib/spulse/libspulse.so"],
    );

    let (major, minor) = artifacts::slurm_release();
    for (release, expected) in [
        (format!("{major}.{minor:02}.99"), "warning"),
        ("99.05.1".into(), "error"),
    ] {
        let sacct = artifacts::find("sacct");
        c.script(
            "bin/sacct",
            &format!(
                "[ $1 = -V ] && exec echo slurm {release}; exec {} \"$@\"",
                sacct.display()
            ),
        );
        assert_finds(
            &c,
            &[&format!(
                "{expected} plugin*built for Slurm {major}.*this is {release}*SLURM_SOURCE"
            )],
        );
    }
    fs::remove_file(c.path("bin/sacct")).unwrap();

    let library = c.path("plugins/jobcomp_spulse.so");
    fs::remove_file(&library).unwrap();
    assert_finds(
        &c,
        &["error plugin*/plugins/jobcomp_spulse.so is missing*will not start*ln -s"],
    );
    fs::write(&library, "a download that was cut short").unwrap();
    assert_finds(
        &c,
        &["error plugin*will not load*/plugins/jobcomp_spulse.so: file too short"],
    );
}

#[test]
fn doctor_finds_wrong_lines() {
    let c = Cluster::builder().spank().build();
    append(&c, "slurm.conf", "Include more.conf");
    assert_finds(&c, &["error slurm.conf*cannot read /more.conf"]);

    c.write("more.conf", "JobCompType=jobcomp/filetxt");
    c.write(
        "plugstack.conf",
        c.read("plugstack.conf")
            .replace("optional", "required")
            .replace("spool=", "spol="),
    );
    assert_finds(
        &c,
        &[
            "warning slurm.conf*next=filetxt",
            "warning plugstack.conf*`optional`",
            "error plugstack.conf*spol=",
        ],
    );

    c.write("more.conf", "JobCompParams=server=http://head,next=nothing");
    append(&c, "plugstack.conf", "optional /elsewhere/libspulse.so");
    c.write("spulse.toml", "data_folder = 1");
    let expected = [
        "error slurm.conf*server=http://head*https://HOST:PORT",
        "error slurm.conf*no plugin jobcomp/nothing",
        "error plugstack.conf*does again",
        "error spulse.toml*data_folder",
    ];
    assert_finds(&c, &expected);
}

#[test]
fn doctor_checks_the_rights_of_slurm_user_the_disk_and_privacy() {
    let c = Cluster::builder()
        .conf("SlurmUser=bob")
        .file("spulse.toml", "store.min_free_mib = 1_000_000_000")
        .build();
    c.write("slurmdbd.conf", "PrivateData=Job,usage,cloud");
    c.start("spulse");
    c.run("chmod 600 $SANDBOX/spulse.sock");
    let expected = [
        "error spool*bob cannot write to /spool*install -d -m 700 -o bob /spool",
        "error socket*bob cannot reach /spulse.sock",
        &format!(
            "error socket*takes no events*slurm_user = \"{}\"",
            c.uid("bob")
        ),
        "error disk*the daemon's /data",
        r#"error privacy*["jobs", "usage"]*private_data"#,
    ];
    assert_finds(&c, &expected);

    c.run("install -d -m 700 -o bob $SANDBOX/spool");
    c.write(
        "spulse.toml",
        "slurm_user = 'bob'\naccess.private_data = ['jobs', 'usage']",
    );
    c.restart("spulse");
    assert_eq!(
        findings(&c).iter().find(|line| line.starts_with("error")),
        None
    );

    c.run("chmod 700 $SANDBOX/plugins");
    append(&c, "spulse.toml", "data_dir = '$SANDBOX/data'");
    c.run("chown bob $SANDBOX/data");
    assert_finds(
        &c,
        &[
            "error plugin*bob cannot read",
            "error store*chown -R bob: /data",
        ],
    );
}

#[test]
fn doctor_checks_certificates_and_munge() {
    let c = Cluster::builder().build();
    let port = c.port();
    let tls = "tls = { certificate = '$SANDBOX/server.crt', key = '$SANDBOX/server.key' }";
    let munge = "access.munge_socket = '$SANDBOX/munge.sock'";
    append(
        &c,
        "spulse.toml",
        &format!("listen = '127.0.0.1:{port}'\ndata_dir = '$SANDBOX/data'\n{tls}\n{munge}"),
    );
    let credentials = "ca=$SANDBOX/copy.crt,munge_socket=$SANDBOX/munge.sock";
    append(
        &c,
        "slurm.conf",
        &format!("JobCompParams=server=https://127.0.0.1:{port},{credentials}"),
    );
    let expected = [
        "error certificate*spulse certificate",
        "warning munge",
        "error daemon*copy.crt*copy /etc/spulse",
    ];
    assert_finds(&c, &expected);

    c.run("spulse certificate --config $SANDBOX/spulse.toml; cp $SANDBOX/server.crt $SANDBOX/copy.crt");
    c.start("spulse");
    assert_finds(&c, &["ok certificate", "error daemon: https:*run munged"]);
    c.start("munged");
    assert_finds(&c, &["ok daemon: https:"]);

    c.run(
        "cd $SANDBOX; openssl req -x509 -newkey ed25519 -nodes -subj /CN=other -days 3 -keyout other.key -out copy.crt
         chmod 644 server.key",
    );
    let expected = [
        "warning certificate*copy.crt expires",
        "error certificate*chmod 600",
        "error daemon: https:*certificate",
    ];
    assert_finds(&c, &expected);
    assert_has(
        &findings_later(&c, "+4d"),
        &["error certificate*copy.crt expired*spulse certificate --force"],
    );

    append(&c, "slurm.conf", "SlurmUser=bob");
    c.run("chmod 600 $SANDBOX/copy.crt");
    assert_finds(
        &c,
        &["error certificate*bob cannot read /copy.crt*chown bob /copy.crt"],
    );
}

/// The findings of a host whose clock is off by so much.
#[track_caller]
fn findings_later(sandbox: &Sandbox, offset: &str) -> Vec<String> {
    findings_of(
        sandbox,
        &format!("faketime --exclude-monotonic -f {offset} env {DOCTOR}"),
    )
}

#[test]
fn doctor_finds_a_clock_that_differs_from_the_daemons() {
    let s = Sandbox::with_aggregator("");
    s.write("slurm.conf", "ClusterName=test");
    assert_eq!(
        findings(&s).iter().find(|line| line.contains(" clock:")),
        None
    );
    assert_has(
        &findings_later(&s, "+1h"),
        &["warning clock*the daemon's by +3*chrony"],
    );
    assert_has(
        &findings_later(&s, "-1h"),
        &["warning clock*the daemon's by -3*chrony"],
    );
}

/// Whoever removes a `#` must get a file that the daemon accepts.
#[test]
fn doctor_accepts_every_setting_of_the_packaged_configuration() {
    let packaged = include_str!("../../packaging/spulse.toml");
    let lines = packaged
        .lines()
        .filter(|line| !line.starts_with("# "))
        .map(|line| line.trim_start_matches('#'));
    let c = Cluster::builder()
        .file("spulse.toml", &lines.collect::<Vec<_>>().join("\n"))
        .build();
    let found = findings(&c);
    assert_eq!(
        found
            .iter()
            .find(|line| line.starts_with("error spulse.toml")),
        None
    );
    assert!(c.read("spulse.toml").contains("\ndata_dir = "));
}
