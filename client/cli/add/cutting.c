#include "client/cli/add/cutting.h"

#include "client/cli/add/batches.h"
#include "client/cli/add/frames.h"
#include "common/host.h"
#include "common/pages.h"

/* The input that goes into one section: enough to be worth a thread, and little enough that the
 * threads finish together. */
constexpr size_t MIN_SECTION_INPUT = 2 * MIB;
constexpr size_t MAX_SECTION_INPUT = 32 * MIB;

/* A smaller part of a frame is not worth a read of its own. */
constexpr size_t LEAST_OF_A_FRAME = 4 * KIB;

/* So that a few cores stay busy while threads wait for a disk or a worker. */
enum { MIN_THREADS = 4 };

static uint64_t count_input_bytes(const struct plan *plan, const struct shard *shard)
{
    uint64_t bytes = 0;
    for (size_t i = shard->first; i < shard->first + shard->count; i++) {
        uint64_t scalars = tensor_scalars(&plan->result.tensors[i]);
        for (unsigned k = 0; k < plan_operands_of(plan, i); k++)
            bytes += scalars * plan->frames[k] * type_size(plan->sources[k][i].type);
    }
    return bytes;
}

static unsigned choose_threads(const struct cutting *cutting, const struct backend *backend)
{
    uint64_t worth = (cutting->input_bytes + cutting->shard->size) / backend->bytes_worth_a_thread;
    return (unsigned)clamp(MIN(host_cores(), worth), MIN_THREADS, backend->max_threads);
}

/* A section of a sum in batches takes its part of every frame, however much input that makes. The
 * part is a full slab, or less if threads would be left idle. */
static size_t least_section_bytes(const struct cutting *cutting)
{
    const struct plan *plan = cutting->plan;
    if (!plan->in_batches)
        return 0;
    const size_t size = type_size(plan->methods->widest);
    const size_t out_size = type_size(plan->result.tensors->dtype.scalar);
    const size_t share = cutting->shard->size / cutting->threads / out_size * size;
    return MIN(MAX(share, LEAST_OF_A_FRAME), cutting->operand_bytes) / size * out_size;
}

/* A huge page where possible, which is the cheapest amount to write. */
static size_t choose_section_bytes(const struct cutting *cutting)
{
    size_t input_per_byte = howmany(cutting->input_bytes, cutting->shard->size);
    size_t most_input =
        clamp(cutting->input_bytes / cutting->threads, MIN_SECTION_INPUT, MAX_SECTION_INPUT);
    size_t most = MAX(most_input / input_per_byte, least_section_bytes(cutting)), bytes = HUGE_PAGE;
    while (bytes > most)
        bytes /= 2;
    return bytes;
}

/* Doubles `bytes` for as long as that many operands fit in `room`. */
static size_t grow(size_t bytes, uint64_t operands, size_t room)
{
    while (2 * bytes * operands <= room)
        bytes *= 2;
    return bytes;
}

static size_t choose_operand_bytes(const struct plan *plan, const struct backend *backend)
{
    /* One read gives a part of many interleaved frames, so a batch should have many short parts. */
    for (unsigned i = 0; i < plan->count; i++)
        if (frames_are_interleaved(plan, i))
            return grow(BATCH_BYTES / GPUSUM_MAX_OPERANDS,
                        MIN(plan->frame_count, GPUSUM_MAX_OPERANDS), BATCH_BYTES);
    return grow(backend->min_operand_bytes,
                plan->in_batches ? MIN(plan->frame_count, BATCH_LEAST_FRAMES) : plan->count,
                backend->slab_bytes);
}

/* The scalars of a slab that starts in tensor `index`, and may have `bytes` of the result. */
static size_t slab_count(const struct cutting *cutting, size_t index, uint64_t bytes)
{
    const struct plan *plan = cutting->plan;
    return MIN(cutting->operand_bytes / type_size(plan->methods[index].widest),
               bytes / type_size(plan->result.tensors[index].dtype.scalar));
}

static size_t largest_slab(const struct cutting *cutting)
{
    const struct plan *plan = cutting->plan;
    size_t most = 0;
    for (size_t i = cutting->shard->first; i < cutting->shard->first + cutting->shard->count; i++) {
        uint64_t run_bytes = plan->methods[i].run_end - plan->result.tensors[i].offset;
        size_t count = slab_count(cutting, i, MIN(run_bytes, cutting->section_bytes));
        most = MAX(most, plan->in_batches ? batches_room(plan, count) : slab_room(plan, i, count));
    }
    return most;
}

/* How many bytes of the first section the header takes. A sum in batches writes so little that its
 * sections need not line up with the file's pages. */
static size_t header_rest(const struct cutting *cutting)
{
    return cutting->plan->in_batches ? 0 : cutting->shard->header_size % cutting->section_bytes;
}

void cutting_make(struct cutting *cutting, const struct plan *plan, const struct shard *shard,
                  const struct backend *backend)
{
    *cutting = (struct cutting){plan, shard, .input_bytes = count_input_bytes(plan, shard)};
    cutting->threads = choose_threads(cutting, backend);
    cutting->operand_bytes = choose_operand_bytes(plan, backend);
    cutting->section_bytes = choose_section_bytes(cutting);
    cutting->sections = howmany(header_rest(cutting) + shard->size, cutting->section_bytes);
    cutting->slab_bytes = largest_slab(cutting);
}

/* No cut falls inside a scalar: every format pads its header, and the plan aligns the tensors. */
struct section cutting_section(const struct cutting *cutting, size_t number)
{
    const struct shard *shard = cutting->shard;
    uint64_t end = (number + 1) * cutting->section_bytes - header_rest(cutting);
    return (struct section){
        .start = shard->start + (number ? end - cutting->section_bytes : 0),
        .end = shard->start + MIN(end, shard->size),
    };
}

void cutting_slab(const struct cutting *cutting, struct section rest, struct slab *slab)
{
    slab->tensor = plan_tensor_at(cutting->plan, rest.start);
    slab->offset = rest.start;
    uint64_t end = MIN(rest.end, cutting->plan->methods[slab->tensor].run_end);
    slab->count = slab_count(cutting, slab->tensor, end - rest.start);
}
