//! Linking, and device code that must not be run.

use super::waits::WAITS;
use super::*;
use pinring::{Grid, Handler, Slots};

pub fn cases() -> Vec<Case> {
    cases![
        bad_ptx.gpu_only(),
        ptx_too_new.gpu_only(),
        missing_handler,
        other_parameter_sizes.gpu_only(),
        other_version_at_link,
        other_version_at_start.gpu_only(),
        the_other_loop,
        another_modules_hook_is_not_run.gpu_only(),
        a_bound_on_registers_admits_a_large_block.gpu_only(),
        bad_bounds_on_registers,
        modules_are_compiled_as_one,
        modules_that_clash_stay_apart.gpu_only(),
        dynamic_shared_memory_is_not_another_modules_array,
        nor_is_it_left_misaligned,
        a_weak_hook_runs_whether_joined_or_not.gpu_only(),
        one_name_in_two_modules,
        errors_have_the_users_lines.gpu_only(),
        the_compilers_notes_reach_the_user.gpu_only(),
    ]
}

const PREAMBLE: &str = ".version 6.3\n.target sm_70\n.address_size 64\n";

#[track_caller]
fn assert_log_names(rig: &Rig, modules: &[&str], culprit: &str) {
    match rig.gpu().link(modules) {
        Err(Error::Compile { log, .. }) if log.contains(culprit) => {}
        other => panic!("expected a log that names {culprit}, and got {other:?}"),
    }
}

fn bad_ptx(rig: &Rig) -> Outcome {
    let own = format!("{PREAMBLE}.visible .entry broken() {{ frobnicate.u32 %r, 1; }}");
    assert_log_names(rig, &[&own, ptx::LIBRARY], "frobnicate");
    Ok(())
}

fn ptx_too_new(rig: &Rig) -> Outcome {
    assert_log_names(rig, &[&PREAMBLE.replace("6.3", "99.9"), ptx::LIBRARY], "99.9");
    Ok(())
}

/// Also while another module has a handler, which the driver's linker would be content with.
fn missing_handler(rig: &Rig) -> Outcome {
    let handler = ".visible .func (.reg .b32 %release) pinring_call_handler(\
                   .reg .b64 %request, .reg .b64 %reply, .reg .b64 %state) { mov.u32 %release, 0; ret; }";
    let _other = rig.gpu().link(&[ptx::CALL_LOOP, &format!("{PREAMBLE}{handler}")])?;
    assert_log_names(rig, &[ptx::CALL_LOOP], "pinring_call_handler");
    assert_log_names(rig, &[ptx::WIDE_LOOP], "pinring_wide_handler");
    assert_log_names(rig, &[ptx::STREAM_LOOP], "pinring_stream_handler");
    assert_log_names(rig, &[ptx::POOL_LOOP], "pinring_stream_handler");
    Ok(())
}

fn other_parameter_sizes(rig: &Rig) -> Outcome {
    let own = format!(
        "{PREAMBLE}.visible .func (.param .b32 result) pinring_call_handler(\
         .param .b64 request, .param .b32 reply, .param .b64 state) \
         {{ st.param.b32 [result], 0; ret; }}"
    );
    assert_log_names(rig, &[ptx::CALL_LOOP, &own], "pinring_call_handler");
    Ok(())
}

fn other_version_at_link(rig: &Rig) -> Outcome {
    let own = WHOLE.replace("pinring_enter_v1", "pinring_enter_v0");
    assert_log_names(rig, &[ptx::LIBRARY, &own], "pinring_enter_v0");
    Ok(())
}

/// The library is of an older layout, and of a newer one. The kernel ignores what `enter` returns.
fn other_version_at_start(rig: &Rig) -> Outcome {
    let rest = ptx::LIBRARY.split_once("%is_other_version, %version, ").ok_or("no check")?.1;
    let own: u64 = rest.split_once(';').ok_or("no end of the check")?.0.parse()?;
    for other in [own - 1, own + 1] {
        let library =
            ptx::LIBRARY.replace(&format!("%version, {own}"), &format!("%version, {other}"));
        let function = rig.gpu().link(&[&library, WAITS])?.function("ignore_enter")?;
        let marks = rig.gpu().zeros::<u32>(64)?;
        let kernel = rig.gpu().kernel(ONCE)?;
        let mut receiver = kernel.receiver::<u32>(Slots { count: 1, len: 1 })?;
        // SAFETY: these are its parameters, and each thread has a mark that outlives it.
        unsafe { kernel.launch(&function, Grid::new(1, 64), (receiver.handle(), marks.view())) }?;
        assert_mismatch(receiver.recv(), "version", (own, other));
        wait_for_state(&kernel, State::Ended);
        assert_eq!(marks.to_vec()?, [0; 64]);
    }
    Ok(())
}

fn the_other_loop(rig: &Rig) -> Outcome {
    let handler = Handler::new(&link(rig, ptx::LIBRARY, WHOLE, |none| none)?);
    let slots = Slots { count: 1, len: 1 };
    // SAFETY: the module has no handler to run.
    let errors =
        unsafe { [handler.calls::<u8, u8>(1).err(), handler.stream::<u8, u8>(slots, slots).err()] };
    let names = ["pinring_call_loop", "pinring_stream_loop"];
    assert_eq!(errors, names.map(|name| Some(Error::NotFound { name: name.into() })));
    Ok(())
}

/// A wide handler that holds `count` words of its request in registers, and replies with their sum.
fn greedy_handler(count: usize) -> String {
    let each = |line: fn(usize) -> String| (0..count).map(line).collect::<String>();
    let loads = each(|k| format!("ld.volatile.u32 %word{k}, [%request + {}];", 4 * k));
    let sums =
        each(|k| format!("st.volatile.u32 [%reply + 4], %word{k}; add.u32 %sum, %sum, %word{k};"));
    format!(
        "{PREAMBLE}.visible .global .u32 pinring_wide_sizes[2] = {{{}, 8}};\n\
         .visible .func (.reg .b32 %release) pinring_wide_handler(\
         .reg .b64 %request, .reg .b64 %reply, .reg .b64 %state) {{ .reg .b32 %sum, %word<{count}>;\
         mov.u32 %sum, 0; {loads} {sums} st.u32 [%reply], %sum; mov.u32 %release, 0; ret; }}",
        4 * count
    )
}

/// The driver's linker looks in other modules for what a module lacks, and this one lacks a hook.
fn another_modules_hook_is_not_run(rig: &Rig) -> Outcome {
    let hook = ".visible .func pinring_setup_hook(.reg .b64 %state) { trap; }";
    let _other = rig.gpu().link(&[ptx::WIDE_LOOP, &(greedy_handler(1) + hook)])?;
    let handler = Handler::new(&rig.gpu().link(&[ptx::WIDE_LOOP, &greedy_handler(1)])?);
    // SAFETY: the handler touches only its request and its reply.
    assert_eq!(unsafe { handler.wide_calls::<u32, [u32; 2]>(1) }?.call(&7)?, [7, 7]);
    Ok(())
}

fn a_bound_on_registers_admits_a_large_block(rig: &Rig) -> Outcome {
    let modules = [ptx::WIDE_LOOP, &greedy_handler(100)];
    // SAFETY: the handler touches only its request and its reply.
    let start =
        |module| unsafe { Handler::new(&module).threads(1024).wide_calls::<_, [u32; 2]>(1) };
    let refusal = start(rig.gpu().link(&modules)?).err();
    assert!(matches!(refusal, Some(Error::TooLarge { value: 1024, .. })), "{refusal:?}");
    assert_eq!(start(rig.gpu().link_with_registers(&modules, 64)?)?.call(&[3u32; 100])?, [300, 3]);
    Ok(())
}

fn bad_bounds_on_registers(rig: &Rig) -> Outcome {
    let [low, least, most, high] =
        [23, 24, 255, 256].map(|bound| rig.gpu().link_with_registers(&[ptx::LIBRARY], bound).err());
    assert!(matches!(low, Some(Error::TooSmall { min: 24, .. })), "{low:?}");
    assert!(matches!(high, Some(Error::TooLarge { max: 255, .. })), "{high:?}");
    assert_eq!([least, most], [None, None]);
    Ok(())
}

fn modules_are_compiled_as_one(rig: &Rig) -> Outcome {
    let module = rig.gpu().link(&[ptx::WIDE_LOOP, &greedy_handler(1)])?;
    let image = str::from_utf8(module.image())?;
    assert_eq!((module.notes(), image.contains("/*joined: .extern .func")), ("", true));
    for own in [WHOLE, WAITS] {
        assert_eq!(link(rig, ptx::LIBRARY, own, |none| none)?.notes(), "");
    }
    // No kernel takes more registers than it would apart, and each is bounded in the image too.
    if rig.is_gpu() {
        assert_eq!(image.matches(".maxnreg ").count(), 3);
        let handler = Handler::new(&module).threads(1024);
        let one = pinring::Concurrency { callers: 1, workers: 1, in_flight: 1 };
        // SAFETY: the handler touches only its request and its reply.
        let mut callers = unsafe { handler.concurrent_wide_calls::<u32, [u32; 2]>(one) }?;
        assert_eq!(callers[0].call(&7)?, [7, 7]);
    }
    Ok(())
}

fn modules_that_clash_stay_apart(rig: &Rig) -> Outcome {
    let private = ".func own() { ret; }";
    let modules = [ptx::WIDE_LOOP, &(greedy_handler(1) + private), &format!("{PREAMBLE}{private}")];
    let module = rig.gpu().link(&modules)?;
    assert!(
        module.notes().contains("compiled separately") && module.notes().contains("own"),
        "{}",
        module.notes()
    );
    // SAFETY: the handler touches only its request and its reply.
    assert_eq!(unsafe { Handler::new(&module).wide_calls::<u32, [u32; 2]>(1) }?.call(&7)?, [7, 7]);
    Ok(())
}

fn dynamic_shared_memory_is_not_another_modules_array(rig: &Rig) -> Outcome {
    let dynamic = format!("{PREAMBLE}.extern .shared .align 4 .b8 tile[];");
    for (other, is_apart) in [("tile[64]", true), ("tiles[64]", false)] {
        let private = format!("{PREAMBLE}.shared .align 4 .b8 {other};");
        let module = rig.gpu().link(&[ptx::LIBRARY, &private, &dynamic])?;
        assert_eq!(module.notes().contains("compiled separately"), is_apart, "{}", module.notes());
    }
    Ok(())
}

fn nor_is_it_left_misaligned(rig: &Rig) -> Outcome {
    let aligned = |to: u32| format!("{PREAMBLE}.extern .shared .align {to} .b8 tile[];");
    assert_eq!(rig.gpu().link(&[ptx::LIBRARY, &aligned(1024)])?.notes(), "");
    let clash = format!("{PREAMBLE}.shared .b8 tile;");
    rig.gpu().link(&[ptx::LIBRARY, &aligned(16), &clash])?;
    assert_log_names(rig, &[ptx::LIBRARY, &aligned(32), &clash], "'tile' asks for 32");
    // SAFETY: there are no binaries.
    let linked = unsafe { rig.gpu().link_binaries(&[ptx::LIBRARY, &aligned(1024)], &[]) };
    assert!(matches!(linked, Err(Error::Compile { .. })), "{linked:?}");
    Ok(())
}

fn a_weak_hook_runs_whether_joined_or_not(rig: &Rig) -> Outcome {
    let hook = ".weak .func pinring_setup_hook(.reg .b64 %state) { st.u32 [%state], 42; ret; }";
    let (gpu, modules) = (rig.gpu(), [ptx::WIDE_LOOP, &(greedy_handler(1) + hook)]);
    // SAFETY: there are no binaries.
    for module in [gpu.link(&modules)?, unsafe { gpu.link_binaries(&modules, &[]) }?] {
        let state = gpu.buffer(&[0u32])?;
        // SAFETY: the handler touches only its request and its reply, and the hook only this word.
        let mut caller =
            unsafe { Handler::new(&module).state(&state).wide_calls::<u32, [u32; 2]>(1) }?;
        caller.call(&7)?;
        caller.kernel().shutdown(PATIENCE)?;
        assert_eq!(state.to_vec()?, [42]);
    }
    Ok(())
}

fn one_name_in_two_modules(rig: &Rig) -> Outcome {
    let handler = greedy_handler(1);
    let twin = format!("{PREAMBLE}.visible .func twin() {{ ret; }}");
    assert_log_names(rig, &[ptx::WIDE_LOOP, &handler, &twin, &twin], "twin");
    assert_log_names(rig, &[ptx::WIDE_LOOP, &handler, ptx::LIBRARY], "pinring_");
    Ok(rig.gpu().link(&[ptx::WIDE_LOOP, &handler, &twin]).map(drop)?)
}

fn errors_have_the_users_lines(rig: &Rig) -> Outcome {
    let own = format!("{PREAMBLE}\n\n\n.visible .entry broken() {{ frobnicate.u32 %r, 1; }}");
    assert_log_names(rig, &[ptx::LIBRARY, &own], "line 7;");
    Ok(())
}

fn the_compilers_notes_reach_the_user(rig: &Rig) -> Outcome {
    // The driver keeps what it has compiled before, so the name is new.
    let name = format!("odd_{}", fastrand::u64(..));
    let own = format!("{PREAMBLE}.visible .entry {name}() .maxnreg 1 {{ ret; }}");
    for module in [rig.gpu().load(&own)?, rig.gpu().link(&[ptx::LIBRARY, &own])?] {
        assert!(module.notes().contains(&name), "`{}`", module.notes());
    }
    Ok(())
}
