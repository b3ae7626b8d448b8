#include "kernels/cpu.h"

#include <pthread.h>

#include "common/util.h"
#include "kernels/cpu_isa.h"

const struct cpu_isa cpu_isas[] = {
    {"baseline", cpu_pair_baseline, cpu_many_baseline, cpu_pass_baseline},
#ifdef CPU_X86
    {"AVX2", cpu_pair_avx2, cpu_many_avx2, cpu_pass_avx2},
    {"AVX-512", cpu_pair_avx512, cpu_many_avx512, cpu_pass_avx512},
#endif
};

#ifdef CPU_X86
#include <cpuid.h>

static size_t usable;

/* Asks for what CMakeLists.txt lets the compiler use. */
static void count_usable(void)
{
    unsigned eax, ebx, ecx, edx;
    bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
    bool avx2 = f16c && __builtin_cpu_supports("avx2");
    bool avx512 = avx2 && __builtin_cpu_supports("avx512bw") &&
                  __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    usable = 1 + avx2 + avx512;
}

size_t cpu_isa_count(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT; /* CPUID takes microseconds in a guest */
    pthread_once(&once, count_usable);
    return usable;
}
#else
size_t cpu_isa_count(void)
{
    return 1;
}
#endif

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
