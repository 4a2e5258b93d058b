//! Matching paths against a glob. They are matched one name at a time, so that a listing can skip
//! whole folders.

use globset::{GlobBuilder, GlobMatcher};

use crate::{Error, Result};

const MAX_STEPS: usize = 63;

pub fn is_glob(name: &str) -> bool {
    name.contains(['*', '?', '[', '{', '\\'])
}

#[derive(Clone, Debug)]
enum Step {
    /// `**`
    AnyFolders,
    Name(GlobMatcher),
}

#[derive(Clone, Debug)]
pub struct Glob(Vec<Step>);

/// Bit `n` is set if the names so far can match the first `n` steps.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct MatchState(u64);

impl Glob {
    pub fn new(names: &[&str]) -> Result<Self> {
        if names.len() > MAX_STEPS {
            return Err(Error::argument(format!("glob has more than {MAX_STEPS} levels")));
        }
        let step = |&name: &&str| match GlobBuilder::new(name).backslash_escape(true).build() {
            _ if name == "**" => Ok(Step::AnyFolders),
            Ok(glob) => Ok(Step::Name(glob.compile_matcher())),
            Err(error) => Err(Error::argument(format!("invalid glob: {}", error.kind()))),
        };
        if names.iter().any(|name| name.len() > 1000) {
            return Err(Error::argument("glob has more than 1000 bytes between two slashes"));
        }
        names.iter().map(step).collect::<Result<_>>().map(Self)
    }

    pub fn start(&self) -> MatchState {
        self.skipping_folders(1)
    }

    /// `None` if nothing at or below `name` can match. Everything visible in a matching folder matches.
    pub fn advance(&self, from: MatchState, name: &str) -> Option<MatchState> {
        let is_visible = !name.starts_with(['.', '_']);
        let mut reached = if is_visible { from.0 & 1 << self.0.len() } else { 0 };
        for (at, step) in self.0.iter().enumerate().filter(|(at, _)| from.0 & 1 << at != 0) {
            reached |= match step {
                Step::AnyFolders => u64::from(is_visible) << at,
                // A name such as "report [1].csv" also matches itself literally.
                Step::Name(it) => {
                    u64::from(it.glob().glob() == name || is_visible && it.is_match(name)) << (at + 1)
                }
            };
        }
        (reached != 0).then(|| self.skipping_folders(reached))
    }

    pub fn is_complete(&self, state: MatchState) -> bool {
        state.0 & 1 << self.0.len() != 0
    }

    pub fn matches(&self, relative: &str) -> bool {
        let state = relative.split('/').try_fold(self.start(), |from, name| self.advance(from, name));
        state.is_some_and(|it| self.is_complete(it))
    }

    fn skipping_folders(&self, mut reached: u64) -> MatchState {
        for (at, _) in self.0.iter().enumerate().filter(|(_, step)| matches!(step, Step::AnyFolders)) {
            reached |= (reached & 1 << at) << 1;
        }
        MatchState(reached)
    }
}
