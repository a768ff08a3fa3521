//! The Merkle tree of RFC 9162, section 2.1.

use crate::protocol::Digest;

pub fn leaf(bytes: &[u8]) -> Digest {
    Digest::of_parts(&[&[0], bytes])
}

fn parent(left: &Digest, right: &Digest) -> Digest {
    Digest::of_parts(&[&[1], left.as_bytes(), right.as_bytes()])
}

/// Pairing from the left, and raising an odd one out as it is, gives the RFC's shape.
fn level_above(level: &[Digest]) -> Vec<Digest> {
    level.chunks(2).map(|pair| pair.get(1).map_or(pair[0], |right| parent(&pair[0], right))).collect()
}

pub struct Tree {
    /// From the leaves up.
    levels: Vec<Vec<Digest>>,
}

impl Tree {
    pub fn new(leaves: Vec<Digest>) -> Self {
        Self {
            levels: std::iter::successors(Some(leaves), |level| (level.len() > 1).then(|| level_above(level)))
                .collect(),
        }
    }

    pub fn root(&self) -> Digest {
        self.levels.last().and_then(|top| top.first().copied()).unwrap_or_else(|| Digest::of(&[]))
    }

    /// The siblings on the way from a leaf to the root.
    pub fn path(&self, index: usize) -> Vec<Digest> {
        self.levels.iter().enumerate().filter_map(|(height, level)| level.get((index >> height) ^ 1).copied()).collect()
    }
}

/// The root that `path` leads to from leaf number `index` of `count`, if it has the right length.
pub fn climb(leaf: Digest, mut index: u64, mut count: u64, path: &[Digest]) -> Option<Digest> {
    let mut hash = (index < count).then_some(leaf)?;
    let mut path = path.iter();
    while count > 1 {
        if index % 2 == 1 {
            hash = parent(path.next()?, &hash);
        } else if index + 1 < count {
            hash = parent(&hash, path.next()?);
        }
        index /= 2;
        count = count.div_ceil(2);
    }
    path.next().is_none().then_some(hash)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The inputs and roots that Certificate Transparency implementations test with.
    #[test]
    fn roots_match_those_of_certificate_transparency() {
        let leaves = ["", "00", "10", "2021", "3031"].map(|input| leaf(&hex::decode(input).unwrap()));
        let root = |count: usize| hex::encode(Tree::new(leaves[..count].to_vec()).root().as_bytes());
        assert_eq!(root(1), "6e340b9cffb37a989ca544e6bb780a2c78901d3fb33738768511a30617afa01d");
        assert_eq!(root(3), "aeb6bcfe274b70a14fb067a5e5578264db0fa9b51af5e0ba159158f329e06e77");
        assert_eq!(root(5), "4e3bbb1f7b478dcfe71fb631631519a3bca12c9aefca1612bfce4c13a86264d4");
    }

    #[test]
    fn a_path_leads_to_the_root_from_its_own_place_only() {
        for count in 1..20u8 {
            let tree = Tree::new((0..count).map(|byte| leaf(&[byte])).collect());
            for (index, claimed) in (0..count).flat_map(|index| (0..=count).map(move |claimed| (index, claimed))) {
                let reached = climb(leaf(&[index]), claimed.into(), count.into(), &tree.path(index.into()));
                assert_eq!(reached == Some(tree.root()), index == claimed);
            }
        }
    }
}
