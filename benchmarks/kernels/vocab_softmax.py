# Found by a Kernelgrove search with model-written mutations, on nvidia-h200.
import torch
from kernelgrove.runtime import cuda

PARTS = 6
THREADS = 256
PREFETCH = 1
EVICT = 0
STREAM = 0
TUNE = {"PARTS": [6, 9, 12, 18, 27], "THREADS": [128, 256, 512], "PREFETCH": [0, 1], "EVICT": [0, 1], "STREAM": [0, 1]}

PIECE = 19008 // PARTS  # 16-byte vectors; a multiple of 16, so that every piece starts on a line

SOURCE = r"""
typedef unsigned long long u64;
#define FULL 0xffffffffu
#define VECS 18992   // 16-byte vectors in a row.
#define TOTAL (1024u * PARTS)
#define NWARPS (THREADS / 32)
#define LOWEST __uint_as_float(0xff7f0000u)   // The lowest finite bfloat16.
#define NOTHING 0xff80ff80u

__device__ __forceinline__ unsigned address(const void* p) { return (unsigned)__cvta_generic_to_shared(p); }
__device__ __forceinline__ float low(unsigned w) { return __uint_as_float(w << 16); }
__device__ __forceinline__ float high(unsigned w) { return __uint_as_float(w & 0xffff0000u); }
__device__ __forceinline__ int size_of(unsigned part) { return part == PARTS - 1 ? VECS - (PARTS - 1) * PIECE : PIECE; }
__device__ __forceinline__ unsigned start_of(unsigned id) { return id / PARTS * VECS + id % PARTS * PIECE; }

__device__ __forceinline__ float ex2(float x) {
    float r;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(r) : "f"(x));
    return r;
}

__device__ __forceinline__ unsigned max2(unsigned a, unsigned b) {
    unsigned r;
    asm("max.bf16x2 %0, %1, %2;" : "=r"(r) : "r"(a), "r"(b));
    return r;
}

__device__ __forceinline__ unsigned max8(uint4 v) { return max2(max2(v.x, v.y), max2(v.z, v.w)); }
__device__ __forceinline__ uint4 flipped(uint4 v, unsigned f) { return make_uint4(v.x ^ f, v.y ^ f, v.z ^ f, v.w ^ f); }

__device__ __forceinline__ float sum2(unsigned w, float top, float c) {
    return ex2((low(w) - top) * c) + ex2((high(w) - top) * c);
}

__device__ __forceinline__ float sum8(uint4 v, float top, float c) {
    return (sum2(v.x, top, c) + sum2(v.y, top, c)) + (sum2(v.z, top, c) + sum2(v.w, top, c));
}

// Merges the states of a warp's lanes, into all of them.
__device__ __forceinline__ void merge(float& top, float& sum, float c) {
    const int bits = __float_as_int(top);
    const int key = __reduce_max_sync(FULL, bits ^ ((bits >> 31) & 0x7fffffff));
    const float best = __int_as_float(key ^ ((key >> 31) & 0x7fffffff));
    sum *= ex2((top - best) * c);
    #pragma unroll
    for (int d = 16; d; d >>= 1) sum += __shfl_xor_sync(FULL, sum, d);
    top = best;
}

extern "C" __global__ void __launch_bounds__(THREADS, 2048 / THREADS)
softmax(const uint4* __restrict__ x, const float* __restrict__ temperature, float4* __restrict__ out,
        u64* words, unsigned* counter) {
    extern __shared__ __align__(128) uint4 piece[];
    __shared__ u64 full;
    __shared__ float2 states[NWARPS];
    __shared__ float2 result;
    __shared__ unsigned drawn;
    const int t = threadIdx.x, lane = t & 31, warp = t >> 5;
    const unsigned bar = address(&full);

    if (t == 0) {
#if EVICT
        u64 policy;
        asm volatile("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
#endif
#if PREFETCH
        // Tickets follow the block numbers closely, so some block is about to want this piece.
        const uint4* guess = x + start_of(blockIdx.x);
        const unsigned guess_bytes = 16 * size_of(blockIdx.x % PARTS);
#if EVICT
        asm volatile("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, %2;"
                     :: "l"(guess), "r"(guess_bytes), "l"(policy) : "memory");
#else
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" :: "l"(guess), "r"(guess_bytes) : "memory");
#endif
#endif
        asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" :: "r"(bar) : "memory");
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        // Pieces go out in the order in which blocks start, so waiting for a row cannot deadlock.
        // The counter wraps every four launches, and so also tells consecutive launches apart.
        const unsigned mine = atomicInc(counter, 4 * TOTAL - 1);
        const uint4* from = x + start_of(mine % TOTAL);
        const unsigned bytes = 16 * size_of(mine % PARTS);
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(bar), "r"(bytes) : "memory");
#if EVICT
        asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;"
                     :: "r"(address(piece)), "l"(from), "r"(bytes), "r"(bar), "l"(policy) : "memory");
#else
        asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                     :: "r"(address(piece)), "l"(from), "r"(bytes), "r"(bar) : "memory");
#endif
        drawn = mine;
    }
    __syncthreads();

    const unsigned ticket = drawn, id = ticket % TOTAL, row = id / PARTS, part = id % PARTS;
    const int count = size_of(part);
    const float temp = temperature[row];
    const unsigned flip = temp < 0.f ? 0x80008000u : 0u;  // A negative temperature negates the logits.
    const float c = 1.4426950408889634f / fabsf(temp);

    for (unsigned ready = 0; !ready;)
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                     : "=r"(ready) : "r"(bar) : "memory");

    float top = LOWEST, sum = 0.f;
    #pragma unroll 1
    for (int i = t; i < count; i += 2 * THREADS) {
        const bool two = i + THREADS < count;
        const uint4 a = flipped(piece[i], flip);
        uint4 b = make_uint4(NOTHING, NOTHING, NOTHING, NOTHING);
        if (two) b = flipped(piece[i + THREADS], flip);
        const unsigned both = max2(max8(a), max8(b));
        const float grown = fmaxf(top, fmaxf(low(both), high(both)));
        float added = sum8(a, grown, c);
        if (two) added += sum8(b, grown, c);
        sum = fmaf(sum, ex2((top - grown) * c), added);
        top = grown;
    }
    merge(top, sum, c);
    if (lane == 0) states[warp] = make_float2(top, sum);
    __syncthreads();

    if (warp == 0) {
        top = LOWEST;
        sum = 0.f;
        if (lane < NWARPS) {
            top = states[lane].x;
            sum = states[lane].y;
        }
        merge(top, sum, c);

        // The maximum is a bfloat16, which leaves room for the launch's tag: the word is its own flag.
        const unsigned tag = ticket / TOTAL + 1;
        u64* slot = words + row * 32 + lane;
        u64 word = ((u64)__float_as_uint(sum) << 32) | (__float_as_uint(top) & 0xffff0000u) | tag;
        if (lane == part) asm volatile("st.relaxed.gpu.global.b64 [%0], %1;" :: "l"(slot), "l"(word) : "memory");
        __syncwarp();
        bool missing = lane < PARTS && lane != part;
        while (true) {
            if (missing) {
                asm volatile("ld.relaxed.gpu.global.b64 %0, [%1];" : "=l"(word) : "l"(slot) : "memory");
                missing = ((unsigned)word & 0xffffu) != tag;
            }
            if (!__any_sync(FULL, missing)) break;
            __nanosleep(64);
        }
        top = lane < PARTS ? high((unsigned)word) : LOWEST;
        sum = lane < PARTS ? __uint_as_float((unsigned)(word >> 32)) : 0.f;
        merge(top, sum, c);
        if (lane == 0) result = make_float2(top, 1.f / sum);
    }
    __syncthreads();

    const float minus = -result.x, inv = result.y, sign = flip ? -1.f : 1.f;
    const uint2* quads = reinterpret_cast<const uint2*>(piece);
    float4* to = out + 2 * (long)start_of(id);
    #pragma unroll 4
    for (int i = t; i < 2 * count; i += THREADS) {
        const uint2 w = quads[i];
        const float4 r = make_float4(ex2(fmaf(low(w.x), sign, minus) * c) * inv,
                                     ex2(fmaf(high(w.x), sign, minus) * c) * inv,
                                     ex2(fmaf(low(w.y), sign, minus) * c) * inv,
                                     ex2(fmaf(high(w.y), sign, minus) * c) * inv);
#if STREAM
        __stcs(to + i, r);
#else
        to[i] = r;
#endif
    }
}
"""
module = cuda(
    SOURCE,
    {"PARTS": PARTS, "PIECE": PIECE, "THREADS": THREADS, "PREFETCH": PREFETCH, "EVICT": EVICT, "STREAM": STREAM},
)


class ModelNew(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self._words = None
        self._counter = None

    def forward(self, logits, temperature):
        assert tuple(logits.shape) == (1024, 151936)
        if self._words is None:
            self._words = torch.zeros(1024 * 32, dtype=torch.int64, device=logits.device)
            self._counter = torch.zeros(1, dtype=torch.int32, device=logits.device)
        out = torch.empty(logits.shape, dtype=torch.float32, device=logits.device)
        module.softmax[1024 * PARTS, THREADS, PIECE * 16](logits, temperature, out, self._words, self._counter)
        return out
