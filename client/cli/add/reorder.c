/* Changing the order reverses the axes. Seen as a matrix whose rows are its slowest axis, the file
 * is read in tiles that fit a core's cache. Each column of a tile is contiguous in the new
 * order. */
#include "client/cli/add/reorder.h"

#include "client/cli/add/gather.h"
#include "client/cli/parallel.h"
#include "common/error.h"
#include "common/host.h"
#include "common/pages.h"

constexpr size_t TILE_BYTES = MIB;
enum { MAX_THREADS = 12, RUN_BYTES = 512 };

struct reorder {
    const struct input *input;
    struct dtype dtype;
    unsigned rank;
    uint64_t lengths[GPUSUM_MAX_RANK]; /* in the file's order, slowest first; none is 1 */
    uint64_t strides[GPUSUM_MAX_RANK]; /* in bytes, in memory */
    uint64_t rows, columns, tile_rows, tile_columns;
    size_t pitch; /* bytes from one row of a tile to the next */
    unsigned char *to, *tiles;
};

static void lay_out(struct reorder *reorder, const struct tensor *array)
{
    size_t size = dtype_size(array->dtype);
    uint64_t stride = size;
    for (unsigned axis = 0; axis < array->rank; axis++) {
        uint64_t length = array->shape[reorder->input->fortran ? array->rank - 1 - axis : axis];
        if (length > 1) {
            reorder->lengths[reorder->rank] = length;
            reorder->strides[reorder->rank++] = stride;
            stride *= length;
        }
    }
    reorder->rows = MAX(reorder->lengths[0], 1);
    reorder->columns = array->count / reorder->rows;
    reorder->tile_columns =
        MIN(reorder->columns, TILE_BYTES / MIN(reorder->rows * size, RUN_BYTES));
    reorder->tile_rows = MIN(reorder->rows, TILE_BYTES / size / reorder->tile_columns);
    /* Whole rows are read at once. Parts of rows are spaced so as not to share cache sets. */
    reorder->pitch =
        reorder->tile_columns * size + (reorder->tile_columns < reorder->columns ? CACHE_LINE : 0);
}

struct tile {
    uint64_t row, column, rows, columns;
    unsigned char *data;
};

static void store_tile(const struct reorder *reorder, const struct tile *tile)
{
    size_t size = dtype_size(reorder->dtype);
    /* The column's index along each axis but the first, and where it starts in memory. */
    uint64_t index[GPUSUM_MAX_RANK] = {0}, start = tile->row * size, rest = tile->column;
    for (unsigned axis = reorder->rank - 1; axis > 0; rest /= reorder->lengths[axis--]) {
        index[axis] = rest % reorder->lengths[axis];
        start += index[axis] * reorder->strides[axis];
    }
    for (uint64_t column = 0; column < tile->columns; column++) {
        gather_column(reorder->to + start, tile->data + column * size, tile->rows, reorder->pitch,
                      size);
        for (unsigned axis = reorder->rank - 1; axis > 0; axis--) {
            start += reorder->strides[axis];
            if (++index[axis] < reorder->lengths[axis])
                break;
            start -= index[axis] * reorder->strides[axis];
            index[axis] = 0;
        }
    }
}

static gpusum_status move_tile(void *context, const struct parallel_step *step, gpusum_error *err)
{
    const struct reorder *reorder = context;
    uint64_t across = howmany(reorder->columns, reorder->tile_columns);
    struct tile tile = {
        .row = step->number / across * reorder->tile_rows,
        .column = step->number % across * reorder->tile_columns,
        .data = reorder->tiles + step->thread * reorder->tile_rows * reorder->pitch,
    };
    tile.rows = MIN(reorder->tile_rows, reorder->rows - tile.row);
    tile.columns = MIN(reorder->tile_columns, reorder->columns - tile.column);

    size_t size = dtype_size(reorder->dtype);
    uint64_t rows_a_read = across == 1 ? tile.rows : 1;
    for (uint64_t row = 0; row < tile.rows; row += rows_a_read) {
        uint64_t first = (tile.row + row) * reorder->columns + tile.column;
        gpusum_status status =
            input_read(reorder->input, tile.data + row * reorder->pitch, first * size,
                       rows_a_read * tile.columns * size, reorder->dtype.scalar, err);
        if (status)
            return status;
    }
    store_tile(reorder, &tile);
    return GPUSUM_OK;
}

gpusum_status reorder_input(struct input *input, const struct tensor *array, gpusum_error *err)
{
    struct reorder reorder = {.input = input, .dtype = array->dtype};
    lay_out(&reorder, array);
    struct parallel_loop loop = {
        .name = "reordering",
        .progress_bytes = tensor_bytes(array),
        .steps = howmany(reorder.rows, reorder.tile_rows) *
                 howmany(reorder.columns, reorder.tile_columns),
        .run = move_tile,
        .context = &reorder,
    };
    loop.threads = (unsigned)MIN(MIN(host_cores(), MAX_THREADS), loop.steps);
    reorder.to = pages_allocate(tensor_bytes(array));
    reorder.tiles = pages_allocate(loop.threads * reorder.tile_rows * reorder.pitch);
    gpusum_status status =
        reorder.to && reorder.tiles
            ? parallel_run(&loop, err)
            : FAIL(err, GPUSUM_SYSTEM, "%s: out of memory to change its order", input->label);
    free(reorder.tiles);
    input->reordered = reorder.to;
    input->fortran = !input->fortran;
    return status;
}

static bool needs_reorder(const struct plan *plan, unsigned operand)
{
    return plan_array_input(plan, operand)->fortran != plan->result.fortran &&
           plan->frames[operand] > 0 && tensor_order_matters(plan->result.tensors);
}

static gpusum_status reorder_operand(const struct plan *plan, unsigned operand, gpusum_error *err)
{
    struct tensor array = *plan->result.tensors;
    array.dtype.scalar = plan->sources[operand]->type;
    uint64_t shape[GPUSUM_MAX_RANK] = {plan->frames[operand]};
    if (plan->request->stack) {
        memcpy(shape + 1, array.shape, array.rank++ * sizeof *shape);
        array.shape = shape;
        array.count *= shape[0];
    }
    return reorder_input(plan_array_input(plan, operand), &array, err);
}

gpusum_status reorder_inputs(const struct plan *plan, gpusum_error *err)
{
    uint64_t room = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE), needed = 0;
    for (unsigned i = 0; i < plan->count; i++) {
        const struct input *input = plan_array_input(plan, i);
        if (needs_reorder(plan, i) &&
            (needed += (uint64_t)input->seen.st_size << input->reads_as_complex) > room)
            return FAIL(err, GPUSUM_LIMIT,
                        "%s: mixing C and Fortran order takes more memory than this host has; "
                        "save all the files in one order",
                        input->label);
    }
    gpusum_status status = GPUSUM_OK;
    for (unsigned i = 0; i < plan->count && !status; i++)
        if (needs_reorder(plan, i))
            status = reorder_operand(plan, i, err);
    return status;
}
