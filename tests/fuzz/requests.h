/* What the targets that decode requests share. */
#ifndef TESTS_FUZZ_REQUESTS_H
#define TESTS_FUZZ_REQUESTS_H

#include <string.h>

#include "protocol/names.h"
#include "protocol/wire.h"
#include "tests/fuzz/fuzz.h"

/* The kernels can take the sum that an accepted request asks for, or is a part of. */
static inline void require_valid_sum(const struct wire_request *request)
{
    const struct wire_part *part = request->part;
    struct sum_spec spec = request->spec;
    REQUIRE((request->total != nullptr) == wire_is_for_total(request->operation));
    if (request->total) { /* whose bytes are only copied */
        REQUIRE(spec.operands <= 1 && type_valid(spec.type) && spec.out_type == spec.type);
        REQUIRE(memchr(request->total->name, 0, sizeof request->total->name));
        REQUIRE(memchr(request->total->who, 0, sizeof request->total->who));
        return;
    }
    REQUIRE((part != nullptr) == (request->operation == WIRE_PART));
    if (part) {
        REQUIRE(spec.operands == 1 && !spec.weights && part->rank < part->size);
        REQUIRE(strnlen(part->name, sizeof part->name) <= GPUSUM_MAX_NAME);
        spec.operands = part->size;
    }
    REQUIRE(sum_check(&spec, nullptr) == GPUSUM_OK);
}

#endif
