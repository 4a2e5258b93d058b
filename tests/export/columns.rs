//! DDL on an export's source.

use super::*;

#[test]
fn added_dropped_and_renamed_columns_need_no_snapshot() {
    let (mut s, folder) = exported();
    s.run("INSERT INTO products VALUES (3, 'sofa'); ALTER TABLE products ADD price numeric(6, 2), ADD lot serial");
    s.run("ALTER TABLE products RENAME name TO title; ALTER TABLE products ALTER title TYPE varchar(9)");
    s.run("UPDATE products SET price = 9.5 WHERE id = 1; ALTER TABLE products RENAME TO goods");
    assert!(s.value(RUN).starts_with("incremental"));
    assert_adds_up(&mut s, &folder, "(SELECT *, title AS name FROM goods) g", "id, name, price, lot");
    s.run("ALTER TABLE goods DROP title; DELETE FROM goods WHERE id = 1");
    s.assert_rows(RUN, &["incremental|1"]);
    assert_adds_up(&mut s, &folder, "goods", "id, price, lot");
    s.error("ALTER TABLE goods ADD _commit_version int").assert("2BP01", "would break");
}

#[test]
fn a_change_that_earlier_files_contradict_starts_a_snapshot() {
    let (mut s, folder) = exported();
    for (change, reason) in [
        ("ADD price numeric(4, 1) DEFAULT 5", "added with a default"),
        ("ALTER id TYPE bigint", "has a new type"),
        ("ALTER price TYPE numeric(12, 1)", "has a new type"),
        ("DROP name, ADD name text", "name of an earlier one"),
    ] {
        s.run(&format!("ALTER TABLE products {change}"));
        s.assert_rows(RUN, &["full|3"]);
        assert!(s.notices().concat().contains(reason), "{change}");
        assert_adds_up(&mut s, &folder, "products", "id, name, price");
    }
    s.run(&format!("INSERT INTO products (id, price) VALUES (1e12, 1e10); {RUN}"));
    assert_adds_up(&mut s, &folder, "products", "id, name, price");
}

#[test]
fn a_type_that_spells_its_values_anew_starts_a_snapshot() {
    let mut s = session();
    let folder = Folder::new(&s);
    s.run(&format!(
        "CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE TYPE pair AS (n int, moods mood[]);
         CREATE TABLE products AS SELECT n AS id, ROW(n, '{{sad}}')::pair AS p FROM generate_series(1, 9) n; {}",
        export(&folder, "")
    ));
    for (change, strategy) in [
        ("mood ADD VALUE 'calm' BEFORE 'sad'", "incremental"),
        ("pair RENAME ATTRIBUTE n TO number", "incremental"),
        ("mood RENAME VALUE 'sad' TO 'blue'", "full"),
        ("pair ADD ATTRIBUTE note text", "full"),
        ("pair DROP ATTRIBUTE number", "full"),
    ] {
        s.run(&format!("ALTER TYPE {change}"));
        s.run("DELETE FROM products WHERE id = (SELECT min(id) FROM products)");
        assert!(s.value(RUN).starts_with(strategy), "{change}");
        assert_eq!(s.notices().concat().contains("labels or fields"), strategy == "full", "{change}");
    }
    // Only the newest snapshot fits the type now.
    assert_adds_up(&mut s, format!("{folder}/000004-*"), "products", "id, p");
}

#[test]
fn a_change_of_what_row_security_shows_starts_a_snapshot() {
    let mut admin = session();
    let (folder, mut alice) = (Folder::new(&admin), admin.as_role("alice"));
    admin.run(&format!(
        "{PRODUCTS}; GRANT CREATE ON SCHEMA public TO alice; GRANT SELECT, TRIGGER ON products TO alice;
         CREATE POLICY own ON products USING (id = 1); SELECT weir.grant_location('{folder}', 'alice', 'write')"
    ));
    alice.run(&export(&folder, ""));
    for (change, outcome, shown) in [
        ("ALTER TABLE products ENABLE ROW LEVEL SECURITY", "full|2", "id = 1"),
        ("CREATE POLICY writing ON products FOR DELETE USING (true)", "no_changes|0", "id = 1"),
        ("ALTER POLICY own ON products USING (id = 2)", "full|2", "id = 2"),
        ("ALTER TABLE products OWNER TO alice", "full|3", "true"),
    ] {
        admin.run(change);
        alice.assert_rows(RUN, &[outcome]);
        assert_adds_up(&mut admin, &folder, &format!("products WHERE {shown}"), "id, name");
    }
}

#[test]
fn an_empty_table_still_shows_its_columns() {
    let mut s = session();
    let folder = Folder::new(&s);
    s.run(&format!("{PRODUCTS}; TRUNCATE products; {}", export(&folder, "")));
    read(&mut s, &folder);
    s.assert_rows(CHANGES, &[]);
}

#[test]
fn unread_values_that_a_new_type_cannot_hold_are_exported_first() {
    let (mut s, folder) = exported();
    let retype = "ALTER TABLE products ALTER name TYPE int USING name::int";
    s.run("UPDATE products SET name = id");
    s.error(retype).assert("2BP01", "Refresh it first");
    s.run(RUN);
    s.run(retype);
    s.assert_rows(RUN, &["full|3"]);
    assert_adds_up(&mut s, &folder, "products", "id, name::int");
}
