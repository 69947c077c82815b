# Found by a Kernelgrove search with model-written mutations, on nvidia-h200.
import torch
from kernelgrove.runtime import cuda

LANES = 4
SPLIT = 0
EVICT = 1
STREAM = 1
EXTRA = 8192  # Unused shared memory, which limits the blocks in flight.
TUNE = {'LANES': [2, 4], 'SPLIT': [0, 1], 'EVICT': [0, 1], 'STREAM': [0, 1], 'EXTRA': [0, 4096, 8192], 'LOAD_HINT': ['ca', 'cg', 'cs'], 'STORE_HINT': ['wb', 'cs']}

SOURCE = r"""
#define INLINE __device__ __forceinline__
#define FULL 0xffffffffu
#define ROWS (32 / LANES)
#define PITCH (64 + LANES)
#define PER (8 / LANES)

INLINE void order(float& a, float& b) {
    const float high = fmaxf(a, b);
    b = fminf(a, b);
    a = high;
}

INLINE void sort8(float (&a)[8]) {
    order(a[0], a[2]); order(a[1], a[3]); order(a[4], a[6]); order(a[5], a[7]);
    order(a[0], a[4]); order(a[1], a[5]); order(a[2], a[6]); order(a[3], a[7]);
    order(a[0], a[1]); order(a[2], a[3]); order(a[4], a[5]); order(a[6], a[7]);
    order(a[2], a[4]); order(a[3], a[5]);
    order(a[1], a[4]); order(a[3], a[6]);
    order(a[1], a[2]); order(a[3], a[4]); order(a[5], a[6]);
}

// The largest eight of two descending lists, descending.
INLINE void merge8(float (&a)[8], const float (&b)[8]) {
    #pragma unroll
    for (int i = 0; i < 8; i++) a[i] = fmaxf(a[i], b[7 - i]);
    order(a[0], a[4]); order(a[1], a[5]); order(a[2], a[6]); order(a[3], a[7]);
    order(a[0], a[2]); order(a[1], a[3]); order(a[4], a[6]); order(a[5], a[7]);
    order(a[0], a[1]); order(a[2], a[3]); order(a[4], a[5]); order(a[6], a[7]);
}

INLINE void absorb(float (&top)[8], const float (&keys)[8], bool first) {
    float a[8];
    #pragma unroll
    for (int i = 0; i < 8; i++) a[i] = keys[i];
    sort8(a);
    if (first) {
        #pragma unroll
        for (int i = 0; i < 8; i++) top[i] = a[i];
    } else {
        merge8(top, a);
    }
}

INLINE void merge_lanes(float (&top)[8]) {
    #pragma unroll
    for (int d = 1; d < LANES; d <<= 1) {
        float other[8];
        #pragma unroll
        for (int i = 0; i < 8; i++) other[i] = __shfl_xor_sync(FULL, top[i], d);
        merge8(top, other);
    }
}

// Replaces the low byte of v by one byte of ids.
INLINE float keyed(float v, unsigned ids, int byte) {
    return __uint_as_float(__byte_perm(__float_as_uint(v), ids, 0x3214 + byte));
}

// The column of top[first + l * stride].
INLINE unsigned column(const float (&top)[8], int l, int first, int stride) {
    unsigned v = __float_as_uint(top[first]);
    #pragma unroll
    for (int m = 1; m < LANES; m++) {
        const unsigned w = __float_as_uint(top[first + m * stride]);
        v = l == m ? w : v;
    }
    return v & 255u;
}

INLINE void copy16(unsigned to, const float4* from, unsigned long long policy) {
#if EVICT
    asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;"
                 :: "r"(to), "l"(from), "l"(policy) : "memory");
#else
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"(to), "l"(from) : "memory");
#endif
}

template <class T> INLINE void put(T* to, T v) {
#if STREAM
    __stcs(to, v);
#else
    *to = v;
#endif
}

extern "C" __global__ void __launch_bounds__(32)
route(const float4* __restrict__ x, float* __restrict__ weights, uint4* __restrict__ chosen) {
    extern __shared__ float4 tile[];
    const int lane = threadIdx.x, l = lane % LANES, r = lane / LANES;
    unsigned long long policy = 0;
#if EVICT
    asm volatile("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
#endif
    const float4* from = x + (long)blockIdx.x * (ROWS * 64) + lane;
    const unsigned to = (unsigned)__cvta_generic_to_shared(tile + lane);
#if SPLIT
    #pragma unroll
    for (int h = 0; h < 2; h++) {
        #pragma unroll
        for (int i = 0; i < ROWS; i++) copy16(to + (i * PITCH + h * 32) * 16, from + i * 64 + h * 32, policy);
        asm volatile("cp.async.commit_group;" ::: "memory");
    }
    asm volatile("cp.async.wait_group 1;" ::: "memory");
#else
    #pragma unroll
    for (int i = 0; i < 2 * ROWS; i++) copy16(to + ((i >> 1) * PITCH + (i & 1) * 32) * 16, from + i * 32, policy);
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
    __syncwarp();

    // The best 8 of the row's 64 groups of four.
    const float4* row = tile + r * PITCH;
    float groups[PER][8], top[8];
    #pragma unroll
    for (int b = 0; b < PER; b++) {
#if SPLIT
        if (b == PER / 2) {
            asm volatile("cp.async.wait_group 0;" ::: "memory");
            __syncwarp();
        }
#endif
        #pragma unroll
        for (int i = 0; i < 8; i++) {
            const int j = b * 8 + i;
            const float4 v = row[j * LANES + l];
            const unsigned ids = (unsigned)l * 0x04040404u
                               + (unsigned)(LANES * 4) * (0x03020100u + (unsigned)(j & ~3) * 0x01010101u);
            groups[b][i] = keyed(fmaxf(fmaxf(v.x, v.y), fmaxf(v.z, v.w)), ids, j & 3);
        }
        absorb(top, groups[b], b == 0);
    }
    merge_lanes(top);

    // The best 8 of their 32 values.
    float keys[PER / 2][8];
    #pragma unroll
    for (int i = 0; i < PER; i++) {
        const unsigned c = column(top, l, i, PER);
        const float4 v = row[c >> 2];
        const unsigned ids = c * 0x01010101u + 0x03020100u;
        keys[i >> 1][(i & 1) * 4] = keyed(v.x, ids, 0);
        keys[i >> 1][(i & 1) * 4 + 1] = keyed(v.y, ids, 1);
        keys[i >> 1][(i & 1) * 4 + 2] = keyed(v.z, ids, 2);
        keys[i >> 1][(i & 1) * 4 + 3] = keyed(v.w, ids, 3);
    }
    #pragma unroll
    for (int b = 0; b < PER / 2; b++) absorb(top, keys[b], b == 0);
    merge_lanes(top);

    // Exact unless something else reaches the eighth key's upper 24 bits, or two winners share theirs.
    const int last = __float_as_int(top[7]);
    const float bound = __int_as_float(last < 0 ? (last | 255) : (last & ~255));
    float group_count = 0.f, key_count = 0.f;
    #pragma unroll
    for (int b = 0; b < PER; b++) {
        float n = 0.f;
        #pragma unroll
        for (int i = 0; i < 8; i++) n += groups[b][i] >= bound ? 1.f : 0.f;
        group_count += n;
    }
    #pragma unroll
    for (int b = 0; b < PER / 2; b++) {
        #pragma unroll
        for (int i = 0; i < 8; i++) key_count += keys[b][i] >= bound ? 1.f : 0.f;
    }
    #pragma unroll
    for (int d = 1; d < LANES; d <<= 1) {
        group_count += __shfl_xor_sync(FULL, group_count, d);
        key_count += __shfl_xor_sync(FULL, key_count, d);
    }
    bool unsure = (group_count > 8.f) | (key_count != 8.f);
    #pragma unroll
    for (int i = 0; i < 7; i++) unsure |= (__float_as_uint(top[i]) ^ __float_as_uint(top[i + 1])) < 256u;

    unsigned redo = __ballot_sync(FULL, unsure && l == 0);
    while (redo) {
        const int which = (__ffs(redo) - 1) / LANES;
        redo &= redo - 1;
        const int* raw = (const int*)(tile + which * PITCH);
        int exact[8];
        #pragma unroll
        for (int i = 0; i < 8; i++) {
            const int bits = raw[i * 32 + lane];
            exact[i] = bits ^ ((bits >> 31) & 0x7fffffff);
        }
        #pragma unroll 1
        for (int rank = 0; rank < 8; rank++) {
            int best = max(max(max(exact[0], exact[1]), max(exact[2], exact[3])),
                           max(max(exact[4], exact[5]), max(exact[6], exact[7])));
            best = __reduce_max_sync(FULL, best);
            int at = 256;
            #pragma unroll
            for (int i = 7; i >= 0; i--) at = exact[i] == best ? i * 32 : at;
            at = __reduce_min_sync(FULL, at + lane);
            #pragma unroll
            for (int i = 0; i < 8; i++) exact[i] = at - lane == i * 32 ? -2147483647 - 1 : exact[i];
            if (r == which) {
                #pragma unroll
                for (int i = 0; i < 7; i++) top[i] = top[i + 1];
                top[7] = __int_as_float(at | 0x3f800000);
            }
        }
    }

    const long token = (long)blockIdx.x * ROWS + r;
    #pragma unroll
    for (int i = 0; i < PER / 2; i++)
        put(chosen + token * 4 + i * LANES + l,
            make_uint4(column(top, l, 2 * i * LANES, 2), 0u, column(top, l, 2 * i * LANES + 1, 2), 0u));

    const float* values = (const float*)row;
    const float peak = values[__float_as_uint(top[0]) & 255u];
    float e[PER], sum = 0.f;
    #pragma unroll
    for (int i = 0; i < PER; i++) e[i] = __expf(values[column(top, l, i, PER)] - peak);
    #pragma unroll
    for (int i = PER - 1; i >= 0; i--) sum += e[i];
    #pragma unroll
    for (int d = 1; d < LANES; d <<= 1) sum += __shfl_xor_sync(FULL, sum, d);
    const float inv = 1.f / sum;
#if LANES == 2
    put((float4*)weights + token * 2 + l, make_float4(e[0] * inv, e[1] * inv, e[2] * inv, e[3] * inv));
#else
    put((float2*)weights + token * 4 + l, make_float2(e[0] * inv, e[1] * inv));
#endif
}
"""
LOAD_HINT = 'cs'
STORE_HINT = 'wb'


module = cuda(SOURCE, {"LANES": LANES, "SPLIT": SPLIT, "EVICT": EVICT, "STREAM": STREAM}, flags=[f"--ptxas-options=-dlcm={LOAD_HINT}", f"--ptxas-options=-dscm={STORE_HINT}"])


class ModelNew(torch.nn.Module):
    def forward(self, logits):
        tokens = logits.shape[0]
        rows = 32 // LANES
        assert logits.shape[1] == 256 and tokens % rows == 0
        weights = torch.empty((tokens, 8), dtype=torch.float32, device=logits.device)
        chosen = torch.empty((tokens, 8), dtype=torch.int64, device=logits.device)
        module.route[tokens // rows, 32, rows * (64 + LANES) * 16 + EXTRA](logits, weights, chosen)
        return weights, chosen
