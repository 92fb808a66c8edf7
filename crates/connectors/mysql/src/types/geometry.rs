//! A spatial value as GeoJSON. The server keeps its reference system's number, and then its well-known binary form.

use serde_json::{Value, json};

const DEEPEST: usize = 100;

/// None if it cannot be read.
pub fn geo_json(stored: &[u8]) -> Option<String> {
    let (system, mut rest) = stored.split_first_chunk()?;
    let mut shape = geometry(&mut rest, 0)?;
    if let system @ 1.. = u32::from_le_bytes(*system) {
        shape["crs"] = json!({"type": "name", "properties": {"name": format!("EPSG:{system}")}});
    }
    Some(shape.to_string())
}

fn take<const N: usize>(bytes: &mut &[u8], is_little_endian: bool) -> Option<[u8; N]> {
    let (mut taken, rest) = bytes.split_first_chunk().map(|(taken, rest)| (*taken, rest))?;
    *bytes = rest;
    if !is_little_endian {
        taken.reverse();
    }
    Some(taken)
}

fn geometry(bytes: &mut &[u8], depth: usize) -> Option<Value> {
    const NAMES: [&str; 7] =
        ["Point", "LineString", "Polygon", "MultiPoint", "MultiLineString", "MultiPolygon", "GeometryCollection"];
    let is_little = take(bytes, true).filter(|_| depth < DEEPEST)? == [1];
    let kind = u32::from_le_bytes(take(bytes, is_little)?) as usize;
    let name = NAMES.get(kind.checked_sub(1)?)?;
    if kind <= 3 {
        return Some(json!({"type": name, "coordinates": coordinates(bytes, kind - 1, is_little)?}));
    }
    let parts = (0..u32::from_le_bytes(take(bytes, is_little)?))
        .map(|_| geometry(bytes, depth + 1))
        .collect::<Option<Vec<_>>>()?;
    Some(match kind {
        7 => json!({"type": name, "geometries": parts}),
        _ => {
            json!({"type": name, "coordinates": parts.into_iter().map(|mut part| part["coordinates"].take()).collect::<Value>()})
        }
    })
}

/// A point, or lists of them this many levels deep.
fn coordinates(bytes: &mut &[u8], levels: usize, is_little: bool) -> Option<Value> {
    if levels == 0 {
        return (0..2).map(|_| take(bytes, is_little).map(f64::from_le_bytes)).collect();
    }
    (0..u32::from_le_bytes(take(bytes, is_little)?)).map(|_| coordinates(bytes, levels - 1, is_little)).collect()
}
