/* The input is a `struct setting`, then the header of a reply. */
#include <string.h>

#include "protocol/names.h"
#include "protocol/wire.h"
#include "tests/fuzz/fuzz.h"

/* The request that the reply answers, and the size of the reply's body. */
struct setting {
    uint8_t type, shared;
    uint16_t count;
    uint32_t body_size;
};

/* What the library relies on once a reply is accepted. */
static void check_answer(const struct wire_reply *reply, struct setting setting)
{
    gpusum_type type = 1 + setting.type % TYPE_COUNT;
    struct wire_request request = {
        .operation = WIRE_SUM,
        .count = setting.count,
        .spec = {.type = type, .out_type = type, .operands = 2},
    };
    gpusum_error err = {0};
    if (wire_check_reply(reply, setting.body_size, &request, setting.shared, &err))
        REQUIRE(err.status == GPUSUM_PROTOCOL && err.message[0]);
    else if (reply->status == GPUSUM_OK)
        REQUIRE(setting.body_size == (setting.shared ? 0 : setting.count * type_size(type)));
    else if (reply->status == GPUSUM_RANGE)
        REQUIRE(reply->element < setting.count);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct setting setting;
    if (size < sizeof setting)
        return 0;
    memcpy(&setting, data, sizeof setting);
    struct wire_frame frame = {(void *)(data + sizeof setting), size - sizeof setting};

    struct wire_reply reply;
    gpusum_error err = {0};
    if (wire_decode_reply(&reply, frame, &err)) {
        REQUIRE(err.status == GPUSUM_PROTOCOL && err.message[0]);
        return 0;
    }
    unsigned char header[WIRE_REPLY_SIZE];
    wire_encode_reply(header, &reply);
    REQUIRE(frame.size == sizeof header && memcmp(header, frame.data, sizeof header) == 0);
    check_answer(&reply, setting);
    return 0;
}
