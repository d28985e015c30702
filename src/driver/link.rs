//! Making one program of several modules.

use super::binary::Binary;
use super::jit::JitOptions;
use super::load::{NOT_BINARY, unless_absent};
use super::module::{Contents, Loaded};
use crate::ptx::text::{self, check_definitions, kernels, source, tokens};
use crate::sys::{self, CUjitInputType, CUlinkState};
use crate::{Context, Error, Module, Result, ptx};
use std::collections::HashMap;
use std::ptr::null_mut;
use std::slice;

impl Context {
    /// Compiles PTX modules as one program, and loads it. No toolkit is needed.
    ///
    /// Name one of the constants in [`ptx`](crate::ptx) beside your own code:
    /// `gpu.link(&[pinring::ptx::LIBRARY, MY_KERNEL])`. Modules that cannot be [joined](ptx::join) stay
    /// separately compiled, and [`Module::notes`] says why.
    /// [The manual](crate::manual::building#one-compilation) has the details.
    ///
    /// # Errors
    ///
    /// As for [`load`](Self::load). A function that is defined twice, or declared and not defined,
    /// gives [`Error::Compile`], and an empty list gives [`Error::TooSmall`]. Modules that stay separate give
    /// `Compile` too if one aligns its dynamic shared memory to more than 16 bytes.
    pub fn link(&self, modules: &[&str]) -> Result<Module> {
        self.link_as_one(modules, None)
    }

    /// As [`link`](Self::link), with at most `registers` for each thread, from 24 to 255.
    ///
    /// A block has 65,536 registers, so one of 1,024 threads needs a bound of 64. Left to itself the
    /// compiler may give a handler more, and that block is then refused. What does not fit under the
    /// bound is kept in memory, which is slower.
    ///
    /// # Errors
    ///
    /// As for [`link`](Self::link), and [`Error::TooSmall`] or [`Error::TooLarge`] if `registers`
    /// is out of range.
    pub fn link_with_registers(&self, modules: &[&str], registers: u32) -> Result<Module> {
        let (what, bound) = ("the bound on a thread's registers", registers as usize);
        Error::at_least(what, bound, 24).and(Error::at_most(what, bound, 255))?;
        self.link_as_one(modules, Some(registers))
    }

    /// Links PTX modules with relocatable cubins, fatbins, object files or archives, and loads the result.
    /// A kernel that launches others needs the toolkit's `libcudadevrt.a` among those.
    ///
    /// Each is compiled by itself, so calls between them cost more than after [`link`](Self::link).
    ///
    /// # Errors
    ///
    /// Those of `link` and [`load_binary`](Self::load_binary).
    ///
    /// # Safety
    ///
    /// As for `load_binary`, for each of `binaries`.
    pub unsafe fn link_binaries(&self, modules: &[&str], binaries: &[&[u8]]) -> Result<Module> {
        let binaries = binaries.iter().map(|bytes| Binary::new(bytes)?.ok_or(NOT_BINARY));
        check_alignment(modules, "`link_binaries` was called")?;
        // SAFETY: they are whole, and the caller vouches for the rest.
        unsafe { self.link_apart(modules, &binaries.collect::<Result<Vec<_>>>()?, None) }
    }

    /// The driver's linker comes first. It checks the modules against each other, reports errors by their
    /// own lines, and shows how many registers each kernel needs. In one module a kernel would take
    /// more, and its blocks might no longer fit, so that number becomes its bound.
    fn link_as_one(&self, modules: &[&str], registers: Option<u32>) -> Result<Module> {
        // SAFETY: there are no binaries.
        let apart = unsafe { self.link_apart(modules, &[], registers) }?;
        let leave_apart = |apart: Module, reason: &str| {
            check_alignment(modules, reason).map(|()| apart.left_apart(reason))
        };
        if text::has_hidden_clash(modules) {
            return leave_apart(
                apart,
                "one of them uses the name of another's dynamic shared memory",
            );
        }
        let mut bounds = HashMap::new();
        for name in modules.iter().flat_map(|ptx| kernels(ptx)) {
            let used = apart
                .function(name)
                .and_then(|kernel| kernel.attribute(sys::CU_FUNC_ATTRIBUTE_NUM_REGS));
            // A thread is given registers eight at a time.
            let bound =
                |used| (used as u32).next_multiple_of(8).clamp(24, registers.unwrap_or(255));
            bounds.insert(name, unless_absent(used)?.map(bound));
        }
        let whole = ptx::join(modules, |name| *bounds.get(name)?);
        // A debug build would leave the library unoptimised too.
        if tokens(&whole).take(8).any(|token| token.1.ends_with("debug")) {
            return leave_apart(apart, "this is a debug build");
        }
        match self.load_text(&whole, registers) {
            // Either the texts clash, or their variables are too large to be loaded twice.
            Err(Error::Compile { cause, log })
                if matches!(
                    *cause,
                    Error::Driver {
                        code: sys::CUDA_ERROR_INVALID_PTX | sys::CUDA_ERROR_OUT_OF_MEMORY,
                        ..
                    }
                ) =>
            {
                leave_apart(apart, &Error::Compile { cause, log }.to_string())
            }
            joined => joined,
        }
    }

    /// # Safety
    ///
    /// `binaries` are well formed.
    unsafe fn link_apart(
        &self,
        modules: &[&str],
        binaries: &[Binary],
        registers: Option<u32>,
    ) -> Result<Module> {
        Error::at_least("the number of modules to link", modules.len() + binaries.len(), 1)?;
        let sources = modules.iter().map(|ptx| source(ptx)).collect::<Result<Vec<_>>>()?;
        let texts = sources.iter().enumerate().map(|(index, text)| {
            (format!("modules[{index}]\0"), sys::CU_JIT_INPUT_PTX, text.as_bytes_with_nul())
        });
        let (ours, users): (Vec<_>, Vec<_>) =
            texts.zip(modules).partition(|(_, ptx)| text::is_ours(ptx));
        let compiled = binaries
            .iter()
            .enumerate()
            .map(|(index, binary)| (format!("binaries[{index}]\0"), binary.kind, binary.bytes()));
        let inputs = users
            .into_iter()
            .map(|pair| pair.0)
            .chain(compiled)
            .chain(ours.into_iter().map(|pair| pair.0));
        let mut jit = JitOptions::new(registers);
        let ((count, options, values), mut linker) = (jit.as_lists(), CUlinkState::NULL);
        // SAFETY: `jit` outlives the linker, which is destroyed below.
        unsafe { call!(self, cuLinkCreate_v2(count, options, values, &mut linker)) }?;
        // SAFETY: the linker is live, and this thread's alone. The caller vouches for the binaries.
        let image = unsafe { self.run_linker(linker, inputs) };
        // SAFETY: the image has been copied out of it.
        let destroyed = unsafe { call!(self, cuLinkDestroy(linker)) };
        let image = image.map_err(|cause| jit.explain(cause))?;
        destroyed?;
        let contents = if binaries.is_empty() {
            check_definitions(modules).map(|()| Contents::Those(modules))?
        } else {
            Contents::Unknown
        };
        // SAFETY: the driver's own linker made the image.
        let loaded = unsafe { self.load_image(&image, contents, None) }?;
        Ok(Module::new(self, Loaded { notes: jit.notes(), ..loaded }, Some(image)))
    }

    /// # Safety
    ///
    /// `linker` is live, and no other thread uses it. Each input is well formed, and follows a name that
    /// ends in a NUL.
    unsafe fn run_linker<'a>(
        &self,
        linker: CUlinkState,
        inputs: impl Iterator<Item = (String, CUjitInputType, &'a [u8])>,
    ) -> Result<Vec<u8>> {
        for (name, kind, bytes) in inputs {
            let (name, data, len) = (name.as_ptr().cast(), bytes.as_ptr().cast_mut(), bytes.len());
            // SAFETY: the caller vouches for both, and the driver only reads them.
            unsafe {
                call!(
                    self,
                    cuLinkAddData_v2(
                        linker,
                        kind,
                        data.cast(),
                        len,
                        name,
                        0,
                        null_mut(),
                        null_mut()
                    )
                )
            }?;
        }
        let (mut image, mut bytes) = (null_mut(), 0);
        // SAFETY: the linker owns `bytes` bytes at `image` until it is destroyed.
        unsafe {
            call!(self, cuLinkComplete(linker, &mut image, &mut bytes))?;
            Ok(slice::from_raw_parts(image.cast::<u8>(), bytes).to_vec())
        }
    }
}

/// The linker puts dynamic shared memory after the static, at a multiple of 16 bytes, whatever its declaration
/// says. Tensor cores would then read the wrong elements, with no error.
fn check_alignment(modules: &[&str], why_apart: &str) -> Result<()> {
    let mut arrays = modules.iter().flat_map(|ptx| text::dynamic_arrays(ptx));
    let Some((name, align)) = arrays.find(|array| array.1 > 16) else { return Ok(()) };
    let reason = "separately compiled modules get dynamic shared memory aligned to only 16 bytes";
    let log = format!(
        "'{name}' asks for {align}. Declare it with 16, and round its address up yourself.\n\
         The modules are compiled separately because {why_apart}"
    );
    Err(Error::Compile { cause: Box::new(Error::Unsupported { reason }), log })
}
