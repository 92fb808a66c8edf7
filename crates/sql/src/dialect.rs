//! The SQL that differs from one database to another.

use alluvion_core::{Capabilities, Column, TableName, Type, quote_name, quote_text};

/// A table that a statement can name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Relation {
    Stored(TableName),
    /// Private to the connection.
    Temporary(String),
}

/// The order in which a commit's statements run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CommitProtocol {
    /// DDL is transactional, so all work is one transaction.
    Transactional,
    /// DDL commits by itself. So it runs first, rows wait in temporary tables that last until they are replaced, and
    /// the transaction has only DML.
    Staged,
}

pub trait Dialect {
    fn capabilities(&self) -> Capabilities;

    /// Whether a connection keeps all other processes out, readers too.
    fn is_exclusive(&self) -> bool {
        false
    }

    fn commit_protocol(&self) -> CommitProtocol {
        CommitProtocol::Transactional
    }

    /// The start of the statement that makes a temporary table. Its columns or `AS` follow.
    fn create_temporary(&self, table: &str) -> String {
        format!("CREATE TEMPORARY TABLE {table}")
    }

    /// An UPDATE. The assignments and the condition refer to the table by its alias, and may use `from`: one table or a
    /// join.
    fn update(&self, (table, alias): (&str, &str), assignments: &str, from: Option<&str>, condition: &str) -> String {
        let from = from.map(|tables| format!(" FROM {tables}")).unwrap_or_default();
        format!("UPDATE {table} AS {alias} SET {assignments}{from} WHERE {condition}")
    }

    /// A DELETE. The condition refers to the table by its alias, and may use other tables in subqueries.
    fn delete(&self, (table, alias): (&str, &str), condition: &str) -> String {
        format!("DELETE FROM {table} AS {alias} WHERE {condition}")
    }

    /// A value as the database's own text.
    fn as_text(&self, value: &str) -> String {
        format!("CAST({value} AS VARCHAR)")
    }

    fn literal(&self, text: &str) -> String {
        quote_text(text)
    }

    fn is_not_true(&self, flag: &str) -> String {
        format!("{flag} IS NOT TRUE")
    }

    fn quote(&self, name: &str) -> String {
        quote_name(name)
    }

    fn schema(&self, schema: &str) -> String {
        self.quote(schema)
    }

    fn relation(&self, relation: &Relation) -> String;

    /// How a statement that changes a table names it.
    fn edited(&self, relation: &Relation) -> String {
        self.relation(relation)
    }

    /// The dialect of the statements on the schema `_alluvion`, if another engine runs those.
    fn of_state(&self) -> Option<&dyn Dialect> {
        None
    }

    fn table(&self, name: &TableName) -> String {
        self.relation(&Relation::Stored(name.clone()))
    }

    fn type_name(&self, ty: Type) -> String;

    /// `schema` is that of the column's table, and of the types that are created for it.
    fn column_type(&self, column: &Column, _schema: &str) -> String {
        self.type_name(column.ty())
    }

    /// What follows the type where a column of ids is defined.
    fn id_storage(&self) -> &'static str {
        ""
    }

    /// What follows the type of a column that cannot be compressed.
    fn random_storage(&self) -> &'static str {
        ""
    }

    /// A statement that gives a new table of `_alluvion` the grants of another, where the schema does not.
    fn copy_grants(&self, _from: &str, _to: &str) -> Option<String> {
        None
    }

    /// Whether tables get their primary keys as constraints, and so an index on them.
    fn declares_keys(&self) -> bool {
        false
    }

    /// Set if emptying a table and putting back the rows that stay is cheaper than deleting most of it. The number is
    /// the fewest rows at which that pays.
    fn empties_to_sweep(&self) -> Option<u64> {
        None
    }

    /// The statement that tells the query planner what a freshly filled table holds, if it needs one.
    fn analyze(&self, _table: &str) -> Option<String> {
        None
    }

    /// The statement that turns off, or back on, the vacuums that a table's growth triggers.
    fn defer_vacuum(&self, _table: &str, _defers: bool) -> Option<String> {
        None
    }

    /// The statements that take a table's primary key away, and the NOT NULL that it has given these columns.
    fn drop_key(&self, table: &str, constraint: &str, columns: &[String]) -> Vec<String> {
        let nullable: String = columns.iter().map(|column| format!(", ALTER COLUMN {column} DROP NOT NULL")).collect();
        vec![format!("ALTER TABLE {table} DROP CONSTRAINT {constraint}{nullable}")]
    }

    fn grant(&self, schema: &str, tables: &[String], role: &str) -> Vec<String> {
        let grantee = if role == "public" { "PUBLIC".to_owned() } else { self.quote(role) };
        vec![
            format!("GRANT USAGE ON SCHEMA {schema} TO {grantee}"),
            format!("GRANT SELECT ON {} TO {grantee}", tables.join(", ")),
        ]
    }

    /// The statements that give a column the type `ty` and the values of `converted`, which may refer only to that
    /// column. `has_array` says that the old or the new type is an array.
    fn retype(&self, table: &str, column: &str, ty: &str, converted: &str, _has_array: bool) -> Vec<String> {
        vec![format!("ALTER TABLE {table} ALTER COLUMN {column} TYPE {ty} USING {converted}")]
    }

    /// The value's canonical text, exactly as the engine spells it.
    fn canonical_text(&self, value: &str, ty: Type) -> String;

    /// False if [`Self::canonical_text`] may drop digits of a float.
    fn spells_every_float(&self) -> bool {
        true
    }

    /// A text that two floats of this type share only if they are equal. Adding 0 makes -0 into 0.
    fn float_identity(&self, value: &str, ty: Type) -> String {
        self.as_text(&format!("{value} + CAST(0 AS {})", self.type_name(ty)))
    }

    /// A text that is the same for two JSON values that differ only in white space.
    fn json_identity(&self, value: &str) -> String {
        self.canonical_text(value, Type::Json)
    }

    /// The value of this type that a canonical text stands for; null if there is none.
    fn parse_text(&self, text: &str, ty: Type) -> String;

    /// A text with plain letters in place of accented ones.
    fn without_accents(&self, text: &str) -> String {
        let [accented, plain] = [
            "ÀÁÂÃÄÅÇÈÉÊËÌÍÎÏÑÒÓÔÕÖÙÚÛÜÝàáâãäåçèéêëìíîïñòóôõöùúûüýÿ",
            "AAAAAACEEEEIIIINOOOOOUUUUYaaaaaaceeeeiiiinooooouuuuyy",
        ];
        format!("translate({text}, '{accented}', '{plain}')")
    }

    /// A text's length in bytes of UTF-8, as text.
    fn byte_length(&self, text: &str) -> String;

    /// The SHA-256 of a text, in lower-case hexadecimal.
    fn sha256(&self, text: &str) -> String;

    /// One text that two rows share only if all their texts and nulls are equal, if the database has a cheap way to it.
    /// Each text comes with its column's type.
    fn joined_texts(&self, _texts: &[(String, Type)]) -> Option<String> {
        None
    }

    /// What stands for the first group in the replacement of a regular expression.
    fn first_group(&self) -> String {
        self.literal("\\1")
    }

    /// A column's value as [`Self::hash`] takes it.
    fn hashable(&self, value: &str, _ty: Type) -> String {
        value.to_owned()
    }

    /// A quick hash of some values, as a whole number of 64 bits.
    fn hash(&self, values: &[String]) -> String {
        format!("hash({})", values.join(", "))
    }

    /// A text that differs in every row.
    fn random_text(&self) -> String;

    /// A timestamp with zone as microseconds since 1970.
    fn epoch_micros(&self, timestamp: &str) -> String;
}
