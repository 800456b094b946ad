//! Link stubs: libraries with the driver's function names and none of its code.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use regex::bytes::{Captures, Regex};

use crate::model::Platform;
use crate::oci::elf::write_stub;

const CUDA_ERROR_STUB_LIBRARY: u8 = 34;
const NVML_ERROR_DRIVER_NOT_LOADED: u8 = 9;

/// Builds a shared library that exports every function that `headers` declare, under all its names.
pub fn link_stub(soname: &str, headers: &[&[u8]], platform: Platform) -> Result<Vec<u8>> {
    let names = function_names(&headers.join(&b'\n'));
    ensure!(!names.is_empty(), "cannot make a stub of {soname}: its header declares no driver function");
    ensure!(!soname.is_empty() && !soname.contains('\0'), "{soname:?} cannot be the name of a library");
    let is_nvml = names.iter().all(|name| name.starts_with(b"nvml"));
    let status = if is_nvml { NVML_ERROR_DRIVER_NOT_LOADED } else { CUDA_ERROR_STUB_LIBRARY };
    write_stub(soname, &Vec::from_iter(names), status, platform)
}

/// Every branch of the preprocessor counts: a program may be built with any of them.
fn function_names(header: &[u8]) -> BTreeSet<Vec<u8>> {
    fn regex(pattern: &str) -> Regex {
        Regex::new(&format!("(?m-u){pattern}")).expect("the patterns are valid")
    }
    static COMMENT: LazyLock<Regex> = LazyLock::new(|| regex(r"(?s:/\*.*?\*/)|//.*|\\\r?\n"));
    static DECLARED: LazyLock<Regex> =
        LazyLock::new(|| regex(r"\b(?:CUDAAPI|DECLDIR)\s[\w\s*]*?\b((?:cu|nvml)[A-Z]\w*)\s*\("));
    static RENAMED: LazyLock<Regex> = LazyLock::new(|| {
        regex(r"#\s*define[ \t]+(\w+)[ \t]+(?:__CUDA_API_(PTDS|PTSZ)\([ \t]*)?((?:cu|nvml)[A-Z]\w*)")
    });

    let code = COMMENT.replace_all(header, b" ");
    let declared: BTreeSet<_> = DECLARED.captures_iter(&code).map(|found| found[1].to_vec()).collect();
    let mut names = declared.clone();
    let is_function = |found: &Captures| declared.contains(&found[1]) || declared.contains(&found[3]);
    for found in RENAMED.captures_iter(&code).filter(is_function) {
        names.extend([found[1].to_vec(), found[3].to_vec()]);
        let per_thread = found.get(2).map(|suffix| suffix.as_bytes().to_ascii_lowercase());
        names.extend(per_thread.map(|suffix| [&found[3], b"_", &suffix].concat()));
    }
    names
}

#[cfg(test)]
mod tests {
    use object::{Object, ObjectSymbol};

    use super::*;
    use crate::oci::ElfInfo;

    const HEADER: &str = "
        #define CUDAAPI __stdcall
        #define cuMemAlloc   cuMemAlloc_v2
        #define cuMemcpyHtoD __CUDA_API_PTDS(cuMemcpyHtoD_v2)
            #define cuLaunchKernel \\\r\n __CUDA_API_PTSZ(cuLaunchKernel)
        #define cuFormerInit cuInit
        #define cuSomeType cuOtherType
        /* CUresult CUDAAPI cuInComment(void); */
        // CUresult CUDAAPI cuInLineComment(void);
        typedef void (CUDAAPI *cuCallback)(void *data);
        CUresult  CUDAAPI cuInit (unsigned int flags);
        __CUDA_DEPRECATED CUresult CUDAAPI
        cuMemAlloc(void *pointer);
        CUresult CUDAAPI cuMemcpyHtoD(void); CUresult CUDAAPI cuLaunchKernel(void);
        const DECLDIR char* nvmlErrorString(int status);";

    #[test]
    fn a_stub_exports_every_name_of_every_function() {
        for platform in Platform::ALL {
            let stub = link_stub("libcuda.so.1", &[HEADER.as_bytes()], platform).unwrap();
            let file = object::File::parse(&stub[..]).unwrap();
            let names: Vec<_> = file.dynamic_symbols().map(|symbol| symbol.name().unwrap()).collect();
            assert_eq!(
                names.join(" "),
                "cuFormerInit cuInit cuLaunchKernel cuLaunchKernel_ptsz cuMemAlloc cuMemAlloc_v2 \
                 cuMemcpyHtoD cuMemcpyHtoD_v2 cuMemcpyHtoD_v2_ptds nvmlErrorString"
            );
            let info = ElfInfo::read(&stub[..], &mut Vec::new()).unwrap();
            assert_eq!((info.platform(), info.soname.as_deref()), (Some(platform), Some("libcuda.so.1")));
        }
    }

    #[test]
    fn a_header_with_no_function_is_refused() {
        let error = link_stub("libcuda.so.1", &[b"<html>"], Platform::Amd64).unwrap_err();
        assert!(error.to_string().contains("declares no driver function"));
    }
}
