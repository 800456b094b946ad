//! A verdict needs both exit status and output: NVIDIA's older samples exit with 0 when they fail,
//! and print PASSED with no GPU.

use regex::Regex;

use super::Sample;
use crate::gpu::CudaError;

const FAILURE: &str = r"\bFAIL(ED|URE)?\b";
const WAIVER: &str = r"\bWAIVED\b|\bWaiving\b";
const EMULATION: &str = r"Device Emulation|9999\.9999|revision number:\s+9999|libcudartemu";
/// CUDA gives this error for a buffer of another vendor's OpenGL.
const FOREIGN_GL: &str = r"\(cudaErrorUnknown\).*cudaGraphicsGLRegister";
const MAX_REASON_CHARS: usize = 200;

#[derive(Clone, Debug, PartialEq)]
pub enum SampleVerdict {
    Passed,
    Failed(String),
    /// This card or driver cannot run the sample, which says nothing about the image.
    CannotRunHere(String),
}

impl Sample {
    /// Judges a run that ended by itself; `output` is stdout and stderr together.
    pub fn judge(&self, status: i64, output: &str) -> SampleVerdict {
        let output = &output.replace('\r', "");
        let line_with = |pattern: &str| line_with(pattern, output);
        if line_with(EMULATION).is_some() {
            return SampleVerdict::Failed("it ran on an emulated device, not on a GPU".into());
        }
        let failure = self.expected.fail.iter().map(String::as_str).chain([FAILURE]).find_map(line_with);
        let waiver = line_with(WAIVER);
        let missing = self.expected.pass.iter().find(|pattern| line_with(pattern).is_none());
        if status == 0 && failure.is_none() && waiver.is_none() && missing.is_none() {
            return SampleVerdict::Passed;
        }
        if line_with(FOREIGN_GL).is_some() {
            return SampleVerdict::CannotRunHere("this card does not draw the X display's OpenGL".into());
        }
        let last_line = output.lines().map(shorten).rfind(|line| !line.is_empty());
        if let Some(CudaError { cause, code, is_limit, .. }) = CudaError::named_in(output) {
            let why = format!("{cause} (error {code})");
            return if *is_limit { SampleVerdict::CannotRunHere(why) } else { SampleVerdict::Failed(why) };
        }
        if let Some(line) = failure {
            SampleVerdict::Failed(line.trim_start_matches("FAILED: ").to_owned())
        } else if waiver.is_some() || self.expected.waived_status == Some(status) {
            SampleVerdict::CannotRunHere(waiver.or(last_line).unwrap_or("it waived itself".into()))
        } else if status == 0 {
            SampleVerdict::Failed("it exited with status 0, but never reported success".into())
        } else {
            let detail = last_line.map(|line| format!(": {line}")).unwrap_or_default();
            SampleVerdict::Failed(format!("it exited with status {status}{detail}"))
        }
    }
}

/// Returns the line in which the first match of `pattern` ends. An invalid pattern matches nothing.
fn line_with(pattern: &str, output: &str) -> Option<String> {
    let end = Regex::new(pattern).ok()?.find(output)?.end();
    let start = output[..end].rfind('\n').map_or(0, |newline| newline + 1);
    Some(shorten(output[start..].lines().next().unwrap_or_default()))
}

fn shorten(line: &str) -> String {
    line.trim().chars().filter(|letter| !letter.is_control()).take(MAX_REASON_CHARS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gputest::samples::catalogue::CATALOGUE;
    use crate::gputest::samples::{nvidia, own};

    fn judge(name: &str, toolkit: &str, status: i64, output: &str) -> String {
        let sample = match CATALOGUE.nvidia.iter().find(|listed| listed.name == name) {
            Some(listed) => nvidia::in_image(listed, &toolkit.parse().unwrap(), true),
            None => own::sample(CATALOGUE.own.iter().find(|listed| listed.name == name).unwrap()),
        };
        format!("{:?}", sample.judge(status, output))
    }

    #[test]
    fn a_pass_needs_the_status_and_the_text() {
        assert_eq!(judge("vector-add", "13.0", 0, "Device 0: A\r\nPASSED\r\n"), "Passed");
        assert!(judge("vector-add", "13.0", 139, "PASSED\n").contains("status 139"));
        assert!(judge("vector-add", "13.0", 0, "").contains("never reported success"));
        let verdict = judge("cufft", "13.0", 1, "FAILED: element 3 is 1, not 2\n");
        assert_eq!(verdict, r#"Failed("element 3 is 1, not 2")"#);
        assert_eq!(judge("smokeParticles", "9.1", 0, "a\n  OK\nb\n  OK\n"), "Passed");
        assert_eq!(judge("matrixMul", "4.0", 0, "[matrixMul] test results...\nPASSED\n"), "Passed");
    }

    #[test]
    fn old_samples_that_claim_success_do_not_pass() {
        for (name, toolkit, output) in [
            ("deviceQuery", "3.0", "Device 0: \"Device Emulation (CPU)\"\nPASSED\n"),
            ("deviceQuery", "4.2", "There is no device supporting CUDA\nPASSED\n"),
            ("deviceQuery", "9.1", "There are no available device(s)\nNumDevs = 0\nResult = PASS\n"),
            ("vectorAdd", "3.0", "PASSED\nTest FAILED\n"),
            ("smokeParticles", "9.1", "  OK\n"),
            ("randomFog", "9.1", "runtime error (no memory)\n"),
            ("fluidsGL", "9.1", "ERROR: Support for OpenGL 1.5 is missing"),
        ] {
            assert!(judge(name, toolkit, 0, output).starts_with("Failed"), "{output}");
        }
    }

    #[test]
    fn limits_of_the_machine_are_neither_pass_nor_failure() {
        for (name, toolkit, status, output, why) in [
            ("ptx-jit", "13.5", 1, "FAILED: error 222 (CUDA_ERROR_UNSUPPORTED_PTX_VERSION)", "error 222"),
            ("vector-add", "3.0", 1, "FAILED: launch: error 8: invalid device function", "no code"),
            ("matrixMul", "9.1", 1, "CUDA error code=35(cudaErrorInsufficientDriver)", "driver is older"),
            ("randomFog", "4.0", 0, "&&&& WAIVED randomFog\n", "WAIVED"),
            ("fluidsGL", "12.4", 1, "code=999(cudaErrorUnknown) \"cudaGraphicsGLRegisterBuffer(", "OpenGL"),
            ("fluidsGL", "9.1", 2, "no display\n", "no display"),
        ] {
            let verdict = judge(name, toolkit, status, output);
            assert!(verdict.starts_with("CannotRunHere") && verdict.contains(why), "{verdict}");
        }
    }

    #[test]
    fn a_driver_that_was_not_attached_is_a_failure() {
        for error in ["error 35: no libcuda.so.1 was found", "error 34 (cudaErrorStubLibrary)"] {
            assert!(judge("vector-add", "13.0", 1, &format!("FAILED: f: {error}")).starts_with("Failed"));
        }
    }

    #[test]
    fn every_pattern_of_the_catalogue_is_valid() {
        for listed in &CATALOGUE.nvidia {
            assert!(!listed.pass.is_empty());
            let mut patterns = listed.pass.iter().chain(&listed.sdk_pass).chain(&listed.fail);
            assert!(patterns.all(|pattern| Regex::new(pattern).is_ok()), "{}", listed.name);
        }
    }
}
