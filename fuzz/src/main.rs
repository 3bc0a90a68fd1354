//! Hands libFuzzer's inputs to the target that `FUZZ_TARGET` names.

#![no_main]

use std::sync::LazyLock;

use towline_fuzz::{Check, TARGETS};

static CHECK: LazyLock<Check> = LazyLock::new(|| {
    let wanted = std::env::var("FUZZ_TARGET").unwrap_or_default();
    let Some((_, check)) = TARGETS.into_iter().find(|(name, _)| *name == wanted) else {
        eprintln!("Set FUZZ_TARGET to one of: {}", TARGETS.map(|(name, _)| name).join(" "));
        std::process::exit(2)
    };
    check
});

libfuzzer_sys::fuzz_target!(init: LazyLock::force(&CHECK), |input: &[u8]| {
    CHECK(input);
});
