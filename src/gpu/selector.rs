use std::cmp::Reverse;
use std::str::FromStr;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use super::visible::Visible;
use super::{Card, Host};
use crate::util::Exit;

/// The value of `--gpus`.
#[derive(Clone, Debug, PartialEq)]
pub enum Selector {
    All,
    None,
    /// The card with the most free memory.
    Free,
    /// Each name is the index, UUID or UUID prefix of a card or a MIG instance.
    Cards(Vec<String>),
}

impl Selector {
    /// Picks from the `visible` cards. The only error is that a named card is unavailable.
    pub fn pick(&self, host: &Host, visible: &Visible) -> Result<Vec<Card>> {
        let offered = visible.cards_of(host);
        Ok(match self {
            Self::All => offered,
            Self::None => Vec::new(),
            Self::Free => {
                offered.into_iter().min_by_key(|card| Reverse(card.free_memory)).into_iter().collect()
            }
            Self::Cards(names) => {
                let cards: Vec<_> = names.iter().map(|name| find_card(name, host)).try_collect()?;
                if let Some(card) = cards.iter().find(|card| visible.under_slurm && !offered.contains(card)) {
                    let why = visible.explanation();
                    bail!(Exit::Usage(format!("{card} was not given to this job: {why}")));
                }
                cards.into_iter().unique_by(|card| card.number()).cloned().collect()
            }
        })
    }
}

fn find_card<'a>(name: &str, host: &'a Host) -> Result<&'a Card> {
    let all = host.cards.iter().chain(&host.instances);
    let matches = |card: &&Card| {
        let uuid = card.uuid.as_deref().unwrap_or_default().to_lowercase();
        card.number() == name
            || card.mig.is_none() && name.parse() == Ok(card.index)
            || uuid.starts_with(&name.to_lowercase())
    };
    let choices = || {
        all.clone().map(|card| format!("\n  {card} {}", card.uuid.as_deref().unwrap_or_default())).join("")
    };
    let error = |why: &str| format!("--gpus {name}: {why}");
    match all.clone().filter(matches).collect_vec()[..] {
        [card] => Ok(card),
        [] if host.cards.is_empty() => {
            bail!(Exit::NotTried(error("this machine offers no GPU; `cudaimg doctor` says why")))
        }
        [] => bail!(Exit::Usage(error("there is no such card; this machine has") + &choices())),
        _ => bail!(Exit::Usage(error("several UUIDs start like that") + &choices())),
    }
}

impl FromStr for Selector {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        // Docker's own spelling is `"device=0,1"`, quotes included.
        let text = text.trim().trim_matches('"').trim_start_matches("device=");
        Ok(match text.to_lowercase().as_str() {
            "all" => Self::All,
            "none" => Self::None,
            "free" => Self::Free,
            _ => {
                let names = text.split(',').map(|name| name.trim().to_owned()).collect_vec();
                for name in &names {
                    let upper = name.to_uppercase();
                    ensure!(
                        name.splitn(2, ':').all(|index| index.parse::<u32>().is_ok())
                            || upper.starts_with("GPU-")
                            || upper.starts_with("MIG-"),
                        "expected all, none, free, or a list of indexes and UUIDs such as 0,GPU-5f3a or MIG-9c1e"
                    );
                }
                Self::Cards(names)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pick(text: &str) -> Result<Vec<u32>> {
        pick_among(text, &Visible::default())
    }

    fn pick_among(text: &str, visible: &Visible) -> Result<Vec<u32>> {
        let card = |index, uuid: &str, free| Card {
            index,
            uuid: Some(uuid.into()),
            free_memory: Some(free),
            ..Card::default()
        };
        let cards = vec![card(0, "GPU-aa11", 5), card(1, "GPU-aa22", 9), card(2, "GPU-bb33", 9)];
        let picked = text.parse::<Selector>()?.pick(&Host { cards, ..Host::default() }, visible)?;
        Ok(picked.iter().map(|card| card.index).collect())
    }

    #[test]
    fn cards_are_chosen_by_word_index_or_uuid() {
        assert_eq!(pick("ALL").unwrap(), [0, 1, 2]);
        assert!(pick("none").unwrap().is_empty());
        assert_eq!(pick("free").unwrap(), [1]);
        assert_eq!(pick("2, gpu-AA1,GPU-bb33").unwrap(), [2, 0]);
        assert_eq!(pick("\"device=0,1\"").unwrap(), [0, 1]);
    }

    #[test]
    fn a_slurm_job_gets_only_its_own_cards() {
        let job = |list: Option<&str>| Visible::new(list.map(String::from), true);
        for (list, cards) in [
            (Some("2,0"), &[2, 0][..]),
            (Some("GPU-aa22"), &[1]),
            (Some("0,-1,2"), &[0]),
            (Some("NoDevFiles"), &[]),
            (Some(""), &[]),
            (None, &[]),
        ] {
            assert_eq!(pick_among("all", &job(list)).unwrap(), cards, "{list:?}");
        }
        assert_eq!(pick_among("free", &job(Some("0"))).unwrap(), [0]);
        assert!(pick_among("1", &job(Some("0"))).unwrap_err().to_string().contains("not given to this job"));
    }

    #[test]
    fn a_wrong_choice_is_explained() {
        for (text, why) in
            [("7", "GPU-bb33"), ("GPU-aa", "several"), ("", "expected all"), ("MIG-1", "no such card")]
        {
            assert!(pick(text).unwrap_err().to_string().contains(why), "{text}");
        }
        let error =
            Selector::Cards(vec!["0".into()]).pick(&Host::default(), &Visible::default()).unwrap_err();
        assert_eq!(error.downcast_ref::<Exit>().unwrap().status(), 3);
    }
}
