//! Counters from definition to value, on a made-up GPU.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rangereplay_engine::counters::{Block, Catalog, Definition, Event, Hardware, Program, Resolution, Source};
use rangereplay_engine::counting::{CounterError, Dimension};

/// Block A has 4 slots and 2 x 3 samples, and block B has 2 slots and 2 samples. Counter `A7` is
/// event 7 of block A.
fn catalog(derived: &[(&str, &str)]) -> Catalog {
    let dimension = |name: &str, extent| Dimension { name: name.into(), extent };
    let a = Block { slots: 4, accumulates: true, dimensions: vec![dimension("DIE", 2), dimension("UNIT", 3)] };
    let b = Block { slots: 2, accumulates: false, dimensions: vec![dimension("DIE", 2)] };
    let hardware = Hardware {
        agent: 1,
        blocks: [("A".into(), a), ("B".into(), b)].into(),
        constants: [("units".into(), 6.0)].into(),
        dimension_names: ["DIE", "UNIT", "ARRAY"].map(String::from).into(),
    };
    let basic = ["A", "B", "C"].into_iter().flat_map(|block| {
        (0..10).map(move |event| (format!("{block}{event}"), Source::Event { block: block.into(), event }))
    });
    let derived = derived.iter().map(|&(name, text)| (name.into(), Source::Expression(text.into())));
    let definitions =
        basic.chain(derived).map(|(name, source)| Definition { name, description: String::new(), source });
    Catalog::new(definitions, hardware).unwrap()
}

fn plan(catalog: &Catalog, groups: &[&str]) -> Result<Program, CounterError> {
    let groups: Vec<Vec<_>> = groups.iter().map(|group| group.split(' ').map(String::from).collect()).collect();
    Program::new(catalog, &groups)
}

/// Sample `i` of event `n` is `10 n + i`, plus 1000 for each row, and 100 or 200 if accumulated.
fn count(program: &Program, rows: u32) -> Vec<f64> {
    let samples = |event: &Event, row: u32| {
        let accumulated = event.accumulated.map_or(0, |it| if it == Resolution::Low { 100 } else { 200 });
        let first = 1000 * row + accumulated + 10 * event.number;
        (first..first + if event.block == "A" { 6 } else { 2 }).map(f64::from)
    };
    let pass =
        |events: &[Event]| (0..rows).flat_map(|row| events.iter().flat_map(move |it| samples(it, row))).collect();
    program.evaluate(&program.passes().map(pass).collect::<Vec<_>>(), rows as usize)
}

fn evaluate(expression: &str) -> Result<Vec<f64>, CounterError> {
    Ok(count(&plan(&catalog(&[("X", expression)]), &["X"])?, 1))
}

fn passes_of(program: &Program) -> Vec<(&str, &[u32])> {
    program.schedule().columns.iter().map(|column| (column.counter.name.as_str(), &column.passes[..])).collect()
}

#[test]
fn expressions_have_their_values() {
    let cases: &[(&str, &[f64])] = &[
        ("1 + 2 * 3 - 8 / 4 / 2", &[6.0]),
        ("-(1.5e1 - .5) * -2 - 1e+1", &[19.0]),
        ("units / 4", &[1.5]),
        ("B2 - B1 + B0", &[10.0, 11.0]),
        ("100 - B1", &[90.0, 89.0]),
        ("22 / B1", &[2.2, 2.0]),
        ("reduce(A1, sum)", &[75.0]),
        ("reduce(A1,avr) + reduce(B1,min) * reduce(B1,max)", &[122.5]),
        ("reduce(A1, sum, [DIE])", &[23.0, 25.0, 27.0]),
        ("reduce(A1, max, [UNIT])", &[12.0, 15.0]),
        ("reduce(A1, avr, [UNIT, DIE])", &[12.5]),
        ("reduce(A1, min, [UNIT]) + B0", &[10.0, 14.0]),
        ("reduce(B1, sum, [ARRAY])", &[10.0, 11.0]),
        ("select(A1, [DIE=1])", &[13.0, 14.0, 15.0]),
        ("select(A1, [UNIT=[0,2]])", &[10.0, 12.0, 13.0, 15.0]),
        ("select(A1, [UNIT=[1:2], DIE=[0], ARRAY=[0]])", &[11.0, 12.0]),
        ("reduce(accumulate(A1, HIGH_RES) - accumulate(A1, LOW_RES) + accumulate(A1, NONE), min)", &[110.0]),
    ];
    for (expression, values) in cases {
        assert_eq!(evaluate(expression).as_deref(), Ok(*values), "{expression}");
    }
}

#[test]
fn a_zero_denominator_leaves_the_value_undefined() {
    let values = evaluate("B1 / B0").unwrap();
    assert!(values[0].is_nan() && values[1] == 11.0);
    for reduction in ["sum", "min", "max", "avr"] {
        assert!(evaluate(&format!("reduce(B1 / B0, {reduction})")).unwrap()[0].is_nan(), "{reduction}");
    }
}

#[test]
fn a_bad_expression_is_refused_with_its_cause() {
    let cases = [
        ("A1 +", "expected a number, a counter or `(` at character 5"),
        ("A1 A2", "expected an operator at character 4"),
        ("(A1", "expected `)` at character 4"),
        ("1e999", "expected a number at character 1"),
        ("reduce(A1, mean)", "expected one of sum, min, max, avr at character 12"),
        ("select(A1, [UNIT=[2:1]])", "expected an index of 2 or more"),
        ("select(A1, [UNIT=[3]])", "index 3 of UNIT, which ends at 2"),
        ("reduce(A1, sum, [DYE])", "`DYE` is not a dimension"),
        ("A1 + B1", "different dimensions, [DIE=2, UNIT=3] and [DIE=2]"),
        ("accumulate(B1, HIGH_RES)", "`B1` is not a basic counter of a block that can accumulate"),
        ("C1", "no block `C`"),
        ("Z", "`Z` is not defined"),
        ("1 + X", "X -> X"),
        (&"(".repeat(4000), "nested more than 32 deep"),
        (&"-".repeat(4000), "nested more than 32 deep"),
        (&"1+".repeat(5000), "longer than 8192 bytes"),
        (&format!("{}1", "1+".repeat(3000)), "more than 4096 operations"),
    ];
    for (expression, cause) in cases {
        let message = evaluate(expression).unwrap_err().to_string();
        assert!(message.starts_with("counter `X`") && message.contains(cause), "{message}");
    }
}

#[test]
fn definitions_stand_on_one_another_to_a_limit() {
    let texts: Vec<_> = (1..=40).map(|level| (format!("D{level}"), format!("D{0} + D{0}", level - 1))).collect();
    let mut derived: Vec<_> = texts.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect();
    derived.extend([("D0", "1"), ("P", "Q"), ("Q", "2 * P")]);
    let catalog = catalog(&derived);
    assert_eq!(count(&plan(&catalog, &["D30"]).unwrap(), 1), [f64::from(1 << 30)]);
    assert!(catalog.counter("D40").unwrap_err().to_string().contains("nested more than 32 deep"));
    assert!(catalog.counter("P").unwrap_err().to_string().contains("P -> Q -> P"));
    assert_eq!(catalog.counters().len(), 20 + 32);
}

#[test]
fn a_group_is_split_only_if_it_does_not_fit() {
    let program = plan(&catalog(&[("N", "units")]), &["A0 B0", "B0 b1 B2 B1", "N"]).unwrap();
    let expected: [(_, &[u32]); 6] =
        [("A0", &[0]), ("B0", &[0]), ("B0", &[1]), ("B1", &[1]), ("B2", &[2]), ("N", &[3])];
    assert_eq!(passes_of(&program), expected);
    assert_eq!(program.schedule().passes, 4);
    assert_eq!(count(&program, 2)[15..][8..], [1000.0, 1001.0, 1010.0, 1011.0, 1020.0, 1021.0, 6.0]);
}

#[test]
fn ratios_stay_in_one_pass_and_share_their_inputs() {
    let catalog = catalog(&[("R", "B0 / B2"), ("S", "B1 / B3"), ("T", "B1 / B2"), ("W", "B0 + B1 + B2")]);
    let program = plan(&catalog, &["B0 B1 B2 B3 R S"]).unwrap();
    assert_eq!(program.schedule().passes, 2);
    assert_eq!(passes_of(&program)[4..], [("R", &[0][..]), ("S", &[1])]);
    // A spare slot counts B2 a second time.
    assert_eq!(passes_of(&plan(&catalog, &["R T"]).unwrap()), [("R", &[0][..]), ("T", &[1])]);
    assert_eq!(passes_of(&plan(&catalog, &["W"]).unwrap()), [("W", &[0, 1][..])]);
}

#[test]
fn an_accumulated_event_follows_its_plain_one() {
    let catalog = catalog(&[("HIGH", "accumulate(A1, HIGH_RES)"), ("LOW", "accumulate(A1, LOW_RES)")]);
    assert_eq!(plan(&catalog, &["HIGH A1 A2 A3"]).unwrap().schedule().passes, 1);
    assert_eq!(plan(&catalog, &["HIGH A2 A3 A4"]).unwrap().schedule().passes, 2);
    let program = plan(&catalog, &["HIGH LOW"]).unwrap();
    let passes: Vec<Vec<_>> = program.passes().map(|pass| pass.iter().map(|it| it.accumulated).collect()).collect();
    assert_eq!(passes, [[None, Some(Resolution::High)], [None, Some(Resolution::Low)]]);
}

#[test]
fn an_unknown_counter_is_answered_with_near_ones() {
    let error = plan(&catalog(&[("Occupancy", "1")]), &["A0 ocupancy"]).unwrap_err();
    assert_eq!(error, CounterError::Unknown { name: "ocupancy".into(), near: vec!["Occupancy".into()] });
}

fn valid_expressions() -> impl Strategy<Value = String> {
    "A[0-9]|B[0-3]|units|[0-9]|accumulate\\(A[0-2], (HIGH|LOW)_RES\\)".prop_recursive(4, 24, 2, |inner| {
        prop_oneof![
            (inner.clone(), "[-+*/]", inner.clone()).prop_map(|(left, sign, right)| format!("({left}{sign}{right})")),
            (inner.clone(), "(sum|min|max|avr)(, \\[(DIE|UNIT)\\])?")
                .prop_map(|(x, how)| format!("reduce({x}, {how})")),
            (inner, "(DIE|UNIT)=\\[[01](:[12])?\\]").prop_map(|(x, choice)| format!("select({x}, [{choice}])")),
        ]
    })
}

/// A valid expression with a stretch of it replaced.
fn damaged_expressions() -> impl Strategy<Value = String> {
    let patch = "[-+*/()\\[\\],:=. 0-9eAX]{0,3}|\\PC|reduce|select\\(|4294967296";
    (valid_expressions(), any::<prop::sample::Index>(), 0..4_usize, patch).prop_map(|(mut text, at, cut, patch)| {
        let start = at.index(text.len());
        text.replace_range(start..text.len().min(start + cut), &patch);
        text
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn any_text_is_refused_in_one_line_or_fills_its_dimensions(text in damaged_expressions()) {
        match plan(&catalog(&[("X", &text)]), &["X"]) {
            Ok(program) => prop_assert_eq!(count(&program, 2).len(), 2 * program.schedule().width()),
            Err(error) => prop_assert_eq!(error.to_string().lines().count(), 1),
        }
    }

    #[test]
    fn a_counter_has_the_same_value_in_any_company(texts in [valid_expressions(), valid_expressions(), valid_expressions()]) {
        let catalog = catalog(&[("X", &texts[0]), ("Y", &texts[1]), ("Z", &texts[2])]);
        let names: Vec<_> = ["X", "A3", "Y", "B9", "Z"].into_iter().filter(|it| catalog.counter(it).is_ok()).collect();
        let bits = |group: &str| count(&plan(&catalog, &[group]).unwrap(), 1).into_iter().map(f64::to_bits);
        prop_assert!(bits(&names.join(" ")).eq(names.iter().flat_map(|name| bits(name))));
    }
}
