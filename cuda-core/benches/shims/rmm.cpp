// Implements shim.h for RMM's pool (variant 0) and RMM's arena (variant 1).
#include <optional>
#include <rmm/cuda_device.hpp>
#include <rmm/mr/arena_memory_resource.hpp>
#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>

#include "shim.h"

namespace {
struct Peer {
    std::optional<rmm::mr::pool_memory_resource> pool;
    std::optional<rmm::mr::arena_memory_resource> arena;
};
}

void* peer_create(int variant, size_t initial, size_t limit) try {
    auto peer = std::make_unique<Peer>();
    rmm::mr::cuda_memory_resource upstream;
    if (variant == 0) {
        peer->pool.emplace(upstream, initial, limit ? std::optional(limit) : std::nullopt);
    } else {
        peer->arena.emplace(upstream, limit ? limit : rmm::percent_of_free_device_memory(75));
    }
    return peer.release();
} catch (...) {
    return nullptr;
}

void* peer_allocate(void* handle, void* raw, size_t size) try {
    auto& peer = *static_cast<Peer*>(handle);
    cuda::stream_ref stream{static_cast<cudaStream_t>(raw)};
    return peer.pool ? peer.pool->allocate(stream, size, 256) : peer.arena->allocate(stream, size, 256);
} catch (...) {
    return nullptr;
}

void peer_free(void* handle, void* raw, void* block, size_t size) {
    auto& peer = *static_cast<Peer*>(handle);
    cuda::stream_ref stream{static_cast<cudaStream_t>(raw)};
    if (peer.pool) {
        peer.pool->deallocate(stream, block, size, 256);
    } else {
        peer.arena->deallocate(stream, block, size, 256);
    }
}

// The arena is one region of a fixed size, so only the pool has a meaningful figure.
size_t peer_peak_held(void* handle) {
    auto& peer = *static_cast<Peer*>(handle);
    return peer.pool ? peer.pool->pool_size() : 0;
}

void peer_destroy(void* peer) { delete static_cast<Peer*>(peer); }
