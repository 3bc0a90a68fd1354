//! Carries a trace across a call, a stream or a stored object, as a W3C `traceparent`.

use std::collections::HashMap;

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::TraceContextExt;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

pub(crate) const HEADER: &str = "traceparent";

/// The `traceparent` of the current span, if there is one.
pub fn traceparent() -> Option<String> {
    let mut carrier = HashMap::new();
    TraceContextPropagator::new().inject_context(&Span::current().context(), &mut carrier);
    carrier.remove(HEADER)
}

/// Makes `span`, which must not have been entered yet, a child of `traceparent`. A malformed one is ignored.
pub fn follow(span: Span, traceparent: &str) -> Span {
    let carrier = HashMap::from([(HEADER.to_owned(), traceparent.to_owned())]);
    let parent = TraceContextPropagator::new()
        .extract_with_context(&opentelemetry::Context::new(), &carrier);
    if parent.span().span_context().is_valid() {
        // This fails only for a span that is filtered out, which has no trace to join.
        let _ = span.set_parent(parent);
    }
    span
}
