//! Private parsers, opened to the fuzz targets.

use crate::tree::Flattener;
use crate::{Cache, PullError, Reference, RegistriesConf, Tree, layer};

/// Whether a mirror's or a policy's scope applies to the reference.
pub fn covers(scope: &str, reference: &Reference) -> bool {
    reference.covered_by(scope).is_some()
}

/// The reference at a mirror of `scope`.
pub fn mirrored(reference: &Reference, scope: &str, mirror: &str) -> Result<Reference, PullError> {
    reference.moved(scope, mirror)
}

/// Where a pull looks for the reference, in order.
pub fn sources(conf: &RegistriesConf, reference: &Reference) -> Result<Vec<Reference>, PullError> {
    crate::mirrors::sources(&[], conf, reference).map(|sources| sources.references)
}

/// Whether the file blocks the reference.
pub fn blocks(conf: &RegistriesConf, reference: &Reference) -> bool {
    conf.block_of(reference).is_some()
}

/// Shows `visit` the path of each change in a layer. Nothing is written.
pub fn paths(layer: &[u8], mut budget: u64, mut visit: impl FnMut(&str)) -> Result<(), PullError> {
    layer::read(layer, &mut budget, |path, _| {
        visit(path);
        Ok(())
    })
}

/// One folder of the layers, and whether each layer could touch it.
pub fn flatten(
    cache: &Cache,
    layers: &[Vec<u8>],
    folder: &str,
    limit: u64,
    mut budget: u64,
) -> Result<(Tree, Vec<bool>), PullError> {
    let mut flattener = Flattener::new(cache.clone(), folder.to_owned(), limit)?;
    let relevant = layers.iter().map(|layer| flattener.apply(layer.as_slice(), &mut budget));
    let relevant = relevant.collect::<Result<_, _>>()?;
    Ok((flattener.finish()?, relevant))
}
