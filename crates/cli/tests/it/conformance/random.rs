//! Random jobs. Keys are few, so that they repeat, vanish and return.

use alluvion_core::{ByteSize, Mode};
use fastrand::Rng;
use serde_json::{Value, json};

use super::script::{Case, Entry};

const KEYS: u64 = 7;

pub struct Author {
    pub random: Rng,
    case: Case,
    job: usize,
    serial: u64,
    /// The entries of the last job, which the next one may repeat.
    earlier: Vec<Entry>,
    /// Whether the source's delete flag is a time, not a boolean.
    deletes_by_time: bool,
    /// The jobs in which the table starts to change.
    arrays_from: usize,
    fractions_from: usize,
    words_from: usize,
    text_keys_from: usize,
}

impl Author {
    pub fn new(case: Case, mut random: Rng) -> Self {
        let arrays_from = random.usize(..4).saturating_sub(1);
        let [fractions_from, words_from, text_keys_from] = [4, 7, 10].map(|bound| random.usize(..bound));
        let deletes_by_time = random.bool();
        Self {
            random,
            case,
            job: 0,
            serial: 0,
            earlier: Vec::new(),
            deletes_by_time,
            arrays_from,
            fractions_from,
            words_from,
            text_keys_from,
        }
    }

    /// Every checkpoint, some of them, or none.
    pub fn step_size(&mut self) -> ByteSize {
        self.pick([ByteSize(1), ByteSize(600), ByteSize::mib(1)])
    }

    pub fn next_job(&mut self) -> Vec<Entry> {
        let mode = self.case.mode;
        let mut entries = match mode {
            Mode::Replace | Mode::Merge | Mode::History if self.job > 0 && self.one_in(3) => {
                return self.earlier.clone();
            }
            Mode::Merge | Mode::History => self.earlier.clone().into_iter().filter(|_| !self.one_in(3)).collect(),
            Mode::Replace | Mode::Append => Vec::new(),
        };
        let records = if self.one_in(12) { 0 } else { self.random.usize(2..14) / (1 + entries.len() / 4) };
        for _ in 0..records {
            entries.push(if self.one_in(9) { self.bad_record() } else { Entry::Record(self.record()) });
            match self.random.u8(..10) {
                0 => entries.push(Entry::Checkpoint),
                1..=3 => entries.push(Entry::BlockEnd),
                _ => {}
            }
        }
        self.job += 1;
        self.earlier.clone_from(&entries);
        entries
    }

    fn record(&mut self) -> Value {
        self.serial += 1;
        let is_delete = self.one_in(5);
        // Versions have one digit or two, so that they do not sort as text.
        let mut fields = vec![("id", self.key()), ("serial", json!(self.serial))];
        fields.push(("version", json!(self.random.u8(8..12))));
        let optional = [
            ("name", self.pick([json!("Ann"), json!("O'Neil"), json!(""), json!("NULL"), json!("Żółć"), Value::Null])),
            ("amount", self.widening_value()),
            ("score", json!(self.random.i8(..))),
            ("address", self.pick([json!({"city": "Oslo", "geo": {"zone": 3}}), json!({"city": "Lima"}), json!({})])),
            ("items", self.items()),
            ("gone", if self.deletes_by_time { Value::Null } else { json!(false) }),
        ];
        // A delete usually carries little more than its key.
        let tenths_sent = if is_delete { 3 } else { 8 };
        fields.extend(optional.into_iter().filter(|_| self.random.u8(..10) < tenths_sent));
        self.random.shuffle(&mut fields);
        let mut record: Value = fields.into_iter().collect();
        if is_delete {
            record["gone"] = if self.deletes_by_time { json!("2024-05-06T07:08:09") } else { json!(true) };
        }
        record
    }

    fn key(&mut self) -> Value {
        let number = self.random.u64(..KEYS);
        match self.random.u8(..6) {
            0 if self.job >= self.text_keys_from => json!(number.to_string()),
            1 if self.job >= self.text_keys_from => json!("other"),
            2 if self.job >= self.fractions_from => json!(1.5),
            // Only a key is sure to lose this spelling when its column becomes text.
            3 if self.job >= self.fractions_from && self.case.has_key => json!(1.0),
            _ => json!(number),
        }
    }

    fn widening_value(&mut self) -> Value {
        let number = self.random.i32(-9..99);
        match self.random.u8(..5) {
            0 if self.job >= self.fractions_from => json!(f64::from(number) + 0.25),
            1 if self.job >= self.words_from => self.pick([json!("many"), json!(true)]),
            _ => json!(number),
        }
    }

    fn items(&mut self) -> Value {
        if self.job < self.arrays_from {
            return self.pick([json!([]), Value::Null]);
        }
        self.some_of(["a", "b", "c", "d"]).into_iter().map(|sku| self.item(sku)).collect()
    }

    fn item(&mut self, sku: &str) -> Value {
        let mut item = json!({});
        if self.random.bool() {
            item["parts"] = self.some_of([1, 2, 3]).into_iter().map(|code| self.part(code)).collect();
        }
        item["sku"] = json!(sku);
        if !self.one_in(4) {
            item["quantity"] = self.widening_value();
        }
        item
    }

    fn part(&mut self, code: u8) -> Value {
        match self.case.parts_have_key {
            true => json!({"code": code, "weight": self.random.u8(..)}),
            false => self.pick([json!(code), json!(code * 10), Value::Null]),
        }
    }

    /// Its fault comes late, so that the engine has values and children to take back.
    fn bad_record(&mut self) -> Entry {
        let id = self.random.u64(..KEYS);
        let (items, key) = (self.items(), Some(id.to_string()));
        let (record, key) = match self.random.u8(..8) {
            0 => return Entry::Bad { text: format!(r#"{{"items": {items}, "name": "cut o"#), key: None },
            1 if self.case.has_key => (json!({"items": items, "id": null, "version": 9}), None),
            2 if self.case.items_have_key => (json!({"items": [{"sku": "a"}, {"sku": "a"}], "id": id}), key),
            3 if self.case.items_have_key => (json!({"id": id, "items": [{"sku": "a"}, {"quantity": 1}]}), key),
            4 => return Entry::mistyped(id),
            _ => (json!({"id": id, "version": 99, "items": items, "score": 1.5}), key),
        };
        Entry::Bad { text: record.to_string(), key }
    }

    /// None to all but one of the choices, in any order.
    fn some_of<T, const N: usize>(&mut self, mut choices: [T; N]) -> Vec<T> {
        self.random.shuffle(&mut choices);
        choices.into_iter().take(self.random.usize(..N)).collect()
    }

    fn pick<T, const N: usize>(&mut self, choices: [T; N]) -> T {
        self.random.choice(choices).unwrap()
    }

    pub fn one_in(&mut self, count: u8) -> bool {
        self.random.u8(..count) == 0
    }
}
