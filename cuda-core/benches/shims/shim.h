// The C interface through which the benchmark calls a peer's allocator. These functions must not
// let an exception escape.
#include <cstddef>

extern "C" {
// Creates an allocator, or returns null on failure. Each shim numbers its own variants. `initial`
// and `limit` are in bytes, and a `limit` of 0 means no limit.
void* peer_create(int variant, size_t initial, size_t limit);
// Returns a block of `size` bytes, or null on failure.
void* peer_allocate(void* peer, void* stream, size_t size);
void peer_free(void* peer, void* stream, void* block, size_t size);
// Returns the most bytes that the allocator has held, or 0 if it has no such figure.
size_t peer_peak_held(void* peer);
void peer_destroy(void* peer);
}
