//! An XA transaction's rows are logged when it is prepared, and count only from its commit. They are held back until then.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use alluvion_source_kit::Pace;

use super::reader::{Item, Xa};
use crate::catalog::Name;

/// The tables of each prepared transaction, by its id, for a later job that sees only the commit. Stored in the
/// destination, so its format must stay readable.
pub type Prepared = BTreeMap<String, BTreeSet<Name>>;

#[derive(Default)]
struct Transaction {
    /// None if the transaction was too large to hold.
    items: Option<Vec<Item>>,
    bytes: usize,
    tables: BTreeSet<Name>,
    /// Its statements may have changed other tables too.
    has_statements: bool,
}

#[derive(Default)]
pub struct Held {
    open: Option<Transaction>,
    prepared: HashMap<String, Transaction>,
}

pub enum Released {
    One(Item),
    Items(Vec<Item>),
    /// A transaction was committed whose rows are not available. Holds the tables that it changed, or None if unknown.
    Unknown(Option<BTreeSet<Name>>),
}

impl Held {
    /// Holds back an XA transaction's items, and returns the items that take effect now.
    pub fn pass(&mut self, item: Item, prepared: &mut Prepared) -> Released {
        match item {
            Item::Xa(Xa::Start) => self.open = Some(Transaction { items: Some(Vec::new()), ..Default::default() }),
            Item::Xa(Xa::Prepare(xid)) => {
                if let Some(transaction) = self.open.take() {
                    prepared.extend(transaction.known_tables().map(|tables| (xid.clone(), tables)));
                    self.prepared.insert(xid, transaction);
                }
            }
            Item::Xa(Xa::Commit(xid)) => {
                let tables = prepared.remove(&xid);
                return match self.open.take().or_else(|| self.prepared.remove(&xid)) {
                    Some(Transaction { items: Some(items), .. }) => Released::Items(items),
                    Some(transaction) => Released::Unknown(transaction.known_tables()),
                    None => Released::Unknown(tables),
                };
            }
            Item::Xa(Xa::Rollback(xid)) => {
                prepared.remove(&xid);
                self.prepared.remove(&xid);
            }
            Item::Nothing => {}
            item => match &mut self.open {
                Some(open) => open.hold(item, self.prepared.values().map(|other| other.bytes).sum()),
                None => return Released::One(item),
            },
        }
        Released::One(Item::Nothing)
    }

    /// An XA transaction that ends neither prepared nor committed was rolled back.
    pub fn end_transaction(&mut self) {
        self.open = None;
    }
}

impl Transaction {
    fn known_tables(&self) -> Option<BTreeSet<Name>> {
        (!self.has_statements).then(|| self.tables.clone())
    }

    fn hold(&mut self, item: Item, other_bytes: usize) {
        let bytes = match &item {
            Item::Table(table) => {
                self.tables.insert(table.name.clone());
                table.layout.as_deref().map_or(0, size_of_val)
            }
            Item::Rows(rows) => rows.body.len(),
            Item::Statement(statement) => {
                self.has_statements |= !statement.sql.starts_with("SAVEPOINT");
                statement.sql.len()
            }
            _ => 0,
        };
        let Some(items) = &mut self.items else { return };
        self.bytes += bytes + size_of::<Item>();
        items.push(item);
        if self.bytes + other_bytes > Pace::MOST_BUFFERED {
            (self.items, self.bytes) = (None, 0);
        }
    }
}
