//! Sharing physical memory and pools with other processes that run on the simulator.

use std::ffi::c_void;
use std::sync::Arc;

use cuda_sys::driver::{
    CUmemAllocationHandleType as HandleType, CUmemPoolPtrExportData, CUmemoryPool, CUresult,
};

use super::{array, memory, out, pools, virtual_memory};
use crate::memory::{Backing, Home, Kind, Mapping, Pool, Purpose, SharedFile};
use crate::process::lock;
use crate::report::{Failure, INVALID_VALUE, Status, ensure};
use crate::world::{Handle, World};

exports! { w;
    cuMemExportToShareableHandle(file: *mut c_void, handle: u64, kind: HandleType, flags: u64) => {
        let physical = virtual_memory::physical(w, handle as Handle)?;
        ensure(is_shareable(kind)? && flags == 0 && physical.is_shareable)?;
        let (shared, _) = physical.backing.file().ok_or(INVALID_VALUE)?;
        out(file.cast())?.set(shared.export()?)
    };
    cuMemImportFromShareableHandle(handle: *mut u64, file: *mut c_void, kind: HandleType) => {
        ensure(is_shareable(kind)?)?;
        let shared = SharedFile::import(Purpose::Physical, file)?;
        let backing = Backing::in_file(&shared, 0, shared.len() as usize, None, false)?;
        out(handle)?.set(virtual_memory::add_physical(w, backing, true) as u64)
    };
    cuMemPoolExportToShareableHandle(
        file: *mut c_void, pool: CUmemoryPool, kind: HandleType, flags: u64,
    ) => {
        let pool = lock(w.pools.get(pool.addr())?);
        ensure(is_shareable(kind)? && flags == 0 && pool.is_shareable)?;
        out(file.cast())?.set(pool.file.as_ref().ok_or(INVALID_VALUE)?.export()?)
    };
    cuMemPoolImportFromShareableHandle(
        pool: *mut CUmemoryPool, file: *mut c_void, kind: HandleType, flags: u64,
    ) => {
        ensure(is_shareable(kind)? && flags == 0)?;
        out(pool)?.set_handle(import_pool(w, SharedFile::import(Purpose::Pool, file)?)?)
    };
    cuMemPoolExportPointer(data: *mut CUmemPoolPtrExportData, address: u64) => {
        let mapping = memory::allocation(w, address)?;
        ensure(matches!(&mapping.kind, Kind::Pooled(pool) if lock(pool).is_shareable))?;
        let (_, offset) = mapping.backing.file().ok_or(INVALID_VALUE)?;
        out(data.cast())?.set([offset, mapping.range.end - address, 0, 0, 0, 0, 0, 0])
    };
    cuMemPoolImportPointer(
        address: *mut u64, pool: CUmemoryPool, data: *mut CUmemPoolPtrExportData,
    ) => {
        let (words, _) = array(data, 1)?[0].reserved.as_chunks();
        let [offset, len] = [words[0], words[1]].map(u64::from_ne_bytes);
        out(address)?.set(import_pointer(w, pool.addr(), offset, len)?)
    };
}

/// Whether `kind` asks for a file descriptor, and not for no handle.
pub(super) fn is_shareable(kind: HandleType) -> Status<bool> {
    match kind {
        HandleType::CU_MEM_HANDLE_TYPE_NONE => Ok(false),
        HandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR => Ok(true),
        _ => Err(Failure::not_modelled(&format!("is given {kind:?}, which is"))),
    }
}

/// A pool that the process has already gets the same handle, which then counts once more.
fn import_pool(world: &mut World, shared: Arc<SharedFile>) -> Status<Handle> {
    for (handle, pool) in world.pools.iter() {
        let mut pool = lock(pool);
        if pool.file.as_ref().is_some_and(|own| own.is_same(&shared)) {
            pool.handles += 1;
            return Ok(handle);
        }
    }
    let pool = Pool::new(shared.home(), world.budget(shared.home())?, 0);
    let mut accounts = lock(&pool);
    (accounts.file, accounts.is_imported) = (Some(shared), true);
    drop(accounts);
    Ok(world.pools.add(pool))
}

fn import_pointer(world: &mut World, pool: Handle, offset: u64, len: u64) -> Status<u64> {
    let pool = world.pools.get(pool)?.clone();
    let shared = lock(&pool).file.clone().ok_or(INVALID_VALUE)?;
    ensure(len > 0 && offset.checked_add(len).is_some_and(|end| end <= shared.len()))?;
    let is_it = |mapping: &&mut Mapping| mapping.backing.file().is_some_and(|(_, at)| at == offset);
    if let Some(open) = world.space.of_pool(&pool).find(is_it) {
        // A second import of device memory is the first, and is not counted.
        let is_on_host = shared.home() == Home::Host;
        return if is_on_host {
            Err(CUresult::CUDA_ERROR_ALREADY_MAPPED.into())
        } else {
            Ok(open.range.start)
        };
    }
    pools::place(world, &pool, Backing::in_file(&shared, offset, len as usize, None, false)?)
}
