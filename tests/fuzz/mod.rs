//! The fuzzer's kept inputs, as they are and with seeded damage.

mod targets;

use std::fs;

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

#[test]
fn no_kept_input_and_no_near_miss_of_one_finds_a_fault() {
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[8; 32]);
    for (name, target) in targets::TARGETS {
        let files = fs::read_dir(format!("{}/tests/fuzz/inputs/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let mut inputs: Vec<_> = files.map(|file| fs::read(file.unwrap().path()).unwrap()).collect();
        inputs.sort();
        assert!(!inputs.is_empty(), "{name}");
        for input in inputs {
            target(&input);
            for _ in 0..50 {
                let mut below = |end: usize| random.next_u64() as usize % end;
                let (at, from) = (below(input.len()), below(input.len()));
                let patch = [&input[from..input.len().min(from + below(4))], &[below(256) as u8][..below(2)]].concat();
                let damaged = [&input[..at], &patch, &input[input.len().min(at + below(4))..]].concat();
                let passed = std::panic::catch_unwind(|| target(&damaged)).is_ok();
                assert!(passed, "{name}: {}", damaged.escape_ascii());
            }
        }
    }
}
