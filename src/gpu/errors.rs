//! The CUDA errors that the machine causes, rather than the program.

pub struct CudaError {
    /// The error's number in the driver API, and in the runtime from CUDA 10.1 on.
    pub code: u32,
    /// The error's names and messages, which unlike its number are the same in every version.
    pub texts: &'static [&'static str],
    pub cause: &'static str,
    pub remedy: &'static str,
    /// Whether the error shows that this card or driver cannot run the code, rather than a broken set-up.
    pub is_limit: bool,
}

const ERRORS: &[CudaError] = &[
    CudaError {
        code: 34,
        texts: &["StubLibrary", "STUB_LIBRARY", "driver is a stub library"],
        cause: "a link stub was loaded in place of the driver",
        remedy: "take the `stubs` folder off LD_LIBRARY_PATH",
        is_limit: false,
    },
    CudaError {
        code: 35,
        texts: &["InsufficientDriver", "driver version is insufficient"],
        cause: "the driver is older than this toolkit needs, or was not found",
        remedy: "use a newer driver or an older toolkit",
        is_limit: true,
    },
    CudaError {
        code: 36,
        texts: &["CallRequiresNewerDriver", "not supported in the installed CUDA driver"],
        cause: "the program makes a call that needs a newer driver",
        remedy: "use a newer driver or an older toolkit",
        is_limit: true,
    },
    CudaError {
        code: 46,
        texts: &["DevicesUnavailable", "DEVICE_UNAVAILABLE", "busy or unavailable"],
        cause: "the card is in an exclusive compute mode and in use",
        remedy: "wait for it, or choose another card with --gpus",
        is_limit: true,
    },
    CudaError {
        code: 100,
        texts: &["cudaErrorNoDevice", "ERROR_NO_DEVICE", "no CUDA-capable device"],
        cause: "CUDA sees no card",
        remedy: "check CUDA_VISIBLE_DEVICES, and that a card in MIG mode has an instance",
        is_limit: false,
    },
    CudaError {
        code: 209,
        // Before CUDA 9, the runtime calls this an invalid device function.
        texts: &[
            "NoKernelImageForDevice",
            "NO_BINARY_FOR_GPU",
            "no kernel image is available",
            "invalid device function",
            "InvalidDeviceFunction",
            "STATUS_ARCH_MISMATCH",
        ],
        cause: "the program holds no code that this card can run",
        remedy: "compile for the card's own architecture",
        is_limit: true,
    },
    CudaError {
        code: 221,
        texts: &["JitCompilerNotFound", "JIT_COMPILER_NOT_FOUND", "JIT compiler library not found"],
        cause: "the driver's PTX compiler is missing",
        remedy: "install the driver's libnvidia-ptxjitcompiler",
        is_limit: false,
    },
    CudaError {
        code: 222,
        texts: &["UnsupportedPtxVersion", "UNSUPPORTED_PTX_VERSION", "unsupported toolchain"],
        cause: "the toolkit's PTX is newer than the driver",
        remedy: "use machine code for the card, or a newer driver",
        is_limit: true,
    },
    CudaError {
        code: 802,
        texts: &["SystemNotReady", "SYSTEM_NOT_READY", "system not yet initialized"],
        cause: "a service that the cards need is not running",
        remedy: "start nvidia-fabricmanager",
        is_limit: false,
    },
    CudaError {
        code: 803,
        texts: &["SystemDriverMismatch", "SYSTEM_DRIVER_MISMATCH", "unsupported display driver"],
        cause: "libcuda does not match the kernel module",
        remedy: "reboot after a driver upgrade, and take any `compat` folder off LD_LIBRARY_PATH",
        is_limit: false,
    },
    CudaError {
        code: 804,
        texts: &["CompatNotSupportedOnDevice", "COMPAT_NOT_SUPPORTED", "forward compatibility was attempted"],
        cause: "a libcuda newer than the kernel module was loaded, which this card does not allow",
        remedy: "reboot after a driver upgrade, and take any `compat` folder off LD_LIBRARY_PATH",
        is_limit: false,
    },
];

impl CudaError {
    pub fn from_code(code: u32) -> Option<&'static Self> {
        ERRORS.iter().find(|error| error.code == code)
    }

    /// Finds the first known error that a program's output mentions.
    pub fn named_in(output: &str) -> Option<&'static Self> {
        ERRORS.iter().find(|error| error.texts.iter().any(|text| output.contains(text)))
    }
}
