# Found by a Kernelgrove search with model-written mutations, on nvidia-h200.
import torch
from torch import nn
from kernelgrove.runtime import cuda

STAGES = 5
EVICT = 1
INTERLEAVE = 1
WIDE = 1
TUNE = {'STAGES': [3, 4, 5, 6, 7], 'EVICT': [0, 1], 'INTERLEAVE': [0, 1], 'WIDE': [0, 1], 'LOAD_HINT': ['ca', 'cg', 'cs'], 'STORE_HINT': ['wb', 'cs']}

SHARED = max(STAGES * 16384 + 28672 + 32768, 8 * 16 * 228 * 4)

SOURCE = r"""
#include <stdint.h>

#define STEPS 56   // 8 groups a warp, times 7 pairs of 16-row tiles.
#define PITCH 228
#define JUMP (INTERLEAVE ? 128 * 1024 : 1024)      // Vectors from one step to the next.
#define START (INTERLEAVE ? 1024 : STEPS * 1024)   // Vectors from one block to the next.

#if WIDE
#define REACH ".L2::256B"
#else
#define REACH ""
#endif

__device__ __forceinline__ uint32_t unpack(uint32_t w) {
    uint32_t r;
    asm("lop3.b32 %0, %1, 0x000f000f, 0x43004300, 0xea;" : "=r"(r) : "r"(w));  // 128 + code
    return r;
}

__device__ __forceinline__ void mma(float (&c)[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3,
                                    uint32_t b0, uint32_t b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

__device__ __forceinline__ uint32_t pack(float low, float high) {
    uint32_t r;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(r) : "f"(high), "f"(low));
    return r;
}

__device__ __forceinline__ void copy16(uint32_t to, const uint4* from, unsigned long long policy) {
#if EVICT
    asm volatile("cp.async.cg.shared.global.L2::cache_hint" REACH " [%0], [%1], 16, %2;"
                 :: "r"(to), "l"(from), "l"(policy) : "memory");
#else
    asm volatile("cp.async.cg.shared.global" REACH " [%0], [%1], 16;" :: "r"(to), "l"(from) : "memory");
#endif
}

__device__ __forceinline__ void fetch(uint32_t to, const uint4* from, bool live, unsigned long long policy) {
    if (live) {
        #pragma unroll
        for (int i = 0; i < 4; i++) copy16(to + i * 512, from + i * 32, policy);
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
}

// One group of x for a warp: 16 tokens of 256 bytes, two tokens an instruction.
// Odd tokens have their 64-byte pieces swapped, so that fragment reads have no bank conflicts.
__device__ __forceinline__ void fetch_x(uint32_t to, const uint4* from) {
    #pragma unroll
    for (int i = 0; i < 8; i++)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"(to + i * 512), "l"(from + i * 2048) : "memory");
}

extern "C" __global__ void __launch_bounds__(256, 1)
linear4(const uint4* __restrict__ x, const uint4* __restrict__ codes, const uint4* __restrict__ scales,
        uint2* __restrict__ out) {
    extern __shared__ uint4 shared[];
    const int tid = threadIdx.x, lane = tid & 31, warp = tid >> 5, g = lane >> 2, t = lane & 3;
    unsigned long long policy = 0;
#if EVICT
    asm volatile("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
#endif

    const uint4* ring = shared + warp * 128 + lane;
    const uint32_t ring_at = (uint32_t)__cvta_generic_to_shared(ring);
    const uint4* my_scales = shared + STAGES * 1024 + warp * 224;
    const uint4* my_x = shared + STAGES * 1024 + 1792 + warp * 256;
    const uint32_t x_at = (uint32_t)__cvta_generic_to_shared(my_x + (lane ^ ((lane >> 4) << 2)));
    const uint4* from = codes + (long)blockIdx.x * START + warp * 128 + lane;
    const uint4* x_from = x + (lane >> 4) * 1024 + warp * 16 + (lane & 15);

    {
        const uint32_t to = (uint32_t)__cvta_generic_to_shared(my_scales + lane);
        const uint4* s = scales + (blockIdx.x * 8 + warp) * 224 + lane;
        #pragma unroll
        for (int i = 0; i < 7; i++) copy16(to + i * 512, s + i * 32, policy);
    }
    fetch_x(x_at, x_from);
    #pragma unroll
    for (int s = 0; s < STAGES - 1; s++) fetch(ring_at + s * 16384, from + s * JUMP, true, policy);
    from += (STAGES - 1) * JUMP;

    float acc[14][2][4];
    #pragma unroll
    for (int i = 0; i < 14; i++) {
        #pragma unroll
        for (int j = 0; j < 8; j++) acc[i][j >> 2][j & 3] = 0.0f;
    }

    int slot = 0, spare = STAGES - 1;
    #pragma unroll 1
    for (int it = 0; it < 8; it++) {
        uint32_t b[2][16];
        float offset[2][4];

        #pragma unroll
        for (int step = 0; step < 7; step++) {
            asm volatile("cp.async.wait_group %0;" :: "n"(STAGES - 2) : "memory");
            // Lanes share x and the scales: step 0 reads x, and step 1 overwrites it.
            if (step < 2) __syncwarp();
            uint32_t w[2][8];
            #pragma unroll
            for (int i = 0; i < 4; i++) {
                const uint4 v = ring[slot * 1024 + i * 32];
                w[i >> 1][(i & 1) * 4] = v.x;
                w[i >> 1][(i & 1) * 4 + 1] = v.y;
                w[i >> 1][(i & 1) * 4 + 2] = v.z;
                w[i >> 1][(i & 1) * 4 + 3] = v.w;
            }
            const uint2 sc = reinterpret_cast<const uint2*>(my_scales)[(it * 7 + step) * 8 + g];
            // Five more groups follow this one before it is needed, hence STAGES <= 7.
            if (step == 1 && it < 7) fetch_x(x_at, x_from + (it + 1) * 128);
            fetch(ring_at + spare * 16384, from + step * JUMP, it * 7 + step + STAGES - 1 < STEPS, policy);
            spare = slot;
            slot = slot + 1 == STAGES ? 0 : slot + 1;

            if (step == 0) {
                #pragma unroll
                for (int n = 0; n < 2; n++) {
                    #pragma unroll
                    for (int i = 0; i < 4; i++) {
                        const uint4 v = my_x[(n * 8 + g) * 16 + (i ^ (g & 1)) * 4 + t];
                        b[n][4 * i] = v.x;
                        b[n][4 * i + 1] = v.y;
                        b[n][4 * i + 2] = v.z;
                        b[n][4 * i + 3] = v.w;
                        offset[n][i] = 0.0f;
                    }
                }
                const uint32_t minus = 0xc308c308u;  // -136, twice
                #pragma unroll
                for (int k = 0; k < 8; k++) {
                    mma(offset[0], minus, minus, minus, minus, b[0][2 * k], b[0][2 * k + 1]);
                    mma(offset[1], minus, minus, minus, minus, b[1][2 * k], b[1][2 * k + 1]);
                }
            }

            float c[2][2][4];
            #pragma unroll
            for (int j = 0; j < 16; j++) c[j >> 3][(j >> 2) & 1][j & 3] = offset[(j >> 2) & 1][j & 3];
            #pragma unroll
            for (int k = 0; k < 8; k++) {
                #pragma unroll
                for (int u = 0; u < 2; u++) {
                    const uint32_t q = w[u][k];
                    const uint32_t a0 = unpack(q), a1 = unpack(q >> 4), a2 = unpack(q >> 8), a3 = unpack(q >> 12);
                    mma(c[u][0], a0, a1, a2, a3, b[0][2 * k], b[0][2 * k + 1]);
                    mma(c[u][1], a0, a1, a2, a3, b[1][2 * k], b[1][2 * k + 1]);
                }
            }
            #pragma unroll
            for (int u = 0; u < 2; u++) {
                const uint32_t bits = u ? sc.y : sc.x;
                const float s0 = __uint_as_float(bits << 16), s1 = __uint_as_float(bits & 0xffff0000u);
                #pragma unroll
                for (int j = 0; j < 8; j++)
                    acc[2 * step + u][j >> 2][j & 3] =
                        fmaf(c[u][j >> 2][j & 3], (j & 2) ? s1 : s0, acc[2 * step + u][j >> 2][j & 3]);
            }
        }
        from += 7 * JUMP;
    }

    // Add up the 8 warps' partial sums.
    asm volatile("cp.async.wait_group 0;" ::: "memory");
    __syncthreads();
    float* sums = reinterpret_cast<float*>(shared);
    float* mine = sums + (warp * 16 + 2 * t) * PITCH + g;
    #pragma unroll
    for (int i = 0; i < 14; i++) {
        #pragma unroll
        for (int j = 0; j < 8; j++)
            mine[((j >> 2) * 8 + (j & 1)) * PITCH + i * 16 + (j & 2) * 4] = acc[i][j >> 2][j & 3];
    }
    __syncthreads();
    #pragma unroll
    for (int i = 0; i < 4; i++) {
        const int item = tid + i * 256;
        if (item < 896) {
            const int token = item / 56, column = item % 56;
            float4 s = make_float4(0.0f, 0.0f, 0.0f, 0.0f);
            #pragma unroll
            for (int k = 0; k < 8; k++) {
                const float4 v = *reinterpret_cast<const float4*>(sums + (k * 16 + token) * PITCH + column * 4);
                s.x += v.x; s.y += v.y; s.z += v.z; s.w += v.w;
            }
            out[token * 7168 + blockIdx.x * 56 + column] = make_uint2(pack(s.x, s.y), pack(s.z, s.w));
        }
    }
}
"""
LOAD_HINT = 'ca'
STORE_HINT = 'wb'


module = cuda(SOURCE, {"STAGES": STAGES, "EVICT": EVICT, "INTERLEAVE": INTERLEAVE, "WIDE": WIDE}, flags=[f"--ptxas-options=-dlcm={LOAD_HINT}", f"--ptxas-options=-dscm={STORE_HINT}"])


class ModelNew(nn.Module):
    def __init__(self, hidden, width):
        super().__init__()
        self.register_buffer("packed", torch.randint(0, 256, (width, hidden // 2), dtype=torch.uint8))
        self.register_buffer("scale", (0.01 * torch.rand(width, hidden // 128)).bfloat16())
        self._repacked = None

    def _repack(self):
        codes = torch.stack([self.packed & 15, self.packed >> 4], dim=-1)
        # 0 block, 1 step, 2 tile, 3 row half, 4 g | 5 it, 6 warp, 7 c high, 8 c low, 9 t, 10 h, 11 pair, 12 element
        codes = codes.view(128, 7, 2, 2, 8, 8, 8, 2, 2, 4, 2, 2, 2)
        outer = (5, 1, 0) if INTERLEAVE else (0, 5, 1)
        codes = codes.permute(*outer, 6, 2, 7, 4, 9, 8, 10, 12, 11, 3).contiguous().view(-1, 2)
        codes = (codes[:, 0] | (codes[:, 1] << 4)).contiguous()
        # 0 block, 1 step, 2 tile, 3 row half, 4 g | 5 it, 6 warp
        scales = self.scale.view(128, 7, 2, 2, 8, 8, 8).permute(0, 6, 5, 1, 4, 2, 3).contiguous()
        return codes, scales

    def forward(self, x):
        if self._repacked is None:
            self._repacked = self._repack()
        codes, scales = self._repacked
        out = torch.empty((16, 28672), dtype=x.dtype, device=x.device)
        module.linear4[128, 256, SHARED](x, codes, scales, out)
        return out
