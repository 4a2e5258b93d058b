//! Files appear once, and only for what has committed: through rollbacks, crashes and copies of the database.

use weir_testkit::Cluster;

use super::*;

#[test]
fn files_appear_at_the_commit_and_never_after_a_rollback() {
    let (mut s, folder) = exported();
    // On an overloaded machine a rollback may give up on its files, and leave them to the next delivery.
    weir_testkit::wait_until("a rollback removes its files", || {
        let staged = files(&folder).1;
        s.run(&format!("BEGIN; INSERT INTO products VALUES (3, 'lost'); {RUN}"));
        assert_eq!(files(&folder).0, 1);
        let has_staged = files(&folder).1 > staged;
        s.run("ROLLBACK");
        has_staged && files(&folder) == (1, staged)
    });

    let undone = format!("SAVEPOINT a; INSERT INTO products VALUES (9, 'lost'); {RUN}; ROLLBACK TO a");
    s.run(&format!("BEGIN; {undone}; DELETE FROM products WHERE id = 1; {RUN}; {undone}"));
    s.run(&format!(
        "SAVEPOINT b; INSERT INTO products VALUES (4, 'sofa'); {RUN}; RELEASE b; {undone}; COMMIT"
    ));
    assert_eq!(files(&folder), (3, 0));
    read(&mut s, &folder);
    s.assert_rows(CHANGES, &["insert|1|lamp", "insert|2|desk", "delete|1|lamp", "insert|4|sofa"]);
}

#[test]
fn a_crash_before_or_after_the_commit_loses_and_doubles_nothing() {
    let cluster = Cluster::start();
    let database = cluster.create_database();
    let (mut s, folder) = exported_in(database.connect());
    s.run("DELETE FROM products WHERE id = 1");
    s.run(&format!("BEGIN; INSERT INTO products VALUES (9, 'lost'); {RUN}"));
    cluster.crash_and_recover();
    assert_eq!(files(&folder), (1, 1));

    // A prepared transaction commits with no one there to publish, just as when the server dies right then.
    let mut s = database.connect();
    s.run(&format!("BEGIN; {RUN}; PREPARE TRANSACTION 'p'"));
    s.run("COMMIT PREPARED 'p'");
    cluster.crash_and_recover();
    assert_eq!(files(&folder), (1, 2));
    let mut s = database.connect();
    s.assert_rows(RUN, &["no_changes|0"]);
    assert_eq!(files(&folder), (2, 0));
    read(&mut s, &folder);
    s.assert_rows(CHANGES, &["insert|1|lamp", "insert|2|desk", "delete|1|lamp"]);
}

#[test]
fn a_connection_that_ends_before_its_commit_publishes_nothing() {
    let (mut s, folder) = exported();
    s.run("DELETE FROM products WHERE id = 1");
    let (mut ended, mut closed) = (s.another(), s.another());
    ended.run(&format!("BEGIN; {RUN}"));
    s.run(&format!("SELECT pg_terminate_backend({})", ended.pid()));
    closed.run(&format!("BEGIN; {RUN}"));
    drop(closed);
    s.assert_rows(RUN, &["incremental|1"]);
    assert_eq!(files(&folder), (2, 0));
    assert_adds_up(&mut s, &folder, "products", "id, name");
}

#[test]
fn a_failure_to_publish_is_made_up_for_by_the_next_run() {
    let (mut s, folder) = exported();
    s.run(&format!("BEGIN; DELETE FROM products WHERE id = 1; {RUN}"));
    let path = s.value("SELECT max(path) FROM \"out\"");
    fs::create_dir(&path).unwrap();
    s.run("COMMIT");
    assert!(s.notices().concat().starts_with("WARNING: could not publish"));
    s.error(RUN).assert("58030", "could not write");
    fs::remove_dir(&path).unwrap();
    s.assert_rows(RUN, &["no_changes|0"]);
    assert_adds_up(&mut s, &folder, "products", "id, name");
}

/// Leaves a committed file unpublished, as a crash right after the commit does.
fn commit_without_publishing(s: &mut Session, folder: &Folder) {
    let name = s.database().name().to_owned();
    s.run(&format!("BEGIN; DELETE FROM products WHERE id = 1; {RUN}; PREPARE TRANSACTION '{name}'"));
    s.run(&format!("COMMIT PREPARED '{name}'"));
    assert_eq!(files(folder), (1, 1));
}

#[test]
fn the_last_files_are_published_however_an_export_leaves_its_folder() {
    for departure in [
        "SELECT weir.drop_export('out')",
        "DROP TABLE \"out\"",
        "DROP TABLE products CASCADE",
        "DROP SCHEMA public CASCADE; CREATE SCHEMA public",
        &export("ELSEWHERE", ", replace => true"),
    ] {
        let (mut s, folder) = exported();
        let elsewhere = Folder::new(&s);
        commit_without_publishing(&mut s, &folder);
        s.run(&departure.replace("ELSEWHERE", &elsewhere.to_string()));
        assert_eq!(files(&folder), (2, 0), "{departure}");
        assert_adds_up(&mut s, &folder, "(VALUES (2, 'desk')) kept (id, name)", "id, name");
    }
}

#[test]
fn a_folder_that_is_out_of_reach_keeps_no_export_from_being_dropped() {
    let mut admin = session();
    let folder = Folder::new(&admin);
    let mut alice = admin.as_role("alice");
    admin.run(&format!(
        "GRANT CREATE ON SCHEMA public TO alice; SELECT weir.grant_location('{folder}', 'alice', 'write')"
    ));
    alice.run(&format!("{PRODUCTS}; {}", export(&folder, "")));
    commit_without_publishing(&mut alice, &folder);
    admin.run(&format!("SELECT weir.revoke_location('{folder}', 'alice'); DROP TABLE \"out\""));
    let notices = admin.notices().concat();
    assert!(notices.contains("are published: permission denied to write"), "{notices}");
    assert_eq!(files(&folder), (1, 1));
}

#[test]
fn an_export_goes_with_its_schema_after_its_last_writer_has_left() {
    let mut admin = session();
    let folder = Folder::new(&admin);
    let mut leaver = admin.as_role("export_leaver");
    admin.run(&format!(
        "GRANT CREATE ON SCHEMA public TO export_leaver; SELECT weir.grant_location('{folder}', 'export_leaver', 'write')"
    ));
    leaver.run(&format!("{PRODUCTS}; {}", export(&folder, "")));
    commit_without_publishing(&mut leaver, &folder);
    drop(leaver);
    admin.run("REASSIGN OWNED BY export_leaver TO CURRENT_USER; DROP OWNED BY export_leaver; DROP ROLE export_leaver");
    admin.run("DROP SCHEMA public CASCADE");
    let notices = admin.notices().concat();
    assert!(!notices.contains("WARNING"), "{notices}");
    assert_eq!(files(&folder), (2, 0));
}

#[test]
fn files_that_no_run_would_publish_are_not_prepared() {
    let (mut s, folder) = exported();
    let last_run = format!("BEGIN; DELETE FROM products WHERE id = 1; {RUN}; SELECT weir.drop_export('out')");
    s.error(&format!("{last_run}; PREPARE TRANSACTION 'orphan'")).assert("0A000", "cannot PREPARE");
    s.run(&format!("{last_run}; COMMIT"));
    assert_eq!(files(&folder), (2, 0));
}

#[test]
fn an_export_comes_back_to_a_folder_within_one_transaction() {
    for (before, populate) in [("", true), (RUN, true), (RUN, false)] {
        let (mut s, folder) = exported();
        let other = Folder::new(&s);
        let go_to = |path: &Folder| export(path, &format!(", replace => true, populate => {populate}"));
        s.run(&format!(
            "DELETE FROM products WHERE id = 1; {before}; {}; INSERT INTO products VALUES (3, 'sofa'); {}",
            go_to(&other),
            go_to(&folder)
        ));
        s.run(&format!("INSERT INTO products VALUES (4, 'bed'); {RUN}"));
        assert_eq!(s.notices(), [""; 0]);
        s.assert_rows("SELECT snapshot FROM weir.exports", &["2"]);
        assert_adds_up(&mut s, &folder, "products", "id, name");
        s.assert_same(
            &format!("SELECT path FROM \"out\" WHERE path ^@ '{folder}/'"),
            "SELECT path FROM weir.files",
        );
        assert_eq!(files(&other), (usize::from(populate), 0));
    }
}

#[test]
fn of_two_copies_of_a_database_only_the_first_to_write_goes_on() {
    let (mut original, folder) = exported();
    original.run("DELETE FROM products WHERE id = 1");
    let restored = original.database().cluster().create_empty_database();
    restored.psql(&original.database().program("pg_dump").run()).run();
    let mut copy = restored.connect();
    original.run(&format!("BEGIN; {RUN}"));
    copy.assert_rows(RUN, &["incremental|1"]);
    original.run("COMMIT");
    assert!(original.notices().concat().contains("written by another copy"));
    original.error(RUN).assert("55000", "written by another copy");
    assert_eq!(files(&folder), (2, 0));
    assert_adds_up(&mut copy, &folder, "products", "id, name");

    original.run("INSERT INTO products VALUES (3, 'sofa'); SELECT weir.refresh('out', full_refresh => true)");
    copy.error(RUN).assert("55000", "written by another copy");
    assert_eq!(files(&folder), (3, 0));
    assert_adds_up(&mut original, &folder, "products", "id, name");
}

#[test]
fn files_may_be_taken_away_but_a_lost_folder_needs_a_snapshot() {
    let (mut s, folder) = exported();
    fs::remove_file(s.value("DELETE FROM \"out\" RETURNING path")).unwrap();
    s.assert_rows(&format!("DELETE FROM products WHERE id = 1; {RUN}"), &["incremental|1"]);
    fs::remove_dir_all(folder.path().join("_weir")).unwrap();
    s.error(RUN).assert("55000", "has lost files");
    s.run("SELECT weir.refresh('out', full_refresh => true)");
    read(&mut s, &folder);
    s.assert_rows(CHANGES, &["delete|1|lamp", "truncate|NULL|NULL", "insert|2|desk"]);
}

#[test]
fn a_gap_in_the_feed_starts_a_snapshot() {
    let cluster = Cluster::start();
    let database = cluster.create_database();
    let (mut s, folder) = exported_in(database.connect());
    s.run("ALTER TABLE products SET UNLOGGED; INSERT INTO products VALUES (3, 'sofa')");
    cluster.crash_and_recover();
    let mut s = database.connect();
    s.assert_rows(RUN, &["full|2"]);
    assert!(s.notices().concat().contains("starts a new snapshot"));
    read(&mut s, &folder);
    s.assert_rows(CHANGES, &["insert|1|lamp", "insert|2|desk", "insert|3|sofa", "truncate|NULL|NULL"]);
}
