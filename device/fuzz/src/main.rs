//! libFuzzer's target. It compiles only with the flags of `make fuzz`.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| rrproto::fuzz::parse_all(bytes));
