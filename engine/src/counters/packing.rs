//! Packs events into the fewest passes that their blocks' slots allow.
//!
//! Events alone need no search: the fullest block decides how many passes there are. The search is
//! for the placement, within that many passes, that keeps the most derived counters whole. It may
//! count an event in several passes where slots are spare.

use std::cmp::Reverse;
use std::collections::BTreeSet;

/// The placements tried beyond one for each set. The first descent is the greedy answer, so
/// running out costs only some counters their single pass.
const SEARCH_STEPS: usize = 20_000;

/// Events and blocks are indices.
#[derive(Clone, Debug, Default)]
pub(super) struct Problem {
    /// For each block, at least 1.
    pub slots: Vec<usize>,
    /// The block of each event.
    pub blocks: Vec<usize>,
    /// Events that work only in the same pass. Each set fits an empty pass.
    pub required: BTreeSet<BTreeSet<usize>>,
    /// Events that are better read in the same pass.
    pub preferred: BTreeSet<BTreeSet<usize>>,
}

impl Problem {
    /// The events of each pass. There is at least one pass.
    pub fn solve(&self) -> Vec<BTreeSet<usize>> {
        let mut demand = vec![0_usize; self.slots.len()];
        self.blocks.iter().for_each(|&block| demand[block] += 1);
        let least = demand.iter().zip(&self.slots).map(|(events, &slots)| events.div_ceil(slots)).fold(1, usize::max);

        let one_pass = Board::new(self, 1, &vec![0; self.slots.len()]);
        let mut preferred: Vec<_> = self.preferred.iter().filter(|set| one_pass.cost(0, set).is_some()).collect();
        preferred.sort_by_key(|set| Reverse(set.len()));
        let sets: Vec<_> = self.required.iter().chain(preferred).collect();

        (least..=least + self.required.len())
            .find_map(|passes| {
                let mut board = Board::new(self, passes, &demand);
                for (set, pass) in sets.iter().zip(search(board.clone(), &sets, self.required.len())?) {
                    if let Some(pass) = pass {
                        board.place(pass, set.iter().copied());
                    }
                }
                Some(board.fill())
            })
            .expect("a further pass for each required set is always enough")
    }
}

/// A set's turn in the search.
struct Turn {
    /// The passes not yet tried, best last. `None` leaves the set split.
    untried: Vec<Option<usize>>,
    pass: Option<usize>,
    added: Vec<usize>,
    /// How many earlier sets were left split.
    split_before: usize,
}

/// The pass of each set, by branch and bound. The first `required` sets must all get one.
fn search(mut board: Board, sets: &[&BTreeSet<usize>], required: usize) -> Option<Vec<Option<usize>>> {
    let mut best = None;
    let mut fewest_split = usize::MAX;
    let mut turns: Vec<Turn> = Vec::new();
    let mut split = 0;
    for _ in 0..=sets.len() + SEARCH_STEPS {
        if let Some(set) = sets.get(turns.len()) {
            let mut untried = if turns.len() < required { Vec::new() } else { vec![None] };
            untried.extend(board.candidates(set).into_iter().rev().map(Some));
            turns.push(Turn { untried, pass: None, added: Vec::new(), split_before: split });
        } else {
            fewest_split = split;
            best = Some(turns.iter().map(|turn| turn.pass).collect());
        }
        // Move the deepest turn that still has a promising choice on to that choice.
        loop {
            let depth = turns.len();
            let Some(turn) = turns.last_mut() else { return best };
            if let Some(pass) = turn.pass.take() {
                board.remove(pass, &turn.added);
            }
            let Some(choice) = turn.untried.pop() else {
                turns.pop();
                continue;
            };
            split = turn.split_before + usize::from(choice.is_none());
            if split < fewest_split {
                turn.pass = choice;
                if let Some(pass) = choice {
                    turn.added = board.place(pass, sets[depth - 1].iter().copied());
                }
                break;
            }
        }
    }
    best
}

/// Passes being filled. It always has room for every event that is in no pass yet.
#[derive(Clone)]
struct Board<'a> {
    problem: &'a Problem,
    passes: Vec<BTreeSet<usize>>,
    /// The empty slots of each pass and block.
    free: Vec<Vec<usize>>,
    /// For each block, the slots that are left for counting an event again.
    spare: Vec<usize>,
    /// For each event, the passes that count it.
    copies: Vec<usize>,
}

impl<'a> Board<'a> {
    fn new(problem: &'a Problem, passes: usize, demand: &[usize]) -> Self {
        Self {
            problem,
            passes: vec![BTreeSet::new(); passes],
            free: vec![problem.slots.clone(); passes],
            spare: problem.slots.iter().zip(demand).map(|(slots, events)| slots * passes - events).collect(),
            copies: vec![0; problem.blocks.len()],
        }
    }

    /// How many events `set` would count again, and add, in `pass`, if it fits.
    fn cost(&self, pass: usize, set: &BTreeSet<usize>) -> Option<(usize, usize)> {
        let mut added: Vec<_> =
            set.difference(&self.passes[pass]).map(|&it| (self.problem.blocks[it], self.copies[it] > 0)).collect();
        added.sort_unstable();
        let repeats = |events: &[(usize, bool)]| events.iter().filter(|&&(_, repeated)| repeated).count();
        let fits = added.chunk_by(|a, b| a.0 == b.0).all(|events| {
            let block = events[0].0;
            events.len() <= self.free[pass][block] && repeats(events) <= self.spare[block]
        });
        fits.then(|| (repeats(&added), added.len()))
    }

    /// The passes worth trying for `set`, cheapest first.
    fn candidates(&self, set: &BTreeSet<usize>) -> Vec<usize> {
        // Passes fill from the front, and one empty pass is as good as another.
        let in_use = self.passes.iter().take_while(|events| !events.is_empty()).count();
        let mut costs: Vec<_> =
            (0..self.passes.len().min(in_use + 1)).filter_map(|pass| Some((self.cost(pass, set)?, pass))).collect();
        costs.sort_unstable();
        if let Some(((0, 0), _)) = costs.first() {
            costs.truncate(1);
        }
        costs.into_iter().map(|(_, pass)| pass).collect()
    }

    /// Gives the events that were not in the pass before.
    fn place(&mut self, pass: usize, events: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let added: Vec<_> = events.into_iter().filter(|&event| self.passes[pass].insert(event)).collect();
        for &event in &added {
            let block = self.problem.blocks[event];
            self.free[pass][block] -= 1;
            self.spare[block] -= usize::from(self.copies[event] > 0);
            self.copies[event] += 1;
        }
        added
    }

    fn remove(&mut self, pass: usize, events: &[usize]) {
        for &event in events {
            let block = self.problem.blocks[event];
            self.passes[pass].remove(&event);
            self.copies[event] -= 1;
            self.spare[block] += usize::from(self.copies[event] > 0);
            self.free[pass][block] += 1;
        }
    }

    /// Puts each remaining event in the first pass that has a slot for it.
    fn fill(mut self) -> Vec<BTreeSet<usize>> {
        for (event, &block) in self.problem.blocks.iter().enumerate() {
            if self.copies[event] == 0 {
                let pass = self.free.iter().position(|free| free[block] > 0).expect("repeats take only spare slots");
                self.place(pass, [event]);
            }
        }
        self.passes
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::collection::{btree_set, vec};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    fn fits(problem: &Problem, events: &BTreeSet<usize>) -> bool {
        let used = |block| events.iter().filter(|&&event| problem.blocks[event] == block).count();
        problem.slots.iter().enumerate().all(|(block, &slots)| used(block) <= slots)
    }

    /// How many preferred sets are whole, if the passes are a solution at all.
    fn score(problem: &Problem, passes: &[&BTreeSet<usize>]) -> Option<usize> {
        let whole = |set: &BTreeSet<usize>| passes.iter().any(|pass| set.is_subset(pass));
        let covered = (0..problem.blocks.len()).all(|event| passes.iter().any(|pass| pass.contains(&event)));
        (covered && problem.required.iter().all(whole)).then(|| problem.preferred.iter().filter(|it| whole(it)).count())
    }

    /// The fewest passes and their best score, from every choice of full passes.
    fn brute_force(problem: &Problem) -> (usize, usize) {
        fn best<'a>(
            problem: &Problem,
            options: &'a [BTreeSet<usize>],
            chosen: &[&'a BTreeSet<usize>],
            more: usize,
        ) -> Option<usize> {
            if more == 0 {
                return score(problem, chosen);
            }
            let with = |at: usize| best(problem, &options[at + 1..], &[chosen, &[&options[at]]].concat(), more - 1);
            (0..options.len()).filter_map(with).max()
        }
        let events = problem.blocks.len();
        let subsets = (0..1_u32 << events).map(|bits| (0..events).filter(|event| bits >> event & 1 == 1).collect());
        let fitting: Vec<BTreeSet<_>> = subsets.filter(|set| fits(problem, set)).collect();
        let is_full = |set: &&BTreeSet<_>| !fitting.iter().any(|other| other.len() > set.len() && set.is_subset(other));
        let full: Vec<_> = fitting.iter().filter(is_full).cloned().collect();
        (1..).find_map(|passes| Some((passes, best(problem, &full, &[], passes)?))).unwrap()
    }

    fn problems() -> impl Strategy<Value = Problem> {
        (vec(1..=3_usize, 2), vec(0..2_usize, 2..=7)).prop_flat_map(|(slots, blocks)| {
            let sets = |most| btree_set(btree_set(0..blocks.len(), 1..=blocks.len().min(3)), 0..=most);
            (sets(2), sets(blocks.len())).prop_map(move |(required, preferred)| {
                let mut problem = Problem { slots: slots.clone(), blocks: blocks.clone(), preferred, required };
                problem.required = problem.required.iter().filter(|set| fits(&problem, set)).cloned().collect();
                problem
            })
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn packing_is_as_good_as_brute_force(problem in problems()) {
            let passes = problem.solve();
            prop_assert!(passes.iter().all(|pass| fits(&problem, pass)));
            let (fewest, most_whole) = brute_force(&problem);
            let whole = score(&problem, &passes.iter().collect::<Vec<_>>());
            prop_assert_eq!((passes.len(), whole), (fewest, Some(most_whole)));
        }
    }

    #[test]
    fn a_problem_too_large_to_search_still_takes_the_fewest_passes() {
        let preferred = (0..300).map(|set| BTreeSet::from([set % 120, (set * 7 + 1) % 120, set / 3])).collect();
        let problem = Problem { slots: vec![4], blocks: vec![0; 120], preferred, ..Problem::default() };
        let passes = problem.solve();
        assert_eq!(passes.len(), 30);
        assert!(passes.iter().all(|pass| fits(&problem, pass)));
        assert!(score(&problem, &passes.iter().collect::<Vec<_>>()).is_some_and(|whole| whole >= 20));
    }
}
