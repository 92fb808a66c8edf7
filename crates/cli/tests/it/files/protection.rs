//! A load deletes rows only on a sign that it has read the whole of the same source.

use serde_json::json;

use crate::support::{Folder, WAREHOUSE};

#[test]
fn another_file_of_the_same_name_does_not_wipe_a_table() {
    for flags in ["", "--key id", "--key id --extract incremental"] {
        let folder = Folder::new();
        folder.load("crm/people.csv", "id,name\n1,Ann\n2,Bo\n", flags).exits(0);
        folder.load("billing/people.csv", "id,name\n2,Cy\n", flags).exits(1).says("crm/people.csv").says("--table");
        folder.sync("billing", flags).exits(1).says("would delete or overwrite");
        assert_eq!(folder.table("people"), json!([[1, "Ann"], [2, "Bo"]]));
        folder.sync("crm", flags).exits(0);
        folder.sync("billing/people.csv", &format!("{flags} --table people")).exits(0);
    }
}

#[test]
fn a_folder_that_has_moved_with_its_files_goes_on() {
    let folder = Folder::new();
    let sync = |within: &str| {
        let mut command = folder.command(&format!("sync t.csv ../{WAREHOUSE}"));
        assert!(command.current_dir(folder.path(within)).output().unwrap().status.success());
    };
    folder.write("old/t.csv", "id\n1\n");
    sync("old");
    std::fs::rename(folder.path("old"), folder.path("new")).unwrap();
    folder.write("new/t.csv", "id\n2\n");
    sync("new");
    assert_eq!(folder.table("t"), json!([[2]]));
}

#[test]
fn standard_input_deletes_rows_only_if_it_is_said_to_be_whole() {
    for (flags, whole) in [("--key id", "--extract full"), ("", "--mode replace")] {
        let (folder, sync) = (Folder::new(), format!("sync - {WAREHOUSE} --table t {flags}"));
        folder.pipe("id\n1\n2\n3\n", &sync).exits(0);
        folder
            .pipe("id\n1\n2\n", &sync)
            .exits(1)
            .says("standard input cannot show that it is whole")
            .says("--extract full");
        assert_eq!(folder.table("t"), json!([[1], [2], [3]]));
        folder.pipe("id\n1\n2\n", &format!("{sync} {whole}")).exits(0);
        assert_eq!(folder.table("t"), json!([[1], [2]]));
    }
}

#[test]
fn one_of_a_tables_files_does_not_wipe_the_rows_of_another() {
    let folder = Folder::new();
    folder.write("all/crm/t.csv", "id\n1\n").write("all/billing/t.csv", "id\n2\n").sync("all", "").exits(0);
    folder.sync("all/billing/t.csv", "").exits(1).says("all/crm/t.csv").says("--table");
    folder.sync("all", "--pattern crm").exits(0);
    folder.write("all/u.csv", "id\n3\n").sync("all", "--pattern u.csv").exits(0);
    assert_eq!([folder.table("t"), folder.table("u")], [json!([[1]]), json!([[3]])]);
}

#[test]
fn a_table_of_a_folder_takes_a_new_name() {
    let folder = Folder::new();
    folder.write("in/t.csv", "id\n1\n");
    for name in ["x", "y"] {
        let project =
            format!("syncs: {{s: {{source: in, destination: {WAREHOUSE}, tables: {{t: {{name: {name}}}}}}}}}");
        folder.write("alluvion.yml", project).ok("run");
        assert_eq!(folder.table(name), json!([[1]]));
    }
}
