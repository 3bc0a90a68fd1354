//! How long a response asks us to wait.

use std::time::Duration;

use http::{HeaderMap, header};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::fmt::rfc2822::DateTimeParser;
use jiff::tz::Offset;

/// The two obsolete date formats, which RFC 9110 still requires recipients to accept.
const OBSOLETE_DATES: [&str; 2] = ["%A, %d-%b-%y %H:%M:%S GMT", "%a %b %d %H:%M:%S %Y"];

/// Zero if `Retry-After` is absent, malformed or past.
pub(super) fn wait(headers: &HeaderMap) -> Duration {
    let field = |name| headers.get(name)?.to_str().ok().map(str::trim);
    let Some(text) = field(header::RETRY_AFTER).filter(|text| !text.is_empty()) else {
        return Duration::ZERO;
    };
    if text.bytes().all(|b| b.is_ascii_digit()) {
        return Duration::from_secs(text.parse().unwrap_or(u64::MAX));
    }
    // The date is by the server's clock, which may differ from ours.
    let now = field(header::DATE).and_then(date).unwrap_or_else(Timestamp::now);
    date(text).and_then(|at| at.duration_since(now).try_into().ok()).unwrap_or_default()
}

fn date(text: &str) -> Option<Timestamp> {
    DateTimeParser::new().parse_timestamp(text).ok().or_else(|| {
        let civil = OBSOLETE_DATES.iter().find_map(|form| DateTime::strptime(form, text).ok())?;
        Offset::UTC.to_timestamp(civil).ok()
    })
}

#[cfg(test)]
mod tests {
    use http::{HeaderMap, HeaderValue, header};

    #[test]
    fn retry_after_is_read_in_each_form_by_the_servers_clock() {
        for (text, seconds) in [
            ("120", 120),
            ("99999999999999999999999", u64::MAX),
            ("Sat, 03 Feb 2001 04:05:36 GMT", 30),
            ("Saturday, 03-Feb-01 04:05:46 GMT", 40),
            ("Sat Feb  3 04:05:56 2001", 50),
            ("Sat, 03 Feb 2001 04:05:00 GMT", 0),
            ("-1", 0),
            ("soon", 0),
            ("", 0),
        ] {
            let headers = HeaderMap::from_iter([
                (header::DATE, HeaderValue::from_static("Sat, 03 Feb 2001 04:05:06 GMT")),
                (header::RETRY_AFTER, HeaderValue::from_static(text)),
            ]);
            assert_eq!(super::wait(&headers).as_secs(), seconds, "{text}");
        }
    }
}
