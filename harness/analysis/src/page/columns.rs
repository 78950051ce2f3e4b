//! Columns of numbers, packed for the page. `page/columns.js` unpacks them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Serialize;

/// Below this, a double holds every whole number and the one after it.
const EXACT_BELOW: f64 = 9e15;

/// Where the page finds a column.
#[derive(Clone, Copy, Serialize)]
pub(super) struct Packed {
    /// The index of its element among those of class `column`.
    element: usize,
    length: usize,
    /// Little-endian doubles if false. If true, LEB128 of each value plus one, and 0 for NaN.
    whole: bool,
}

/// Each column is an element of its own, so that the page decodes only those that it shows.
#[derive(Default)]
pub(super) struct Columns {
    pub html: String,
    count: usize,
}

impl Columns {
    pub fn pack(&mut self, values: &[f64]) -> Packed {
        let whole = values.iter().all(|&it| it.is_nan() || (it.fract() == 0.0 && (0.0..EXACT_BELOW).contains(&it)));
        let mut bytes = Vec::new();
        for &value in values {
            if !whole {
                bytes.extend(value.to_le_bytes());
                continue;
            }
            #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "checked above")]
            let mut rest = if value.is_nan() { 0 } else { value as u64 + 1 };
            while rest >= 0x80 {
                bytes.push(rest.to_le_bytes()[0] | 0x80);
                rest >>= 7;
            }
            bytes.push(rest.to_le_bytes()[0]);
        }
        self.html += r#"<script class="column" type="text/plain">"#;
        STANDARD.encode_string(bytes, &mut self.html);
        self.html += "</script>\n";
        self.count += 1;
        Packed { element: self.count - 1, length: values.len(), whole }
    }
}
