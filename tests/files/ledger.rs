//! Each file's rows arrive once, whatever happens to the file.

use std::time::{Duration, SystemTime};

use super::*;

#[test]
fn only_new_files_are_read() {
    let (mut s, folder) =
        with_files(&[("a.csv", "id\n1\n2\n"), ("deep/b.json", "{\"id\": 3}\n"), ("_temp.csv", "id\n9\n")]);
    s.run(&flow(&folder, ""));
    s.assert_rows(REFRESH, &["no_changes|0|0|0"]);
    folder.write("c.csv", "id\n4\n");
    s.assert_rows(REFRESH, &["incremental|1|1|0"]);
    s.assert_rows(IDS, &["1 2 3 4"]);
    s.assert_rows(FILES, &["a.csv|loaded|2", "c.csv|loaded|1", "b.json|loaded|1"]);
}

#[test]
fn moving_touching_or_deleting_a_file_changes_nothing_and_a_copy_is_new() {
    let (mut s, folder) =
        with_files(&[("a.csv", "id\n1\n"), ("b.csv", "id\n2\n"), ("c.csv", "id\n3\n"), ("d.csv", "id\n4\n")]);
    s.run(&flow(&folder, ""));
    folder.rename("a.csv", "done/z.csv");
    folder.set_modified("b.csv", SystemTime::now());
    folder.remove("c.csv");
    // As a move to another file system does it.
    let modified = folder.path().join("d.csv").metadata().unwrap().modified().unwrap();
    folder.write("e.csv", "id\n4\n");
    folder.set_modified("e.csv", modified);
    folder.remove("d.csv");
    s.assert_rows(REFRESH, &["no_changes|0|0|0"]);
    s.assert_rows(FILES, &["b.csv|loaded|1", "c.csv|loaded|1", "z.csv|loaded|1", "e.csv|loaded|1"]);

    folder.write("copy.csv", "id\n2\n");
    folder.append("same-as-the-deleted.csv", "id\n3\n");
    s.assert_rows(REFRESH, &["incremental|2|2|0"]);
    std::fs::remove_dir_all(folder.path()).unwrap();
    s.assert_rows(REFRESH, &["no_changes|0|0|0"]);
}

#[test]
fn a_file_with_two_names_is_one_file() {
    let (mut s, folder) = with_files(&[("b.csv", "id\n1\n")]);
    let link = |name| std::fs::hard_link(folder.path().join("b.csv"), folder.path().join(name)).unwrap();
    link("c.csv");
    s.run(&flow(&folder, ""));
    link("a.csv");
    s.assert_rows(REFRESH, &["no_changes|0|0|0"]);
    s.run("SELECT weir.refresh('t', full_refresh => true)");
    folder.append("b.csv", "2\n");
    s.run(REFRESH);
    folder.remove("b.csv");
    s.run(REFRESH);
    s.assert_rows(IDS, &["1 2"]);
}

#[test]
fn a_grown_file_gives_its_new_rows_and_a_rewritten_one_all() {
    let (mut s, folder) = with_files(&[("small.csv", "id\n1\n"), ("large.csv", &many(100_000..130_000))]);
    s.run(&flow(&folder, ""));
    folder.append("small.csv", "2\n");
    folder.append("large.csv", "3,x\n");
    s.assert_rows(REFRESH, &["incremental|2|2|0"]);
    s.assert_rows(FILES, &["large.csv|loaded|30001", "small.csv|loaded|2"]);

    folder.write("small.csv", "id\n7\n8\n");
    folder.write("large.csv", many(100_000..130_000).replace("115000,", "999999,") + "3,x\n");
    s.assert_rows(REFRESH, &["incremental|30003|30003|0"]);
}

#[test]
fn a_rotated_log_is_followed() {
    let (mut s, folder) = with_files(&[("log", "{\"id\":1}\n")]);
    s.run(&flow(&folder, "'json', '{\"max_files_per_refresh\": 1}'"));
    folder.append("log", "{\"id\":2}\n");
    folder.rename("log", "log.1");
    folder.write("log", "{\"id\":3}\n");
    (0..3).for_each(|_| s.run(REFRESH));
    folder.rename("log", "log.1");
    land(&mut s, &folder, "log", "{\"id\":4}\n");
    s.assert_rows(IDS, &["1 2 3 4"]);
    s.assert_rows(FILES, &["log|loaded|1", "log.1|loaded|1"]);
}

#[test]
fn a_log_that_is_rotated_while_the_folder_is_listed_is_not_read_twice() {
    let (mut s, folder) = with_files(&[("log.csv", "id\n0\n")]);
    s.run(&flow(&folder, ""));
    let mut holder = s.another();
    let rotate = |to: &str, id: u32| {
        folder.append("log.csv", format!("{id}\n"));
        folder.rename("log.csv", to);
        folder.write("log.csv", format!("id\n{}\n", id + 1));
    };
    // A refresh lists the folder, and then waits here to compare.
    let hold = "BEGIN; LOCK weir_internal.files";

    // The listing has the new log, and misses the old one, which was on its way to a folder that it had passed.
    rotate("_unseen", 1);
    holder.run(hold);
    let refresh = s.start_blocked(REFRESH);
    folder.rename("_unseen", "old/1.csv");
    holder.run("COMMIT");
    assert_eq!(refresh.finish(), ["incremental|2|2|0"]);

    // The listing has the old log under the name that the new one has by the time it is read.
    folder.append("log.csv", "3\n");
    holder.run(hold);
    let refresh = s.start_blocked(REFRESH);
    rotate("old/2.csv", 4);
    holder.run("COMMIT");
    assert_eq!(refresh.finish(), ["no_changes|0|0|0"]);
    s.run(REFRESH);
    s.assert_rows(IDS, &["0 1 2 3 4 5"]);
}

#[test]
fn a_manual_refresh_waits_for_a_last_line_without_an_end() {
    let (mut s, folder) = with_files(&[]);
    folder.append("a.csv", "id\n1\n2");
    s.run(&flow(&folder, ""));
    s.assert_rows(IDS, &["1 2"]);
    folder.append("a.csv", "\n3\n");
    s.assert_rows(REFRESH, &["incremental|1|1|0"]);
    s.assert_rows(FILES, &["a.csv|loaded|3"]);
}

#[test]
fn a_line_that_goes_on_after_all_replaces_its_start() {
    let with_times = "'SELECT id, name, now(), _metadata.ingested_at, _metadata.file_name, _metadata.file_size FROM files'";
    for query in ["NULL", "'SELECT id, name FROM files'", with_times] {
        let (mut s, folder) = with_files(&[("a.csv", "id,name\n1,Ann\n2,Bo")]);
        s.run(&flow(&folder, &format!("query => {query}, options => '{{\"metadata\": true}}'")));
        folder.append("a.csv", "b\n3,Cy\n");
        folder.rename("a.csv", "b.csv");
        s.assert_rows(REFRESH, &["incremental|2|2|1"]);
        s.assert_rows("SELECT id, name FROM t ORDER BY id", &["1|Ann", "2|Bob", "3|Cy"]);
        s.assert_rows(FILES, &["b.csv|loaded|3"]);
    }
}

#[test]
fn a_line_that_a_buffer_has_cut_off_waits_and_holds_back_no_other_file() {
    let block = format!("note,id\n{},1\nx,2", "n".repeat(4096 - 14));
    let (mut s, folder) = with_files(&[]);
    folder.append("a.csv", block);
    s.run(&flow(&folder, r#"options => '{"max_files_per_refresh": 1}'"#));
    s.assert_rows(FILES, &["a.csv|partial|1"]);
    land(&mut s, &folder, "b.csv", "id\n3\n");
    s.assert_rows(IDS, &["1 3"]);
    folder.set_modified("a.csv", std::time::UNIX_EPOCH);
    s.run(REFRESH);
    s.assert_rows(IDS, &["1 2 3"]);
}

#[test]
fn a_last_line_waits_for_its_end_in_a_file_whose_writer_has_ended_them_so_far() {
    let (mut s, folder) = with_files(&[("a.csv", "id,name\n1,Ann\n")]);
    s.run(&flow(&folder, ""));
    // A time ahead of the clock counts by its distance, and so stays within a minute for longest.
    let pause = || folder.set_modified("a.csv", SystemTime::now() + Duration::from_secs(59));
    folder.append("a.csv", "2,Bob\n3,C");
    pause();
    s.assert_rows(REFRESH, &["incremental|1|1|0"]);
    s.run("SELECT weir.refresh('t', full_refresh => true)");
    s.assert_rows(FILES, &["a.csv|partial|2"]);
    folder.append("a.csv", "y\n4,Di");
    pause();
    s.assert_rows(REFRESH, &["incremental|1|1|0"]);
    assert!(s.notices().iter().any(|it| it.contains("waits for a line end")));
    let rest = || folder.set_modified("a.csv", SystemTime::now() - Duration::from_secs(61));
    rest();
    s.run(REFRESH);
    s.assert_rows("SELECT name FROM t ORDER BY id", &["Ann", "Bob", "Cy", "Di"]);

    folder.append("a.csv", "\n");
    s.run(REFRESH);
    folder.append("a.csv", format!("5,{}", "e".repeat(4094)));
    rest();
    s.run(REFRESH);
    s.assert_rows(FILES, &["a.csv|partial|4"]);
}

#[test]
fn a_refused_row_says_how_to_go_on() {
    let (mut s, folder) = with_files(&[("a.csv", "id\n1\n")]);
    s.run(&flow(&folder, ""));
    s.run("ALTER TABLE t ADD CHECK (id > 0)");
    folder.write("b.csv", "id\n2\n-3\n");
    s.error(REFRESH).assert("23514", "until an expectation");
    s.run("SELECT weir.add_expectation('t', 'positive', 'id > 0', 'quarantine')");
    land(&mut s, &folder, "c.csv", "id\n4\n");
    s.assert_rows(IDS, &["1 2 4"]);
}

#[test]
fn a_reload_is_refused_where_two_files_have_had_the_name() {
    let (mut s, folder) = with_files(&[("log.csv", "id\n1\n")]);
    s.run(&flow(&folder, r#"options => '{"metadata": true}'"#));
    folder.rename("log.csv", "old.csv");
    land(&mut s, &folder, "log.csv", "id\n2\n");
    for name in ["log.csv", "old.csv"] {
        s.error(&format!("SELECT weir.reload_file('t', '{name}')")).assert("55000", "same name");
    }
}

#[test]
fn a_reload_replaces_only_its_own_rows_whatever_is_renamed_before_the_refresh() {
    let renames: [&[_]; 3] = [
        &[("a.csv", "c.csv")],
        &[("a.csv", "c.csv"), ("b.csv", "a.csv")],
        &[("b.csv", "c.csv"), ("a.csv", "b.csv")],
    ];
    for renames in renames {
        let (mut s, folder) = with_files(&[("a.csv", "id\n1\n"), ("b.csv", "id\n2\n")]);
        s.run(&flow(&folder, r#"options => '{"metadata": true, "max_files_per_refresh": 1}'"#));
        s.run(REFRESH);
        s.run("SELECT weir.reload_file('t', 'a.csv')");
        renames.iter().for_each(|(from, to)| folder.rename(from, to));
        // Whichever file now has the name gives a row under it, and is the oldest.
        let is_taken = folder.path().join("a.csv").exists();
        folder.append("a.csv", if is_taken { "3\n" } else { "id\n3\n" });
        folder.set_modified("a.csv", std::time::UNIX_EPOCH);
        s.assert_rows(REFRESH, &["incremental|1|1|1"]);
        s.run(REFRESH);
        s.assert_rows(IDS, &["1 2 3"]);
    }
}

#[test]
fn a_reload_fails_if_another_file_has_given_rows_under_its_name_since() {
    let (mut s, folder) = with_files(&[("a.csv", "id\n1\n"), ("b.csv", "id\n2\n")]);
    s.run(&flow(&folder, r#"options => '{"metadata": true}'"#));
    s.run("SELECT weir.reload_file('t', path) FROM weir.files");
    [("a.csv", "c.csv"), ("b.csv", "a.csv"), ("c.csv", "b.csv")]
        .iter()
        .for_each(|(from, to)| folder.rename(from, to));
    s.assert_rows(REFRESH, &["incremental|1|1|1"]);
    s.assert_rows(
        "SELECT state, error ~ 'same name' FROM weir.files ORDER BY 1",
        &["failed|t", "loaded|NULL"],
    );
    s.assert_rows(REFRESH, &["no_changes|0|0|0"]);
    s.assert_rows(IDS, &["1 2"]);
    s.run("SELECT weir.refresh('t', full_refresh => true)");
    s.assert_rows(IDS, &["1 2"]);
    s.assert_rows(FILES, &["a.csv|loaded|1", "b.csv|loaded|1"]);
}

#[test]
fn a_file_that_stops_inside_a_row_is_partial_until_it_goes_on() {
    let (mut s, folder) = with_files(&[("a.csv", "id,note\n1,x\n2,\"two\nli")]);
    s.run(&flow(&folder, ""));
    s.assert_rows("SELECT state, rows, error LIKE '%middle of a row%' FROM weir.files", &["partial|1|t"]);
    folder.append("a.csv", "nes\"\n");
    s.run(REFRESH);
    s.assert_rows("SELECT id, note FROM t ORDER BY id", &["1|x", "2|two\nlines"]);
    s.assert_rows(FILES, &["a.csv|loaded|2"]);
}

/// Its last pages are damaged, after many rows that are not.
fn damaged_parquet() -> [Vec<u8>; 2] {
    use weir_testkit::parquet::{Compression, WriterProperties, file_with, leaf};
    let group = |from: i64| vec![leaf(from..from + 50_000), leaf((0..50_000).map(|_| "extra"))];
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY);
    let sound = file_with(
        properties,
        "required int64 id; required binary extra (STRING);",
        [100, 50_100, 100_100].map(group),
    );
    let (mut damaged, size) = (sound.clone(), sound.len());
    damaged[size * 3 / 5..size - 2000].fill(0xff);
    [damaged, sound]
}

#[test]
fn a_failed_file_leaves_nothing_holds_back_no_other_and_is_retried_when_it_changes() {
    let (mut s, folder) = with_files(&[("a.csv", "id\n1\n")]);
    s.run(&flow(&folder, ""));
    let [damaged, sound] = damaged_parquet();
    folder.write("b.parquet", damaged);
    folder.write("c.txt", "hello");
    folder.write("d.csv", "id\n2\n");
    s.assert_rows(REFRESH, &["incremental|1|1|0"]);
    assert_eq!(columns_of(&mut s, "t"), "id bigint, _rescued_data jsonb");
    s.assert_rows(FILES, &["a.csv|loaded|1", "b.parquet|failed|0", "c.txt|failed|0", "d.csv|loaded|1"]);
    s.assert_rows("SELECT count(*) FROM weir.files WHERE error <> ''", &["2"]);
    assert_eq!(s.notices().len(), 2);

    s.assert_rows(REFRESH, &["no_changes|0|0|0"]);
    assert_eq!(s.notices(), [""; 0]);
    folder.write("b.parquet", sound);
    folder.remove("c.txt");
    s.assert_rows(REFRESH, &["incremental|150000|150000|0"]);
    s.assert_rows(FILES, &["a.csv|loaded|1", "b.parquet|loaded|150000", "d.csv|loaded|1"]);
}

#[test]
fn a_file_that_could_not_be_opened_is_retried_as_it_is() {
    use std::os::unix::fs::PermissionsExt;
    let (mut s, folder) = with_files(&[("a.csv", "id\n1\n"), ("b.csv", "id\n2\n")]);
    let allow = |mode| {
        std::fs::set_permissions(folder.path().join("a.csv"), PermissionsExt::from_mode(mode)).unwrap()
    };
    allow(0o000);
    s.run(&flow(&folder, "options => '{\"max_files_per_refresh\": 1}'"));
    s.run(REFRESH);
    s.assert_rows(FILES, &["a.csv|failed|0", "b.csv|loaded|1"]);
    allow(0o644);
    s.assert_rows(REFRESH, &["incremental|1|1|0"]);
}

#[test]
fn limits_take_the_oldest_files_first_and_always_one() {
    for (options, first) in [(r#""max_files_per_refresh": 2"#, "3 4"), (r#""max_bytes_per_refresh": 1"#, "4")]
    {
        let (mut s, folder) = with_files(&[]);
        for id in 1..=4 {
            folder.write(&format!("{id}.csv"), format!("id\n{id}\n"));
            folder.set_modified(&format!("{id}.csv"), SystemTime::now() - Duration::from_secs(100 * id));
        }
        s.run(&flow(&folder, &format!("options => '{{{options}}}'")));
        s.assert_rows(IDS, &[first]);
        (0..4).for_each(|_| s.run(REFRESH));
        s.assert_rows(IDS, &["1 2 3 4"]);
    }
}

#[test]
fn reloading_replaces_rows_that_know_their_file_and_appends_others() {
    for (metadata, ids) in [(true, "2 5"), (false, "1 2 2 5 5")] {
        let (mut s, folder) = with_files(&[("a.csv", "id\n1\n"), ("b.csv", "id\n2\n")]);
        s.run(&flow(&folder, &format!("options => '{{\"metadata\": {metadata}}}'")));
        folder.rename("b.csv", "c.csv");
        land(&mut s, &folder, "a.csv", "id\n5\n");
        s.run(&format!("SELECT weir.reload_file('t', '{folder}/a.csv'), weir.reload_file('t', 'c.csv')"));
        s.assert_rows(FILES, &["a.csv|pending|1", "c.csv|pending|1"]);
        (0..2).for_each(|_| s.run(REFRESH));
        s.assert_rows(IDS, &[ids]);
        s.assert_rows(FILES, &["a.csv|loaded|1", "c.csv|loaded|1"]);
        s.error("SELECT weir.reload_file('t', 'd.csv')").assert("58P01", "d.csv");
    }
}

#[test]
fn a_full_refresh_writes_the_difference_and_refuses_to_lose_rows() {
    let full = |more: &str| REFRESH.replace("'t'", &format!("'t', full_refresh => true{more}"));
    let (mut s, folder) = with_files(&[("a.csv", "id\n1\n2\n"), ("b.csv", "id\n3\n")]);
    s.run(&flow(&folder, "options => '{\"metadata\": true}'"));
    s.run("DELETE FROM t WHERE id = 1");
    folder.write("c.csv", "id,name\n4,x\n");
    s.assert_rows(&full(""), &["full|4|2|0"]);
    s.assert_rows(REFRESH, &["no_changes|0|0|0"]);

    folder.remove("b.csv");
    s.error(&full("")).assert("55000", "b.csv");
    s.assert_rows(&full(", allow_data_loss => true"), &["full|3|0|1"]);
    folder.write("a.csv", "id\n7\n");
    s.error(&full("")).assert("55000", "a.csv");
    s.run(REFRESH);
    s.error(&full("")).assert("55000", "a.csv");
    s.run(&full(", allow_data_loss => true"));
    s.assert_rows(IDS, &["4 7"]);
    s.assert_rows(&full(""), &["full|2|0|0"]);
}
