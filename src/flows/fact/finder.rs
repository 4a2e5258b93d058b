//! Finding the versions of one dimension's members.

use std::cmp::Ordering;

use hashbrown::{HashMap, HashSet};

use crate::error::Result;
use crate::flow::dimension::Dimension;
use crate::flow::keyed;
use crate::pg::{self, Comparator, IndexProbe, RowId, RowSet, Scalar, Seek, Value};

/// Roughly what a remembered key takes, besides its own bytes.
const BYTES_PER_KEY: usize = 256;

#[derive(Clone)]
pub struct Version {
    pub number: i64,
    id: RowId,
    /// Both are NULL for type 1.
    start: Scalar,
    end: Scalar,
}

struct Known {
    last: Version,
    /// The one that was last asked for. A batch's facts tend to be close in time.
    earlier: Option<Version>,
}

/// Sees the dimension as it was when it was opened.
pub struct Finder<'a> {
    dimension: &'a Dimension,
    probes: Vec<IndexProbe>,
    /// The order of the versions, for type 2.
    order: Option<Comparator>,
    /// The keys that were asked for lately, by their images.
    remembered: HashMap<Vec<u8>, Option<Known>>,
    /// The numbers whose rows were locked lately.
    held: HashSet<i64>,
    bytes: usize,
    image: Vec<u8>,
    /// The keys that have no member, some of them more than once.
    unknown: RowSet,
}

impl<'a> Finder<'a> {
    pub fn open(dimension: &'a Dimension) -> Result<Self> {
        let keys: Vec<_> = dimension.keys.iter().map(|key| &*key.name).collect();
        let output = [&dimension.number.column].into_iter().chain(&dimension.validity);
        let (start, output): (_, Vec<_>) = (dimension.start(), output.map(|it| &*it.name).collect());
        Ok(Self {
            dimension,
            probes: keyed::probes(dimension.table(), &keys, start.map(|it| &*it.name), &output)?,
            order: start.and_then(Comparator::new),
            remembered: HashMap::new(),
            held: HashSet::new(),
            bytes: 0,
            image: Vec::new(),
            unknown: RowSet::new(dimension.keys.iter().map(pg::Column::without_domain).collect()),
        })
    }

    /// The last version that had begun by `at`, or else the first. NULL is later than any time.
    #[inline]
    pub fn version_at(&mut self, key: &[Value], at: Value) -> Option<Version> {
        let found = self.consult(key, |known, order| {
            let has_come = |time: &Scalar| order.is_none_or(|order| order.compare(time.value(), at).is_le());
            let earlier = || known.earlier.as_ref().filter(|it| has_come(&it.start) && !has_come(&it.end));
            Some(&known.last).filter(|last| has_come(&last.start)).or_else(earlier).cloned()
        })?;
        found.or_else(|| {
            let earlier = self.seek(key, Seek::Through(at)).or_else(|| self.seek(key, Seek::Ascending));
            self.remembered.get_mut(&self.image)?.as_mut()?.earlier.clone_from(&earlier);
            earlier
        })
    }

    /// The version with the `former` number while that is one of the key's, or else the last.
    #[inline]
    pub fn version_kept(&mut self, key: &[Value], former: Option<i64>) -> Option<Version> {
        let mut kept = self.consult(key, |known, _| known.last.clone())?;
        if let Some(former) = former.filter(|&former| former != kept.number) {
            self.visit(key, Seek::Descending, |version| {
                if version.number == former {
                    kept = version;
                }
                kept.number != former
            });
        }
        Some(kept)
    }

    /// What `read` makes of the key's versions, if it has any.
    #[inline]
    fn consult<T>(&mut self, key: &[Value], read: impl Fn(&Known, Option<&Comparator>) -> T) -> Option<T> {
        self.image.clear();
        key.iter().for_each(|value| value.append_image(&mut self.image));
        if let Some(known) = self.remembered.get(&self.image) {
            return known.as_ref().map(|known| read(known, self.order.as_ref()));
        }
        let known = self.seek(key, Seek::Descending).map(|last| Known { last, earlier: None });
        if known.is_none() {
            self.unknown.push(key);
        }
        let result = known.as_ref().map(|known| read(known, self.order.as_ref()));
        self.make_room(self.image.len() + BYTES_PER_KEY);
        self.remembered.insert(self.image.clone(), known);
        result
    }

    fn make_room(&mut self, bytes: usize) {
        self.bytes += bytes;
        if self.bytes > pg::hash_memory_limit() / 4 {
            self.remembered.clear();
            self.held.clear();
            self.bytes = bytes;
        }
    }

    /// Keeps others from deleting the version, as the check of a foreign key does.
    #[inline]
    pub fn hold(&mut self, version: &Version) -> Result {
        if self.held.insert(version.number) {
            self.make_room(2 * size_of::<i64>());
            self.probes.iter_mut().try_for_each(|probe| probe.lock_key(version.id))?;
        }
        Ok(())
    }

    /// The first of the key's versions in the order of `seek`.
    pub fn seek(&mut self, key: &[Value], seek: Seek) -> Option<Version> {
        let wanted = if seek.is_ascending() { Ordering::Less } else { Ordering::Greater };
        let (order, mut best) = (self.order.take(), None::<Version>);
        self.visit(key, seek, |found| {
            let is_better = |(order, best): (&Comparator, &Version)| {
                order.compare(found.start.value(), best.start.value()) == wanted
            };
            if order.as_ref().zip(best.as_ref()).is_none_or(is_better) {
                best = Some(found);
            }
            false
        });
        self.order = order;
        best
    }

    /// Shows `visit` each partition's versions for as long as it returns true.
    pub fn visit(&mut self, key: &[Value], seek: Seek, mut visit: impl FnMut(Version) -> bool) {
        for probe in &mut self.probes {
            probe.visit(key, seek, |id, values| {
                let [start, end] = [1, 2].map(|at| values.get(at).copied().unwrap_or(Value::NULL));
                self.dimension.number.read(values[0]).is_none_or(|number| {
                    visit(Version { number, id, start: Scalar::new(start), end: Scalar::new(end) })
                })
            });
        }
    }

    /// Gives the dimension the members that weren't found in it, and says whether there were any.
    pub fn add_unknown(self) -> Result<bool> {
        drop(self.probes);
        if self.unknown.is_empty() { Ok(false) } else { self.dimension.add(&self.unknown).map(|()| true) }
    }
}
