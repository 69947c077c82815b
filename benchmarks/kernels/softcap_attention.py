# Found by a Kernelgrove search with model-written mutations, on nvidia-h200.
import torch
from torch import nn
from kernelgrove.runtime import cuda

POLY = 0  # of every 4 exponentials, how many run on the FMA units
PINGPONG = 1
SERIES = 0  # use the series of tanh wherever all of a warp's scores are small
TUNE = {'POLY': [0, 1, 2], 'PINGPONG': [0, 1], 'SERIES': [0, 1], 'LOAD_HINT': ['ca', 'cg', 'cs'], 'STORE_HINT': ['wb', 'cs']}

HEADER = (
    '#define ACC_TEXT "{' + ", ".join("%" + str(i) for i in range(64)) + '}"\n'
    + "#define ACC_ARGS(d) " + ", ".join('"+f"(d[' + str(i) + "])" for i in range(64)) + "\n"
)

SOURCE = HEADER + r"""
typedef unsigned long long u64;
#define INLINE __device__ __forceinline__
#define TILE_BYTES 32768
#define NBLOCKS 132
// Buffer 0 holds Q and then stages the output; 1 to 3 hold K; 4 to 6 hold V. Barriers follow.
#define BUF_Q 0
#define BUF_K 1
#define BUF_V 4

INLINE unsigned slot_of(int kind, unsigned n) { return kind == BUF_Q ? 0u : kind + n % 3u; }
INLINE unsigned phase_of(int kind, unsigned n) { return (kind == BUF_Q ? n : n / 3u) & 1u; }
INLINE unsigned buffer_at(unsigned base, int kind, unsigned n) { return base + slot_of(kind, n) * TILE_BYTES; }
INLINE unsigned full_at(unsigned base, int kind, unsigned n) { return base + 7 * TILE_BYTES + slot_of(kind, n) * 8; }
INLINE unsigned empty_at(unsigned base, int kind, unsigned n) { return full_at(base, kind, n) + 56; }

INLINE void bar_wait(unsigned bar, unsigned parity) {
    unsigned ready;
    do {
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                     : "=r"(ready) : "r"(bar), "r"(parity) : "memory");
    } while (!ready);
}

INLINE void acquire(unsigned base, int kind, unsigned n) { bar_wait(full_at(base, kind, n), phase_of(kind, n)); }

// One arrival for each consumer warp.
INLINE void release(unsigned base, int kind, unsigned n, int lane) {
    asm volatile("{ .reg .pred p; setp.eq.s32 p, %1, 0; @p mbarrier.arrive.shared::cta.b64 _, [%0]; }"
                 :: "r"(empty_at(base, kind, n)), "r"(lane) : "memory");
}

// A tile is stored as [2 halves of the head][128 rows][128 bytes], with the 128-byte swizzle.
INLINE void produce(unsigned base, int kind, unsigned n, unsigned offset, const uint4* from) {
    bar_wait(empty_at(base, kind, n), phase_of(kind, n) ^ 1);
    const unsigned to = buffer_at(base, kind, n) + offset;
    #pragma unroll
    for (int i = 0; i < 16; i++)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"(to + i * 1024), "l"(from + i * 128) : "memory");
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" :: "r"(full_at(base, kind, n)) : "memory");
}

INLINE void proxy_fence() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
INLINE void mma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void mma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int N> INLINE void mma_wait() { asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(N) : "memory"); }

INLINE void pin(float (&d)[64]) {
    #pragma unroll
    for (int i = 0; i < 64; i++) asm volatile("" : "+f"(d[i]) :: "memory");
}

INLINE void pin(unsigned (&d)[32]) {
    #pragma unroll
    for (int i = 0; i < 32; i++) asm volatile("" : "+r"(d[i]) :: "memory");
}

INLINE void clear(float (&d)[64]) {
    #pragma unroll
    for (int i = 0; i < 64; i++) d[i] = 0.f;
}

// Read afresh, so that addresses needed once an item do not occupy registers in the main loop.
INLINE int consumer_thread() {
    int tid;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(tid));
    return tid - 128;
}

INLINE u64 describe(unsigned address, unsigned leading) {
    return (u64)(((address & 0x3ffff) >> 4) | ((leading >> 4) << 16)) | (64ull << 32) | (1ull << 62);
}

INLINE void load_q(unsigned (&a)[32], unsigned base, unsigned turn) {
    acquire(base, BUF_Q, turn);
    __syncwarp();
    const int id = consumer_thread(), lane = id & 31;
    const unsigned row = base + (id >> 5) * 2048 + (lane & 15) * 128;
    #pragma unroll
    for (int i = 0; i < 8; i++) {
        const unsigned at = row + (i >> 2) * 16384 + (((2 * (i & 3) + (lane >> 4)) ^ (lane & 7)) << 4);
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(a[4 * i]), "=r"(a[4 * i + 1]), "=r"(a[4 * i + 2]), "=r"(a[4 * i + 3])
                     : "r"(at) : "memory");
    }
}

INLINE void issue_qk(float (&s)[64], unsigned (&a)[32], unsigned k) {
    const u64 b = describe(k, 16);
    #pragma unroll
    for (int i = 0; i < 8; i++) {
        const u64 shift = (i >> 2) * 1024 + (i & 3) * 2;
        asm volatile("{ .reg .pred p; setp.ne.b32 p, %69, 0;\n"
                     "wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 " ACC_TEXT
                     ", {%64, %65, %66, %67}, %68, p, 1, 1, 0; }"
                     : ACC_ARGS(s)
                     : "r"(a[4 * i]), "r"(a[4 * i + 1]), "r"(a[4 * i + 2]), "r"(a[4 * i + 3]),
                       "l"(b + shift), "r"(i ? 1 : 0));
    }
    mma_commit();
}

INLINE void issue_pv(float (&o)[64], unsigned (&p)[32], unsigned v) {
    const u64 b = describe(v, 16384);
    #pragma unroll
    for (int i = 0; i < 8; i++) {
        asm volatile("{ .reg .pred p; setp.ne.b32 p, %69, 0;\n"
                     "wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 " ACC_TEXT
                     ", {%64, %65, %66, %67}, %68, p, 1, 1, 1; }"
                     : ACC_ARGS(o)
                     : "r"(p[4 * i]), "r"(p[4 * i + 1]), "r"(p[4 * i + 2]), "r"(p[4 * i + 3]),
                       "l"(b + (u64)(i * 128)), "r"(1));
    }
    mma_commit();
}

INLINE unsigned pack(float lo, float hi) {
    unsigned r;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(r) : "f"(hi), "f"(lo));
    return r;
}

INLINE void pack_all(unsigned (&p)[32], float (&s)[64]) {
    #pragma unroll
    for (int i = 0; i < 32; i++) p[i] = pack(s[2 * i], s[2 * i + 1]);
}

// MASK 0: none; 1: keep column <= row; 2: keep column > row. The edge crosses only half GROUP of the columns.
template <int MASK, int GROUP> INLINE void weigh(float (&s)[64], float (&sum)[4], int edge) {
    constexpr float inner = 0.002946278255f, cap = 43.28085123f, magic = 12582912.f;  // cap is 30 log2(e)
#if SERIES
    if (MASK == 0) {
        constexpr float c1 = inner * cap, c3 = -c1 * inner * inner / 3.f;
        constexpr float c5 = c1 * inner * inner * inner * inner * 2.f / 15.f;
        float m[4];
        #pragma unroll
        for (int i = 0; i < 4; i++) m[i] = fmaxf(fabsf(s[i]), fabsf(s[i + 4]));
        #pragma unroll
        for (int i = 8; i < 64; i++) m[i & 3] = fmaxf(m[i & 3], fabsf(s[i]));
        if (__all_sync(~0u, fmaxf(fmaxf(m[0], m[1]), fmaxf(m[2], m[3])) <= 0.28f / inner)) {
            #pragma unroll
            for (int i = 0; i < 64; i++) {
                const float square = s[i] * s[i];
                float e;
                asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(e) : "f"(s[i] * fmaf(square, fmaf(square, c5, c3), c1)));
                s[i] = e;
                sum[i & 3] += e;
            }
            return;
        }
    }
#endif
    #pragma unroll
    for (int i = 0; i < 64; i++) {
        const int side = i >> 5;
        if ((MASK == 1 && side > GROUP) || (MASK == 2 && side < GROUP)) {
            s[i] = 0.f;
        } else {
            float t, e;
            asm("tanh.approx.f32 %0, %1;" : "=f"(t) : "f"(s[i] * inner));
            if ((i & 3) < POLY) {
                const float whole = fmaf(t, cap, magic);
                const float f = fmaf(t, cap, magic - whole);
                const float y = fmaf(fmaf(fmaf(0.05517167f, f, 0.24261112f), f, 0.69326099f), f, 0.99992807f);
                e = __uint_as_float(__float_as_uint(y) + (__float_as_uint(whole) << 23));
            } else {
                asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(e) : "f"(t * cap));
            }
            const int place = 8 * (i >> 2) + (i & 1) - 8 * ((i >> 1) & 1);
            if (MASK == 1 && side == GROUP) e = place <= edge ? e : 0.f;
            if (MASK == 2 && side == GROUP) e = place > edge ? e : 0.f;
            s[i] = e;
            sum[i & 3] += e;
        }
    }
}

// Scores of tile n, together with the product of tile n - 1, which may belong to the previous item.
template <int MASK, int GROUP>
INLINE void advance(float (&s)[64], float (&o)[64], unsigned (&p)[32], unsigned (&a)[32], float (&sum)[4],
                    unsigned base, unsigned n, int group, int lane, int edge) {
    acquire(base, BUF_K, n);
    acquire(base, BUF_V, n - 1);
    proxy_fence();
#if PINGPONG
    asm volatile("bar.sync %0, 256;" :: "r"(1 + group) : "memory");
#endif
    pin(s);
    pin(o);
    pin(p);
    pin(a);
    mma_fence();
    issue_qk(s, a, buffer_at(base, BUF_K, n));
    mma_fence();
    issue_pv(o, p, buffer_at(base, BUF_V, n - 1));
#if PINGPONG
    asm volatile("bar.arrive %0, 256;" :: "r"(2 - group) : "memory");
#endif
    mma_wait<1>();
    pin(s);
    release(base, BUF_K, n, lane);
    weigh<MASK, GROUP>(s, sum, edge);
    pin(s);
    mma_wait<0>();
    pin(o);
    release(base, BUF_V, n - 1, lane);
    pack_all(p, s);
}

// Each warp turns its 16 rows into 16-byte stores through its own rows of the Q buffer.
INLINE void write_out(float (&o)[64], float upper, float lower, unsigned base, uint4* out, int item) {
    upper += __shfl_xor_sync(~0u, upper, 1);
    lower += __shfl_xor_sync(~0u, lower, 1);
    upper += __shfl_xor_sync(~0u, upper, 2);
    lower += __shfl_xor_sync(~0u, lower, 2);
    upper = __fdividef(1.f, upper);
    lower = __fdividef(1.f, lower);

    const int id = consumer_thread(), lane = id & 31, warp = id >> 5, g = lane >> 2;
    const unsigned stage = base + warp * 2048;
    __syncwarp();
    #pragma unroll
    for (int j = 0; j < 16; j++) {
        const unsigned at = stage + (j >> 3) * 16384 + g * 128 + (((j & 7) ^ g) << 4) + (lane & 3) * 4;
        asm volatile("st.shared.u32 [%0], %1;"
                     :: "r"(at), "r"(pack(o[4 * j] * upper, o[4 * j + 1] * upper)) : "memory");
        asm volatile("st.shared.u32 [%0], %1;"
                     :: "r"(at + 1024), "r"(pack(o[4 * j + 2] * lower, o[4 * j + 3] * lower)) : "memory");
    }
    __syncwarp();
    uint4* to = out + item * 2048 + warp * 256 + lane;
    uint4 r[8];
    #pragma unroll
    for (int i = 0; i < 8; i++) {
        const int row = 2 * i + (lane >> 4);
        asm volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(r[i].x), "=r"(r[i].y), "=r"(r[i].z), "=r"(r[i].w)
                     : "r"(stage + ((lane >> 3) & 1) * 16384 + row * 128 + (((lane ^ row) & 7) << 4)) : "memory");
    }
    #pragma unroll
    for (int i = 0; i < 8; i++) to[i * 32] = r[i];
    __syncwarp();
}

// Longest items first, dealt back and forth. Returns head * 32 + query tile, or -1.
INLINE int item_of(int turn) {
    const int b = blockIdx.x;
    const int i = turn * NBLOCKS + ((turn & 1) ? NBLOCKS - 1 - b : b);
    if (i >= 1024) return -1;
    if (i < 768) return (i / 24) * 32 + 8 + i % 24;
    return ((i - 768) & 31) * 32 + 7 - ((i - 768) >> 5);
}

extern "C" __global__ void __launch_bounds__(384, 1)
attend(const uint4* __restrict__ q, const uint4* __restrict__ k, const uint4* __restrict__ v, uint4* __restrict__ out) {
    extern __shared__ uint4 memory[];
    const unsigned base = ((unsigned)__cvta_generic_to_shared(memory) + 1023) & ~1023u;
    const int tid = threadIdx.x;
    if (tid < 14) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
                     :: "r"(base + 7 * TILE_BYTES + tid * 8), "r"(tid < 7 ? 128 : 8) : "memory");
        proxy_fence();
    }
    __syncthreads();
    const int role = __shfl_sync(~0u, tid >> 7, 0);

    if (role == 0) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
        const int chunk = tid & 15, row = tid >> 4;
        const unsigned offset = (chunk >> 3) * 16384 + row * 128 + (((chunk & 7) ^ row) << 4);
        unsigned n = 0;
        #pragma unroll 1
        for (int turn = 0; turn < 8; turn++) {
            const int item = item_of(turn);
            if (item < 0) break;
            int at = item * 2048 + tid;
            produce(base, BUF_Q, turn, offset, q + at);
            #pragma unroll 1
            for (int j = min(item & 31, 8); j >= 0; j--) {
                produce(base, BUF_K, n, offset, k + at);
                produce(base, BUF_V, n, offset, v + at);
                at -= 2048;
                n++;
            }
        }
        asm volatile("cp.async.wait_all;" ::: "memory");
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
        const int group = role - 1, lane = tid & 31;
        const int edge = ((tid >> 5) - 4) * 16 + (lane >> 2) - 2 * (lane & 3);
#if PINGPONG
        if (group == 1) asm volatile("bar.arrive 1, 256;" ::: "memory");
#endif
        float s[64], o[64], sum[4] = {0.f, 0.f, 0.f, 0.f};
        unsigned p[32], a[32];
        clear(s);

        // The first item's diagonal tile has no product to overlap with.
        int item = item_of(0);
        load_q(a, base, 0);
        acquire(base, BUF_K, 0);
        proxy_fence();
        pin(s);
        pin(a);
        mma_fence();
        issue_qk(s, a, buffer_at(base, BUF_K, 0));
        mma_wait<0>();
        pin(s);
        release(base, BUF_K, 0, lane);
        release(base, BUF_Q, 0, lane);
        if (group == 0) weigh<1, 0>(s, sum, edge);
        else weigh<1, 1>(s, sum, edge);
        pack_all(p, s);
        unsigned n = 1;

        #pragma unroll 1
        for (int turn = 1;; turn++) {
            clear(o);

            // Whole tiles, then the one at the far end of the window.
            const int tile = item & 31;
            #pragma unroll 1
            for (int j = min(tile, 7); j > 0; j--) {
                advance<0, 0>(s, o, p, a, sum, base, n, group, lane, edge);
                n++;
            }
            if (tile >= 8) {
                if (group == 0) advance<2, 0>(s, o, p, a, sum, base, n, 0, lane, edge);
                else advance<2, 1>(s, o, p, a, sum, base, n, 1, lane, edge);
                n++;
            }

            const int next = item_of(turn);
            if (next < 0) break;

            // The next item's diagonal tile, with this item's last product.
            const float upper = sum[0] + sum[1], lower = sum[2] + sum[3];
            sum[0] = sum[1] = sum[2] = sum[3] = 0.f;
            load_q(a, base, turn);
            if (group == 0) advance<1, 0>(s, o, p, a, sum, base, n, 0, lane, edge);
            else advance<1, 1>(s, o, p, a, sum, base, n, 1, lane, edge);
            n++;
            write_out(o, upper, lower, base, out, item);
            release(base, BUF_Q, turn, lane);
            item = next;
        }

        acquire(base, BUF_V, n - 1);
        proxy_fence();
        pin(o);
        pin(p);
        mma_fence();
        issue_pv(o, p, buffer_at(base, BUF_V, n - 1));
        mma_wait<0>();
        pin(o);
        write_out(o, sum[0] + sum[1], sum[2] + sum[3], base, out, item);
#if PINGPONG
        if (group == 0) asm volatile("bar.sync 1, 256;" ::: "memory");  // take the last arrival
#endif
    }
}
"""
LOAD_HINT = 'ca'
STORE_HINT = 'cs'


module = cuda(SOURCE, {"POLY": POLY, "PINGPONG": PINGPONG, "SERIES": SERIES}, flags=[f"--ptxas-options=-dlcm={LOAD_HINT}", f"--ptxas-options=-dscm={STORE_HINT}"])


class ModelNew(nn.Module):
    def __init__(self, window):
        super().__init__()
        self.window = window

    def forward(self, q, k, v):
        assert self.window == 1024 and tuple(q.shape) == (2, 16, 4096, 128)
        out = torch.empty_like(q)
        module.attend[132, 384, 7 * 32768 + 1024 + 128](q, k, v, out)
        return out
