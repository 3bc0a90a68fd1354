//! One JSON object a line: time, level, message, the fields of the event and of its spans, trace id.

use std::fmt::{self, Write};

use opentelemetry::trace::TraceContextExt;
use serde_json::{Map, Value};
use towline_documents::printable;
use tracing::field::{Field, Visit};
use tracing::{Event, Subscriber};
use tracing_subscriber::fmt::format::{JsonFields, Writer};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormattedFields};
use tracing_subscriber::registry::{LookupSpan, Scope};

pub(crate) struct JsonLine;

impl<S: Subscriber + for<'a> LookupSpan<'a>> FormatEvent<S, JsonFields> for JsonLine {
    fn format_event(
        &self,
        context: &FmtContext<'_, S, JsonFields>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut fields = Fields(Map::new());
        for span in context.event_scope().into_iter().flat_map(Scope::from_root) {
            if let Some(text) = span.extensions().get::<FormattedFields<JsonFields>>() {
                fields
                    .0
                    .extend(serde_json::from_str::<Map<String, Value>>(text).unwrap_or_default());
            }
        }
        event.record(&mut fields);
        let Fields(mut fields) = fields;
        fields.retain(|name, _| !name.starts_with("otel."));
        fields.insert("target".to_owned(), event.metadata().target().into());
        let trace =
            opentelemetry::Context::map_current(|current| current.span().span_context().trace_id());
        if trace != opentelemetry::TraceId::INVALID {
            fields.insert("trace_id".to_owned(), trace.to_string().into());
        }

        let message = fields.remove("message").unwrap_or_default();
        let (time, level) = (jiff::Timestamp::now(), event.metadata().level());
        let mut line = format!(r#"{{"time":"{time:.3}","level":"{level}","message":{message}"#);
        for (name, value) in fields {
            write!(line, ",{}:{value}", Value::from(name))?;
        }
        // JSON itself escapes only some control characters.
        writeln!(writer, "{}}}", printable(&line))
    }
}

struct Fields(Map<String, Value>);

impl Fields {
    fn set(&mut self, field: &Field, value: impl Into<Value>) {
        self.0.insert(field.name().to_owned(), value.into());
    }
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.set(field, format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field, value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.set(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.set(field, value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(field, value);
    }

    fn record_error(&mut self, field: &Field, value: &(dyn std::error::Error + 'static)) {
        self.set(field, crate::describe(value));
    }
}
