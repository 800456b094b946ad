//! Libraries that are known to give wrong results on some cards.

use std::sync::LazyLock;

use serde::Deserialize;

use super::card::Card;
use crate::model::Version;

#[derive(Deserialize)]
pub struct WrongLibrary {
    pub name: String,
    /// The prefix `cublas` stands for `libcublas.so` and `cublasSgemm`.
    pub prefix: String,
    newest_toolkit: Version,
    /// The lowest compute capability on which the library is wrong.
    oldest_card: Version,
}

#[derive(Deserialize)]
struct Table {
    library: Vec<WrongLibrary>,
}

static TABLE: LazyLock<Table> =
    LazyLock::new(|| toml::from_str(include_str!("wrong_libraries.toml")).expect("the table is valid"));

impl WrongLibrary {
    /// Lists the toolkit's libraries that are wrong on the card.
    pub fn on(toolkit: &Version, card: &Card) -> impl Iterator<Item = &'static Self> {
        TABLE.library.iter().filter(|library| {
            toolkit.is_within(&library.newest_toolkit)
                && card.capability.as_ref().is_some_and(|capability| *capability >= library.oldest_card)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::testing::{card, version};

    #[test]
    fn only_an_old_cublas_on_a_new_card_is_wrong() {
        let count = |toolkit, capability| WrongLibrary::on(&version(toolkit), &card(capability)).count();
        assert_eq!([count("9.2.148", "9.0"), count("10.0.130", "8.6"), count("8.0", "12.0")], [1; 3]);
        assert_eq!([count("9.2.148", "7.5"), count("11.2.2", "9.0"), count("12.4", "12.0")], [0; 3]);
    }
}
