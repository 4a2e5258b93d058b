//! The documentation's SQL runs as written.

use std::fs;
use std::path::{Path, PathBuf};

use weir_testkit::{Cluster, Folder};

#[test]
fn every_sql_block_runs() {
    let mut failures = Vec::new();
    let mut played = 0;
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap_or_else(|error| panic!("{}: {error}", page.display()));
        let script = sql_blocks(&text);
        if script.trim().is_empty() {
            continue;
        }
        played += 1;
        // A page may show how to create the extension, or take it for granted.
        let database = if script.contains("CREATE EXTENSION pg_weir") {
            Cluster::shared().create_empty_database()
        } else {
            Cluster::shared().create_database()
        };
        // The pages keep their files in /data.
        let folder = Folder::new(&database.connect());
        let script = script.replace("'/data/", &format!("'{folder}/"));
        if let Err(output) = database.psql(&script).arg("--output=/dev/null").try_run() {
            failures.push(output.replace("psql:<stdin>", &page.display().to_string()));
        }
    }
    assert!(played > 0, "no page has an sql block");
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn the_tutorial_shows_what_psql_prints() {
    let page = fs::read_to_string("../docs/tutorial.md").unwrap();
    let database = Cluster::shared().create_database();
    let psql = database.psql(&sql_blocks(&page));
    let printed = psql.args(["--pset=format=aligned", "--pset=tuples_only=off"]).run();
    let printed: String = printed.lines().flat_map(|line| [line.trim_end(), "\n"]).collect();
    let shown: Vec<_> = page.split("```text\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
    assert!(!shown.is_empty());
    for table in shown {
        // Its count of rows follows a table.
        assert!(printed.contains(&format!("{table}(")), "{table}is not in:\n{printed}");
    }
}

#[test]
fn the_reference_has_every_argument_and_column() {
    let reference = fs::read_to_string("../docs/reference.md").unwrap();
    let words =
        |text: &str| text.split(|c: char| c != '_' && !c.is_alphanumeric()).map(str::to_owned).collect();
    let objects = Cluster::shared().create_database().connect().rows(
        "SELECT proname || '(', array_to_string(proargnames[:pronargs], ' ') FROM pg_proc
         WHERE pronamespace = 'weir'::regnamespace
         UNION SELECT relname || '`', string_agg(attname, ' ' ORDER BY attnum)
         FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0
         WHERE relnamespace = 'weir'::regnamespace AND relkind = 'v' GROUP BY relname",
    );
    assert!(objects.len() > 40);
    for object in objects {
        let (name, parts) = object.split_once('|').unwrap();
        let row = reference.lines().find(|line| line.starts_with(&format!("| `{name}")));
        let mut listed: Vec<String> = words(row.unwrap_or_else(|| panic!("{name} is missing")));
        for part in parts.split(' ').filter(|part| *part != "NULL") {
            let at = listed.iter().position(|word| word == part);
            listed.drain(..=at.unwrap_or_else(|| panic!("{name} lacks {part}, or has it out of order")));
        }
    }
}

#[test]
fn every_link_leads_somewhere() {
    let anchor = |heading: &str| {
        heading
            .trim_start_matches(['#', ' '])
            .to_lowercase()
            .replace(['`', ',', '\'', ':'], "")
            .replace(' ', "-")
    };
    let mut broken = Vec::new();
    for page in pages().into_iter().chain(["../CONTRIBUTING.md".into()]).chain(design_notes()) {
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).filter_map(|rest| rest.split_once(')')).map(|(link, _)| link);
        for link in links.filter(|link| !link.contains("://")) {
            let (file, section) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_section =
                |text: String| text.lines().any(|line| line.starts_with('#') && anchor(line) == section);
            if !(target.exists() && (section.is_empty() || fs::read_to_string(target).is_ok_and(has_section)))
            {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn only_sql_blocks_are_taken() {
    let page = "Prose\n```sql\nSELECT 1;\n```\n```text\nSELECT 2;\n```\n  ```sql\n  SELECT 3\n  ```\n";
    assert_eq!(sql_blocks(page), "\n\nSELECT 1;\n;\n\n\n\n\n  SELECT 3\n;\n");
}

/// Cargo runs tests in their package's folder.
fn pages() -> Vec<PathBuf> {
    let root = Path::new("..");
    let docs = fs::read_dir(root.join("docs")).expect("list docs/");
    let mut pages: Vec<_> = docs.map(|entry| entry.expect("list docs/").path()).collect();
    pages.retain(|page| page.extension().is_some_and(|extension| extension == "md"));
    pages.sort();
    pages.insert(0, root.join("README.md"));
    pages
}

/// The `README.md` files that stand beside the code.
fn design_notes() -> Vec<PathBuf> {
    let (mut notes, mut waiting) = (Vec::new(), vec![PathBuf::from("../src"), PathBuf::from("../crates")]);
    while let Some(path) = waiting.pop() {
        if path.is_dir() {
            waiting.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.ends_with("README.md") {
            notes.push(path);
        }
    }
    assert!(!notes.is_empty());
    notes
}

/// The page with all but its `sql` blocks blanked, so that psql reports the page's own line numbers.
fn sql_blocks(page: &str) -> String {
    let mut script = String::new();
    let mut language = None;
    for line in page.lines() {
        match (line.trim().strip_prefix("```"), language) {
            (Some(opening), None) => language = Some(opening),
            (Some(""), Some(closed)) => {
                if closed == "sql" {
                    script.push(';');
                }
                language = None;
            }
            (_, Some("sql")) => script.push_str(line),
            _ => {}
        }
        script.push('\n');
    }
    script
}
