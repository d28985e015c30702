//! The table of calls, filled from the installed driver.

use super::*;
use crate::Result;
use std::ffi::{c_char, c_int, c_uint, c_void};

macro_rules! bind {
    ($($name:ident($($arg:ident: $type:ty),*);)*) => {
        /// The installed CUDA driver.
        #[derive(Debug)]
        pub struct Cuda {
            $($name: unsafe extern "C" fn($($type),*) -> CUresult,)*
        }

        impl Cuda {
            /// Opens `libcuda.so.1`, which then stays loaded. With the `link` feature the program
            /// is linked against it already, and this cannot fail.
            pub fn open() -> Result<Self> {
                #[cfg(not(feature = "link"))]
                let library = Library::open()?;
                Ok(Self {$(
                    $name: {
                        #[cfg(not(feature = "link"))]
                        let address = library.symbol(concat!(stringify!($name), "\0"))?;
                        // Only the address is taken. A call through the binding's own type would
                        // turn a status newer than CUDA 10.2 into an invalid enum.
                        #[cfg(feature = "link")]
                        let address = cuda_driver_sys::$name as *const c_void;
                        type Call = unsafe extern "C" fn($($type),*) -> CUresult;
                        // SAFETY: the address is that of the C function of this name, and the tests
                        // hold each signature against an independent binding.
                        unsafe { std::mem::transmute::<*const c_void, Call>(address) }
                    },
                )*})
            }
        }

        impl crate::sys::Sealed for Cuda {}

        // SAFETY: each method is the driver call of its name.
        unsafe impl Api for Cuda {$(
            unsafe fn $name(&self, $($arg: $type),*) -> CUresult {
                // SAFETY: the caller keeps the C function's contract.
                unsafe { (self.$name)($($arg),*) }
            }
        )*}
    };
}
for_each_call!(bind);

#[cfg(not(feature = "link"))]
struct Library(*mut c_void);

#[cfg(not(feature = "link"))]
impl Library {
    fn open() -> Result<Self> {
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
