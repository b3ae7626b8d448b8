/* The instruction sets that cpu_sum chooses from. cpu_pair.c and cpu_many.c are compiled once for
 * each, with CPU_ISA defined as the suffix of their function. */
#ifndef KERNELS_CPU_ISA_H
#define KERNELS_CPU_ISA_H

#include "kernels/cpu.h"

/* As cpu_sum. */
typedef uint64_t cpu_kernel(const struct sum_spec *spec, const void *const *operands, void *out,
                            size_t count, enum cpu_store store);

cpu_kernel cpu_pair_baseline, cpu_pair_avx2, cpu_pair_avx512;
cpu_kernel cpu_many_baseline, cpu_many_avx2, cpu_many_avx512;

#define CPU_PASTE(name, isa) name##_##isa
#define CPU_KERNEL(name, isa) CPU_PASTE(name, isa)

struct cpu_isa {
    const char *name;
    cpu_kernel *pair; /* for specs that sum_is_pair */
    cpu_kernel *many; /* for the rest */
};

/* From the narrowest to the widest. This host runs the first cpu_isa_count() of them. */
extern const struct cpu_isa cpu_isas[];
size_t cpu_isa_count(void);

static inline cpu_kernel *cpu_isa_kernel(const struct cpu_isa *isa, const struct sum_spec *spec)
{
    return sum_is_pair(spec) ? isa->pair : isa->many;
}

#endif
