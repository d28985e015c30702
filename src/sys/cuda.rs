//! The table of calls, filled from the installed driver.

use super::*;
use crate::Result;
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::mem::transmute;

macro_rules! table {
    ($($name:ident($($arg:ident: $type:ty),*);)*) => {
        /// The installed CUDA driver.
        #[derive(Debug)]
        pub struct Cuda {
            $($name: Option<unsafe extern "C" fn($($type),*) -> CUresult>,)*
        }

        impl Cuda {
            const EMPTY: Self = Self { $($name: None,)* };
        }

        impl crate::sys::Sealed for Cuda {}

        // SAFETY: each method is the driver call of its name, or fails without touching anything.
        unsafe impl Api for Cuda {$(
            unsafe fn $name(&self, $($arg: $type),*) -> CUresult {
                // SAFETY: the caller keeps the C function's contract.
                self.$name.map_or(CUDA_ERROR_NOT_SUPPORTED, |call| unsafe { call($($arg),*) })
            }
        )*}
    };
}
for_each_call!(table);

impl Cuda {
    /// Opens `libcuda.so.1`, which then stays loaded. With the `link` feature the program is linked
    /// against it already, and this cannot fail.
    ///
    /// # Errors
    ///
    /// [`Error::NoDriver`](crate::Error::NoDriver) if the library is missing, or lacks a call that
    /// CUDA 10.2 has.
    #[allow(clippy::missing_transmute_annotations, reason = "each field has its type")]
    pub fn open() -> Result<Self> {
        let (library, mut cuda) = (Library::open()?, Self::EMPTY);
        macro_rules! set {
            ($name:ident = $address:expr) => {{
                let address: *const c_void = $address;
                // SAFETY: the address is null or that of the C function of this name, and the tests
                // hold each signature against an independent binding.
                cuda.$name = unsafe { transmute(address) };
            }};
        }
        macro_rules! require {
            ($($name:ident $parameters:tt;)*) => {$(
                #[cfg(not(feature = "link"))]
                set!($name = library.symbol(concat!(stringify!($name), "\0"))?);
                // Only the address is taken. A call through the binding's own type would turn a
                // status newer than CUDA 10.2 into an invalid enum.
                #[cfg(feature = "link")]
                set!($name = cuda_driver_sys::$name as *const c_void);
            )*};
        }
        macro_rules! look_for {
            ($($name:ident $parameters:tt;)*) => {$(
                if let Ok(address) = library.symbol(concat!(stringify!($name), "\0")) {
                    set!($name = address);
                }
            )*};
        }
        for_each_old_call!(require);
        for_each_newer_call!(look_for);
        // Since CUDA 11, cuda.h gives this name to the second version.
        if let Ok(address) = library.symbol("cuDevicePrimaryCtxRelease_v2\0") {
            set!(cuDevicePrimaryCtxRelease = address);
        }
        Ok(cuda)
    }
}

struct Library(*mut c_void);

impl Library {
    fn open() -> Result<Self> {
        if cfg!(feature = "link") {
            return Ok(Self(libc::RTLD_DEFAULT));
        }
        // The versioned name, because a bare libcuda.so is often the toolkit's stub.
        // SAFETY: the name is a C string, and the driver is made to be loaded this way.
        let handle = unsafe { libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW) };
        Self::found(handle).map(Self)
    }

    fn symbol(&self, terminated_name: &str) -> Result<*const c_void> {
        // SAFETY: the library is open and the name ends in a NUL.
        let address = unsafe { libc::dlsym(self.0, terminated_name.as_ptr().cast()) };
        Self::found(address).map(<*mut c_void>::cast_const)
    }

    fn found(address: *mut c_void) -> Result<*mut c_void> {
        if !address.is_null() {
            return Ok(address);
        }
        // SAFETY: dlerror returns null or a C string that lasts until this thread's next dl call.
        let reason = unsafe { super::text(libc::dlerror()) };
        Err(crate::Error::NoDriver { reason: reason.unwrap_or_default() })
    }
}
