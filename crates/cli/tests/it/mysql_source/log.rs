//! What is special to the binary log.

use crate::sample::one_of;
use alluvion_testing::mysql::{FLAVORS, Flavor, Server};
use serde_json::json;

use super::{LOG, Pair, TWO_ROWS, both, either, on};

#[test]
fn a_change_of_key_deletes_the_old_one() {
    for pair in either(TWO_ROWS) {
        pair.sync(LOG);
        pair.change("begin; update t set id = 0 where id = 1; update t set id = 1 where id = 2; update t set id = 9 where id = 0; commit", LOG).exits(0);
        assert_eq!(pair.rows("select id, s from t where not _sync_deleted order by 1"), json!([[1, "b"], [9, "a"]]));
    }
}

/// When each row of `u` was loaded, which a new copy would change.
fn loads_of_u(pair: &Pair) -> serde_json::Value {
    pair.rows("select _sync_job_id from u")
}

#[test]
fn a_session_that_logs_too_little_has_just_its_table_copied_again() {
    let changes = [
        ("set binlog_format = STATEMENT; update t set n = n + 5", "UPDATE as a statement"),
        ("set binlog_row_image = MINIMAL; update t set n = n + 5", "binlog_row_image"),
    ];
    for pair in either(&format!("{TWO_ROWS}; create table u (id int primary key); insert into u values (1)")) {
        pair.sync(LOG);
        let loads = loads_of_u(&pair);
        for (change, cause) in changes {
            pair.change(change, LOG).exits(0).says(cause);
            pair.assert_same(&["t: id, n, s"]);
        }
        assert_eq!((pair.read(LOG), loads_of_u(&pair)), (0, loads));
    }
}

#[test]
fn a_logged_statement_reaches_tables_through_triggers_whether_or_not_the_user_sees_them() {
    let setup = format!(
        "{TWO_ROWS}; create table u (id int primary key); create trigger x after insert on u for each row update t set n = n + 1"
    );
    // On MariaDB, such a statement has the tables of every database copied.
    for server in one_of(FLAVORS).into_iter().map(|flavor| Server::start(flavor, &[])) {
        let pair = on(&server, &setup);
        let insert = |id: u8| pair.source.sql(&format!("set binlog_format = STATEMENT; insert into u values ({id})"));
        let rights = format!("select on {}.*", pair.source.name);
        pair.sync(LOG);
        insert(1);
        pair.sync(LOG);
        pair.assert_same(&["t: id, n", "u: id"]);
        insert(2);
        pair.sync_as_reader(&rights, "").exits(0);
        pair.assert_same(&["t: id, n", "u: id"]);
        insert(3);
        pair.change("drop trigger x", LOG).exits(0);
        pair.assert_same(&["t: id, n", "u: id"]);
    }
}

#[test]
fn partial_json_leads_to_a_copy_and_a_compressed_transaction_is_read() {
    let pair = on(
        Server::shared(Flavor::MySql),
        "create table t (id int primary key, j json); insert into t values (1, json_object('a', 1, 'pad', repeat('x', 999)))",
    );
    pair.sync(LOG);
    pair.follow_change("set binlog_transaction_compression = on; insert into t select 2, j from t", LOG);
    pair.change("set binlog_row_value_options = PARTIAL_JSON; update t set j = json_set(j, '$.a', 2)", LOG)
        .exits(0)
        .says("PARTIAL_JSON");
    assert_eq!(pair.rows("select j->>'a' from t"), json!([["2"], ["2"]]));
}

#[test]
fn an_xa_transaction_counts_from_its_commit() {
    // Another test's run that met only the commit would copy its tables.
    for server in one_of(FLAVORS).into_iter().map(|flavor| Server::start(flavor, &[])) {
        let pair = on(&server, &format!("{TWO_ROWS}; create table u (id int primary key); insert into u values (1)"));
        pair.sync(LOG);
        let loads = loads_of_u(&pair);
        let begin = "xa start 'x'; update t set n = n + 1; xa end 'x'";
        for end in ["xa prepare 'x'; xa rollback 'x'", "xa prepare 'x'; xa commit 'x'", "xa commit 'x' one phase"] {
            pair.follow_change(&format!("{begin}; {end}"), LOG);
            pair.assert_same(&["t: id, n"]);
        }
        let mut session = pair.source.session();
        session.sql(&format!("{begin}; xa prepare 'x'"));
        pair.sync(LOG);
        pair.assert_same(&["t: id, n"]);
        session.sql("xa commit 'x'");
        pair.sync(LOG).says("XA");
        pair.assert_same(&["t: id, n"]);
        assert_eq!(loads_of_u(&pair), loads);
    }
}

#[test]
fn rows_that_the_log_rolls_back_never_arrive() {
    let pair = on(
        Server::shared(Flavor::MariaDb),
        &format!("{TWO_ROWS}; create table m (id int primary key) engine = MyISAM"),
    );
    pair.sync(LOG);
    let change = "begin; update t set n = 9; savepoint s; insert into t values (3, 3, 'c'); insert into m values (1); rollback to s; commit";
    pair.change(change, LOG).exits(0);
    pair.assert_same(&["t: id, n", "m: id"]);
    assert_eq!(pair.rows("select count(*) from t"), json!([[2]]));
}

#[test]
fn generated_columns_follow_their_rows_with_and_without_a_key() {
    let columns =
        "n int, twice int as (n * 2) virtual, word varchar(20) as (concat('n', n)) stored, late int as (n + 1) virtual";
    let setup = format!(
        "create table t (id int primary key, {columns}, index (late)); create table k (id int, {columns});
         alter table t comment '' /*!80013 , add index ((n + 5)) */; insert into t (id, n) values (1, 1), (2, 2); insert into k (id, n) select id, n from t"
    );
    for pair in either(&setup) {
        pair.sync(LOG);
        let change = |table| {
            format!(
                "insert into {table} (id, n) values (3, 3); update {table} set n = 7 where id = 1; update {table} set id = 4 where id = 3; delete from {table} where id = 2"
            )
        };
        pair.follow_change(&format!("{}; {}", change("t"), change("k")), LOG);
        pair.assert_same(&["t: id, n, twice, word, late", "k: id, n, twice, word, late"]);
    }
}

#[test]
fn a_table_without_a_key_is_a_replica_with_its_equal_rows() {
    for pair in
        both("create table t (n int, s text); insert into t values (1, 'a'), (1, 'a'), (1, 'a'), (2, null), (2, null)")
    {
        pair.sync(LOG);
        pair.follow_change("delete from t where n = 1 limit 1; update t set s = 'b' where n = 2 limit 1; insert into t values (2, 'b')", LOG);
        pair.assert_same(&["t: n, s"]);
    }
}

#[test]
fn appended_changes_are_decoded_with_the_columns_of_their_time() {
    for pair in either("create table t (a int, b varchar(5))") {
        let flags = "--extract log --mode append";
        pair.sync(flags);
        pair.change("insert into t values (1, 'x'); alter table t add c int first, drop a; insert into t values (2, 'y'); delete from t where b = 'x'", flags).exits(0);
        assert_eq!(
            pair.rows("select a, b, c, _sync_deleted from t order by 2, 4"),
            json!([[1, "x", null, false], [null, "x", null, true], [null, "y", 2, false]])
        );
    }
}

#[test]
fn a_key_at_midnight_stays_itself_when_its_column_becomes_text() {
    for pair in either("create table t (id datetime primary key, n int); insert into t values ('2020-01-02', 1)") {
        pair.sync(LOG);
        for change in ["insert into t values (0, 1)", "update t set n = 2"] {
            pair.change(change, LOG).exits(0);
        }
        assert_eq!(pair.rows("select count(*), sum(n) from t"), json!([[2, 4]]));
    }
}

#[test]
fn a_label_that_mysqls_catalog_cannot_spell_is_looked_up_or_leads_to_a_copy() {
    let [pair, _] =
        both("create table t (id int, e enum('👍', '👎'), primary key (id, e)); insert into t values (1, '👍')");
    pair.sync(LOG);
    pair.change("insert into t values (3, '👎')", LOG).exits(0);
    pair.run("verify", "").exits(0);
    pair.change("delete from t where id > 1", LOG).exits(0).says("another character");
    pair.assert_same(&["t: id, e"]);
}

#[test]
fn a_statement_in_another_character_set_is_not_missed() {
    for pair in either("create table `café` (id int primary key); insert into `café` values (1), (2)") {
        pair.sync(LOG);
        let in_latin1 =
            "set names latin1; set @s = _latin1 X'7472756e636174652060636166e960'; prepare s from @s; execute s";
        pair.change(in_latin1, LOG).exits(0);
        assert_eq!(pair.rows("select count(*) from café where not _sync_deleted"), json!([[0]]));
    }
}

#[test]
fn a_followed_log_merges_no_rows_once_its_key_is_dropped_and_a_signal_ends_the_wait_for_a_lock() {
    for pair in either("create table t (id int not null, n int, unique key u (id)); insert into t values (1, 1)") {
        let follower = pair.follow(LOG);
        pair.wait_for("select n from t", &json!([[1]]));
        pair.source.sql("drop index u on t; insert into t values (1, 2)");
        pair.wait_for("select status from _alluvion.jobs", &json!([["failed"]]));
        assert_eq!(pair.rows("select n from t"), json!([[1]]));
        drop(follower);

        let mut locker = pair.source.session();
        locker.sql("lock tables t write");
        let waiter = pair.follow("--extract log --schema other");
        let waiting =
            "select 1 from information_schema.processlist where db = database() and state like 'Waiting for table%'";
        crate::pair::wait_until("the run waits", || !pair.source.sql(waiting).is_empty());
        waiter.terminate().says("stopped by a signal");
    }
}

#[test]
fn a_change_has_the_time_of_its_commit_and_not_of_its_statement() {
    for pair in both(TWO_ROWS) {
        let flags = format!("{LOG} --mode history");
        pair.sync(&flags);
        pair.follow_change(
            "begin; update t set n = 5 where id = 1; do sleep(1.1); update t set n = 5 where id = 2; commit",
            &flags,
        );
        assert_eq!(pair.rows("select count(*), count(distinct _sync_valid_from) from t where n = 5"), json!([[2, 1]]));
    }
}
