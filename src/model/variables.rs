//! References to variables in a recipe's `env`, as a Dockerfile writes them.

use anyhow::{Result, bail, ensure};

use crate::util::pattern;

/// Linux starts no program with a longer variable.
const MAX_VALUE_BYTES: usize = 128 << 10;

pub enum Reference<'a> {
    /// `$$`
    Dollar,
    /// `$NAME` or `${NAME}`
    Value(&'a str),
    /// `${NAME:-TEXT}`, which gives the text if the variable is empty or unset.
    OrElse(&'a str, &'a str),
    /// `${NAME:+TEXT}`, which gives the text only if the variable has a value.
    IfSet(&'a str, &'a str),
}

/// Replaces each reference in `text` by the result of `replace`, or keeps it as written if that is `None`.
pub fn substitute(text: &str, replace: &dyn Fn(Reference) -> Result<Option<String>>) -> Result<String> {
    pattern!(REFERENCE = r"\$(?:\$|(?<bare>[A-Za-z_][[:word:]]*)"
        r"|\{(?:(?<name>[[:word:]]+)(?::(?<sign>[-+])(?<text>(?:[^{}]|\{[^{}]*\})*))?\})?)");
    let (mut result, mut end) = (String::new(), 0);
    for found in REFERENCE.captures_iter(text) {
        let (whole, part) = (found.get_match(), |name| found.name(name).map(|part| part.as_str()));
        let reference = match (part("bare").or(part("name")), part("sign").zip(part("text"))) {
            (Some(name), None) => Reference::Value(name),
            (Some(name), Some(("-", text))) => Reference::OrElse(name, text),
            (Some(name), Some((_, text))) => Reference::IfSet(name, text),
            (None, _) if whole.as_str() == "$$" => Reference::Dollar,
            (None, _) => {
                bail!("`${{` must start ${{NAME}}, ${{NAME:-TEXT}} or ${{NAME:+TEXT}}; `$$` is a dollar sign")
            }
        };
        result += &text[end..whole.start()];
        result += replace(reference)?.as_deref().unwrap_or(whole.as_str());
        ensure!(result.len() <= MAX_VALUE_BYTES, "the value is over the limit of 128 KiB");
        end = whole.end();
    }
    Ok(result + &text[end..])
}

/// `value` with each reference to its own `variable` replaced by the extended recipe's value.
pub fn inherit(variable: &str, value: &str, inherited: &str) -> Result<String> {
    // Braces keep a name at the end of the inherited value apart from the text that will follow it.
    let braced = substitute(inherited, &|reference| match reference {
        Reference::Value(name) => Ok(Some(format!("${{{name}}}"))),
        _ => Ok(None),
    })?;
    substitute(value, &|reference| match reference {
        Reference::Value(name) | Reference::OrElse(name, _) if name == variable => Ok(Some(braced.clone())),
        Reference::IfSet(name, text) if name == variable => inherit(variable, text, inherited).map(Some),
        _ => Ok(None),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::util::seeded(1000))]

        #[test]
        fn text_whose_references_are_all_kept_is_unchanged_or_refused(text in "[$A{}:+é -]{0,12}") {
            match substitute(&text, &|_| Ok(None)) {
                Ok(kept) => prop_assert_eq!(kept, text),
                Err(_) => prop_assert!(text.contains("${"), "{}", text),
            }
        }
    }
}
