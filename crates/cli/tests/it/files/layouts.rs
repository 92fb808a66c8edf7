//! Which files are data.

use serde_json::json;

use super::parquet::{file, ids};
use super::zip;
use crate::support::Folder;

#[test]
fn part_files_are_one_table_and_their_folders_its_columns() {
    let folder = Folder::new();
    folder.write("lake/sales/year=2025/land=PT/part-00000-1f2e-c000.snappy.parquet", file(ids(&[1]), &[]));
    folder.write("lake/sales/year=2025/land=C%C3%B4te/data_0.csv", "id\n2\n");
    folder.write(
        "lake/sales/year=2026/land=__HIVE_DEFAULT_PARTITION__/000000_0",
        "{\"id\": 3}\n{\"id\": 4, \"year\": 2027}",
    );
    folder.write("lake/sales/year=2026/returns.csv", "id\n5\n").write("lake/users/part-1.csv", "id\n6\n");
    folder.sync("lake", "").exits(0);
    let sales = json!([[1, 2025, "PT"], [2, 2025, "Côte"], [3, 2026, null], [4, 2027, null]]);
    assert_eq!(
        [folder.table("sales"), folder.table("returns"), folder.table("users")],
        [sales, json!([[5, 2026]]), json!([[6]])]
    );
    folder
        .sync("lake/sales", "--schema s --table sales --key id,year --mask land=hidden --where 'year = 2025'")
        .exits(0);
    assert_eq!(folder.table("s.sales"), json!([[1, 2025, "hidden"], [2, 2025, "hidden"]]));
}

#[test]
fn a_lakes_table_is_refused_by_name() {
    for (log, format) in [("_delta_log/00000.json", "a Delta table"), ("metadata/v1.metadata.json", "an Iceberg table")]
    {
        let folder = Folder::new();
        folder
            .write(&format!("lake/t/{log}"), "{}")
            .write("lake/t/data/a.parquet", file(ids(&[1]), &[]))
            .write("lake/u.csv", "n\n1\n");
        for source in ["lake", "lake/t", "lake/t/data", "lake/t/data/*.parquet"] {
            folder.sync(source, "").exits(1).says(&format!("lake/t is {format}"));
        }
        let tables = "select table_name from information_schema.tables where table_schema = 'main'";
        assert_eq!(folder.rows(tables), json!([["u"]]));
        folder.sync("lake/t/data/a.parquet", "").exits(0);
    }
}

#[test]
fn a_zip_archive_is_read_like_a_folder() {
    let folder = Folder::new();
    let parquet = file(ids(&[3]), &[]);
    let archive = zip(&[
        ("a/t.csv", b"id\n1\n"),
        ("b/t.jsonl", b"{\"id\":2}"),
        ("u.parquet", &parquet),
        ("__MACOSX/._t.csv", b"\0"),
    ]);
    folder.load("in/all.zip", &archive, "").exits(0);
    assert_eq!([folder.table("t"), folder.table("u")], [json!([[1], [2]]), json!([[3]])]);
    folder.sync("in/all.zip", "--path 'a/*.csv' --table v --add-columns 'file={file}'").exits(0);
    assert_eq!(folder.table("v"), json!([[1, "in/all.zip/a/t.csv"]]));

    let drop = "--table w --extract incremental";
    folder.sync("in/*.zip", drop).exits(0);
    folder
        .write("in/all.zip", zip(&[("a/t.csv", b"id\n4\n1\n"), ("u.parquet", &parquet)]))
        .sync("in/*.zip", drop)
        .exits(0)
        .says("in/all.zip/b/t.jsonl: is no longer in its archive");
    assert_eq!(folder.table("w"), json!([[1], [3], [4]]));
    folder.load("in/all.zip", &archive[..archive.len() / 2], "").exits(1).says("not a zip archive");
}

#[test]
fn a_message_that_files_share_is_printed_once() {
    let folder = Folder::new();
    for name in ["a, first", "b", "c"] {
        folder.write(&format!("in/{name}.csv"), "Report\n\nname,n\nx,5\nTotal,5\n");
    }
    for (source, said) in [("in/*.csv", "(the first of 3 files): left out 3 rows"), ("in", "(also in main.b, main.c)")]
    {
        let run = folder.sync(source, "").exits(0).says(said);
        assert_eq!(run.stdout.matches("warning").count(), 2, "{run:?}");
    }
}

#[test]
fn a_zip_archives_files_are_told_apart_in_any_encoding() {
    let (folder, mut archive) = (Folder::new(), zip(&[("~1.csv", b"id\n1\n"), ("~2.csv", b"id\n2\n")]));
    for at in (0..archive.len() - 6).filter(|at| archive[at + 2..].starts_with(b".csv")).collect::<Vec<_>>() {
        archive[at + 1] += 0x60;
    }
    folder.load("all.zip", &archive, "--path '*' --table t --add-columns 'file={file}'").exits(0);
    assert_eq!(folder.table("t"), json!([[1, "all.zip/~%91.csv"], [2, "all.zip/~%92.csv"]]));
    folder
        .load("two.zip", zip(&[("t.csv", b"id\n1\n"), ("t.csv", b"id\n2\n")]), "")
        .exits(1)
        .says("two files named t.csv");
}
