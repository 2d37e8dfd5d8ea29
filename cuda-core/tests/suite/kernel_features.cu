// Kernels that each write what some feature of PTX gives. `in` has the numbers from 0 on.
#define KERNEL(name) extern "C" __global__ void name(unsigned* x, const unsigned* in)
#define T threadIdx.x

// Thread T copies the first T bytes, and then copies or ignores its source by a predicate.
KERNEL(partial_copies) {
    __shared__ uint4 s[17][2];
    s[T][0] = s[T][1] = {~0u, ~0u, ~0u, ~0u};
    unsigned to = __cvta_generic_to_shared(s[T]);
    const unsigned* from = in + 0x304;
    asm volatile("{ .reg .pred p; .reg .b64 policy;"
                 "createpolicy.fractional.L2::evict_first.b64 policy, 1.0;"
                 "cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, %2, policy;"
                 "setp.lt.u32 p, %2, 8;"
                 "cp.async.ca.shared::cta.global [%0 + 16], [%1], 8, p;"
                 "cp.async.ca.shared.global [%0 + 24], [%1 + 4], 4, !p;"
                 "cp.async.wait_all; }" ::"r"(to), "l"(from), "r"(T) : "memory");
    reinterpret_cast<uint4*>(x)[2 * T] = s[T][0];
    reinterpret_cast<uint4*>(x)[2 * T + 1] = s[T][1];
}

// Gives the results of tests of a barrier that waits for three arrivals, as one thread makes them.
KERNEL(barrier_phases) {
    __shared__ unsigned long long object;
    asm volatile("{ .reg .pred p; .reg .b64 state;"
                 "mbarrier.init.shared.b64 [%6], 3;"
                 "mbarrier.test_wait.parity.shared.b64 p, [%6], 1; selp.u32 %0, 1, 0, p;"
                 "mbarrier.arrive.noComplete.shared.b64 state, [%6], 2;"
                 "mbarrier.pending_count.b64 %1, state;"
                 "mbarrier.test_wait.shared.b64 p, [%6], state; selp.u32 %2, 1, 0, p;"
                 "mbarrier.arrive_drop.shared.b64 _, [%6];"
                 "mbarrier.test_wait.shared.b64 p, [%6], state; selp.u32 %3, 1, 0, p;"
                 "mbarrier.arrive.expect_tx.shared.b64 _, [%6], 32;"
                 "mbarrier.arrive.shared.b64 state, [%6];"
                 "mbarrier.test_wait.shared.b64 p, [%6], state; selp.u32 %4, 1, 0, p;"
                 "mbarrier.complete_tx.shared.b64 [%6], 32;"
                 "mbarrier.try_wait.parity.shared.b64 p, [%6], 1; selp.u32 %5, 1, 0, p; }"
                 : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3]), "=r"(x[4]), "=r"(x[5])
                 : "r"((unsigned)__cvta_generic_to_shared(&object)) : "memory");
}

#define SPECIAL(name) \
    ([] { unsigned value; asm("mov.u32 %0, %%" name ";" : "=r"(value)); return value; }())

KERNEL(cluster_registers) {
    __shared__ unsigned own;
    unsigned* other = (unsigned*)__cluster_map_shared_rank(&own, SPECIAL("cluster_nctarank") - 1);
    unsigned values[] = {
        SPECIAL("clusterid.x"), SPECIAL("clusterid.y"),
        SPECIAL("nclusterid.x"), SPECIAL("nclusterid.y"),
        SPECIAL("cluster_ctaid.x"), SPECIAL("cluster_ctaid.y"), SPECIAL("cluster_nctaid.y"),
        SPECIAL("cluster_ctarank"), SPECIAL("cluster_nctarank"), __clusterDimIsSpecified(),
        __cluster_query_shared_rank(other), other == &own,
        __isClusterShared(other), __isShared(other),
    };
    for (int i = 0; i < 14; i++) x[14 * (blockIdx.x + gridDim.x * blockIdx.y) + i] = values[i];
}

KERNEL(wide_accesses) {
    asm volatile("{ .reg .b128 a, b, old; .reg .b64 low, high, policy; .reg .v2 .b32 pair;"
                 "createpolicy.fractional.L2::evict_last.b64 policy, 0.5;"
                 "ld.global.b128 a, [%1];"
                 "ld.global.L2::cache_hint.v2.b64 {low, high}, [%1 + 16], policy;"
                 "mov.b128 b, {low, high};"
                 "st.global.b128 [%0], a;"
                 "atom.global.cas.b128 old, [%0], a, b;"
                 "st.global.b128 [%0 + 16], old;"
                 // Only the low half is equal now, so nothing is swapped.
                 "mov.b128 b, {low, low};"
                 "atom.global.cas.b128 old, [%0], b, a;"
                 "atom.global.exch.b128 old, [%0 + 32], b;"
                 "ld.global.v2.b32 pair, [%1 + 40];"
                 "st.global.L2::cache_hint.b32 [%0 + 48], pair.y, policy; }"
                 ::"l"(x), "l"(in) : "memory");
}

KERNEL(vector_atomics) {
    atomicAdd(reinterpret_cast<float4*>(x), make_float4(1, 2, T, -1));
    // Each half of the first operand is 1, and each half of the second is 2.
    asm volatile("red.global.add.noftz.v2.f16x2 [%0], {%1, %2};"
                 "red.global.max.noftz.v2.f16x2 [%0 + 8], {%1, %2};"
                 ::"l"(x + 4), "r"(0x3c003c00), "r"(0x40004000) : "memory");
}

KERNEL(elect) {
    unsigned leader = 99, is_leader = 0;
    if (T >= 4) {
        asm volatile("{ .reg .pred p; elect.sync %0|p, 0xfffffff0; selp.u32 %1, 1, 0, p; }"
                     : "=r"(leader), "=r"(is_leader));
    }
    x[T] = 2 * leader + is_leader;
}

KERNEL(sizes) {
    __shared__ unsigned s[50];
    s[T] = T;
    __syncthreads();
    x[0] = SPECIAL("total_smem_size") + s[in[0]];
    x[1] = SPECIAL("nwarpid");
}
