//! Users' text cannot steer a terminal, in any format that may be printed on one.

use spulse_tests::{Cluster, SLEEP, http_get, wait_eq};

use super::private::paths;

/// ESC and BEL, which set a window's title; DEL; the one-character form of ESC [; and a right-to-left override.
const TEXT: &str = "x\x1b]0;t\x07\x7f\u{9b}2J\u{202e}y";

#[track_caller]
fn assert_harmless(source: &str, output: &str) {
    let steers = |c: char| (c.is_control() && c != '\n' && c != '\t') || c == '\u{202e}';
    let line = output.lines().find(|line| line.contains(steers));
    let context = line.map(|line| &line[line.find(steers).unwrap()..]);
    assert_eq!(
        context.map(|rest| rest.chars().take(60).collect::<String>()),
        None,
        "{source}"
    );
}

#[test]
fn no_output_passes_control_characters_on() {
    let c = Cluster::builder()
        .nodes("n", 2, "CPUs=4")
        .file("spulse.toml", "access.public_clusters = ['old']")
        .start();
    c.write("text", TEXT);
    let text = r#""$(cat $SANDBOX/text)""#;
    c.run(&format!(
        "scontrol update node=n2 state=drain reason={text}"
    ));
    c.run(&format!(
        "scontrol create reservation={text} users=root nodes=n2 starttime=now+10days duration=1"
    ));
    let named = format!("-J {text} -A {text} --comment {text} --wckey {text}");
    c.user("alice").sbatch(&format!("{named} --wrap true"));
    c.wait_job(1, "COMPLETED");
    c.running("alice", &named);
    c.running("alice", &named);
    c.user("alice").sbatch(&format!("{named} --hold {SLEEP}"));
    let today = c.run("date +%FT00:00:00");
    c.write(
        "work/old.txt",
        format!(
            "JobID|User|Account|Partition|QOS|JobName|Submit|Start|End|State|NCPUS\n\
             9|{TEXT}|{TEXT}|{TEXT}|{TEXT}|{TEXT}|{today}|{today}|{today}|COMPLETED|4\n"
        ),
    );
    c.run("spulse import old.txt --cluster old");
    // JSON loses nothing by it.
    wait_eq(
        "the held job",
        || c.json("jobs -t pending")[0]["name"].clone(),
        TEXT,
    );

    let mut commands = vec!["report --format html".to_owned()];
    commands.extend(["csv", "jsonl", "sacct"].map(|format| format!("export --format {format}")));
    for command in [
        "status",
        "jobs -t all",
        "job 1",
        "job 2",
        "nodes",
        "events --from 1h",
        "why",
        "why 4",
        "scheduler",
        "report",
        "report --by user,account,partition,name,comment",
        "report --jobs submit",
    ] {
        commands
            .extend(["table", "csv", "json"].map(|format| format!("{command} --format {format}")));
    }
    for command in commands {
        let mut output = c.run(&format!("spulse {command} 2>&1"));
        // sacct's text has no escapes, and other programs read names from it. Only control characters are replaced.
        if command.ends_with("sacct") {
            output = output.replace('\u{202e}', "");
        }
        assert_harmless(&command, &output);
    }
    for failing in [
        format!("import {text}"),
        format!("report --by {text}"),
        format!("jobs -M {text}"),
    ] {
        assert_harmless(&failing, &c.fails(&format!("spulse {failing}")));
    }
    for path in paths()
        .into_iter()
        .chain(["/api/v1/jobs?%1b%c2%9b=1".into()])
    {
        assert_harmless(&path, &http_get(&c.url(&path), &[]).unwrap().1);
    }
}
