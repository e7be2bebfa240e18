//! End-to-end tests of the built binary.
//!
//! Each test makes its own home, workspace and daemon in a scratch directory, and aims at nothing else. Tests that
//! need more than Rust, git and a C compiler are ignored by `make test` and run by `make e2e`. A test that only
//! root can run has `#[ignore = "needs root"]` and a name that starts with `as_root_`, by which `make test` finds it.

mod fixtures;
mod harness;

mod api;
mod approvals;
mod attributes;
mod audit_log;
mod boundaries;
mod broken_config;
mod cli;
mod clients;
mod commands;
mod crashes;
mod credentials;
mod delivery;
mod dependencies;
mod development;
mod docker;
mod effects;
mod everyday;
mod examples;
mod executors;
mod failures;
mod files;
mod full_disk;
mod fuzz;
mod gc;
mod git;
mod git_layouts;
mod grants;
mod held;
mod hints;
mod host;
mod limits;
mod load;
mod mcp;
mod network;
mod oracle;
mod own_secrets;
mod packages;
mod parser_and_proxy;
mod patches;
mod planted;
mod previews;
mod prompts;
mod questions;
mod redaction;
mod remote;
mod replaced_work;
mod service;
mod setup;
mod shared_files;
mod sitting;
mod store_worker;
mod stored;
mod structure;
mod subagents;
mod supervised;
mod threats;
mod toolchains;
mod tools;
mod undo;
mod variables;
mod vm;
mod why;
mod workspace_worker;
mod wrap;
mod yolo;
