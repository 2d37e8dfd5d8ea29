// What the benchmark calls in a peer's allocator. No exception leaves these.
#include <cstddef>

extern "C" {
// `variant` is the shim's own number for a kind of allocator. A `limit` of 0 is none. Null on failure.
void* peer_create(int variant, size_t initial, size_t limit);
// Null on failure.
void* peer_allocate(void* peer, void* stream, size_t size);
void peer_free(void* peer, void* stream, void* block, size_t size);
// The most that it has held, or 0 if that says nothing about it.
size_t peer_peak_held(void* peer);
void peer_destroy(void* peer);
}
