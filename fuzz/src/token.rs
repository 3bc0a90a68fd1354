//! Token Secrets, and the example pool resolved against them.
//!
//! The input is the pool's ConfigMap, then `====` and the live Secret's config. There, `$0` to `$9`
//! stand for the documents that we would write, and `$c` for the ConfigMap's text.

use std::io::Read;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::{Compression, read::GzEncoder};
use serde_json::{Value, json};
use towline_node_config::fuzzing::{documents, unpack};
use towline_node_config::{
    Error, ImageInfo, Kind, Name, Object, Objects, Operator, Parser, Resolved, read_objects,
    resolve,
};

static EXAMPLE: LazyLock<(Objects, ImageInfo)> = LazyLock::new(|| {
    let mut objects = Objects::default();
    objects.extend(read_objects(include_str!("../../examples/nodepool/objects.yaml"), "").unwrap());
    let images = include_str!("../../examples/nodepool/image-info.json");
    (objects, serde_json::from_str(images).unwrap())
});

pub(crate) fn check(input: &[u8]) -> Option<()> {
    // Input that unpacks, as it is or after a gzip header, must also unpack from base64.
    for packed in [input, &[b"\x1f\x8b\x08\0\0\0\0\0\0\x03", input].concat()] {
        if let Ok(text) = unpack(packed)
            && packed.starts_with(b"\x1f")
        {
            assert_eq!(unpack(BASE64_STANDARD.encode(packed).as_bytes()).unwrap(), text);
        }
    }

    let (config_map, live) = str::from_utf8(input).ok()?.split_once("====\n")?;
    let parser = Parser::default();
    let fresh = run(config_map, None, &parser).ok()?.rendering;
    let own = documents(&fresh.config, &parser);
    let mut pieces = live.split('$');
    let mut live = pieces.next()?.to_owned();
    for piece in pieces.take(12) {
        let (name, rest) = piece.split_at_checked(1)?;
        let document = name.parse().ok().and_then(|number: usize| own.get(number));
        live.extend([document.map_or(config_map, |(text, _)| text), rest]);
    }

    let resolved = run(config_map, Some((&live, "0123abcd")), &parser).unwrap();
    let (changes, kept) = (&resolved.live.as_ref().unwrap().changes, &resolved.rendering);
    assert_eq!(resolved.rollout(), Some(!changes.is_empty()));
    assert_eq!(
        meanings(&kept.config, &parser),
        meanings(&fresh.config, &parser),
        "the bytes that were kept mean something else"
    );

    for rendering in [kept, &fresh] {
        let live = (&*rendering.config, &*rendering.config_version_hash);
        let settled = run(config_map, Some(live), &parser).unwrap();
        assert_eq!(settled.rendering.config, rendering.config, "a settled pool would roll");
    }
    Some(())
}

fn meanings(config: &str, parser: &Parser) -> Vec<String> {
    let read =
        |(text, meaning): (_, Option<_>)| meaning.unwrap_or_else(|| panic!("unreadable: {text:?}"));
    let mut meanings: Vec<_> = documents(config, parser).into_iter().map(read).collect();
    meanings.sort();
    meanings
}

/// `live` is a config and the hash in its Secret's name.
fn run(config_map: &str, live: Option<(&str, &str)>, parser: &Parser) -> Result<Resolved, Error> {
    let (mut objects, images) = (EXAMPLE.0.clone(), &EXAMPLE.1);
    let mut add = |kind, namespace, name: &str, data: Value| {
        let object = json!({"metadata": {"name": name}, "data": data});
        objects.insert(Object::read(kind, object, namespace).unwrap());
    };
    add(Kind::ConfigMap, "clusters", "max-pods", json!({"config": config_map}));
    if let Some((config, hash)) = live {
        let mut packed = Vec::new();
        GzEncoder::new(config.as_bytes(), Compression::none()).read_to_end(&mut packed).unwrap();
        if config.len().is_multiple_of(2) {
            packed = BASE64_STANDARD.encode(packed).into_bytes();
        }
        assert_eq!(unpack(&packed).unwrap(), config);
        let data = json!({"config": BASE64_STANDARD.encode(packed)});
        add(Kind::Secret, "clusters-acme", &format!("token-workers-{hash}"), data);
    }
    let inputs = objects.inputs(&Name::new("clusters", "workers"), &Operator::default()).unwrap();
    resolve(&inputs, images, parser)
}
