//! Stored bookmarks: those of format 1, and those that cannot be read.

use serde_json::json;

use super::{Pair, Source, row};

const APPEND: &str = "--table t --cursor at --mode append";

#[test]
fn a_bookmark_of_format_1_goes_on() {
    for source in Source::with_sql().into_iter().chain([Source::mongodb()]) {
        let pair = Pair::of(source).into_postgres();
        pair.source.insert([1, 2].map(row));
        let released = "/tmp/w/alluvion-d0ad4ae";
        let url = crate::pair::Origin::url(&pair.source);
        assert!(
            std::process::Command::new(released)
                .args(["sync", &url, &pair.destination()])
                .args(APPEND.split(' '))
                .status()
                .unwrap()
                .success()
        );
        pair.edit_position(|position| {
            std::fs::write(format!("/tmp/w/cursors-pos-{}", &url[..5]), position.to_string()).unwrap()
        });
        pair.source.insert([(3, super::time(2)), row(4)]);
        assert_eq!([pair.read(APPEND), pair.read(APPEND)], [2, 0]);
        pair.has_once("t", 4);
    }
}

#[test]
fn a_bookmark_that_cannot_be_read_stops_its_table() {
    for source in Source::with_sql().into_iter().take(2).chain([Source::mongodb()]) {
        let pair = Pair::of(source).into_postgres();
        pair.source.insert([row(1)]);
        pair.sync(APPEND);
        pair.edit_position(|position| position["bookmark"]["high"] = json!(7));
        pair.run("sync", APPEND).exits(1).says("cannot be read");
        pair.has_once("t", 1);
    }
}
