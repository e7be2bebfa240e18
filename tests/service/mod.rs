//! The daemon as a service: its signals, a service manager's sockets, the installed files, and real systemd.

mod activation;
mod machine;
mod package;
mod signals;
mod systemd;

use std::process::Output;

/// Both streams of a program that must have succeeded.
#[track_caller]
fn succeeded(output: Output) -> String {
    assert!(output.status.success(), "{}\n{}", output.status, said(&output));
    said(&output)
}

/// Fails the test unless a program has failed, and said `error`.
#[track_caller]
fn assert_failed(output: Output, error: &str) {
    assert!(!output.status.success() && said(&output).contains(error), "expected {error:?} in:\n{}", said(&output));
}

fn said(output: &Output) -> String {
    (String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr)).into_owned()
}
