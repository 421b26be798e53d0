//! The programs in examples/, against a real queue.

use spulse_tests::{Cluster, SLEEP, artifacts};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const PENDING: &str = "alice 1 3\nbob 4 8";

fn cluster_with_a_queue() -> Cluster {
    let c = Cluster::builder().start();
    c.running("carol", "-n1");
    c.user("alice").sbatch(&format!("--hold -n3 {SLEEP}"));
    c.user("bob")
        .sbatch(&format!("--hold -n2 --array=1-4 {SLEEP}"));
    c.wait_metric("slurm_queue_pending", &[], 5.0);
    c
}

#[test]
fn examples_in_python_rust_and_curl_list_the_pending_jobs() {
    let environment = std::process::Command::new(format!("{ROOT}/scripts/python-env"))
        .output()
        .unwrap();
    assert!(environment.status.success(), "{environment:?}");
    let python = format!(
        "{}/bin/python",
        String::from_utf8_lossy(&environment.stdout).trim_end()
    );
    let rust = artifacts::built("examples/pending");
    assert!(
        rust.exists(),
        "`make test` or `cargo build --examples` builds {}",
        rust.display()
    );

    let c = cluster_with_a_queue();
    assert_eq!(
        c.run(&format!(
            "PYTHONPATH={ROOT}/proto {python} {ROOT}/examples/pending.py $SPULSE_SERVER"
        )),
        PENDING
    );
    assert_eq!(
        c.run(&format!("{} $SPULSE_SERVER", rust.display())),
        PENDING
    );
    let curl = format!("{ROOT}/examples/pending-curl.sh {}", c.url(""));
    assert_eq!(c.run(&curl), PENDING);

    c.run("spulse token create example --cluster test --allow read >token; echo wrong >wrong");
    assert_eq!(c.run(&format!("SPULSE_TOKEN_FILE=token {curl}")), PENDING);
    assert!(
        c.fails(&format!("SPULSE_TOKEN_FILE=wrong {curl}"))
            .contains("401")
    );
}

mod grpcurl {
    use super::*;

    #[test]
    #[ignore = "needs grpcurl, which Debian lacks; `make test` runs it wherever grpcurl is found"]
    fn the_example_lists_the_pending_jobs() {
        let c = cluster_with_a_queue();
        assert_eq!(
            c.run(&format!(
                "{ROOT}/examples/pending-grpcurl.sh $SANDBOX/spulse.sock"
            )),
            PENDING
        );
    }
}
