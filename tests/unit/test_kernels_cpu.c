/* The suite of sums on every instruction set that this host has. */
#include "kernels/cpu_isa.h"
#include "tests/unit/sum_suite.h"

static const struct cpu_isa *isa;

static uint64_t sum_on_cpu(const struct trial *trial)
{
    const void *operands[GPUSUM_MAX_OPERANDS];
    for (unsigned k = 0; k < trial->spec.operands; k++)
        operands[k] = trial->memory + trial->operands + k * trial->stride;
    cpu_kernel *sum = isa->name == cpu_sum_isa() ? cpu_sum : cpu_isa_kernel(isa, &trial->spec);
    return sum(&trial->spec, operands, trial->memory + trial->out, trial->count,
               trial->variant % 2 ? CPU_STORE_STREAMING : CPU_STORE_CACHED);
}

int main(void)
{
    int failed = 0;
    for (isa = cpu_isas; isa < cpu_isas + cpu_isa_count(); isa++)
        failed += sum_suite_run(isa->name, sum_on_cpu);
    return failed != 0;
}
