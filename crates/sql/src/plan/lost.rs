//! Keeps the values of columns that the source has dropped, across a load that replaces all rows. Each new row gets
//! them from one earlier row with the same key, or else with the same values in the other columns.

use alluvion_core::Column;

use super::sides::SideTable;
use super::{Planner, Side, Statement, drop_table, list, work};
use crate::CommitProtocol;

impl Planner<'_> {
    /// The statements that save the values before the table changes, and those that restore them after the new rows.
    pub(super) fn carry_lost_values(&self) -> Option<(Vec<Statement>, Vec<Statement>)> {
        let replaces = self.load.mode.replaces_all() || (self.load.matches_whole_rows() && self.load.sweep);
        let is_cleared = |name: &&String| self.load.cleared_columns.contains(&(0, (*name).clone()));
        let lost = self.load.lost_columns.iter().filter(|name| !is_cleared(name));
        let lost: Vec<String> = lost.map(|name| self.dialect.quote(name)).collect();
        // Where DDL commits, making a temporary table would commit the load halfway.
        if !replaces || lost.is_empty() || self.protocol == CommitProtocol::Staged {
            return None;
        }
        let (stored, mut common) = (self.stored_columns(0)?, self.catalog().root().key_columns());
        let by_key = || (!common.is_empty()).then(|| self.side(Side::Destination, 0).encode(&common));
        let address = self.row_address().map(|name| format!("t.{name}")).or_else(by_key)?;
        if common.is_empty() {
            common = self.field_columns(0);
        }
        common.retain(|column| stored.contains_key(&column.name.to_lowercase()));
        if common.is_empty() {
            return None;
        }

        let (target, kept) = (self.target(0), self.scratch("lost"));
        let is_retyped =
            |column: &Column| stored.get(&column.name.to_lowercase()).is_some_and(|old| !old.has_type_of(column));
        let ranked = |columns: String, side: SideTable<'_>| {
            let (values, is_live) = (side.encode_across_types(&common, is_retyped), side.is_live());
            format!(
                "SELECT {columns}, {values} AS alluvion_values, row_number() OVER (PARTITION BY {values}) AS alluvion_nth, \
                 count(*) OVER (PARTITION BY {values}) AS alluvion_copies FROM {target} AS t WHERE {is_live}"
            )
        };
        let earlier = ranked(list(lost.iter().map(|name| format!("t.{name}"))), self.root_as_stored());
        let new = ranked(format!("{address} AS address"), self.side(Side::Destination, 0));
        // If some of several equal rows are gone, it is unknown which, so none of them gets the values.
        let fill = target.update(
            "t",
            &list(lost.iter().map(|name| format!("{name} = k.{name}"))),
            Some(&format!("({new}) AS r JOIN {kept} AS k USING (alluvion_values, alluvion_nth)")),
            &format!("{address} = r.address AND r.alluvion_copies >= k.alluvion_copies"),
        );
        Some((vec![self.select_into(&kept, &earlier)], vec![work(fill), drop_table(&kept)]))
    }
}
