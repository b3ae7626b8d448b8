#include "client/cli/add/frames.h"

#include <string.h>

#include "client/cli/add/gather.h"
#include "common/error.h"

/* Reading this many unwanted bytes costs about as much as another system call. */
constexpr size_t LONGEST_SKIP = 4 * KIB;

gpusum_status frames_split(const struct operand *operand, struct contents *contents,
                           uint64_t *count, gpusum_error *err)
{
    if (operand->format != &format_npy)
        return FAIL(err, GPUSUM_INVALID, "%s: is a %s file, and --stack is for .npy files",
                    operand->label, operand->format->name);
    struct tensor *array = contents->tensors;
    if (array->rank == 0)
        return FAIL(err, GPUSUM_INVALID, "%s: holds a single number, with no axis to stack along",
                    operand->label);
    *count = array->shape[0];
    memmove(array->shape, array->shape + 1, --array->rank * sizeof *array->shape);
    array->count = 1;
    for (unsigned axis = 0; axis < array->rank; axis++)
        array->count *= array->shape[axis];
    if (array->count == 0) /* then a tiny file can claim any number of frames */
        *count = MIN(*count, 1);
    return GPUSUM_OK;
}

bool frames_are_interleaved(const struct plan *plan, unsigned operand)
{
    return plan->frames[operand] > 1 && plan_array_input(plan, operand)->fortran;
}

/* The file is a matrix with a row for each element, and a column for each frame. */
static gpusum_status read_interleaved(const struct plan *plan, struct frame_range range,
                                      unsigned char *to, size_t stride, gpusum_error *err)
{
    const gpusum_type scalar = plan->sources[range.operand]->type;
    const size_t size = dtype_size((struct dtype){scalar, plan->result.tensors->dtype.form});
    const size_t scalars_each = size / type_size(scalar), elements = range.scalars / scalars_each;
    const uint64_t pitch = plan->frames[range.operand] * size;
    const uint64_t start = range.first_scalar / scalars_each * pitch + range.first_frame * size;
    const size_t wanted = range.frames * size;

    unsigned char buffer[64 * KIB];
    const size_t rows_a_read = pitch - wanted <= LONGEST_SKIP ? sizeof buffer / pitch : 1;
    for (size_t row = 0; row < elements; row += rows_a_read) {
        const size_t rows = MIN(rows_a_read, elements - row);
        if (operand_read(&plan->operands[range.operand], buffer, start + row * pitch,
                         (rows - 1) * pitch + wanted, scalar, err))
            return GPUSUM_SYSTEM;
        for (size_t frame = 0; frame < range.frames; frame++)
            gather_column(to + frame * stride + row * size, buffer + frame * size, rows, pitch,
                          size);
    }
    return GPUSUM_OK;
}

gpusum_status frames_read(const struct plan *plan, struct frame_range range, unsigned char *to,
                          size_t stride, gpusum_error *err)
{
    if (frames_are_interleaved(plan, range.operand))
        return read_interleaved(plan, range, to, stride, err);
    const gpusum_type scalar = plan->sources[range.operand]->type;
    const uint64_t pitch = tensor_scalars(plan->result.tensors) * type_size(scalar);
    const uint64_t start = range.first_frame * pitch + range.first_scalar * type_size(scalar);
    const size_t bytes = range.scalars * type_size(scalar);
    const size_t frames_a_read = bytes == pitch && bytes == stride ? range.frames : 1;
    for (size_t frame = 0; frame < range.frames; frame += frames_a_read)
        if (operand_read(&plan->operands[range.operand], to + frame * stride, start + frame * pitch,
                         frames_a_read * bytes, scalar, err))
            return GPUSUM_SYSTEM;
    return GPUSUM_OK;
}
