//! How an agent's compute units are grouped into shader engines and XCCs.

/// The most compute units in an XCC, as on an MI300X.
const XCC_COMPUTE_UNITS: u32 = 40;
pub const MAX_COMPUTE_UNITS: u32 = 8 * XCC_COMPUTE_UNITS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub compute_units: u32,
    pub xccs: u32,
    pub engines_per_xcc: u32,
}

/// One copy of a hardware block. Coordinates that a block does not have are 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub xcc: u32,
    pub engine: u32,
    pub instance: u32,
}

impl Shape {
    pub fn new(compute_units: u32) -> Self {
        let xccs = compute_units.div_ceil(XCC_COMPUTE_UNITS);
        Self { compute_units, xccs, engines_per_xcc: compute_units.div_ceil(xccs).div_ceil(4).min(4) }
    }

    pub fn engines(self) -> u32 {
        self.xccs * self.engines_per_xcc
    }

    pub fn compute_units_per_engine(self) -> u32 {
        self.compute_units.div_ceil(self.engines())
    }

    /// Neighbouring numbers lie as far apart as they can, so that a small grid uses every XCC.
    pub fn place(self, compute_unit: u32) -> Place {
        Place {
            xcc: compute_unit % self.xccs,
            engine: compute_unit / self.xccs % self.engines_per_xcc,
            instance: compute_unit / self.engines(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_sizes_have_their_shapes() {
        let shapes = [4, 8, 304].map(Shape::new).map(|s| (s.xccs, s.engines()));
        assert_eq!(shapes, [(1, 1), (1, 2), (8, 32)]);
    }

    #[test]
    fn every_compute_unit_has_a_place_of_its_own_that_counters_can_address() {
        for shape in (1..=MAX_COMPUTE_UNITS).map(Shape::new) {
            let places: std::collections::HashSet<_> = (0..shape.compute_units)
                .map(|unit| shape.place(unit))
                .inspect(|place| assert!(place.instance < shape.compute_units_per_engine().min(16)))
                .map(|place| (place.xcc, place.engine, place.instance))
                .collect();
            assert_eq!(places.len(), shape.compute_units as usize);
        }
    }
}
