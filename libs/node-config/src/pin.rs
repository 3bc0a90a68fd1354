//! Pins a pool to the HAProxy image that it runs, and removes that pin.

use std::sync::Arc;

use kube::ResourceExt;

use crate::haproxy::Via;
use crate::preview::{Case, Options, Rollout};
use crate::{Doubt, Error, HAPROXY_IMAGE, Images, Inputs, Parser, resolve};

/// An edit of a pool's [`HAPROXY_IMAGE`] annotation.
pub struct Edit {
    /// Its new value; `None` removes it.
    pub annotation: Option<String>,
    /// Whether the pool has that value already.
    pub unchanged: bool,
    /// The rollout that the edit would cause, or why that cannot be told.
    pub rollout: Result<Option<Rollout>, Doubt>,
    /// Whether the pool runs HAProxy. If not, the annotation has no effect for now.
    pub effective: bool,
}

/// Sets the annotation to the image in the live token Secret, or to the resolved one if that names none.
pub fn pin(
    inputs: &Inputs,
    images: &dyn Images,
    parser: &Parser,
    options: &Options,
) -> Result<Edit, Error> {
    let resolved = resolve(inputs, images, parser)?;
    let running = resolved.live.and_then(|live| live.content.api_proxy);
    let running =
        running.filter(|proxy| matches!(proxy.via, Via::Haproxy { .. })).map(|proxy| proxy.image);
    edit(inputs, Some(running.unwrap_or(resolved.haproxy_image)), images, parser, options)
}

/// Removes the annotation.
pub fn unpin(
    inputs: &Inputs,
    images: &dyn Images,
    parser: &Parser,
    options: &Options,
) -> Result<Edit, Error> {
    edit(inputs, None, images, parser, options)
}

fn edit(
    inputs: &Inputs,
    annotation: Option<String>,
    images: &dyn Images,
    parser: &Parser,
    options: &Options,
) -> Result<Edit, Error> {
    let mut after = inputs.clone();
    let annotations = Arc::make_mut(&mut after.pool).annotations_mut();
    let old = match &annotation {
        Some(image) => annotations.insert(HAPROXY_IMAGE.to_owned(), image.clone()),
        None => annotations.remove(HAPROXY_IMAGE),
    };
    let effective = resolve(&after, images, parser)?.variant() == "HAProxy";
    let case = Case { before: Some(inputs.clone()), after };
    let rollout = match case.predict(images, parser, options) {
        Err(Error::Unpredictable(doubt)) => Err(doubt),
        prediction => Ok(prediction?),
    };
    Ok(Edit { unchanged: old == annotation, annotation, rollout, effective })
}
