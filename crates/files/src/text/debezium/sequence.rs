//! One number that orders the changes of a row, made from their position in the source's log.
//!
//! The parts of that position are written one after another, each padded to the width of its largest value.

use std::fmt::Write;

use jiter::{Jiter, Peek};

use crate::text::json_value::{Fault, raw_value};

const MEMBERS: [&str; 14] = [
    "lsn",
    "sequence",
    "file",
    "pos",
    "row",
    "commit_lsn",
    "change_lsn",
    "event_serial_no",
    "commit_scn",
    "scn",
    "ts_us",
    "ts_ms",
    "ts_sec",
    "ord",
];

/// The JSON of those members of an event's `source`.
#[derive(Default)]
pub struct SourceInfo<'j>([Option<&'j [u8]>; MEMBERS.len()]);

impl<'j> SourceInfo<'j> {
    pub fn read(&mut self, json: &mut Jiter<'j>) -> Result<(), Fault> {
        if json.peek()? != Peek::Object {
            return Ok(json.next_skip()?);
        }
        let mut key = json.known_object()?;
        while let Some(name) = key {
            match MEMBERS.iter().position(|member| *member == name) {
                Some(at) => self.0[at] = raw_value(json)?,
                None => json.next_skip()?,
            }
            key = json.next_key()?;
        }
        Ok(())
    }

    /// When the change was made, since 1970.
    pub fn micros(&self) -> Option<u128> {
        let [.., us, ms, seconds, _] = self.0;
        number(us)
            .or_else(|| number(ms)?.checked_mul(1000))
            .or_else(|| number(seconds)?.checked_mul(1_000_000))
    }

    /// A snapshot's row, whose `op` is `r`, sorts before a change at the same position.
    pub fn write_sequence(&self, op: u8, seen_ms: Option<&[u8]>, digits: &mut String) -> Option<()> {
        let is_snapshot = op == b'r';
        let [lsn, sequence, file, pos, row, commit_lsn, change_lsn, serial, commit_scn, scn, .., ord] =
            self.0;
        let after_snapshot =
            |part: Option<u128>| if is_snapshot { 0 } else { part.unwrap_or(0).saturating_add(1) };
        let parts: &[(u128, usize)] = if let Some((position, lsn)) =
            postgres(number(lsn), sequence, is_snapshot)
        {
            &[(position, 0), (lsn, 20)]
        } else if let Some(pos) = number(pos) {
            // MySQL and MariaDB: `binlog.000003`.
            let file = number(file?.rsplit(|byte| *byte == b'.').next()).unwrap_or(0);
            &[(file, 0), (pos, 20), (after_snapshot(number(row)), 10)]
        } else if let Some(commit) = hexadecimal(commit_lsn) {
            // SQL Server and Db2.
            &[(commit, 0), (hexadecimal(change_lsn).unwrap_or(0), 39), (after_snapshot(number(serial)), 10)]
        } else if let Some(scn) = number(scn) {
            // Oracle.
            &[(number(commit_scn).unwrap_or(scn), 0), (after_snapshot(Some(scn)), 20)]
        } else {
            let time = self.micros().or_else(|| number(seen_ms)?.checked_mul(1000))?;
            &[(time, 0), (after_snapshot(number(ord)), 10)]
        };
        for &(part, width) in parts {
            let width = if digits.is_empty() { 0 } else { width };
            if part > 0 || width > 0 {
                write!(digits, "{part:0width$}").ok()?;
            }
        }
        digits.extend(digits.is_empty().then_some('0'));
        Some(())
    }
}

/// `sequence` is a string with a list of the last commit's LSN and the change's. A transaction that was under way
/// during a snapshot has changes with lower LSNs than the snapshot's, and only the last commit puts them after it.
fn postgres(lsn: Option<u128>, sequence: Option<&[u8]>, is_snapshot: bool) -> Option<(u128, u128)> {
    let mut listed = sequence.unwrap_or_default().split(|byte| *byte == b',').map(|part| number(Some(part)));
    let (last_commit, listed_lsn) = (listed.next().flatten(), listed.next().flatten());
    let is_incremental = lsn.is_none();
    let lsn = lsn.or(listed_lsn)?;
    Some(match last_commit {
        // The connector's first snapshot: the first transaction after it knows of no commit either.
        None if is_snapshot && sequence.is_some() && !is_incremental => (0, lsn),
        _ => (lsn.max(last_commit.unwrap_or(0)), if is_snapshot { 0 } else { lsn }),
    })
}

/// A number, or a string with one.
fn number(json: Option<&[u8]>) -> Option<u128> {
    str::from_utf8(json?).ok()?.trim_matches(['"', '\\', '[', ']', ' ']).parse().ok()
}

/// `"00000027:00000758:0005"`
fn hexadecimal(json: Option<&[u8]>) -> Option<u128> {
    let mut digits = json?.iter().filter(|byte| !b"\":".contains(byte));
    digits.try_fold(0_u128, |all, digit| {
        Some(all.checked_mul(16)? + u128::from(char::from(*digit).to_digit(16)?))
    })
}
