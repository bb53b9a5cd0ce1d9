"""What rrproto does to each report, in Rust. rrproto uses this wherever it is installed."""
