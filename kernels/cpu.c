#include "kernels/cpu.h"

#include "common/util.h"
#include "kernels/cpu_isa.h"

const struct cpu_isa cpu_isas[] = {
    {"baseline", cpu_pair_baseline, cpu_many_baseline, cpu_pass_baseline},
#ifdef CPU_X86
    {"AVX2", cpu_pair_avx2, cpu_many_avx2, cpu_pass_avx2},
    {"AVX-512", cpu_pair_avx512, cpu_many_avx512, cpu_pass_avx512},
#endif
};

/* Asks for what CMakeLists.txt lets the compiler use. */
size_t cpu_isa_count(void)
{
#ifdef CPU_X86
    bool avx2 = __builtin_cpu_supports("f16c") && __builtin_cpu_supports("avx2");
    bool avx512 = avx2 && __builtin_cpu_supports("avx512bw") &&
                  __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return 1 + avx2 + avx512;
#else
    return 1;
#endif
}

static const struct cpu_isa *widest(void)
{
    return &cpu_isas[cpu_isa_count() - 1];
}

uint64_t cpu_sum(const struct sum_spec *spec, const void *const *operands, void *out, size_t count,
                 enum cpu_store store)
{
    if (count == 0) /* the pointers may be NULL */
        return SUM_IN_RANGE;
    return cpu_isa_kernel(widest(), spec)(spec, operands, out, count, store);
}

uint64_t cpu_pass(const struct pass *pass, uint64_t first, uint64_t count)
{
    uint64_t first_bad = SUM_IN_RANGE;
    for (const struct pass_span *span = pass->spans; count; span++) {
        uint64_t at = MIN(first, span->count), some = MIN(count, span->count - at);
        uint64_t bad = widest()->pass(pass, span, at, at + some);
        first_bad = MIN(first_bad, bad);
        first -= at;
        count -= some;
    }
    return first_bad;
}

const char *cpu_sum_isa(void)
{
    return widest()->name;
}
