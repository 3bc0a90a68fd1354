//! The documents that a pool's machines should run, and how they are rendered to bytes.

use std::collections::HashMap;
use std::sync::Arc;

use crate::document::{self, Document};
use crate::haproxy::ApiProxy;
use crate::token::Token;
use crate::{Error, Parser};

/// How many of a pool's token Secrets are searched for the earlier text of a document.
const HISTORY: usize = 32;

/// The documents of a configuration.
#[derive(Clone, Default)]
pub(crate) struct Content {
    pub(crate) documents: Vec<Arc<Document>>,
    /// `None` when the control plane supplies this document among its own.
    pub(crate) api_proxy: Option<ApiProxy>,
}

/// What is hashed beside the documents.
#[derive(Clone, PartialEq)]
pub(crate) struct Context {
    pub(crate) version: String,
    pub(crate) pull_secret: String,
    pub(crate) trust_bundle: String,
    /// It may hold a proxy's password.
    pub(crate) global: String,
    pub(crate) stream: String,
}

/// A configuration as bytes, with HyperShift's two hashes. It has no `Debug`, because it may hold passwords.
#[derive(Clone)]
pub struct Rendering {
    /// The documents, sorted and joined.
    pub config: String,
    /// Covers the documents and the names of the pull secret and trust bundle.
    pub config_hash: String,
    /// Covers the version and cluster-wide settings too. Machines are replaced when it changes.
    pub config_version_hash: String,
}

impl Context {
    pub(crate) fn version_hash(&self, config: &str) -> String {
        crate::hash([
            config,
            &self.version,
            &self.pull_secret,
            &self.trust_bundle,
            &self.global,
            &self.stream,
        ])
    }

    fn render(&self, texts: Vec<&str>) -> Rendering {
        let config = document::join(texts);
        Rendering {
            config_hash: crate::hash([
                &config,
                &self.pull_secret,
                &self.trust_bundle,
                &self.stream,
            ]),
            config_version_hash: self.version_hash(&config),
            config,
        }
    }
}

/// One token Secret's documents, matched with the wanted ones.
pub(crate) struct StoredConfig {
    pub(crate) config: String,
    /// For each wanted document, the Secret's text of the same meaning.
    kept: Vec<Option<String>>,
    /// The text of `content.api_proxy`.
    api_proxy: Option<String>,
    pub(crate) content: Content,
}

impl Content {
    pub(crate) fn match_token(
        &self,
        token: &Token,
        parser: &Parser,
    ) -> Result<StoredConfig, Error> {
        let config = token.config()?;
        let found = parser.joined(&config);
        let mut unpaired: HashMap<&str, Vec<usize>> = HashMap::new();
        for (index, (_, document)) in found.iter().enumerate() {
            unpaired.entry(&document.meaning).or_default().push(index);
        }
        // Users' documents are matched first, because one of them may look just like the generated one.
        let pair = |wanted: &Arc<Document>| {
            Some(found[unpaired.get_mut(&*wanted.meaning)?.pop()?].0.to_owned())
        };
        let kept = self.documents.iter().map(pair).collect();
        let mut lookalikes =
            unpaired.into_values().flatten().filter(|index| found[*index].1.api_proxy.is_some());
        // If two different ones are left, neither is taken as the generated one, since either could be a user's.
        let generated = lookalikes
            .next()
            .filter(|first| lookalikes.all(|other| found[other].0 == found[*first].0));

        let others = found.iter().enumerate().filter(|(index, _)| Some(*index) != generated);
        let content = Self {
            documents: others.map(|(_, (_, document))| document.clone()).collect(),
            api_proxy: generated.and_then(|index| found[index].1.api_proxy.clone()),
        };
        let api_proxy = generated.map(|index| found[index].0.to_owned());
        Ok(StoredConfig { config, kept, api_proxy, content })
    }

    /// Renders this content. A document keeps its text from `first`, or else from `older`, if its meaning is the same
    /// there. Otherwise it gets our own text.
    pub(crate) fn render<'a>(
        &self,
        context: &Context,
        first: Option<(&Token, &StoredConfig)>,
        older: impl Iterator<Item = &'a Arc<Token>>,
        parser: &Parser,
    ) -> Rendering {
        let whole = |token: &Token, stored: &StoredConfig| {
            Some(self.assemble(context, &[stored]))
                .filter(|rendering| rendering.config_version_hash == token.hash)
        };
        if let Some(rendering) = first.and_then(|(token, stored)| whole(token, stored)) {
            return rendering;
        }
        let mut history = Vec::new();
        for token in older.take(HISTORY) {
            let Ok(stored) = self.match_token(token, parser) else { continue };
            // A revert must return to the old hash, even if a newer Secret spells some document differently.
            if let Some(rendering) = whole(token, &stored) {
                return rendering;
            }
            history.push(stored);
        }
        self.assemble(
            context,
            &first.map(|(_, stored)| stored).into_iter().chain(&history).collect::<Vec<_>>(),
        )
    }

    fn assemble(&self, context: &Context, history: &[&StoredConfig]) -> Rendering {
        let text = |index: usize| history.iter().find_map(|stored| stored.kept[index].as_deref());
        let mut texts: Vec<&str> = self
            .documents
            .iter()
            .enumerate()
            .map(|(index, document)| text(index).unwrap_or(&document.meaning))
            .collect();
        let api_proxy = self.api_proxy.as_ref().map(|wanted| {
            let same =
                history.iter().find(|stored| stored.content.api_proxy.as_ref() == Some(wanted));
            same.and_then(|stored| stored.api_proxy.clone()).unwrap_or_else(|| wanted.write())
        });
        texts.extend(api_proxy.as_deref());
        context.render(texts)
    }
}
