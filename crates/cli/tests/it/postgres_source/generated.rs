//! Generated columns, which only Postgres 18 has in its log, and then only the stored ones.

use crate::sample::some;
use alluvion_testing::postgres::{Server, Version};

use super::Pair;

const LOG: &str = "--extract log";
const CHANGES: &str =
    "insert into t (id, n) values (3, 3); update t set n = n + 10 where id > 1; delete from t where id = 1";

fn on(version: Version, kind: &str, more: &str) -> Pair {
    let table =
        format!("create table t (id int not null, n int not null, twice int generated always as (2 * n) {kind})");
    Pair::on(Server::shared_of(version), &format!("{table}; {more}; insert into t values (1, 1), (2, 2)"))
}

#[test]
fn they_are_loaded_and_the_applications_writes_never_fail() {
    let identities = [
        "alter table t add primary key (id)",
        "alter table t add primary key (id), replica identity full",
        "alter table t replica identity full",
        "alter table t add primary key (twice)",
    ];
    for (version, kind) in
        some([(Version::System, "stored"), (Version::V18, "stored"), (Version::V18, "virtual")], 1, 2)
    {
        for identity in identities.iter().filter(|identity| kind == "stored" || !identity.contains("twice")) {
            let pair = on(version, kind, identity);
            pair.sync(LOG);
            let run = pair.after(CHANGES, LOG);
            pair.agree("id, n, twice", "t");
            let is_unsafe = kind == "virtual" && identity.contains("full");
            let lacks_key = version == Version::System && identity.contains("twice");
            assert_eq!(run.stdout.contains("loaded in full"), is_unsafe || lacks_key, "{kind}, {identity}: {run:?}");
            assert_eq!(pair.published().is_empty(), is_unsafe || lacks_key);
        }
    }
}

#[test]
fn a_table_whose_writes_have_begun_to_fail_leaves_the_publication() {
    let pair = on(Version::V18, "virtual", "alter table t add primary key (id)");
    pair.sync(LOG);
    pair.after("alter table t replica identity full", LOG).says("generated column twice");
    pair.after(CHANGES, LOG);
    pair.agree("id, n, twice", "t");
}

#[test]
fn one_that_runs_a_users_function_is_looked_up() {
    let pair = Pair::new(
        "create function triple(int) returns int language sql immutable as 'select 3 * $1';
         create table t (id int primary key, n int, more int generated always as (triple(n)) stored);
         insert into t values (1, 1), (2, 2)",
    );
    pair.sync(LOG);
    assert!(!pair.after(CHANGES, LOG).stdout.contains("warning"));
    pair.agree("id, n, more", "t");
}
