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

/// Both streams of a program that must have failed.
#[track_caller]
fn failed(output: Output) -> String {
    assert!(!output.status.success(), "it succeeded:\n{}", said(&output));
    said(&output)
}

fn said(output: &Output) -> String {
    (String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr)).into_owned()
}
