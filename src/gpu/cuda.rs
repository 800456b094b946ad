//! The CUDA driver API, through cudarc. cudarc panics on a missing library or function, so each
//! symbol is looked up before the call. Only functions that old drivers have are used.
#![expect(unsafe_code, reason = "cudarc's safe layer needs functions that old drivers lack")]

use std::ffi::{CStr, CString};
use std::fmt;

use cudarc::driver::sys::{self, CUdevice, CUdevice_attribute as Attribute};
use cudarc::driver::{DriverError, result};

use super::card::{Card, cuda_version, major_minor};
use super::pci;
use crate::model::Version;

const THREADS: u32 = 128;

/// Each thread stores the square of its number.
const KERNEL: &str = include_str!("squares.ptx");

#[derive(Clone, Debug, PartialEq)]
pub enum Failure {
    NoLibrary,
    MissingFunction(&'static str),
    Call { function: &'static str, code: u32 },
    WrongResult,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NoLibrary => write!(f, "libcuda.so.1 cannot be loaded"),
            Self::MissingFunction(function) => write!(f, "the driver has no {function}"),
            Self::Call { function, code } => write!(f, "{function} gave error {code}"),
            Self::WrongResult => write!(f, "the kernel computed wrong numbers"),
        }
    }
}

/// An `Api` exists only once `libcuda` is loaded.
pub struct Api(());

impl Api {
    pub fn load() -> Result<Self, Failure> {
        // SAFETY: loading the driver runs only its own initialisers.
        unsafe { sys::is_culib_present() }.then_some(Self(())).ok_or(Failure::NoLibrary)
    }

    pub fn version(&self) -> Option<Version> {
        let mut number = 0;
        // SAFETY: the call writes one integer.
        self.call("cuDriverGetVersion", || unsafe { sys::cuDriverGetVersion(&raw mut number) }.result())
            .ok()?;
        cuda_version(number)
    }

    /// Lists the visible cards in CUDA's own order.
    pub fn cards(&self) -> Result<Vec<Card>, Failure> {
        self.call("cuInit", result::init)?;
        let count = self.call("cuDeviceGetCount", result::device::get_count)?;
        (0..count.unsigned_abs()).map(|index| self.card(index)).collect()
    }

    /// Compiles a kernel from PTX, runs it on one of `cards()`, and checks its numbers.
    pub fn run_kernel(&self, card: &Card) -> Result<(), Failure> {
        let device = self.device(card.index)?;
        let mut context = std::ptr::null_mut();
        // SAFETY: the call writes one handle. Destroying the context frees all its resources.
        self.call("cuCtxCreate_v2", || unsafe { sys::cuCtxCreate_v2(&raw mut context, 0, device) }.result())?;
        let squares = self.squares(card);
        let destroyed = self.call("cuCtxDestroy_v2", || unsafe { sys::cuCtxDestroy_v2(context) }.result());
        if squares?.into_iter().ne((0..THREADS).map(|thread| thread * thread)) {
            return Err(Failure::WrongResult);
        }
        destroyed
    }

    fn squares(&self, card: &Card) -> Result<[u32; THREADS as usize], Failure> {
        let ptx = CString::new(ptx_for(card)).expect("the kernel's text holds no NUL");
        let mut squares = [0; THREADS as usize];
        // SAFETY: a context is current, the kernel's one parameter is the buffer's address, and
        // the buffer has a word for each thread.
        unsafe {
            let module = self.call("cuModuleLoadData", || result::module::load_data(ptx.as_ptr().cast()))?;
            let kernel =
                self.call("cuModuleGetFunction", || result::module::get_function(module, c"squares".into()))?;
            let mut buffer = self.call("cuMemAlloc_v2", || result::malloc_sync(size_of_val(&squares)))?;
            let parameters = &mut [(&raw mut buffer).cast()];
            self.call("cuLaunchKernel", || {
                result::launch_kernel(kernel, (1, 1, 1), (THREADS, 1, 1), 0, std::ptr::null_mut(), parameters)
            })?;
            self.call("cuMemcpyDtoH_v2", || result::memcpy_dtoh_sync(&mut squares, buffer))?;
        }
        Ok(squares)
    }

    fn device(&self, index: u32) -> Result<CUdevice, Failure> {
        self.call("cuDeviceGet", || result::device::get(index.cast_signed()))
    }

    fn card(&self, index: u32) -> Result<Card, Failure> {
        let device = self.device(index)?;
        // SAFETY, for all below: `device` comes from the driver, and each buffer's length is passed.
        let attribute = |which| {
            self.call("cuDeviceGetAttribute", || unsafe { result::device::get_attribute(device, which) }).ok()
        };
        let major = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
        let minor = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
        let memory = self.call("cuDeviceTotalMem_v2", || unsafe { result::device::total_mem(device) });
        let mut address = [0u8; 32];
        let bus_id = || unsafe { sys::cuDeviceGetPCIBusId(address.as_mut_ptr().cast(), 32, device) }.result();
        let has_address = self.call("cuDeviceGetPCIBusId", bus_id).is_ok();
        let address = CStr::from_bytes_until_nul(&address).ok().filter(|_| has_address);
        Ok(Card {
            index,
            name: self.call("cuDeviceGetName", || result::device::get_name(device))?,
            pci: address.and_then(|address| pci::address(address.to_str().ok()?)),
            capability: major.zip(minor).and_then(|(major, minor)| major_minor(major, minor)),
            total_memory: memory.ok().map(|bytes| bytes as u64),
            ..Card::default()
        })
    }

    /// Runs `call` only if the driver exports `function`.
    fn call<T>(
        &self,
        function: &'static str,
        call: impl FnOnce() -> Result<T, DriverError>,
    ) -> Result<T, Failure> {
        // SAFETY: `self` shows that the library loads, and the symbol is not used.
        unsafe { sys::culib().get::<*const ()>(function.as_bytes()) }
            .map_err(|_| Failure::MissingFunction(function))?;
        call().map_err(|error| Failure::Call { function, code: error.0 as u32 })
    }
}

/// Returns the kernel in the oldest PTX version that the card's drivers compile.
fn ptx_for(card: &Card) -> String {
    let dialect = match card.capability.as_ref().map_or(1, Version::major) {
        ..=1 => ".version 1.4\n.target sm_10",
        2..=4 => ".version 2.3\n.target sm_20\n.address_size 64",
        _ => ".version 4.0\n.target sm_50\n.address_size 64",
    };
    format!("{dialect}\n{KERNEL}")
}
