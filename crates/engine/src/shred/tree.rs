//! The tree of field paths met in a block. Objects become columns of the table that they are in, each array starts
//! a child table, and a field that takes several forms keeps them all.

use alluvion_core::{Declared, Form, Nested, Profile, Result, Scalar, Strings, Type};
use foldhash::{HashMap, HashSet};

use super::column::ColumnBuilder;
use super::expected::Expected;
use super::rules::{FieldRule, Rules, child_key, config_names};
use super::texts::Texts;
use super::{Field, Halt, Problem, ShreddedTable, Walk};
use crate::value;
use crate::value::ids;

pub type NodeId = usize;
pub const ROOT: NodeId = 0;

#[derive(Default)]
pub struct Node<'r> {
    pub name: String,
    pub config_path: String,
    pub rule: FieldRule<'r>,
    table: usize,
    path: Vec<String>,
    column: Option<usize>,
    element: Option<NodeId>,
    members: HashMap<String, NodeId>,
    /// Records mostly repeat their order of keys. So a node remembers its first member and its next sibling, which
    /// saves hash lookups.
    first_member: Option<NodeId>,
    next_member: Option<NodeId>,
    /// The serial number of the last object that had this member, to detect a repeated key.
    last_object: u64,
}

#[derive(Default)]
struct TableBuilder {
    parent: Option<usize>,
    path: Vec<String>,
    config_path: String,
    listed: bool,
    rows: u32,
    rows_before_record: u32,
    parent_rows: Vec<u32>,
    indexes: Vec<u32>,
    /// The config path and the column of each key field.
    key: Vec<(String, Option<usize>)>,
    keys: Texts,
    filled_columns: usize,
}

/// A walker's place among the members of one object.
pub struct Members {
    object: NodeId,
    serial: u64,
    previous: Option<NodeId>,
}

pub struct Tree<'r> {
    pub rules: &'r Rules<'r>,
    pub nodes: Vec<Node<'r>>,
    tables: Vec<TableBuilder>,
    columns: Vec<ColumnBuilder>,
    objects_met: u64,
    watched: Vec<(Option<Form>, String)>,
    /// The first thing wrong with the current record. The walk continues after it, to reach the key.
    pub problem: Option<Problem>,
    /// Fields of the config that have no node, because they lie in a value that stays JSON.
    pub fields_met_in_json: HashSet<String>,
    pub strings: Strings,
}

impl<'r> Tree<'r> {
    pub fn new(rules: &'r Rules<'r>, declared: Option<&'r Declared>) -> Self {
        let key = rules.table.row_key().into_iter().map(|field| (field, None)).collect();
        let mut tree = Self {
            rules,
            nodes: Vec::new(),
            tables: vec![TableBuilder { key, ..TableBuilder::default() }],
            columns: Vec::new(),
            objects_met: 0,
            watched: vec![(None, String::new()); rules.watched.len()],
            problem: None,
            fields_met_in_json: HashSet::default(),
            strings: Strings::Plain,
        };
        let rule = FieldRule { source_says: declared, ..rules.field("", rules.table.nested) };
        tree.add_node(Node { rule, ..Node::default() });
        tree.list_members(ROOT);
        tree
    }

    /// Makes the columns exist that the source declares for an object.
    fn list_members(&mut self, object: NodeId) {
        let Some(Declared::Object { members, .. }) = self.nodes[object].rule.source_says else { return };
        for name in members.keys() {
            let member = self.add_member(object, name, name);
            self.list_declared(member);
        }
    }

    /// Creates the columns that the source declares for a node. Those of an array's table wait for its first element.
    fn list_declared(&mut self, node: NodeId) {
        let rule = self.nodes[node].rule;
        match rule.source_says {
            None => {}
            Some(Declared::Scalar(column) | Declared::Preferred(column)) => self.list_column(node, Some(column.ty)),
            Some(Declared::Any) if rule.nested == Nested::Json => self.list_column(node, None),
            Some(Declared::Any) => {}
            Some(nested) if self.keeps_whole(node, matches!(nested, Declared::Array(_))) => {
                self.list_column(node, Some(Type::Json))
            }
            Some(_) => self.list_members(node),
        }
    }

    fn add_node(&mut self, mut node: Node<'r>) -> NodeId {
        node.rule.key_part = self.tables[node.table].key.iter().position(|(field, _)| *field == node.config_path);
        node.rule.watch = node.rule.watch.filter(|_| node.table == 0);
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    /// Adds the top-level fields of a source that lists them.
    pub fn add_header(&mut self, header: &[&str]) -> Vec<NodeId> {
        let names = config_names(self.rules, header);
        header.iter().zip(&names).map(|(name, known)| self.add_member(ROOT, name, known)).collect()
    }

    /// The node of an object's member, which the config knows as `config_name`.
    pub fn add_member(&mut self, object: NodeId, name: &str, config_name: &str) -> NodeId {
        let outer = &self.nodes[object];
        if let Some(&known) = outer.members.get(name).filter(|_| outer.rule.source_says.is_some()) {
            return known;
        }
        let config_path =
            if object == ROOT { config_name.to_owned() } else { format!("{}.{config_name}", outer.config_path) };
        let path: Vec<String> = outer.path.iter().cloned().chain([name.to_owned()]).collect();
        let declared = match outer.rule.source_says {
            Some(Declared::Object { members, .. }) => members.get(name),
            _ => None,
        };
        let root_path = (outer.table == 0).then_some(path.as_slice());
        let rule =
            self.rules.field(&config_path, outer.rule.nested).expecting(self.rules, &config_path, root_path, declared);
        let node = Node { name: name.to_owned(), config_path, rule, table: outer.table, path, ..Node::default() };
        let member = self.add_node(node);
        self.nodes[object].members.insert(name.to_owned(), member);
        member
    }

    /// Notes a field of the config that may have no node, because it lies in a value that stays JSON.
    pub fn meet(&mut self, path: &str) {
        if !self.fields_met_in_json.contains(path) {
            self.fields_met_in_json.insert(path.to_owned());
        }
    }

    pub fn begin_object(&mut self, object: NodeId) -> Members {
        self.objects_met += 1;
        Members { object, serial: self.objects_met, previous: None }
    }

    /// The node of the object's next member; none if its value is to be skipped.
    #[inline]
    pub fn next_member(&mut self, members: &mut Members, name: &str) -> Option<NodeId> {
        let expected = match members.previous {
            Some(previous) => self.nodes[previous].next_member,
            None => self.nodes[members.object].first_member,
        };
        let member = match expected {
            Some(expected) if self.nodes[expected].name == name => expected,
            _ => self.unexpected_member(members, name),
        };
        members.previous = Some(member);
        let node = &mut self.nodes[member];
        if node.rule.skipped {
            return None;
        }
        if std::mem::replace(&mut node.last_object, members.serial) == members.serial {
            self.note_repeated(member);
            return None;
        }
        Some(member)
    }

    fn unexpected_member(&mut self, members: &Members, name: &str) -> NodeId {
        let known = self.nodes[members.object].members.get(name).copied();
        let member = known.unwrap_or_else(|| self.add_member(members.object, name, name));
        match members.previous {
            Some(previous) => self.nodes[previous].next_member = Some(member),
            None => self.nodes[members.object].first_member = Some(member),
        }
        member
    }

    pub fn note(&mut self, problem: Problem) {
        self.problem.get_or_insert(problem);
    }

    fn note_repeated(&mut self, node: NodeId) {
        self.note(Problem::new(format!("the field `{}` is there twice", self.nodes[node].config_path)));
    }

    #[inline]
    pub fn check_depth(&self, depth: usize) -> Walk {
        let max_depth = self.rules.table.limits.max_depth;
        if depth <= max_depth {
            return Ok(());
        }
        let problem = Problem::new(format!("the record is nested more than {max_depth} levels deep"));
        Err(Halt::Limit(problem.hint("raise `max_depth`")).into())
    }

    /// Whether an object or array in this field stays JSON. If not, the walker goes into it.
    pub fn keeps_whole(&self, node: NodeId, is_array: bool) -> bool {
        let rule = &self.nodes[node].rule;
        let stays = match rule.nested {
            Nested::Normalize => rule.declared.is_some_and(|ty| !is_array || ty.is_array()),
            Nested::Flatten => is_array || rule.declared.is_some(),
            Nested::Json => is_array || !rule.is_spread,
        };
        rule.loaded && (stays || rule.always_json || rule.expects_json())
    }

    /// Notes that a field holds an object or array that the walker goes into.
    pub fn container(&mut self, node: NodeId) {
        self.watch(node, Scalar::new(Form::Typed(Type::Json), "{}"));
    }

    /// Gives the field its place in the order of columns, though it has no value.
    pub fn null(&mut self, node: NodeId) {
        if self.nodes[node].rule.loaded {
            self.column_of(node);
        }
    }

    /// Makes the field's column exist, with the type that the source declares for it, if any.
    pub fn list_column(&mut self, node: NodeId, ty: Option<Type>) {
        let rule = self.nodes[node].rule;
        if rule.loaded {
            let column = self.column(node);
            column.field.listed = true;
            let ty = ty.map(|ty| if rule.is_masked_to_text && ty != Type::Json { Type::Text } else { ty });
            column.field.profile =
                rule.expected.map(Expected::ty).or(ty).filter(|_| rule.declared.is_none()).map(Profile::of);
        }
    }

    /// The index of the field's column among those of its table, if it has one.
    pub fn place_of(&self, node: NodeId) -> Option<usize> {
        let Node { table, column, .. } = self.nodes[node];
        Some(self.columns[..column?].iter().filter(|column| column.table == table).count())
    }

    pub fn list_table(&mut self, element: NodeId) {
        self.tables[self.nodes[element].table].listed = true;
    }

    pub fn column(&mut self, node: NodeId) -> &mut ColumnBuilder {
        let column = self.column_of(node);
        &mut self.columns[column]
    }

    #[inline]
    fn column_of(&mut self, node: NodeId) -> usize {
        self.nodes[node].column.unwrap_or_else(|| self.add_column(node))
    }

    fn add_column(&mut self, node: NodeId) -> usize {
        let node = &mut self.nodes[node];
        let key_part = node.rule.key_part;
        // `{"a.b": 1}` and `{"a": {"b": 1}}` both match the key `a.b`, so they share one column.
        let column = key_part
            .map_or(self.columns.len(), |part| *self.tables[node.table].key[part].1.get_or_insert(self.columns.len()));
        if column == self.columns.len() {
            let field =
                Field { path: node.path.clone(), config_path: node.config_path.clone(), key_part, ..Field::default() };
            let mut builder = ColumnBuilder::new(field, node.table);
            if let Some(expected) = node.rule.expected {
                builder.expect(expected, self.rules.any_number.as_ref());
            }
            self.columns.push(builder);
        }
        *node.column.insert(column)
    }

    #[inline]
    pub fn scalar(&mut self, node: NodeId, scalar: Scalar<'_>) -> Walk {
        let rule = &self.nodes[node].rule;
        let Some(ty) = rule.declared else {
            return match rule.expected {
                Some(expected) => self.expected_scalar(node, scalar, expected),
                None => self.store(node, scalar),
            };
        };
        if scalar.form == Form::Marker && ty != Type::Text && rule.key_part.is_none() {
            return self.store(node, scalar);
        }
        let (mut text, converted) =
            (if ty == Type::Text { scalar.as_written() } else { scalar.text }, &mut String::new());
        if !value::fits(text, ty) {
            if !value::to_declared_number(text, ty, rule.rounds, converted) {
                let (field, value) = (&self.nodes[node].config_path, self.rules.show(scalar.as_written()));
                let problem = Problem::new(format!("`{field}` is declared as {ty}, which cannot hold {value}"));
                self.note(problem.hint(match value::to_declared_number(text, ty, true, converted) {
                    true => "fix the value or the type, or set `round: true` (--round)",
                    false => "fix the value or the type",
                }));
                return Ok(());
            }
            text = converted;
        }
        let declared = Scalar::new(Form::Typed(ty), text);
        if ty != Type::Uuid {
            return self.store(node, declared);
        }
        // A UUID reaches the destination as text, so it needs the canonical spelling that every destination accepts.
        let mut canonical = String::new();
        let form = value::write_key(declared, &mut canonical);
        self.store(node, Scalar::new(form, &canonical))
    }

    #[inline]
    fn expected_scalar(&mut self, node: NodeId, scalar: Scalar<'_>, expected: Expected<'_>) -> Walk {
        let ty = expected.ty();
        match value::conform(scalar, ty) {
            Some(_) if expected.takes_any_number() => {
                return self.store(node, Scalar::new(Form::Typed(ty), scalar.text));
            }
            Some(conformed) => return self.store(node, conformed),
            None if !expected.is_declared => return self.store(node, scalar),
            None if scalar.text.is_empty() => self.column(node).field.blanks += 1,
            None if matches!(self.nodes[node].rule.source_says, Some(Declared::Preferred(_))) => {
                return self.store(node, Scalar::new(Form::Typed(Type::Text), scalar.as_written()));
            }
            None => {
                let (field, value) = (&self.nodes[node].config_path, self.rules.show(scalar.text));
                let kind = if ty.is_number() { "number".to_owned() } else { ty.to_string() };
                let problem = Problem::new(format!("the source declares `{field}` as {kind}, but it holds {value}"));
                self.note(problem.hint(format!("keep such values with `columns: {{{field}: {{type: text}}}}`")));
            }
        }
        Ok(())
    }

    #[inline]
    fn store(&mut self, node: NodeId, scalar: Scalar<'_>) -> Walk {
        self.watch(node, scalar);
        let Node { rule: FieldRule { loaded, key_part, .. }, table, .. } = self.nodes[node];
        if !loaded {
            return Ok(());
        }
        let (row, column) = (self.tables[table].rows - 1, self.column_of(node));
        let column = &mut self.columns[column];
        let was_empty = column.is_empty();
        match key_part {
            None => column.push(row, scalar),
            Some(_) if column.text_at(row).is_none() => column.push_key(row, scalar),
            Some(_) => self.note_repeated(node),
        }
        if was_empty { self.count_filled_column(table) } else { Ok(()) }
    }

    fn count_filled_column(&mut self, table: usize) -> Walk {
        self.tables[table].filled_columns += 1;
        if self.tables[table].filled_columns <= self.rules.max_columns {
            return Ok(());
        }
        let of_table = self.columns.iter().filter(|column| column.table == table);
        Err(Halt::Fatal(self.rules.too_many_columns(of_table.map(|column| column.field.config_path.as_str()))).into())
    }

    #[inline]
    fn watch(&mut self, node: NodeId, scalar: Scalar<'_>) {
        if let Some(at) = self.nodes[node].rule.watch {
            self.set_watched(at, Some(scalar));
        }
    }

    pub fn set_watched(&mut self, at: usize, value: Option<Scalar<'_>>) {
        let (form, text) = &mut self.watched[at];
        *form = value.map(|scalar| scalar.form);
        value.map_or("", |scalar| scalar.text).clone_into(text);
    }

    pub fn watched(&self, at: usize) -> Option<Scalar<'_>> {
        let (form, text) = &self.watched[at];
        form.map(|form| Scalar::new(form, text))
    }

    /// The node of the elements of the array in this field.
    pub fn element_of(&mut self, array: NodeId) -> NodeId {
        if let Some(element) = self.nodes[array].element {
            return element;
        }
        let Node { table, rule, ref path, ref config_path, .. } = self.nodes[array];
        let key = child_key(self.rules.table, path, config_path).iter();
        self.tables.push(TableBuilder {
            parent: Some(table),
            path: path.clone(),
            config_path: config_path.clone(),
            key: key.map(|field| (format!("{config_path}.{field}"), None)).collect(),
            ..TableBuilder::default()
        });
        let declared =
            if let Some(Declared::Array(element)) = rule.source_says { Some(element.as_ref()) } else { None };
        let rule =
            FieldRule { holds_json: false, expected: None, ..rule }.expecting(self.rules, config_path, None, declared);
        let node = Node { config_path: config_path.clone(), rule, table: self.tables.len() - 1, ..Node::default() };
        let element = self.add_node(node);
        self.list_declared(element);
        *self.nodes[array].element.insert(element)
    }

    #[inline]
    pub fn begin_element(&mut self, element: NodeId, index: u32) {
        let table = self.nodes[element].table;
        let parent_row = self.tables[self.tables[table].parent.unwrap_or(0)].rows - 1;
        let table = &mut self.tables[table];
        table.rows += 1;
        table.parent_rows.push(parent_row);
        table.indexes.push(index);
    }

    #[inline]
    pub fn end_element(&mut self, element: NodeId) {
        let table = self.nodes[element].table;
        if !self.tables[table].key.is_empty() {
            let mut encoded = String::new();
            if let Err(field) = self.read_key(table, |part| ids::encode_part(part, &mut encoded)) {
                self.note(Problem::new(format!("the key field `{field}` is null or missing in an element")));
            }
            self.tables[table].keys.push(&encoded);
        }
    }

    pub fn end_array(&mut self, element: NodeId, length: u32) {
        let table = &self.tables[self.nodes[element].table];
        if table.key.is_empty() {
            return;
        }
        let mut keys = HashSet::default();
        if !(table.rows - length..table.rows).all(|row| keys.insert(table.keys.get(row as usize))) {
            let problem = Problem::new(format!("two elements of `{}` have the same key", table.config_path));
            self.problem.get_or_insert(problem);
        }
    }

    /// Calls `part` with each key value of the table's current row. The error names a key field that has no value.
    pub fn read_key(&self, table: usize, mut part: impl FnMut(&str)) -> Result<(), String> {
        let table = &self.tables[table];
        for (field, column) in &table.key {
            part(column.and_then(|column| self.columns[column].text_at(table.rows - 1)).ok_or_else(|| field.clone())?);
        }
        Ok(())
    }

    pub fn top_level_fields(&self) -> impl Iterator<Item = &str> {
        self.nodes.iter().filter(|node| node.table == 0 && node.path.len() == 1).map(|node| node.name.as_str())
    }

    /// Starts a root row, and gives its number.
    pub fn begin_record(&mut self) -> u32 {
        self.tables.iter_mut().for_each(|table| table.rows_before_record = table.rows);
        self.watched.iter_mut().for_each(|(form, _)| *form = None);
        self.tables[0].rows += 1;
        self.tables[0].rows_before_record
    }

    /// Takes the current record out of every table and column that it touched.
    pub fn roll_back(&mut self) {
        for table in &mut self.tables {
            table.rows = table.rows_before_record;
            table.parent_rows.truncate(table.rows as usize);
            table.indexes.truncate(table.rows as usize);
            table.keys.truncate(table.rows as usize);
        }
        for column in self.columns.iter_mut().filter(|column| !column.is_empty()) {
            let table = &mut self.tables[column.table];
            column.truncate(table.rows);
            table.filled_columns -= usize::from(column.is_empty());
        }
    }

    pub fn finish(self) -> Result<Vec<ShreddedTable>> {
        let finish_table = |table: TableBuilder| {
            Ok(ShreddedTable {
                parent: table.parent,
                path: table.path,
                config_path: table.config_path,
                listed: table.listed,
                rows: table.rows as usize,
                parent_rows: table.parent_rows.into(),
                indexes: table.indexes.into(),
                keys: table.keys.into_array()?,
                columns: Vec::new(),
            })
        };
        let mut tables = self.tables.into_iter().map(finish_table).collect::<Result<Vec<_>>>()?;
        for column in self.columns {
            let table = &mut tables[column.table];
            table.columns.push(column.finish(table.rows)?);
        }
        Ok(tables)
    }
}
