//! Places in a manifest, such as `clusters.lab1.pools.workers`.

use std::fmt;

use serde::{Serialize, Serializer};

/// A place in a manifest. It names errors and plan steps, and is what `removed:` and `adopt:` list.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Path(Vec<String>);

impl Path {
    /// The whole manifest.
    pub fn root() -> Self {
        Self::default()
    }

    /// Splits at dots, which names never hold.
    pub fn parse(dotted: &str) -> Self {
        Self(dotted.split('.').filter(|segment| !segment.is_empty()).map(str::to_owned).collect())
    }

    /// One level down: a key, or an index in a list.
    pub fn join(&self, segment: impl ToString) -> Self {
        let mut segments = Vec::with_capacity(self.0.len() + 1);
        segments.extend_from_slice(&self.0);
        segments.push(segment.to_string());
        Self(segments)
    }

    pub fn segments(&self) -> &[String] {
        &self.0
    }

    /// The first `depth` segments.
    pub fn truncated(&self, depth: usize) -> Self {
        Self(self.0.iter().take(depth).cloned().collect())
    }

    /// Whether `other` is this place or lies inside it.
    pub fn covers(&self, other: &Path) -> bool {
        other.0.starts_with(&self.0)
    }

    /// As a JSON pointer.
    pub fn pointer(&self) -> String {
        super::json::pointer(&self.0)
    }

    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.join("."))
    }
}

impl Serialize for Path {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn covering_goes_by_whole_segments() {
        let lab1 = Path::parse("clusters.lab1");
        assert!(lab1.covers(&lab1));
        assert!(lab1.covers(&Path::parse("clusters.lab1.pools.a")));
        assert!(!lab1.covers(&Path::parse("clusters.lab10")));
        assert!(!lab1.covers(&Path::parse("clusters")));
    }
}
