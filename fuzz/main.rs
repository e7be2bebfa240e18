//! Runs the target that `PALIER_FUZZ` names under libFuzzer. `fuzz/run` builds and starts it.

#![no_main]

#[path = "../tests/fuzz/targets.rs"]
mod targets;

use std::sync::LazyLock;

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| {
    let wanted = std::env::var("PALIER_FUZZ").unwrap_or_default();
    targets::TARGETS.iter().find(|(name, _)| *name == wanted).expect("PALIER_FUZZ names no target").1
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TARGET(bytes));
