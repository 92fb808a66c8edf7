//! What a run tells while it reads. It runs in process, where that can be seen.

use std::path::Path;

use alluvion_core::{Access, ByteSize, Node, Settings, Stop, Tables};
use alluvion_engine::{Phase, RunOptions, SyncSpec};
use alluvion_testing::web::Response;
use serde_json::json;

use super::{Api, two_from};
use crate::support::WAREHOUSE;

#[test]
fn the_count_of_rows_grows_with_each_page() {
    let api = Api::new(6, |request, records| Response::ok(json!(two_from(records, request.number("after")))));
    let (stop, node) = (Stop::default(), Node::from_json(&json!({"type": "http", "base_url": api.server.url})));
    let table = json!({"path": "/t", "paginate": {"type": "cursor", "last_record": "id", "param": "after"}});
    let settings = Settings::new(&Node::from_json(&table)).unwrap();
    let spec = alluvion::SourceSpec::read(&node, Path::new("")).unwrap();
    let tables = Tables::Listed(vec![("t".to_owned(), settings.clone())]);
    let mut source = spec.config.open(&spec.options, &tables, &stop).unwrap();
    let table = settings.resolve(source.select("t", &settings).unwrap().unwrap()).unwrap();
    let access = alluvion_duckdb::Settings { access: Access::Write, memory: ByteSize::mib(128), stop };
    let mut destination = alluvion_duckdb::open(&api.folder.path(WAREHOUSE), &access).unwrap();
    let (sync, mut counts) = (SyncSpec { name: None, tables: vec![table] }, Vec::new());
    alluvion_engine::run(&sync, source.as_ref(), destination.as_mut(), &RunOptions::default(), &mut |progress| {
        counts.extend((progress.phase == Phase::Reading && progress.rows > 0).then_some(progress.rows));
    })
    .unwrap();
    counts.dedup();
    assert_eq!(counts, [2, 4, 6]);
}
