# Found by a Kernelgrove search with model-written mutations, on nvidia-h200.
import torch
from kernelgrove.runtime import cuda

WARPS = 4
STAGES = 2
SPLITS = 3
EVICT = 0
TUNE = {"WARPS": [1, 2, 4, 8], "STAGES": [2, 3], "SPLITS": [2, 3, 4, 6, 9, 12], "EVICT": [0, 1]}

SOURCE = r"""
#include <cuda_bf16.h>
#include <stdint.h>

__device__ __forceinline__ float ex2(float x) {
    float y;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
}

__device__ __forceinline__ unsigned pack2(float lo, float hi) {
    unsigned r;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(r) : "f"(hi), "f"(lo));
    return r;
}

// Rows 8..15 of A are zero.
__device__ __forceinline__ void mma(float (&c)[4], unsigned a0, unsigned a2, unsigned b0, unsigned b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a0), "r"(0u), "r"(a2), "r"(0u), "r"(b0), "r"(b1));
}

__device__ __forceinline__ void copy16(unsigned to, const char* from, int bytes, unsigned long long policy) {
#if EVICT
    asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;"
                 :: "r"(to), "l"(from), "r"(bytes), "l"(policy) : "memory");
#else
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"(to), "l"(from), "r"(bytes) : "memory");
#endif
}

extern "C" __global__ void __launch_bounds__(WARPS * 32)
attend(const unsigned* __restrict__ q, const char* __restrict__ kc, const char* __restrict__ vc,
       const long long* __restrict__ table, const long long* __restrict__ lengths,
       float* partial, float* stats, unsigned* done, uint2* __restrict__ out) {
    extern __shared__ __align__(128) unsigned char smem[];
    const int lane = threadIdx.x & 31, warp = threadIdx.x >> 5;
    const int head = blockIdx.x * WARPS + warp, b = blockIdx.y, split = blockIdx.z;
    const int g = lane >> 2, t = lane & 3, bh = b * 8 + head;
    const unsigned ring = (unsigned)__cvta_generic_to_shared(smem) + warp * (STAGES * 8192);

    // This warp owns pages split, split + SPLITS, ...: at most 64 of them.
    const int id0 = (int)table[b * 128 + min(split + lane * SPLITS, 127)];
    const int id1 = (int)table[b * 128 + min(split + (lane + 32) * SPLITS, 127)];
    const int len = min((int)lengths[b], 2048);
    const int count = (((len + 15) >> 4) - split + SPLITS - 1) / SPLITS;

    unsigned qa[16];
    #pragma unroll
    for (int i = 0; i < 16; i++) qa[i] = g < 4 ? q[(bh * 4 + g) * 64 + i * 4 + t] : 0u;

    unsigned long long policy = 0;
#if EVICT
    asm volatile("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
#endif

    auto fetch = [&](int i, int stage) {
        if (i < count) {
            const int id = __shfl_sync(~0u, i < 32 ? id0 : id1, i & 31);
            const int valid = len - (split + i * SPLITS) * 16;
            const long long at = (long long)id * 32768 + head * 256 + (lane >> 4) * 2048 + (lane & 15) * 16;
            const unsigned to = ring + stage * 8192;
            #pragma unroll
            for (int j = 0; j < 8; j++) {
                const int tok = 2 * j + (lane >> 4);
                copy16(to + tok * 256 + (((lane & 15) ^ (tok & 7)) << 4), kc + at + j * 4096,
                       tok < valid ? 16 : 0, policy);
            }
            #pragma unroll
            for (int j = 0; j < 8; j++) {
                const int tok = 2 * j + (lane >> 4);
                copy16(to + 4096 + tok * 256 + (((lane & 15) ^ (tok & 7)) << 4), vc + at + j * 4096,
                       tok < valid ? 16 : 0, policy);
            }
        }
        asm volatile("cp.async.commit_group;" ::: "memory");
    };

    #pragma unroll
    for (int i = 0; i < STAGES; i++) fetch(i, i);

    float acc[16][4];
    #pragma unroll
    for (int n = 0; n < 16; n++) acc[n][0] = acc[n][1] = acc[n][2] = acc[n][3] = 0.f;
    float top = -1e30f, total = 0.f;
    const float scale = 0.08838834764831845f * 1.4426950408889634f;

    int stage = 0;
    #pragma unroll 1
    for (int i = 0; i < count; i++) {
        asm volatile("cp.async.wait_group %0;" :: "n"(STAGES - 1) : "memory");
        __syncwarp();
        const unsigned base = ring + stage * 8192;

        float s[2][4] = {{0.f, 0.f, 0.f, 0.f}, {0.f, 0.f, 0.f, 0.f}};
        #pragma unroll
        for (int j = 0; j < 4; j++) {
            #pragma unroll
            for (int n = 0; n < 2; n++) {
                unsigned r0, r1, r2, r3;
                const unsigned at = base + (n * 8 + (lane & 7)) * 256 + (((4 * j + (lane >> 3)) ^ (lane & 7)) << 4);
                asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                             : "=r"(r0), "=r"(r1), "=r"(r2), "=r"(r3) : "r"(at) : "memory");
                mma(s[n], qa[4 * j], qa[4 * j + 1], r0, r1);
                mma(s[n], qa[4 * j + 2], qa[4 * j + 3], r2, r3);
            }
        }

        const int valid = len - (split + i * SPLITS) * 16 - 2 * t;
        float p0 = valid > 0 ? s[0][0] * scale : -INFINITY;
        float p1 = valid > 1 ? s[0][1] * scale : -INFINITY;
        float p2 = valid > 8 ? s[1][0] * scale : -INFINITY;
        float p3 = valid > 9 ? s[1][1] * scale : -INFINITY;
        float high = fmaxf(fmaxf(p0, p1), fmaxf(p2, p3));
        high = fmaxf(high, __shfl_xor_sync(~0u, high, 1));
        high = fmaxf(high, __shfl_xor_sync(~0u, high, 2));
        high = fmaxf(high, top);
        const float shrink = ex2(top - high);
        top = high;
        p0 = ex2(p0 - high);
        p1 = ex2(p1 - high);
        p2 = ex2(p2 - high);
        p3 = ex2(p3 - high);
        total = total * shrink + ((p0 + p1) + (p2 + p3));
        const unsigned a0 = pack2(p0, p1), a2 = pack2(p2, p3);

        #pragma unroll
        for (int j = 0; j < 8; j++) {
            unsigned r0, r1, r2, r3;
            const unsigned at = base + 4096 + (lane & 15) * 256 + (((2 * j + (lane >> 4)) ^ (lane & 7)) << 4);
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                         : "=r"(r0), "=r"(r1), "=r"(r2), "=r"(r3) : "r"(at) : "memory");
            acc[2 * j][0] *= shrink;
            acc[2 * j][1] *= shrink;
            acc[2 * j + 1][0] *= shrink;
            acc[2 * j + 1][1] *= shrink;
            mma(acc[2 * j], a0, a2, r0, r1);
            mma(acc[2 * j + 1], a0, a2, r2, r3);
        }
        __syncwarp();
        fetch(i + STAGES, stage);
        stage = stage + 1 == STAGES ? 0 : stage + 1;
    }

    total += __shfl_xor_sync(~0u, total, 1);
    total += __shfl_xor_sync(~0u, total, 2);
    if (g < 4) {
        const int row = (bh * SPLITS + split) * 4 + g;
        #pragma unroll
        for (int n = 0; n < 16; n++)
            reinterpret_cast<float2*>(partial)[row * 64 + n * 4 + t] = make_float2(acc[n][0], acc[n][1]);
        if (t == 0) reinterpret_cast<float2*>(stats)[row] = make_float2(top, total);
    }
    __threadfence();
    __syncwarp();
    unsigned ticket = 0;
    if (lane == 0) ticket = atomicInc(done + bh, SPLITS - 1);  // The last arrival wraps it to zero.
    ticket = __shfl_sync(~0u, ticket, 0);
    if (ticket != SPLITS - 1) return;
    __threadfence();

    // Eight lanes merge each query row.
    const int r = lane >> 3, c = lane & 7;
    float2 st[SPLITS];
    float peak = -1e30f;
    #pragma unroll
    for (int k = 0; k < SPLITS; k++) {
        st[k] = __ldcg(reinterpret_cast<const float2*>(stats) + (bh * SPLITS + k) * 4 + r);
        peak = fmaxf(peak, st[k].x);
    }
    float4 o[4];
    #pragma unroll
    for (int j = 0; j < 4; j++) o[j] = make_float4(0.f, 0.f, 0.f, 0.f);
    float sum = 0.f;
    #pragma unroll
    for (int k = 0; k < SPLITS; k++) {
        const float w = ex2(st[k].x - peak);
        sum += w * st[k].y;
        #pragma unroll
        for (int j = 0; j < 4; j++) {
            const float4 v = __ldcg(reinterpret_cast<const float4*>(partial) + ((bh * SPLITS + k) * 4 + r) * 32 + j * 8 + c);
            o[j].x += w * v.x;
            o[j].y += w * v.y;
            o[j].z += w * v.z;
            o[j].w += w * v.w;
        }
    }
    const float inv = __fdividef(1.f, sum);
    #pragma unroll
    for (int j = 0; j < 4; j++)
        out[(bh * 4 + r) * 32 + j * 8 + c] =
            make_uint2(pack2(o[j].x * inv, o[j].y * inv), pack2(o[j].z * inv, o[j].w * inv));
}
"""
module = cuda(SOURCE, {"WARPS": WARPS, "STAGES": STAGES, "SPLITS": SPLITS, "EVICT": EVICT})


class ModelNew(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self._done = None

    def forward(self, q, k_cache, v_cache, table, lengths):
        batch = q.shape[0]
        if self._done is None:
            self._done = torch.zeros(batch * 8, dtype=torch.int32, device=q.device)
        rows = batch * 8 * SPLITS * 4
        partial = torch.empty(rows * 128, dtype=torch.float32, device=q.device)
        stats = torch.empty(rows * 2, dtype=torch.float32, device=q.device)
        out = torch.empty_like(q)
        module.attend[(8 // WARPS, batch, SPLITS), WARPS * 32, WARPS * STAGES * 8192](
            q, k_cache, v_cache, table, lengths, partial, stats, self._done, out
        )
        return out
