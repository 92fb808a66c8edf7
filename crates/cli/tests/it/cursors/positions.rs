//! Stored bookmarks.

use serde_json::json;

use super::{Pair, Source, row};

const APPEND: &str = "--table t --cursor at --mode append";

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
