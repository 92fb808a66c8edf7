//! Walks typed rows. A top-level column that no rule has to look into passes through whole.

use alluvion_core::{Change, Context, Form, Result, Scalar, Type};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, StructArray, UInt32Array};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field};

use super::Walk;
use super::json::{self, separate, write_string};
use super::mask::Cell;
use super::masked::MaskedColumns;
use super::record::Shredder;
use super::tree::{NodeId, Tree};
use crate::value::Leaf;

/// A column, with Arrow's many kinds of list reduced to one. A map is a list of key and value.
pub enum Column {
    Leaf(Leaf),
    /// JSON that its database has already validated, and that is kept exactly as written.
    Verbatim(Leaf),
    Struct(Option<NullBuffer>, Vec<(String, Column)>),
    List(Option<NullBuffer>, OffsetBuffer<i64>, Box<Column>),
}

/// A column tied to its place in the tree.
enum Bound<'c> {
    Scalar(NodeId, &'c Leaf),
    /// Text that is a JSON document, and whether it is kept whole instead of unpacked.
    Document(NodeId, &'c Leaf, bool),
    /// A value that is written out as JSON.
    Whole(NodeId, &'c Column),
    Struct(NodeId, &'c Option<NullBuffer>, Vec<Bound<'c>>),
    List {
        array: NodeId,
        element: NodeId,
        column: &'c Column,
        inner: Box<Bound<'c>>,
    },
    Skipped,
}

pub fn shred(batch: &RecordBatch, first_number: u64, shredder: &mut Shredder<'_>) -> Result<()> {
    let tree = &mut shredder.tree;
    let header: Vec<&str> = batch.schema_ref().fields().iter().map(|field| field.name().as_str()).collect();
    let nodes = tree.add_header(&header);
    let mut columns = Vec::new();
    for ((field, array), &node) in batch.schema_ref().fields().iter().zip(batch.columns()).zip(&nodes) {
        if !tree.nodes[node].rule.skipped {
            columns.push((node, Column::new(field, array).within(|| format!("field `{}`", field.name()))?));
        }
    }
    let mut rows = Rows::bind(&columns, tree);
    for row in 0..batch.num_rows() {
        rows.record(row, first_number + row as u64, shredder)?;
    }
    rows.finish(&mut shredder.tree)
}

/// Columns on their way into the tree, row by row.
pub struct Rows<'c> {
    named: Vec<(String, &'c Column)>,
    /// The columns that must be walked value by value, each with its index.
    walked: Vec<(usize, Bound<'c>)>,
    masked: MaskedColumns,
    passed: Vec<(NodeId, (ArrayRef, Type))>,
    kept: Vec<u32>,
    text: String,
}

impl<'c> Rows<'c> {
    pub fn bind(columns: &'c [(NodeId, Column)], tree: &mut Tree<'_>) -> Self {
        let (mut walked, mut passed) = (Vec::new(), Vec::new());
        let masked = MaskedColumns::new(&columns.iter().map(|(node, _)| *node).collect::<Vec<_>>(), tree);
        for (at, (node, column)) in columns.iter().enumerate() {
            let (bound, rule) = (bind(column, *node, tree), tree.nodes[*node].rule);
            let is_plain = rule.loaded
                && rule.declared.is_none()
                && rule.watch.is_none()
                && rule.key_part.is_none()
                && !masked.changes(at);
            let is_as_expected =
                |ty: &Type| rule.expected.is_none_or(|expected| expected.ty() == *ty && !expected.takes_any_number());
            match bound {
                Bound::Scalar(_, leaf)
                    if is_plain && let Some(whole) = leaf.whole().zip(leaf.ty.filter(is_as_expected)) =>
                {
                    passed.push((*node, whole))
                }
                _ => walked.push((at, bound)),
            }
        }
        let named = columns.iter().map(|(node, column)| (tree.nodes[*node].name.clone(), column)).collect();
        Self { named, walked, masked, passed, kept: Vec::new(), text: String::new() }
    }

    /// Walks one record, and returns its root row if it was kept.
    pub fn record(&mut self, row: usize, number: u64, shredder: &mut Shredder<'_>) -> Result<Option<u32>> {
        let keeps_nulls = shredder.change != Change::Upsert;
        let walk = |tree: &mut Tree<'_>| {
            self.masked.apply(|column| self.named[column].1.cell(row), keeps_nulls, tree)?;
            self.walked.iter().try_for_each(|(column, bound)| match self.masked.get(*column) {
                Some(cell) => cell.scalar().map_or(Ok(()), |value| walk_masked(bound, value, tree)),
                None => walk(bound, row, 1, tree, &mut self.text),
            })?;
            self.masked.finish(tree);
            Ok(())
        };
        let content = || {
            let mut json = String::new();
            write_object(self.named.iter().map(|(name, column)| (name, *column)), row, &mut json);
            json
        };
        let root_row = shredder.record(number, walk, content)?.then_some(self.kept.len() as u32);
        self.kept.extend(root_row.map(|_| row as u32));
        Ok(root_row)
    }

    pub fn finish(self, tree: &mut Tree<'_>) -> Result<()> {
        let kept = UInt32Array::from(self.kept);
        for (node, (array, ty)) in self.passed {
            let array = if kept.len() < array.len() { arrow_select::take::take(&array, &kept, None)? } else { array };
            tree.column(node).set_typed(array, ty);
        }
        Ok(())
    }
}

impl Column {
    fn new(field: &Field, array: &ArrayRef) -> Result<Self> {
        Ok(match array.data_type() {
            DataType::Struct(_) => Self::of_struct(array.as_struct())?,
            DataType::Map(..) => {
                let map = array.as_map();
                let offsets = OffsetBuffer::new(map.offsets().iter().map(|&offset| i64::from(offset)).collect());
                Self::List(map.nulls().cloned(), offsets, Box::new(Self::of_struct(map.entries())?))
            }
            DataType::List(element)
            | DataType::LargeList(element)
            | DataType::FixedSizeList(element, _)
            | DataType::ListView(element)
            | DataType::LargeListView(element) => {
                let list = arrow_cast::cast(array, &DataType::LargeList(element.clone()))?;
                let list = list.as_list::<i64>();
                Self::List(list.nulls().cloned(), list.offsets().clone(), Box::new(Self::new(element, list.values())?))
            }
            _ => Self::Leaf(Leaf::new(array, field.extension_type_name())?),
        })
    }

    fn of_struct(array: &StructArray) -> Result<Self> {
        let members = array.fields().iter().zip(array.columns());
        let members = members.map(|(field, array)| Ok((field.name().clone(), Self::new(field, array)?)));
        Ok(Self::Struct(array.nulls().cloned(), members.collect::<Result<_>>()?))
    }

    fn cell(&self, row: usize) -> Cell {
        let mut text = String::new();
        match self {
            Self::Leaf(leaf) | Self::Verbatim(leaf) => {
                leaf.spell(row, &mut text).map_or(Cell::NULL, |form| Cell::new(form, text))
            }
            Self::Struct(nulls, _) | Self::List(nulls, ..) if is_null(nulls, row) => Cell::NULL,
            Self::Struct(..) | Self::List(..) => {
                self.write_json(row, &mut text);
                Cell::json(text)
            }
        }
    }

    fn write_json(&self, row: usize, json: &mut String) {
        match self {
            Self::Struct(nulls, _) | Self::List(nulls, ..) if is_null(nulls, row) => json.push_str("null"),
            Self::Struct(_, members) => write_object(members.iter().map(|(name, column)| (name, column)), row, json),
            Self::List(_, offsets, element) => {
                json.push('[');
                for at in offsets[row]..offsets[row + 1] {
                    separate(json, '[');
                    element.write_json(at as usize, json);
                }
                json.push(']');
            }
            Self::Leaf(leaf) | Self::Verbatim(leaf) => {
                let mut text = String::new();
                match leaf.spell(row, &mut text) {
                    None => json.push_str("null"),
                    Some(Form::Typed(ty))
                        if !(ty.is_number() || ty.is_array() || matches!(ty, Type::Boolean | Type::Json)) =>
                    {
                        write_string(&text, json);
                    }
                    Some(_) => json.push_str(&text),
                }
            }
        }
    }
}

pub fn is_json(ty: Type) -> bool {
    ty == Type::Json || ty.is_array()
}

fn is_null(nulls: &Option<NullBuffer>, row: usize) -> bool {
    nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
}

fn write_object<'c>(members: impl Iterator<Item = (&'c String, &'c Column)>, row: usize, json: &mut String) {
    json.push('{');
    for (name, column) in members {
        separate(json, '{');
        write_string(name, json);
        json.push(':');
        column.write_json(row, json);
    }
    json.push('}');
}

/// Ties a column to its node. Also lists every column and table of the source's schema, so that they exist without
/// values.
fn bind<'c>(column: &'c Column, node: NodeId, tree: &mut Tree<'_>) -> Bound<'c> {
    let rule = tree.nodes[node].rule;
    let is_document = |leaf: &Leaf| leaf.ty.is_some_and(|ty| is_json(ty) || (ty == Type::Text && rule.holds_json));
    match column {
        _ if rule.skipped => Bound::Skipped,
        Column::Verbatim(leaf) => {
            tree.list_column(node, leaf.ty);
            Bound::Scalar(node, leaf)
        }
        Column::Leaf(leaf) if is_document(leaf) => {
            let stays = rule.always_json || rule.expects_json() || !(rule.holds_json || tree.rules.table.unpacks_json);
            if stays {
                tree.list_column(node, Some(Type::Json));
            }
            Bound::Document(node, leaf, stays)
        }
        Column::Leaf(leaf) if !rule.always_json => {
            tree.list_column(node, leaf.ty);
            Bound::Scalar(node, leaf)
        }
        Column::Struct(nulls, members) if !tree.keeps_whole(node, false) => {
            let bind_member =
                |(name, member): &'c (String, Column)| bind(member, tree.add_member(node, name, name), tree);
            Bound::Struct(node, nulls, members.iter().map(bind_member).collect())
        }
        Column::List(..) if !rule.loaded => Bound::Skipped,
        Column::List(_, _, inner) if !tree.keeps_whole(node, true) => {
            let element = tree.element_of(node);
            tree.list_table(element);
            Bound::List { array: node, element, column, inner: Box::new(bind(inner, element, tree)) }
        }
        _ => {
            tree.list_column(node, Some(Type::Json));
            Bound::Whole(node, column)
        }
    }
}

fn walk(bound: &Bound<'_>, row: usize, depth: usize, tree: &mut Tree<'_>, text: &mut String) -> Walk {
    text.clear();
    match bound {
        Bound::Scalar(node, leaf) => {
            leaf.spell(row, text).map_or(Ok(()), |form| tree.scalar(*node, Scalar::new(form, text)))
        }
        Bound::Document(node, leaf, stays) => {
            leaf.spell(row, text).map_or(Ok(()), |_| json::embedded(text, *node, depth, tree, *stays))
        }
        Bound::Whole(node, column) => {
            column.write_json(row, text);
            json::embedded(text, *node, depth, tree, false)
        }
        Bound::Struct(node, nulls, members) if !is_null(nulls, row) => {
            tree.check_depth(depth + 1)?;
            tree.container(*node);
            members.iter().try_for_each(|member| walk(member, row, depth + 1, tree, text))
        }
        Bound::List { array, element, column: Column::List(nulls, offsets, _), inner } if !is_null(nulls, row) => {
            tree.check_depth(depth + 1)?;
            tree.container(*array);
            let mut length = 0;
            for at in offsets[row]..offsets[row + 1] {
                tree.begin_element(*element, length);
                walk(inner, at as usize, depth + 1, tree, text)?;
                tree.end_element(*element);
                length += 1;
            }
            tree.end_array(*element, length);
            Ok(())
        }
        Bound::Struct(..) | Bound::List { .. } | Bound::Skipped => Ok(()),
    }
}

/// Walks a value after masking. Masking turns a nested value into JSON, and may do the same to a null.
fn walk_masked(bound: &Bound<'_>, value: Scalar<'_>, tree: &mut Tree<'_>) -> Walk {
    let (node, stays) = match *bound {
        Bound::Scalar(node, leaf) => {
            let own = leaf.ty.filter(|ty| ty.is_number() && value.form == Form::Number);
            return tree.scalar(node, Scalar { form: own.map_or(value.form, Form::Typed), ..value });
        }
        Bound::Document(node, _, stays) => (node, stays),
        Bound::Whole(node, _) | Bound::Struct(node, ..) | Bound::List { array: node, .. } => (node, false),
        Bound::Skipped => return Ok(()),
    };
    let is_bare_text = value.form == Form::Typed(Type::Text) && tree.nodes[node].rule.is_masked_to_text;
    let json = if is_bare_text { &serde_json::Value::from(value.text).to_string() } else { value.text };
    json::embedded(json, node, 1, tree, stays)
}
