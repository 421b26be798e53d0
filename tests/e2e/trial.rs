//! The README's trial, as a user who is not root, on a cluster that knows nothing of Spulse.

use std::{fs, path::Path};

use spulse_import::{EVENTS_COMMAND, SACCT_COMMAND};
use spulse_tests::{Cluster, quote, wait_eq, wait_for};

const README: &str = include_str!("../../README.md");

/// A page's lines, with continued ones joined and single spaces between words.
fn commands(page: &str) -> Vec<String> {
    let joined = page.replace("\\\n", "").replace("|\n    ", "| ");
    joined
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect()
}

#[test]
fn the_manual_exports_with_the_commands_that_the_program_prints() {
    let docs = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs")).unwrap();
    let pages = docs
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|end| end == "md"));
    let pages = pages
        .map(|path| fs::read_to_string(path).unwrap())
        .chain([README.to_owned()]);
    let mut exports: Vec<_> = pages
        .flat_map(|page| commands(&page))
        .filter_map(|line| Some(line.split_once(" | spulse import -")?.0.to_owned()))
        .filter(|export| export.contains("sacct"))
        .collect();
    exports.sort();
    exports.dedup();
    let mut printed = [SACCT_COMMAND, EVENTS_COMMAND];
    printed.sort();
    assert_eq!(exports, printed);
}

#[test]
fn the_readmes_trial_shows_the_jobs_of_everyone() {
    let section = README
        .split_once("## Try it on your own history")
        .unwrap()
        .1;
    let block = section
        .split_once("```sh\n")
        .unwrap()
        .1
        .split_once("```")
        .unwrap()
        .0;
    // `make test-packages` runs cargo install.
    let [_install, import, serve] = &commands(block)[..] else {
        panic!("{block}")
    };
    assert!(import.starts_with(SACCT_COMMAND), "{import}");

    let c = Cluster::builder().accounting().no_spulse().start();
    let job = c.user("bob").sbatch("--wrap true");
    wait_eq(
        "slurmdbd to have the job",
        || c.run(&format!("sacct -X -n -P -j {job} -o User,State")),
        "bob|COMPLETED",
    );

    c.user("alice")
        .run(&format!("unset SPULSE_SERVER; {import}"));
    let alice = format!(
        "setpriv --reuid={} --regid={0} --clear-groups",
        c.uid("alice")
    );
    // The link goes only to a terminal. The usual port may be taken on this machine.
    let serve = quote(&format!("exec {serve} --http 127.0.0.1:{}", c.http_port()));
    c.spawn(
        "trial",
        &format!("{alice} env LD_LIBRARY_PATH=$SANDBOX/lib script -qfc {serve} /dev/null"),
    );
    let link = wait_for("the link", || {
        Some(
            c.log("trial")
                .lines()
                .find(|line| line.ends_with("/login"))?
                .to_owned(),
        )
    });
    let page = c.run(&format!(
        "curl -fsS {}",
        link.replace("/login", "/explore?by=user\\&measure=jobs_ended")
    ));
    assert!(page.contains(">bob<"), "{page}");
    let front = c.run(&format!("curl -fsS --location-trusted {link}"));
    assert!(front.contains("<title>Usage"), "{front}");
}
