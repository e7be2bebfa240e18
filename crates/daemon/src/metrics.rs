//! The Prometheus metrics. No label's value comes from a client, so their number is bounded.

use std::sync::OnceLock;
use std::time::Duration;

use palier_api::v1::Status;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Registry, Unit};

type Labels<const N: usize> = [(&'static str, String); N];

/// What is counted as it happens.
struct Counters {
    calls: Family<Labels<2>, Counter>,
    durations: Family<Labels<1>, Histogram>,
    refusals: Family<Labels<1>, Counter>,
}

static COUNTERS: OnceLock<Counters> = OnceLock::new();

/// Starts to count. A daemon that serves no metrics never does.
pub fn start() {
    counters();
}

fn counters() -> &'static Counters {
    COUNTERS.get_or_init(|| Counters {
        calls: Family::default(),
        // From a quarter of a millisecond to a quarter of an hour.
        durations: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.00025, 4.0, 12))),
        refusals: Family::default(),
    })
}

/// Counts a call that has ended.
pub fn call(tool: &str, status: Status, took: Duration) {
    let Some(Counters { calls, durations, .. }) = COUNTERS.get() else { return };
    calls.get_or_create(&[("tool", tool.to_owned()), ("status", status.name())]).inc();
    durations.get_or_create(&[("tool", tool.to_owned())]).observe(took.as_secs_f64());
}

/// Counts a call, a session or a connection that was refused.
pub fn refusal(reason: impl Into<String>) {
    let Some(Counters { refusals, .. }) = COUNTERS.get() else { return };
    refusals.get_or_create(&[("reason", reason.into())]).inc();
}

/// What is measured for each scrape.
pub struct State {
    pub prompts: usize,
    pub connections: usize,
    /// How many sessions have each level, and each gap. A name may be repeated.
    pub levels: Vec<(String, u64)>,
    pub gaps: Vec<(String, u64)>,
    /// The size of each store.
    pub stores: Vec<(String, u64)>,
}

/// All metrics, as OpenMetrics text.
pub fn text(state: State) -> String {
    let gauge = |value: usize| {
        let gauge = Gauge::<i64>::default();
        gauge.set(value as i64);
        gauge
    };
    let by = |label, values: Vec<(String, u64)>| {
        let gauges = Family::<Labels<1>, Gauge>::default();
        for (name, value) in values {
            gauges.get_or_create(&[(label, name)]).inc_by(value as i64);
        }
        gauges
    };
    let mut all = Registry::with_prefix("palier");
    all.register("calls", "Calls that have ended", counters().calls.clone());
    all.register_with_unit("call_duration", "How long calls took", Unit::Seconds, counters().durations.clone());
    all.register("refusals", "Calls, sessions and connections that were refused", counters().refusals.clone());
    all.register("prompts_waiting", "Prompts that wait for a person", gauge(state.prompts));
    all.register("connections", "Connections of remote clients", gauge(state.connections));
    all.register("sessions", "Open sessions", by("level", state.levels));
    all.register("session_gaps", "Open sessions that have a gap", by("gap", state.gaps));
    all.register_with_unit("store", "Size of the databases", Unit::Bytes, by("store", state.stores));
    let mut text = String::new();
    encode(&mut text, &all).expect("writing to a string does not fail");
    text
}
