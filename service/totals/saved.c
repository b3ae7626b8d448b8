#include "service/totals/saved.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include <zlib.h>

#include "common/error.h"
#include "service/totals/fold.h"
#include "service/totals/snapshot.h"

#define MAGIC "GSUMTOTL"
constexpr size_t SLICE = 8 * MIB;

enum { VERSION = 1 };

struct saved_head {
    [[gnu::nonstring]] char magic[8];
    uint32_t version, format_dropped;
    char name[GPUSUM_MAX_NAME + 1];
    uint64_t id, creator;
    struct total_state state;
    int64_t forgotten_at;
    uint64_t layout_size, names_size, receipt_count;
};

struct saved_receipt {
    uint64_t sender, sequence;
    int64_t time;
};

static_assert(sizeof(struct saved_head) == 232 && sizeof(struct counter) == 16,
              "a change to these needs a new VERSION");

/* A file that is being written or read, with the checksum of its bytes so far. */
struct saved_file {
    FILE *file;
    bool writing;
    uint64_t left; /* to read */
    uint32_t checksum;
};

static gpusum_status damaged(gpusum_error *err)
{
    return FAIL(err, GPUSUM_INVALID, "it is cut off or damaged");
}

static gpusum_status move(struct saved_file *saved, void *bytes, size_t size, gpusum_error *err)
{
    if (!size)
        return GPUSUM_OK;
    if (!saved->writing && size > saved->left)
        return damaged(err);
    if ((saved->writing ? fwrite(bytes, size, 1, saved->file)
                        : fread(bytes, size, 1, saved->file)) != 1)
        return FAIL(err, GPUSUM_SYSTEM, "%m");
    saved->left -= size;
    saved->checksum = (uint32_t)crc32_z(saved->checksum, bytes, size);
    return GPUSUM_OK;
}

static gpusum_status move_buffer(struct saved_file *saved, const struct total *total,
                                 const struct buffer *buffer, size_t size, gpusum_error *err)
{
    char *slice = malloc(MIN(size, SLICE) + 1);
    gpusum_status status = slice ? GPUSUM_OK : FAIL(err, GPUSUM_SYSTEM, "out of memory");
    for (size_t at = 0; !status && at < size; at += SLICE) {
        struct store *store = buffer->store;
        size_t some = MIN(size - at, SLICE);
        if ((saved->writing && store->ops->get(store, slice, buffer->data + at, some, err)) ||
            move(saved, slice, some, err) ||
            (!saved->writing && store->ops->put(store, buffer->data + at, slice, some, err)))
            status = err->status;
        total->commons->meanwhile(total->commons->context);
    }
    free(slice);
    return status;
}

/* Everything after the receipts. A total with no pushes has only the checksum. */
static gpusum_status move_contents(struct saved_file *saved, const struct total *total,
                                   gpusum_error *err)
{
    if (total->state.pushes) {
        for (size_t i = 0; i < total->layout.count; i++)
            if (move(saved, &total->tensors[i].counter, sizeof(struct counter), err))
                return err->status;
        if (move_buffer(saved, total, total->kept, total->kept_size, err) ||
            move_buffer(saved, total, total->sums, total->sum_count * sizeof(uint64_t), err))
            return err->status;
    }
    uint32_t found = saved->checksum, stated = found;
    if (move(saved, &stated, sizeof stated, err))
        return err->status;
    return saved->writing || (stated == found && !saved->left) ? GPUSUM_OK : damaged(err);
}

/* A refusal is kept only against a copy of the push that is still on its way, and none outlasts the
 * worker's connections. */
static gpusum_status write_head(struct saved_file *saved, const struct total *total,
                                const struct layout *layout, gpusum_error *err)
{
    struct saved_head head = {MAGIC,
                              VERSION,
                              total->dropped.format,
                              .id = total->id,
                              .creator = total->creator,
                              .state = total->state,
                              .forgotten_at = total->receipts.forgotten_at,
                              .layout_size = layout->encoded_size,
                              .names_size = total->contributors.size};
    memcpy(head.name, total->name, sizeof head.name);
    LIST_EACH (struct receipt, receipt, &total->receipts.list, in_total)
        head.receipt_count += !receipt->refusal;
    if (move(saved, &head, sizeof head, err) ||
        move(saved, layout->encoded, layout->encoded_size, err) ||
        move(saved, total->contributors.names, total->contributors.size, err))
        return err->status;
    LIST_EACH (struct receipt, receipt, &total->receipts.list, in_total) {
        struct saved_receipt record = {receipt->sender, receipt->sequence, receipt->time};
        if (!receipt->refusal && move(saved, &record, sizeof record, err))
            return err->status;
    }
    return GPUSUM_OK;
}

gpusum_status saved_write(const struct total *total, FILE *file, gpusum_error *err)
{
    struct saved_file saved = {file, .writing = true};
    struct layout layout = {0};
    bool failed = (total->state.pushes && snapshot_layout(total, 0, &layout, err)) ||
                  write_head(&saved, total, &layout, err) || move_contents(&saved, total, err);
    layout_free(&layout);
    return failed ? err->status : GPUSUM_OK;
}

/* Reads `size` bytes into memory that the caller frees, even after a failure. */
static gpusum_status read_part(struct saved_file *saved, uint64_t size, char **bytes,
                               gpusum_error *err)
{
    *bytes = nullptr;
    if (size > saved->left)
        return damaged(err);
    if (!(*bytes = calloc(1, size + 1)))
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    return move(saved, *bytes, size, err);
}

/* No tensor is smaller in the file than in a push, so a damaged shape is not taken for a want of
 * memory. */
static gpusum_status read_layout(struct saved_file *saved, struct total *total, uint64_t size,
                                 gpusum_error *err)
{
    struct staged first = {0};
    char *encoded;
    gpusum_status status = read_part(saved, size, &encoded, err);
    if (!status && (layout_decode(&first.layout, encoded, size, err) ||
                    fold_read_metadata(&first, err) || first.layout.bytes > saved->left))
        status = err->status == GPUSUM_SYSTEM ? GPUSUM_SYSTEM : damaged(err);
    if (!status)
        status = total_arrange(total, &first.layout, 0, err);
    total->metadata = json_incref(first.metadata);
    staged_free(&first, &total->commons->buffers);
    free(encoded);
    return status;
}

static gpusum_status read_names(struct saved_file *saved, struct total *total, uint64_t size,
                                gpusum_error *err)
{
    char *names;
    gpusum_status status = read_part(saved, size, &names, err);
    for (size_t at = 0; !status && at < size; at += strlen(names + at) + 1) {
        if (!total_takes_name(names + at) || contributors_have(&total->contributors, names + at))
            status = damaged(err);
        else if (!contributors_add(&total->contributors, names + at))
            status = FAIL(err, GPUSUM_SYSTEM, "out of memory");
    }
    free(names);
    return status;
}

/* Whether only tensors that can have a counter have one. */
static bool counters_are_sound(const struct total *total)
{
    for (size_t i = 0; i < total->layout.count; i++)
        if (total->tensors[i].counter.differs && !total_has_counter(total, i))
            return false;
    return true;
}

static gpusum_status read_body(struct saved_file *saved, const struct saved_head *head,
                               struct total *total, gpusum_error *err)
{
    total->creator = head->creator;
    total->state = head->state;
    total->dropped.format = head->format_dropped;
    total->receipts.forgotten_at = head->forgotten_at;
    if ((total->state.pushes && read_layout(saved, total, head->layout_size, err)) ||
        read_names(saved, total, head->names_size, err))
        return err->status;
    for (uint64_t i = 0; i < head->receipt_count; i++) {
        struct saved_receipt record = {0};
        if (move(saved, &record, sizeof record, err))
            return err->status;
        if (!receipts_note(&total->receipts, record.sender, record.sequence, record.time))
            return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    }
    if (move_contents(saved, total, err))
        return err->status;
    return counters_are_sound(total) ? GPUSUM_OK : damaged(err);
}

gpusum_status saved_read(struct total **read, struct total_commons *commons, FILE *file,
                         uint64_t size, gpusum_error *err)
{
    struct saved_file saved = {file, .left = size};
    struct saved_head head = {0};
    const size_t preamble = offsetof(struct saved_head, format_dropped);
    if (move(&saved, &head, preamble, err))
        return err->status;
    if (memcmp(head.magic, MAGIC, sizeof head.magic) != 0)
        return damaged(err);
    if (head.version != VERSION)
        return FAIL(err, GPUSUM_PROTOCOL,
                    "it has version %u, and this worker reads only version %d", head.version,
                    VERSION);
    if (move(&saved, (char *)&head + preamble, sizeof head - preamble, err))
        return err->status;
    if (!total_takes_name(head.name) || !isfinite(head.state.weight))
        return damaged(err);
    struct total *total = total_new(commons, head.name, head.id);
    if (!total)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    if (read_body(&saved, &head, total, err)) {
        total_free(total);
        return err->status;
    }
    *read = total;
    return GPUSUM_OK;
}
