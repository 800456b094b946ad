//! Finds the line of a compiler's, linker's or build tool's output that says why it failed.

use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use crate::model::recipe;
use crate::runner::ImageToolkit;

/// A linker's message is matched without its prefix, which names a temporary file.
static CAUSE: LazyLock<Regex> = LazyLock::new(|| {
    let of_linker = "(undefined reference|multiple definition of|cannot find -l).*";
    let of_others = r"^CMake Error.*|^.*(\b(error|fatal)( #\S+)? *:|: (command )?not found|\*\*\* ).*";
    Regex::new(&format!("{of_linker}|{of_others}")).expect("it is valid")
});
static MISSING_HEADER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(\S+)\.h(pp)?: No such file").expect("it is valid"));

/// Returns the number and the text of the line that gives the cause.
pub fn cause(output: &str) -> (usize, String) {
    let lines = output.trim_end().lines().collect_vec();
    let found =
        lines.iter().enumerate().find_map(|(number, line)| Some((number, CAUSE.find(line)?.as_str())));
    match found {
        // CMake gives only the place, and the reason in the paragraph below.
        Some((number, place)) if place.starts_with("CMake Error") => (
            number,
            lines[number..].iter().map(|line| line.trim()).take_while(|line| !line.is_empty()).join(" "),
        ),
        Some((number, message)) => (number, message.to_owned()),
        None => (lines.len().saturating_sub(1), lines.last().copied().unwrap_or_default().to_owned()),
    }
}

/// Suggests the component that has a missing header. A header's name starts with its component's.
pub fn remedy(cause: &str, toolkit: &ImageToolkit) -> Option<String> {
    let header = MISSING_HEADER.captures(cause)?[1].to_lowercase();
    let components = recipe::load(&toolkit.version.series()).ok()?.components().into_keys();
    let provides_header =
        |name: &String| if name == "gl" { header.starts_with("gl/") } else { header.starts_with(name) };
    let component = components.filter(provides_header).max_by_key(String::len)?;
    let is_cudaimg_image = !toolkit.components.is_empty();
    (is_cudaimg_image && !toolkit.components.contains(&component)).then(|| format!("add --with {component}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::testing::{support, version};

    #[test]
    fn the_cause_is_preferred_to_what_follows_from_it() {
        let collect = "collect2: error: ld returned 1 exit status\nmake: *** [Makefile:2: a] Error 1";
        for (output, expected) in [
            (
                "ld: t.o: in function `main':\nt.cpp:(.text+0x1): undefined reference to `f'",
                "undefined reference to `f'",
            ),
            ("nvcc -Werror all-warnings error.cu\n/usr/bin/ld: cannot find -lfoo", "cannot find -lfoo"),
            ("a.cu(1): warning: \"error\" is unused\na.cu(2): error: no \"x\"", "a.cu(2): error: no \"x\""),
            (
                "ptxas fatal   : Unresolved extern function 'f'",
                "ptxas fatal   : Unresolved extern function 'f'",
            ),
            ("/bin/sh: 1: python3: not found", "/bin/sh: 1: python3: not found"),
            (
                "CMake Error at C.txt:3 (f):\n  Could NOT\n  find Z\n",
                "CMake Error at C.txt:3 (f): Could NOT find Z",
            ),
        ] {
            assert_eq!(cause(&format!("{output}\n{collect}")).1, expected);
        }
        assert_eq!([cause(""), cause("a\nKilled\n")], [(0, String::new()), (1, "Killed".into())]);
    }

    #[test]
    fn a_missing_header_names_its_component() {
        let components = vec!["nvcc".to_owned(), "cusparse".to_owned()];
        let toolkit = ImageToolkit { version: version("13.0"), support: support(), components };
        let remedy = |header| remedy(&format!("fatal error: {header}: No such file or directory"), &toolkit);
        for (header, name) in [("cublas_v2.h", "cublas"), ("cusparseLt.h", "cusparselt"), ("GL/glut.h", "gl")]
        {
            assert_eq!(remedy(header), Some(format!("add --with {name}")));
        }
        assert_eq!(["glib.h", "cusparse_own.h", "mine.h"].map(remedy), [None, None, None]);
    }
}
