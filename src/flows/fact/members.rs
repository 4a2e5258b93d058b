//! Turning a fact's business keys into surrogate keys, by finding its members in the dimensions' indexes.

use std::cmp::Ordering;

use hashbrown::{HashMap, HashSet};

use super::star::Star;
use crate::error::Result;
use crate::flow::dimension::Dimension;
use crate::flow::keyed;
use crate::pg::{self, Comparator, IndexProbe, RowId, RowSet, Scalar, Seek, Value};

/// Roughly what a cached key takes, besides its own bytes.
const BYTES_PER_KEY: usize = 256;

#[derive(Clone)]
pub struct Version {
    pub number: i64,
    id: RowId,
    /// Both are NULL for type 1.
    start: Scalar,
    end: Scalar,
}

struct CachedMember {
    last: Version,
    /// The earlier version that was last asked for. A batch's facts tend to be close in time.
    earlier: Option<Version>,
}

/// Finds the members of one dimension, as it was when this was opened.
pub struct MemberFinder<'a> {
    dimension: &'a Dimension,
    probes: Vec<IndexProbe>,
    /// The order of the versions, for type 2.
    order: Option<Comparator>,
    /// The keys that were asked for lately, by their bytes. `None` means that there is no such member.
    cache: HashMap<Vec<u8>, Option<CachedMember>>,
    /// The surrogate keys whose rows were locked lately.
    locked: HashSet<i64>,
    bytes: usize,
    image: Vec<u8>,
    /// The keys that have no member, some of them more than once.
    unknown: RowSet,
}

impl<'a> MemberFinder<'a> {
    pub fn open(dimension: &'a Dimension) -> Result<Self> {
        let keys: Vec<_> = dimension.keys.iter().map(|key| &*key.name).collect();
        let output = [&dimension.number.column].into_iter().chain(&dimension.validity);
        let (start, output): (_, Vec<_>) = (dimension.start(), output.map(|it| &*it.name).collect());
        Ok(Self {
            dimension,
            probes: keyed::probes(dimension.table(), &keys, start.map(|it| &*it.name), &output)?,
            order: start.and_then(Comparator::new),
            cache: HashMap::new(),
            locked: HashSet::new(),
            bytes: 0,
            image: Vec::new(),
            unknown: RowSet::new(dimension.keys.iter().map(pg::Column::without_domain).collect()),
        })
    }

    /// The last version that had begun by `at`, or else the first. NULL is later than any time.
    #[inline]
    fn version_at(&mut self, key: &[Value], at: Value) -> Option<Version> {
        let found = self.with_cached(key, |known, order| {
            let has_come = |time: &Scalar| order.is_none_or(|order| order.compare(time.value(), at).is_le());
            let earlier = || known.earlier.as_ref().filter(|it| has_come(&it.start) && !has_come(&it.end));
            Some(&known.last).filter(|last| has_come(&last.start)).or_else(earlier).cloned()
        })?;
        found.or_else(|| {
            let earlier = self.seek(key, Seek::Through(at)).or_else(|| self.seek(key, Seek::Ascending));
            self.cache.get_mut(&self.image)?.as_mut()?.earlier.clone_from(&earlier);
            earlier
        })
    }

    /// The version with the `former` number while that is one of the key's, or else the last.
    #[inline]
    fn version_kept(&mut self, key: &[Value], former: Option<i64>) -> Option<Version> {
        let mut kept = self.with_cached(key, |known, _| known.last.clone())?;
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

    /// Calls `read` on the key's cached versions, which are looked up if need be. `None` if the member is unknown.
    #[inline]
    fn with_cached<T>(
        &mut self,
        key: &[Value],
        read: impl Fn(&CachedMember, Option<&Comparator>) -> T,
    ) -> Option<T> {
        self.image.clear();
        key.iter().for_each(|value| value.append_image(&mut self.image));
        if let Some(known) = self.cache.get(&self.image) {
            return known.as_ref().map(|known| read(known, self.order.as_ref()));
        }
        let known = self.seek(key, Seek::Descending).map(|last| CachedMember { last, earlier: None });
        if known.is_none() {
            self.unknown.push(key);
        }
        let result = known.as_ref().map(|known| read(known, self.order.as_ref()));
        self.make_room(self.image.len() + BYTES_PER_KEY);
        self.cache.insert(self.image.clone(), known);
        result
    }

    /// Counts `bytes` more in the caches, and empties them first if they are full.
    fn make_room(&mut self, bytes: usize) {
        self.bytes += bytes;
        if self.bytes > pg::hash_memory_limit() / 4 {
            self.cache.clear();
            self.locked.clear();
            self.bytes = bytes;
        }
    }

    /// Keeps others from deleting the version, as the check of a foreign key does.
    #[inline]
    fn lock(&mut self, version: &Version) -> Result {
        if self.locked.insert(version.number) {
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
                let (&number, validity) = values.split_first().expect("the surrogate key comes first");
                let &[start, end] = validity.first_chunk().unwrap_or(&[Value::NULL; 2]);
                self.dimension.number.read(number).is_none_or(|number| {
                    visit(Version { number, id, start: Scalar::new(start), end: Scalar::new(end) })
                })
            });
        }
    }
}

/// Does all of a star's lookups.
pub struct KeyResolver<'a> {
    star: &'a Star,
    finders: Vec<MemberFinder<'a>>,
    locks_members: bool,
    /// The last fact's surrogate keys.
    pub numbers: Vec<Value<'static>>,
}

impl<'a> KeyResolver<'a> {
    pub fn for_reading(star: &'a Star) -> Result<Self> {
        let finders = star.dimensions.iter().map(MemberFinder::open).collect::<Result<_>>()?;
        Ok(Self { star, finders, locks_members: false, numbers: vec![Value::NULL; star.lookups.len()] })
    }

    /// Also locks the members that it finds, in place of the foreign keys' checks.
    pub fn for_writing(star: &'a Star) -> Result<Self> {
        Ok(Self { locks_members: true, ..Self::for_reading(star)? })
    }

    /// Sets the numbers for a fact's [`Star::arguments`], and returns whether all its members are known. `stored` is
    /// the fact's present row, if it has one.
    #[inline]
    pub fn resolve(&mut self, arguments: &[Value], stored: Option<&[Value]>) -> Result<bool> {
        let mut are_known = true;
        for (position, lookup) in self.star.lookups.iter().enumerate() {
            let (finder, key) = (&mut self.finders[lookup.dimension], &arguments[lookup.key.clone()]);
            self.numbers[position] = Value::NULL;
            if key.iter().all(|part| part.is_null()) {
                continue;
            }
            let found = match lookup.at {
                Some(_) => finder.version_at(key, arguments[lookup.key.end]),
                None => {
                    let former =
                        stored.and_then(|row| lookup.number.read(row[self.star.columns.len() + position]));
                    finder.version_kept(key, former)
                }
            };
            let Some(version) = found else {
                are_known = false;
                continue;
            };
            self.numbers[position] = lookup.number.value(version.number)?;
            if self.locks_members && !lookup.foreign_keys.is_empty() {
                finder.lock(&version)?;
            }
        }
        Ok(are_known)
    }

    /// Gives each dimension the members that weren't found in it.
    pub fn add_unknown(self) -> Result {
        for MemberFinder { dimension, probes, unknown, .. } in self.finders {
            drop(probes);
            if !unknown.is_empty() {
                dimension.add(&unknown)?;
                self.star.has_grown.set(true);
            }
        }
        Ok(())
    }
}
