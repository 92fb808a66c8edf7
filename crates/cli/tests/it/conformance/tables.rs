//! Reads the destination's tables into the model's terms, and checks their system columns on the way.

use std::collections::{BTreeMap, HashMap};

use alluvion_core::{JobStamp, Mode, StoredColumn, SystemColumns, Type};

use super::model::{Address, Row};
use super::script::{Case, ITEMS, PARTS, ROOT};
use super::versions::{FROM, TO, VERSION, check_ranges};
use super::warehouse::Warehouse;

/// The columns of a row that are not null, as text. Times with a zone are microseconds.
pub type Cells = BTreeMap<String, String>;

pub fn cells_of(columns: &[StoredColumn], row: Vec<Option<String>>) -> Cells {
    let cell = |(column, text): (&StoredColumn, Option<String>)| {
        let canonical = match (column.ty, text?) {
            (Some(Type::Double | Type::BigInt), text) => text.strip_suffix(".0").unwrap_or(&text).to_owned(),
            (Some(Type::Timestamp), text) if text.contains('.') => {
                text.trim_end_matches('0').trim_end_matches('.').replace(' ', "T")
            }
            (Some(Type::Timestamp), text) => text.replace(' ', "T"),
            (_, text) => text,
        };
        Some((column.name.clone(), canonical))
    };
    columns.iter().zip(row).filter_map(cell).collect()
}

pub struct Tables {
    case: Case,
    /// Every id that a row has had, which it must keep.
    ids: HashMap<Address, String>,
}

impl Tables {
    pub fn new(case: Case) -> Self {
        Self { case, ids: HashMap::new() }
    }

    /// `runs` gives, for each run so far, the number of the job that it worked on.
    pub fn rows<W: Warehouse>(&mut self, warehouse: &W, runs: &[(JobStamp, usize)]) -> Vec<(Address, Row)> {
        let stored = [ROOT, ITEMS, PARTS].map(|table| (table, warehouse.table(table)));
        let is_nested = stored[1].1.is_some();
        let (mut rows, mut paths) = (Vec::new(), HashMap::new());
        for (table, stored) in stored {
            let Some((columns, stored)) = stored else { continue };
            self.check_system_columns(table, &columns, is_nested);
            for cells in stored {
                let respell = |(name, value): (String, String)| {
                    (name.replace("_celigo_", "_sync_").replace("_sdc_v", "_sync_v"), value)
                };
                let mut cells: Cells = cells.into_iter().map(respell).collect();
                let address = (table.to_owned(), self.take_path(table, &mut cells, &paths));
                // A file from before the table had children has no ids. A child of such a row would be an orphan.
                let has_ids = columns.iter().any(|column| ["_sync_id", "_celigo_id"].contains(&column.name.as_str()));
                if has_ids && (W::MERGES || table != ROOT || cells.contains_key("_sync_id")) {
                    let id = take(&mut cells, "_sync_id");
                    let first_id = self.ids.entry(address.clone()).or_insert_with(|| id.clone());
                    // A replace without a key gives new ids, and so does its repeat.
                    if self.case.has_one_row_per_key() || self.case.mode == Mode::Append {
                        assert_eq!(*first_id, id, "the id of {address:?} has changed");
                    }
                    let twin = paths.insert((table, id_in_version(id, &cells)), address.1.clone());
                    assert_eq!(twin, None, "{address:?} shares its id");
                }
                rows.push((address, self.row(cells, runs)));
            }
        }
        if self.case.mode == Mode::History {
            check_ranges(&rows, self.case.has_flag());
            for (name, time) in rows.iter_mut().flat_map(|(_, row)| &mut row.values) {
                if [FROM, TO].contains(&name.as_str()) {
                    let started_then =
                        runs.iter().find(|(run, _)| run.started_at.as_microsecond().to_string() == *time);
                    *time = started_then.expect("no job has started at a version's time").1.to_string();
                }
            }
        }
        rows
    }

    fn check_system_columns(&self, table: &str, columns: &[StoredColumn], is_nested: bool) {
        let spelling = self.case.system_columns;
        let is_full_set = matches!(spelling, SystemColumns::Sync | SystemColumns::Celigo);
        let mut expected = match spelling {
            SystemColumns::Sync | SystemColumns::Celigo => vec![
                ("_sync_deleted", Type::Boolean),
                ("_sync_extracted_at", Type::TimestampTz),
                ("_sync_loaded_at", Type::TimestampTz),
                ("_sync_job_id", Type::Text),
            ],
            SystemColumns::Sdc => {
                ["_sdc_extracted_at", "_sdc_batched_at", "_sdc_deleted_at"].map(|name| (name, Type::Timestamp)).into()
            }
            SystemColumns::None => Vec::new(),
        };
        let conditional = [
            ("_sync_id", Type::Text, is_nested || (is_full_set && !self.case.has_key)),
            ("_sync_index", Type::Integer, table != ROOT),
            ("orders__sync_id", Type::Text, table != ROOT),
            ("items__sync_index", Type::Integer, table == PARTS),
            ("items__sync_id", Type::Text, table == PARTS && self.case.items_have_key),
        ];
        expected.extend(conditional.into_iter().filter(|(.., is_due)| *is_due).map(|(name, ty, _)| (name, ty)));
        let of_history = match spelling {
            SystemColumns::Sdc => ["_sdc_version", "_sdc_valid_from", "_sdc_valid_to"],
            _ => [VERSION, FROM, TO],
        };
        let of_history = of_history.into_iter().zip([Type::BigInt, Type::TimestampTz, Type::TimestampTz]);
        expected.extend(of_history.filter(|_| self.case.mode == Mode::History));
        let prefix = if spelling == SystemColumns::Celigo { "_celigo_" } else { "_sync_" };
        let expected: BTreeMap<_, _> =
            expected.into_iter().map(|(name, ty)| (name.replace("_sync_", prefix), Some(ty))).collect();
        let is_system = |name: &str| ["_sync_", "_celigo_", "_sdc_"].iter().any(|mark| name.contains(mark));
        let actual = columns.iter().filter(|column| is_system(&column.name));
        let actual: BTreeMap<_, _> = actual.map(|column| (column.name.clone(), column.ty)).collect();
        assert_eq!(actual, expected, "the system columns of {table}");
    }

    /// Follows a row's links up to its root. `paths` has the rows above it, by table and id.
    fn take_path(&self, table: &str, cells: &mut Cells, paths: &HashMap<(&str, String), String>) -> String {
        if table == ROOT {
            return cells[self.case.root_label()].clone();
        }
        let path_of = |table, id| paths.get(&(table, id)).map_or("(orphan)", String::as_str);
        let root = path_of(ROOT, id_in_version(take(cells, "orders__sync_id"), cells));
        let parent = match table {
            PARTS if self.case.items_have_key => {
                let item = path_of(ITEMS, id_in_version(take(cells, "items__sync_id"), cells));
                assert!(item.starts_with(&format!("{root}/")), "a part links to root {root} and to item {item}");
                item.to_owned()
            }
            PARTS => format!("{root}/{}", cells["items__sync_index"]),
            _ => root.to_owned(),
        };
        format!("{parent}/{}", cells[self.case.child_key(table).unwrap_or("_sync_index")])
    }

    fn row(&self, mut values: Cells, runs: &[(JobStamp, usize)]) -> Row {
        let (is_flagged, job) = match self.case.system_columns {
            SystemColumns::Sync | SystemColumns::Celigo => {
                let id = take(&mut values, "_sync_job_id");
                let (run, job) = runs.iter().find(|(run, _)| run.id == id).expect("a row names an unknown job");
                let [extracted_at, loaded_at] = ["_sync_extracted_at", "_sync_loaded_at"]
                    .map(|name| take(&mut values, name).parse::<i64>().unwrap());
                assert_eq!(extracted_at, run.started_at.as_microsecond(), "a row is extracted when its job starts");
                assert!(loaded_at >= extracted_at, "a row was loaded before its job started");
                (take(&mut values, "_sync_deleted").parse().unwrap(), Some(*job))
            }
            SystemColumns::Sdc => {
                take(&mut values, "_sdc_extracted_at");
                take(&mut values, "_sdc_batched_at");
                (values.remove("_sdc_deleted_at").is_some(), None)
            }
            SystemColumns::None => (false, None),
        };
        Row { values, is_flagged, job }
    }
}

/// In a history, an id is unique only within a version.
fn id_in_version(id: String, cells: &Cells) -> String {
    cells.get(VERSION).map_or_else(|| id.clone(), |version| format!("{id} {version}"))
}

fn take(cells: &mut Cells, column: &str) -> String {
    cells.remove(column).unwrap_or_else(|| panic!("{column} is null in {cells:?}"))
}
