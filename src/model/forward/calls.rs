//! What becomes of each call of a forwarded library, from `recipes/forward/`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::model::version::Version;

static GROUPS: LazyLock<Vec<Group>> = LazyLock::new(|| {
    let files = [
        include_str!("../../../recipes/forward/adapted.toml"),
        include_str!("../../../recipes/forward/calls.toml"),
    ];
    let read = |text| toml::from_str::<File>(text).expect("the shipped table is valid").calls;
    files.into_iter().flat_map(read).collect()
});

#[derive(Deserialize)]
struct File {
    calls: Vec<Group>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Group {
    library: String,
    since: Option<Version>,
    before: Option<Version>,
    names: String,
    #[serde(default)]
    action: Action,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub enum Action {
    #[default]
    Forward,
    Rename {
        to: String,
    },
    /// Ends the program.
    Refuse,
    /// Replaces an argument's old value by the new one. Any other value ends the program.
    Translate {
        argument: i32,
        values: Vec<[i32; 2]>,
    },
    /// Succeeds without a call if argument 1 has this value. Any other value ends the program.
    Accept {
        value: i32,
    },
    /// Creates a generator, and gives a pseudorandom one this ordering.
    Order {
        setter: String,
        value: i32,
    },
    /// Chooses the first algorithm of the call's `_v7` form whose workspace, as `size` gives it, is allowed.
    Choose {
        size: String,
    },
    /// Writes the old library's version where this argument points.
    StoreVersion {
        argument: i32,
    },
    ReturnVersion,
    ReturnToolkit,
    /// Writes one of the three numbers of the old library's version.
    Property,
}

/// Every call that a library has in this toolkit, by its full name.
pub fn of(prefix: &str, toolkit: &Version) -> BTreeMap<String, &'static Action> {
    let applies =
        |group: &&Group| group.library == prefix && is_between(toolkit, &group.since, &group.before);
    let calls = |group: &'static Group| {
        let names = group.names.split_whitespace().flat_map(expand);
        names.map(move |name| (format!("{prefix}{name}"), &group.action))
    };
    // A map keeps the last value of a key.
    GROUPS.iter().rev().filter(applies).flat_map(calls).collect()
}

pub fn is_between(toolkit: &Version, since: &Option<Version>, before: &Option<Version>) -> bool {
    since.as_ref().is_none_or(|since| toolkit >= since)
        && before.as_ref().is_none_or(|before| toolkit < before)
}

fn expand(pattern: &str) -> Vec<String> {
    let Some((start, rest)) = pattern.split_once('{') else { return vec![pattern.to_owned()] };
    let (choices, end) = rest.split_once('}').expect("the shipped braces are closed");
    choices.split(',').map(|choice| format!("{start}{choice}{end}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_is_treated_as_its_own_release_declared_it() {
        let action =
            |prefix, toolkit: &str, name: &str| of(prefix, &toolkit.parse().unwrap()).get(name).copied();
        assert_eq!(action("cublas", "9.2.148", "cublasZgemm_v2"), Some(&Action::Forward));
        assert!(matches!(action("cublas", "10.2.89", "cublasGemmEx"), Some(Action::Translate { .. })));
        assert_eq!(action("cublas", "11.0.3", "cublasGemmEx"), Some(&Action::Forward));
        assert_eq!(action("cublasLt", "10.2.89", "cublasLtMatmul"), Some(&Action::Refuse));
        assert_eq!(action("cublasLt", "11.2.2", "cublasLtMatmul"), Some(&Action::Forward));
        assert_eq!(action("cusparse", "9.2.148", "cusparseScsrmv"), Some(&Action::Refuse));
        assert_eq!(action("cublas", "9.2.148", "cublasSetBackdoor"), None);
    }
}
