//! Imports point one way. These tests read the sources, and need no server.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// The top-level modules of `src`, from the top. Each may import only from the rows below its own.
const LAYERS: &[&[&str]] = &[
    &["api"],
    &["script", "scheduler", "ddl", "report"],
    &["refresh"],
    &["flows"],
    &["flow"],
    &["expectations", "storage"],
    &["writer"],
    &["feed"],
    &["catalog", "netting"],
    &["progress", "volatility"],
    &["pg"],
    &["error"],
];

/// The folders whose children may not import each other in a circle, and neither may those of any folder inside.
const WITHOUT_CIRCLES: &[&str] = &["crates", "src/pg", "src/flows/files"];

#[test]
fn layers_import_only_from_below() {
    assert_none(layer_faults(&imports(&read("src"))));
}

#[test]
fn no_kind_of_flow_imports_another() {
    assert_none(kind_faults(&imports(&read("src"))));
}

#[test]
fn files_import_each_other_without_circles() {
    let mut faults = Vec::new();
    for folder in WITHOUT_CIRCLES {
        // A path may lead through a re-export anywhere in its crate, so the whole crate is read.
        let files = read(folder.split('/').next().unwrap());
        assert!(files.iter().any(|(name, _)| Path::new(name).starts_with(folder)), "{folder} has no sources");
        faults.extend(circle_faults(&imports(&files), folder));
    }
    assert_none(faults);
}

fn assert_none(faults: Vec<String>) {
    assert!(faults.is_empty(), "\n{}\n", faults.join("\n"));
}

/// A module's folder or file without `.rs`, from the root of the repository: `["src", "flows", "view"]`.
type Module<'a> = Vec<&'a str>;

/// The imports of each file, by the file's name.
type Imports<'a> = BTreeMap<&'a str, BTreeSet<Import<'a>>>;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Import<'a> {
    file: &'a str,
    /// Whether the importer is a `mod.rs` that only passes the item on, or `file` is one that only passes it on.
    is_reexport: bool,
}

fn layer_faults(imports: &Imports) -> Vec<String> {
    let top = |file| module_of(file).get(1).copied();
    let layer = |name| LAYERS.iter().position(|layer| layer.contains(&name));
    let unknown = imports.keys().filter(|file| top(file).is_some_and(|name| layer(name).is_none()));
    let upward = faults(imports, |from, import| {
        let (Some(from), Some(to)) = (top(from), top(import.file)) else { return false };
        from != to && layer(from).zip(layer(to)).is_some_and(|(from, to)| to <= from)
    });
    unknown.map(|file| format!("{file} is in no layer")).chain(upward).collect()
}

fn kind_faults(imports: &Imports) -> Vec<String> {
    let kind = |file| Some(str::strip_prefix(file, "src/flows/")?.split_once('/')?.0);
    faults(imports, |from, import| kind(from).zip(kind(import.file)).is_some_and(|(from, to)| from != to))
}

/// The imports that lie on a circle among the children of one folder. Its `mod.rs` is a child like any other.
fn circle_faults<'a>(imports: &Imports<'a>, folder: &str) -> Vec<String> {
    // An import links the two children of the innermost folder that holds both files.
    let link = |from: &'a str, import: &Import<'a>| {
        let (from, to) = (module_of(from), module_of(import.file));
        let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
        let child = |module: &Module| module[..module.len().min(shared + 1)].join("/");
        let counts = !import.is_reexport && Path::new(&from[..shared].join("/")).starts_with(folder);
        counts.then(|| (child(&from), child(&to)))
    };
    // A folder's `mod.rs` has the folder's name, so the links are kept apart by the depth at which they are.
    let depth = |(from, to): &(String, String)| from.matches('/').count().max(to.matches('/').count());
    let all = imports.iter().flat_map(|(from, imports)| imports.iter().filter_map(|it| link(from, it)));
    let links: BTreeSet<_> = all.collect();
    faults(imports, |from, import| {
        let Some(link) = link(from, import) else { return false };
        let (mut reached, mut next) = (BTreeSet::new(), vec![&link.1]);
        while let Some(child) = next.pop() {
            if reached.insert(child) {
                next.extend(
                    links.iter().filter(|it| it.0 == *child && depth(it) == depth(&link)).map(|it| &it.1),
                );
            }
        }
        reached.contains(&link.0)
    })
}

fn faults<'a>(imports: &Imports<'a>, is_fault: impl Fn(&'a str, &Import<'a>) -> bool) -> Vec<String> {
    let all = imports.iter().flat_map(|(from, imports)| imports.iter().map(move |import| (*from, import)));
    let wrong = all.filter(|(from, import)| is_fault(from, import));
    let mut lines: Vec<_> = wrong.map(|(from, import)| format!("{from} imports {}", import.file)).collect();
    lines.dedup();
    lines
}

/// The name and text of each source file under `path`, except tests.
fn read(path: &str) -> Vec<(String, String)> {
    let full = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path);
    if path.ends_with("/tests") || path.ends_with("/tests.rs") {
        Vec::new()
    } else if full.is_dir() {
        let names = fs::read_dir(full).unwrap().map(|entry| entry.unwrap().file_name());
        names.flat_map(|name| read(&format!("{path}/{}", name.display()))).collect()
    } else if path.ends_with(".rs") {
        vec![(path.to_owned(), fs::read_to_string(full).unwrap())]
    } else {
        Vec::new()
    }
}

fn module_of(file: &str) -> Module<'_> {
    file.trim_end_matches(".rs").split('/').filter(|name| !["mod", "lib"].contains(name)).collect()
}

fn imports(files: &[(String, String)]) -> Imports<'_> {
    let sources: Sources =
        files.iter().map(|(name, text)| (module_of(name), Source::parse(name, text))).collect();
    let mut imports = Imports::new();
    for (module, source) in &sources {
        let found = imports.entry(source.file).or_default();
        for (path, is_reexport) in &source.paths {
            let mut route = Vec::new();
            resolve(&sources, module, path, &mut route);
            for (step, file) in route.iter().enumerate().filter(|(_, file)| **file != source.file) {
                found.insert(Import { file, is_reexport: *is_reexport || step + 1 < route.len() });
            }
        }
    }
    imports
}

type Sources<'a> = BTreeMap<Module<'a>, Source<'a>>;

/// Adds the files that `path` leads through to `route`, ending with the one that defines the item.
fn resolve<'a>(sources: &Sources<'a>, start: &[&'a str], path: &[&'a str], route: &mut Vec<&'a str>) {
    let mut module = start.to_vec();
    for (at, &name) in path.iter().enumerate() {
        let Some(source) = sources.get(&module) else { return };
        let rest = &path[at + 1..];
        match name {
            "crate" => module.truncate(module.iter().position(|name| *name == "src").unwrap() + 1),
            "super" => drop(module.pop()),
            "self" => {}
            _ if !rest.is_empty() && sources.contains_key(&[&module[..], &[name]].concat()) => {
                module.push(name)
            }
            _ => {
                let child = sources.get(&[&module[..], &[name]].concat()).filter(|_| at > 0);
                let used = source.uses.get(name).filter(|used| used[0] != name || used.len() > 1);
                route.push(child.filter(|_| used.is_none()).unwrap_or(source).file);
                // The limit ends a search that goes round, as that for `sql` in `use sql::sql` does.
                if let Some(used) = used.filter(|_| route.len() < 20) {
                    resolve(sources, &module, &[used, rest].concat(), route);
                }
                return;
            }
        }
    }
}

/// What one file says about imports.
#[derive(Default)]
struct Source<'a> {
    file: &'a str,
    /// Each path, and whether it is a `pub use` of a `mod.rs`.
    paths: BTreeSet<(Vec<&'a str>, bool)>,
    /// The paths that `use` gives a name to. A glob is not followed, so it counts as an import of its whole module.
    uses: BTreeMap<&'a str, Vec<&'a str>>,
}

impl<'a> Source<'a> {
    fn parse(file: &'a str, text: &'a str) -> Self {
        let mut source = Self { file, ..Self::default() };
        let is_head = file.ends_with("/mod.rs") || file.ends_with("/lib.rs");
        let tokens = tokens(text.split("#[cfg(test)]\nmod tests {").next().unwrap());
        let (mut rest, mut depth, mut inline_module) = (&tokens[..], 0, None);
        while let [first, after @ ..] = rest {
            let start = rest;
            rest = after;
            // Inside `mod name { ... }`, the first `super` is this file.
            let mut path = Vec::from_iter(inline_module.map(|_| "mod"));
            match start {
                ["pub", "use", tree @ ..] | ["pub", "(", _, ")", "use", tree @ ..] => {
                    rest = source.parse_use(tree, path, is_head);
                }
                ["use", tree @ ..] => rest = source.parse_use(tree, path, false),
                ["mod", _, "{", ..] => inline_module = inline_module.or(Some(depth)),
                ["mod" | ".", _, ..] if !matches!(after, ["." | "{" | "}", ..] | [_, "::", ..]) => {
                    rest = &after[1..]
                }
                ["{", ..] => depth += 1,
                ["}", ..] => {
                    depth -= 1;
                    inline_module = inline_module.filter(|outer| *outer < depth);
                }
                // The code of a `mod.rs` can name what it re-exports with one word.
                _ if is_head || matches!(after, ["::", ..]) => {
                    path.push(first);
                    while let ["::", name, after @ ..] = rest {
                        path.push(name);
                        rest = after;
                    }
                    source.paths.insert((from_file(path), false));
                }
                _ => {}
            }
        }
        source
    }

    /// Reads one tree of a `use`, and returns the tokens after it.
    fn parse_use<'t>(
        &mut self,
        tree: &'t [&'a str],
        mut path: Vec<&'a str>,
        is_reexport: bool,
    ) -> &'t [&'a str] {
        let (last, name, rest) = match tree {
            ["{", rest @ ..] => {
                let mut rest = rest;
                while rest[0] != "}" {
                    rest = self.parse_use(rest, path.clone(), is_reexport);
                    rest = rest.strip_prefix(&[","]).unwrap_or(rest);
                }
                return &rest[1..];
            }
            [name, "::", rest @ ..] => return self.parse_use(rest, [path, vec![name]].concat(), is_reexport),
            [last, "as", name, rest @ ..] => (*last, Some(*name), rest),
            [last, rest @ ..] => (*last, None, rest),
            [] => panic!("{} ends inside a `use`", self.file),
        };
        path.extend((last != "self").then_some(last));
        let path = from_file(path);
        self.uses.insert(name.unwrap_or(path[path.len() - 1]), path.clone());
        self.paths.insert((path, is_reexport && last != "*"));
        rest
    }
}

/// Rewrites a path that starts in an inline module, which is marked by `mod`, so that it starts in the file.
fn from_file(path: Vec<&str>) -> Vec<&str> {
    match &path[..] {
        ["mod", "super", rest @ ..] => [&["self"], rest].concat(),
        ["mod", rest @ ..] if !rest.is_empty() => rest.to_vec(),
        _ => path,
    }
}

/// The words and punctuation of Rust code, without its comments, strings and characters.
fn tokens(text: &str) -> Vec<&str> {
    let (bytes, mut tokens, mut at) = (text.as_bytes(), Vec::new(), 0);
    let past = |from: usize, end: &str| text[from..].find(end).map_or(text.len(), |it| from + it + end.len());
    while at < bytes.len() {
        at = match &bytes[at..] {
            [b' ' | b'\n' | 0x80.., ..] | [b'b', b'r', b'"' | b'#', ..] => at + 1,
            [b'/', b'/', ..] => past(at, "\n"),
            [b'/', b'*', ..] => past(at, "*/"),
            [b'r', b'"', ..] | [b'r', b'#', b'"' | b'#', ..] => {
                let start = past(at, "\"");
                past(start, &format!("\"{}", &text[at + 1..start - 1]))
            }
            [b'"', ..] => {
                let mut end = at + 1;
                while bytes[end] != b'"' {
                    end += if bytes[end] == b'\\' { 2 } else { 1 };
                }
                end + 1
            }
            [b'\'', b'\\', ..] => past(at + 3, "'"),
            [b'\'', _, b'\'', ..] => at + 3,
            rest => {
                let word = rest.iter().take_while(|it| it.is_ascii_alphanumeric() || **it == b'_').count();
                let end = at + if rest.starts_with(b"::") { 2 } else { word.max(1) };
                tokens.push(&text[at..end]);
                end
            }
        };
    }
    tokens
}

/// The checks themselves, on made-up sources.
mod checks {
    use super::*;

    fn run(check: fn(&Imports) -> Vec<String>, files: &[(&str, &str)]) -> Vec<String> {
        let files = [&[("lib.rs", "")], files].concat();
        let files: Vec<_> =
            files.iter().map(|(name, text)| (format!("src/{name}"), text.to_string())).collect();
        check(&imports(&files)).iter().map(|fault| fault.replace("src/", "")).collect()
    }

    #[test]
    fn an_import_from_above_is_found_however_it_is_written() {
        let with =
            |text| run(layer_faults, &[("api.rs", "use crate::feed::A;"), ("pg.rs", ""), ("feed.rs", text)]);
        for text in [
            "use crate::api::A;",
            "use crate::api;",
            "pub use super::api::*;",
            "use crate::{pg::{self, B}, api::{A as C,},};",
            "fn f() { let _ = ('\"', r#\"\"\"#, \"\\\"//\", 0..crate::api::f::<u8>()); }",
            "mod inner { use super::super::api::A; }",
            "mod inner { fn f() {} } use super::api::A;",
        ] {
            assert_eq!(with(text), ["feed.rs imports api.rs"], "{text}");
        }
        for text in ["use crate::pg::A;", "// crate::api::A", "const A: &str = \"crate::api::A\";"] {
            assert_eq!(with(text), [""; 0], "{text}");
        }
    }

    #[test]
    fn an_import_from_beside_and_an_unknown_module_are_found() {
        let files = [("ddl.rs", "use crate::script::A;"), ("script.rs", ""), ("novel.rs", "")];
        assert_eq!(run(layer_faults, &files), ["novel.rs is in no layer", "ddl.rs imports script.rs"]);
    }

    #[test]
    fn a_kind_that_imports_another_is_found() {
        let with = |text| {
            let head = ("flows/mod.rs", "pub use b::B; pub struct Shared;");
            run(kind_faults, &[head, ("flows/a/mod.rs", ""), ("flows/a/x.rs", text), ("flows/b/mod.rs", "")])
        };
        for text in
            ["use super::super::b::B;", "use crate::flows::B;", "use crate::flows; type A = flows::b::B;"]
        {
            assert_eq!(with(text), ["flows/a/x.rs imports flows/b/mod.rs"], "{text}");
        }
        assert_eq!(with("use crate::flows::{Shared, a::A};"), [""; 0]);
    }

    #[test]
    fn a_circle_is_found() {
        let with = |head, a, b| {
            let files = [("f/mod.rs", head), ("f/a.rs", a), ("f/b/mod.rs", ""), ("f/b/c.rs", b)];
            run(|imports| circle_faults(imports, "src/f"), &files)
        };
        let head = "mod a; mod b; pub use a::A; pub use b::c::C;";
        assert_eq!(with(head, "use super::C;", ""), [""; 0]);
        assert_eq!(
            with(head, "use super::C;", "use crate::f::A;"),
            ["f/a.rs imports f/b/c.rs", "f/b/c.rs imports f/a.rs"]
        );
        for head in ["pub use a::A; struct Own(A);", "struct Own(a::A);", "pub use a::*;"] {
            let circle = ["f/a.rs imports f/mod.rs", "f/mod.rs imports f/a.rs"];
            assert_eq!(with(head, "use super::Own;", ""), circle, "{head}");
        }
        assert_eq!(with("pub use a::A; struct Own;", "use super::Own;", ""), [""; 0]);
    }
}
