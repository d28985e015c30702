//! Misuses of memory that must not compile. Each has a twin that differs only in the misuse, and
//! does compile, so the first cannot be failing for some other reason.

macro_rules! misuses {
    ($($name:ident $code:ident $wrong:literal $right:literal;)*) => {$(
        #[doc = misuses!(@test concat!("compile_fail,", stringify!($code)), $wrong)]
        #[doc = misuses!(@test "", $right)]
        mod $name {}
    )*};
    (@test $kind:expr, $body:literal) => {
        concat!(
            "```", $kind, "
            let gpu = pinring::loopback::context();
            let stream = gpu.stream()?;
            let (mut host, mut device) = (gpu.mapped::<u32>(4)?, gpu.zeros::<u32>(4)?);
            ", $body, "
            Ok::<(), pinring::Error>(())\n```"
        )
    };
}

misuses! {
    reading_before_a_kernel_is_done E0502
    "stream.scope(|s| { s.view_mut(&mut host)?; Ok(host[0]) })?;"
    "stream.scope(|s| { s.view_mut(&mut host)?; Ok(()) })?; host[0];";

    writing_what_a_kernel_reads E0502
    "stream.scope(|s| { s.view(&host)?; Ok(host[0] = 1) })?;"
    "stream.scope(|s| { s.view(&host)?; Ok(host[0] == 1) })?;";

    writing_under_a_copy E0502
    "stream.scope(|s| { s.lend(&mut device)?.copy_from(&host)?; Ok(host[0] = 1) })?;"
    "stream.scope(|s| { s.lend(&mut device)?.copy_from(&host) })?; host[0] = 1;";

    reading_device_memory_early E0502
    "stream.scope(|s| { s.lend(&mut device)?.copy_from(&host)?; device.to_vec() })?;"
    "stream.scope(|s| { s.lend(&mut device)?.copy_from(&host) })?; device.to_vec()?;";

    freeing_in_flight E0505
    "stream.scope(|s| { s.lend(&mut device)?.copy_to(&mut host)?; Ok(drop(host)) })?;"
    "stream.scope(|s| { s.lend(&mut device)?.copy_to(&mut host) })?; drop(host);";

    lending_what_dies_before_the_wait E0597
    "stream.scope(|s| { let local = gpu.mapped::<u8>(1)?; s.view(&local)?; Ok(()) })?;"
    "let local = gpu.mapped::<u8>(1)?; stream.scope(|s| { s.view(&local)?; Ok(()) })?;";

    forgetting_to_end_a_loan E0502
    "stream.scope(|s| { std::mem::forget(s.view_mut(&mut host)); Ok(host[0]) })?;"
    "stream.scope(|s| { std::mem::forget(s.view_mut(&mut host)); Ok(0) })?; host[0];";

    keeping_a_device_tile_past_its_scope E0521
    "let mut kept = None; stream.scope(|s| Ok(kept = Some(s.lend(&mut device)?)))?;"
    "let mut kept = None; stream.scope(|s| Ok(kept = Some(s.lend(&mut device)?.view())))?;";

    using_what_pending_work_owns E0382
    "let work = stream.submit(host, |s, host| s.view_mut(host).map(drop))?; host[0];"
    "let work = stream.submit(host, |s, host| s.view_mut(host).map(drop))?; work.wait()?[0];";

    borrowing_for_work_that_can_be_forgotten E0597
    "let work = stream.submit(&mut host, |s, host| s.view_mut(host).map(drop))?;"
    "let work = stream.submit(host, |s, host| s.view_mut(host).map(drop))?;";

    capturing_for_work_that_can_be_forgotten E0373
    "let work = stream.submit((), |s, _| s.view(&host).map(drop))?;"
    "let work = stream.submit(host, |s, host| s.view(host).map(drop))?;";

    lending_memory_that_is_not_pinned E0308
    "let plain = vec![0u32; 4]; stream.scope(|s| s.view(&plain))?;"
    "let pinned = gpu.register(vec![0u32; 4])?; stream.scope(|s| s.view(&pinned))?;";

    registering_a_borrow_that_can_be_forgotten E0597
    "let mut plain = vec![0u8; 4]; gpu.register(&mut plain[..])?;"
    "let mut plain = vec![0u8; 4]; gpu.with_registered(&mut plain[..], |_| Ok(()))?;";

    writing_read_only_memory E0596
    "let mut data = gpu.register_read_only(vec![0u8])?; stream.scope(|s| s.view_mut(&mut data))?;"
    "let mut data = gpu.register(vec![0u8])?; stream.scope(|s| s.view_mut(&mut data))?;";

    mixing_up_bytes_and_elements E0308
    "let bytes = gpu.mapped::<u8>(16)?; stream.scope(|s| s.lend(&mut device)?.copy_from(&bytes))?;"
    "let words = gpu.mapped::<u32>(4)?; stream.scope(|s| s.lend(&mut device)?.copy_from(&words))?;";

    elements_that_a_kernel_could_make_invalid E0277
    "gpu.mapped::<bool>(4)?;"
    "gpu.mapped::<u8>(4)?;";

    passing_an_owner_to_a_kernel E0277
    "fn launch(_: impl pinring::Args) {} launch((host,));"
    "fn launch(_: impl pinring::Args) {} launch((host.view_in(&gpu)?,));";

    writing_one_tile_twice E0382
    "let all = host.volume_mut([2, 2, 1])?; (all.tiles([1; 3])?, all.tiles([1; 3])?);"
    "let all = host.volume([2, 2, 1])?; (all.tiles([1; 3])?, all.tiles([1; 3])?);";
}
