//! Datasets are published to further servers.

use super::*;

/// Makes every kind of write that a refresh or a clean-up does, and waits until the subscriber has them.
fn work_and_compare(publisher: &mut Session, subscriber: &mut Session, folder: &Folder) {
    for round in 2..=3 {
        publisher.run(&trade(round));
        folder.write(&format!("in/{round}.csv"), format!("n\n{round}\n"));
        publisher.run(&format!(
            "SELECT weir.reload_file('loaded', '{folder}/in/0.csv'); SELECT weir.refresh_all()"
        ));
        publisher.run("CALL weir.clean_up()");
    }
    publisher.run(
        "SELECT weir.refresh(d, full_refresh => true) FROM unnest('{totals,facts,loaded,out}'::regclass[]) d",
    );
    for table in DATASETS.into_iter().chain(["\"out\"", "orders"]) {
        wait_for_copy(subscriber, publisher, table);
    }
}

fn publisher_of(cluster: &Cluster, what: &str) -> (Session, Folder) {
    let mut s = cluster.create_database().connect();
    let folder = Folder::new(&s);
    s.run(&format!("{ORDERS}; CREATE PUBLICATION warehouse FOR {what}"));
    every_kind_of_dataset(&mut s, &folder);
    s.run(&format!("{}; SELECT weir.refresh_all()", trade(1)));
    (s, folder)
}

#[test]
fn a_schema_of_datasets_is_published_to_a_server_that_builds_on_them() {
    let cluster = logical().with_workers().start();
    let (mut publisher, folder) = publisher_of(&cluster, "TABLES IN SCHEMA public");
    publisher.assert_rows("SELECT DISTINCT schemaname FROM pg_publication_tables", &["public"]);
    let mut subscriber = cluster.create_database().connect();
    for table in DATASETS.into_iter().chain(["\"out\"", "orders"]) {
        subscriber.run(&publisher.value(&format!(
            "SELECT format('CREATE TABLE {table} (%s); ALTER TABLE {table} REPLICA IDENTITY FULL',
                           string_agg(attname || ' ' || format_type(atttypid, atttypmod), ', ' ORDER BY attnum))
                    || coalesce((SELECT ', ADD ' || pg_get_constraintdef(oid) FROM pg_constraint
                                 WHERE conrelid = '{table}'::regclass AND contype = 'p'), '')
             FROM pg_attribute WHERE attrelid = '{table}'::regclass AND attnum > 0 AND NOT attisdropped"
        )));
    }
    subscriber.run("SELECT weir.create_materialized_view('top', 'SELECT max(max) FROM totals', schedule => 'continuous')");
    subscribe(&mut subscriber, &mut publisher, "warehouse");
    work_and_compare(&mut publisher, &mut subscriber, &folder);
    subscriber.wait_for("TABLE top", &[&publisher.value("SELECT max(amount) FROM orders")]);
}

#[test]
fn a_publication_of_all_tables_breaks_no_refresh_and_corrupts_no_subscriber() {
    let cluster = logical().start();
    let (mut publisher, folder) = publisher_of(&cluster, "ALL TABLES");
    assert!(publisher.notices().concat().contains("includes pg_weir's change logs and catalog"));
    let database = cluster.create_empty_database();
    database
        .psql(&publisher.database().program("pg_dump").args(["--schema-only", "--no-publications"]).run())
        .run();
    let mut subscriber = database.connect();
    subscribe(&mut subscriber, &mut publisher, "warehouse");
    subscriber.run("ALTER SUBSCRIPTION warehouse REFRESH PUBLICATION");
    assert_eq!(subscriber.notices().concat().matches("left out of the subscription").count(), 2);
    work_and_compare(&mut publisher, &mut subscriber, &folder);
    let filled = "SELECT relname FROM pg_class
                  WHERE relnamespace = 'weir_internal'::regnamespace AND relkind = 'r' AND pg_relation_size(oid) > 0";
    subscriber.assert_rows(filled, &[]);

    subscriber.run("ALTER SUBSCRIPTION warehouse DISABLE");
    assert_all_are_right(&mut publisher, &folder, 3);
    publisher.run("DELETE FROM weir.quarantine; SELECT weir.disable_change_feed('orders')");
    publisher.run(&format!("DROP TABLE \"out\", {}", DATASETS.join(", ")));
}

#[test]
fn a_subscription_does_not_write_to_a_view_of_the_subscriber() {
    let cluster = logical().start();
    let [mut publisher, mut subscriber] = [(); 2].map(|()| cluster.create_database().connect());
    for s in [&mut publisher, &mut subscriber] {
        s.run(&format!("{ORDERS}; SELECT weir.create_materialized_view('ids', 'SELECT id FROM orders')"));
    }
    publisher.run("CREATE PUBLICATION warehouse FOR TABLES IN SCHEMA public");
    subscribe(&mut subscriber, &mut publisher, "warehouse");
    assert!(subscriber.notices().concat().contains("table public.ids is left out"));
    publisher.run(&format!("{}; SELECT weir.refresh('ids')", trade(1)));
    wait_for_copy(&mut subscriber, &mut publisher, "orders");
    subscriber.run("SELECT weir.refresh('ids')");
    subscriber.assert_same("TABLE ids", "SELECT id FROM orders");
}

#[test]
fn a_publication_shows_no_row_that_it_filters_out() {
    let cluster = logical().start();
    let (mut s, _folder) = publisher_of(&cluster, "TABLE orders WHERE (id < 0)");
    s.run("SELECT pg_create_logical_replication_slot('peek', 'pgoutput')");
    let sent = "SELECT count(*) FILTER (WHERE get_byte(data, 0) = ascii('I')) FROM pg_logical_slot_get_binary_changes(
                    'peek', NULL, NULL, 'proto_version', '1', 'publication_names', 'warehouse')";
    s.run(&format!("{}; INSERT INTO orders VALUES (-1, 1, 1); SELECT weir.refresh_all()", trade(2)));
    s.assert_rows(sent, &["1"]);
}

/// A publisher and a subscriber, each with an append flow from the partitioned `jobs`, which has this key.
fn partitioned_pair(cluster: &Cluster, key: &str) -> [Session; 2] {
    let mut sides = [(); 2].map(|()| cluster.create_database().connect());
    for side in &mut sides {
        side.run(&format!(
            "CREATE TABLE jobs (id int, stage int, note text {key}) PARTITION BY LIST (stage);
             CREATE TABLE open PARTITION OF jobs FOR VALUES IN (0); CREATE TABLE rest (note text, stage int NOT NULL, id int NOT NULL);
             ALTER TABLE jobs ATTACH PARTITION rest DEFAULT;
             ALTER TABLE open REPLICA IDENTITY FULL; ALTER TABLE rest REPLICA IDENTITY FULL;
             SELECT weir.create_append_flow('appended', 'jobs')"
        ));
    }
    let ([publisher, subscriber], name) = (&mut sides, format!("jobs_{}", key.len()));
    publisher.run(&format!("CREATE PUBLICATION {name} FOR TABLE jobs"));
    subscribe(subscriber, publisher, &name);
    sides
}

fn replicate([publisher, subscriber]: &mut [Session; 2], sql: &str) {
    publisher.run(sql);
    wait_for_copy(subscriber, publisher, "jobs");
}

#[test]
fn a_subscriber_tells_a_move_to_another_partition_by_its_key() {
    let cluster = logical().start();
    let mut sides = partitioned_pair(&cluster, ", PRIMARY KEY (id, stage)");
    for side in &mut sides {
        side.run("SELECT weir.create_append_flow('late', 'jobs', populate => false)");
    }
    replicate(&mut sides, "INSERT INTO jobs SELECT n, 0, repeat('x', 99) FROM generate_series(1, 2000) n");
    replicate(&mut sides, "DELETE FROM jobs WHERE id = 1; INSERT INTO jobs VALUES (0, 1, repeat('x', 99))");
    sides
        .iter_mut()
        .for_each(|s| s.assert_rows("SELECT rows_inserted FROM weir.refresh('appended')", &["2001"]));
    replicate(&mut sides, "UPDATE jobs SET stage = 1, note = 'done' WHERE stage = 0");
    for s in &mut sides {
        s.error("SELECT weir.refresh('appended')").assert("55000", "was updated");
        s.run("SELECT weir.create_append_flow('appended', 'jobs', on_update => 'ignore', replace => true)");
        s.assert_rows("SELECT count(*) FROM appended", &["2001"]);
        s.assert_rows("SELECT rows_inserted FROM weir.refresh('late')", &["2001"]);
    }
}

#[test]
fn a_subscriber_without_such_a_key_refuses_only_what_looks_like_a_move() {
    let cluster = logical().start();
    for key in ["", ", PRIMARY KEY (stage)"] {
        let mut sides = partitioned_pair(&cluster, key);
        replicate(
            &mut sides,
            "INSERT INTO jobs VALUES (1, 0, 'a'); DELETE FROM jobs; INSERT INTO jobs VALUES (2, 1, 'b')",
        );
        sides
            .iter_mut()
            .for_each(|s| s.assert_rows("SELECT rows_inserted FROM weir.refresh('appended')", &["2"]));
        replicate(&mut sides, "UPDATE jobs SET stage = 0");
        sides
            .iter_mut()
            .for_each(|s| _ = s.error("SELECT weir.refresh('appended')").assert("55000", "only appends"));
    }
}
