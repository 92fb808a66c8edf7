//! `for_each`: one sync in the file that stands for several.

use alluvion_core::{Content, Error, Node, Result};

use super::variables::is_name;
use super::yaml;

const MOST_SYNCS: usize = 10_000;
const HINT: &str = "write it like `for_each: {tenant: [acme, beta]}`, or `for_each: [{tenant: acme, host: db1}]`";

/// The names and values for one of the syncs.
#[derive(Clone, Default)]
pub struct Binding {
    values: Vec<(String, String)>,
    /// What follows the sync's name.
    suffix: String,
}

impl Binding {
    /// A map of lists gives every combination. A list of maps gives one sync for each, named by its first value.
    pub fn all_of(node: &Node) -> Result<Vec<Self>> {
        let all = match &node.content {
            Content::List(maps) => maps.iter().map(Self::of_map).collect::<Result<_>>()?,
            Content::Map(lists) if !lists.is_empty() => {
                lists.iter().try_fold(vec![Self::default()], |all, (name, list)| combine(&all, name, list))?
            }
            _ => Vec::new(),
        };
        let names =
            |own: &Self| own.values.iter().map(|(name, _)| name.clone()).collect::<std::collections::BTreeSet<_>>();
        match all.first() {
            None => Err(node.blame(Error::config("`for_each` has no values").hint(HINT))),
            Some(first) if all.iter().any(|own| names(own) != names(first)) => {
                Err(node
                    .blame(Error::config("the entries of `for_each` have different names").hint("give each the same")))
            }
            Some(_) => Ok(all),
        }
    }

    fn of_map(map: &Node) -> Result<Self> {
        let entries = map.entries().map_err(|error| error.hint(HINT))?;
        let first =
            entries.values().next().ok_or_else(|| map.blame(Error::config("this entry is empty").hint(HINT)))?;
        let all = entries.iter().try_fold(Self::default(), |own, (name, value)| own.with(name, value))?;
        Ok(Self { suffix: format!("_{}", first.text()?), ..all })
    }

    fn with(&self, name: &str, value: &Node) -> Result<Self> {
        if !is_name(name) {
            let error = Error::config(format!("`{name}` cannot be a placeholder's name"));
            return Err(value.blame(error.hint("use letters, digits and `_`")));
        }
        let (mut own, text) = (self.clone(), value.text()?);
        own.values.push((name.to_owned(), text.to_owned()));
        own.suffix.extend(["_", text]);
        Ok(own)
    }

    /// A name with placeholders gets no suffix.
    pub fn sync_name(&self, written: &str) -> String {
        Some(self.fill(written)).filter(|name| name != written).unwrap_or_else(|| format!("{written}{}", self.suffix))
    }

    pub fn fill_node(&self, node: &Node) -> Result<Node> {
        yaml::map_texts(node, &|text, _| Ok(self.fill(text)))
    }

    /// Variables are filled in afterwards, so their names may hold placeholders too. Other braces stay as they are.
    fn fill(&self, text: &str) -> String {
        let (mut filled, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once('{') {
            let named = self
                .values
                .iter()
                .find_map(|(name, value)| Some((value, after.strip_prefix(name)?.strip_prefix('}')?)));
            filled.push_str(before);
            rest = match (named.filter(|_| !before.ends_with('$')), after.strip_prefix('{')) {
                (Some((value, after)), _) => {
                    filled.push_str(&value.replace("${", "$${"));
                    after
                }
                (None, Some(after)) if !before.ends_with('$') => {
                    filled.push_str("{{");
                    after
                }
                (None, _) => {
                    filled.push('{');
                    after
                }
            };
        }
        filled + rest
    }
}

fn combine(all: &[Binding], name: &str, list: &Node) -> Result<Vec<Binding>> {
    let values = match &list.content {
        Content::List(values) => values.iter().collect(),
        Content::Text(text) if text.contains(',') => {
            return Err(list.blame(Error::config("a list needs brackets").hint(HINT)));
        }
        _ => vec![list],
    };
    if all.len() * values.len() > MOST_SYNCS {
        return Err(list.blame(Error::config(format!("`for_each` would make more than {MOST_SYNCS} syncs"))));
    }
    all.iter().flat_map(|own| values.iter().map(move |value| own.with(name, value))).collect()
}
