//! Layers applied in order, against a model of a file system.
//!
//! The input's first line is the folder to unpack. Each further one is `path=content`, `path/`,
//! `path->symlink`, `path=>hardlink` or, for a pipe, `path`. An empty line starts the next layer.

use std::collections::BTreeMap;

use tar::{Builder, EntryType, Header};
use towline_oci::ErrorKind;

use crate::disk::{LIMIT, unpack};

/// The kind, the path, and the content or the link's target.
type Entry<'a> = (EntryType, &'a str, &'a str);
type Parts<'a> = Vec<&'a str>;

#[derive(Clone)]
enum Node<'a> {
    File(&'a str),
    Link(Option<Parts<'a>>),
}

pub(crate) fn check(input: &[u8]) -> Option<()> {
    let input = crate::stretched_text(input).filter(|text| !text.contains('\0'))?;
    let (folder, script) = input.split_once('\n')?;
    let folder = parts(&[], folder)?;
    let layers: Vec<Vec<Entry<'_>>> = script
        .split("\n\n")
        .take(6)
        .map(|layer| layer.lines().take(40).map(entry).collect())
        .collect();
    let mut archives: Vec<_> = layers.iter().map(|layer| archive(layer)).collect();

    let (outcome, expected) = (unpack(&archives, &folder.join("/")), model(&layers, &folder));
    assert_eq!(outcome.as_ref().map(|unpacked| &unpacked.files), expected.as_ref());
    let unpacked = outcome.ok()?;
    if unpacked.relevant.contains(&false) {
        let mut relevant = unpacked.relevant.iter();
        archives.retain(|_| relevant.next() == Some(&true));
        let digest = unpack(&archives, &folder.join("/")).unwrap().digest;
        assert_eq!(digest, unpacked.digest, "a layer that later pulls would skip does matter");
    }
    Some(())
}

fn entry(line: &str) -> Entry<'_> {
    [("->", EntryType::Symlink), ("=>", EntryType::Link), ("=", EntryType::Regular)]
        .into_iter()
        .find_map(|(mark, kind)| line.split_once(mark).map(|(path, rest)| (kind, path, rest)))
        .unwrap_or((EntryType::Fifo, line, ""))
}

/// Names go in GNU's long form, which the tar crate writes unchecked.
fn archive(entries: &[Entry<'_>]) -> Vec<u8> {
    let mut archive = Builder::new(Vec::new());
    let mut append = |kind, data: &str| {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_size(data.len() as u64);
        header.set_cksum();
        archive.append(&header, data.as_bytes()).unwrap();
    };
    for &(kind, path, rest) in entries {
        append(EntryType::GNULongName, path);
        if kind == EntryType::Regular {
            append(kind, rest);
        } else {
            append(EntryType::GNULongLink, rest);
            append(kind, "");
        }
    }
    archive.into_inner().unwrap()
}

/// Where `path` leads from `start`, unless that is out of the image.
fn parts<'a>(start: &[&'a str], path: &'a str) -> Option<Parts<'a>> {
    let mut parts = if path.starts_with('/') { Vec::new() } else { start.to_vec() };
    for part in path.split('/').filter(|part| !matches!(*part, "" | ".")) {
        if part == ".." {
            parts.pop()?;
        } else {
            parts.push(part);
        }
    }
    Some(parts)
}

fn model(
    layers: &[Vec<Entry<'_>>],
    folder: &[&str],
) -> Result<BTreeMap<String, Option<Vec<u8>>>, ErrorKind> {
    // This holds only the paths inside the folder, each with the number of its layer.
    let mut nodes: BTreeMap<Parts<'_>, (usize, Node<'_>)> = BTreeMap::new();
    let mut written = 0;
    let entries =
        layers.iter().enumerate().flat_map(|(n, layer)| layer.iter().map(move |entry| (n, *entry)));
    for (layer, (kind, raw, rest)) in entries {
        if raw.len() > 1024 || kind != EntryType::Regular && rest.len() > 1024 {
            return Err(ErrorKind::TooLarge);
        }
        let path = parts(&[], raw).ok_or(ErrorKind::Invalid)?;
        let (name, parent) = path.split_last().unwrap_or((&"", &[]));
        if let Some(hidden) = name.strip_prefix(".wh.") {
            let gone = match hidden {
                "" | "." | ".." => return Err(ErrorKind::Invalid),
                ".wh..opq" => parent.to_vec(),
                _ => [parent, &[hidden]].concat(),
            };
            nodes.retain(|path, (from, _)| *from == layer || !path.starts_with(&gone));
            continue;
        }
        let is_folder = raw.ends_with('/') || path.is_empty();
        let node = match kind {
            _ if is_folder => None,
            EntryType::Regular => Some(Node::File(rest)),
            EntryType::Symlink => Some(Node::Link(parts(parent, rest))),
            EntryType::Link => {
                let target = nodes.get(&parts(&[], rest).ok_or(ErrorKind::Invalid)?);
                Some(target.map_or(Node::Link(None), |(_, node)| node.clone()))
            }
            _ => None,
        };
        // An entry's parents are folders, and nothing lies below what is not a folder.
        nodes.retain(|other, _| {
            !path.starts_with(other) && (is_folder || !other.starts_with(&path))
        });
        if let Some(node) = node.filter(|_| path.starts_with(folder)) {
            written += if kind == EntryType::Regular { rest.len() } else { 0 };
            if written > LIMIT || path.iter().any(|name| name.len() > 255) {
                return Err(ErrorKind::TooLarge);
            }
            nodes.insert(path, (layer, node));
        }
    }

    let mut files = BTreeMap::new();
    let mut total = 0;
    for (path, (_, node)) in nodes.iter().filter(|(path, _)| path.len() > folder.len()) {
        let hops = std::iter::successors(Some(node), |node| match node {
            Node::Link(target) => Some(&nodes.get(target.as_ref()?)?.1),
            Node::File(_) => None,
        });
        let content = match hops.take(16).last() {
            Some(Node::File(content)) => Some(content.as_bytes().to_vec()),
            _ => None,
        };
        total += content.as_ref().map_or(0, Vec::len);
        files.insert(path[folder.len()..].join("/"), content);
    }
    if total > LIMIT { Err(ErrorKind::TooLarge) } else { Ok(files) }
}
