use anyhow::{Context, Result};

use crate::model::{ImagePath, Plan};
use crate::oci::{Meta, Node, Tree};

/// The link `/usr/local/cuda`, and the layout's links with the folders that they lead to.
/// These entries go in the last layer, since every selection of components needs them.
pub fn folder_links(plan: &Plan, lower: &Tree) -> Result<Vec<(ImagePath, Node)>> {
    let root = lower.resolve(&ImagePath::new(plan.root())?)?;
    let link =
        |path: ImagePath, target: &ImagePath| (path.clone(), Meta::symlink(path.link_to(target)).into());
    let mut nodes = vec![(root.clone(), Meta::dir().into())];
    nodes.push(link(lower.resolve_parent(&ImagePath::new("usr/local/cuda")?)?, &root));
    for (path, target) in plan.toolkit.links() {
        let target = root.join(target).context("a link's target is written from the toolkit's root")?;
        nodes.push((target.clone(), Meta::dir().into()));
        nodes.push(link(root.join(path)?, &target));
    }
    Ok(nodes)
}
