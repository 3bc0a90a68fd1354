//! Draws upgrade graphs as text that other tools lay out.

use std::collections::{BTreeSet, HashMap};

use crate::{Channel, Package, Text};

/// A skip range that covers more entries is drawn as one node, to avoid quadratically many edges.
const MAX_COVERED: usize = 100;
const DEPRECATED: &str = " (deprecated)";

/// A language for graphs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Notation {
    /// A Mermaid flowchart, which GitHub and GitLab show in Markdown.
    Mermaid,
    /// Graphviz's DOT.
    Dot,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Head,
    Member,
    /// A bundle that an edge names but the channel lacks, or a whole skip range.
    Absent,
}

/// The diagram of one channel. An edge leads from a bundle to one that it can upgrade to.
struct Diagram {
    title: String,
    nodes: Vec<(String, Role)>,
    /// Each has its ends and a label. A `replaces` edge is solid and has no label.
    edges: Vec<(usize, usize, Option<&'static str>)>,
}

/// Draws each channel in a box of its own.
pub fn draw<'a>(
    channels: impl IntoIterator<Item = (&'a Package, &'a Channel)>,
    notation: Notation,
) -> String {
    let diagrams =
        channels.into_iter().map(|(package, channel)| Diagram::of(package, channel)).enumerate();
    let mut lines = Vec::new();
    match notation {
        Notation::Mermaid => {
            lines.push("flowchart LR".to_owned());
            diagrams.for_each(|(id, diagram)| diagram.mermaid(id, &mut lines));
            lines.push(
                "  classDef head stroke-width:3px\n  classDef absent stroke-dasharray:4".to_owned(),
            );
        }
        Notation::Dot => {
            lines.push("digraph upgrades {\n  rankdir=LR\n  node [shape=box]".to_owned());
            diagrams.for_each(|(id, diagram)| diagram.dot(id, &mut lines));
            lines.push("}".to_owned());
        }
    }
    lines.join("\n") + "\n"
}

impl Diagram {
    fn of(package: &Package, channel: &Channel) -> Self {
        let version = |name: &str| package.bundle(name).and_then(|bundle| bundle.version.as_ref());
        let mut entries: Vec<_> = channel.entries.iter().collect();
        entries.sort_by_key(|entry| version(&entry.name));
        let unversioned = entries.partition_point(|entry| version(&entry.name).is_none());
        let heads = channel.heads();
        let mut nodes = Vec::new();
        for entry in &entries {
            let deprecation = package.bundle(&entry.name).and_then(|own| own.deprecation.as_ref());
            let label = format!("{}{}", entry.name, deprecation.map_or("", |_| DEPRECATED));
            nodes.push((label, if heads.contains(entry) { Role::Head } else { Role::Member }));
        }
        let mut ids: HashMap<&Text, usize> =
            entries.iter().enumerate().map(|(id, entry)| (&entry.name, id)).collect();
        let mut edges = Vec::new();
        for (to, entry) in entries.iter().enumerate() {
            let skips = entry.skips.iter().filter(|&name| Some(name) != entry.replaces.as_ref());
            let replaces = entry.replaces.iter().map(|name| (name, None));
            for (name, kind) in replaces.chain(skips.map(|name| (name, Some("skips")))) {
                let from = *ids.entry(name).or_insert_with(|| {
                    nodes.push((name.to_string(), Role::Absent));
                    nodes.len() - 1
                });
                edges.push((from, to, kind));
            }
            let Some(range) = entry.range() else { continue };
            let spans = range.spans(&entries, |entry| version(&entry.name));
            let mut covered = BTreeSet::new();
            for from in spans.into_iter().flat_map(|span| span.start.max(unversioned)..span.end) {
                if from != to && covered.insert(from) && covered.len() > MAX_COVERED {
                    break;
                }
            }
            if covered.len() > MAX_COVERED {
                edges.push((nodes.len(), to, Some("skipRange")));
                nodes.push((range.to_string(), Role::Absent));
                continue;
            }
            covered.retain(|&from| !entry.edges().any(|name| *name == entries[from].name));
            edges.extend(covered.into_iter().map(|from| (from, to, Some("skipRange"))));
        }
        let default = if channel.name == package.default_channel { " (default)" } else { "" };
        let deprecation = channel.deprecation.as_ref().or(package.deprecation.as_ref());
        let deprecated = deprecation.map_or("", |_| DEPRECATED);
        let title = format!("{}/{}{default}{deprecated}", package.name, channel.name);
        Self { title, nodes, edges }
    }

    fn mermaid(&self, id: usize, lines: &mut Vec<String>) {
        let quote = |text: &str| escape(text, |c| format!("#{};", u32::from(c)));
        lines.push(format!("  subgraph c{id}[\"{}\"]", quote(&self.title)));
        for (n, (label, role)) in self.nodes.iter().enumerate() {
            let class = match role {
                Role::Head => ":::head",
                Role::Member => "",
                Role::Absent => ":::absent",
            };
            lines.push(format!("    c{id}n{n}[\"{}\"]{class}", quote(label)));
        }
        for &(from, to, kind) in &self.edges {
            let arrow = kind.map_or("-->".to_owned(), |kind| format!("-.->|{kind}|"));
            lines.push(format!("    c{id}n{from} {arrow} c{id}n{to}"));
        }
        lines.push("  end".to_owned());
    }

    fn dot(&self, id: usize, lines: &mut Vec<String>) {
        let entity = |c| if c == '\\' { r"\\".to_owned() } else { format!("&#{};", u32::from(c)) };
        let quote = |text: &str| escape(text, entity);
        lines.push(format!("  subgraph cluster_{id} {{\n    label=\"{}\"", quote(&self.title)));
        for (n, (label, role)) in self.nodes.iter().enumerate() {
            let style = match role {
                Role::Head => ", penwidth=3",
                Role::Member => "",
                Role::Absent => ", style=dashed",
            };
            lines.push(format!("    c{id}n{n} [label=\"{}\"{style}]", quote(label)));
        }
        for &(from, to, kind) in &self.edges {
            let style = kind.map_or(String::new(), |kind| format!(" [label={kind}, style=dotted]"));
            lines.push(format!("    c{id}n{from} -> c{id}n{to}{style}"));
        }
        lines.push("  }".to_owned());
    }
}

/// Escapes special characters, so that a name from the catalog cannot be read as Mermaid or DOT.
fn escape(text: &str, entity: impl Fn(char) -> String) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || " ()+-./_".contains(c);
    text.chars().map(|c| if is_plain(c) { c.to_string() } else { entity(c) }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::GraphBuilder;

    fn drawn(notation: Notation) -> String {
        let mut catalog = GraphBuilder::new();
        catalog.bundle("a", "9.0.0").replaces("x\"]\n<b>");
        catalog.bundle("a", "10.0.0").replaces("a.v9.0.0");
        catalog.bundle("a", "11.0.0").replaces("a.v10.0.0").skip_range("<11.0.0");
        let graph = catalog.build();
        let package = &graph.packages()[0];
        draw([(package, &package.channels[0])], notation)
    }

    #[test]
    fn mermaid_shows_every_way_up() {
        let want = r#"flowchart LR
  subgraph c0["a/stable (default)"]
    c0n0["a.v9.0.0"]
    c0n1["a.v10.0.0"]
    c0n2["a.v11.0.0"]:::head
    c0n3["x#34;#93;#10;#60;b#62;"]:::absent
    c0n3 --> c0n0
    c0n0 --> c0n1
    c0n1 --> c0n2
    c0n0 -.->|skipRange| c0n2
  end
"#;
        assert!(drawn(Notation::Mermaid).starts_with(want), "{}", drawn(Notation::Mermaid));
    }

    #[test]
    fn dot_keeps_names_as_text() {
        let dot = drawn(Notation::Dot);
        assert!(
            dot.contains(r#"c0n3 [label="x&#34;&#93;&#10;&#60;b&#62;", style=dashed]"#),
            "{dot}"
        );
        assert!(dot.contains("c0n0 -> c0n2 [label=skipRange, style=dotted]"), "{dot}");
    }

    #[test]
    fn a_range_that_covers_very_many_entries_is_one_node() {
        let mut catalog = GraphBuilder::new();
        for major in 0..300 {
            catalog.bundle("a", &format!("{major}.0.0")).skip_range(&format!("<{major}.0.0"));
        }
        let graph = catalog.build();
        let package = &graph.packages()[0];
        let Diagram { nodes, edges, .. } = Diagram::of(package, &package.channels[0]);
        let sources = |to| -> Vec<&str> {
            edges.iter().filter(|edge| edge.1 == to).map(|edge| &*nodes[edge.0].0).collect()
        };
        assert_eq!(sources(2), ["a.v0.0.0", "a.v1.0.0"]);
        assert_eq!(sources(100).len(), 100);
        assert_eq!([sources(101), sources(299)], [["<101.0.0"], ["<299.0.0"]]);
    }
}
