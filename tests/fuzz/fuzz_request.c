/* The input is a message: each frame is a u16 length and then its bytes. */
#include <stdckdint.h>
#include <string.h>

#include "protocol/names.h"
#include "protocol/wire.h"
#include "tests/fuzz/requests.h"

/* Each frame gets an allocation of its own, so that ASan sees a read past its end. Like the
 * worker, this keeps the first WIRE_MAX_FRAMES and counts the rest. */
static size_t split(const uint8_t *data, size_t size, struct wire_frame *frames)
{
    size_t count = 0;
    for (size_t at = 0; at + 2 <= size; count++) {
        size_t length = MIN((size_t)(data[at] | data[at + 1] << 8), size - at - 2);
        if (count < WIRE_MAX_FRAMES) {
            frames[count] = (struct wire_frame){malloc(length), length};
            REQUIRE(frames[count].data);
            memcpy(frames[count].data, data + at + 2, length);
        }
        at += 2 + length;
    }
    return count;
}

/* What the worker relies on once a sum is accepted. */
static void check_sum(const struct wire_request *request, const struct wire_frame *end)
{
    const struct sum_spec *spec = &request->spec;
    require_valid_sum(request);
    const struct wire_frame *frame = request->data;
    for (unsigned i = 0; i < spec->operands + wire_has_result(request->operation); i++) {
        bool operand = i < spec->operands;
        struct wire_place place = wire_place(request, i);
        bool shared = wire_token_set(&place.token);
        size_t bytes;
        REQUIRE(!ckd_mul(&bytes, request->count, type_size(sum_type_of(spec, i))));
        REQUIRE(bytes <= (shared ? WIRE_MAX_SHARED : WIRE_MAX_FRAME));
        if (operand && !shared) {
            REQUIRE(frame < end && frame->size == bytes);
            frame++;
        }
    }
    REQUIRE(frame == end);
}

/* No bit of an accepted header is ignored: it encodes to the bytes that it came from. */
static void check_round_trip(const struct wire_request *request, const unsigned char *received)
{
    enum { TYPE_OFFSET = 26, OUT_TYPE_OFFSET = 27 };
    struct wire_request same = *request;
    if (!received[OUT_TYPE_OFFSET])
        same.spec.out_type = GPUSUM_SAME_TYPE;
    if (same.operation == WIRE_SUM && !received[TYPE_OFFSET]) /* its types may all be the same */
        same.spec.types = received;
    unsigned char header[WIRE_REQUEST_SIZE];
    wire_encode_request(header, &same);
    REQUIRE(memcmp(header, received, sizeof header) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct wire_frame frames[WIRE_MAX_FRAMES];
    static union wire_table table;
    size_t count = split(data, size, frames);

    struct wire_request request;
    gpusum_error err = {0};
    gpusum_status status = wire_decode_request(&request, frames, count, &table, &err);
    if (status) {
        REQUIRE(err.status == status && err.message[0]);
    } else {
        REQUIRE(count >= 1 && count <= WIRE_MAX_FRAMES);
        check_round_trip(&request, frames[0].data);
        if (wire_has_arrays(request.operation))
            check_sum(&request, frames + count);
    }
    for (size_t i = 0; i < MIN(count, WIRE_MAX_FRAMES); i++)
        free(frames[i].data);
    return 0;
}
