//! A project file is a Jinja template, whose one variable is the map `env_var`.

use std::collections::BTreeMap;

use alluvion_core::{Error, Result};
use minijinja::{AutoEscape, Environment, Value};

pub struct Rendered {
    pub text: String,
    /// The variables of the environment that the template names, with their values.
    pub variables: Vec<(String, String)>,
}

pub fn render(file: &str, template: &str) -> Result<Rendered> {
    let all: BTreeMap<String, String> = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .collect();
    let named = template.split("env_var").skip(1).filter_map(|after| {
        let after = after.strip_prefix(".get(").unwrap_or(after);
        after.split(|letter: char| !(letter.is_alphanumeric() || letter == '_')).find(|word| !word.is_empty())
    });
    let variables = named.filter_map(|name| Some((name.to_owned(), all.get(name)?.clone()))).collect();
    let mut jinja = Environment::new();
    jinja.set_auto_escape_callback(|_| AutoEscape::None);
    jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    let rendered = jinja.render_str(template, Value::from_pairs([("env_var", Value::from(all))]));
    let text = rendered.map_err(|error| {
        let cause =
            error.detail().map_or_else(|| error.kind().to_string(), |detail| format!("{}: {detail}", error.kind()));
        Error::config(format!("{file} line {}: the template cannot be rendered: {cause}", error.line().unwrap_or(1)))
            .hint("a variable is written {{ env_var['NAME'] }}")
    })?;
    Ok(Rendered { text: text + "\n", variables })
}
