//! Who gets in, and what they see.

mod http;
mod limits;
mod load;
mod names;
mod private;
mod reload;
mod remote;
mod slurmdbd;
mod terminal;

use std::{
    fs::File,
    process::{Child, Stdio},
};

use spulse_tests::{Sandbox, Shell, http_get, wait_until};

const TLS: &str = "[tls]\ncertificate = '$SANDBOX/server.crt'\nkey = '$SANDBOX/server.key'\n";

/// Writes the aggregator's settings, with TLS on a port of its own, and returns the address.
fn configure_tls(sandbox: &Sandbox, port: u16, rest: &str) -> String {
    let config = format!("listen = '127.0.0.1:{port}'\n{TLS}{rest}");
    sandbox.write("spulse.toml", config.replace("$SANDBOX", sandbox.dir()));
    if !sandbox.path("server.crt").exists() {
        sandbox.run("spulse certificate --config $SANDBOX/spulse.toml");
    }
    format!("https://127.0.0.1:{port}")
}

/// Makes a token, keeps it in the file of its name too, and returns it.
fn token(sandbox: &Sandbox, name: &str, cluster: &str, allow: &str) -> String {
    let secret = sandbox.run(&format!(
        "spulse token create {name} --cluster {cluster} --allow {allow}"
    ));
    sandbox.write(name, format!("{secret}\n"));
    secret
}

/// A GET with a token, on a user's behalf unless that is empty.
fn get_as(sandbox: &Sandbox, token: &str, user: &str, path: &str) -> (u16, String) {
    let bearer = format!("Bearer {token}");
    let headers = [("Authorization", &*bearer), ("X-Forwarded-User", user)];
    http_get(
        &sandbox.url(path),
        &headers[..1 + usize::from(!user.is_empty())],
    )
    .unwrap()
}

/// A running `spulse events --follow`.
struct Follower(Child);

impl Follower {
    /// Returns once its stream is open, which takes a job 1 to report on. It writes to the file `name`.
    fn start(sandbox: &Sandbox, shell: Shell, name: &str, options: &str) -> Self {
        let file = File::create(sandbox.path(name)).unwrap();
        let mut command = shell.command("sh");
        command.args([
            "-c",
            &format!("exec spulse events --job 1 --follow --format json {options}"),
        ]);
        let follower = Follower(
            command
                .stdout(Stdio::from(file.try_clone().unwrap()))
                .stderr(file)
                .spawn()
                .unwrap(),
        );
        wait_until(&format!("{name} to get an event"), || {
            sandbox.read(name).contains("\"kind\"")
        });
        follower
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[track_caller]
fn assert_says(text: &str, words: &str) {
    assert!(text.contains(words), "expected {words:?} in {text:?}");
}
