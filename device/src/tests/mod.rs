//! These reach private parts. `make device-test` also runs the tests in device/tests.

mod crashes;
mod draws;
mod events;
mod mutations;
mod released;
mod reports;
mod services;
mod vectors;
