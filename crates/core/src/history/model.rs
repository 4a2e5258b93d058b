//! What both folds share: events, and the operations that they need on values and rows.

use std::cmp::Ordering;

/// What a fold needs to know about values, and where it writes them.
pub trait Model {
    type Sequence: Clone;
    /// One value for each column, keys included.
    type Values: Clone;
    /// Identifies a stored row or note.
    type Id: Copy;
    type Error;

    fn order(&self, left: &Self::Sequence, right: &Self::Sequence) -> Ordering;

    fn are_identical(&self, left: &Self::Values, right: &Self::Values) -> bool;

    /// Whether an event's NULL keeps the previous value.
    fn ignores_nulls(&self) -> bool;

    /// The positions of the values that are present, or of those that are absent.
    fn columns_where(&self, values: &Self::Values, presence: Presence) -> Vec<usize>;

    /// `base`, with `columns` taken from `other`. If there is no `other`, those columns are made absent.
    fn overlay(&self, base: &Self::Values, other: Option<&Self::Values>, columns: &[usize]) -> Self::Values;

    fn delete_row(&mut self, id: Self::Id) -> Result<(), Self::Error>;

    fn delete_note(&mut self, id: Self::Id) -> Result<(), Self::Error>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    Present,
    /// An ignored NULL, or a placeholder for an unchanged value. The row keeps its previous value.
    Absent,
}

pub struct Event<M: Model> {
    /// Its place in the order that `sequence_by` gives.
    pub at: M::Sequence,
    /// `None` for a delete.
    pub values: Option<M::Values>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// The events are added to those that were folded before.
    Merge,
    /// The events replace all earlier ones. Rows that turn out the same are kept.
    Rebuild,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FoldCounts {
    /// Events that replaced a different one with the same sequence.
    pub ties: u64,
    /// Earlier events that a rebuild wasn't given again.
    pub lost: u64,
}

/// One key's fold.
pub trait Fold<M: Model> {
    fn begin(store: &mut M, mode: Mode) -> Self;

    /// Events come in sequence order, and those with equal sequences in order of arrival.
    fn push(&mut self, store: &mut M, event: Event<M>) -> Result<(), M::Error>;

    fn finish(self, store: &mut M) -> Result<FoldCounts, M::Error>;
}

pub(super) fn are_same<M: Model>(model: &M, left: &Option<M::Values>, right: &Option<M::Values>) -> bool {
    match (left, right) {
        (Some(left), Some(right)) => model.are_identical(left, right),
        (left, right) => left.is_none() && right.is_none(),
    }
}

/// `given`, with its absent values filled from `previous`.
pub(super) fn inherit<M: Model>(model: &M, given: &M::Values, previous: Option<&M::Values>) -> M::Values {
    previous.map_or_else(
        || given.clone(),
        |it| model.overlay(given, Some(it), &model.columns_where(given, Presence::Absent)),
    )
}
