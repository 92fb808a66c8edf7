//! The Singer protocol in both directions, with scripted taps and with real ones.

mod destination;
mod peers;
mod source;
mod target;
mod versions;

use std::process::{Command, Stdio};

use alluvion_testing::postgres::{Database, PASSWORD};
use serde_json::{Value, json};

use crate::support::{Folder, Run, WAREHOUSE};

/// It sends the file `messages`, exits as the file `code` says, and keeps a copy of each file that it is given.
const TAP: &str = r#"
cd "$(dirname "$0")"
rm -f given-state given-catalog
while [ $# -gt 0 ]; do
  case $1 in
    --discover) exec cat catalog ;;
    *) cp "$2" "given-${1#--}"; ls -ld "$(dirname "$2")" > "folder-of-${1#--}"; shift 2 ;;
  esac
done
echo "INFO starting with $(cat given-config)" >&2
cat messages
exit "$(cat code 2>/dev/null || echo 0)""#;

pub fn schema(stream: &str, properties: Value) -> Value {
    let mut all = json!({"id": {"type": "integer"}});
    all.as_object_mut().unwrap().extend(properties.as_object().unwrap().clone());
    json!({"type": "SCHEMA", "stream": stream, "key_properties": ["id"], "schema": {"type": "object", "properties": all}})
}

pub fn record(stream: &str, record: Value) -> Value {
    json!({"type": "RECORD", "stream": stream, "record": record})
}

pub fn state(value: Value) -> Value {
    json!({"type": "STATE", "value": value})
}

pub fn text(messages: &[Value]) -> String {
    messages.iter().map(|message| format!("{message}\n")).collect()
}

pub fn login(database: &Database) -> Value {
    json!({"host": "127.0.0.1", "port": database.port(), "user": "postgres", "password": PASSWORD, "dbname": database.name()})
}

pub fn merged(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

/// Puts the scripted tap at this path, with a catalog of these SCHEMA messages.
pub fn install_tap(folder: &Folder, path: &str, schemas: &[Value]) {
    let stream = |schema: &Value| json!({"tap_stream_id": schema["stream"], "schema": schema["schema"], "key_properties": schema["key_properties"]});
    let catalog = std::path::Path::new(path).with_file_name("catalog");
    folder.script(path, TAP).write(
        catalog.to_str().unwrap(),
        json!({"streams": schemas.iter().map(stream).collect::<Value>()}).to_string(),
    );
}

/// A project whose source is the scripted tap.
fn tap_project(schemas: &[Value], settings: &str) -> Folder {
    let folder = Folder::new();
    install_tap(&folder, "tap", schemas);
    let source = "{type: singer, command: [./tap], config: {api_token: hunter22, page: 5, zip: '007'}}";
    folder.write("alluvion.yml", format!("syncs: {{s: {{source: {source}, destination: {WAREHOUSE}, {settings}}}}}"));
    folder
}

fn run_tap(folder: &Folder, messages: &[Value], code: i32) -> Run {
    folder.write("messages", text(messages)).write("code", code.to_string()).run("run")
}

/// Runs the target, into the folder's warehouse unless the config names a database.
fn run_target(folder: &Folder, config: Value, messages: &[Value]) -> Run {
    let config = if config["dbname"].is_null() { merged(json!({"destination": WAREHOUSE}), config) } else { config };
    folder.write("target.json", config.to_string()).pipe(text(messages), "target --config target.json")
}

/// Runs another program in the folder, and gives its output.
#[track_caller]
pub fn other(folder: &Folder, program: &str, arguments: &str, input: &str) -> String {
    let input = std::fs::File::open(folder.write("input", input).path("input")).unwrap();
    let mut command = Command::new(program);
    command.args(shlex::split(arguments).unwrap()).current_dir(folder.path("")).stdin(input).stdout(Stdio::piped());
    Run::from(command.output().unwrap()).exits(0).stdout
}
