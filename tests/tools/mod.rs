//! Patches, media, terminals, transfers and ports, on each tier and in a container, and under a profile's rules.

mod media;
mod patch;
mod ports;
pub mod shell;
mod transfer;

use palier_api::v1::{self, Status, Verdict};
use serde_json::json;

use crate::executors::on_each_executor;
use crate::harness::*;
