//! The staged server installations that `make test` and `make bench` provide.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::Program;

/// A private copy of a PostgreSQL installation, with the extension added.
#[derive(Clone, Debug)]
pub struct Server {
    bindir: PathBuf,
}

impl Server {
    /// The server under test.
    pub fn current() -> Self {
        Self::from_env("WEIR_BINDIR", "run this through `make test` or `make bench`")
    }

    /// An older major to upgrade from. A test that needs it is ignored without the `old-server` feature.
    pub fn old() -> Self {
        Self::from_env("WEIR_OLD_BINDIR", "run this through `make test OLD_PG_CONFIG=...`")
    }

    /// The server under test, with the released version of the extension. A test that needs it is ignored without
    /// the `released` feature.
    pub fn released() -> Self {
        Self::from_env("WEIR_RELEASED_BINDIR", "run this through `make test`, in a full clone")
    }

    /// Like [`Self::released`], for the one test that calls [`Self::install_extension_of`].
    pub fn released_to_replace() -> Self {
        Self::from_env("WEIR_REPLACED_BINDIR", "run this through `make test`, in a full clone")
    }

    /// Does what `make install` does to a server that is running.
    pub fn install_extension_of(&self, other: &Self) {
        for (from, to) in other.extension_folders().iter().zip(self.extension_folders()) {
            let names = fs::read_dir(from).expect("list a folder").flatten().map(|entry| entry.file_name());
            for name in names.filter(|name| name.as_encoded_bytes().starts_with(b"pg_weir")) {
                // Processes that have loaded the old library keep it, unless it is overwritten in place.
                _ = fs::remove_file(to.join(&name));
                fs::copy(from.join(&name), to.join(&name)).expect("copy a file");
            }
        }
    }

    /// Those of the library and of the scripts.
    fn extension_folders(&self) -> [PathBuf; 2] {
        let ask = |option| Program::new(Command::new(self.bindir.join("pg_config"))).arg(option).run();
        [ask("--pkglibdir").trim_end().into(), Path::new(ask("--sharedir").trim_end()).join("extension")]
    }

    pub fn bindir(&self) -> &Path {
        &self.bindir
    }

    /// What starts the server. `make valgrind` names a wrapper.
    pub(crate) fn postmaster(&self) -> PathBuf {
        self.bindir.join(env::var_os("WEIR_POSTMASTER").unwrap_or("postgres".into()))
    }

    fn from_env(variable: &str, advice: &str) -> Self {
        let bindir = env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set: {advice}"));
        Self { bindir: bindir.into() }
    }
}
