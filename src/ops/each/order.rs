//! Chooses the next version. An outcome is `None` until its version has been tried.

use itertools::Itertools;

use super::results::Outcome;

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    OldestFirst,
    Bisect,
}

impl Order {
    pub(super) fn next(self, outcomes: &[Option<Outcome>]) -> Option<usize> {
        let is_untried = |&index: &usize| outcomes[index].is_none();
        if self == Self::OldestFirst {
            return (0..outcomes.len()).find(is_untried);
        }
        let usable = || outcomes.iter().positions(|outcome| *outcome != Some(Outcome::NotTried));
        [usable().next()?, usable().next_back()?].into_iter().find(is_untried).or_else(|| {
            let (older, newer) = change(outcomes)?;
            let between = (older..newer).filter(is_untried).collect_vec();
            between.get(between.len() / 2).copied()
        })
    }

    /// The version after `current`, if that is the same whether `current` passes or fails.
    pub(super) fn after(self, current: usize, outcomes: &[Option<Outcome>]) -> Option<usize> {
        let [passed, failed] = [Outcome::Passed, Outcome::Failed].map(|outcome| {
            let mut outcomes = outcomes.to_vec();
            outcomes[current] = Some(outcome);
            self.next(&outcomes)
        });
        passed.filter(|_| passed == failed)
    }
}

/// Finds a passing and a failing version between which no other version ran.
pub fn change(outcomes: &[Option<Outcome>]) -> Option<(usize, usize)> {
    let ran = outcomes.iter().positions(|outcome| matches!(outcome, Some(Outcome::Passed | Outcome::Failed)));
    ran.tuple_windows().find(|&(older, newer)| outcomes[older] != outcomes[newer])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::Outcome::{Failed, NotTried, Passed};
    use super::*;
    use crate::util::seeded;

    fn bisect(truth: &[Outcome]) -> Vec<Option<Outcome>> {
        let mut outcomes = vec![None; truth.len()];
        while let Some(index) = Order::Bisect.next(&outcomes) {
            assert_eq!(outcomes[index].replace(truth[index]), None);
        }
        outcomes
    }

    #[test]
    fn a_change_among_33_versions_takes_seven_runs() {
        for first_new in 1..33 {
            let outcomes = bisect(&[vec![Failed; first_new], vec![Passed; 33 - first_new]].concat());
            assert_eq!(change(&outcomes), Some((first_new - 1, first_new)));
            assert_eq!(outcomes.iter().flatten().count(), 7);
        }
    }

    #[test]
    fn only_a_version_that_is_sure_to_come_is_fetched_ahead() {
        assert_eq!(Order::OldestFirst.after(0, &[None; 5]), Some(1));
        assert_eq!(Order::Bisect.after(0, &[None; 5]), Some(4));
        assert_eq!(Order::Bisect.after(2, &[Some(Failed), None, None, None, Some(Passed)]), None);
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn ends_that_differ_give_neighbours_that_differ(
            truth in prop::collection::vec(prop::sample::select(vec![Passed, Failed, NotTried]), 0..12)
        ) {
            let usable = truth.iter().filter(|&&outcome| outcome != NotTried).collect_vec();
            let found = change(&bisect(&truth));
            prop_assert_eq!(found.is_some(), usable.first() != usable.last());
            if let Some((older, newer)) = found {
                prop_assert!(truth[older + 1..newer].iter().all(|&outcome| outcome == NotTried));
            }
        }
    }
}
