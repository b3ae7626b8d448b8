/* The instruction sets that cpu_sum chooses from. cpu_pair.c, cpu_many.c and cpu_pass.c are
 * compiled once for each, with CPU_ISA defined as the suffix of their function. */
#ifndef KERNELS_CPU_ISA_H
#define KERNELS_CPU_ISA_H

#include "kernels/cpu.h"

/* As cpu_sum. */
typedef uint64_t cpu_kernel(const struct sum_spec *spec, const void *const *operands, void *out,
                            size_t count, enum cpu_store store);

cpu_kernel cpu_pair_baseline, cpu_pair_avx2, cpu_pair_avx512;
cpu_kernel cpu_many_baseline, cpu_many_avx2, cpu_many_avx512;

/* As cpu_pass, for elements `at` to `end` of one span. */
typedef uint64_t cpu_pass_kernel(const struct pass *pass, const struct pass_span *span, uint64_t at,
                                 uint64_t end);

cpu_pass_kernel cpu_pass_baseline, cpu_pass_avx2, cpu_pass_avx512;

#define CPU_PASTE(name, isa) name##_##isa
#define CPU_KERNEL(name, isa) CPU_PASTE(name, isa)

struct cpu_isa {
    const char *name;
    cpu_kernel *pair; /* for specs that sum_is_pair */
    cpu_kernel *many; /* for the rest */
    cpu_pass_kernel *pass;
};

/* From the narrowest to the widest. This host runs the first cpu_isa_count() of them. */
extern const struct cpu_isa cpu_isas[];
size_t cpu_isa_count(void);

static inline cpu_kernel *cpu_isa_kernel(const struct cpu_isa *isa, const struct sum_spec *spec)
{
    return sum_is_pair(spec) ? isa->pair : isa->many;
}

#endif
