//! OpenTelemetry traces: one span for each call.
//!
//! They are not made from the daemon's log, which has commands and paths. A span has only what [`record`] is given.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Span, SpanKind, Status, Tracer, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};
use palier_api::v1;
use tonic::metadata::MetadataMap;

use crate::task::unblock;

static EXPORT: OnceLock<(SdkTracerProvider, SdkTracer)> = OnceLock::new();

/// Starts to export, if a variable names a collector.
pub fn start() -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    if is_set("OTEL_EXPORTER_OTLP_ENDPOINT") || is_set("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") {
        let name = (!is_set("OTEL_SERVICE_NAME")).then(|| KeyValue::new("service.name", "palier"));
        let provider = SdkTracerProvider::builder()
            .with_resource(Resource::builder().with_attributes(name).build())
            .with_batch_exporter(SpanExporter::builder().with_tonic().build()?)
            .build();
        EXPORT.get_or_init(|| (provider.clone(), provider.tracer("palier")));
    }
    Ok(())
}

/// Sends the spans that are left, if the collector takes them soon.
pub async fn stop() {
    if let Some((provider, _)) = EXPORT.get() {
        let _ = unblock(|| provider.shutdown_with_timeout(Duration::from_secs(2))).await;
    }
}

/// The caller's span. There is none while nothing is exported.
#[derive(Default)]
pub struct Parent(Option<Box<Context>>);

impl Parent {
    pub fn of(metadata: &MetadataMap) -> Self {
        Self(EXPORT.get().map(|_| {
            let header = |name: &str| Some((name.to_owned(), metadata.get(name)?.to_str().ok()?.to_owned()));
            let headers: HashMap<_, _> = ["traceparent", "tracestate"].into_iter().filter_map(header).collect();
            TraceContextPropagator::new().extract(&headers).into()
        }))
    }
}

/// Records a call that has just ended.
pub fn record(parent: Parent, session: &v1::Session, tool: &'static str, result: &v1::ToolResult, took: Duration) {
    let (Some((_, tracer)), Some(parent)) = (EXPORT.get(), parent.0) else { return };
    let attributes = [
        KeyValue::new("gen_ai.operation.name", "execute_tool"),
        KeyValue::new("gen_ai.tool.name", tool),
        KeyValue::new("gen_ai.tool.call.id", result.call_id.clone()),
        KeyValue::new("gen_ai.agent.name", session.agent.clone()),
        KeyValue::new("palier.session.id", session.id.clone()),
        KeyValue::new("palier.level", session.level().name()),
        KeyValue::new("palier.status", result.status().name()),
    ];
    let code = result.error_code().name();
    let mut span = (tracer.span_builder(format!("execute_tool {tool}")).with_kind(SpanKind::Server))
        .with_start_time(SystemTime::now() - took)
        .with_attributes(attributes.into_iter().chain(code.clone().map(|code| KeyValue::new("error.type", code))))
        .start_with_context(tracer, &parent);
    if let Some(code) = code {
        span.set_status(Status::error(code));
    }
    span.end();
}
