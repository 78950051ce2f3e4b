//! The report in a real browser, used with real keys and clicks. One test, since starting a browser
//! takes longer than all the rest.

use crate::browser::Browser;
use crate::made_up::{Run, amd, profile};
use rangereplay_analysis::{Filter, Group, NormalUnit, Profile, Request, analyze, number, write_page};
use rangereplay_engine::gpu::AgentInfo;
use rangereplay_engine::reason::{Cause, Reason};
use serde_json::{Value, json};
use std::fs::File;
use tempfile::TempDir;

const COUNTERS: [&str; 12] = [
    "GRBM_GUI_ACTIVE",
    "SQ_WAVES",
    "SQ_ACTIVE_INST_VALU",
    "SQ_INSTS_VALU",
    "SQ_INSTS_SALU",
    "FETCH_SIZE",
    "WRITE_SIZE@1",
    "SQ_INSTS_VALU_FMA_F32",
    "SQ_INSTS_VALU_ADD_F32",
    "SQ_INSTS_VALU_MUL_F32",
    "TCC_MISS",
    "TCC_HIT/2/2",
];

const GEMM: &str = "void blas::gemm<float, 128>(float const*, float*)";

fn hostile_name() -> String {
    let start =
        "</script><script>window.injected=1</script><img src=x onerror='window.injected=1'><!-- \"q\" @@data@@ ";
    format!("{start}{}", "W".repeat(2000 - start.len()))
}

fn rank(rank: u32, slowness: u64) -> Run {
    let mut run = Run::new(AgentInfo { id: 2 + rank, compute_units: 100 + 4 * rank, ..amd() }, &COUNTERS);
    (run.process.pid, run.process.rank) = (100 + rank, Some(rank));
    run.process.command.push(hostile_name());
    let gemm = [2e5, 800.0, 9e6, 64e3, 8e3, 700.25, 300.0, 2e7, 0.0, 0.0, 10.0, 10.0, 20.0, 30.0, 30.0];
    let copy = [2e4, 400.0, 1e4, 4e3, 1e3, 5e3, 7e3, 1e3, 0.0, 0.0, 90.0, 1.0, 2.0, 3.0, 4.0];
    let mut idle = [0.0; 15];
    idle[3] = f64::NAN;
    run.range("step", |run| {
        run.range(&hostile_name(), |run| _ = run.segment(&[(&hostile_name(), 2000, &idle)]));
        run.segment(&[(GEMM, 100_000 * slowness, &gemm), ("copy", 10_000, &copy), ("copy", 11_111, &copy)]);
    });
    let declined = run.segment(&[("copy", 0, &[])]);
    (declined.dispatches[0].time, declined.declined) = (None, Some(Reason::new(Cause::NoRoom, "")));
    run
}

struct Page {
    browser: Browser,
    folder: TempDir,
    opened: usize,
}

impl Page {
    fn open(&mut self, profile: &Profile, baseline: Option<&Profile>) {
        self.opened += 1;
        let path = self.folder.path().join(format!("{}.html", self.opened));
        write_page(profile, baseline, File::create(&path).unwrap()).unwrap();
        self.browser.open(&path);
        self.browser.evaluate("void (window.errors = [], addEventListener('error', (it) => errors.push(it.message)))");
    }

    /// Every step checks that no script has failed and that no gap shows as NaN.
    fn texts(&mut self, selector: &str) -> Vec<String> {
        let reply = self.browser.evaluate(&format!(
            "[[...document.querySelectorAll({})].map((it) => it.textContent), errors, \
              /NaN|undefined|Infinity|null/.exec(document.querySelector('main').innerHTML)?.[0] ?? '']",
            json!(selector)
        ));
        assert_eq!((&reply[1], &reply[2]), (&json!([]), &json!("")), "at {selector}");
        serde_json::from_value(reply[0].clone()).unwrap()
    }

    fn text(&mut self, selector: &str) -> String {
        self.texts(selector).concat()
    }

    fn column(&mut self, title: &str) -> Vec<String> {
        let index = self.texts("#kernel-table th").iter().position(|known| known == title).expect(title);
        self.texts(&format!("#kernel-table td:nth-child({})", index + 1))
    }

    fn click(&mut self, selector: &str, text: &str) {
        let at = self.browser.evaluate(&format!(
            "((it) => (it.scrollIntoView({{ block: 'center' }}), it = it.getBoundingClientRect(), \
              [it.x + it.width / 2, it.y + it.height / 2].map(Math.round)))\
             ([...document.querySelectorAll({})].find((it) => it.textContent.includes({})))",
            json!(selector),
            json!(text)
        ));
        self.browser.protocol.click(at[0].as_i64().unwrap(), at[1].as_i64().unwrap());
    }

    fn press(&mut self, keys: &[&str]) {
        keys.iter().for_each(|key| self.browser.protocol.press(key));
    }
}

#[test]
fn the_page_works_in_a_browser() {
    let mut page = Page { browser: Browser::start(), folder: tempfile::tempdir().unwrap(), opened: 0 };
    let run = profile(&[rank(0, 1), rank(1, 3)]);
    page.open(&run, None);
    names_stay_text(&mut page);
    gaps_show_their_cause(&mut page);
    columns_sort(&mut page);
    units_switch(&mut page);
    kernels_are_filtered(&mut page);
    the_keyboard_drills_down(&mut page);

    let mut before = rank(0, 2);
    before.segment(&[("gone", 7000, &[1.0; 15])]);
    let baseline = profile(&[before]);
    page.open(&run, Some(&baseline));
    assert_eq!(page.column("Change"), ["0.0%", "0.0%", "gone", "0.0%"]);
    figures_equal_the_terminals(&mut page, &run, &baseline);

    let mut bare = Run::new(AgentInfo { simulated: true, ..amd() }, &[]);
    bare.segment(&[("k", 100, &[])]);
    page.open(&profile(&[bare]), None);
    assert!(page.text("#gpus").contains("simulated"));
    the_roofline_is_empty(&mut page, "No kernel is plotted. For k, SQ_INSTS_VALU_FMA_F64 was not collected.");

    page.open(&profile(&[Run::new(amd(), &[])]), None);
    assert_eq!(page.text("#kernels .empty"), "The run has no dispatches.");
    the_roofline_is_empty(&mut page, "No kernel is plotted");
}

fn names_stay_text(page: &mut Page) {
    page.click("#kernel-table tbody tr", "script");
    assert_eq!(page.text("#full-name"), hostile_name());
    assert!(page.texts("#range-table .name").contains(&hostile_name()));
    let harm = "[window.injected ?? 0, document.images.length, document.documentElement.scrollWidth > innerWidth]";
    assert_eq!(page.browser.evaluate(harm), json!([0, 0, false]));
}

fn gaps_show_their_cause(page: &mut Page) {
    assert_eq!(page.column("L2 hit"), ["90.0%", "~10.0%", "N/A"]);
    assert_eq!(page.column("Occup."), ["N/A"; 3]);
    assert!(page.column("Memory")[1].starts_with("!116"), "beyond the peak, and not clamped");
    let line = ["L2 hit rate", "its denominator, TCC_HIT + TCC_MISS, is 0", "N/A"];
    assert!(page.texts(".metric > span").windows(3).any(|shown| shown == line));
    assert_eq!(page.texts("#kernel-table [data-tip='N/A: SQ_WAVE_CYCLES was not collected']").len(), 3);
    assert_eq!(page.texts("#roofline circle").len(), 2);
}

fn columns_sort(page: &mut Page) {
    page.click("#kernel-table th button", "Calls");
    assert_eq!(page.column("Calls"), ["6", "2", "2"]);
    page.click("#kernel-table th button", "L2 hit");
    assert_eq!(page.column("L2 hit"), ["90.0%", "~10.0%", "N/A"]);
    page.click("#kernel-table th button", "L2 hit");
    assert_eq!(page.column("L2 hit"), ["~10.0%", "90.0%", "N/A"]);
    page.click("#kernel-table th button", "Time");
}

fn units_switch(page: &mut Page) {
    assert_eq!(page.column("Instructions")[0], "~72,000");
    page.click("#units label", "per wave");
    assert_eq!(page.column("Instructions")[0], "~90.0 /wave");
    for expected in ["~0.720 /cycle", "~360 M/s", "~72,000"] {
        page.press(&["u"]);
        assert_eq!(page.column("Instructions")[0], expected);
    }
}

fn kernels_are_filtered(page: &mut Page) {
    page.press(&["/", "G", "e", "m"]);
    assert_eq!(page.column("Kernel"), ["gemm<float, 128>"]);
    assert_eq!(page.column("Share"), ["100.0%"]);
    page.press(&["("]);
    assert!(page.text("#kernels .empty").starts_with("No dispatch matches"));
    the_roofline_is_empty(page, "no dispatch is selected");
    page.press(&["Escape"]);
    assert_eq!(page.column("Kernel").len(), 3);
}

fn the_keyboard_drills_down(page: &mut Page) {
    page.click("#kernel-table tbody tr", "gemm");
    page.press(&["/", "Enter", "ArrowDown", "3"]);
    assert_eq!(page.text("#detail h2"), "copy");
    assert_eq!(page.texts("#dispatch-table td:first-child"), ["3", "4", "5", "3", "4", "5"]);
    page.click("#dispatch-table tbody tr", "11.1 µs");
    page.press(&["2"]);
    assert!(page.text("#detail .head").contains("dispatch 4"));
    assert_eq!(page.texts(".heat .cell"), ["1", "2", "3", "4"]);
    page.press(&["Escape", "1"]);
    assert!(page.text("#detail .head").contains("6 dispatches"));
    // The middle of the lowest lane.
    let at = page
        .browser
        .evaluate("(scrollTo(0, 0), Math.round(document.getElementById('lanes').getBoundingClientRect().bottom))");
    page.browser.protocol.click(700, at.as_i64().unwrap() - 31);
    assert_eq!(page.text("#detail h2"), "gemm<float, 128>");
    page.press(&["t"]);
    assert_eq!(page.browser.evaluate("getComputedStyle(document.body).backgroundColor"), "rgb(14, 17, 22)");
}

fn the_roofline_is_empty(page: &mut Page, remark: &str) {
    assert!(page.texts("#roofline circle").is_empty());
    let text = page.text("#roofline");
    assert!(text.contains("DRAM: 1.00 TB/s") && text.contains("FP64") && text.contains(remark), "{text}");
}

/// Numbers are compared by their bits, which no JSON library can round.
fn figures_equal_the_terminals(page: &mut Page, run: &Profile, baseline: &Profile) {
    const DESCRIBE: &str = "((filter, unit) => {
        const bits = (it) => (it === null ? null : new BigUint64Array(Float64Array.of(it).buffer)[0].toString());
        const figure = (it, unit) => [[it.value, it.min, it.max].map(bits), it.flagged, it.approximate, it.notes,
            it.value === null ? null : number(it.value, unit)];
        const group = (it) => it && [[it.calls, it.time, it.share, it.imbalance, it.change].map(bits), it.verdict,
            [...it.view.catalogue.values()].map((measure) => figure(it.figure(measure.key), measure.unit)), group(it.baseline)];
        const { overall, groups, ranges } = analyze(data, filter, unit);
        return JSON.stringify([[overall, ...groups].map(group), groups.map((it) => it.kernel.name), ranges.map((it) => it.id)]);
    })";
    fn describe(group: &Group, units: &[&str]) -> Value {
        let bits = |value: Option<f64>| value.map(|value| value.to_bits().to_string());
        let figures = group.figures.values().zip(units).map(|(it, unit)| {
            json!([
                ([it.value, it.min, it.max].map(bits)),
                it.flagged,
                it.approximate,
                it.notes,
                it.value.map(|it| number(it, unit))
            ])
        });
        let totals = [Some(group.calls), group.time, group.share, group.imbalance, group.change].map(bits);
        json!([
            totals,
            group.verdict,
            figures.collect::<Vec<_>>(),
            group.baseline.as_ref().map(|it| describe(it, units))
        ])
    }

    let filters = [
        ["", "", "", "", ""],
        ["copy", "", "3, 5", "", ""],
        ["GEMM|w{3}", "step", "", "3", ""],
        ["", "2", "", "", "0"],
    ];
    for (texts, unit) in filters.iter().flat_map(|texts| NormalUnit::ALL.map(|unit| (texts, unit))) {
        let &[kernel, range, dispatch, agent, rank] = texts;
        let [dispatches, agents, ranks] = [dispatch, agent, rank].map(|text| text.parse().unwrap());
        let filter = Filter { kernels: vec![kernel.into()], ranges: vec![range.into()], dispatches, agents, ranks };
        let analysis = analyze(run, Some(baseline), &Request { filter, unit, ..Request::default() }).unwrap();
        let units: Vec<_> = analysis.measures.iter().map(|about| about.unit.as_str()).collect();
        let groups: Vec<_> =
            [&analysis.overall].into_iter().chain(&analysis.groups).map(|it| describe(it, &units)).collect();
        let names: Vec<_> = analysis.groups.iter().map(|group| &group.name).collect();
        let ranges: Vec<_> = analysis.ranges.iter().map(|it| it.range.id).collect();

        let filter = json!({ "kernel": kernel, "range": range, "dispatch": dispatch, "agent": agent, "rank": rank });
        let shown = page.browser.evaluate(&format!("{DESCRIBE}({filter}, {})", json!(unit)));
        let shown: Value = serde_json::from_str(shown.as_str().unwrap()).unwrap();
        assert_eq!(shown, json!([groups, names, ranges]), "{filter} {unit:?}");
    }
}
