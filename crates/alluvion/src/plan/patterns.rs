//! Chooses among a source's tables by the patterns and names under `tables`.

use alluvion_core::{Error, Listing, OpenSource, Result, Settings, SourceTable, suggest};

use super::choice::{is_meant, no_tables, suits_log};
use crate::Input;
use crate::config::{TableRule, layered};

/// The source's tables that the rules take, in its order, and then the named ones that it does not list.
pub fn choose(source: &mut dyn OpenSource, input: &Input) -> Result<Vec<(String, Settings)>> {
    let (patterns, names): (Vec<&TableRule>, Vec<&TableRule>) = input.rules.iter().partition(|rule| rule.is_pattern());
    let blame = |error| input.rules.iter().take(1).fold(error, |error, rule| rule.node.blame(error));
    if source.listing(&input.defaults)? == Listing::AsTheyCome {
        let error = Error::config("the source does not list its tables, so none can be matched or left out");
        return Err(blame(error.hint("name the tables to load")));
    }
    let offered = source.discover().map_err(|error| input.source.node.blame_if_config(error))?;
    // If all rules are exclusions, start from all tables.
    let takes_all = !input.rules.iter().any(TableRule::takes);
    let matching =
        |table: &SourceTable| patterns.iter().copied().filter(|rule| matches(rule, table)).collect::<Vec<_>>();
    let is_matched = |table: &SourceTable| matching(table).last().map_or(takes_all, |rule| rule.takes());
    let named: Vec<Vec<&SourceTable>> = names.iter().map(|rule| tables_named(rule, &offered, is_matched)).collect();

    let mut chosen = Vec::new();
    for table in &offered {
        let of_patterns = layered(&input.defaults, matching(table));
        let own = names.iter().zip(&named).filter(|(_, tables)| tables.contains(&table)).map(|(rule, _)| *rule);
        let mut own: Vec<&TableRule> = own.collect();
        // The name with its schema is the more exact one.
        own.sort_by_key(|rule| rule.name == table.name);
        if own.last().map_or_else(
            || is_matched(table) && suits_log(table, &of_patterns),
            |rule| rule.takes() && !rule.defines_table(),
        ) {
            chosen.push((table.name.clone(), layered(&of_patterns, own).sharing(&of_patterns)?));
        }
    }
    for (rule, tables) in names.iter().zip(&named) {
        if rule.defines_table() || (rule.takes() && tables.is_empty()) {
            let settings = layered(&input.defaults, input.patterns_for(&rule.name).chain([*rule]));
            chosen.push((rule.name.clone(), settings.sharing(&input.defaults)?));
        }
    }
    if chosen.is_empty() && !input.is_files()? {
        let known: Vec<&String> = offered.iter().map(|table| &table.name).collect();
        let pattern = patterns.first().map_or("", |rule| &rule.name);
        let none_matches =
            || blame(suggest(Error::config("`tables` chooses none of the source's tables"), pattern, &known));
        return Err(if offered.is_empty() { input.source.node.blame(no_tables(source)) } else { none_matches() });
    }
    Ok(chosen)
}

/// The rules that apply to no table now. That may be a typing error.
pub fn unmatched<'r>(rules: &'r [TableRule], offered: &[SourceTable]) -> Vec<&'r TableRule> {
    let is_unmatched = |rule: &&TableRule| match rule.is_pattern() {
        true => !offered.iter().any(|table| matches(rule, table)),
        false => !rule.takes() && tables_named(rule, offered, |_| true).is_empty(),
    };
    rules.iter().filter(is_unmatched).collect()
}

/// Exclusions ignore case, since leaving a table out is the safer mistake.
fn matches(rule: &TableRule, table: &SourceTable) -> bool {
    is_meant(&rule.name, table) || (!rule.takes() && is_meant(&rule.name.to_lowercase(), &in_lower_case(table)))
}

/// A name without its schema may fit several tables. It then takes those that a pattern takes too.
fn tables_named<'t>(
    rule: &TableRule,
    offered: &'t [SourceTable],
    is_matched: impl Fn(&SourceTable) -> bool,
) -> Vec<&'t SourceTable> {
    let is_named = |name: &str, table: &SourceTable| is_meant(&glob::Pattern::escape(name), table);
    let mut tables: Vec<&SourceTable> = offered.iter().filter(|table| is_named(&rule.name, table)).collect();
    if tables.is_empty() || !rule.takes() {
        tables = offered.iter().filter(|table| is_named(&rule.name.to_lowercase(), &in_lower_case(table))).collect();
    }
    if tables.len() > 1 && rule.takes() {
        tables.retain(|table| is_matched(table));
    }
    tables
}

fn in_lower_case(table: &SourceTable) -> SourceTable {
    let (name, schema) = (table.name.to_lowercase(), table.schema.as_deref().map(str::to_lowercase));
    SourceTable { name, schema, increments: table.increments, ..SourceTable::default() }
}
