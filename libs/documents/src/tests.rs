use std::collections::BTreeMap;
use std::io::{self, Read};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::stream::READ_BYTES;
use crate::{Budget, Error, Limit, Limits, printable, read_text};

const TIGHT: Limits = Limits {
    depth: 120,
    bytes: 1 << 20,
    memory: 2 << 20,
    total_memory: 3 << 20,
    aliased_values: 5000,
};

fn read(input: impl AsRef<[u8]>) -> Result<Vec<Value>, Error> {
    Budget::new(Limits::MANIFESTS).values(input.as_ref()).collect()
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

#[test]
fn every_spelling_reads_the_same() {
    let texts = [
        "a: é\n---\nb: 2\n",
        "# note\ra: é\r---\rb: 2\r",
        "\u{feff}---\r\n# note\r\n---\r\na: 0\r\na: é\r\n--- # note\r\n--- ~\r\n---\r\nb: 2\r\n---\r\n",
        "%YAML 1.1\n---\n  a: é\n...\n%YAML 1.1\n--- {b: 2}\n...\n# end",
        "\u{feff}---\na: é\n\u{feff}---\nb: 2\n",
        "{\"a\":\"é\"}{\"b\":2}",
        "\u{feff}\r\n{\"a\": \"é\"}\r\n\u{feff}{\"b\": 2}\r\n# end\r\n",
        "{a: é}\n---\n{b: 2}",
        "{\"a\": \"é\"}\n---\nb: 2\n",
    ];
    for text in texts {
        let marked = format!("\u{feff}{}", text.trim_start_matches('\u{feff}'));
        for bytes in
            [text.into(), utf16(&marked, u16::to_le_bytes), utf16(&marked, u16::to_be_bytes)]
        {
            assert_eq!(read(&bytes).unwrap(), [json!({"a": "é"}), json!({"b": 2})], "{text:?}");
            assert_eq!(read_text(&*bytes, 1000).unwrap(), marked[3..]);
        }
    }
}

#[test]
fn scalars_follow_kubernetes_unless_text_is_asked_for() {
    let text = "mode: 0644\nflag: on\nday: 2020-01-02\n8080: 4.10\nnote: |\n  ---\n";
    assert_eq!(
        read(text).unwrap(),
        [json!({"mode": 420, "flag": true, "day": "2020-01-02", "8080": 4.1, "note": "---\n"})]
    );
    let budget = Budget::new(TIGHT);
    let mut documents = budget.documents(text.as_bytes());
    let typed: BTreeMap<String, String> =
        documents.read().unwrap().unwrap().parse().unwrap().unwrap();
    assert_eq!([&typed["mode"], &typed["flag"], &typed["8080"]], ["0644", "on", "4.10"]);
}

#[test]
fn an_error_gives_its_cause_and_its_line_in_the_stream_and_quotes_nothing() {
    let long = format!("{{\"a\": \"{}\"}}\n", "é".repeat(5000)).repeat(300) + "{\"a\": }";
    let cases: [(&[u8], _); 9] = [
        (long.as_bytes(), "invalid JSON at line 301: expected value"),
        (b"\n{\"a\": \"hunter2\"\n\"b\": [}", "invalid JSON at line 3"),
        (b"a: 1\n---\npassword: hunter2\n  x: [", "invalid YAML at line 4"),
        (b"a: 1\nb: !!int hunter2", "invalid YAML at line 2"),
        (b"a: *hunter2", "invalid YAML at line 1"),
        (b"a: 1\n---\nb: caf\xe9\n", "line 3 is not UTF-8"),
        (b"\xef\xbb\xbf{\"a\":\n\"caf\xe9\"}", "line 2 is not UTF-8"),
        (&utf16("a: 1\n", u16::to_le_bytes), "line 1 is not UTF-8"),
        ("a: 1\n\u{feff}b: 2\n".as_bytes(), "line 2 has a byte-order mark"),
    ];
    for (input, expected) in cases {
        let message = read(input).unwrap_err().to_string();
        assert!(
            message.contains(expected) && !message.contains("hunter2"),
            "{expected}: {message}"
        );
    }
}

#[test]
fn each_limit_is_named() {
    let list = |item: &str, count| format!("{{\"a\": [{}]}}\n", vec![item; count].join(","));
    let as_yaml = |json: String| format!("---\n{json}");
    let nested = |depth| list(&("[".repeat(depth) + &"]".repeat(depth)), 1);
    let copied = |item: &str, count| format!("---\nb: &b {item}\nc: {}", list("*b", count));
    let (memory, total) = (Limit::Memory(TIGHT.memory), Limit::TotalMemory(TIGHT.total_memory));
    let aliases = Limit::AliasedValues(TIGHT.aliased_values);
    let hundred = list("1", 100);
    let cases = [
        (nested(118), None),
        (as_yaml(nested(118)), None),
        (nested(119), Some(Limit::Depth(120))),
        (nested(100_000), Some(Limit::Depth(120))),
        (as_yaml(nested(119)), Some(Limit::Depth(120))),
        (as_yaml(nested(100_000)), Some(Limit::Depth(120))),
        (list("1", 3000), None),
        (list("{\"a\":1}", 3000), Some(memory)),
        (as_yaml(list("{a: 1}", 3000)), Some(memory)),
        (list("{\"a\":1}", 1000).repeat(4), Some(total)),
        (as_yaml(list("{a: 1}", 1000)).repeat(4), Some(total)),
        (copied(&hundred, 20), None),
        (copied(&hundred, 100), Some(aliases)),
        (copied(&hundred, 20).repeat(5), Some(aliases)),
        // The merged values are all discarded, but they still take time to read.
        (
            format!("---\nb: &b {hundred}c: {{<<: [{}]}}\n", "*b,".repeat(20)).repeat(5),
            Some(aliases),
        ),
        (copied(&"x".repeat(1000), 1000), Some(aliases)),
        (copied(&format!("\"{}\"", "x".repeat(40_000)), 9), None),
        (copied(&format!("\"{}\"", "\\e".repeat(40_000)), 9), Some(memory)),
        (copied(&format!("{{? \"{}\" : 1}}", "\\e".repeat(40_000)), 9), Some(memory)),
        (copied(&"x".repeat(100_000), 11), Some(Limit::Bytes(TIGHT.bytes))),
    ];
    for (number, (text, expected)) in cases.into_iter().enumerate() {
        let passed = match Budget::new(TIGHT).values(text.as_bytes()).find_map(Result::err) {
            Some(Error::Limit(_, limit)) => Some(limit),
            Some(other) => panic!("case {number}: {other}"),
            None => None,
        };
        assert_eq!(passed, expected, "case {number}");
    }
}

#[test]
fn an_endless_input_is_refused() {
    for start in ["{\"a\": \"", "a: ", "# "] {
        let endless = || start.as_bytes().chain(io::repeat(b'x'));
        let outcome = Budget::new(TIGHT).values(endless()).next();
        assert!(matches!(outcome, Some(Err(Error::Limit(1, Limit::Bytes(_))))), "{outcome:?}");
        assert!(matches!(read_text(endless(), 1 << 20), Err(Error::TooLarge(_))));
    }
}

#[test]
fn values_cannot_hide_in_text_that_the_json_parser_would_expand() {
    let error = read(r#"{"$serde_json::private::RawValue": "[1, 2]"}"#).unwrap_err();
    assert!(error.to_string().contains("reserved"), "{error}");
}

#[test]
fn printable_json_means_the_same() {
    let value = json!({"a": "é\u{1b}[2J\u{7f}\u{9b}\r"});
    let shown = printable(&format!("{value:#}")).into_owned();
    assert_eq!(shown, "{\n  \"a\": \"é\\u001b[2J\\u007f\\u009b\\r\"\n}");
    assert_eq!(read(shown).unwrap(), [value]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 48, ..ProptestConfig::default() })]

    #[test]
    fn where_a_read_ends_does_not_matter(shift in 0..60_usize, text in "[a\"\\\\é\n]{0,4}", separator in "(|\n---\n|\u{feff})") {
        let last = json!({"n": -1.5e-7, "t": true, "s": text, "u": "\u{1}", "z": null});
        let input = format!("{{}}{{}}{}{separator}{last}", " ".repeat(READ_BYTES - 4 - shift));
        prop_assert_eq!(read(input).unwrap(), [json!({}), json!({}), last]);
    }
}
