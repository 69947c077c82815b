# Found by a Kernelgrove search with model-written mutations, on nvidia-h200.
import torch
from kernelgrove.runtime import cuda

THREADS = 448
BLOCKS = 2
LOAD_HINT = 0
STORE_HINT = 1
AHEAD = 0  # Rows beyond those of the resident blocks.
FETCH_KB = 14  # How much of that row's 56 KB is prefetched.
TUNE = {"THREADS": [448, 896], "LOAD_HINT": [0, 1], "STORE_HINT": [0, 1], "AHEAD": [-64, 0, 32], "FETCH_KB": [0, 14, 28, 56]}

SOURCE = r"""
#define VECTORS 1792
#define PER (VECTORS / THREADS)
#define NWARPS (THREADS / 32)

__device__ __forceinline__ uint4 load16(const uint4* p) {
#if LOAD_HINT == 0
    return __ldg(p);
#elif LOAD_HINT == 1
    return __ldcs(p);
#else
    uint4 v;
    asm volatile("ld.global.nc.L1::no_allocate.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "l"(p));
    return v;
#endif
}

__device__ __forceinline__ float swiglu(float g, float u) {
    float e, r;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(e) : "f"(g * -1.4426950408889634f));
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(r) : "f"(1.f + e));
    return (g * u) * r;  // g * u is exact
}

__device__ __forceinline__ unsigned pack(float lo, float hi) {
    unsigned r;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(r) : "f"(hi), "f"(lo));
    return r;
}

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
swiglu_scale(const uint4* __restrict__ x, uint4* __restrict__ out, float* __restrict__ scale) {
    __shared__ unsigned partial[NWARPS];
    const int t = threadIdx.x, lane = t & 31;
    const uint4* from = x + (long)blockIdx.x * (2 * VECTORS) + t;

    uint4 g[PER], u[PER];
    #pragma unroll
    for (int j = 0; j < PER; j++) {
        g[j] = load16(from + j * THREADS);
        u[j] = load16(from + VECTORS + j * THREADS);
    }

    float h[PER][8];
    float top = 1e-6f;
    const unsigned later = blockIdx.x + 132 * MIN_BLOCKS + (AHEAD);
    #pragma unroll
    for (int j = 0; j < PER; j++) {
        const unsigned a[4] = {g[j].x, g[j].y, g[j].z, g[j].w};
        const unsigned b[4] = {u[j].x, u[j].y, u[j].z, u[j].w};
        #pragma unroll
        for (int i = 0; i < 4; i++) {
            float lo = swiglu(__uint_as_float(a[i] << 16), __uint_as_float(b[i] << 16));
            float hi = swiglu(__uint_as_float(a[i] & 0xffff0000u), __uint_as_float(b[i] & 0xffff0000u));
            h[j][2 * i] = lo;
            h[j][2 * i + 1] = hi;
            top = fmaxf(top, fmaxf(fabsf(lo), fabsf(hi)));
        }
    }

    // Positive floats are ordered like their bits.
    unsigned bits = __reduce_max_sync(~0u, __float_as_uint(top));
    if (lane == 0) partial[t >> 5] = bits;
#if FETCH_KB
    // This block's reads are ending: keep the memory busy until its successor starts.
    if (t == 0 && later < gridDim.x) {
        const uint4* next = x + (long)later * (2 * VECTORS);
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" :: "l"(next), "r"(FETCH_KB * 512) : "memory");
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" :: "l"(next + VECTORS), "r"(FETCH_KB * 512) : "memory");
    }
#endif
    __syncthreads();
    top = __uint_as_float(__reduce_max_sync(~0u, lane < NWARPS ? partial[lane] : 0u));
    if (t == 0) scale[blockIdx.x] = top;
    float inv;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inv) : "f"(top));

    uint4* to = out + (long)blockIdx.x * VECTORS + t;
    #pragma unroll
    for (int j = 0; j < PER; j++) {
        uint4 v = make_uint4(pack(h[j][0] * inv, h[j][1] * inv), pack(h[j][2] * inv, h[j][3] * inv),
                             pack(h[j][4] * inv, h[j][5] * inv), pack(h[j][6] * inv, h[j][7] * inv));
#if STORE_HINT
        __stcs(to + j * THREADS, v);
#else
        to[j * THREADS] = v;
#endif
    }
}
"""
module = cuda(
    SOURCE,
    {"THREADS": THREADS, "MIN_BLOCKS": min(BLOCKS, 2048 // THREADS), "LOAD_HINT": LOAD_HINT, "STORE_HINT": STORE_HINT,
     "AHEAD": AHEAD, "FETCH_KB": FETCH_KB},
)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        rows = x.shape[0]
        out = torch.empty((rows, x.shape[1] // 2), dtype=x.dtype, device=x.device)
        scale = torch.empty((rows, 1), dtype=torch.float32, device=x.device)
        module.swiglu_scale[rows, THREADS](x, out, scale)
        return out, scale
